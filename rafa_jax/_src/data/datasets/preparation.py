"""Turns a publisher's download into the files that the recipes and the `rafa` command read, and loads those."""

import io
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from PIL import Image

from rafa_jax._src.data.datasets.sources import read_members, read_npz
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import is_blank, name_key
from rafa_jax._src.data.tables.files import read_list
from rafa_jax._src.data.tables.frames import check_columns
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, suggestion

_SCENE_SIDE = 64
_SCENE_CLASSES = 15
_SCENES_TRAINED = 100
_SPAM_FEATURES = 57
_THYROID_QUESTIONS = (
    "age",
    "sex",
    "on_thyroxine",
    "query_on_thyroxine",
    "on_antithyroid_medication",
    "sick",
    "pregnant",
    "thyroid_surgery",
    "I131_treatment",
    "query_hypothyroid",
    "query_hyperthyroid",
    "lithium",
    "goitre",
    "tumor",
    "hypopituitary",
    "psych",
)
# Turney's prices in Canadian dollars. Each includes the drawing of blood, which a patient pays for only once.
_THYROID_TESTS = {"TSH": 22.78, "T3": 11.41, "TT4": 14.51, "T4U": 11.41}
_BLOOD_DRAW = 2.10


def _npz(**arrays: Any) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def _csv(table: pd.DataFrame, float_format: str | None = None) -> bytes:
    return table.to_csv(index=False, lineterminator="\n", float_format=float_format).encode()


def _member(source: Path, name: str) -> io.BytesIO:
    found = read_members(source, name)
    if not found:
        raise InputError(f"{source} holds no {name}; give the publisher's download, or the folder that it unpacks to.")
    return io.BytesIO(found[min(found)])


def _ilsvrc65(source: Path) -> dict[str, bytes]:
    """MATLAB counts labels and nodes from 1."""
    content = scipy.io.loadmat(_member(source, "ilsvrc65_clf_outputs_val.mat"), simplify_cells=True)
    nodes = [
        {
            "node": index,
            "wnid": node["WNID"],
            "name": node["words"].partition(",")[0],
            "parent": str(int(node["parent"]) - 1) if np.size(node["parent"]) else "",
        }
        for index, node in enumerate(content["tree"])
    ]
    arrays = _npz(x=content["leaf_probs"].astype(np.float32), y=content["labels"].astype(np.int32) - 1)
    return {"val.npz": arrays, "tree.csv": _csv(pd.DataFrame(nodes))}


def _scene(path: PurePosixPath, raw: bytes) -> np.ndarray:
    try:
        return np.asarray(Image.open(io.BytesIO(raw)).convert("L").resize((_SCENE_SIDE,) * 2, Image.Resampling.LANCZOS))
    except OSError as error:
        raise ValueError(f"{path} is damaged") from error


