"""A small priced table with every complication: a fee, a chain of prerequisites, a panel, a category and blanks."""

import numpy as np
import pandas as pd

COSTS = pd.DataFrame(
    [
        ("age", 0.1, None, None, None, None),
        ("ward", 0.1, None, None, None, None),
        ("iron", 0.7, "draw", 0.5, None, None),
        ("salt", 0.3, "draw", 0.5, None, None),
        ("ratio", 0.0, None, None, "iron & salt", None),
        ("scan", 1.1, None, None, "age", "scan_*"),
    ],
    columns=["feature", "cost", "fee_name", "fee", "requires", "columns"],
)
COLUMNS = {name: [name] for name in COSTS.feature} | {"scan": ["scan_left", "scan_right"]}
REQUIRES = {"ratio": {"iron", "salt"}, "scan": {"age"}}


def patients(rows, seed=0, blank=0.15):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    table = pd.DataFrame(
        {
            "age": rng.normal(50 + 5 * y, 10),
            "ward": np.where(rng.random(rows) < 0.3 + 0.2 * y, "north", rng.choice(["south", "east"], rows)),
            "iron": rng.lognormal(0.4 * y),
            "salt": rng.normal(size=rows),
            "ratio": rng.normal(4 * (y == 1)),
            "scan_left": rng.normal(3 * (y == 2)),
            "scan_right": rng.normal(y),
        }
    )
    return table.mask(rng.random(table.shape) < blank), np.array(["fine", "flu", "gout"])[y]


def bill(bought):
    bought = list(bought)
    return COSTS.set_index("feature").cost[bought].sum() + 0.5 * bool({"iron", "salt"} & set(bought))


def value(row, feature):
    return {column: row[column] for column in COLUMNS[feature]} if feature == "scan" else row[feature]


def step_by_step(case, row):
    while (feature := case.next_feature) is not None:
        case = case.observe(feature, value(row, feature))
    return case
