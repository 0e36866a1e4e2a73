"""Reads the `config.json` of work folders that earlier releases stored. Nothing here applies to `--set`."""

import contextlib
import json
import re
from typing import Any

from rafa_jax._src.support import files

Stored = dict[str, Any]  # JSON values by their dotted paths.

# Where the paths of an `afa` recipe went. A path that fits none belongs to a surrogate, or is no longer a setting.
_MOVED = {
    r"data\..*|budgets|compiles_quickly|splits_cpu": r"\g<0>",
    r"detector\.false_alarm_rate": "false_alarm_rate",
    r"actor\.senses\.(.*)": r"method.actor.side_information.\1",
    r"actor\.warm_start": "method.warm_start.enabled",
    r"actor\.(priming\..*|sharpening)": r"method.warm_start.\1",
    r"actor\.wariness": "method.teacher_beta",
    r"distillation\.(.*)": r"method.warm_start.\1",
    r"reward\.(.*)": r"method.\1",
    r"warps_mixture": "method.mixture.augmented",
    r"dtype|convolutional|greys": r"method.actor.\g<0>",
    r"(actor|detector|mixture|ppo|second_round)\..*|augment\.(?!shape).*": r"method.\g<0>",
}
# For each stored surrogate: its kind, the group of its settings, the others that it read, and what its name implied.
_SURROGATES: dict[str, tuple[str, str, tuple[str, ...], Stored]] = {
    "flow": ("flow", "flow", ("convolutional",), {}),
    "mlp": ("mlp", "classifier", ("greys", "knots"), {}),
    "pooled": ("mlp", "classifier", ("greys", "knots", "shortlist"), {"product": True}),
    "resnet": ("resnet", "classifier", (), {"fifty": False}),
    "resnet50": ("resnet", "classifier", (), {"fifty": True}),
    "partial_vae": ("partial_vae", "vae", (), {}),
}
# What those folders were trained with, before it became a setting.
_IMPLIED = {
    "held_out_classes": 0,
    "data.strangers": None,
    "method.stranger_prior": 0.0,
    "method.detector.ratio_weight": 0.0,
    "method.detector.distance_weight": 0.0,
    "method.warm_start.residual": False,
    "method.ppo.rollouts": 1,
}


def recipe_name(folder: files.Location, name: str) -> str:
    """The recipe that `--config=name` began there, which may have another name today."""
    with contextlib.suppress(ValueError, TypeError, KeyError):  # `WorkFolder` reports a damaged file.
        saved = json.loads(files.read_bytes(folder / "config.json") or "")
        if saved["config"] == name == "mnist_fast" and any("actor." in path for path in saved["fields"]):
            return "mnist_actor"
        if saved["config"] == name == "scenes15" and "costs" in saved["fields"]:
            return "scenes15_small"
    return name


def upgraded(stored: Stored) -> Stored:
    """The stored settings of any experiment, by today's paths."""
    if "policies" in stored:
        return _afa(stored)
    if "recipe.policies" in stored:
        own = {path: value for path, value in stored.items() if not path.startswith("recipe.")}
        return own | _under("recipe", _afa(_within("recipe", stored)))
    if "stroke_sets" in stored:
        return {"stroke_detector.local": False} | stored
    return {re.sub(r"^(?=classifier$|subsets$|iteration\.)", "method.", path): value for path, value in stored.items()}


def _afa(stored: Stored) -> Stored:
    found: Stored = _IMPLIED | {"method.baselines": [name for name in stored["policies"] if name != "robust"]}
    for path, value in stored.items():
        if moved := next((m.expand(new) for old, new in _MOVED.items() if (m := re.fullmatch(old, path))), None):
            found[moved] = value
    found |= _under("method.detector", {name: stored[name] for name in ("dtype", "convolutional")})
    if stored["surrogate"] not in _SURROGATES:
        return found | {"method.surrogate": stored["surrogate"]}
    kind, group, shared, implied = _SURROGATES[stored["surrogate"]]
    own = {"product": False, "shortlist": None} | {name: stored[name] for name in ("dtype", "random_masks", *shared)}
    own |= {path.replace("sketching", "pca_weight"): value for path, value in _within(group, stored).items()}
    return found | {"method.surrogate": kind} | _under("method.surrogate", own | implied)


def _within(group: str, values: Stored) -> Stored:
    return {path.removeprefix(f"{group}."): value for path, value in values.items() if path.startswith(f"{group}.")}


def _under(group: str, values: Stored) -> Stored:
    return {f"{group}.{path}": value for path, value in values.items()}
