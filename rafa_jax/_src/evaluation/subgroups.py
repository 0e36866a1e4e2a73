"""Results by the groups of a column, such as sex."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label, Schema
from rafa_jax._src.data.tables.columns import CategoryColumn
from rafa_jax._src.data.tables.frames import check_formulas, find_columns, split_names
from rafa_jax._src.data.tables.inputs import as_list
from rafa_jax._src.data.tables.numerals import read_columns
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.data.tables.spellings import Vocabulary, case_matters, filled_values, merged
from rafa_jax._src.evaluation import comparison, curves
from rafa_jax._src.evaluation.metrics import Figures, rate
from rafa_jax._src.evaluation.trial import Scores, Trial
from rafa_jax._src.support.errors import InputError

_MOST_GROUPS = 12
_QUARTILES = (0.25, 0.5, 0.75)


def find(schema: Schema, table: object, by: Sequence[Label]) -> dict[str, dict[str, np.ndarray]]:
    """For each column named, the rows of each of its groups. The model need not use the column."""
    names = as_list(by, "by")
    if not names:
        return {}
    if not isinstance(schema, TableSchema) or not isinstance(table, pd.DataFrame):
        raise InputError("by names columns of a table; leave it out for images and encoded rows.")
    names = find_columns(table, split_names(table, names), "subgroup column")
    check_formulas(table, names)
    categorical = {column.name for column in schema.columns if isinstance(column, CategoryColumn)}
    return {str(name): _groups(table[name], schema.blanks or (), name in categorical) for name in names}


def _groups(cells: pd.Series, blanks: Sequence[str], is_category: bool) -> dict[str, np.ndarray]:
    """Many numbers are cut at their quartiles. Of many categories, the rarest share a group."""
    values = filled_values(cells, blanks)
    numbers = next(read_columns([cells], blanks))[1].values
    if len(values) > _MOST_GROUPS and not is_category and not np.isinf(numbers).any():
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
    groups = {label: codes == i for i, label in enumerate(labels)} | {"(blank)": np.isnan(codes)}
    return {label: members for label, members in groups.items() if members.any()}


def measure(
    trial: Trial, own: Scores, is_ood: np.ndarray | None, panel: Scores | None, classes: Sequence[Label]
) -> dict[str, dict[str, Figures]]:
    """A group's `saving` is against the fixed `panel`, on those of its rows that the baselines were run on."""
    sample = trial.sample

    def of_group(members: np.ndarray) -> Figures:
        scores = own.take(members)
        found = {"rows": int(members.sum())} | curves.quality(scores)
        found |= {} if own.is_numeric else curves.by_class(scores, classes)
        found |= {} if is_ood is None else rate("ood_rate", is_ood[members], scores.groups)
        if panel is not None and members[sample].sum() > 1:
            found |= comparison.saving(own.take(sample[members[sample]]), panel.take(members[sample]))
        return found

    return {
        name: {label: of_group(members) for label, members in groups.items()}
        for name, groups in trial.subgroups.items()
    }
