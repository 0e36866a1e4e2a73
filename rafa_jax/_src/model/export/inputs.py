"""A schema's encoding in JAX, so that an exported program takes values in the user's own units."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from rafa_jax._src.core.types import Array
from rafa_jax._src.data.schema import ImageSchema, Schema
from rafa_jax._src.data.tables.columns import CategoryColumn, Column, NumberColumn
from rafa_jax._src.data.tables.numerals import read_number
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.support.errors import notice


@dataclasses.dataclass(frozen=True)
class Inputs:
    """One row's `shape` and `dtype`, the maps of a batch to encoded rows and back, and a table's `columns`."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    encode: Callable[[Array], Array]
    decode: Callable[[Array], Array]
    columns: list[dict[str, object]] | None = None


def inputs_of(schema: Schema, encoded: np.ndarray) -> Inputs:
    """A schema with no form in JAX leaves the encoding to the caller; `encoded` are some of its rows."""
    if isinstance(schema, TableSchema) and (schema.vectors or schema.mappings):
        notice("The model has vectors or mappings, so the exported program takes rows as model.encode gives them.")
    elif isinstance(schema, TableSchema):
        return _table(schema)
    if isinstance(schema, ImageSchema):
        return _images(schema)
    return Inputs(encoded.shape[1:], encoded.dtype, lambda x: x, lambda x: x)


def _images(schema: ImageSchema) -> Inputs:
    shape = schema.shape[:2] if schema.shape[2] == 1 else schema.shape

    def encode(images: Array) -> Array:
        x = images.reshape(images.shape[0], schema.layout.columns)
        if x.dtype == jnp.uint8:
            return x
        return jnp.where((x < 0) | (x > 255), jnp.inf, jnp.minimum(x / schema.white, 2))

    return Inputs(shape, np.uint8 if schema.white == 255 else np.float32, encode, lambda x: x.reshape(-1, *shape))


def _table(schema: TableSchema) -> Inputs:
    columns = schema.value_columns
    position = {name: i for i, name in enumerate(schema.inputs)}
    places = np.array([position[column.name] for column in columns])
    knots, scores = map(_padded, zip(*map(_points, columns), strict=True))
    is_category = np.array([isinstance(column, CategoryColumn) for column in columns])
    widths = np.array([getattr(column, "_width", 1.0) for column in columns], np.float32)
    others = np.array([len(getattr(column, "categories", ())) for column in columns], np.float32)
    through = jax.vmap(jnp.interp, (1, 0, 0), 1)

    def encode(rows: Array) -> Array:
        values = rows[:, places]
        beyond = (values - jnp.clip(values, knots[:, 0], knots[:, -1])) / widths
        numbers = jnp.where(jnp.isinf(values), jnp.inf, through(values, knots, scores) + jnp.clip(2 * beyond, -50, 50))
        for i, column in enumerate(columns):
            for cut, edge, above in column.partings if isinstance(column, NumberColumn) else ():
                sides = jnp.maximum(numbers[:, i], above), jnp.minimum(numbers[:, i], edge)
                numbers = numbers.at[:, i].set(jnp.where(values[:, i] > cut, *sides))
        is_listed = jax.vmap(jnp.isin, (1, 0), 1)(values, knots)
        x = jnp.where(is_category, jnp.where(is_listed, jnp.round(numbers), others), numbers)
        x = jnp.where(jnp.isnan(values), jnp.nan, x)
        flags = [
            jnp.asarray(flag.scores, jnp.float32)[jnp.isnan(x[:, np.array(schema.purchases[feature][1])]).all(1) * 1]
            for feature, flag in zip(schema.flagged or (), schema.columns[len(columns) :], strict=True)
            if isinstance(flag, NumberColumn)
        ]
        return jnp.column_stack([x, *flags])

    def decode(x: Array) -> Array:
        x = x[:, : len(columns)]
        rising = np.argsort(scores, 1, kind="stable")
        ends = scores.min(1), scores.max(1)
        x = jnp.where(is_category, jnp.clip(jnp.round(x), *ends), x)
        values = through(x, np.take_along_axis(scores, rising, 1), np.take_along_axis(knots, rising, 1))
        values += (x - jnp.clip(x, *ends)) / 2 * widths
        return jnp.full((x.shape[0], len(position)), jnp.nan).at[:, places].set(values)

    used = {column.name: column for column in columns}
    described = [{"name": name, "used": name in used, "codes": _codes(used.get(name))} for name in schema.inputs]
    return Inputs((len(position),), np.float32, encode, decode, described)


def _codes(column: Column | None) -> dict[str, float] | None:
    """The number that stands for each category: itself if all are numbers, else its place in the list."""
    if not isinstance(column, CategoryColumn):
        return None
    numbers = np.array([read_number(category) for category in column.categories])
    usable = np.isfinite(numbers).all() and len(set(numbers.astype(np.float32))) == len(numbers)
    return dict(zip(column.categories, numbers.tolist() if usable else range(len(numbers)), strict=True))


def _points(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Rising values of a column, and what each is encoded as."""
    if isinstance(column, NumberColumn):
        if len(np.unique(column.knots.astype(np.float32))) < 0.9 * len(column.knots):
            notice(f"float32 cannot tell the values of {column.name!r} apart; subtract an offset and fit again.")
        return column.knots, column.scores
    codes = np.array(list((_codes(column) or {"": 0}).values()))
    return np.sort(codes), np.argsort(codes)


def _padded(lists: tuple[np.ndarray, ...]) -> np.ndarray:
    longest = max(2, *map(len, lists))
    return np.array([np.pad(each, (0, longest - len(each)), "edge") for each in lists], np.float32)
