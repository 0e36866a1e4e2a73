"""Robust active feature acquisition: classify from a few bought features, and detect unfamiliar inputs."""
