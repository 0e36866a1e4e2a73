"""What a way of buying did on held-out rows, and where it should have stopped."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from rafa_jax._src.methods.auto.rollouts import Rollout, Simulator
from rafa_jax._src.parts.policies.planner import USUAL_OPTIMISM
from rafa_jax._src.parts.stack.fit import Stacking
from rafa_jax._src.train.problem import Problem

_OPTIMISMS = 2 ** np.arange(-3, 5.5, 0.5)
_LOWER_BUDGETS_WEIGHT = 0.25
_STANDARD_ERRORS = 2.5
_MOST_SURVIVORS = 3
SELF_STOPPING = ("tree", "cascade")  # The policies that have no setting for where to stop.


class Candidate(NamedTuple):
    """A way of buying: one of `auto`'s policies, and the surrogate whose gains it follows."""

    policy: str
    source: str


class Record(NamedTuple):
    """For each held-out row: its rollout, the rank in the panel of each step's feature, and each member's opinions."""

    rollout: Rollout
    ranks: np.ndarray
    opinions: dict[str, np.ndarray]


class WholeRows(NamedTuple):
    """The same rows with everything seen: their classes, their numbers of cells, and each member's opinion."""

    y: np.ndarray
    seen: np.ndarray
    opinions: dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Score:
    """A candidate's best `setting`, a panel's length or a planner's optimism, with each row's last step and loss."""

    setting: float
    ends: np.ndarray
    losses: np.ndarray

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    def trails(self, other: "Score", standard_errors: float = _STANDARD_ERRORS) -> bool:
        gap = self.losses - other.losses
        return bool(gap.mean() > standard_errors * gap.std() / np.sqrt(len(gap)) + 1e-6 * abs(other.loss))


def over_budgets(losses: np.ndarray) -> np.ndarray:
    """One loss from those after each step. The last counts most, but a user may lower the budget later."""
    return losses[:, -1] + _LOWER_BUDGETS_WEIGHT * losses.mean(1)


def survivors(scores: Mapping[Candidate, Score], policy: str) -> list[Candidate]:
    """The candidates that may still win, the best first. Panels compete with each other, since one is always kept."""
    ranking = sorted(scores, key=lambda candidate: scores[candidate].loss)
    panels = [candidate for candidate in ranking if candidate.policy == "static"]
    best = scores[next(candidate for candidate in ranking if policy in ("auto", candidate.policy))]
    adaptive = [candidate for candidate in ranking if candidate not in panels and not scores[candidate].trails(best)]
    adaptive = [
        candidate for place, candidate in enumerate(adaptive) if place < _MOST_SURVIVORS or candidate.policy == "tree"
    ]
    # A cascade has yet to be scored with its own pool.
    adaptive += [candidate for candidate in ranking if candidate.policy == "cascade"]
    # A network is dear to train, so it does not stay for a panel that only ties.
    cheap = {"linear", "forest", panels[0].source, *(candidate.source for candidate in adaptive)}
    panels = [
        candidate
        for candidate in panels
        if candidate.source in cheap and not scores[candidate].trails(scores[panels[0]])
    ]
    return [candidate for candidate in ranking if candidate in adaptive or candidate in panels]


Records = TypeVar("Records", Record, WholeRows)


def joined(folds: Sequence[Records]) -> Records:
    """The records of several folds as one, with the members that the last still had."""
    names = folds[-1].opinions
    folds = [fold._replace(opinions={name: fold.opinions[name] for name in names}) for fold in folds]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *folds)


