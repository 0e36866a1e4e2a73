"""What every experiment shares: flags, the work folder, devices, and the files that a run leaves."""

import argparse
import contextlib
import dataclasses
import json
import operator
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import jax
from absl import app, logging
from absl.flags import argparse_flags
from jax.experimental import multihost_utils

from experiments._hosts import add_flags, join_hosts
from experiments._overrides import field_paths, override
from rafa_jax._src.datasets.download import default_data_dir
from rafa_jax._src.driver.driver import Driver, Preempted
from rafa_jax._src.evaluation import page
from rafa_jax._src.model.model import Model
from rafa_jax._src.support import files, process
from rafa_jax._src.support.errors import InputError, TrainingError

_TERMINATED = 143


@dataclasses.dataclass(frozen=True)
class Findings:
    """What an experiment returns: its part of `results.json`, the printed table, the report's body, and the model."""

    results: dict[str, Any]
    table: page.Rows
    report: Callable[[], Sequence[str]]
    model: Model | None = None


@dataclasses.dataclass(frozen=True)
class Experiment:
    """`load(config, data_dir, seed)` runs before anything is written, and `run(config, data, driver)` after.

    The first of `configs` is the default.
    """

    name: str
    summary: str
    configs: Mapping[str, Any]
    load: Callable[[Any, Path, int], Any]
    run: Callable[[Any, Any, Driver], Findings]

    def main(self) -> None:
        logging.set_verbosity(logging.WARNING)  # absl's default prints JAX's search for backends.
        logging.get_absl_handler().setFormatter(None)  # Notices as plain sentences.
        app.run(lambda flags: sys.exit(self.execute(flags)), flags_parser=lambda argv: self.parse(argv[1:]))

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        parser = argparse_flags.ArgumentParser(prog=f"python -m experiments.{self.name}", description=self.summary)
        add = parser.add_argument
        add("--config", default=next(iter(self.configs)), help=f"one of {', '.join(self.configs)}; default %(default)s")
        add("--set", action="append", default=[], metavar="a.b=value", help="overrides one field; repeatable")
        add("--list_fields", action="store_true", help="print the config's fields and their values, and exit")
        add("--data_dir", type=Path, default=default_data_dir(), help="one folder for each data set")
        add("--workdir", type=Path, help=f"default runs/{self.name}-<config>; the same command resumes it")
        add("--seed", type=int, default=0)
        add("--checkpoint_seconds", type=float, default=60.0, help="between checkpoints inside a stage")
        add("--profile", action="store_true", help="trace a few updates of each stage into <workdir>/profile")
        add_flags(parser)
        return parser.parse_args(arguments)

    def execute(self, flags: argparse.Namespace) -> int:
        """Runs, and returns the exit status."""
        try:
            self._execute(flags)
        except (InputError, TrainingError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 2 if isinstance(error, InputError) else _TERMINATED if isinstance(error, Preempted) else 1
        except KeyboardInterrupt:
            print("Interrupted; the same command resumes.", file=sys.stderr)
            return 130
        return 0

    def config(self, name: str, assignments: Sequence[str] = ()) -> Any:
        if name not in self.configs:
            raise InputError(f"There is no config {name!r}; choose from {', '.join(self.configs)}.")
        return override(self.configs[name], assignments)

    def _execute(self, flags: argparse.Namespace) -> None:
        began = time.monotonic()
        config = self.config(flags.config, flags.set)
        if flags.list_fields:
            print("\n".join(f"{path}={value}" for path, value in _flat(config).items()))
            return
        if flags.seed < 0:
            raise InputError(f"--seed is {flags.seed}; give 0 or more.")
        process.keep_freed_memory()
        if getattr(config, "compiles_quickly", False):
            process.compile_quickly()
        if getattr(config, "splits_cpu", False):
            process.split_cpu()
        join_hosts(flags)
        data = self.load(config, flags.data_dir.expanduser(), flags.seed)
        workdir = flags.workdir or Path("runs", f"{self.name}-{flags.config}")
        identity = {"experiment": self.name, "config": flags.config, "seed": flags.seed, "fields": _flat(config)}
        with _claimed(workdir, json.loads(json.dumps(identity))):
            if not jax.config.values["jax_compilation_cache_dir"]:
                jax.config.update("jax_compilation_cache_dir", str(workdir.resolve() / "compiled"))
            driver = Driver(
                flags.seed, workdir, progress=True, checkpoint_seconds=flags.checkpoint_seconds, profile=flags.profile
            )
            findings = self.run(config, data, driver)
            if driver.primary:
                seconds = {
                    name: round(s, 1) for name, s in (driver.seconds | {"total": time.monotonic() - began}).items()
                }
                self._write(workdir, {"config": flags.config, "seed": flags.seed, "seconds": seconds}, findings)

    def _write(self, workdir: Path, header: dict[str, Any], findings: Findings) -> None:
        if findings.model:
            findings.model.save(workdir / "model")
        title = f"{self.name}: {header['config']}, seed {header['seed']}"
        files.write_text(workdir / "report.html", page.page(title, findings.report()))
        files.write_text(workdir / "results.json", json.dumps(header | findings.results, indent=1))
        print(page.text_table(findings.table))
        print(f"Wrote {workdir / 'report.html'}", file=sys.stderr)


def _flat(config: Any) -> dict[str, Any]:
    return {path: operator.attrgetter(path)(config) for path in field_paths(config)}


@contextlib.contextmanager
def _claimed(workdir: Path, identity: dict[str, Any]) -> Iterator[None]:
    """Holds the folder for this run. The lock dies with the process, so a killed run leaves none behind."""
    with contextlib.ExitStack() as stack:
        refusal = None
        try:
            if jax.process_index() == 0:
                workdir.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(workdir / ".lock", timeout=0))
                _check_identity(workdir, identity)
        except filelock.Timeout:
            refusal = f"Another run is using {workdir}; wait for it, or choose another --workdir."
        except OSError as error:
            refusal = f"Cannot use {workdir}: {error.strerror}. Choose another --workdir."
        except InputError as error:
            refusal = str(error)
        if jax.process_count() > 1 and multihost_utils.broadcast_one_to_all(int(refusal is not None)):
            refusal = refusal or f"Process 0 refused {workdir}; see its message."
        if refusal:
            raise InputError(refusal)
        yield


def _check_identity(workdir: Path, identity: dict[str, Any]) -> None:
    path = workdir / "config.json"
    if not path.exists():
        if any(os.path.lexists(workdir / name) for name in ("checkpoints", "model", "results.json", "report.html")):
            raise InputError(f"{workdir} holds results but no config.json; choose another --workdir.")
        files.write_text(path, json.dumps(identity, indent=1))
        return
    try:
        saved = json.loads(path.read_text())
        before = saved | saved["fields"]
        now = identity | identity["fields"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or not from an experiment; choose another --workdir.") from error
    for name in before:
        if name != "fields" and before[name] != now.get(name):
            raise InputError(
                f"{workdir} holds a run with {name}={before[name]}, not {now.get(name)}; choose another --workdir."
            )
