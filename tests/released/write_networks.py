"""Wrote `format_1/networks`, from synthetic rows. It runs only in a checkout of release b27c238:

PYTHONPATH=. python <this file> <folder to write>
"""

import json
import sys
from pathlib import Path

import rafa_jax as rafa
from rafa_jax import methods
from tests import clinic

OUT = Path(sys.argv[1])
TABLE, LABELS = clinic.patients(120)
ROWS = clinic.patients(6, seed=1)[0]
DEARER = clinic.COSTS.assign(cost=clinic.COSTS.cost * 2)
BRIEF = methods.Schedule(30, 32, 1e-2)
SMALL = {
    "widths": (8, 8),
    "schedule": BRIEF,
    "detector": methods.DetectorSettings(methods.Schedule(0), weights=(0, 0, 0)),
}
METHODS = {
    "dime": methods.Dime(joint=BRIEF, rounds=1, **SMALL),
    "sefa": methods.Sefa(warm_up=BRIEF, samples=4, **SMALL),
    "aaco": methods.Aaco(judge_widths=(4,), neighbours=4, sets=4, **SMALL),
    "lookahead": methods.Auto("lookahead", "mlp", detector=SMALL["detector"]),
}

answers = {}
for name, method in METHODS.items():
    rafa.fit(TABLE, LABELS, costs=clinic.COSTS, budget=1, method=method).save(OUT / name)
    model = rafa.load(OUT / name)
    result = model.acquire(ROWS)
    case = model.with_costs(DEARER).start().observe("age", 61)
    answers[name] = {"order": result.order.tolist(), "probabilities": result.probabilities.tolist()}
    answers[name]["case"] = case.to_json()
(OUT / "answers.json").write_text(json.dumps(answers))
