"""What two or more methods use. A trained object lives apart from its `fit`, so that loading imports no optimiser."""
