"""Dynamic Feature Selection for Classification on a Budget."""
