"""Whether a model of a table flags strange rows, and only those."""

from experiments import _detection

if __name__ == "__main__":
    _detection.EXPERIMENT.main()
