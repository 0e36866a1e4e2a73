"""Reads tables as `fit` does, without training."""

import numpy as np
import pandas as pd

from rafa_jax._src.data.preparation import prepare_table
from rafa_jax._src.data.tables.inputs import Declarations

ROWS = 60


def prepared(data, target="y", costs=None, validation=None, **options):
    declared = Declarations(**{name: options.pop(name) for name in vars(Declarations()) if name in options})
    return prepare_table(np.random.default_rng(0), data, target, costs, validation, declared=declared, **options)


def table_of(**columns):
    """Each column repeated to the same length, beside a target `y`."""
    return pd.DataFrame(
        {name: np.resize(np.array(cells, object), ROWS) for name, cells in ({"y": ["a", "b"]} | columns).items()}
    )


def saved(folder, content, name="t.csv", **options):
    path = folder / name
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False, **options)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def values(schema, rows):
    """What the model takes the rows to hold."""
    return schema.decode(schema.encode(rows))
