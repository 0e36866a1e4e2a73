"""`rafa evaluate`: quality against money, on stdout and as a page."""

import argparse
import json
import sys
from pathlib import Path

from rafa_jax._src.cli.models import opened, table_schema
from rafa_jax._src.cli.options import given_rules
from rafa_jax._src.evaluation.evaluate import evaluate
from rafa_jax._src.evaluation.report import evaluation_text
from rafa_jax._src.support.errors import notice


def run(options: argparse.Namespace) -> None:
    model = opened(options)
    table_schema(model, predicts=False)
    evaluation = evaluate(model, options.table, options.target, by=options.by, **given_rules(options))
    summary = evaluation.summary
    if options.json:
        budget = model.budget if options.budget is None else options.budget
        print(json.dumps(evaluation.comparison | summary | {"budget": budget, "curves": evaluation.curves}, indent=1))
        if warning := summary.get("alarms", {}).get("warning"):
            notice(warning)
    else:
        print(evaluation_text(summary, evaluation.comparison, evaluation.curves))
    folder = Path(options.model).resolve()
    report = options.report or folder.with_name(f"{folder.name}-report.html")
    evaluation.save(report, f"{folder.name} on {Path(options.table).name}")
    print(f"Wrote {report}", file=sys.stderr)
