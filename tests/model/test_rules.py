"""The behaviour that users rely on, for each kind of policy and surrogate. `test_properties.py` draws its inputs."""

import functools
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.types import Rows
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.tables.kinds import fit_schema
from rafa_jax._src.detector.fit import unscaled_detector
from rafa_jax._src.detector.neighbours import Neighbours
from rafa_jax._src.methods.aaco.method import random_sets
from rafa_jax._src.methods.aaco.policy import NeighbourOracle
from rafa_jax._src.methods.auto.fit_gain_network import untrained_network
from rafa_jax._src.methods.auto.fit_linear import fit_linear
from rafa_jax._src.methods.auto.fit_tree import tree_grower
from rafa_jax._src.methods.auto.gain_network import Lookahead
from rafa_jax._src.methods.lspi import fit_classifiers as classic
from rafa_jax._src.methods.lspi.policy import LinearPolicy
from rafa_jax._src.methods.robust.residual import ResidualActor
from rafa_jax._src.methods.sefa.model import LatentClassifier
from rafa_jax._src.model.format_1.rows import fitted_agent
from rafa_jax._src.parts.compilation.policy import OFF_TREE, CompiledPolicy, PurchaseTree
from rafa_jax._src.parts.flow.network import FlowNetwork
from rafa_jax._src.parts.mixture.levels import table_levels
from rafa_jax._src.parts.mlp.classifier import MaskedClassifier
from rafa_jax._src.parts.mlp.network import Mlp, SetNetwork
from rafa_jax._src.parts.mlp.ramps import DenseClassifier, ScoringClassifier, ramps_for
from rafa_jax._src.parts.policies.greedy import Thrifty
from rafa_jax._src.parts.policies.orders import FixedOrder
from rafa_jax._src.parts.policies.planner import Planner
from rafa_jax._src.parts.ppo.actor import Actor, SideInformation
from rafa_jax._src.parts.stack.fit import Stacking
from tests import clinic
from tests.helpers import jittered

TABLE, LABELS = clinic.patients(900)
CLASSES, Y = np.unique(LABELS, return_inverse=True)
ROWS = clinic.patients(60, seed=1)[0]
PRIOR = np.bincount(Y) / len(Y)
KINDS = ("greedy_mixture", "actor_flow", "linear_logistic", "fixed_mlp", "lookahead_stack", "tree_tree", "own_own")
KINDS += ("compiled_mixture", "residual_mixture")
KINDS += ("thrifty_scoring", "greedy_latent", "oracle_dense")
SLOW_KINDS = ("actor_flow", "linear_logistic", "greedy_latent", "oracle_dense")
SCANNED = ("greedy_mixture", "residual_mixture", "own_own")


class Tally(rafa.Surrogate):
    """A user's own surrogate."""

    weights: jax.Array

    def log_probs(self, belief, evidence):
        return jax.nn.log_softmax(evidence.values @ self.weights)


class Dearest(rafa.Policy):
    """A user's own policy."""

    def choose(self, memory, view):
        return rafa.Ranked(view.observation.price + view.log_probs[0], view.observation.legal)


def holding_rows(agent, schema, classes, rules, rows):
    """A model of format 1, which needs no calibration before its first use."""
    content = {"agent": agent, "schema": schema, "classes": classes, "rules": rules, "calibration": rows}
    return rafa.Model(fitted_agent(content))


