"""`rafa ask`: one case, question by question."""

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from rafa_jax._src.apps.cli.case_files import CaseFiles
from rafa_jax._src.apps.cli.options import given_rules, opened
from rafa_jax._src.apps.cli.wording import proposal, reasons, say, shown, standing, warning
from rafa_jax._src.apps.shared import suspicion
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import name_key
from rafa_jax._src.data.tables.columns import CategoryColumn, Column, NumberColumn
from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.data.tables.nested import VectorColumn
from rafa_jax._src.data.tables.price_list import find_features
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model.case.case import Case
from rafa_jax._src.model.result import STOP_REASONS
from rafa_jax._src.support.errors import InputError, notice


class _Leave(Exception):
    """The user is leaving; `path` is where they asked to save, if they named a place."""

    def __init__(self, save: bool, path: str = "") -> None:
        self.save = save
        self.path = path


class _Undo(Exception):
    """The user takes back their last answer."""


class _Later(Exception):
    """The result is not in yet, and another of its round may be."""


class _Amend(Exception):
    """The user corrects an earlier answer; the argument is `FEATURE` or `FEATURE=VALUE`."""


def _read(prompt: str) -> str:
    """Raises `EOFError` once there is nobody to answer."""
    while True:
        say(prompt, end="")
        try:
            return input().strip()
        except UnicodeDecodeError:
            say(f"That is not text in {sys.stdin.encoding}; try again.")
        except OSError as error:
            raise EOFError from error


def _breaks_flag(column: Column | VectorColumn, text: str, encoded: float) -> bool:
    """Whether a test that is 0 or 1 got anything else."""
    return isinstance(column, NumberColumn) and column.is_flag and suspicion(column, text, encoded) is not None


def _answer(schema: TableSchema, column: Column | VectorColumn, why: Callable[[], list[str]]) -> str | None:
    """A value for one column: empty if it came back blank, and None if it is unavailable."""
    doubted = None
    while True:
        text = _read(f"{column.name} ({column.describe()}): ")
        word, _, rest = text.partition(" ")
        encoded = schema.encode_cell(column, text)
        if isinstance(column, CategoryColumn) and encoded < len(column.categories):
            return text
        if word.lower() == "save" or text.lower() == "quit":
            raise _Leave(word.lower() == "save", rest.strip())
        if text.lower() == "undo":
            raise _Undo
        if text.lower() == "later":
            raise _Later
        if word.lower() == "amend":
            raise _Amend(rest.strip())
        if not text:
            say("Type a value, or 'unavailable', 'later', 'why', 'undo', 'amend FEATURE', 'save' or 'quit'.")
        elif text.lower() == "why":
            say("\n".join(why()))
        elif text.lower() in ("unavailable", "skip"):
            return None
        elif text.lower() == "blank" or np.isnan(encoded):
            return ""
        elif _breaks_flag(column, text, encoded):
            say(f"{column.name} is 0 or 1, and {text!r} is neither; type one of the two.")
        elif np.isinf(encoded) and isinstance(column, VectorColumn):
            say(f"That is not {column.describe()}, written like [0.5, -1.2]; try again.")
        elif np.isinf(encoded):
            say(f"{text!r} is not a number like 1234.5, or reads two ways; try again.")
        elif (reason := suspicion(column, text, encoded)) and name_key(text) != doubted:
            say(f"{text!r} {reason}. Type it again to confirm, or correct it.")
            doubted = name_key(text)
        else:
            return text


def _value(schema: TableSchema, case: Case, feature: Label) -> dict[Label, str | None] | str | None:
    """None if the feature is unavailable. `undo` goes back a column, and from the first it is passed on."""
    columns = schema.given_columns(schema.features.index(feature))
    values: dict[Label, str | None] = {}
    while len(values) < len(columns):
        column = columns[len(values)]
        try:
            values[column.name] = _answer(schema, column, lambda: reasons(case))
        except _Undo:
            if not values:
                raise
            values.popitem()
        except (_Leave, _Later, _Amend):
            if values:
                say(f"{feature} is not complete, so its values will be asked for again.")
            raise
    if all(value is None for value in values.values()):
        return None
    return values if len(values) > 1 else values[columns[0].name]


def _next(schema: TableSchema, case: Case, passed: list[Label]) -> Case:
    """`passed` are the tests whose results were not in when they were last asked for, the earliest first."""
    say("\n" + standing(case))
    if case.is_ood:
        say(warning(case))
    say(proposal(case))
    while True:
        feature = min(case.next_features, key=lambda each: passed.index(each) if each in passed else -1)
        try:
            value = _value(schema, case, feature)
            return case.skip(feature) if value is None else case.observe(feature, value)
        except _Later:
            passed[:] = [*(each for each in passed if each != feature), feature]
            if set(case.next_features) <= set(passed):
                say("Nothing else is pending. Type 'save' to leave, and resume when a result is in.")
        except _Undo:
            if case.can_undo:
                say(f"Took back {case.history[-1].feature}.")
                return case.undo()
            say("There is nothing to undo.")


