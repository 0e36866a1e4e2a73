"""The commands other than `ask`. What only one of them needs is imported there, so that `predict` starts quickly."""

import argparse
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from rafa_jax._src.apps.cli.options import blanks, floors, functions, given_rules, opened, rows_and_functions
from rafa_jax._src.apps.shared import GivenRules, tabulated
from rafa_jax._src.data.tables.files import read_parts
from rafa_jax._src.data.tables.frames import check_formulas, find_columns, split_names
from rafa_jax._src.model import storage
from rafa_jax._src.model.model import Model
from rafa_jax._src.support import files, outputs, process
from rafa_jax._src.support.errors import InputError, notice

_NUMBER = re.compile(r"[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")


def fit(options: argparse.Namespace) -> None:
    from rafa_jax._src.fit import fit

    _check_folder(options.out)
    process.keep_freed_memory()
    options.blanks = [blank for text in options.blanks for blank in blanks(text)]
    options.sensitivity = floors(options.sensitivity) or None
    options.unobtainable = options.unobtainable == [] or options.unobtainable or ()
    if options.validation is not None:
        options.validation, _ = rows_and_functions(options.validation, options)
    rows, options.features = rows_and_functions(options.table, options)
    if options.patch is not None and options.features is None:
        from rafa_jax._src.data.datasets.sources import read_npz

        labels = options.target
        rows, options.target = read_npz(Path(options.table), "x", labels)
        options.validation = options.validation and tuple(read_npz(Path(options.validation), "x", labels))
    settings = {name: value for name, value in vars(options).items() if name not in ("run", "table", "target", "out")}
    model = fit(rows, options.target, **settings)
    model.save(options.out)
    target = f"{len(model.classes)} classes" if model.agent.bins is None else "a numeric target"
    print(f"Saved {options.out}: {len(model.features)} features, {target}, the {model.info['policy']} policy.")


def calibrate(options: argparse.Namespace) -> None:
    _check_folder(options.out)
    model, _ = opened(options, predicts=False)
    rows = options.table, options.target
    model.calibrate(*rows, groups=options.groups, known=options.known, **given_rules(options)).save(options.out)
    print(f"Saved {options.out}, calibrated on {options.table}.")


def _check_folder(path: str) -> None:
    """Refuses, before any long work, a place where a model could not be saved."""
    storage.check_replaceable(path)
    with files.writing(folder := files.location(path)):
        outputs.try_writing_in(folder)


def evaluate(options: argparse.Namespace) -> None:
    from rafa_jax._src.evaluation.evaluate import evaluate
    from rafa_jax._src.evaluation.page import REPORT
    from rafa_jax._src.evaluation.report import evaluation_text

    model, _ = opened(options, predicts=False)
    folder = Path(options.model).resolve()
    report = options.report or folder.with_name(f"{folder.name}-report.html")
    outputs.check(report, REPORT)
    rows, features = rows_and_functions(options.table, options)
    evaluation = evaluate(model, rows, options.target, by=options.by, features=features, **given_rules(options))
    try:
        summary, comparison, curves = evaluation.summary, evaluation.comparison, evaluation.curves
        if options.json:
            budget = model.budget if options.budget is None else options.budget
            print(json.dumps(comparison | summary | {"budget": budget, "curves": curves}, indent=1), flush=True)
            if warning := summary.get("alarms", {}).get("warning"):
                notice(warning)
        else:
            print(evaluation_text(summary, comparison, curves), flush=True)
    finally:  # A reader of stdout that leaves early still gets its page.
        evaluation.save(report, f"{folder.name} on {Path(options.table).name}")
    print(f"Wrote {report}", file=sys.stderr)


def serve(options: argparse.Namespace) -> None:
    try:
        from rafa_jax._src.apps.server.listening import Service, serve
        from rafa_jax._src.apps.server.middleware import host_name
    except ModuleNotFoundError as error:
        raise InputError(
            f"rafa serve needs {error.name}; install rafa-jax with its extra, as in '.[serve]'."
        ) from error
    if not 0 <= options.port < 2**16 or options.max_bytes < 1:
        raise InputError("--port must be from 0 to 65535, and --max_bytes 1 or more.")
    root_path = f"/{options.root_path.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/(?!\.+(/|$))[\w.~@:+-]+)*", root_path, re.ASCII):
        raise InputError(f"--root_path is {options.root_path!r}; give a path of plain letters and digits, like /rafa.")
    hosts = [host.strip() for text in options.allowed_hosts for host in text.split(",")]
    if strays := [host for host in hosts if not host_name(host)]:
        raise InputError(f"--allowed_hosts has {strays[0]!r}; give just the name, like rafa.example.org.")
    service = Service(*opened(options), given_rules(options))
    serve(service, options.host, options.port, options.max_bytes, root_path, hosts)


def predict(options: argparse.Namespace) -> None:
    model, _ = opened(options)
    rules = given_rules(options) | {
        "known": options.known,
        "features": options.features and functions(options.features),
    }
    for lines in predictions_csv(model, options.table, options.keep, rules, options.probabilities, options.causes):
        sys.stdout.write(lines)
        sys.stdout.flush()


def predictions_csv(
    model: Model,
    path: str,
    keep: Sequence[str],
    rules: GivenRules,
    probabilities: bool = False,
    causes: bool = False,
) -> Iterator[str]:
    """Some thousands of lines at a time. Kept columns come out as they were written, leading zeros included."""
    rows = alarms = 0
    try:
        for table in read_parts(path):
            names = list(dict.fromkeys(find_columns(table, split_names(table, keep))))
            check_formulas(table, names)
            result = model.acquire(table, **rules)
            output = tabulated(model, result, rules, probabilities, causes)
            if clashes := [name for name in names if name in output]:
                raise InputError(
                    f"--keep {clashes[0]} would clash with the output column of that name; rename it in {path}."
                )
            kept = table[names].astype(object).reset_index(drop=True)
            output = pd.concat([kept, output], axis=1).astype(object).rename(columns=inert)
            # `DataFrame.map` would turn whole numbers beside a blank into floats.
            output[:] = np.frompyfunc(inert, 1, 1)(output.to_numpy())
            yield output.to_csv(index=False, header=not rows, lineterminator="\n")
            rows += len(table)
            alarms += 0 if result.is_ood is None else int(result.is_ood.sum())
    except InputError as error:
        if rows:
            raise InputError(f"{error} The output holds only the first {rows:,} answers.") from error
        raise
    if alarms and not causes:
        notice(f"Unlike the training data: {alarms:,} of {rows:,} rows. --causes says which values.")


def inert(cell: object) -> object:
    """Text loses its outer spaces, and gets a leading apostrophe if a spreadsheet would run it as a formula."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text) else text