@functools.cache
def build(kind, scale=1.0):
    schema, prices = fit_schema(
        TABLE, clinic.COSTS.assign(cost=clinic.COSTS.cost * scale, fee=clinic.COSTS.fee * scale), None
    )
    x, key, layout, log_prior = schema.encode(TABLE), jax.random.key(0), schema.layout, jnp.log(PRIOR)
    rng = np.random.default_rng(0)

    def shaken(model, by=0.3):
        return model.replace(params=jittered(model.params, by))

    if kind == "greedy_mixture":
        rows = Rows(x[:600], Y[:600])
        settings = rafa.methods.MixtureSettings(7, restarts=2, steps=30, batch=256, temper=1.0, prior=3.0)
        levels = table_levels(*rows, layout.categories, 12, 5, 0.25)
        policy, surrogate = rafa.Greedy(), rafa.fit_mixture(*rows, settings, levels=levels)
    elif kind == "compiled_mixture":
        # The tree asks for the scan before its prerequisite, and for the ratio only after a blank.
        children = jnp.array([[1, 2, 3], [2, 4, 4], [4, 4, 3], [4, 4, 4], [4, 4, 4]])
        tree = PurchaseTree(jnp.array([2, 5, 0, 4, OFF_TREE]), children, jnp.zeros((6, 1)))
        network = SetNetwork(layout, (8, 8), 10)
        params = {"network": MaskedClassifier.init(key, network).params, "overlap": jnp.zeros((7, 6))}
        policy = shaken(CompiledPolicy(tree, params, jnp.arange(6), network, lead=1, stride=2))
        surrogate = build("greedy_mixture").agent.surrogate
    elif kind == "residual_mixture":
        actor = Actor.init(
            key, layout, np.array([[0, 2, 3, 5], [1, 4, -1, -1]]), 3, widths=(8,), side_information=SideInformation()
        )
        policy = shaken(ResidualActor.of(actor, rafa.Greedy(), rng.random((7, 6), "f")))
        surrogate = build("greedy_mixture").agent.surrogate
    elif kind == "actor_flow":
        members, side_information = np.array([[0, 2, 3, 5], [1, 4, -1, -1]]), SideInformation(True, True, True, True)
        policy = shaken(
            Actor.init(key, layout, members, 3, widths=(8, 8), side_information=side_information, stops=True)
        )
        surrogate = shaken(rafa.Flow.init(key, FlowNetwork(7, 3, 8, 2), log_prior), 0.1)
    elif kind == "linear_logistic":
        policy = LinearPolicy(jnp.asarray(rng.normal(size=(6, 15)), "f"), jnp.asarray(28), True)
        surrogate = classic.untrained_logistic(classic.fit_imputer(x, gaussian=True), prices, 3)
        surrogate = surrogate.replace(weights=jnp.asarray(rng.normal(size=(1, 8, 3)), "f"))
    elif kind == "fixed_mlp":
        policy, surrogate = (
            FixedOrder.of([4, 5, 3, 2, 0], 6),
            shaken(MaskedClassifier.init(key, SetNetwork(layout, (8, 8), 3))),
        )
    elif kind == "lookahead_stack":
        network = shaken(untrained_network(rng, ramps_for(layout, x, 3), 8, np.asarray(PRIOR), ordered=False))
        policy = Lookahead(**vars(Planner.of(rng.random(6))), network=network)
        members = {"linear": fit_linear(layout, x, Y, 3), "mlp": network}
        surrogate = Stacking.equal(tuple(members), np.asarray(PRIOR), 7, ordered=False).of(members)
    elif kind == "thrifty_scoring":
        ramps = ramps_for(layout, x, 2)
        mlp = Mlp((8, 10))
        scoring = ScoringClassifier(
            mlp.he_normal(rng, len(ramps.column), 8), ramps, mlp, lead_columns=prices.columns[:, 0]
        )
        policy, surrogate = Thrifty(jnp.float32(0.02)), shaken(scoring)
    elif kind == "greedy_latent":
        policy, surrogate = rafa.Greedy(), shaken(LatentClassifier.init(rng, ramps_for(layout, x, 2), 2, [8, 3], 4))
    elif kind == "oracle_dense":
        ramps = ramps_for(layout, x, 1)
        surrogate = shaken(DenseClassifier(Mlp((3,)).he_normal(rng, len(ramps.column), 8), ramps, Mlp((3,))))
        targets, owners = jnp.eye(3)[Y[:40].reshape(4, 10)], jnp.array([0, 1, 2, 3, 4, 5, 5])
        sets = jnp.asarray(random_sets(rng, 6, 4, 2))
        policy = NeighbourOracle(surrogate, Neighbours.of(layout, x[:40]), targets, owners, sets, jnp.float32(0.01))
    elif kind == "tree_tree":
        policy = tree_grower(prices, 28, None, x, Y, 3)(x, Y)
        surrogate = policy.tree
    else:
        policy, surrogate = Dearest(), Tally(jnp.asarray(rng.normal(size=(7, 3)), "f"))
    agent = rafa.Agent(prices, surrogate, policy, log_prior, 6, unscaled_detector((0.0, 1.0, 1.0)))
    return holding_rows(agent, schema, CLASSES.tolist(), Rules(2.8 * scale), x[600:])


