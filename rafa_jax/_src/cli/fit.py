"""`rafa fit`: from a table to a model folder."""

import argparse

from rafa_jax._src.cli.options import blanks, floors
from rafa_jax._src.fit import fit
from rafa_jax._src.model import storage
from rafa_jax._src.support import files, outputs, process


def run(options: argparse.Namespace) -> None:
    storage.check_replaceable(options.out)
    with files.writing(folder := files.location(options.out)):
        outputs.try_writing_in(folder)
    process.keep_freed_memory()
    options.blanks = [blank for text in options.blanks for blank in blanks(text)]
    options.sensitivity = options.sensitivity and floors(options.sensitivity)
    settings = {name: value for name, value in vars(options).items() if name not in ("run", "table", "target", "out")}
    model = fit(options.table, options.target, **settings)
    model.save(options.out)
    target = f"{len(model.classes)} classes" if model.agent.bins is None else "a numeric target"
    print(f"Saved {options.out}: {len(model.features)} features, {target}, the {model.info['policy']} policy.")
