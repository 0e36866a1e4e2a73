"""`rafa ask`: one case, question by question."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from rafa_jax._src.cli.models import table_schema
from rafa_jax._src.cli.options import given_rules
from rafa_jax._src.model.case import Case
from rafa_jax._src.model.model import Model, load
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables.cells import name_key
from rafa_jax._src.tables.columns import CategoryColumn, Column
from rafa_jax._src.tables.schema import TableSchema

_SHOWN_CLASSES = 5
_FAR = 0.5  # Beyond the training range, in widths of that range.
_REASONS = {
    "confident": "the answer is likely enough",
    "exhausted": "nothing is left to ask",
    "budget": "the budget pays for nothing more",
    "not_worth_it": "no further test is worth its price",
}


class _Leave(Exception):
    """The user is leaving; `path` is where they asked to save, if they named a place."""

    def __init__(self, save: bool, path: str = "") -> None:
        self.save = save
        self.path = path


def _say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def _read(prompt: str) -> str:
    try:
        _say(prompt, end="")
        return input().strip()
    except (EOFError, KeyboardInterrupt):
        _say("")
        raise _Leave(save=True) from None


def _standing(model: Model, case: Case) -> str:
    likeliest = np.argsort(-case.probabilities, kind="stable")[:_SHOWN_CLASSES]
    odds = ", ".join(f"{model.classes[k]} {case.probabilities[k]:.1%}" for k in likeliest)
    return f"Probabilities: {odds}. Bill: {case.spent:g}."


def _doubt(column: Column, encoded: float) -> str | None:
    """Why an answer that can be read deserves a second look."""
    if isinstance(column, CategoryColumn):
        return "was not seen in training" if encoded == len(column.categories) else None
    return "is far outside the usual range" if abs(column.beyond(column.decode(np.array(encoded)))) > _FAR else None


def _answer(schema: TableSchema, column: Column) -> str | None:
    """A value for one column, or None if it is unavailable."""
    doubted = None
    while True:
        text = _read(f"{column.name} ({column.describe()}): ")
        word, _, rest = text.partition(" ")
        encoded = schema.encode_cell(column, text)
        if isinstance(column, CategoryColumn) and encoded < len(column.categories):
            return text
        if word.lower() == "save" or text.lower() == "quit":
            raise _Leave(word.lower() == "save", rest.strip())
        if not text:
            _say("Type a value, or 'unavailable', 'save' or 'quit'.")
        elif text.lower() in ("unavailable", "skip") or np.isnan(encoded):
            return None
        elif np.isinf(encoded):
            _say(f"{text!r} is not a number like 1234.5, or reads two ways; try again.")
        elif (doubt := _doubt(column, encoded)) and name_key(text) != doubted:
            _say(f"{text!r} {doubt}. Type it again to confirm, or correct it.")
            doubted = name_key(text)
        else:
            return text


def _next(model: Model, case: Case) -> Case:
    _say("\n" + _standing(model, case))
    offers = [
        f"{c.feature} (price {c.price:g}" + (")" if c.gain is None else f", {c.gain:.2f} bits)")
        for c in case.candidates()
    ]
    _say(f"Next: {offers[0]}." + (f" Alternatives: {', '.join(offers[1:])}." if offers[1:] else ""))
    schema = table_schema(model)
    columns = schema.columns_of(model.features.index(case.next_feature))
    values: dict[Any, str | None] = {column.name: _answer(schema, column) for column in columns}
    return case.observe(case.next_feature, values if len(values) > 1 else values[columns[0].name])


def _unused_path() -> Path:
    names = (Path("case.json" if number == 1 else f"case-{number}.json") for number in range(1, 10**6))
    return next(path for path in names if not path.exists())


def _save(case: Case, path: Path) -> None:
    if path.exists() and b'"history"' not in (path.read_bytes() if path.is_file() else b""):
        raise InputError(f"{path} exists and is not a saved case; choose another name.")
    files.write_text(path, case.to_json())


def ask(model: Model, case: Case, save_to: Path | None) -> None:
    """With `save_to`, the case is saved after every answer. Answers are never lost to a closed terminal either way."""
    table_schema(model)
    _say("Answer with a value, or 'unavailable'. 'save [FILE]' leaves and keeps the case; 'quit' just leaves.")
    while True:
        if save_to:
            _save(case, save_to)
        if case.next_feature is None:
            break
        try:
            case = _next(model, case)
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
            _say(f"Saved. Go on with --resume {path}")
            return
    print(f"Prediction: {case.prediction}")
    print(_standing(model, case))
    print(f"Stopped: {case.stop_reason} ({_REASONS[case.stop_reason or '']}).")
    if case.is_ood:
        print("Warning: this case is unlike the training data, so the prediction may not hold.")


def run(options: argparse.Namespace) -> None:
    model = load(options.model)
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
    ask(model, case, options.save or options.resume)
