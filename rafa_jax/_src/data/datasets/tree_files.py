"""A label tree from a table of nodes and their parents."""

from collections.abc import Sequence
from typing import Any

from rafa_jax._src.data.tables.cells import is_blank, name_key
from rafa_jax._src.data.tables.files import read_list
from rafa_jax._src.data.tables.frames import check_columns
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError


def read_parents(path: files.PathLike, classes: Sequence[Any]) -> dict[Any, Any]:
    """Leaves come back as the labels in `classes`, and inner nodes under their `name` where that is unique."""
    table = read_list(path)
    check_columns(table)
    table = table.rename(columns=name_key)
    if "node" not in table or "parent" not in table:
        raise InputError(f"{path} needs the columns 'node' and 'parent', with a blank parent for the root.")
    keys = table["node"].map(name_key)
    if keys.duplicated().any():
        raise InputError(f"{path} lists the node {table['node'][keys.duplicated()].iloc[0]!r} twice; keep one row.")
    shown = table["name"] if "name" in table and table["name"].is_unique else table["node"]
    names = dict(zip(keys, (str(name).strip() for name in shown), strict=True)) | {
        name_key(label): label for label in classes
    }
    return {
        names[key]: None if is_blank(parent) else names.get(name_key(parent), name_key(parent))
        for key, parent in zip(keys, table["parent"], strict=True)
    }
