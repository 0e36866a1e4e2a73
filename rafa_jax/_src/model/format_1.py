"""Models of format 1, which hold rows of the user's data, and how calibration takes those out."""

import dataclasses
from typing import Any

import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.types import Layout
from rafa_jax._src.model.calibration import Calibration
from rafa_jax._src.model.promises import Coverage, RecallFloor
from rafa_jax._src.model.records import layout_of
from rafa_jax._src.model.sample import Sample
from rafa_jax._src.model.summaries import Summaries

HOLDS_ROWS = (
    "This model is from an earlier release, and holds rows of its training table; share it as you would the table, "
    "or fit it again."
)


def without_rows(content: dict[str, Any], summaries: Summaries) -> dict[str, Any]:
    """The parts of a model that change when `summaries` take the place of its rows. It has no anchors yet."""
    layout = layout_of(content["schema"], content["agent"].prices.column_count)
    promise = content.get("promise")
    if isinstance(promise, RecallFloor):
        promise = dataclasses.replace(promise, x=None, y=None)
    return {
        "agent": _summarised(content["agent"], layout),
        "baselines": {name: _summarised(agent, layout) for name, agent in content["baselines"].items()},
        "calibration": Calibration(summaries),
        "promise": Coverage() if isinstance(promise, Coverage) else promise,
    }


def _summarised(agent: Agent, layout: Layout) -> Agent:
    if agent.detector is None or (old := agent.detector.neighbours) is None:
        return agent
    labels = None if old.labels is None else np.asarray(old.labels)
    summaries = Summaries.of(layout, Sample.of(np.asarray(old.rows).T, labels))
    return agent.replace(detector=agent.detector.replace(neighbours=summaries.neighbours(labels is not None)))
