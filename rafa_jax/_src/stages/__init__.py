"""The problem that a method is given, and the training stages that several methods share."""
