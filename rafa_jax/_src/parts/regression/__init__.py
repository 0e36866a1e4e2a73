"""The estimate of a numeric target."""
