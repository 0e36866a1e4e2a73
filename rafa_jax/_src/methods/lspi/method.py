"""Dynamic Feature Selection for Classification on a Budget: least-squares policy iteration."""

import dataclasses
from typing import Literal, Self

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import as_values
from rafa_jax._src.methods.base import Method, Trained
from rafa_jax._src.methods.lspi import fit_classifiers
from rafa_jax._src.methods.lspi.classifiers import ImputedProbabilities
from rafa_jax._src.methods.lspi.iteration import IterationSettings, lspi_init, lspi_iteration
from rafa_jax._src.methods.lspi.policy import LinearPolicy
from rafa_jax._src.parts.mixture.fit import MixtureSettings
from rafa_jax._src.parts.mixture.teacher import default_mixture, fit_teacher
from rafa_jax._src.parts.policies.forward_selection import select_order
from rafa_jax._src.parts.policies.orders import RandomOrder
from rafa_jax._src.parts.stack.guided import Guided
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import FROM_DATA, Count, Share
from rafa_jax._src.train.driver import Driver, Stage, cached_partial
from rafa_jax._src.train.problem import Problem

Classifier = Literal[
    "naive_bayes", "logistic_mean", "logistic_gaussian", "logistic_matched", "imputed_probabilities", "mixture"
]
_MOST_STATE_CELLS = 30_000_000
_SELECTION_ROWS = 256
_ROWS_AN_INPUT = 50


@dataclasses.dataclass(frozen=True)
class Lspi(Method):
    """The second paper's method: a linear Q function for each feature, fitted by least squares to what episodes earn.

    Attributes:
      classifier: The `mixture`, or one of the paper's: naive Bayes, logistic regression on mean or Gaussian
        imputations, several of those (`logistic_matched`), or the row itself where that holds class probabilities.
      subsets: How many classifiers `logistic_matched` has.
      dynamic: Whether the policy reads the values bought, and not only which features it has.
      discount: γ. At 0 the policy is greedy, and at 1 non-myopic. The default is 1 with 50 rows for each input of
        the Q function; on fewer, whole returns are too noisy.
      iteration: The policy iteration.
      candidates: The policy chooses among this many features, found by forward selection, since its regressions grow
        with the cube of their number. The default is at most 64, and fewer on few rows.
      random: Whether it buys at random, with the classifier trained for that: the paper's baseline.
      mixture: It also gives the detector its likelihoods, and is fitted only if something needs it.
    """

    classifier: Classifier = "mixture"
    subsets: Count = 8
    dynamic: bool = True
    discount: Share = FROM_DATA
    iteration: IterationSettings = FROM_DATA
    candidates: Count = FROM_DATA
    random: bool = False
    mixture: MixtureSettings = FROM_DATA

    def train(self, problem: Problem, driver: Driver) -> Trained:
        prices = problem.prices
        narrows = self.candidates < prices.features
        needs_mixture = self.classifier == "mixture" or self.detector.weights[1] or narrows
        teacher = fit_teacher(problem, driver, self.mixture) if needs_mixture else None
        classifier = teacher.surrogate if teacher and self.classifier == "mixture" else self._classifier(problem)
        candidates = self._candidates(problem, driver, teacher) if teacher and narrows else None

        # Policy iteration: play episodes, refit the classifier on their states, and solve for the Q function.
        policy = LinearPolicy.zeros(prices.features, prices.column_count, problem.units, self.dynamic)
        agent = problem.agent(classifier, policy)
        learner = agent.replace(horizon=problem.steps, error_cost=None, confidence=None)
        state, task = lspi_init(learner, self.discount, self.random, candidates)
        with driver.timed("policy_iteration"):
            agent = driver.run(self._iterations(problem), state, task, problem.train).applied_to(agent)

        if teacher and self.classifier != "mixture":
            agent = agent.replace(surrogate=Guided(agent.surrogate, teacher.surrogate))
        if self.random:
            return Trained(agent.replace(policy=RandomOrder()), info={"policy": "random", "surrogate": self.classifier})
        kind = f"{'dynamic' if self.dynamic else 'static'}_{'nonmyopic' if self.discount else 'greedy'}"
        return Trained(agent, info={"policy": kind, "surrogate": self.classifier})

    def _iterations(self, problem: Problem) -> Stage:
        settings = self.iteration
        rows = len(problem.train.y)
        batch = min(rows, settings.rows or rows)
        every_row = (lambda _, size: np.arange(size) % rows) if batch == rows else None
        return Stage("lspi", cached_partial(lspi_iteration, settings), settings.iterations, batch, indices=every_row)

    def defaults(self, problem: Problem) -> dict[str, object]:
        prices = problem.prices
        candidates = self.candidates or min(64, max(2 * problem.steps, len(problem.train.y) // _ROWS_AN_INPUT))
        inputs = (prices.features + prices.column_count) * min(1, candidates / prices.features)
        rows = max(500, _MOST_STATE_CELLS // (problem.steps * problem.layout.columns))
        return {
            "discount": float(len(problem.train.y) >= _ROWS_AN_INPUT * inputs),
            "iteration": IterationSettings(l2=1e-3, alpha=2.0 * inputs, rows=min(rows, 20_000)),
            "candidates": candidates,
            "mixture": default_mixture(problem),
        }

    def sized_for(self, problem: Problem) -> Self:
        sized = super().sized_for(problem)
        if problem.reconstructs and sized.classifier != "mixture":
            raise InputError(f"Reconstruction needs classifier=mixture, not {sized.classifier}.")
        if sized.classifier == "imputed_probabilities" and problem.layout.columns != len(problem.classes):
            raise InputError("imputed_probabilities needs one column for each class; choose another classifier.")
        return sized

    def _candidates(self, problem: Problem, driver: Driver, teacher: Agent) -> list[int]:
        x = problem.train.x[:_SELECTION_ROWS]
        return driver.cached("candidates", lambda: select_order(driver.devices, teacher, x, self.candidates))

    def _classifier(self, problem: Problem) -> Surrogate:
        x = np.asarray(as_values(jnp.asarray(problem.train.x)))
        if self.classifier == "naive_bayes":
            return fit_classifiers.fit_naive_bayes(x, problem.train.y, len(problem.classes))
        imputer = fit_classifiers.fit_imputer(x, gaussian=self.classifier == "logistic_gaussian")
        if self.classifier == "imputed_probabilities":
            return ImputedProbabilities(imputer)
        subsets = self.subsets if self.classifier == "logistic_matched" else 1
        return fit_classifiers.untrained_logistic(imputer, problem.prices, len(problem.classes), subsets)
