"""Private implementation. Only the names that `rafa_jax` exports are public."""
