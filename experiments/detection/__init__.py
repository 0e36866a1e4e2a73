"""Whether a model of a table flags strange rows, and only those."""
