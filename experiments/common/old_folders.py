"""The `--set` paths of release 0.1, which its work folders hold too, as today's."""

import logging
import re
from typing import Any

from rafa_jax import InputError, methods

Values = dict[str, Any]
_RENAMED = {
    r"detector\.false_alarm_rate": "false_alarm_rate",
    r"actor\.senses\.(.*)": r"method.actor.side_information.\1",
    r"actor\.warm_start": "method.warm_start.enabled",
    r"actor\.(priming\..*|sharpening)": r"method.warm_start.\1",
    r"actor\.wariness": "method.teacher_beta",
    r"distillation\.(.*)": r"method.warm_start.\1",
    r"reward\.(.*)": r"method.\1",
    r"warps_mixture": "method.mixture.augmented",
    r"((actor|augment|detector|mixture|ppo|second_round)\..*)": r"method.\1",
}
# One setting served every network that could use it.
_SHARED = {
    "dtype": ("actor", "detector"),
    "convolutional": ("actor", "detector"),
    "greys": ("actor",),
    "knots": (),
    "shortlist": (),
    "random_masks": (),
}
# What a folder that was stored without these settings was trained with.
_RELEASED = {
    "held_out_classes": 0,
    "data.strangers": None,
    "method.stranger_prior": 0.0,
    "method.detector.ratio_weight": 0.0,
    "method.detector.distance_weight": 0.0,
    "method.warm_start.residual": False,
    "method.ppo.rollouts": 1,
}
# These settings mean nothing to an actor that starts as its teacher.
_IMITATION = r"method\.(warm_start\.(?!enabled).*|second_round\..*|teacher_beta)"
_KINDS = {"pooled": "mlp", "resnet50": "resnet"}
_SURROGATES: dict[str, tuple[str, Any]] = {
    "flow": ("flow", methods.FlowSettings()),
    "mlp": ("classifier", methods.MlpSettings()),
    "resnet": ("classifier", methods.ResNetSettings()),
    "partial_vae": ("vae", methods.VaeSettings()),
    "mixture": ("", methods.MixtureOnly()),
}


def afa(values: Values, recipe: Any, stored: bool) -> Values:
    """A `stored` folder holds the settings of every surrogate, and only those of its own are kept."""
    new = _surrogate(values, recipe)
    if stored and "held_out_classes" not in values:
        new |= _RELEASED
    kind = new.get("method.surrogate", recipe.method.surrogate.kind)
    own_group, settings = _SURROGATES.get(kind, _SURROGATES["mixture"])
    product = str(new.get("method.surrogate.product", getattr(recipe.method.surrogate, "product", False))) == "True"
    usable = set(settings.fields()) - (set() if product else {"shortlist"})
    for path, value in values.items():
        group, _, field = path.replace("sketching", "pca_weight").partition(".")
        if path in ("surrogate", "method.surrogate", "augment.shape"):
            continue
        if path == "policies":
            names = re.findall(r"\w+", value) if isinstance(value, str) else value
            new["method.baselines"] = [name for name in names if name != "robust"]
        elif path in _SHARED:
            new |= {f"method.{part}.{path}": value for part in (*_SHARED[path], *["surrogate"] * (path in usable))}
            if path == "knots" and path not in usable and not stored and value.lower() not in ("none", "null"):
                raise InputError(f"knots applies to the MLP, not to the {kind}; leave it out.")
        elif group == own_group:
            new[f"method.surrogate.{field}"] = value
        elif any(group == other and field in unused.fields() for other, unused in _SURROGATES.values()):
            if not stored:
                logging.getLogger(__name__).warning(f"--set {path} has no effect, since the surrogate is the {kind}.")
        else:
            new[next((m.expand(to) for old, to in _RENAMED.items() if (m := re.fullmatch(old, path))), path)] = value
    if recipe.former:
        new = _for_compiled(new, values, recipe, stored)
    if getattr(recipe.method, "warm_start", None) and "method.warm_start.residual" not in new:
        idle = [path for path in new if re.fullmatch(_IMITATION, path)]
        if stored or str(new.get("method.second_round.distillation.steps", 0)) != "0":
            new["method.warm_start.residual"] = False
        elif idle and recipe.method.warm_start.residual:
            logging.getLogger(__name__).warning(
                f"--set {idle[0]} has no effect without method.warm_start.residual=false."
            )
    return new


def _for_compiled(new: Values, given: Values, recipe: Any, stored: bool) -> Values:
    """A stored folder may hold the actor's recipe, which had the same name. A new run never turns into that."""
    # A setting for every network, or a list of no baselines, asks for no actor.
    idle = {f"method.actor.{path}" for path in _SHARED if path in given}
    idle |= set() if new.get("method.baselines") else {"method.baselines"}
    foreign = (set(new) - idle - set(recipe.fields())) & set(recipe.former.fields())
    if foreign and stored:
        return new | {"former": True}
    if foreign:
        raise InputError(
            f"{min(foreign)} is a setting of an actor, and this recipe trains a compiled policy; "
            "leave it out, or run experiments.afa with --config=mnist_actor."
        )
    return {path: value for path, value in new.items() if path not in idle}


def _surrogate(values: Values, recipe: Any) -> Values:
    """The released names `pooled` and `resnet50` stand for a kind and one of its switches."""
    name = values.get("surrogate", values.get("method.surrogate"))
    if name is None:
        return {}
    name = name.strip("'\"")
    kind = _KINDS.get(name, name)
    new: Values = {"method.surrogate": kind}
    if kind == "flow" != recipe.method.surrogate.kind and recipe.spare_flow:
        new |= {f"method.surrogate.{path}": value for path, value in recipe.spare_flow.fields().items()}
    if "surrogate" in values and kind != "mixture":
        new["method.surrogate.product"] = name == "pooled"
        new |= {} if name == "pooled" else {"method.surrogate.shortlist": None}
        new |= {"method.surrogate.fifty": name == "resnet50"} if kind == "resnet" else {}
    return new


def nested_afa(values: Values, config: Any, stored: bool) -> Values:
    """For a config that holds an `afa` recipe as `recipe`."""
    inner = {path.removeprefix("recipe."): value for path, value in values.items() if path.startswith("recipe.")}
    if stored and "stroke_sets" in values:
        values = {"stroke_detector.local": False} | values
    moved = afa(inner, config.recipe, stored) if inner and hasattr(config, "recipe") else inner
    return {path: value for path, value in values.items() if not path.startswith("recipe.")} | {
        f"recipe.{path}": value for path, value in moved.items()
    }


def budget(values: Values, recipe: Any, stored: bool) -> Values:
    return {re.sub(r"^(?=classifier$|subsets$|iteration\.)", "method.", path): value for path, value in values.items()}
