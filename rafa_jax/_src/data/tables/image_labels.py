"""Labels and groups that come beside an array of images."""

from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables import labels
from rafa_jax._src.support.errors import InputError


def one_each(values: Any, rows: int, what: str) -> pd.Series:
    if np.shape(values) not in ((rows,), (rows, 1)):
        raise InputError(f"There are {rows} images but {what} of shape {np.shape(values)}; give one for each image.")
    return pd.Series(np.ravel(values)).infer_objects()


def labelled_images(target: Any, rows: int, classes: list[Label]) -> np.ndarray:
    """Class indices, with -1 for a blank label."""
    if classes == [None]:
        return np.zeros(rows, np.int32)
    return labels.encode_labels(one_each(target, rows, "labels"), classes, "The target")
