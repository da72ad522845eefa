"""Writes the API reference from the docstrings: `python -m docs.build_api`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pricing
import solvers

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

Every name that `pricing` and `solvers` export. `python -m docs.build_api` writes this page from
the docstrings. Both packages are typed, so an editor shows the types of the parameters.
"""
_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?: {4}.*\n?)+)", re.MULTILINE)


def format_reference() -> str:
    """Return the Markdown of the page."""
    parts = [INTRODUCTION]
    for package in (pricing, solvers):
        names = [
            name
            for name in sorted(package.__all__, key=str.casefold)
            if getattr(package, name).__module__.startswith(package.__name__)
        ]
        parts.append(f"## {package.__name__}\n")
        parts.append(
            ", ".join(f"[{name}](#{package.__name__}{name.lower()})" for name in names) + "\n"
        )
        for name in names:
            parts.append(f"### {package.__name__}.{name}\n")
            parts += _format_object(name, getattr(package, name))
    return "\n".join(parts)


def _format_object(name: str, value: Any) -> Iterator[str]:
    is_class = inspect.isclass(value)
    if not (is_class and issubclass(value, Exception)):
        yield f"```text\n{name}{_format_signature(value)}\n```\n"
    yield _format_docstring(value)
    for member_name, member in _list_public_members(value) if is_class else ():
        signature = "" if isinstance(member, property) else _format_signature(member)
        yield f"#### `{name}.{member_name}{signature}`\n"
        yield _format_docstring(member)


def _list_public_members(cls: type) -> Iterator[tuple[str, Any]]:
    """Yield the methods and properties of the classes that users call, but not of configuration."""
    if cls.__module__.startswith(("pricing.rules", "pricing.bandits.policies")) or hasattr(
        cls, "Compiled"
    ):
        return
    for name, member in inspect.getmembers(cls):
        function = member.fget if isinstance(member, property) else member
        is_ours = str(getattr(function, "__module__", "")).startswith(("pricing", "solvers"))
        if not name.startswith("_") and inspect.isroutine(function) and is_ours:
            yield name, member


def _format_signature(function: Any) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _format_docstring(value: Any) -> str:
    """Convert the sections of a Google-style docstring to Markdown lists."""

    def format_section(match: re.Match[str]) -> str:
        title, body = match[1], inspect.cleandoc("\n" + match[2])
        if title in ("Returns", "Yields"):
            return f"**{title}:** {body}\n"
        entries = re.sub(
            r"^([\w*, ]+): ", r"- `\1`: ", re.sub(r"\n +", " ", body), flags=re.MULTILINE
        )
        return f"**{title}:**\n\n{entries}\n"

    docstring = inspect.getdoc(value)
    if not docstring:
        raise ValueError(f"{value} has no docstring.")
    return _SECTION.sub(format_section, docstring).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(format_reference(), encoding="utf-8")
