"""The alarm's thresholds, one for each answer, so that a rare answer is no stranger."""

import dataclasses

import numpy as np

from rafa_jax._src.core.conformal import Scores, conformal_bound, extrapolated_bound, tail_scale
from rafa_jax._src.core.course import Course
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.data.sample import Sample

_EXTREME_SHARE = 0.1


@dataclasses.dataclass(frozen=True, eq=False)
class Thresholds:
    """Mondrian conformal prediction. `strata` say, for each answer, which answers are calibrated together."""

    rate: float
    strata: np.ndarray

    @classmethod
    def by_answer(cls, agent: Agent, rate: float) -> "Thresholds":
        """The answers of a numeric target are its lowest tenth, its highest, and the rest."""
        if agent.bins is None:
            return cls(rate, np.arange(agent.answers))
        shares = np.exp(np.asarray(agent.log_prior))
        return cls(rate, np.digitize(np.cumsum(shares) - shares / 2, [_EXTREME_SHARE, 1 - _EXTREME_SHARE]))

    def of_finished(self, sample: Sample, score: np.ndarray, answer: np.ndarray, count: np.ndarray) -> np.ndarray:
        """`(answers,)`. A case that has seen nothing raises no alarm."""
        scores = sample.scored(score)
        seen = count > 0
        if not seen.any():
            return np.full(len(self.strata), extrapolated_bound(scores, self.rate, 1.0))
        pooled = extrapolated_bound(scores.where(seen), self.rate)
        return self._each(scores.where(seen), answer[seen], np.full(len(self.strata), pooled))[0]

    def of_course(self, sample: Sample, course: Course) -> tuple[np.ndarray, np.ndarray]:
        """`(steps + 1, answers)`, for open cases and last for finished ones; and whether each had enough rows."""
        finished = self.of_finished(sample, course.score[:, -1], course.answer[:, -1], course.count[:, -1])
        found = np.tile(finished, (course.score.shape[1], 1))
        enough = np.zeros(found.shape, bool)
        for step in np.flatnonzero((course.is_open & (course.count > 0)).any(0)):
            peers = course.is_open[:, step] & (course.count[:, step] > 0)
            scores = sample.scored(course.score[:, step]).where(peers)
            pooled = conformal_bound(scores, self.rate)
            least = np.maximum(finished, pooled) if np.isfinite(pooled) else finished
            found[step], enough[step] = self._each(scores, course.answer[peers, step], least)
        return found, enough

    def _each(self, scores: Scores, answer: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An answer with too few rows for a bound of its own gets at least its threshold in `least`."""
        found = least.copy()
        enough = np.zeros(len(found), bool)
        scale = tail_scale(scores.values)
        for stratum in np.unique(self.strata[answer]):
            own = scores.where(self.strata[answer] == stratum)
            answers = self.strata == stratum
            enough[answers] = is_enough = np.isfinite(conformal_bound(own, self.rate))
            bound = extrapolated_bound(own, self.rate, scale)
            found[answers] = bound if is_enough else np.maximum(bound, least[answers])
        return found, enough
