"""Images with what was bought of them, and how the model's belief and its alarm moved meanwhile."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from rafa_jax._src.evaluation.figures import COLOURS, SMALL, panels

_BOUGHT = "#ff4d4d"
_NAMED_CLASSES = 3


class Episode(NamedTuple):
    """One image `(height, width, channels)`. The `probabilities`, `scores` and `thresholds` are by budget."""

    title: str
    image: np.ndarray
    patch: int
    budgets: Sequence[int]
    order: np.ndarray
    probabilities: np.ndarray
    reconstruction: np.ndarray | None
    scores: np.ndarray | None
    thresholds: np.ndarray


def draw_image(axis: Axes, image: np.ndarray) -> None:
    axis.imshow(np.clip(image, 0, 1).squeeze(), cmap="gray", vmin=0, vmax=1)
    axis.set_axis_off()


def _draw_purchases(axis: Axes, episode: Episode) -> None:
    draw_image(axis, episode.image)
    side, order = episode.patch, episode.order
    for down, across in zip(*np.divmod(order[order >= 0], episode.image.shape[1] // side), strict=True):
        axis.add_patch(Rectangle((side * across - 0.5, side * down - 0.5), side, side, fill=False, ec=_BOUGHT, lw=1.2))


def _draw_belief(axis: Axes, episode: Episode) -> None:
    likeliest = np.argsort(-episode.probabilities.max(0))[:_NAMED_CLASSES]
    for colour, k in zip(COLOURS, likeliest, strict=False):
        axis.plot(episode.budgets, episode.probabilities[:, k], "o-", color=colour, ms=4, label=f"class {k}")
    axis.set(ylim=(-0.03, 1.03), ylabel="probability")


def _draw_alarm(axis: Axes, episode: Episode) -> None:
    assert episode.scores is not None
    axis.plot(episode.budgets, episode.scores, "o-", color=COLOURS[0], ms=4, label="its score")
    axis.plot(episode.budgets, episode.thresholds, "--", color=COLOURS[1], label="the alarm rings above")
    axis.set(ylabel="how unusual")


def episode_figures(episode: Episode, noun: str) -> list[Figure]:
    """What was bought, what the model made of it, and its alarm. `noun` names the purchases."""
    drawings, axes = zip(*(panels(1, size=SMALL) for _ in range(2 + (episode.scores is not None))), strict=True)
    (bought,), (answer,), *alarm = axes
    _draw_purchases(bought, episode)
    bought.set_title(episode.title, fontsize=11)
    plots = []
    if episode.reconstruction is None:
        plots.append((answer, _draw_belief, "The belief"))
    else:
        draw_image(answer, episode.reconstruction.reshape(episode.image.shape))
        answer.set_title("The reconstruction", fontsize=11)
    for axis, draw, title in [*plots, *((axis, _draw_alarm, "The alarm") for (axis,) in alarm)]:
        draw(axis, episode)
        axis.set_title(title, fontsize=11, loc="left")
        axis.set(xlabel=f"{noun} bought", xticks=episode.budgets)
        axis.legend(frameon=False, fontsize=9)
    return list(drawings)
