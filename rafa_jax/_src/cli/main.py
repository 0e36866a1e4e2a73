"""The `rafa` command: fit, evaluate, predict and ask."""

import argparse
import contextlib
import io
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from rafa_jax._src.methods.names import METHOD_NAMES, POLICIES, SURROGATES
from rafa_jax._src.support import process
from rafa_jax._src.support.errors import InputError, TrainingError
from rafa_jax._src.support.program_cache import keeping_programs


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help.")


def _later(name: str) -> Callable[[Any], Any]:
    """A function of this package, as `module:name`, imported when it is called. So `--help` needs no JAX."""
    return lambda argument: pkgutil.resolve_name(f"rafa_jax._src.cli.{name}")(argument)


_number = _later("options:number")
_number_or_file = _later("options:number_or_file")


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


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rafa", description="Buy one measurement at a time, stop within a budget, and predict.")
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(name: str, summary: str, *positional: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=_later(f"{name}:run"))
        for argument in positional:
            sub.add_argument(argument, help="a model folder" if argument == "model" else "a CSV, xlsx or Parquet file")
        return sub

    sub = command("fit", "train a model on a table", "table")
    sub.add_argument("--target", required=True, help="the column to predict")
    sub.add_argument("--costs", help="the price list; without one, every column costs 1")
    _add_rules(sub)
    sub.add_argument("--out", default="model", help="the model folder to write; default %(default)s")
    sub.add_argument("--method", default="auto", choices=METHOD_NAMES, help="how to train; default %(default)s")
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

    sub = command("evaluate", "quality against money spent, beside the baselines", "model", "table")
    sub.add_argument("--json", action="store_true", help="print JSON in place of tables")
    sub.add_argument("--report", type=Path, help="the HTML page to write; default <model>-report.html")
    sub.add_argument("--target", help="the label's column, if it is not named as in training")

    sub = command("predict", "one line of CSV for each row, on stdout", "model", "table")
    sub.add_argument("--keep", action="extend", nargs="+", default=[], help="columns to copy to the output")
    _add_rules(sub)

    sub = command("ask", "one case, question by question", "model")
    sub.add_argument(
        "--known", action="append", default=[], metavar="FEATURE=VALUE", help="a value already at hand; repeatable"
    )
    sub.add_argument("--save", type=Path, metavar="FILE", help="save the case here after every answer")
    sub.add_argument("--resume", type=Path, metavar="FILE", help="go on with a saved case, and keep saving to it")
    _add_rules(sub)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # The locale's encoding may not hold a user's labels.
    process.collect_rarely()
    try:
        options = _parser().parse_args(arguments)
        process.compile_quickly()
        # Training compiles hundreds of programs that suit one table only.
        with contextlib.nullcontext() if "out" in options else keeping_programs():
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
