"""The classes' shares of the rows."""

import numpy as np
import scipy.special


def class_shares(y: np.ndarray, classes: int) -> np.ndarray:
    counts = np.bincount(y, minlength=classes) + 0.01
    return counts / counts.sum()


def normal_scores(shares: np.ndarray) -> np.ndarray:
    """Where the middle of each ordered class lies if the target is made standard normal."""
    return scipy.special.ndtri(np.cumsum(shares) - shares / 2)
