"""Results by the groups of a column, such as sex."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import name_key
from rafa_jax._src.data.tables.columns import CategoryColumn
from rafa_jax._src.data.tables.frames import check_formulas, find_columns, split_names
from rafa_jax._src.data.tables.inputs import as_list
from rafa_jax._src.data.tables.numerals import read_columns
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.data.tables.spellings import Vocabulary, case_matters, filled_values, merged
from rafa_jax._src.evaluation import comparison, curves, periods
from rafa_jax._src.evaluation.metrics import Figures, rate
from rafa_jax._src.evaluation.trial import Scores, Trial
from rafa_jax._src.model.model import Model
from rafa_jax._src.support.errors import InputError

_MOST_GROUPS = 12
_QUARTILES = (0.25, 0.5, 0.75)


def find(model: Model, trial: Trial, by: Sequence[Label]) -> dict[str, dict[str, np.ndarray]]:
    """For each column named, the rows of each of its groups. The model need not use it, and it may be the target."""
    schema, table = model._schema, trial.given
    names = as_list(by, "by")
    if not names:
        return {}
    if not isinstance(schema, TableSchema) or not isinstance(table, pd.DataFrame):
        raise InputError("by names columns of a table; leave it out for images and encoded rows.")
    lacks_target = trial.target is not None and name_key(trial.target) not in map(name_key, table.columns)
    if lacks_target:
        table = table.copy(deep=False)
        table.insert(0, trial.target, trial.truth)
    names = find_columns(table, split_names(table, names), "subgroup column")
    check_formulas(table, names)
    categorical = {name_key(column.name) for column in schema.columns if isinstance(column, CategoryColumn)}

    def groups(name: Label) -> dict[str, np.ndarray]:
        if lacks_target and name == trial.target and model.agent.bins is None:
            counts = np.bincount(trial.truth)
            kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_GROUPS])
            found = {str(model.classes[k]): trial.truth == k for k in kept} | {"(others)": ~np.isin(trial.truth, kept)}
        else:
            found = _groups(table[name], schema.blanks or (), name_key(name) in categorical)
        return {label: members for label, members in found.items() if members.any()}

    return {str(name): groups(name) for name in names}


def _groups(cells: pd.Series, blanks: Sequence[str], is_category: bool) -> dict[str, np.ndarray]:
    """Dates go by period, and many numbers are cut at their quartiles. Of many categories, the rarest share a group."""
    values = filled_values(cells, blanks)
    numbers = next(read_columns([cells], blanks))[1].values
    filled = ~np.isnan(numbers)
    if values and (dates := periods.days(cells[filled], _MOST_GROUPS)) is not None:
        found, labels = periods.grouped(dates, _MOST_GROUPS)
        codes = np.full(len(cells), np.nan)
        codes[filled] = np.where(found < 0, len(labels), found)
        labels.append("(others)")
    elif len(values) > _MOST_GROUPS and not is_category and not np.isinf(numbers).any():
        cuts = np.unique(np.nanquantile(numbers, _QUARTILES, method="inverted_cdf"))
        codes = np.where(np.isnan(numbers), np.nan, np.searchsorted(cuts, numbers))
        bands = (numbers[codes == i] for i in np.unique(codes[np.isfinite(codes)]))
        labels = [" to ".join(dict.fromkeys(f"{end:.10g}" for end in (band.min(), band.max()))) for band in bands]
    else:
        exact = case_matters(values)
        kept = [value for value, _ in merged(values, f"The column {cells.name!r}", exact, yes_no=True)[:_MOST_GROUPS]]
        kept.sort(key=str)
        codes = Vocabulary(kept, exact, yes_no=True).codes(cells, blanks, len(kept))
        labels = [*(f"{value:.15g}" if isinstance(value, float) else str(value) for value in kept), "(others)"]
    return {label: codes == i for i, label in enumerate(labels)} | {"(blank)": np.isnan(codes)}


def measure(
    trial: Trial, own: Scores, is_ood: np.ndarray | None, panel: Scores | None, classes: Sequence[Label]
) -> dict[str, dict[str, Figures]]:
    """A group's `saving` is against the fixed `panel`."""

    def of_group(members: np.ndarray) -> Figures:
        scores = own.take(members)
        found = {"rows": int(members.sum())} | curves.quality(scores)
        found |= {} if own.is_numeric else curves.by_class(scores, classes)
        found |= {} if is_ood is None else rate("ood_rate", is_ood[members], scores.groups)
        return found | ({} if panel is None else comparison.saving(scores, panel.take(members)))

    return {
        name: {label: of_group(members) for label, members in groups.items()}
        for name, groups in trial.subgroups.items()
    }
