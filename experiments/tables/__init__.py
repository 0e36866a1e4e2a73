"""`rafa.fit` beside the best fixed panel, over paired splits."""