@pytest.fixture(params=[pytest.param(kind, marks=[pytest.mark.slow] * (kind in SLOW_KINDS)) for kind in KINDS])
def model(request):
    return build(request.param)


def bought(model, order):
    return [model.features[i] for i in order if i >= 0]


@pytest.mark.slow
def test_no_budget_gives_the_prior(model):
    result = model.acquire(ROWS, 0)
    np.testing.assert_allclose(result.probabilities, np.tile(PRIOR, (len(ROWS), 1)), rtol=1e-5)
    assert not result.is_ood.any() and set(result.stop_reason) == {"budget"} and not model.start(0).is_ood


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind not in SCANNED)) for kind in KINDS]
)
def test_alone_in_a_batch_and_scanned_agree(kind):
    model = build(kind)
    result = model.acquire(ROWS, 2.0)
    scanned = jax.jit(jax.vmap(rafa.rollout, (None, None, 0, None)))(
        jax.random.key(5), model.agent, model.encode(ROWS), 2.0
    )
    assert [bought(model, o) for o in np.asarray(scanned.order)] == [bought(model, o) for o in result.order]
    np.testing.assert_array_equal(model.acquire(ROWS[3:4], 2.0).order[0], result.order[3])


def test_a_saved_model_answers_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    before, after = model.acquire(ROWS), rafa.load(tmp_path / "model").acquire(ROWS)
    for field in ("order", "prediction", "probabilities", "ood_score", "is_ood"):
        np.testing.assert_array_equal(getattr(after, field), getattr(before, field))


@pytest.mark.parametrize("budget", [0.2, 1.5, 2.8])
def test_the_alarm_fires_above_the_conformal_rank_of_the_calibration_rows(budget):
    model = build("greedy_mixture")
    held, fresh = model.acquire(TABLE[600:], budget), model.acquire(clinic.patients(2000, seed=2)[0], budget)
    bound = np.sort(held.ood_score)[math.ceil(0.95 * 301) - 1]
    clear = np.abs(fresh.ood_score - bound) > 1e-3 * (1 + abs(bound))
    expected = (fresh.ood_score > bound) & (fresh.order[:, 0] >= 0)
    np.testing.assert_array_equal(fresh.is_ood[clear], expected[clear])
    assert 0.015 < fresh.is_ood.mean() < 0.085  # 5 %, within 2.5 standard errors of a threshold from 300 rows.


def test_a_case_that_has_seen_nothing_raises_no_alarm_whatever_its_score():
    outcome = Outcome(
        None, None, np.zeros(2, int), None, count=np.array([0, 1]), stop_reason=None, ood_score=np.ones(2)
    )
    assert outcome.is_ood(np.zeros((2, 1))).tolist() == [False, True]


def test_known_features_are_free_need_nothing_and_pay_off_no_fee():
    model = build("greedy_mixture")
    case = model.start(known={"iron": 1.0, "scan": {"scan_left": 0.0, "scan_right": None}})
    assert case.spent == 0
    case = case.observe("salt", 0.1)
    assert case.spent == 0.8
    assert case.observe("ratio", 4.0).spent == 0.8
    assert model.start(0, known={"ratio": 4.0}).prediction == "flu"


