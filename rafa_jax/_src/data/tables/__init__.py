"""From a user's table and price list to encoded rows."""
