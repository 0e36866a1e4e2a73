"""Active instance recognition: reconstruct an image from a few bought pixels, and detect unfamiliar ones."""

from experiments import _air

if __name__ == "__main__":
    _air.EXPERIMENT.main()
