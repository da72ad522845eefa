"""Rewrites the parameters that library messages name as the options of a command."""

import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from pricing.common.text import PARAMETER_FORMATTER, escape_control_characters, format_parameters

_PARAMETER = re.compile(r"`(\w+)(?:=([^`]*))?`")
_LEADING_PARAMETER = re.compile(r"^(\w+)(?= (?:must|is a share)\b)")


def format_options(message: str, parameters: Iterable[str]) -> str:
    """Rewrite `date_order="dmy"` in backticks as --date-order dmy, for each of `parameters`.

    A validation error that starts with a parameter's name is rewritten too.
    """
    options = {name: name.replace("_", "-") for name in parameters}

    def format_option(match: re.Match[str]) -> str:
        name, value = (*match.groups(), None)[:2]
        if name not in options:
            return match[0]
        if value in (None, "True", "False"):
            return f"--{'no-' * (value == 'False')}{options[name]}"
        return f"--{options[name]} " + re.sub(r'^"([\w.,+=-]+)"$', r"\1", value)

    return _LEADING_PARAMETER.sub(format_option, _PARAMETER.sub(format_option, message))


class _StandardErrorHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_error(record.getMessage())


def print_error(message: str) -> None:
    """Print a message on standard error, with its control characters escaped."""
    lines = map(escape_control_characters, format_parameters(message).split("\n"))
    print("pricing:", "\n".join(lines), file=sys.stderr)


@contextmanager
def use_option_names(parameters: Iterable[str]) -> Iterator[None]:
    """Within the block, output names options, and logged warnings go to standard error."""
    logger, handler = logging.getLogger("pricing"), _StandardErrorHandler(logging.WARNING)
    logger.addHandler(handler)
    token = PARAMETER_FORMATTER.set(partial(format_options, parameters=list(parameters)))
    try:
        yield
    finally:
        PARAMETER_FORMATTER.reset(token)
        logger.removeHandler(handler)
