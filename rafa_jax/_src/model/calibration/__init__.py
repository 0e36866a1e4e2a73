"""What real rows show of a model, and how that is carried over to other stopping rules."""
