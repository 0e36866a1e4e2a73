import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import rafa_jax as rafa
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Component, Layout
from rafa_jax._src.detector.fit import unscaled_detector
from rafa_jax._src.methods.lspi import fit_classifiers as classic
from rafa_jax._src.methods.lspi.classifiers import ImputedProbabilities
from rafa_jax._src.methods.robust.residual import ResidualActor
from rafa_jax._src.parts.policies.orders import FixedOrder
from rafa_jax._src.parts.ppo.actor import Actor, SideInformation
from rafa_jax._src.parts.ppo.distillation import DistillationSettings, distil
from rafa_jax._src.parts.ppo.update import PpoSettings, fit_ppo, validation_return
from rafa_jax._src.parts.rewards import Reward, acquisition_rewards, area_rewards
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.sources import Episodes
from tests.helpers import driver

RNG = np.random.default_rng(0)
# Column 0 says nothing of the label, but names which of columns 1 and 2 is the label. Column 3 is 70 % right.
X = RNG.choice([-1.0, 1.0], (4000, 4)).astype("f")
Y = (np.where(X[:, 0] > 0, X[:, 1], X[:, 2]) > 0).astype(np.int32)
X[:, 3] = (2 * Y - 1) * RNG.choice([-1, 1], len(Y), p=[0.3, 0.7])


class Counting(rafa.Surrogate):
    """The exact posterior, by counting the matching rows."""

    def log_probs(self, belief, evidence):
        matches = ((evidence.values == X[:400]) | ~evidence.seen).all(1)
        return jax.nn.log_softmax(jnp.log(matches @ jnp.eye(2)[Y[:400]] + 1e-3))


def agent_for(costs, surrogate=None, error_cost=None):
    side_information = SideInformation(account=True)
    members = np.array([[0, 1], [2, 3]])
    actor = Actor.init(
        jax.random.key(0),
        Layout(4),
        members,
        2,
        widths=(32, 32),
        side_information=side_information,
        adds_best=False,
        stops=error_cost is not None,
    )
    return rafa.Agent(
        rafa.make_prices(costs), surrogate or Counting(), actor, jnp.log(jnp.full(2, 0.5)), 4, error_cost=error_cost
    )


def trained(agent, units, reward, x=X, y=Y, steps=120):
    config = PpoSettings(Schedule(steps, 128, 5e-3), entropy_bonus=0.03)
    actor = fit_ppo(driver(), "ppo", config, reward, Episodes(agent, jnp.array([units]), min(units, 4)), (x, y), None)
    return run_episodes(Devices.local(), agent.replace(policy=actor), x[:512], [units])[0]


def test_gae_matches_a_plain_loop():
    rewards, values = RNG.normal(size=(2, 7))
    expected, later = np.zeros(7), 0.0
    for t in reversed(range(5)):
        expected[t] = later = rewards[t] + 0.9 * (values[t + 1] if t < 4 else 0) - values[t] + 0.9 * 0.8 * later
    np.testing.assert_allclose(rafa.gae(rewards, values, np.arange(7) < 5, 0.9, 0.8), expected, atol=1e-5)


def test_the_clipped_loss_by_hand():
    ratios, advantages = np.array([2.0, 2.0, 0.5, 9.0]), np.array([1.0, -1.0, -1.0, 9.0])
    assert rafa.ppo_loss(np.log(ratios), np.zeros(4), advantages, np.arange(4) < 3) == pytest.approx(
        -(1.2 - 2 - 0.8) / 3
    )


