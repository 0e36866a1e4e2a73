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
    """Processor time for `count` items, with the default method and a light one; and memory with four times as many.

    The models are kept in `workdir`, so that a rerun only measures.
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
    items = list(range(_TRAINING_ITEMS, len(y)))
    table = {name: column[items] for name, column in values.items()}
    found = {}
    for method in ("auto", "lspi"):
        assert workdir is not None
        if not (folder := workdir / f"model_{method}").exists():
            known = range(_TRAINING_ITEMS)
            rafa.fit(known, y[known], features=features, error_cost=100, method=method).save(folder)
        model = rafa.load(folder)
        results = []
        for name, run in {
            "functions": functools.partial(model.acquire, items, features=features),
            "table": functools.partial(model.acquire, table),
        }.items():
            runs = [stopwatch(run) for _ in range(repeats + 1)]
            results.append(runs[0][0])
            seconds = float(np.median([each["cpu"] for _, each in runs[1:]]))
            found[f"cpu_milliseconds_an_item/{method}_{name}"] = 1000 * seconds / count
        live, recorded = results
        same = (live.order == recorded.order).all(1) & (live.prediction == recorded.prediction)
        found[f"share_as_on_the_table/{method}"] = float(same.mean())
        found[f"purchases_an_item/{method}"] = float((live.order >= 0).sum(1).mean())
    for times in (1, 4):
        tracemalloc.start()
        live = model.acquire((item for _ in range(times) for item in items), features=features)
        kept, peak = np.array(tracemalloc.get_traced_memory()) / 2**20
        tracemalloc.stop()
        found |= {f"megabytes/result_{times}x": kept, f"megabytes/beyond_result_{times}x": peak - kept}
    return found
