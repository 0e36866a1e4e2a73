"""The masked MLP."""
