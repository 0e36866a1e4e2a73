"""The `rafa` command."""
