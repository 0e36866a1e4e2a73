"""How a user's values become encoded rows. A table's schema is in `tables`."""
