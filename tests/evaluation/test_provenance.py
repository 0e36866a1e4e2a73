"""What a model keeps of its fit for the report, and that it gives no row away."""

import numpy as np
import pytest

from rafa_jax._src.data.preparation import prepare_table
from rafa_jax._src.data.sketch import share_in_training, sketch_of
from rafa_jax._src.model.provenance import with_provenance
from tests import clinic
from tests.model.test_rules import build


def test_training_rows_are_known_in_any_order_in_part_and_among_new_ones():
    table, labels = clinic.patients(1000)
    prepared = prepare_table(np.random.default_rng(0), table, labels, clinic.COSTS, None)
    old, new = (prepared.schema.encode(rows) for rows in (table, clinic.patients(1000, seed=1)[0]))
    sets = old[::-1], old[:60], np.vstack([old[:500], new[:500]]), np.vstack([old[:300], new]), new, new[:30]
    shares = [share_in_training(prepared.sketch, rows) for rows in sets]
    assert shares == pytest.approx([1, 1, 0.5, 0.23, 0, 0], abs=0.12) and not any(shares[-2:])


@pytest.mark.parametrize("flags", [3, 8, 11, 16])
def test_new_rows_that_equal_training_rows_by_chance_are_not_taken_for_them(flags):
    rng = np.random.default_rng(0)
    for rows in (50, 500, 3000):
        old, new = (rng.random((2, rows, flags)) < np.linspace(0.1, 0.5, flags)).astype("f")
        assert [share_in_training(sketch_of(old, None), each) for each in (old, new, new[:40])] == [1, 0, 0]


def test_the_sketch_proves_nothing_of_one_row():
    old, new = np.random.default_rng(0).normal(size=(2, 200, 5))
    sketch = sketch_of(old, None)
    assert sketch["bits"].nbytes < len(old) / 4 and 0.4 < np.unpackbits(sketch["bits"]).mean() < 0.6
    assert not any(share_in_training(sketch, row[None]) for row in (*old, *new))


def test_the_notices_are_kept_without_cells_or_paths(tmp_path, caplog):
    table, labels = clinic.patients(300, blank=0)
    table = table.assign(illness=labels, note="plain").astype(object)
    for row, (column, cell) in enumerate({"age": 987654, "iron": "<0.0321", "ward": "NoRtH", "note": "Müller"}.items()):
        table.loc[row, column] = cell
    table.to_csv(tmp_path / "rows.csv", index=False, encoding="cp1252")
    held = table[100:140].assign(ward="Quayside", salt=">7.654")

    @with_provenance
    def fit(data):
        prepare_table(np.random.default_rng(0), data, "illness", clinic.COSTS, held)
        return build("own_own")

    info = fit(tmp_path / "rows.csv").info
    kept = " ".join(info["notices"])
    for secret in ("987654", "0.0321", "NoRtH", "Müller", "Quayside", "7.654", str(tmp_path)):
        assert secret in caplog.text and secret not in kept
    assert info["file"] == "rows.csv" and "typos" in kept and "does not mention them: note" in kept
