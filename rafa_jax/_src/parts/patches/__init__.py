"""The predictor for images that are bought in patches."""
