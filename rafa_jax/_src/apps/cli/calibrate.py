"""`rafa calibrate`: a model's rates, made exact on new labelled rows."""

import argparse

from rafa_jax._src.apps.cli.models import check_folder, table_schema
from rafa_jax._src.apps.cli.options import given_rules
from rafa_jax._src.model.model import load


def run(options: argparse.Namespace) -> None:
    check_folder(options.out)
    model = load(options.model)
    table_schema(model, predicts=False)
    if options.costs is not None:
        model = model.with_costs(options.costs)
    rows = options.table, options.target
    model.calibrate(*rows, groups=options.groups, known=options.known, **given_rules(options)).save(options.out)
    print(f"Saved {options.out}, calibrated on {options.table}.")
