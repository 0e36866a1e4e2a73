"""Which models the commands can use."""

import argparse

from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model import storage
from rafa_jax._src.model.model import Model, load
from rafa_jax._src.support import files, outputs
from rafa_jax._src.support.errors import InputError


def opened(options: argparse.Namespace) -> Model:
    """The model that a command names, at the prices of its `--costs`."""
    model = load(options.model)
    return model if options.costs is None else model.with_costs(options.costs)


def check_folder(path: str) -> None:
    """Refuses, before any long work, a place where a model could not be saved."""
    storage.check_replaceable(path)
    with files.writing(folder := files.location(path)):
        outputs.try_writing_in(folder)


def table_schema(model: Model, predicts: bool = True) -> TableSchema:
    """A command that `predicts` needs classes too."""
    if not isinstance(model._schema, TableSchema):
        raise InputError("This model takes images, not a table; use it from Python with rafa_jax.load.")
    if predicts and model.agent.reconstructs:
        raise InputError("This model reconstructs rows and has no classes; use it from Python with rafa_jax.load.")
    return model._schema
