"""A self-contained HTML page. Every piece of text is escaped."""

import html
import io
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from rafa_jax._src.support import outputs

_STYLE = """
body{font:16px/1.5 system-ui,sans-serif;color:#1c2430;max-width:62rem;margin:2rem auto;padding:0 1rem}
h2{margin-top:2.2rem}svg{max-width:100%;height:auto;overflow:visible}figure{margin:1rem 0}
figcaption,.note{color:#55606e;font-size:.9rem}
div{overflow-x:auto;margin:1rem 0}table{border-collapse:collapse;font-variant-numeric:tabular-nums}
th,td{padding:.25rem .8rem;text-align:right;border-bottom:1px solid #dde2e8}
th:first-child,td:first-child{text-align:left}
@media print{body{font-size:12px;margin:0}h2{break-after:avoid}figure,table{break-inside:avoid}}
"""
_SVG: Any = {"svg.fonttype": "none", "svg.image_inline": True, "svg.hashsalt": "rafa_jax"}
# How the pages of every release begin. One that begins otherwise is a user's own.
_BEGINNING = re.compile(
    rb'<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    rb"<title>[^<]*</title><style>\s*body\{font:16px/1\.5 system-ui,sans-serif;color:#1c2430;"
)
REPORT = outputs.Kind("an earlier report", lambda file: _BEGINNING.match(file.read(2**16)) is not None)
Rows = Sequence[Sequence[object]]


def heading(text: str) -> str:
    """A section's title."""
    return f"<h2>{html.escape(text)}</h2>"


def paragraph(text: str) -> str:
    """A paragraph of plain text."""
    return f"<p>{html.escape(text)}</p>"


def note(text: str) -> str:
    """A paragraph of small print."""
    return f'<p class="note">{html.escape(text)}</p>'


def table(rows: Rows) -> str:
    """The first row is the header."""

    def line(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return "<div><table>" + line(rows[0], "th") + "".join(line(row, "td") for row in rows[1:]) + "</table></div>"


def text_table(rows: Rows) -> str:
    """The same table for a terminal."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def figure(drawing: Figure, caption: str) -> str:
    """Inline SVG, whose text the browser draws: it has the reader's fonts, and Matplotlib's lack most scripts."""
    document = io.StringIO()
    with matplotlib.rc_context(_SVG), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        drawing.savefig(document, format="svg", dpi=110, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    element = document.getvalue().partition("<svg")[2]
    text = html.escape(caption)
    return f'<figure><svg role="img" aria-label="{text}"{element}<figcaption>{text}</figcaption></figure>'


def page(title: str, parts: Iterable[str]) -> str:
    """The whole page, from the parts that the other functions return."""
    title = html.escape(title)
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta name="viewport" content="width=device-width"><title>{title}</title><style>{_STYLE}</style></head>'
        f"<body><h1>{title}</h1>\n" + "\n".join(parts) + "\n</body></html>\n"
    )
