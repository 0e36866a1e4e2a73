"""The default method for tables."""
