"""Writes the API reference from the docstrings, and fills the result tables from the files in `results`.

    python docs/build.py [WORKDIR ...]

Each work folder's figures first replace its file in `results`. A table is filled if this comment stands above it:

    <!-- results: FILE KEY KEY ... | FORMAT [| rows: a, b] [| columns: c, d] -->

In the path, `{row}` and `{column}` stand for a cell's labels, or for their part in backticks, or for the keys given. A
list is indexed by its budget or confidence, or by `last`, and is averaged if the path ends at it. `%` means percent.
Text is copied as it is.
"""

import importlib
import inspect
import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

DOCS = Path(__file__).parent
MODULES = ("rafa_jax", "rafa_jax.methods", "rafa_jax.training", "rafa_jax.datasets", "rafa_jax.report")
_TABLE = re.compile(r"(<!-- results: (.*) -->\n)((?:\|.*\n)+)")
_BULKY = re.compile(r"_interval|_by_step|anytime_error|node_shares|^groups$|^auroc_(likelihood|doubt)")
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?: +.*\n?)+)", re.M)


def _trimmed(value: Any) -> Any:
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


def _filled(match: re.Match[str]) -> str:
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


def _markdown(doc: str) -> str:
    def items(section: re.Match[str]) -> str:
        entries = re.split(r"\n(?=  \S)", section[2].rstrip())
        return "".join(f"- {re.sub(r'^([A-Za-z_]+):', _code, ' '.join(entry.split()))}\n" for entry in entries)

    text, prompt, example = inspect.cleandoc(doc).partition(">>> ")
    return _SECTION.sub(items, text).strip() + (f"\n\n```pycon\n{prompt}{example}\n```" if prompt else "")


def _code(name: re.Match[str]) -> str:
    return f"`{name[1]}`:"


def _signature(name: str, item: Any) -> str:
    """The names and plain defaults. The docstring gives the types and shapes."""
    if not (inspect.isfunction(item) or hasattr(item, "__dataclass_fields__")) or name in ("Case", "Result"):
        return name
    parts = []
    for parameter in inspect.signature(item).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        plain = isinstance(parameter.default, bool | int | float | str | tuple | None)
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}" if plain else "=..."
        parts += [] if parameter.name in ("self", "cls") or parameter.name[0] == "_" else [parameter.name + default]
    return f"{name}({', '.join(parts)})"


def documented() -> dict[str, dict[str, Any]]:
    """For each public module, its classes and functions, and their documented members."""
    found: dict[str, dict[str, Any]] = {}
    seen: list[Any] = []
    for module in map(importlib.import_module, MODULES):
        items = found[module.__name__] = {}
        for name in module.__all__:
            item = getattr(module, name)
            if (inspect.isclass(item) or inspect.isfunction(item)) and item not in seen:
                seen.append(item)
                items[name] = item
                for key, member in vars(item).items() if inspect.isclass(item) else ():
                    member = getattr(member, "__func__", getattr(member, "func", member))
                    own = (inspect.isfunction(member) and member.__name__ == key) or isinstance(member, property)
                    if own and member.__doc__ and key[0] != "_" and key != "replace":
                        is_method = inspect.isfunction(vars(item)[key]) or isinstance(vars(item)[key], classmethod)
                        items[f"{name}.{key}"] = member if is_method else property(doc=member.__doc__)
    return found


def _reference() -> str:
    parts = [
        "# API reference\n\n`docs/build.py` writes this page from the docstrings, and the tests run its examples. In "
        "those, `rafa` is `rafa_jax`,\n`x` and `y` are scikit-learn's iris rows and labels, and `model` is "
        '`rafa.fit(x, y, budget=2, method="lspi")`.\nThe [glossary](glossary.md) explains the terms.'
    ]
    for module, items in documented().items():
        parts.append(f"## `{module}`\n\n{sys.modules[module].__doc__}")
        for name, item in items.items():
            private = [b for b in getattr(item, "__mro__", ())[1:] if _is_private(b) and "Attributes:" in b.__doc__]
            inherited = [_markdown(base.__doc__[base.__doc__.index("    Attributes:") - 1 :]) for base in private]
            call = f"```text\n{signature}\n```\n\n" if (signature := _signature(name, item)) != name else ""
            level = "####" if "." in name else "###"
            parts.append("\n\n".join([f"{level} `{name}`", call + _markdown(item.__doc__), *inherited]))
    return "\n\n".join(parts) + "\n"


def _is_private(cls: type) -> bool:
    public = any(cls is getattr(sys.modules[module], cls.__name__, None) for module in MODULES)
    return cls.__module__.startswith("rafa_jax") and not public


def pages() -> dict[Path, str]:
    """What each page should hold."""
    filled = {path: _TABLE.sub(_filled, path.read_text(encoding="utf-8")) for path in DOCS.glob("*.md")}
    return filled | {DOCS / "api.md": _reference()}


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        record(Path(folder))
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
