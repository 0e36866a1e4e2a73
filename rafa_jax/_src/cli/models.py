"""Which models the commands can use."""

import argparse

from rafa_jax._src.model.model import Model, load
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables.schema import TableSchema


def opened(options: argparse.Namespace) -> Model:
    """The model that a command names, at the prices of its `--costs`."""
    model = load(options.model)
    return model if options.costs is None else model.with_costs(options.costs)


def table_schema(model: Model, predicts: bool = True) -> TableSchema:
    """A command that `predicts` needs classes too."""
    if not isinstance(model._schema, TableSchema):
        raise InputError("This model takes images, not a table; use it from Python with rafa_jax.load.")
    if predicts and model.agent.reconstructs:
        raise InputError("This model reconstructs rows and has no classes; use it from Python with rafa_jax.load.")
    return model._schema
