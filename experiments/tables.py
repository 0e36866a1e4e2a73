"""`rafa.fit` beside the best fixed panel, over paired splits."""

from experiments import _tables

if __name__ == "__main__":
    _tables.EXPERIMENT.main()
