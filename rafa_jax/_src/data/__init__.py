"""Files to NumPy arrays. Nothing here imports JAX."""
