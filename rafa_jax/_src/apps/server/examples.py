"""Rows that a model accepts, made up from its schema."""

from typing import Any

from rafa_jax._src.model.model import Model

_FAR_WIDTHS = 1000


def usual_row(model: Model) -> dict[str, Any]:
    return {str(column["name"]): _usual(column) for column in _columns(model)}


def absurd_row(model: Model) -> dict[str, Any]:
    """One that should raise the alarm."""
    return {str(column["name"]): _absurd(column) for column in _columns(model)}


def _columns(model: Model) -> list[Any]:
    return [column for feature in model.schema.values() for column in feature["columns"]]


def _usual(column: dict[str, Any]) -> Any:
    if column["kind"] == "category":
        return next(iter(column["categories"]), None)
    low, high = column["usual"]
    return 0 if column["kind"] == "flag" else float(f"{low / 2 + high / 2:.12g}")


def _absurd(column: dict[str, Any]) -> Any:
    if column["kind"] == "category":
        return "unheard of"
    low, high = column["usual"]
    return min(high + _FAR_WIDTHS * (high - low or abs(high) or 1), 1e300)
