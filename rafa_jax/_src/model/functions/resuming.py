"""Goes on after a function has failed, with what was computed before."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from rafa_jax._src.core.precision import own_config
from rafa_jax._src.model.functions.feature import Features
from rafa_jax._src.support.errors import InputError

_KEPT = "_rafa_jax_interrupted"
_Returned = TypeVar("_Returned")


@dataclasses.dataclass(frozen=True)
class _Interrupted:
    job: Callable[[Features], object]
    features: Features

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(None), ()  # The exception can still go to another process.


def resumable(job: Callable[[Features], _Returned], features: Features) -> _Returned:
    """`job` keeps what it has computed from one call to the next."""
    try:
        return job(features)
    except BaseException as error:
        if _KEPT not in vars(error):
            note = "rafa_jax.resume(error) goes on from here, and computes no value twice."
            vars(error).setdefault("__notes__", []).append(note)  # `add_note` fails on a frozen class.
        vars(error)[_KEPT] = _Interrupted(job, features)
        raise


@own_config
def resume(error: BaseException, features: Features | None = None) -> Any:
    """Finishes the `fit`, `acquire` or `evaluate` with `features=` that raised `error`, and returns what it would have.

    A function is not called again on the items for which it has returned. `features` replaces the functions, if one
    needed mending. A `deadline` starts again.
    """
    kept = getattr(error, _KEPT, None)
    if kept is None:
        raise InputError("resume takes an exception that interrupted a call with features= in this process.")
    return resumable(kept.job, kept.features if features is None else features)
