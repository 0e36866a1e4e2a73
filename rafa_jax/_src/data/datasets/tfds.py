"""Image sets that TensorFlow Datasets has prepared. TensorFlow is not needed, and nothing is downloaded."""

import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError

Split = tuple[list[np.ndarray], np.ndarray]


def _prepared_folder(name: str, data_dir: Path) -> Path:
    """The newest version of `name`, which may end in a config or a version, as in `emnist/letters:3.1.0`."""
    home = Path(os.environ.get("TFDS_DATA_DIR") or Path.home() / "tensorflow_datasets")
    roots = [data_dir, data_dir / "tensorflow_datasets", home]
    for root in roots:
        folders = [info.parent for info in (root / name.replace(":", "/")).glob("**/dataset_info.json")]
        versions = [folder for folder in folders if re.fullmatch(r"\d+(\.\d+){2}", folder.name)]
        if len(configs := sorted({folder.parent.name for folder in versions})) > 1:
            raise InputError(f"{root / name} holds the configs {', '.join(configs)}; name one as tfds:{name}/CONFIG.")
        if versions:
            return max(versions, key=lambda folder: [int(part) for part in folder.name.split(".")])
    raise InputError(
        f"No prepared TFDS set {name!r} is in {' or '.join(map(str, roots))}; prepare it there, or set --data_dir."
    )


def _tfrecords(path: Path) -> Iterator[bytes]:
    """TFDS reads its default format only through TensorFlow. A record is its length, its bytes and two checksums."""
    with path.open("rb") as file:
        while header := file.read(12):
            record = file.read(min(struct.unpack("<QI", header)[0], path.stat().st_size))
            checksum = google_crc32c.value(record)
            if ((checksum >> 15 | checksum << 17) + 0xA282EAD8) % 2**32 != struct.unpack("<I", file.read(4))[0]:
                raise ValueError(f"{path.name} fails its checksum")
            yield record


def _examples(builder: Any, split: str) -> Iterable[dict[str, Any]]:
    if builder.info.file_format is not None and builder.info.file_format.value != "tfrecord":
        return builder.as_data_source(split)
    records = (record for path in builder.info.splits[split].filepaths for record in _tfrecords(Path(path)))
    return map(builder.info.features.deserialize_example_np, records)


def read_tfds(
    name: str, data_dir: Path, sized: Callable[[np.ndarray], np.ndarray]
) -> tuple[Split | None, Split | None]:
    """The `train` split and the `test` (else `validation`) one, each as images and labels, or None.

    Each image goes through `sized` as it is decoded, so that only one is held at its full size.
    """
    folder = _prepared_folder(name, data_dir)
    import tensorflow_datasets as tfds  # Slow to import.

    def read(split: str) -> Split:
        pairs = [(sized(np.asarray(example[image])), int(example[label])) for example in _examples(builder, split)]
        if len(pairs) != builder.info.splits[split].num_examples:
            raise ValueError(f"{split} has only {len(pairs)} examples")
        return [pixels for pixels, _ in pairs], np.array([number for _, number in pairs], np.int32)

    with files.parsing(f"The TFDS set in {folder} cannot be read", "retry, or prepare it again"):
        builder = tfds.builder_from_directory(folder)
        image, label = builder.info.supervised_keys or ("image", "label")
        features = builder.info.features
        splits = builder.info.splits
        if image not in features or label not in features or not hasattr(features[label], "num_classes"):
            raise InputError(f"{folder} is not an image classification set: its features are {list(features)}.")
        held_out = next((split for split in ("test", "validation") if split in splits), None)
        return read("train") if "train" in splits else None, read(held_out) if held_out else None
