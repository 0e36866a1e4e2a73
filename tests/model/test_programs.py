"""How many programs XLA compiles, which is most of what a user waits for on a small table."""

import collections
import contextlib

import jax
import pytest

import rafa_jax as rafa
from tests import clinic


@contextlib.contextmanager
def compiled_programs():
    names = collections.Counter()

    def listen(event, _, fun_name=None, **__):
        if event.endswith("backend_compile_duration"):
            names[fun_name] += 1

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.slow
def test_folds_budgets_seeds_and_the_alarm_share_their_programs():
    table, y = clinic.patients(600)
    options = {"costs": clinic.COSTS, "error_cost": 20, "policy": "greedy"}
    jax.clear_caches()
    with compiled_programs() as programs:
        model = rafa.fit(table, y, **options)
    assert programs["jit(_play)"] == programs["jit(_score)"] == 1 and 10 < programs.total() <= 60, programs
    with compiled_programs() as programs:
        model.acquire(table)
        model.acquire(table[:100], detect=False)
    assert not programs
    with compiled_programs() as programs:
        case = model.start()
        while (feature := case.next_feature) is not None:
            case = case.observe(feature, table.iloc[0][clinic.COLUMNS[feature]])
            assert case.is_ood in (True, False)
    assert programs == {"jit(_start)": 1, "jit(_advance)": 1}