def _scenes15(source: Path) -> dict[str, bytes]:
    """The publisher names no split, only its size. A copy that is split into `train` and `test` folders stays so."""
    found = read_members(source, r"image_\d+\.jpg")
    paths = sorted(found)
    classes, y = np.unique([path.parent.name for path in paths], return_inverse=True)
    if len(classes) != _SCENE_CLASSES:
        raise ValueError(f"it has {len(classes)} folders of images, not {_SCENE_CLASSES}")
    x = np.stack([_scene(path, found[path]) for path in paths])
    trained = np.array([path.parent.parent.name == "train" for path in paths])
    if not trained.any():
        rng = np.random.default_rng(0)
        for label in range(len(classes)):
            rows = rng.permutation(np.flatnonzero(y == label))
            trained[rows[: min(_SCENES_TRAINED, len(rows) // 2)]] = True
    return {
        "train.npz": _npz(x=x[trained], y=y[trained], classes=classes),
        "test.npz": _npz(x=x[~trained], y=y[~trained]),
    }


def _thyroid(source: Path) -> dict[str, bytes]:
    """`FTI` has no published price. It is computed from `TT4` and `T4U`, so it is free once those are known."""
    columns = [*_THYROID_QUESTIONS, *_THYROID_TESTS, "FTI", "diagnosis"]
    tables = {
        f"{split}.csv": _csv(pd.DataFrame(np.loadtxt(_member(source, f"ann-{split}.data")), columns=columns), "%.10g")
        for split in ("train", "test")
    }
    fee = {"fee_name": "blood_draw", "fee": _BLOOD_DRAW}
    prices = [
        *({"feature": name, "cost": 1.0} for name in _THYROID_QUESTIONS),
        *({"feature": name, "cost": price - _BLOOD_DRAW, **fee} for name, price in _THYROID_TESTS.items()),
        {"feature": "FTI", "cost": 0.0, "requires": "TT4 & T4U"},
    ]
    return tables | {"costs.csv": _csv(pd.DataFrame(prices), "%.2f")}


def _spam(source: Path) -> dict[str, bytes]:
    columns = [*(f"x{i}" for i in range(_SPAM_FEATURES)), "Outcome"]
    rows = np.loadtxt(_member(source, "spambase.data"), delimiter=",")
    return {"spam.csv": _csv(pd.DataFrame(rows, columns=columns), "%.10g")}


_CONVERTERS = {"ilsvrc65": _ilsvrc65, "scenes15": _scenes15, "spam": _spam, "thyroid": _thyroid}


def prepare(name: str, source: files.PathLike, data_dir: files.PathLike) -> list[Path]:
    """Converts a publisher's download, and returns the files written. No file with other content is overwritten.

    Args:
      name: `ilsvrc65`, `scenes15`, `spam` or `thyroid`.
      source: The download, or a folder into which it was unpacked.
      data_dir: The files go into its subfolder `name`.
    """
    if name not in _CONVERTERS:
        raise InputError(f"There is no converter for {name!r}. {suggestion(name, _CONVERTERS)}")
    with files.parsing(f"{source} is not the published {name}", "download it again"):
        converted = _CONVERTERS[name](Path(source))
    outputs = {Path(data_dir, name, file): data for file, data in converted.items()}
    for path, data in outputs.items():
        if files.read_bytes(path) not in (None, data):
            raise InputError(f"{path} exists with other content; remove it, or choose another --data_dir.")
    for path, data in outputs.items():
        files.write_bytes(path, data)
    return list(outputs)


def _prepared(path: Path, download: str, *names: str) -> list[np.ndarray]:
    return read_npz(path, *names, remedy=f"Make it with `python -m experiments.prepare {path.parent.name} {download}`")


def load_ilsvrc65(data_dir: files.PathLike) -> tuple[np.ndarray, np.ndarray]:
    """ILSVRC-65 from `data_dir/ilsvrc65`: `(rows, 57)` probabilities of the leaves, and the true leaves."""
    path = Path(data_dir, "ilsvrc65/val.npz")
    x, y = _prepared(path, "ilsvrc65_clf_outputs_val.mat", "x", "y")
    if x.ndim != 2 or y.shape != x.shape[:1] or y.max() + 1 != x.shape[1]:
        raise InputError(f"{path} must hold one probability for each class as x, and the labels as y; replace it.")
    return x, y.astype(int)


def load_scenes15(data_dir: files.PathLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """Scenes-15 from `data_dir/scenes15`: training images and labels, test images and labels, and the class names.

    The images are `(rows, 64, 64)` `uint8`, and a label is an index into the names.
    """
    images, y, classes = _prepared(Path(data_dir, "scenes15/train.npz"), "scene_categories.zip", "x", "y", "classes")
    test_images, test_y = _prepared(Path(data_dir, "scenes15/test.npz"), "scene_categories.zip", "x", "y")
    return images, y, test_images, test_y, classes.tolist()


def read_parents(path: files.PathLike, classes: Sequence[Label]) -> dict[Label, Label]:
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