def restacked(
    rng: np.random.Generator, start: Stacking, records: Sequence[Record], ends: Sequence[np.ndarray], whole: WholeRows
) -> Stacking:
    """Fits the weights to four states of each row, on one of the candidates: its end, two others, and the whole row."""
    rows, steps = records[0].ranks.shape
    drawn = np.floor(rng.random((rows, 2)) ** 2 * steps).astype(int)
    opinions = {name: [whole.opinions[name]] for name in start.names}
    seen = [whole.seen]
    y = [whole.y]
    for i, (record, end) in enumerate(zip(records, ends, strict=True)):
        own = np.arange(i, rows, len(records))
        states = np.repeat(own, 3), np.column_stack([np.maximum(end - 1, 0), drawn])[own].ravel()
        for name, parts in opinions.items():
            parts.append(record.opinions[name][states])
        seen.append(record.rollout.seen[states])
        y.append(whole.y[states[0]])
    pooled = {name: np.concatenate(parts) for name, parts in opinions.items()}
    return start.fitted(pooled, np.concatenate(seen), np.concatenate(y), rows)


@dataclasses.dataclass(frozen=True)
class Scorer:
    """With an error cost, the loss is the bill plus the cost of the answer, in price units.

    Without one it is the Brier score, or for a number the ranked probability score, which are less noisy than errors.
    """

    problem: Problem
    simulator: Simulator
    error_cost: np.ndarray | None

    def score(
        self,
        candidate: Candidate,
        record: Record,
        whole: WholeRows,
        stacking: Stacking,
        judges: Sequence[Stacking] = (),
    ) -> Score:
        """The labels are blended with what the `judges` make of whole rows; by default, `stacking` is the only one."""
        rollout = record.rollout
        rows, steps = rollout.actions.shape
        after = stacking.probs(record.opinions, rollout.seen)
        probs = np.concatenate([np.broadcast_to(np.exp(stacking.offsets[0]), after[:, :1].shape), after], 1)
        believed = np.mean([judge.probs(whole.opinions, whole.seen) for judge in judges or [stacking]], 0)
        truth = self.truth(whole.y, believed)
        longest = (rollout.actions >= 0).sum(1)
        if self.error_cost is None:
            errors = self.errors(after, truth[:, None])
            setting = self.problem.prices.features if candidate.policy == "static" else USUAL_OPTIMISM
            return Score(setting, longest, over_budgets(errors))
        answers = (probs @ self.error_cost).argmin(-1)
        totals = np.pad(rollout.spent, ((0, 0), (1, 0))) + np.take_along_axis(truth @ self.error_cost, answers, 1)
        if candidate.policy in SELF_STOPPING:
            return Score(steps, longest, totals[:, -1])
        given = min(len(self.problem.prices.first), steps)
        if candidate.policy == "static":
            ends = np.maximum((record.ranks[..., None] < np.arange(steps + 1)).sum(1), given)
            losses = np.take_along_axis(totals, ends, 1)
            length = int(losses.mean(0).argmin())
            return Score(length, ends[:, length], losses[:, length])
        needed = self.simulator.least_optimism(rollout.plans, probs[:, :-1], self.error_cost)
        needed[:, :given] = 0
        ends = (np.maximum.accumulate(needed, 1)[..., None] <= _OPTIMISMS).sum(1)
        losses = np.take_along_axis(totals, ends, 1)
        smoothed = np.convolve(np.pad(losses.mean(0), 2, "edge"), [1 / 9, 2 / 9, 3 / 9, 2 / 9, 1 / 9], "valid")
        best = (smoothed * (1 + np.log(_OPTIMISMS / USUAL_OPTIMISM) ** 2 / rows)).argmin()  # A prior, for few rows.
        return Score(_OPTIMISMS[best], ends[:, best], losses[:, best])

    def truth(self, y: np.ndarray, believed: np.ndarray) -> np.ndarray:
        """What is `believed` from the whole row has about the label's mean, and much less noise."""
        trust = float(np.clip(len(y) / (len(y) + 1000), 0.25, 0.6))
        return trust * np.eye(believed.shape[-1], dtype=np.float32)[y] + (1 - trust) * believed

    def errors(self, probs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        if self.problem.bins is None:
            return (probs**2 - 2 * probs * truth).sum(-1) + 1
        below, truly_below = (np.cumsum(each, -1)[..., :-1] for each in (probs, truth))
        return (below**2 - 2 * below * truly_below + truly_below) @ np.diff(np.asarray(self.problem.bins.centres))
