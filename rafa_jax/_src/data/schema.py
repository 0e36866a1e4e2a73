"""How a user's values become the encoded rows that an agent reads."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rafa_jax._src.core.prices import Prices, make_prices
from rafa_jax._src.core.types import Layout
from rafa_jax._src.support.errors import InputError, notice

Label = Any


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

    def encode(self, rows: Any) -> np.ndarray:
        raise NotImplementedError

    def encode_feature(self, feature: int, value: Any) -> np.ndarray:
        """One purchase's encoded columns. Raises `InputError` if the value cannot be read."""
        raise NotImplementedError

    def complaint(self, rows: Any, row: int, column: int) -> str:
        """Why a cell cannot be read."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSchema(Schema):
    """Images of `shape` `(height, width, channels)`. A feature is a pixel, counted row by row.

    Values are grey levels from 0 to `white`, whatever their dtype: a rule that guessed the scale from the values would
    let unseen pixels change the answer. One between `white` and 255 is unusual, not an error.
    """

    shape: tuple[int, ...]
    white: int = 255

    @property
    def features(self) -> tuple[int, ...]:
        return tuple(range(self.shape[0] * self.shape[1]))

    @property
    def layout(self) -> Layout:
        return Layout(math.prod(self.shape), pixels=True)

    def prices(self, costs: Any = None) -> Prices:
        """Each pixel is one purchase, with all its channels. By default it costs 1."""
        pixels = len(self.features)
        if costs is not None and np.shape(costs) not in ((pixels,), self.shape[:2]):
            raise InputError(f"For images, costs is an array of shape {self.shape[:2]}: one price for each pixel.")
        columns = np.arange(self.layout.columns).reshape(pixels, -1).tolist()
        return make_prices([1] * pixels if costs is None else list(np.ravel(costs)), columns=columns)

    def encode(self, rows: Any) -> np.ndarray:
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

    def encode_feature(self, feature: int, value: Any) -> np.ndarray:
        values = _numbers(list(value.values()) if isinstance(value, Mapping) else value).astype(np.float32).ravel()
        if values.size == 1 and np.isnan(values[0]):
            return np.full(self.shape[2], np.nan, np.float32)
        encoded = self._scaled(values)
        if encoded.size != self.shape[2] or np.isinf(encoded).any():
            raise InputError(f"Pixel {feature} takes {self.shape[2]} value(s) from 0 to {self.white}, not {value!r}.")
        return encoded

    def complaint(self, rows: Any, row: int, column: int) -> str:
        value = np.asarray(rows)[row].ravel()[column]
        return f"Image {row}, pixel {column // self.shape[2]} is {value}; give values from 0 to {self.white}."


def _numbers(values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "uif" else array.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"Pixels must be numbers in an array of one shape ({str(error)[:80]}).") from error
