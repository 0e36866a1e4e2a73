"""The `rafa` command: fit, evaluate, calibrate, predict, ask and serve."""

import argparse
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from rafa_jax._src.apps.cli import stdout
from rafa_jax._src.methods.names import METHOD_NAMES, POLICIES, SURROGATES
from rafa_jax._src.support import process
from rafa_jax._src.support.errors import InputError, TrainingError
from rafa_jax._src.support.program_cache import keeping_programs


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help.")


def _later(name: str) -> Callable[[object], object]:
    """A function of this package, as `module:name`, imported when it is called. So `--help` needs no JAX."""
    return lambda argument: pkgutil.resolve_name(f"rafa_jax._src.apps.cli.{name}")(argument)


_number = _later("options:number")
_number_or_file = _later("options:number_or_file")


def _add_list(parser: argparse._ActionsContainer, flag: str, metavar: str, summary: str) -> None:
    parser.add_argument(flag, action="extend", nargs="+", default=[], metavar=metavar, help=summary)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the table")
    group.add_argument("--groups", metavar="COLUMN", help="rows with one value here stay on one side of every split")
    _add_list(group, "--categorical", "COLUMN", "columns that are categories, kept exactly as written")
    _add_list(group, "--numeric", "COLUMN", "columns that are numbers")
    _add_list(group, "--ignore", "COLUMN", "columns to leave out")
    _add_list(group, "--blanks", "TEXT", "more texts that mean a blank, like ND")
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")


def _add_rules(parser: argparse.ArgumentParser, costs: str = "a new price list; what it omits is withdrawn") -> None:
    parser.add_argument("--budget", type=_number, help="a hard cap on each case's bill")
    parser.add_argument(
        "--error_cost",
        type=_number_or_file,
        help="what a wrong answer costs: a number, or a file of true class by predicted class; "
        "for a numeric target, the cost of one unit of error",
    )
    parser.add_argument("--confidence", type=_number, help="stop once a class is this likely")
    parser.add_argument("--tolerance", type=_number, help="stop once half a numeric target's interval is this narrow")
    parser.add_argument("--rounds", type=int, help="order tests together, and wait for results at most this often")
    parser.add_argument("--costs", help=costs)