def test_rewards_add_up_to_the_papers_objectives():
    agent = agent_for([1, 2, 3, 4]).replace(policy=FixedOrder.of([3, 1], 4))
    trajectory = rafa.rollout(jax.random.key(0), agent, X[0], 6)
    entropies = scipy.stats.entropy(np.exp(trajectory.log_probs), axis=1)
    expected = entropies[0] - entropies[-1] - 0.1 * 6 / 2.5 + float(trajectory.log_probs[-1, Y[0]])
    assert acquisition_rewards(Reward(alpha=0.1), agent, trajectory, Y[0]).sum() == pytest.approx(expected, abs=1e-5)
    above_curve = 1 - np.trapezoid([*entropies / np.log(2), entropies[-1] / np.log(2)], [*trajectory.spent, 8]) / 8
    assert area_rewards(entropies / np.log(2), trajectory.spent, 8).sum() == pytest.approx(above_curve, abs=1e-5)

    agent = agent.replace(error_cost=jnp.array([[0, 50.0], [100, 0]]))
    trajectory = rafa.rollout(jax.random.key(0), agent, X[0], 10)
    for label in (0, 1):
        cost = float(trajectory.spent[-1] + agent.error_cost[label, trajectory.prediction])
        assert acquisition_rewards(Reward(), agent, trajectory, label).sum() == pytest.approx(
            np.log(2) - cost / 100, abs=1e-5
        )


class StandardNormal(Component):
    """Stands in for PO-MSMA with a density that can be worked out by hand."""

    def log_density(self, cells):
        return jnp.where(cells.present, jax.scipy.stats.norm.logpdf(cells.values), 0.0).sum()


@pytest.mark.parametrize("beta", [0.25, -0.1])
def test_the_detectors_reward_by_hand(beta):
    """Each purchase earns β times its change of the log density, which stops falling at -50."""
    agent = agent_for([1] * 4).replace(
        policy=FixedOrder.of([3, 1, 2], 4), detector=unscaled_detector((1, 0, 0), StandardNormal())
    )
    trajectory = rafa.rollout(jax.random.key(0), agent, np.array([0, 2, 30, 1], "f"), 3, steps=3)
    without, earned = (acquisition_rewards(Reward(beta=weight), agent, trajectory, 0) for weight in (0.0, beta))
    first, second = -0.5 * 1**2 - 0.918939, -0.5 * 2**2 - 0.918939
    np.testing.assert_allclose(earned - without, beta * np.array([first, second, -50 - first - second]), atol=1e-4)
    halved = [
        acquisition_rewards(Reward(beta=weight, answer_steps=(1, 3)), agent, trajectory, 0) for weight in (0, beta)
    ]
    assert (halved[1] - halved[0]).sum() == pytest.approx(beta * (first - 50) / 2, abs=1e-4)


def test_from_scratch_it_raises_the_return_to_the_optimum_which_needs_an_uninformative_feature():
    """The optimum earns all of log 2 in information, and a log probability of 0."""
    agent, settings = agent_for([1] * 4), PpoSettings(Schedule(120, 128, 5e-3), entropy_bonus=0.03)
    actor = fit_ppo(driver(), "ppo", settings, Reward(), Episodes(agent, jnp.array([2]), 2), (X, Y), None)
    before, after = (
        validation_return(Devices.local(), Reward(), Episodes(each, jnp.array([2]), 2), (X[:512], Y[:512]))
        for each in (agent, agent.replace(policy=actor))
    )
    assert before["return"] < 0.3 and after == pytest.approx({"return": np.log(2), "accuracy": 1}, abs=1e-3)


@pytest.mark.slow
def test_the_stop_action_learns_that_a_test_is_not_worth_its_price():
    """The optimum is two purchases for no mistakes; stopping at once costs 10, and column 3 is useless at 6."""
    outcome = trained(agent_for([1, 1, 1, 6], error_cost=20 * (1 - jnp.eye(2))), 9, Reward(information=0.0))
    assert (outcome.spent == 2).all() and (outcome.prediction == Y[:512]).all()
    outcome = trained(agent_for([7, 7, 7, 6], error_cost=20 * (1 - jnp.eye(2))), 9, Reward(information=0.0))
    assert (outcome.spent == 0).all() and (outcome.stop_reason == rafa.StopReason.NOT_WORTH_IT).all()