def test_a_blank_is_free_is_no_evidence_and_blocks_what_requires_it():
    case = build("greedy_mixture").start().observe("ward", "north")
    for after in (case.skip("age"), case.observe("age", float("nan")), case.observe("age", "n/a")):
        assert after.spent == case.spent and after.next_feature not in ("age", "scan", None)
        np.testing.assert_array_equal(after.probabilities, case.probabilities)
        with pytest.raises(rafa.InputError, match="requires 'age'"):
            after.observe("scan", {"scan_left": 1, "scan_right": 1})


def test_a_case_stops_when_no_test_is_worth_its_price():
    model = build("greedy_mixture")
    assert model.start(error_cost=0.01).stop_reason == "not_worth_it" and model.start(error_cost=99).stop_reason is None


def test_the_answer_has_the_least_expected_cost():
    missing_gout = {"fine": {"flu": 1, "gout": 1}, "flu": {"fine": 1, "gout": 1}, "gout": {"fine": 9, "flu": 9}}
    model = build("greedy_mixture")
    assert (model.start(0).prediction, model.start(0, error_cost=missing_gout).prediction) == ("fine", "gout")


def test_greedy_buys_dull_prerequisites_for_what_they_unlock():
    result = build("greedy_mixture").acquire(clinic.patients(20, blank=0)[0].assign(ward=None, age=None), 1.5)
    assert (result.order[:, 2] == 4).all()
    case = build("greedy_mixture").start(1.0, known={"iron": 1.0}).skip("ward").skip("age")
    assert case.next_feature == "salt" and case.candidates()[0].gain < 0.02


def test_a_budget_above_the_trained_one_is_served_with_a_notice(caplog):
    full = build("fixed_mlp")
    model = full._with(agent=full.agent.replace(horizon=1), rules=Rules(0.0))
    result = model.acquire(clinic.patients(20, blank=0)[0], 1e12)
    assert (result.spent == 2.8).all() and (result.order >= 0).all() and "trained for" in caplog.text


def test_a_new_budget_does_not_compile_again():
    model = build("own_own")
    run = jax.jit(chex.assert_max_traces(rafa.rollout, n=1))
    x = model.encode(clinic.patients(1, blank=0)[0])[0]
    assert [int(run(jax.random.key(0), model.agent, x, budget).spent[-1]) for budget in (0.1, 0.2, 2.8)] == [1, 2, 28]


def test_a_case_resumes_and_another_model_refuses_it():
    model = build("greedy_mixture")
    case = model.start(2.0, known={"age": np.float32(61)}, confidence=0.99).skip("ward")
    case = case.observe("scan", {"scan_left": np.float64(0.2), "scan_right": np.nan})
    again = model.resume(case.to_json())
    assert (again.history, again.spent, again.next_feature) == (case.history, 1.1, case.next_feature)
    np.testing.assert_array_equal(again.probabilities, case.probabilities)
    with pytest.raises(rafa.InputError, match="another model"):
        build("own_own").resume(case.to_json())
    with pytest.raises(rafa.InputError, match="damaged"):
        model.resume(case.to_json()[:-20])


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda m: m.start().observe("agee", 1), "Did you mean 'age'"),
        (lambda m: m.start().observe("age", 1).observe("age", 2), "already"),
        (lambda m: m.start(0.5).observe("iron", 1), "costs 1.2"),
        (lambda m: m.start().observe("age", "old"), "finite number"),
        (lambda m: m.start(known={"scan": 3}), "mapping"),
        (lambda m: m.start(-1), "0 or more"),
        (lambda m: m.acquire(ROWS, float("nan")), "finite"),
        (lambda m: m.acquire(ROWS, confidence=90), "probability"),
        (lambda m: m.acquire(ROWS, error_cost=[[0, 1], [1, 0]]), "shape"),
        (lambda m: m.acquire(ROWS.drop(columns="iron")), "no column 'iron'"),
        (lambda m: m.acquire(ROWS.assign(age=np.inf)), "column 'age' holds an infinite"),
    ],
)
def test_bad_input_names_its_cause(act, message):
    with pytest.raises(rafa.InputError, match=message):
        act(build("greedy_mixture"))
