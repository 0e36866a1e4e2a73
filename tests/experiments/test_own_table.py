"""`experiments.compare` on a user's file."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from experiments.compare.config import CompareConfig
from experiments.compare.run import EXPERIMENT
from experiments.compare.trial import Trial

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"<b>dose": RNG.normal(size=200).round(3), "noise": RNG.normal(size=200).round(3)})
TABLE["state"] = np.where(TABLE["<b>dose"] > 0, "well", "ill")


@dataclasses.dataclass(frozen=True)
class DoseFirst(rafa.Method):
    order: tuple[int, ...] = (0, 1)

    def train(self, problem, driver):
        mixture = rafa.methods.MixtureSettings(components=1, steps=3)
        teacher = rafa.methods.Greedy(mixture, rafa.methods.MixtureOnly()).sized_for(problem).train(problem, driver)
        return getattr(teacher, "agent", teacher).replace(policy=rafa.FixedOrder.of(list(self.order), 2))


NOISE_FIRST = DoseFirst((1, 0))


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("my.csv", sep=";", decimal=",", index=False)
    (tmp_path / "prices.csv").write_text("feature,cost\n<b>dose,2\nnoise,2\n")
    cheap = ["--set=seeds=1", f"--set=methods={__name__}.NOISE_FIRST,{__name__}.DoseFirst", "--csv=my.csv"]
    return lambda *flags: EXPERIMENT.execute(EXPERIMENT.parse([*cheap, *flags]))


def test_methods_are_ranked_on_a_file_and_its_folder_refuses_another(compare, tmp_path, capsys):
    flags = ["--target", "state", "--costs", "prices.csv", "--budget", "2"]
    assert compare(*flags) == 0
    results = json.loads((tmp_path / "runs/compare-csv/results.json").read_text())
    noise, dose = results["methods"].values()
    assert results["test_rows"] == (0.3 * TABLE.state.value_counts()).astype(int).sum()
    assert dose["budget"] == dose["spent"] == [2] and dose["score"]["gap"] == "first" and dose["accuracy"][0] > 0.85
    assert noise["score"]["difference"] + noise["score"]["margin"] < 0
    assert "test rows of my.csv" in (tmp_path / "runs/compare-csv/report.html").read_text()
    assert compare(*flags) == 0
    for name, old, new in (("prices.csv", "noise,2", "noise,1"), ("my.csv", "well", "fine")):
        kept = (tmp_path / name).read_text()
        (tmp_path / name).write_text(kept.replace(old, new))
        capsys.readouterr()
        assert compare(*flags) == 2 and "another table, or at other prices" in capsys.readouterr().err
        (tmp_path / name).write_text(kept)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target=stat"], "Did you mean 'state'"),
        (["--target=state", "--csv=absent.csv"], "absent.csv"),
        (["--target=state", "--costs=absent.csv"], "absent.csv"),
        (["--target=state", "--budget=0.5"], "raise --budget"),
        (["--target=state", "--budget=2", "--set=budgets=1,2"], "not both"),
        (["--target=noise", "--set=measure=auroc"], "'noise' is a number"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(compare, tmp_path, capsys, flags, message):
    assert compare(*flags) == 2
    assert message in capsys.readouterr().err.splitlines()[-1] and not (tmp_path / "runs").exists()


def test_the_seed_splits_the_rows_and_a_patient_stays_on_one_side_and_in_one_block(tmp_path):
    visits = TABLE.assign(patient_id=[f"P{i:04}" for i in range(200)]).loc[TABLE.index.repeat(3)]
    visits.assign(noise=np.random.default_rng(1).normal(size=600)).to_parquet(tmp_path / "visits.parquet", index=False)
    config = CompareConfig(str(tmp_path / "visits.parquet"), (), target="state")
    final, other, tuning = (
        Trial.load(config.updated({"report_on": on}), tmp_path, seed)
        for on, seed in (("test", 0), ("test", 1), ("validation", 0))
    )
    assert set(final.test) != set(other.test)
    assert not set(final.test // 3) & {*final.train // 3, *tuning.train // 3, *tuning.test // 3}
    assert not set(tuning.test // 3) & set(tuning.train // 3)
    assert pd.Series(final.blocks).groupby(final.test // 3).nunique().max() == 1


@pytest.mark.slow
def test_a_numeric_target_is_ranked_by_its_least_error(compare, tmp_path):
    TABLE.assign(state=10 * TABLE["<b>dose"] + TABLE.index / 200).to_csv("my.csv", index=False)
    assert compare("--target=state", "--budget=1") == 0
    results = json.loads((tmp_path / "runs/compare-csv/results.json").read_text())
    noise, dose = results["methods"].values()
    assert results["measure"] == "mae" and dose["score"]["gap"] == "first" and dose["mae"][0] < 3 < 6 < noise["mae"][0]
