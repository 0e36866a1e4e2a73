"""What every experiment shares: flags, the work folder, devices, and the files that a run leaves."""

import argparse
import dataclasses
import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import threadpoolctl
from absl import app, logging
from absl.flags import argparse_flags

import rafa_jax as rafa
from experiments.common.hosts import add_flags, join_hosts
from rafa_jax import InputError, datasets, report
from rafa_jax.training import (
    Driver,
    Preempted,
    WorkFolder,
    tune_process,
)

_TERMINATED = 143
Curve = dict[str, Any]
Table = Sequence[Sequence[object]]


@dataclasses.dataclass(frozen=True)
class Findings:
    """What an experiment returns: its part of `results.json`, the printed table, the report's body, and the model."""

    results: dict[str, Any]
    table: Table
    report: Callable[[], Sequence[str]]
    model: rafa.Model | None = None


@dataclasses.dataclass(frozen=True)
class Experiment:
    """`load(config, data_dir, seed)` runs before anything is written, and `run(config, data, driver)` after.

    The first of `configs` is the default. `migrate(values, config, stored)` brings released paths up to date.
    """

    name: str
    summary: str
    configs: Mapping[str, Any]
    load: Callable[[Any, Path, int], Any]
    run: Callable[[Any, Any, Driver], Findings]
    migrate: Callable[[dict[str, Any], Any, bool], dict[str, Any]] = lambda values, *_: values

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
        add("--data_dir", type=Path, default=datasets.default_data_dir(), help="one folder for each data set")
        add("--workdir", help=f"default runs/{self.name}-<config>; the same command resumes it")
        add("--seed", type=int, default=0)
        add("--checkpoint_seconds", type=float, default=60.0, help="between checkpoints inside a stage")
        add("--profile", action="store_true", help="trace a few updates of each stage into <workdir>/profile")
        add_flags(parser)
        return parser.parse_args(arguments)

    def execute(self, flags: argparse.Namespace) -> int:
        """Runs, and returns the exit status."""
        try:
            self._execute(flags)
        except (InputError, rafa.TrainingError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 2 if isinstance(error, InputError) else _TERMINATED if isinstance(error, Preempted) else 1
        except KeyboardInterrupt:
            print("Interrupted; the same command resumes.", file=sys.stderr)
            return 130
        return 0

    def config(self, name: str, assignments: Sequence[str] = ()) -> tuple[Any, list[str]]:
        """A config with its overrides, and the paths that those set."""
        if name not in self.configs:
            raise InputError(f"There is no config {name!r}; choose from {', '.join(self.configs)}.")
        return self._overridden(self.configs[name], assignments)

    def _overridden(self, config: Any, assignments: Sequence[str]) -> tuple[Any, list[str]]:
        values = {}
        for assignment in assignments:
            path, equals, text = (part.strip() for part in assignment.partition("="))
            if not equals:
                raise InputError(f"--set {assignment} has no value; write --set field=value.")
            values[path] = text
        values = self.migrate(values, config, False)
        return config.updated(values).pinned(), list(values)

    def _asked(self, flags: argparse.Namespace, folder: WorkFolder) -> tuple[Any, list[str]]:
        """The command that began a folder resumes it, even if it sets paths that only the folder's recipe has."""
        recipe, _ = self.config(flags.config)
        try:
            return self._overridden(recipe, flags.set)
        except InputError:
            stored = folder.stored(recipe, lambda values: self.migrate(values, recipe, True))
            return self._overridden(stored, flags.set)

    def _execute(self, flags: argparse.Namespace) -> None:
        began = time.monotonic()
        header = {"config": flags.config, "seed": flags.seed}
        folder = WorkFolder(flags.workdir or f"runs/{self.name}-{flags.config}", {"experiment": self.name} | header)
        asked, chosen = self._asked(flags, folder)
        if flags.list_fields:
            print("\n".join(f"{path}={value}" for path, value in asked.fields().items()))
            return
        if flags.seed < 0:
            raise InputError(f"--seed is {flags.seed}; give 0 or more.")
        config = folder.resumed(asked, chosen, lambda stored: self.migrate(stored, asked, True))
        tune_process(
            quick_compilation=getattr(config, "compiles_quickly", False),
            two_cpu_devices=getattr(config, "splits_cpu", False),
        )
        join_hosts(flags)
        # scikit-learn's threads spin while they wait, which beside any other work takes many times as long.
        with threadpoolctl.threadpool_limits(1, "openmp"):
            with Driver.together():
                data = self.load(config, flags.data_dir.expanduser(), flags.seed)
            with folder.claimed():
                folder.cache_programs()
                driver = Driver(
                    flags.seed,
                    folder.path,
                    progress=True,
                    checkpoint_seconds=flags.checkpoint_seconds,
                    profile=flags.profile,
                )
                driver.agree("the data that they found", _outline(data))
                findings = self.run(config, data, driver)
                if driver.primary:
                    seconds = driver.seconds | {"total": time.monotonic() - began}
                    self._write(folder, header | {"seconds": {k: round(s, 1) for k, s in seconds.items()}}, findings)

    def _write(self, folder: WorkFolder, header: dict[str, Any], findings: Findings) -> None:
        if findings.model:
            findings.model.save(folder.path / "model")
        title = f"{self.name}: {header['config']}, seed {header['seed']}"
        folder.write_text("report.html", report.page(title, findings.report()))
        folder.write_text("results.json", json.dumps(header | findings.results, indent=1))
        print(report.text_table(findings.table))
        print(f"Wrote {folder.path / 'report.html'}", file=sys.stderr)


def _outline(data: Any) -> Any:
    """The names and sizes of the sets of rows in `data`, which decide the programs that a host runs."""
    if isinstance(data, dict):
        return {name: _outline(item) for name, item in data.items()}
    sets = {"train": data.problem.train, "test": data.test} | data.ood if hasattr(data, "problem") else {}
    return {name: len(rows.y) for name, rows in sets.items()}
