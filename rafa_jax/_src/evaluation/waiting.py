"""What each further round of tests saves."""

import contextlib
import dataclasses

from rafa_jax._src.evaluation import comparison, curves
from rafa_jax._src.evaluation.baselines import scored
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.evaluation.trial import Scores, Trial
from rafa_jax._src.model.model import Model
from rafa_jax._src.support.errors import InputError, silenced

_MOST_ROUNDS = 8


def by_rounds(model: Model, trial: Trial, own: Scores) -> list[Figures]:
    """With each number of `rounds` up to one past its own, then no limit. A `saving` is against the entry before."""
    rules = trial.rules[-1]
    assert rules.rounds is not None
    counts = sorted({*range(1, min(rules.rounds + 1, _MOST_ROUNDS, len(model.features)) + 1), rules.rounds})
    twin = model._with()  # A model gives each notice once, and these would be spent unheard.
    played: dict[int | None, Scores] = {}
    for count in (*counts, None):
        other = dataclasses.replace(rules, rounds=count)
        with contextlib.suppress(InputError), silenced():  # The mandatory tests may take more rounds.
            other.check_mandatory(model.agent.prices)
            played[count] = own if count == rules.rounds else scored(twin, trial.for_baselines(), other)
    return [
        {"rounds": count} | curves.quality(scores) | (comparison.saving(scores, before) if before else {})
        for (count, scores), before in zip(played.items(), [None, *played.values()], strict=False)
    ]