@pytest.mark.parametrize("kind", ["naive_bayes", "logistic", "imputed_probabilities"])
@pytest.mark.slow
def test_it_finds_the_one_useful_feature_with_the_budget_papers_classifiers(kind):
    y = RNG.integers(4, size=2000, dtype=np.int32) // 3 * 2
    x = np.where(np.arange(4) == 2, 0.01 + 2 * y[:, None], 0.3 + 0.01 * RNG.random((2000, 4))).astype("f")
    imputer = classic.fit_imputer(x, gaussian=kind == "logistic")
    logistic = classic.untrained_logistic(imputer, rafa.make_prices([1] * 4), 4)
    surrogate = {
        "naive_bayes": classic.fit_naive_bayes(x, y, 4),
        "logistic": logistic.replace(weights=logistic.weights.at[0, 2].set(jnp.array([-3.0, 0, 3, 0]))),
        "imputed_probabilities": ImputedProbabilities(imputer),
    }[kind]
    actor = Actor.init(
        jax.random.key(0), Layout(4), np.arange(4)[None], 4, widths=(8,), side_information=SideInformation()
    )
    agent = rafa.Agent(rafa.make_prices([1] * 4), surrogate, actor, jnp.log(jnp.full(4, 0.25)), 1)
    assert (trained(agent, 1, Reward(information=0.0), x, y, steps=30).order == 2).all()


def test_distillation_copies_a_teacher():
    teacher = agent_for([1] * 4).replace(policy=FixedOrder.of([2, 0, 3], 4))
    actor = Actor.init(
        jax.random.key(0), Layout(4), np.array([[0, 1], [2, 3]]), 2, widths=(16,), side_information=SideInformation()
    )
    episodes = Episodes(teacher, jnp.array([3]), 3)
    actor = distil(
        driver(), "distil", DistillationSettings(Schedule(150, 32, 2e-2), states=3), actor, episodes, teacher, (X, Y)
    )
    student = teacher.replace(policy=actor.with_side_information(SideInformation(posterior=True)))
    assert (run_episodes(Devices.local(), student, X[:64], [3])[0].order == [2, 0, 3, -1]).all()


class Misled(rafa.Policy):
    """It prefers column 3, as a greedy policy would, but only a little."""

    def choose(self, memory, view):
        return rafa.Ranked(jnp.array([0.0, 0.1, 0.2, 0.5]), view.observation.legal)


@pytest.mark.slow
def test_a_residual_actor_starts_as_its_teacher_and_sibling_rollouts_improve_it():
    agent = agent_for([1] * 4)
    agent = agent.replace(policy=ResidualActor.of(agent.policy, Misled(), np.eye(4, dtype="f")))
    settings = PpoSettings(Schedule(120, 128, 5e-3), entropy_bonus=0.03, rollouts=4)
    actor = fit_ppo(driver(), "ppo", settings, Reward(), Episodes(agent, jnp.array([2]), 2), (X, Y), None)
    before, after = (
        run_episodes(Devices.local(), agent.replace(policy=p), X[:512], [2])[0] for p in (agent.policy, actor)
    )
    assert (before.order[:, :2] == [3, 2]).all() and (after.prediction == Y[:512]).all()


def test_shared_slots_have_one_set_of_weights_and_differ_only_by_what_they_are_told():
    actor = Actor.init(jax.random.key(0), Layout(6), np.arange(6).reshape(2, 3), 2, widths=(8,), shared_slots=True)
    layers = actor.params["params"]
    assert layers["slot_output"]["kernel"].shape == (8, 3)
    slots = jax.jit(lambda layers: actor.network.apply({"params": layers}, rafa.Cells.empty(1), jnp.zeros(1))[:6])
    first, second = slots(layers).reshape(2, 3)
    assert np.abs(first - second).min() > 0
    np.testing.assert_allclose(slots(layers | {"told": layers["told"][::-1]}), np.append(second, first), atol=1e-6)
