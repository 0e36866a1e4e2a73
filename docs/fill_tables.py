"""Fills the result tables of the README and the manual from the files in `results`.

    python docs/fill_tables.py [WORKDIR ...]

Each work folder's figures first replace its file in `results`. A table is filled if this comment stands above it:

    <!-- results: FILE KEY KEY ... | FORMAT [| rows: a, b] [| columns: c, d] -->

In the path, `{row}` and `{column}` stand for a cell's labels, or for their part in backticks, or for the keys given. A
list is indexed by its budget or confidence, or by `last`, and is averaged if the path ends at it. `%` means percent.
Text is copied as it is.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np

DOCS = Path(__file__).parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
_TABLE = re.compile(r"(<!-- results: (.*) -->\n)((?:\|.*\n)+)")
_BULKY = re.compile(r"_interval|_by_step|anytime_error|node_shares|^groups$|^auroc_(likelihood|doubt)")


def _trimmed(value: object) -> object:
    if isinstance(value, dict):
        return {key: _trimmed(item) for key, item in value.items() if not _BULKY.search(key)}
    if isinstance(value, list):
        return list(map(_trimmed, value))
    return float(f"{value:.5g}") if isinstance(value, float) else value


def record(workdir: Path) -> None:
    identity = json.loads((workdir / "config.json").read_text(encoding="utf-8"))
    results = _trimmed(json.loads((workdir / "results.json").read_text(encoding="utf-8")))
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in results.items())
    (DOCS / "results" / f"{identity['experiment']}-{identity['config']}.json").write_text(f"{{\n{lines}\n}}\n")


def _figure(path: str, form: str) -> str:
    name, *keys = path.split()
    value = json.loads((DOCS / "results" / f"{name}.json").read_text(encoding="utf-8"))
    budgets: list[float] = []
    for key in keys:
        if isinstance(value, dict):
            budgets = value.get("budget", value.get("confidence", budgets))
            value = value.get(key)
        elif value is not None:
            value = value[-1 if key == "last" else budgets.index(float(key))]
    if value is None or isinstance(value, str):
        return value or ""
    return f"{100 * np.mean(value):.1f}" if form == "%" else format(np.mean(value), form)


def _filled_table(match: re.Match[str]) -> str:
    path, form, *options = match[2].split(" | ")
    header, rule, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in match[3].splitlines())
    labels = {"rows": [line[0] for line in body], "columns": header[1:]}
    keys = {axis: [[*re.findall("`(.*?)`", label), label][0] for label in each] for axis, each in labels.items()}
    keys |= {axis: given.split(", ") for axis, given in (option.split(": ") for option in options)}
    cells = [
        [label, *(_figure(path.format(row=row, column=column), form) for column in keys["columns"])]
        for label, row in zip(labels["rows"], keys["rows"], strict=True)
    ]
    return match[1] + "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *cells))


def filled(page: Path) -> str:
    """What the page should hold."""
    return _TABLE.sub(_filled_table, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        record(Path(folder))
    for page in PAGES:
        page.write_text(filled(page), encoding="utf-8")
