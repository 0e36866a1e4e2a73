"""Features that are functions: computed once for training, and in use only for the items that buy them."""
