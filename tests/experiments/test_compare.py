import json
import sys

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import rafa_jax as rafa
from experiments.common.repeats import t_margin
from experiments.compare import run as compare
from experiments.compare.config import CompareConfig
from experiments.compare.run import EXPERIMENT, find_method, margin, standings
from experiments.compare.trial import BLOCKS, Trial
from rafa_jax import methods

# One feature of iris at a time: the petal's width tells the species far better than the sepal's.
OWN_METHODS = """
import dataclasses

import rafa_jax as rafa

FITS = []


@dataclasses.dataclass(frozen=True)
class Petal(rafa.Method):
    order: tuple[int, ...] = (3, 2)

    def train(self, problem, driver):
        FITS.append((self.order[0], driver.seed))
        teacher = rafa.training.fit_teacher(problem, driver)
        return teacher.replace(policy=rafa.FixedOrder.of(list(self.order), 4))


SEPAL = Petal((1, 0))
"""


def run(folder, *assignments):
    return EXPERIMENT.execute(EXPERIMENT.parse([f"--workdir={folder}", *(f"--set={each}" for each in assignments)]))


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text(OWN_METHODS)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("own")
    del sys.modules["own"]


@pytest.mark.slow
def test_a_users_methods_are_ranked_and_a_second_run_trains_only_what_is_new(tmp_path, own, capsys):
    task = (tmp_path / "run", "data=iris", "budgets=1,2")
    assert run(*task, "seeds=1", "methods=own.SEPAL") == 0
    assert run(*task, "seeds=2", "methods=own.SEPAL,own:Petal") == 0
    assert own.FITS == [(1, 0), (1, 1), (3, 0), (3, 1)]
    petal, sepal = map(
        json.loads((tmp_path / "run/results.json").read_text())["methods"].get, ("own:Petal", "own.SEPAL")
    )
    assert petal["spent"] == [1, 2] and petal["score"]["mean"] == pytest.approx(np.mean(petal["accuracy"]))
    assert petal["score"]["mean"] > 0.85 and sepal["score"]["difference"] + sepal["score"]["margin"] < 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[-2:]] == ["own:Petal", "own.SEPAL"]
    assert "Quality against money" in (tmp_path / "run/report.html").read_text()


def test_an_edited_method_does_not_get_its_old_results(tmp_path, own):
    before = compare._stem("own.Petal", own.Petal())
    assert before == compare._stem("own.Petal", own.Petal()) != compare._stem("own.Petal", own.SEPAL)
    (tmp_path / "own.py").write_text(OWN_METHODS.replace("list(self.order)", "sorted(self.order)"))
    assert compare._stem("own.Petal", own.Petal()) != before


class Guess(rafa.Surrogate):
    def log_probs(self, belief, evidence):
        return jnp.log(jnp.array([0.4, 0.6]))


class SwitchFirst(rafa.Method):
    def train(self, problem, driver):
        return problem.agent(Guess(), rafa.FixedOrder.of([10, *range(10)], 11))


def test_a_guess_in_a_fixed_order_gets_the_scores_that_arithmetic_gives(tmp_path):
    trial = Trial.load(CompareConfig("syn1", (2, 11), "auroc", error_cost=1000.0, test_rows=200), tmp_path, 0)
    found = trial.run(find_method(f"{__name__}.SwitchFirst"), 0, times_buying=False)
    x, y = trial.data.x.iloc[trial.test], trial.data.y[trial.test]
    assert found["purchases"][0] == pytest.approx(np.where(x[10] < 0, 3, 7).mean())
    assert np.array(found["curves"]["total_cost"])[:, 0] == pytest.approx(1000 * (y == 0).mean() + np.array([2, 11]))
    assert np.unique(found["curves"]["auroc"]).tolist() == [0.5]


def test_with_one_seed_the_interval_is_that_of_a_paired_t_test():
    ours, theirs = np.random.default_rng(0).normal([[0.3], [0]], 1, (2, BLOCKS))
    scores = {name: np.r_[each.mean(), each][None] for name, each in {"theirs": theirs, "ours": ours}.items()}
    first, second = standings(scores, lower_is_better=False).values()
    expected = scipy.stats.ttest_rel(*sorted([ours, theirs], key=np.mean)).confidence_interval()
    assert first["gap"] == "first" and list(standings(scores, True)) == list(standings(scores, False))[::-1]
    assert second["difference"] + second["margin"] * np.array([-1, 1]) == pytest.approx(expected)


def test_the_interval_between_two_sets_of_seeds_is_welchs():
    ours, theirs = np.array([0.7, 0.9, 0.6]), np.array([0.5, 0.52, 0.51, 0.55])
    low, high = scipy.stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert t_margin(ours, theirs) == pytest.approx((high - low) / 2)


@pytest.mark.parametrize(("of_seeds", "of_rows"), [(1, 0.1), (0.1, 1), (0.4, 1)])
def test_the_interval_covers_the_noise_of_seeds_and_of_rows(of_seeds, of_rows):
    rng = np.random.default_rng(0)
    blocks = rng.normal(0, of_seeds, (300, 3, 1)) + rng.normal(0, of_rows, (300, 1, BLOCKS))
    covered = [abs(each.mean()) < margin(np.c_[each.mean(1), each]) for each in blocks]
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.parametrize("data", ["digits", "syn1"])
def test_choosing_on_validation_rows_reads_no_test_row(tmp_path, data):
    final, tuning = (Trial.load(CompareConfig(data, (1,), report_on=on), tmp_path, 0) for on in ("test", "validation"))
    assert not set(final.test) & {*final.train, *final.held, *tuning.train, *tuning.held, *tuning.test}
    assert not set(tuning.test) & {*tuning.train, *tuning.held}


def test_only_a_method_that_learns_from_its_detector_keeps_it():
    assert find_method("robust") == methods.Robust() and not any(find_method("dime").detector.weights)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("methods=dimes", "There is no method 'dimes'"),
        ("methods=nowhere.Mine", "Cannot import 'nowhere.Mine'"),
        ("methods=json.loads", "not a rafa.Method"),
        ("methods=dime,dime", "each once"),
        ("data=diamonds", "no data set 'diamonds'"),
        ("budgets=3,2", "rising order"),
        ("data=my.csv", "give --target too"),
        ("target=y", "--csv FILE"),
        ("budget=3", "go with --csv"),
        ("test_rows=10", "Intervals need 20 test rows"),
    ],
)
def test_bad_settings_get_one_line_and_write_nothing(tmp_path, capsys, assignment, message):
    assert run(tmp_path / "run", assignment) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1 and not (tmp_path / "run").exists()
