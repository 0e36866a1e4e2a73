"""Street View House Numbers, as published in MATLAB files."""

import io
from pathlib import Path

import numpy as np
import scipy.io

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError


def read_svhn(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Images `(n, 32, 32, 3)` and digits. The file counts images last, and calls the digit 0 label 10."""
    raw = files.read_bytes(path)
    if raw is None:
        raise InputError(
            f"{path} is missing. Put train_32x32.mat and test_32x32.mat from ufldl.stanford.edu/housenumbers in "
            f"{path.parent}, or set --data_dir."
        )
    try:
        content = scipy.io.loadmat(io.BytesIO(raw), variable_names=("X", "y"))
        x = content["X"]
        y = content["y"].ravel()
    except Exception as error:  # SciPy lets read, zlib and index errors through as they come.
        raise InputError(f"{path} is truncated, or lacks X or y; replace it with the published file.") from error
    if x.dtype != np.uint8 or x.shape != (32, 32, 3, len(y)) or not np.isin(y, range(1, 11)).all():
        raise InputError(f"{path} must hold 32 × 32 × 3 × N bytes and N labels from 1 to 10; replace it.")
    return np.ascontiguousarray(x.transpose(3, 0, 1, 2)), y.astype(np.int32) % 10
