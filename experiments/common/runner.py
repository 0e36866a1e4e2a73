"""What every experiment shares: flags, the work folder, devices, and the files that a run leaves."""

import argparse
import dataclasses
import functools
import json
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import threadpoolctl
from absl import app, logging
from absl.flags import argparse_flags

import rafa_jax as rafa
from experiments.common import old_folders
from experiments.common.hosts import add_flags, join_hosts
from experiments.common.tasks import Task
from rafa_jax import InputError, datasets
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.evaluation.page import Table, render, text_table
from rafa_jax._src.support.process import tune_process
from rafa_jax._src.train.work_folder import WorkFolder
from rafa_jax.training import Driver, Preempted, Settings

_TERMINATED = 143
_TABLE_PAGE = Path(__file__).with_name("table.html")
Assignments = dict[str, str]  # The text of each `--set`, by its path.
Config = TypeVar("Config", bound=Settings)
Data = TypeVar("Data")


@dataclasses.dataclass(frozen=True)
class Findings:
    """What an experiment returns: its part of `results.json`, the printed table, and the model.

    `page(title)` renders the report. Without it, the report is the `note` and the table. With no table, the
    `note` is printed.
    """

    results: Figures
    table: Table
    page: Callable[[str], str] | None = None
    model: rafa.Model | None = None
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Experiment(Generic[Config, Data]):
    """`load(config, data_dir, seed)` runs before anything is written, and `run(config, data, driver)` after.

    Attributes:
      configs: The first is the default, unless `default_config` names another for the paths that are set.
      spelt_out: Turns the short forms among the assignments into whole paths.
      short_flags: Flags that stand for a `--set`, each with its path and its help.
      sized: Fills in the settings of a method that depend on the data, before `--set` changes any of those.
      extensible: Settings that may change when a work folder resumes.
    """

    name: str
    summary: str
    configs: Mapping[str, Config]
    load: Callable[[Config, Path, int], Data]
    run: Callable[[Config, Data, Driver], Findings]
    spelt_out: Callable[[Config, Assignments], Assignments] = lambda _, assignments: assignments
    short_flags: Mapping[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    default_config: Callable[[Assignments], str | None] = lambda _: None
    extensible: Collection[str] = ()
    sized: Callable[[Config, Data], Config] | None = None

    def main(self) -> None:
        logging.set_verbosity(logging.WARNING)  # absl's default prints JAX's search for backends.
        logging.get_absl_handler().setFormatter(None)  # Notices as plain sentences.
        app.run(lambda flags: sys.exit(self.execute(flags)), flags_parser=lambda argv: self.parse(argv[1:]))

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        parser = argparse_flags.ArgumentParser(prog=f"python -m experiments.{self.name}", description=self.summary)
        add = parser.add_argument
        add("--config", help=f"one of {', '.join(self.configs)}; by default the first")
        add("--set", action="append", default=[], metavar="a.b=value", help="overrides one field; repeatable")
        for flag, (path, text) in self.short_flags.items():
            add(f"--{flag}", dest="set", action="append", type=f"{path}={{}}".format, metavar=flag.upper(), help=text)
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

    def config(self, name: str, assignments: Sequence[str] = (), data: Data | None = None) -> tuple[Config, list[str]]:
        """A config with its overrides, and the paths that those set. If it must be `sized` and there are no `data`
        yet, those of its method wait."""
        if name not in self.configs:
            raise InputError(f"There is no config {name!r}; choose from {', '.join(self.configs)}.")
        config, values = self.configs[name], _by_path(assignments)
        if self.sized:
            own = {path: values[path] for path in config.fields() if path in values and "method" not in path.split(".")}
            config = config.updated(own)
            if data is None:
                return config, list(own)
            config = self.sized(config, data)
        values = self.spelt_out(config, values)
        config = config.updated(values).pinned()
        return self.sized(config, data) if self.sized and data is not None else config, list(values)

    def _stored(self, values: old_folders.Stored) -> old_folders.Stored:
        return {path: value for path, value in old_folders.upgraded(values).items() if path not in self.extensible}

    def _execute(self, flags: argparse.Namespace) -> None:
        began = time.monotonic()
        name = flags.config or self.default_config(_by_path(flags.set)) or next(iter(self.configs))
        header = {"config": name, "seed": flags.seed}
        folder = WorkFolder(flags.workdir or f"runs/{self.name}-{name}", {"experiment": self.name} | header)
        recipe = old_folders.recipe_name(folder.path, name)
        asked, chosen = self.config(recipe, flags.set)
        if flags.seed < 0:
            raise InputError(f"--seed is {flags.seed}; give 0 or more.")
        if flags.list_fields:
            if self.sized:
                asked, _ = self.config(recipe, flags.set, self.load(asked, flags.data_dir.expanduser(), flags.seed))
            print("\n".join(f"{path}={value}" for path, value in asked.fields().items()))
            return
        config = folder.stored(asked, self._stored) if self.sized else folder.resumed(asked, chosen, self._stored)
        tune_process(
            quick_compilation=getattr(config, "compiles_quickly", False),
            two_cpu_devices=getattr(config, "splits_cpu", False),
        )
        join_hosts(flags)
        # scikit-learn's threads spin while they wait, which beside any other work takes many times as long.
        with threadpoolctl.threadpool_limits(1, "openmp"):
            with Driver.together():
                data = self.load(config, flags.data_dir.expanduser(), flags.seed)
            if self.sized:
                config = folder.resumed(*self.config(recipe, flags.set, data), self._stored)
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

    def _write(self, folder: WorkFolder, header: Figures, findings: Findings) -> None:
        if findings.model:
            findings.model.save(folder.path / "model")
        title = f"{self.name}: {header['config']}, seed {header['seed']}"
        plain = functools.partial(render, template=_TABLE_PAGE, rows=findings.table, note=findings.note)
        folder.write_text("report.html", (findings.page or plain)(title))
        folder.write_text("results.json", json.dumps(header | findings.results, indent=1))
        print(text_table(findings.table) if findings.table else findings.note)
        print(f"Wrote {folder.path / 'report.html'}", file=sys.stderr)


def _by_path(assignments: Sequence[str]) -> Assignments:
    values = {}
    for assignment in assignments:
        path, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment} has no value; write --set field=value.")
        values[path] = text
    return values


def _outline(data: object) -> Figures:
    """The names and sizes of the sets of rows in `data`, which decide the programs that a host runs."""
    if isinstance(data, dict):
        return {name: _outline(item) for name, item in data.items()}
    sets = {"train": data.problem.train, "test": data.test} | data.ood if isinstance(data, Task) else {}
    return {name: len(rows.y) for name, rows in sets.items()}
