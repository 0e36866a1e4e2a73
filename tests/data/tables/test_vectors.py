import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss

from rafa_jax import InputError
from rafa_jax._src.data.heads import fit_head
from tests.data.tables.reading import prepared

RNG = np.random.default_rng(0)
Y = RNG.integers(3, size=200)
WIDE = (RNG.normal(size=(200, 50)) + 0.4 * RNG.normal(size=(3, 50))[Y]).astype("f")
TABLE = pd.DataFrame({"wide": [None, *WIDE[1:]], "pair": WIDE[:, :2].tolist(), "age": RNG.normal(size=200), "y": Y})


def summary(found, rows, name="wide"):
    (vector,) = (each for each in found.schema.vectors if each.name == name)
    return np.column_stack([found.schema.columns[i].decode(rows.x[:, i]) for i in vector.positions])


def test_a_head_is_as_good_as_scikit_learns_on_new_rows():
    rng = np.random.default_rng(1)
    y = rng.integers(4, size=2300)
    x = (rng.normal(size=(2300, 400)) + 0.12 * rng.normal(size=(4, 400))[y]).astype("f")
    head, out_of_fold = fit_head(rng, 5 + 30 * x[:300], y[:300], np.arange(300), 4)
    rivals = (LogisticRegression(C=c).fit(x[:300], y[:300]) for c in (0.003, 0.01, 0.03, 0.1, 0.3, 1))
    best = min(log_loss(y[300:], rival.predict_proba(x[300:])) for rival in rivals)
    ours = log_loss(y[300:], np.exp(head(5 + 30 * x[300:])))
    assert ours < 1.05 * best < 1 and ours - 0.1 < log_loss(y[:300], np.exp(out_of_fold)) < ours + 0.2
    number = 1000 + x[:, :30] @ rng.normal(size=30) + rng.normal(size=2300)
    head, _ = fit_head(rng, x[:300, :60], number[:300], np.arange(300), 1)
    ridge = RidgeCV().fit(x[:300, :60], number[:300]).predict(x[300:, :60])
    assert np.abs(head(x[300:, :60])[:, 0] - number[300:]).mean() < 1.05 * np.abs(ridge - number[300:]).mean()


def test_a_wide_vector_takes_a_column_for_each_class_and_a_narrow_one_keeps_its_own():
    found = prepared(TABLE)
    assert [len(columns) for _, columns in found.schema.purchases] == [3, 2, 1]
    assert (summary(found, found.validation).argmax(1) == found.validation.y).mean() > 0.8
    x = found.schema.encode(TABLE)
    assert np.isnan(x[0, list(found.schema.purchases[0][1])]).all() and np.isfinite(x[1:]).all()
    for feature, name in enumerate(found.schema.features):
        alone = found.schema.encode_feature(feature, TABLE[name][5])
        np.testing.assert_allclose(alone, x[5, list(found.schema.purchases[feature][1])], atol=1e-5)


@pytest.mark.parametrize("groups", ["patient", None])
def test_no_label_leaks_through_a_head_even_between_the_rows_of_a_group(groups):
    """The vectors are noise that tells the patients apart, so any skill is a leak. Near copies are found unasked."""
    rng = np.random.default_rng(2)
    patient = np.repeat(np.arange(80), 4)
    vectors = rng.normal(size=(80, 300))[patient] + 0.01 * rng.normal(size=(320, 300))
    table = pd.DataFrame({"wide": list(vectors), "y": rng.integers(2, size=80)[patient]})
    found = prepared(table.assign(patient=patient) if groups else table, groups=groups)
    assert (summary(found, found.train).argmax(1) == found.train.y).mean() < 0.68


def test_validation_labels_never_reach_a_head():
    held = TABLE[150:]
    one, other = (prepared(TABLE[:150], validation=rows) for rows in (held, held.assign(y=Y[:50])))
    np.testing.assert_array_equal(one.schema.vectors[0].head.weights, other.schema.vectors[0].head.weights)


def test_every_container_of_vectors_reads_alike(tmp_path):
    schema = prepared(TABLE).schema
    expected = schema.encode(TABLE)
    TABLE.to_parquet(tmp_path / "rows.parquet")
    TABLE.assign(wide=[None, *WIDE[1:].tolist()]).to_csv(tmp_path / "rows.csv", index=False)
    columns = {"wide": np.vstack([np.full(50, np.nan), WIDE[1:]]), "pair": WIDE[:, :2], "age": TABLE.age.to_numpy()}
    arrow = pd.read_parquet(tmp_path / "rows.parquet", dtype_backend="pyarrow")
    for rows in (tmp_path / "rows.parquet", tmp_path / "rows.csv", columns, arrow, TABLE.to_dict("records")):
        np.testing.assert_allclose(schema.encode(rows), expected, atol=1e-5)
    np.testing.assert_allclose(schema.encode(TABLE.iloc[3].to_dict()), expected[3:4], atol=1e-5)
    for rows in (tmp_path / "rows.parquet", arrow):
        np.testing.assert_allclose(prepared(rows).schema.encode(TABLE), expected, atol=1e-5)


def test_a_misshapen_cell_stops_training_and_is_marked_unreadable_in_use():
    table = TABLE.assign(wide=[*WIDE[:7], WIDE[7, 1:], *WIDE[8:]])
    with pytest.raises(InputError, match="Row 7, column 'wide' holds a vector of 49; give a vector of 50"):
        prepared(table)
    schema = prepared(TABLE).schema
    rows, columns = np.nonzero(np.isinf(schema.encode(table)))
    assert set(rows) == {7} and "vector of 49" in schema.complaint(table, 7, columns[0])
    with pytest.raises(InputError, match="need a target"):
        prepared(TABLE, None)


def test_mappings_become_columns_under_their_keys_or_with_a_prefix_where_keys_repeat():
    cells = [{"score": a, "vector": v} for a, v in zip(TABLE.age, WIDE, strict=True)]
    table = pd.DataFrame({"first": cells, "second": [None, *({"score": -a} for a in TABLE.age[1:])], "y": Y})
    schema = prepared(table).schema
    assert [[each.name for each in schema.given_columns(i)] for i in (0, 1)] == [
        ["first.score", "vector"],
        ["second.score"],
    ]
    flat = {"first.score": TABLE.age, "vector": WIDE, "second.score": -TABLE.age.mask(TABLE.index == 0)}
    np.testing.assert_array_equal(schema.encode(table), schema.encode(flat))
    table.at[4, "second"] = {"other": 1}
    (row,), (column,) = np.nonzero(np.isinf(schema.encode(table)))
    assert "Row 4, column 'second'" in schema.complaint(table, row, column)
