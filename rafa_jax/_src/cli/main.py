"""The `rafa` command: fit, evaluate, predict and ask."""

import argparse
import io
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from rafa_jax._src.cli import evaluate
from rafa_jax._src.cli.ask import ask
from rafa_jax._src.cli.predict import predictions_csv
from rafa_jax._src.fit import fit
from rafa_jax._src.methods.auto import POLICIES, SURROGATES
from rafa_jax._src.methods.registry import METHODS
from rafa_jax._src.model import storage
from rafa_jax._src.model.model import load
from rafa_jax._src.support import process
from rafa_jax._src.support.errors import InputError, TrainingError, notice
from rafa_jax._src.tables.numerals import read_cells, read_number, unreadable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help.")


def _number(text: str) -> float:
    value = read_number(text)
    if read_cells([text]).two_way.any():
        if math.isinf(value):
            raise argparse.ArgumentTypeError(unreadable(text))
        notice(f"Took {text} for {value:g}; write thousands with no separator.")
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number")
    return value


def _number_or_file(text: str) -> float | str:
    return _number(text) if math.isfinite(read_cells([text]).values.item()) else text


def _blanks(text: str) -> list[str]:
    """`ND,pending` is two blanks, and `-99,9` is one."""
    return [text] if math.isfinite(read_number(text)) else [text, *text.split(",")]


def _add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the table")
    group.add_argument("--groups", metavar="COLUMN", help="rows with one value here stay on one side of every split")
    for name, summary in (
        ("categorical", "columns that are categories, kept exactly as written"),
        ("numeric", "columns that are numbers"),
        ("ignore", "columns to leave out"),
    ):
        group.add_argument(f"--{name}", action="extend", nargs="+", default=[], metavar="COLUMN", help=summary)
    group.add_argument(
        "--blanks", action="extend", nargs="+", default=[], metavar="TEXT", help="more texts that mean a blank, like ND"
    )
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")


def _add_rules(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--budget", type=_number, help="a hard cap on each case's bill")
    parser.add_argument(
        "--error_cost",
        type=_number_or_file,
        help="what a wrong answer costs: a number, or a file of true class by predicted class",
    )
    parser.add_argument("--confidence", type=_number, help="stop once a class is this likely")


def _rules(options: argparse.Namespace) -> dict[str, Any]:
    return {
        name: value for name in ("budget", "error_cost", "confidence") if (value := getattr(options, name)) is not None
    }


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rafa", description="Buy one measurement at a time, stop within a budget, and predict.")
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(name: str, run: Any, summary: str, *positional: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=run)
        for argument in positional:
            sub.add_argument(argument, help="a model folder" if argument == "model" else "a CSV, xlsx or Parquet file")
        return sub

    sub = command("fit", _fit, "train a model on a table", "table")
    sub.add_argument("--target", required=True, help="the column to predict")
    sub.add_argument("--costs", help="the price list; without one, every column costs 1")
    _add_rules(sub)
    sub.add_argument("--out", default="model", help="the model folder to write; default %(default)s")
    sub.add_argument("--method", default="auto", choices=tuple(METHODS), help="how to train; default %(default)s")
    sub.add_argument("--policy", default="auto", choices=("auto", *POLICIES), help="what buys, under the method auto")
    sub.add_argument("--surrogate", default="auto", choices=("auto", *SURROGATES), help="what predicts, likewise")
    sub.add_argument("--validation", help="a table of validation rows; by default a fifth is held out")
    sub.add_argument("--false_alarm_rate", type=_number, default=0.05, help="of is_ood; default %(default)s")
    sub.add_argument("--seed", type=int, default=0, help="the same seed gives the same model; default %(default)s")
    sub.add_argument("--workdir", help="a folder for checkpoints; the same command then resumes")
    sub.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        default=sys.stderr.isatty(),
        help="show progress bars; by default on a terminal",
    )
    _add_reading(sub)

    sub = command("evaluate", evaluate.run, "quality against money spent, beside the baselines", "model", "table")
    sub.add_argument("--json", action="store_true", help="print JSON in place of tables")
    sub.add_argument("--report", type=Path, help="the HTML page to write; default <model>-report.html")
    sub.add_argument("--target", help="the label's column, if it is not named as in training")

    sub = command("predict", _predict, "one line of CSV for each row, on stdout", "model", "table")
    sub.add_argument("--keep", action="extend", nargs="+", default=[], help="columns to copy to the output")
    _add_rules(sub)

    sub = command("ask", _ask, "one case, question by question", "model")
    sub.add_argument(
        "--known", action="append", default=[], metavar="FEATURE=VALUE", help="a value already at hand; repeatable"
    )
    sub.add_argument("--save", type=Path, metavar="FILE", help="save the case here after every answer")
    sub.add_argument("--resume", type=Path, metavar="FILE", help="go on with a saved case, and keep saving to it")
    _add_rules(sub)
    return parser


def _fit(options: argparse.Namespace) -> None:
    storage.check_replaceable(options.out)
    process.keep_freed_memory()
    options.blanks = [blank for text in options.blanks for blank in _blanks(text)]
    settings = {name: value for name, value in vars(options).items() if name not in ("run", "table", "target", "out")}
    model = fit(options.table, options.target, **settings)
    model.save(options.out)
    print(
        f"Saved {options.out}: {len(model.features)} features, {len(model.classes)} classes, "
        f"the {model.info['policy']} policy."
    )


def _predict(options: argparse.Namespace) -> None:
    sys.stdout.write(predictions_csv(load(options.model), options.table, options.keep, _rules(options)))


def _ask(options: argparse.Namespace) -> None:
    model = load(options.model)
    if options.resume is None:
        if any("=" not in item for item in options.known):
            raise InputError("Write each --known as FEATURE=VALUE.")
        case = model.start(known=dict(item.split("=", 1) for item in options.known), **_rules(options))
    elif options.known or _rules(options):
        raise InputError("A resumed case keeps its own rules and known values; leave out the other options.")
    else:
        try:
            case = model.resume(options.resume.read_text(encoding="utf-8-sig", errors="replace"))
        except OSError as error:
            raise InputError(f"Cannot read {options.resume}: {error.strerror}. Check the path.") from error
    ask(model, case, options.save or options.resume)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # The locale's encoding may not hold a user's labels.
    try:
        options = _parser().parse_args(arguments)
        process.compile_quickly()
        options.run(options)
        sys.stdout.flush()
    except (InputError, TrainingError) as error:
        print(f"error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
