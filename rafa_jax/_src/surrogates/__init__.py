"""Models that turn evidence into a belief about the class."""
