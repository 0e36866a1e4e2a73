"""`rafa ask`: one case, question by question."""

import argparse
import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rafa_jax._src.cli.models import opened, table_schema
from rafa_jax._src.cli.options import given_rules
from rafa_jax._src.cli.wording import reasons, shown, standing, warning
from rafa_jax._src.model.case import Case
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.result import STOP_REASONS
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables.cells import name_key
from rafa_jax._src.tables.columns import CategoryColumn, Column, doubt
from rafa_jax._src.tables.schema import TableSchema


class _Leave(Exception):
    """The user is leaving; `path` is where they asked to save, if they named a place."""

    def __init__(self, save: bool, path: str = "") -> None:
        self.save = save
        self.path = path


class _Undo(Exception):
    """The user takes back their last answer."""


def _say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def _read(prompt: str) -> str:
    try:
        _say(prompt, end="")
        return input().strip()
    except (EOFError, KeyboardInterrupt):
        _say("")
        raise _Leave(save=True) from None


def _answer(schema: TableSchema, column: Column, why: Callable[[], list[str]]) -> str | None:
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
        if not text:
            _say("Type a value, or 'unavailable', 'why', 'undo', 'save' or 'quit'.")
        elif text.lower() == "why":
            _say("\n".join(why()))
        elif text.lower() in ("unavailable", "skip"):
            return None
        elif text.lower() == "blank" or np.isnan(encoded):
            return ""
        elif np.isinf(encoded):
            _say(f"{text!r} is not a number like 1234.5, or reads two ways; try again.")
        elif (reason := doubt(column, encoded)) and name_key(text) != doubted:
            _say(f"{text!r} {reason}. Type it again to confirm, or correct it.")
            doubted = name_key(text)
        else:
            return text


def _next(model: Model, case: Case) -> Case:
    _say("\n" + standing(model, case))
    if case.is_ood:
        _say(warning(case))
    offers = [
        f"{c.feature} (price {c.price:g}" + (")" if c.gain is None else f", {c.gain:.2f} bits)")
        for c in case.candidates()
    ]
    _say(f"Next: {offers[0]}." + (f" Alternatives: {', '.join(offers[1:])}." if offers[1:] else ""))
    schema = table_schema(model)
    columns = schema.columns_of(model.features.index(case.next_feature))
    values: dict[Any, str | None] = {}
    while len(values) < len(columns):
        column = columns[len(values)]
        try:
            values[column.name] = _answer(schema, column, lambda: reasons(case))
        except _Undo:
            if values:
                values.popitem()
            elif case.can_undo:
                _say(f"Took back {case.history[-1].feature}.")
                return case.undo()
            else:
                _say("There is nothing to undo.")
    if all(value is None for value in values.values()):
        return case.skip(case.next_feature)
    return case.observe(case.next_feature, values if len(values) > 1 else values[columns[0].name])


def _takes_back(model: Model, case: Case) -> bool:
    """The last answer may be a slip too. Only a person is asked, since a script would not expect the question."""
    if not case.can_undo or not sys.stdin.isatty():
        return False
    _say(f"\n{standing(model, case)}" + (f"\n{warning(case)}" if case.is_ood else ""))
    with contextlib.suppress(_Leave):
        while (text := _read("No more questions. Press Enter to finish, or type 'why' or 'undo': ").lower()) == "why":
            _say("\n".join(reasons(case)))
        return text == "undo"
    return False


def _unused_path() -> Path:
    names = (Path("case.json" if number == 1 else f"case-{number}.json") for number in range(1, 10**6))
    return next(path for path in names if not path.exists())


def _save(case: Case, path: Path) -> None:
    if path.exists() and b'"history"' not in (path.read_bytes() if path.is_file() else b""):
        raise InputError(f"{path} exists and is not a saved case; choose another name.")
    files.write_text(path, case.to_json())


def ask(model: Model, case: Case, save_to: Path | None, costs: str | None = None) -> None:
    """With `save_to`, the case is saved after every answer. Answers are never lost to a closed terminal either way."""
    table_schema(model)
    _say("Answer with a value, or 'unavailable'. 'why' explains, and 'undo' takes back the last answer.")
    if model.agent.prices.charges_blanks or model.agent.prices.first_flag:
        _say("Answer 'blank' for a test that was ordered and gave no result.")
    _say("'save [FILE]' leaves and keeps the case; 'quit' just leaves.")
    while True:
        if save_to:
            _save(case, save_to)
        try:
            if case.next_feature is not None:
                case = _next(model, case)
            elif _takes_back(model, case):
                case = case.undo()
            else:
                break
        except _Leave as leave:
            if not leave.save:
                return
            path = Path(leave.path).expanduser() if leave.path else save_to or _unused_path()
            try:
                _save(case, path)
            except InputError as error:
                if not leave.path:
                    raise
                _say(str(error))
                continue
            _say(f"Saved. Go on with --resume {path}" + ("" if costs is None else f" --costs {costs}"))
            return
    print(f"Prediction: {shown(case.prediction, case)}")
    print(standing(model, case))
    print(f"Stopped: {case.stop_reason} ({STOP_REASONS[case.stop_reason or '']}).")
    if case.is_ood:
        print(warning(case))


def run(options: argparse.Namespace) -> None:
    model = opened(options)
    if options.resume is None:
        if any("=" not in item for item in options.known):
            raise InputError("Write each --known as FEATURE=VALUE.")
        case = model.start(known=dict(item.split("=", 1) for item in options.known), **given_rules(options))
    elif options.known or given_rules(options):
        raise InputError("A resumed case keeps its own rules and known values; leave out the other options.")
    else:
        try:
            case = model.resume(options.resume.read_text(encoding="utf-8-sig", errors="replace"))
        except OSError as error:
            raise InputError(f"Cannot read {options.resume}: {error.strerror}. Check the path.") from error
    ask(model, case, options.save or options.resume, options.costs)