def _amended(schema: TableSchema, case: Case, request: str) -> Case:
    """A request that cannot be met leaves the case as it was."""
    try:
        if "=" in request:
            ((feature, value),) = _given(schema, [request], "amend").items()
        else:
            recorded = {name_key(entry.feature): entry.feature for entry in case.history}
            if name_key(request) not in recorded:
                raise InputError(
                    f"Type 'amend' and a feature that is recorded: {listed(list(recorded.values())) or 'none yet'}."
                )
            feature = recorded[name_key(request)]
            value = _value(schema, case, feature)  # type: ignore[assignment]
        case = case.amend(feature, value)
        say(f"Amended {feature}.")
    except InputError as error:
        say(str(error))
    except (_Undo, _Later, _Amend):
        say("Nothing was amended.")
    return case


def _takes_back(case: Case) -> bool:
    """The last answer may be a slip too. Only a person is asked, since a script would not expect the question."""
    if not case.can_undo or not sys.stdin.isatty():
        return False
    say(f"\n{standing(case)}" + (f"\n{warning(case)}" if case.is_ood else ""))
    prompt = "No more questions. Press Enter to finish, or type 'why', 'undo' or 'amend FEATURE': "
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while (text := _read(prompt)).lower() == "why":
            say("\n".join(reasons(case)))
        word, _, rest = text.partition(" ")
        if word.lower() == "amend":
            raise _Amend(rest.strip())
        return text.lower() == "undo"
    return False


def _dialogue(schema: TableSchema, case: Case, store: CaseFiles, save_to: Path | None) -> Case | None:
    """The finished case, or None if the user left. With `save_to`, it is saved after every answer."""
    passed: list[Label] = []
    while True:
        try:
            store.keep(case, save_to)
            try:
                if case.next_feature is not None:
                    case = _next(schema, case, passed)
                elif _takes_back(case):
                    case = case.undo()
                else:
                    return case
            except _Amend as request:
                case = _amended(schema, case, str(request))
        except (EOFError, KeyboardInterrupt):
            say("")
            store.keep(case, save_to)
            store.leave(case, save_to)
            return None
        except _Leave as leave:
            try:
                if leave.save:
                    store.leave(case, Path(os.path.expanduser(leave.path)) if leave.path else save_to)
                return None
            except InputError as error:
                say(str(error))


@contextlib.contextmanager
def _hangup_as_interrupt() -> Iterator[None]:
    """So that closing the terminal saves the case, as Ctrl-C does."""
    hangup = getattr(signal, "SIGHUP", None)
    with contextlib.ExitStack() as stack:
        if hangup and signal.getsignal(hangup) == signal.SIG_DFL and sys.stdin.isatty():

            def interrupt(*_: object) -> None:
                signal.signal(hangup, signal.SIG_IGN)  # The shell passes on a second one.
                raise KeyboardInterrupt

            stack.callback(signal.signal, hangup, signal.signal(hangup, interrupt))
        yield


def _given(schema: TableSchema, items: list[str], option: str) -> dict[Label, str]:
    """The values of `--known` or `--amend`, which get the checks of typed ones."""
    known: dict[Label, str] = {}
    for item in items:
        name, sign, text = item.partition("=")
        if not sign:
            raise InputError(f"Write each {option} as FEATURE=VALUE.")
        (index,) = find_features(schema.features, [name], option.lstrip("-"))
        if schema.features[index] in known:
            raise InputError(f"{option} gives {name!r} twice; keep one.")
        known[schema.features[index]] = text
        for column in schema.given_columns(index):
            encoded = schema.encode_cell(column, text)
            if _breaks_flag(column, text, encoded):
                raise InputError(f"{column.name} is 0 or 1, and {option} gives {text!r}; give one of the two.")
            if np.isfinite(encoded) and (reason := suspicion(column, text, encoded)):
                notice(f"{option} {name}: {text!r} {reason}.")
    return known


def ask(options: argparse.Namespace) -> None:
    model, schema = opened(options)
    store = CaseFiles(options.costs)
    if options.resume is None:
        case = model.start(known=_given(schema, options.known, "--known"), **given_rules(options))
    elif options.known or given_rules(options):
        raise InputError("A resumed case keeps its own rules and known values; leave out the other options.")
    else:
        case = store.resume(model, options.resume)
    if options.name is not None:
        if case.name not in (None, options.name):
            raise InputError(f"{options.resume} is the case {case.name!r}, not {options.name!r}; check the file.")
        case = case.named(options.name)
    for feature, value in _given(schema, options.amend, "--amend").items():
        case = case.amend(feature, value)
    if save_to := options.save or options.resume:
        store.save(case, save_to)
    if case.name:
        say(f"Case: {case.name}")
    say("Answer with a value, or 'unavailable'. 'why' explains, and 'undo' takes back the last answer.")
    say("'amend FEATURE' corrects an earlier answer, or gives one that was unavailable.")
    if case._rules.rounds is not None:
        say("A round's results may come in any order: 'later' goes on to the next of them.")
    if model.agent.prices.charges_blanks or model.agent.prices.first_flag:
        say("Answer 'blank' for a test that was ordered and gave no result.")
    say("'save [FILE]' leaves and keeps the case; 'quit' just leaves.")
    with _hangup_as_interrupt():
        finished = _dialogue(schema, case, store, save_to)
    if finished is not None:
        _conclude(finished)


def _conclude(case: Case) -> None:
    if case.name:
        print(f"Case: {case.name}")
    print(f"Prediction: {shown(case.prediction, case)}")
    print(standing(case))
    print(f"Stopped: {case.stop_reason} ({STOP_REASONS[case.stop_reason or '']}).")
    if case.is_ood:
        print(warning(case))
