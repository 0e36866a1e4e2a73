"""The `rafa` command and its server."""
