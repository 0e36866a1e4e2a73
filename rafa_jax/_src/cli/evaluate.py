"""`rafa evaluate`: quality against money, on stdout and as a page."""

import argparse
import json
import sys
from pathlib import Path

from rafa_jax._src.cli.models import table_schema
from rafa_jax._src.evaluation import page
from rafa_jax._src.evaluation.evaluate import evaluate
from rafa_jax._src.evaluation.report import baseline_table, summary_table
from rafa_jax._src.model.model import load


def run(options: argparse.Namespace) -> None:
    model = load(options.model)
    table_schema(model, predicts=False)
    evaluation = evaluate(model, options.table, options.target)
    if options.json:
        print(json.dumps(evaluation.summary | {"budget": model.budget, "curves": evaluation.curves}, indent=1))
    else:
        tables = summary_table(evaluation.summary), baseline_table(evaluation.curves)
        print("\n\n".join(map(page.text_table, tables)))
    folder = Path(options.model).resolve()
    report = options.report or folder.with_name(f"{folder.name}-report.html")
    evaluation.save(report, f"{folder.name} on {Path(options.table).name}")
    print(f"Wrote {report}", file=sys.stderr)
