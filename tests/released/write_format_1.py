"""Wrote `format_1`, from synthetic rows. It runs only in a checkout of release b27c238:

PYTHONPATH=. python <this file> <folder to write>
"""

import json
import sys
from pathlib import Path

import numpy as np

import rafa_jax as rafa
from tests import clinic
from tests.helpers import Teacher

OUT = Path(sys.argv[1])
TABLE, LABELS = clinic.patients(200)
ROWS = clinic.patients(6, seed=1)[0].assign(age=[50, 60, 500, 40, 55, 45])
DEARER = clinic.COSTS.assign(cost=clinic.COSTS.cost * 2)
SMALL = rafa.methods.Greedy(rafa.methods.MixtureSettings(components=2, steps=4), rafa.methods.MixtureOnly())
FITS = {
    "floor": {"target": LABELS, "error_cost": 5, "sensitivity": {"flu": 0.7}},
    "number": {"target": np.random.default_rng(0).normal(10 * np.unique(LABELS, return_inverse=True)[1])},
}

answers = {}
for name, options in FITS.items():
    rafa.fit(TABLE, costs=clinic.COSTS, method=Teacher(), **options).save(OUT / name)
    model = rafa.load(OUT / name)
    results = model.acquire(ROWS), model.acquire(ROWS, 0.9, known=["salt"]), model.with_costs(DEARER).acquire(ROWS)
    fields = ("order", "prediction", "ood_score", "is_ood", *["interval"] * (name == "number"))
    answers[name] = [{field: getattr(result, field).tolist() for field in fields} for result in results]
repriced = rafa.load(OUT.parent / "models/table_anchored").with_costs(DEARER)
answers["case"] = repriced.start().observe("age", 61).to_json()
(OUT / "answers.json").write_text(json.dumps(answers))
rafa.fit(TABLE, LABELS, budget=2, method=SMALL, workdir=OUT / "work_folder")
