"""`rafa fit`: from a table to a model folder."""

import argparse

from rafa_jax._src.apps.cli.models import check_folder
from rafa_jax._src.apps.cli.options import blanks, floors
from rafa_jax._src.fit import fit
from rafa_jax._src.support import process


def run(options: argparse.Namespace) -> None:
    check_folder(options.out)
    process.keep_freed_memory()
    options.blanks = [blank for text in options.blanks for blank in blanks(text)]
    options.sensitivity = options.sensitivity and floors(options.sensitivity)
    options.unobtainable = options.unobtainable == [] or options.unobtainable or ()
    settings = {name: value for name, value in vars(options).items() if name not in ("run", "table", "target", "out")}
    model = fit(options.table, options.target, **settings)
    model.save(options.out)
    target = f"{len(model.classes)} classes" if model.agent.bins is None else "a numeric target"
    print(f"Saved {options.out}: {len(model.features)} features, {target}, the {model.info['policy']} policy.")
