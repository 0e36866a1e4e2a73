"""What a user gives, and how its values become the encoded rows that an agent reads."""

import dataclasses
import math
import reprlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd

from rafa_jax._src.core.prices import Prices, make_prices
from rafa_jax._src.core.types import Layout, later
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, notice

Label = Any  # The name of a column, a feature or a class: text, a number, or whatever else pandas allows.


class ArrowFrame(Protocol):
    """A data frame of Polars, Arrow or any other library that hands its columns to Arrow."""

    def __arrow_c_stream__(self) -> object: ...


Frame: TypeAlias = files.PathLike | pd.DataFrame | ArrowFrame  # With named columns, in a file or in memory.
Table: TypeAlias = Frame | npt.ArrayLike | Mapping[Label, object] | Sequence[Mapping[Label, object]]
Target: TypeAlias = Hashable | npt.ArrayLike | pd.Series  # A column's name, or a value for each row.
Validation: TypeAlias = Table | tuple[Table, Target]
PriceList: TypeAlias = Frame | Mapping[Label, float] | npt.ArrayLike
ErrorCost: TypeAlias = float | Frame | Mapping[Label, Mapping[Label, float]] | npt.ArrayLike


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """Host-side data that a model folder can hold."""


@dataclasses.dataclass(frozen=True, eq=False)
class Schema(Record):
    """An encoded row holds NaN for a blank, and infinity for a cell that cannot be read.

    Only a cell that is asked for may raise an error, so unreadable ones are reported after the episode.
    """

    @property
    def features(self) -> tuple[Label, ...]:
        raise NotImplementedError

    def encode(self, rows: Table) -> np.ndarray:
        raise NotImplementedError

    def encode_feature(self, feature: int, value: object) -> np.ndarray:
        """One purchase's encoded columns. Raises `InputError` if the value cannot be read."""
        raise NotImplementedError

    def complaint(self, rows: Table, row: int, column: int) -> str:
        """Why a cell cannot be read."""
        raise NotImplementedError

    def encode_whole(self, rows: Table) -> np.ndarray:
        """For rows to learn from, in which every cell must be readable."""
        x = self.encode(rows)
        if x.dtype != np.uint8 and np.isinf(x).any():
            raise InputError(self.complaint(rows, *np.argwhere(np.isinf(x))[0]))
        return x


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSchema(Schema):
    """Images of `shape` `(height, width, channels)`. A feature is a square `patch` of pixels, counted row by row.

    Values are grey levels from 0 to `white`, whatever their dtype: a rule that guessed the scale from the values would
    let unseen pixels change the answer. One between `white` and 255 is unusual, not an error.
    """

    shape: tuple[int, ...]
    white: int = 255
    patch: int = later(1)

    def __post_init__(self) -> None:
        height, width = self.shape[:2]
        sides = [side for side in range(1, min(height, width) + 1) if not (height % side or width % side)]
        if isinstance(self.patch, bool) or not isinstance(self.patch, int | np.integer) or self.patch not in sides:
            raise InputError(f"patch is {self.patch!r}; images of {height} x {width} can be cut by any of {sides}.")

    @property
    def grid(self) -> tuple[int, int]:
        """How many patches there are down and across."""
        return self.shape[0] // self.patch, self.shape[1] // self.patch

    @property
    def features(self) -> tuple[int, ...]:
        return tuple(range(math.prod(self.grid)))

    @property
    def layout(self) -> Layout:
        return Layout(math.prod(self.shape), pixels=True)

    def prices(self, costs: PriceList | None = None) -> Prices:
        """Each patch is one purchase, with all its channels. By default it costs 1."""
        amounts = np.ones(self.grid, int) if costs is None else np.asarray(costs)
        if amounts.shape not in ((len(self.features),), self.grid):
            raise InputError(f"For images, costs is an array of shape {self.grid}: one price for each {self._noun}.")
        return make_prices(list(amounts.ravel()), columns=patch_columns(self.shape, self.patch).tolist())

    @property
    def _noun(self) -> str:
        return "pixel" if self.patch == 1 else "patch"

    def encode(self, rows: Table) -> np.ndarray:
        images = _numbers(rows)
        shapes = {self.shape, (math.prod(self.shape),)} | ({self.shape[:2]} if self.shape[2] == 1 else set())
        if images.shape[1:] not in shapes:
            wanted = self.shape[:2] if self.shape[2] == 1 else self.shape
            raise InputError(f"Expected a batch of images of shape {wanted}, or flat ones; got shape {images.shape}.")
        if images.dtype.kind == "f" and self.white == 255 and 0 < np.nanmax(images, initial=0) <= 1:
            notice("These images are nearly black: the model takes grey levels from 0 to 255, not from 0 to 1.")
        return self._scaled(images.reshape(len(images), math.prod(self.shape)))

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        if values.dtype == np.uint8 and self.white == 255:
            return values
        scaled = np.clip(values, 0, 255).astype(np.float32) / np.float32(self.white)
        return np.where((values < 0) | (values > 255), np.float32(np.inf), np.minimum(scaled, 2))

    def encode_feature(self, feature: int, value: object) -> np.ndarray:
        values = _numbers(list(value.values()) if isinstance(value, Mapping) else value).astype(np.float32).ravel()
        size = self.patch**2 * self.shape[2]
        if values.size == 1 and np.isnan(values[0]):
            return np.full(size, np.nan, np.float32)
        encoded = self._scaled(values)
        if encoded.size != size or np.isinf(encoded).any():
            wanted = f"{size} value(s) from 0 to {self.white}"
            raise InputError(f"{self._noun.title()} {feature} takes {wanted}, not {reprlib.repr(value)}.")
        return encoded

    def complaint(self, rows: Table, row: int, column: int) -> str:
        value = np.asarray(rows)[row].ravel()[column]
        return f"Image {row}, pixel {column // self.shape[2]} is {value}; give values from 0 to {self.white}."


def patch_columns(shape: tuple[int, ...], patch: int) -> np.ndarray:
    """`(patches, cells)`, the columns of each in a flat image. Both count row by row."""
    cut = np.arange(math.prod(shape)).reshape(shape[0] // patch, patch, shape[1] // patch, -1)
    return cut.swapaxes(1, 2).reshape(-1, patch**2 * shape[2])


def _numbers(values: object) -> np.ndarray:
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "uif" else array.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"Pixels must be numbers in an array of one shape ({str(error)[:80]}).") from error
