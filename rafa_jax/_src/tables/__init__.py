"""From a table and a price list to a model, and its evaluation."""
