"""Prepares the docstrings for the reference: examples are shown as code, and a class with all of its fields."""

import re

import griffe

_ATTRIBUTES = re.compile(r"^Attributes:\n((?: +.*\n?)+)", re.M)
_EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.M)
_FIELD_MAKERS = ("static", "later")


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.is_module:
            obj.docstring = None  # The page introduces each group itself.
        elif obj.docstring:
            obj.docstring.value = _EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)


class Fields(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        classes = _classes(pkg)
        documented = {cls.path: _attributes(cls) for cls in classes}
        for cls in classes:
            family = [cls, *cls.mro()]
            if cls.docstring:
                _describe(cls.docstring, "".join(documented.get(each.path, "") for each in family))
            if any("PyTreeNode" in str(base) for each in family for base in each.bases):
                _declare_dataclass(cls)


def _classes(module: griffe.Module) -> list[griffe.Class]:
    own = [member for member in module.members.values() if not member.is_alias]
    inner = [cls for member in own if member.is_module for cls in _classes(member)]
    return [member for member in own if member.is_class] + inner


def _attributes(cls: griffe.Class) -> str:
    section = _ATTRIBUTES.search(cls.docstring.value if cls.docstring else "")
    return section[1].rstrip() + "\n" if section else ""


def _describe(docstring: griffe.Docstring, attributes: str) -> None:
    """Puts these attributes in place of the docstring's own, before its example."""
    if attributes:
        text, fence, example = _ATTRIBUTES.sub("", docstring.value).partition("```")
        docstring.value = f"{text.rstrip()}\n\nAttributes:\n{attributes}\n{fence}{example}"


def _declare_dataclass(cls: griffe.Class) -> None:
    """Flax makes a dataclass of each pytree node as it is defined. Griffe then writes its signature."""
    cls.decorators.append(griffe.Decorator(griffe.ExprName("dataclasses.dataclass"), lineno=None, endlineno=None))
    for field in cls.attributes.values():
        if isinstance(call := field.value, griffe.ExprCall) and str(call.function) in _FIELD_MAKERS:
            field.value = call.arguments[0] if call.arguments else None
