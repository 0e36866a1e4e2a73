"""What `acquire` itself takes when features are functions. These only look their values up, and are counted too."""

import functools
import tracemalloc

import numpy as np

import rafa_jax as rafa
from experiments.common.repeats import stopwatch
from rafa_jax._src.support.files import Location

_CLASSES = 10
_TRAINING_ITEMS = 2000
_COSTS = {"length": 0.1, "source": 0.3, "colour": 1, "embedding": 10}


def own_time(count: int, repeats: int, workdir: Location | None) -> dict[str, float]:
    """Processor time for `count` items with the default method, and how memory grows with four times as many.

    The model is kept in `workdir`, so that a rerun only measures.
    """
    rng = np.random.default_rng(0)
    y = rng.integers(_CLASSES, size=_TRAINING_ITEMS + count)
    values = {
        "length": y + 2 * rng.normal(size=len(y)),
        "source": np.array(list("abcde"))[np.where(rng.random(len(y)) < 0.7, y % 5, rng.integers(5, size=len(y)))],
        "colour": rng.normal(size=(len(y), 3)) + rng.normal(size=(_CLASSES, 3))[y],
        "embedding": (rng.normal(size=(len(y), 384)) + 0.2 * rng.normal(size=(_CLASSES, 384))[y]).astype("f"),
    }
    features = {name: rafa.Feature(values[name].__getitem__, cost) for name, cost in _COSTS.items()}
    assert workdir is not None
    if not (folder := workdir / "functions_model").exists():
        rafa.fit(range(_TRAINING_ITEMS), y[:_TRAINING_ITEMS], features=features, error_cost=100).save(folder)
    model = rafa.load(folder)
    items = list(range(_TRAINING_ITEMS, len(y)))
    result = model.acquire(items, features=features)
    table = {name: column[items] for name, column in values.items()}
    recorded = model.acquire(table)
    on_table = stopwatch(lambda: model.acquire(table))[1]["cpu"]
    found = {
        "cpu_milliseconds_an_item/table": 1000 * on_table / count,
        "purchases_an_item": float((result.order >= 0).sum(1).mean()),
        "share_as_on_the_table": float(
            ((result.order == recorded.order).all(1) & (result.prediction == recorded.prediction)).mean()
        ),
    }
    for name, options in {"default": {}, "every_feature": {"error_cost": None}, "deadline": {"deadline": 600}}.items():
        run = functools.partial(model.acquire, items, features=features, **options)  # type: ignore[arg-type]
        seconds = [stopwatch(run)[1]["cpu"] for _ in range(repeats + 1)][1:]
        found[f"cpu_milliseconds_an_item/{name}"] = 1000 * float(np.median(seconds)) / count
    for times in (1, 4):
        tracemalloc.start()
        result = model.acquire((item for _ in range(times) for item in items), features=features)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        found |= {
            f"megabytes/result_{times}x": kept / 2**20,
            f"megabytes/beyond_result_{times}x": (peak - kept) / 2**20,
        }
    return found
