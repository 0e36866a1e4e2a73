"""The host-side shell: a model, a live case, and their files."""
