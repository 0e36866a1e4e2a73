"""A user's file, read and grouped as `rafa.fit` would, and split for a comparison."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from experiments.common.table_sets import TableSet
from experiments.compare.config import CompareConfig
from rafa_jax import InputError
from rafa_jax._src.core import money
from rafa_jax._src.data import grouping, splitting
from rafa_jax._src.data.preparation import prepare_table
from rafa_jax._src.data.tables.files import read_table
from rafa_jax._src.data.tables.targets import labelled_table
from rafa_jax._src.evaluation.evaluate import even_budgets
from rafa_jax._src.support.errors import silenced

TEST_SHARE = 0.3
VALIDATION_SHARE = 0.2


class OwnTable(NamedTuple):
    """`groups` numbers the rows, if some belong together. `digest` changes with the cells and the prices."""

    data: TableSet
    numeric: bool
    groups: np.ndarray | None
    budgets: tuple[float, ...]
    digest: str


def read_own_table(config: CompareConfig, rng: np.random.Generator) -> OwnTable:
    """Whatever `fit` would refuse in the file or the price list is refused here, before any training."""
    if not config.data or not config.target:
        raise InputError("Give a table and its column to predict: --csv FILE --target COLUMN.")
    whole = read_table(Path(config.data).expanduser())
    costs = Path(config.costs).expanduser() if config.costs else None
    prepared = prepare_table(np.random.default_rng(0), whole, config.target, costs, None)
    schema, prices, numeric = prepared.schema, prepared.prices, prepared.bins is not None
    if numeric and config.measure == "auroc":
        raise InputError(f"measure=auroc is for classes, and {config.target!r} is a number; leave it out.")
    with silenced():  # The same has just been said.
        table, truth = labelled_table(schema, [] if numeric else prepared.classes, whole, None, "The rows")
        owners = None if prepared.group_column is None else grouping.group_codes(table[prepared.group_column])
        groups = grouping.with_copies(owners, schema.encode(table), schema.layout.categories)

    strata = np.zeros(len(truth), int) if numeric else truth
    part = np.full(len(truth), "test", object)
    train, _ = splitting.hold_out(rng, strata, groups, TEST_SHARE)
    part[train] = "train"
    if config.report_on == "validation":
        _, held = splitting.hold_out(rng, strata[train], None if groups is None else groups[train], VALIDATION_SHARE)
        part[train[held]] = "validation"

    most = money.one_in_currency(prices.total, prices.unit) if config.budget is None else config.budget
    budgets = config.budgets or tuple(even_budgets(prices, most)[1:])
    if not budgets:
        raise InputError(f"A budget of {most:g} leaves nothing to compare; raise --budget, or give features a price.")
    priced = [schema.features, prices.unit, *(np.asarray(leaf).tolist() for leaf in jax.tree.leaves(prices))]
    cells = pd.util.hash_pandas_object(whole.astype(str), index=False).to_numpy()
    digest = hashlib.sha256(cells.tobytes() + repr([list(whole), priced]).encode()).hexdigest()
    labels = truth if numeric else np.array(prepared.classes, object)[truth]
    return OwnTable(TableSet(table, labels, part, costs), numeric, groups, budgets, digest)
