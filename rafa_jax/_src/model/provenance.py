"""What `fit` read and said, kept in `Model.info` for the report."""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec

from rafa_jax._src.model.model import Model
from rafa_jax._src.support.errors import kept_notices

Arguments = ParamSpec("Arguments")


def with_provenance(fit: Callable[Arguments, Model]) -> Callable[Arguments, Model]:
    """Adds the `notices`, and the name of the `file` of training if there was one. No path is kept."""

    @functools.wraps(fit)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Model:
        with kept_notices() as notices:
            model = fit(*arguments, **options)
        data = arguments[0] if arguments else options["data"]
        given = (data, *map(options.get, ("costs", "error_cost", "validation")))
        for path in (str(each) for each in given if isinstance(each, str | os.PathLike)):
            notices = [message.replace(path, os.path.basename(path)) for message in notices]
        notices += model.info.get("notices", [])  # With functions, it calls itself on their values.
        file = os.path.basename(data) if isinstance(data, str | os.PathLike) else None
        return model._with(info=model.info | {"file": file, "notices": list(dict.fromkeys(notices))})

    return wrapped
