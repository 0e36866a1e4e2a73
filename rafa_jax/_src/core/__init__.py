"""The episode and the interfaces of its components, in pure JAX."""
