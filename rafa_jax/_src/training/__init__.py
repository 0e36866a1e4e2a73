"""Training stages, and the one driver that runs them."""
