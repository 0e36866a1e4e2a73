"""The HTTP server of `rafa serve`, and its form."""
