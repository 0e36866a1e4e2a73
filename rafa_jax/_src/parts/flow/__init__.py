"""The first paper's surrogate: a flow over any set of columns, given any other."""