def _add_promises(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the target")
    group.add_argument(
        "--regression",
        action=argparse.BooleanOptionalAction,
        help="whether it is a number to estimate; by default if it looks continuous",
    )
    group.add_argument("--coverage", type=_number, default=0.9, help="of a number's interval; default %(default)s")
    _add_list(group, "--sensitivity", "CLASS=RECALL", "the least recall of a class")
    group.add_argument(
        "--sensitivity_confidence",
        type=_number,
        default=0.975,
        help="how sure it must be that the floor holds on new rows; default %(default)s",
    )


def _add_known(parser: argparse.ArgumentParser) -> None:
    _add_list(parser, "--known", "FEATURE", "features at hand for every row; free")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rafa", description="Buy one measurement at a time, stop within a budget, and predict.")
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(name: str, summary: str, *positional: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=_later(f"commands:{name}"))
        for argument in positional:
            sub.add_argument(argument, help="a model folder" if argument == "model" else "a CSV, xlsx or Parquet file")
        if name in ("fit", "evaluate", "predict"):
            sub.add_argument("--features", metavar="MODULE:NAME", help="functions by name, whose items are the rows")
        return sub

    sub = command("fit", "train a model on a table", "table")
    sub.add_argument("--target", required=True, help="the column to predict")
    _add_rules(sub, "the price list; without one, every column costs 1")
    _add_known(sub)
    sub.add_argument("--charge_blanks", action="store_true", help="asking for a value that is blank is paid for")
    sub.add_argument("--informative_blanks", action="store_true", help="finding a blank is evidence")
    sub.add_argument(
        "--unobtainable",
        action="extend",
        nargs="*",
        metavar="FEATURE",
        help="priced features whose blanks cannot be had in use either; with no name, all of them",
    )
    sub.add_argument("--patch", type=int, help="buy squares of this side; the table is then an .npz file of images x")
    sub.add_argument("--out", default="model", help="the model folder to write; default %(default)s")
    sub.add_argument("--method", default="auto", choices=METHOD_NAMES, help="how to train; default %(default)s")
    sub.add_argument("--policy", default="auto", choices=("auto", *POLICIES), help="what buys, under the method auto")
    sub.add_argument("--surrogate", default="auto", choices=("auto", *SURROGATES), help="what predicts, likewise")
    sub.add_argument("--validation", help="a table of validation rows; by default a fifth is held out")
    sub.add_argument("--false_alarm_rate", type=_number, default=0.05, help="of is_ood; default %(default)s")
    sub.add_argument("--seed", type=int, default=0, help="the same seed gives the same model; default %(default)s")
    sub.add_argument("--workdir", help="a folder for checkpoints; the same command then resumes")
    sub.add_argument("--progress", action=argparse.BooleanOptionalAction, default=True, help="show progress on stderr")
    _add_promises(sub)
    _add_reading(sub)

    sub = command("evaluate", "quality against money spent, beside the baselines", "model", "table")
    sub.add_argument("--json", action="store_true", help="print JSON in place of tables")
    sub.add_argument("--report", help="the HTML page to write; default <model>-report.html")
    sub.add_argument("--target", help="the label's column, if it is not named as in training")
    _add_list(sub, "--by", "COLUMN", "give results by these columns' groups")
    _add_rules(sub)

    sub = command("calibrate", "make a model's rates exact on labelled rows that did not train it", "model", "table")
    sub.add_argument("--out", required=True, help="the model folder to write")
    sub.add_argument("--target", help="the label's column, if it is not named as in training")
    sub.add_argument("--groups", metavar="COLUMN", help="rows with one value here count as one")
    _add_known(sub)
    _add_rules(sub)

    sub = command("predict", "one line of CSV for each row, on stdout", "model", "table")
    _add_list(sub, "--keep", "KEEP", "columns to copy to the output")
    sub.add_argument("--probabilities", action="store_true", help="add every class's probability")
    sub.add_argument("--causes", action="store_true", help="add the features that raised each alarm")
    _add_known(sub)
    _add_rules(sub)

    sub = command("ask", "one case, question by question", "model")
    sub.set_defaults(run=_later("ask:ask"))
    sub.add_argument(
        "--known", action="append", default=[], metavar="FEATURE=VALUE", help="a value already at hand; repeatable"
    )
    sub.add_argument(
        "--amend", action="append", default=[], metavar="FEATURE=VALUE", help="correct a resumed case; repeatable"
    )
    sub.add_argument("--name", help="what to call the case, such as a record number; it is saved with it")
    sub.add_argument("--save", type=Path, metavar="FILE", help="save the case here after every answer")
    sub.add_argument("--resume", type=Path, metavar="FILE", help="go on with a saved case, and keep saving to it")
    _add_rules(sub)

    sub = command("serve", "a form for one case, and routes for programs", "model")
    sub.add_argument("--host", default="127.0.0.1", help="the address to listen on; default %(default)s")
    sub.add_argument("--port", type=int, default=8000, help="0 takes any free one; default %(default)s")
    sub.add_argument("--max_bytes", type=int, default=1_000_000, help="of a request's body; default %(default)s")
    sub.add_argument("--root_path", default="", metavar="/PREFIX", help="the path under which a proxy shows it")
    _add_list(sub, "--allowed_hosts", "NAME", "host names to answer to, beside localhost and numeric addresses")
    _add_rules(sub)
    return parser


def _files(options: argparse.Namespace) -> list[str | Path]:
    """The files that the options name, and those of a model folder."""
    given = vars(options)
    names = ("table", "validation", "costs", "error_cost", "report", "save", "resume")
    named = [path for name in names if isinstance(path := given.get(name), str | Path)]
    stored = [Path(options.model, name) for name in ("manifest.json", "arrays.npz") if "model" in given]
    return [*named, *stored]


def _complain(error: Exception) -> None:
    message = re.sub(r"^\[Errno \d+\] ", "", " ".join(str(error).splitlines()))
    try:
        print(f"error: {message}", file=sys.stderr, flush=True)
    except OSError:  # It shares the full disk. Another try at exit would change the status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    process.collect_rarely()
    try:
        with stdout.guarded_stdout():
            options = _parser().parse_args(arguments)
            stdout.check_apart_from(_files(options))
            process.compile_quickly()
            with keeping_programs():
                options.run(options)
    except (InputError, TrainingError) as error:
        _complain(error)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        pass
    except OSError as error:  # Such as a full disk under stderr, or under a library's scratch files.
        _complain(error)
        return 2
    return 0
