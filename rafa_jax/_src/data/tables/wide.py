"""Trains the heads of a table's wide vectors, once it is known which rows they may learn from."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rafa_jax._src.data.heads import fit_head
from rafa_jax._src.data.schema import Table
from rafa_jax._src.data.tables.columns import NumberColumn
from rafa_jax._src.data.tables.frames import find_columns
from rafa_jax._src.data.tables.nested import VectorColumn
from rafa_jax._src.data.tables.schema import TableSchema

_PROJECTED_WIDTH = 16
_BLOCK_CELLS = 2**20

Wide = dict[
    VectorColumn, np.ndarray
]  # The vectors of each column that needs a head, as `VectorColumn.read` gives them.


def read_wide(schema: TableSchema, tables: Sequence[Table]) -> Wide:
    """Of these tables, one below the other."""
    wide = {}
    for vector in schema.vectors or ():
        if vector.head:
            columns = [table[find_columns(table, [vector.name])[0]] for table in map(schema.as_table, tables)]
            wide[vector] = vector.read([cell for column in columns for cell in column], schema.blanks or ())
    return wide


def projections(wide: Wide) -> list[np.ndarray]:
    """A few standardised columns for each, made without labels, in which rows that are copies show."""
    found = []
    for vectors in wide.values():
        directions = np.random.default_rng(0).normal(size=(vectors.shape[1], _PROJECTED_WIDTH))
        points = np.nan_to_num(vectors) @ directions.astype(np.float32)
        # A product may round equal rows differently.
        found.append(np.round((points - points.mean(0)) / (points.std(0) + 1e-30), 3))
    return found


def with_heads(
    rng: np.random.Generator,
    schema: TableSchema,
    wide: Wide,
    x: np.ndarray,
    truth: np.ndarray,
    groups: np.ndarray | None,
    train: np.ndarray,
) -> tuple[TableSchema, np.ndarray]:
    """Writes the summaries into `x`. Only the rows `train` teach a head, and theirs are made out of fold.

    Returns:
      The schema with trained heads, and the rows as it encodes them.
    """
    in_use = x.copy()
    columns = list(schema.columns)
    trained = {}
    for vector, vectors in wide.items():
        is_blank = np.asarray(np.isnan(vectors).all(1))
        rows = train[~is_blank[train]]
        if not len(rows):
            continue
        members = rows if groups is None else groups[rows]
        head, out_of_fold = fit_head(rng, vectors[rows], truth[rows], members, len(vector.positions))
        outputs = np.concatenate([head(part) for part in np.array_split(vectors, 1 + vectors.size // _BLOCK_CELLS)])
        outputs[is_blank] = np.nan
        summary = outputs.copy()
        summary[rows] = out_of_fold
        for position, numbers, later in zip(vector.positions, summary.T, outputs.T, strict=True):
            columns[position] = column = NumberColumn.fit(columns[position].name, numbers)
            x[:, position] = column.encode(numbers)
            in_use[:, position] = column.encode(later)
        trained[vector] = dataclasses.replace(vector, head=head)
    with_trained = tuple(trained.get(vector, vector) for vector in schema.vectors or ())
    return dataclasses.replace(schema, columns=tuple(columns), vectors=with_trained), in_use
