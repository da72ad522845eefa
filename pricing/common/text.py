"""Formatting of messages and of users' text for output."""

from collections.abc import Callable
from contextvars import ContextVar

PARAMETER_FORMATTER: ContextVar[Callable[[str], str]] = ContextVar("formatter", default=str)
"""How the calling interface spells the parameters that a message names in backticks."""


def format_parameters(message: str) -> str:
    """Return `message` with its parameters spelled as the calling interface spells them."""
    return PARAMETER_FORMATTER.get()(message)


def escape_control_characters(text: str) -> str:
    """Replace control characters by their escape sequences, which a terminal does not interpret."""
    return "".join(c if c.isprintable() or c == "\xa0" else ascii(c)[1:-1] for c in text)
