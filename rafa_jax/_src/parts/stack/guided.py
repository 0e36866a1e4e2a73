"""A predictor joined to a generative model, such as the mixture, that supplies what it lacks."""

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Cells, Evidence, static


class Guided(Surrogate):
    """Predicts with `predictor`; takes likelihoods, gains and imputations from `guide`.

    With `likelihood_only`, gains are the predictor's own, and so are imputations if it makes any.
    """

    predictor: Surrogate
    guide: Surrogate
    likelihood_only: bool = static(False)

    def start(self) -> Belief:
        return self.predictor.start(), self.guide.start()

    def update(self, belief: Belief, cells: Cells) -> Belief:
        return self.predictor.update(belief[0], cells), self.guide.update(belief[1], cells)

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        return self.predictor.log_probs(belief[0], evidence)

    def log_likelihood(self, belief: Belief, evidence: Evidence) -> Array:
        return self.guide.log_likelihood(belief[1], evidence)

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        if self.likelihood_only:
            return self.predictor.gains(belief[0], evidence)
        return self.guide.gains(belief[1], evidence)

    def feature_gains(self, belief: Belief, evidence: Evidence) -> Array | None:
        return self.predictor.feature_gains(belief[0], evidence) if self.likelihood_only else None

    def entropy(self, belief: Belief, evidence: Evidence) -> Array:
        return (
            self.predictor.entropy(belief[0], evidence)
            if self.likelihood_only
            else self.guide.entropy(belief[1], evidence)
        )

    @property
    def imputes(self) -> bool:
        return self.guide.imputes or (self.likelihood_only and self.predictor.imputes)

    def impute(self, belief: Belief, evidence: Evidence) -> tuple[Array, Array]:
        if self.likelihood_only and self.predictor.imputes:
            return self.predictor.impute(belief[0], evidence)
        return self.guide.impute(belief[1], evidence)
