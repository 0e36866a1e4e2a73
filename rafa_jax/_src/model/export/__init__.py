"""A model as one program that runs with JAX alone."""
