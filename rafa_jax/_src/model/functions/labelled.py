"""Labelled items, as the tables that `fit` and `evaluate` take."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import Label, Target
from rafa_jax._src.data.tables import targets
from rafa_jax._src.data.tables.cells import name_key
from rafa_jax._src.data.tables.frames import listed as in_words
from rafa_jax._src.data.tables.inputs import Declarations, paired, split_off
from rafa_jax._src.data.tables.price_list import find_features, read_price_list
from rafa_jax._src.data.tables.values import cells_of, encode_values
from rafa_jax._src.model.fitted import FittedAgent
from rafa_jax._src.model.functions.feature import Features, Item, as_features, functions_for, table_schema
from rafa_jax._src.model.functions.recording import Recording, listed, table_of
from rafa_jax._src.model.functions.resuming import resumable
from rafa_jax._src.model.functions.store import Store
from rafa_jax._src.support.errors import InputError, notice, silenced

COMPUTED = "computed"  # In a table's `attrs`: its blanks are the functions' own, and no tests left unordered.
Options = Mapping[str, Any]  # The arguments of `fit` or `evaluate`, by name.
_Returned = TypeVar("_Returned")


def fit_on_items(fit: Callable[..., _Returned], options: Options) -> _Returned:
    """Calls `fit` again, on the table of every value. What can be checked is checked before any function runs."""
    options = _apart(options)
    functions = as_features(options["features"])
    names = list(functions)
    held, held_target = _validation(options["validation"], options["target"])
    own = listed(options["data"])
    items = own + ([] if held is None else listed(held))
    blank = table_of(dict.fromkeys(names, [None] * len(own)), options["data"])
    declared = Declarations(
        *(options[key] for key in ("categorical", "numeric", "ignore", "blanks", "decimal", "known"))
    )
    declared = declared.matched_to(blank)
    _check_labels(blank, declared, options)
    if held is not None:
        _require_labels(table_of({0: items[len(own) :]}, held), held_target, "validation")
    stated = {name: each.cost for name, each in functions.items()}
    prices = pd.DataFrame({"feature": names, "cost": 0.0, "requires": [each.requires for each in functions.values()]})
    if options["costs"] is not None and any(each.cost is not None or each.requires for each in functions.values()):
        raise InputError("Both costs and a Feature state prices or prerequisites; keep them in one of the two.")
    with silenced():
        offers = read_price_list(prices if options["costs"] is None else options["costs"], names, declared)
    if shared := [offer.name for offer in offers if offer.columns != (offer.name,)]:
        raise InputError(f"The price list gives {shared[0]!r} other columns; with features=, each function is one row.")
    offered = [offer.name for offer in offers]
    known = [offered[i] for i in find_features(offered, declared.known)]
    requires = {offer.name: () if offer.name in known else offer.requires for offer in offers}
    measured = [name for name in offered if options["costs"] is None and stated[name] is None and name not in known]
    store = None if options["workdir"] is None else Store(options["workdir"], items, offered)
    recording = Recording(items, declared.blanks, options["progress"])

    def job(features: Features) -> _Returned:
        if lacking := set(offered) - (functions := as_features(features)).keys():
            raise InputError(f"features has no function for {lacking.pop()!r}; give them all again.")
        recording.compute({name: functions[name] for name in offered}, requires, measured, store)
        columns = {name: recording.values(name) for name in names}
        table = table_of({name: cells[: len(own)] for name, cells in columns.items()}, options["data"])
        # What a function could not give in training, it cannot give in use.
        changes: dict[str, object] = {"data": table, "features": None, "unobtainable": True}
        if held is not None:
            changes["validation"] = table_of({n: cells[len(own) :] for n, cells in columns.items()}, held), held_target
        if options["costs"] is None:
            costs = stated | {name: recording.milliseconds(name) for name in measured}
            changes["costs"] = prices.assign(cost=pd.Series([costs[name] or 0 for name in names], dtype=object))
            if measured:
                notice(f"Milliseconds an item: {in_words([f'{name!r} {costs[name]:g}' for name in measured])}.")
        return fit(**{**options, **changes})

    return resumable(job, options["features"])


def _apart(options: Options) -> Options:
    """A data frame of items may hold the target and the groups. No function sees the target."""
    data, target, groups, held = map(options.get, ("data", "target", "groups", "validation"))
    if not isinstance(data, pd.DataFrame):
        return options
    changes: dict[str, object] = {}
    if isinstance(groups, str) and name_key(groups) in map(name_key, data.columns):
        changes["groups"] = split_off(data, groups, "groups")[1]
    if isinstance(target, str | int):
        changes["data"], changes["target"], _ = split_off(data, target, "target")
        if isinstance(held, pd.DataFrame):
            changes["validation"] = split_off(held, target, "target")[:2]
    return {**options, **changes}


def _validation(given: Any, target: Target) -> tuple[Iterable[Item] | None, Target]:
    if given is None or target is None:
        return given, None
    if not isinstance(given, tuple) or len(given) != 2:
        raise InputError("With features=, give validation as a pair (items, labels).")
    return given[0], given[1]


def _require_labels(table: pd.DataFrame, given: Target, role: str) -> pd.Series | None:
    if given is not None and not pd.api.types.is_list_like(given):
        raise InputError(f"With features=, {role} is one value for each item, not {given!r}.")
    return None if given is None else paired(table, given, role)


def _check_labels(blank: pd.DataFrame, declared: Declarations, options: Options) -> None:
    with silenced():
        groups = options["groups"]
        if groups is not False and not (isinstance(groups, str) and name_key(groups) in map(name_key, blank)):
            _require_labels(blank, groups, "groups")
        labels = _require_labels(blank, options["target"], "target")
        targets.check_enough(np.arange(len(blank)), "The target")
        if labels is not None:
            classes = targets.find_classes(labels, "The target", declared.blanks, False, options["regression"])
            rules = {key: options[key] for key in ("error_cost", "confidence", "tolerance", "rounds")}
            Rules.of(classes or [0, 1], options["budget"] or 0, **rules, numeric=not classes)


def evaluate_on_items(evaluate: Callable[..., _Returned], fitted: FittedAgent, options: Options) -> _Returned:
    """Calls `evaluate` again, on the tables of every value."""
    schema = table_schema(fitted)
    if options["target"] is None and isinstance(options["data"], pd.DataFrame):
        options = {**options, "target": schema.target}
    options = _apart(options)
    features, target, strangers = options["features"], options["target"], options["ood"] or {}
    sets = [options["data"], *strangers.values()]
    names = fitted.features
    functions_for(fitted, features)
    lists = list(map(listed, sets))
    if target is None and not fitted.agent.reconstructs:
        raise InputError("With features=, give the labels too: one for each item.")
    with silenced():
        _require_labels(table_of({0: lists[0]}, sets[0]), target, "target")
    prerequisites = np.asarray(fitted.agent.prices.requires)
    requires = {name: [names[i] for i in row if i >= 0] for name, row in zip(names, prerequisites, strict=True)}

    def check(name: Label, values: Sequence[object]) -> None:
        encode_values(schema, fitted.index(name), values, lambda *_: None)

    recordings = [Recording(items, schema.blanks or (), check=check) for items in lists]

    def table(features: Features, recording: Recording, items: Iterable[Item]) -> pd.DataFrame:
        functions = functions_for(fitted, features)
        offered = [i for i in functions if i not in (fitted.agent.prices.withdrawn or ())]
        recording.compute({names[i]: functions[i] for i in offered}, requires)
        columns: dict[Label, Any] = {}
        for i, name in enumerate(names):
            cells = cells_of(schema, i, recording.values(name))
            columns |= zip((column.name for column in schema.given_columns(i)), cells, strict=True)
        found = table_of(columns, items)
        found.attrs[COMPUTED] = True
        return found

    def job(features: Features) -> _Returned:
        own, *others = map(functools.partial(table, features), recordings, sets)
        changes = {"data": own, "ood": dict(zip(strangers, others, strict=True)), "features": None}
        return evaluate(**{**options, **changes})

    return resumable(job, features)
