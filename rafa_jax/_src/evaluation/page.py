"""Self-contained HTML pages, from Jinja2 templates that escape every piece of text."""

import io
import re
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from rafa_jax._src.support import outputs

TEMPLATES = Path(__file__).with_name("templates")
# How the pages of every release begin. One that begins otherwise is a user's own.
_BEGINNING = re.compile(
    rb'<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    rb"\s*<title>[^<]*</title><style>\s*body\{font:16px/1\.5 system-ui,sans-serif;color:#1c2430;"
)
REPORT = outputs.Kind("an earlier report", lambda file: _BEGINNING.match(file.read(2**16)) is not None)
_SHEET_LETTERS = 92
_LONGEST_WORD = 30  # A longer one is broken.
Table = Sequence[Sequence[object]]  # The first row is the header.


def render(title: str, template: Path = TEMPLATES / "page.html", **context: object) -> str:
    """`template` extends `page.html`, and may import the macros of `parts.html`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"svg": _svg, "shown": format, "fitting_a_sheet": _fitting_a_sheet}
    environment.tests["too_long"] = lambda cell: _longest_word(cell) > _LONGEST_WORD
    return environment.get_template(template.name).render(title=title, **context)


def text_table(rows: Table) -> str:
    """A table for a terminal."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def _longest_word(cell: object) -> int:
    """A range counts as one word, and a letter of East Asia as two."""
    words = str(cell).replace(" to ", "_to_").split()
    return max((sum(1 + (unicodedata.east_asian_width(letter) == "W") for letter in word) for word in words), default=0)


def _fitting_a_sheet(rows: Table) -> list[Table]:
    """A table that is too wide to print as several, each with the first column. A column needs its longest word."""
    first, *widths = (min(max(map(_longest_word, column)), _LONGEST_WORD) + 2 for column in zip(*rows, strict=True))
    parts: list[list[int]] = [[]]
    for column, width in enumerate(widths):
        if first + sum(widths[i] for i in parts[-1]) + width > _SHEET_LETTERS:
            parts.append([])
        parts[-1].append(column)
    return [[[row[0], *(row[1 + i] for i in part)] for row in rows] for part in parts]


def _svg(drawing: Figure) -> str:
    """What follows `<svg`. The browser draws its text, since Matplotlib's fonts lack most scripts."""
    document = io.StringIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.image_inline": True, "svg.hashsalt": "rafa_jax"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        drawing.savefig(document, format="svg", dpi=110, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return document.getvalue().partition("<svg")[2]
