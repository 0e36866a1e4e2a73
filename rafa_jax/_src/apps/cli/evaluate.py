"""`rafa evaluate`: quality against money, on stdout and as a page."""

import argparse
import json
import sys
from pathlib import Path

from rafa_jax._src.apps.cli.models import opened, table_schema
from rafa_jax._src.apps.cli.options import given_rules
from rafa_jax._src.evaluation.evaluate import Evaluation, evaluate
from rafa_jax._src.evaluation.page import REPORT
from rafa_jax._src.evaluation.report import evaluation_text
from rafa_jax._src.support import outputs
from rafa_jax._src.support.errors import notice


def run(options: argparse.Namespace) -> None:
    model = opened(options)
    table_schema(model, predicts=False)
    folder = Path(options.model).resolve()
    report = options.report or folder.with_name(f"{folder.name}-report.html")
    outputs.check(report, REPORT)
    evaluation = evaluate(model, options.table, options.target, by=options.by, **given_rules(options))
    try:
        _print(evaluation, options.json, model.budget if options.budget is None else options.budget)
    finally:  # A reader of stdout that leaves early still gets its page.
        evaluation.save(report, f"{folder.name} on {Path(options.table).name}")
    print(f"Wrote {report}", file=sys.stderr)


def _print(evaluation: Evaluation, as_json: bool, budget: float) -> None:
    summary = evaluation.summary
    if as_json:
        found = evaluation.comparison | summary | {"budget": budget, "curves": evaluation.curves}
        print(json.dumps(found, indent=1), flush=True)
        if warning := summary.get("alarms", {}).get("warning"):
            notice(warning)
    else:
        print(evaluation_text(summary, evaluation.comparison, evaluation.curves), flush=True)
