"""Robust active feature acquisition: classify from a few bought features, and detect unfamiliar inputs."""

from experiments import _afa

if __name__ == "__main__":
    _afa.EXPERIMENT.main()
