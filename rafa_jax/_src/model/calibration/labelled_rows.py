"""Labelled rows that come after training, read as `fit` read its own."""

import numpy as np

from rafa_jax._src.data import grouping
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.data.schema import Table, Target, Validation
from rafa_jax._src.data.tables import unordered
from rafa_jax._src.data.tables.columns import blank_typos
from rafa_jax._src.data.tables.inputs import split_off
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.data.tables.targets import check_enough, labelled_images, labelled_table, one_each
from rafa_jax._src.model.fitted import FittedAgent
from rafa_jax._src.support.errors import InputError

_ENOUGH_DONORS = 50


def as_in_use(fitted: FittedAgent, x: np.ndarray, truth: np.ndarray, seed: int) -> np.ndarray:
    """With a result drawn for each test that was not ordered. Where few rows had one, synthetic rows lend theirs."""
    schema, agent = fitted.schema, fitted.agent
    if not isinstance(schema, TableSchema) or (missing := unordered.not_ordered(agent.prices, x)) is None:
        return x
    y = truth if agent.bins is None else agent.bins.index(truth)
    had = agent.prices.obtained(x)[:, missing.any(0)]
    rows = len(x)
    if had.sum(0).min() < _ENOUGH_DONORS:
        x, y = np.concatenate([x, fitted.reference.x]), np.append(y, fitted.reference.truth)
        missing = np.pad(missing, ((0, len(x) - rows), (0, 0)))
    return unordered.filled(np.random.default_rng(seed), schema, agent.prices, x, y, missing)[:rows]


def groups_of(fitted: FittedAgent, rows: Table, x: np.ndarray, groups: Target) -> np.ndarray | None:
    """Of the `rows` encoded as `x`: by `groups` as in `fit`, or else by the column of training; and by their copies."""
    if groups is False:
        return None
    members = None
    if groups is not None:
        members = split_off(rows, groups, "groups")[1] if isinstance(fitted.schema, TableSchema) else groups
    elif (name := fitted.calibration.group_column) is not None:
        members = grouping.named_members(rows, name)
    codes = None if members is None else grouping.group_codes(members)
    return grouping.with_copies(codes, x, fitted.layout.categories)


def read_sample(
    fitted: FittedAgent, data: Validation, target: Target, groups: Target
) -> tuple[Sample, np.ndarray | None]:
    """In random order, with their groups, and with no typo and no test left unordered; and which tests were."""
    if isinstance(data, tuple):
        data, target = data
    schema, classes = fitted.schema, list(fitted.classes)
    numeric = fitted.agent.bins is not None
    if isinstance(schema, TableSchema):
        data, truth = labelled_table(schema, [] if numeric else classes, data, target, "The rows")
        x = schema.encode(data)
    else:
        x = schema.encode(data)
        truth = labelled_images(target, len(x), classes)
        groups = groups if groups is None or groups is False else one_each(groups, len(x), "groups")[truth >= 0]
        data, x, truth = np.asarray(data)[truth >= 0], x[truth >= 0], truth[truth >= 0]
    check_enough(truth, "The table of rows")
    if x.dtype != np.uint8 and np.isinf(x).any():
        raise InputError(schema.complaint(data, *np.argwhere(np.isinf(x))[0]))
    if isinstance(schema, TableSchema):
        blank_typos(schema.value_columns, x, truth, numeric, data)
    codes = groups_of(fitted, data, x, groups)
    sample = Sample.of(as_in_use(fitted, x, truth, 0), truth, codes)
    return sample.take(np.random.default_rng(0).permutation(len(x))), unordered.not_ordered(fitted.agent.prices, x)
