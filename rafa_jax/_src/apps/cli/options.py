"""From the text of a command's options to their values."""

import argparse
import math
from typing import Any

from rafa_jax._src.data.tables.numerals import read_cells, read_number, unreadable
from rafa_jax._src.support.errors import InputError, notice


def number(text: str) -> float:
    value = read_number(text)
    if read_cells([text]).two_way.any():
        if math.isinf(value):
            raise argparse.ArgumentTypeError(unreadable(text))
        notice(f"Took {text} for {value:g}; write thousands with no separator.")
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number")
    return value


def number_or_file(text: str) -> float | str:
    return number(text) if math.isfinite(read_cells([text]).values.item()) else text


def blanks(text: str) -> list[str]:
    """`ND,pending` is two blanks, and `-99,9` is one."""
    return [text] if math.isfinite(read_number(text)) else [text, *text.split(",")]


def floors(items: list[str]) -> dict[str, float]:
    """From `CLASS=RECALL`. A class's own name may hold an equals sign."""
    found = {}
    for item in items:
        label, sign, recall = item.rpartition("=")
        if not sign or not math.isfinite(read_number(recall)) or label in found:
            raise InputError(f"--sensitivity has {item!r}; write CLASS=RECALL once for each class, like ill=0.95.")
        found[label] = read_number(recall)
    return found


def given_rules(options: argparse.Namespace) -> dict[str, Any]:
    return {
        name: value
        for name in ("budget", "error_cost", "confidence", "tolerance")
        if (value := getattr(options, name)) is not None
    }
