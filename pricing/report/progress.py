"""Progress on standard error, which leaves standard output to the results."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

STARTUP_MESSAGE = "Starting (the first use of a feature compiles it)"


class _CallbackHandler(logging.Handler):
    def __init__(self, callback: Callable[[str], None]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        self._callback(record.getMessage())


@contextmanager
def show_progress() -> Iterator[Callable[[int, int], None]]:
    """On a terminal, show the latest message that the library logged at level INFO.

    Yields:
        A function to call with the completed and the total number of tasks.
    """
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, SpinnerColumn

    console, logger = Console(file=sys.stderr), logging.getLogger("pricing")
    columns = (SpinnerColumn(), *Progress.get_default_columns())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task(STARTUP_MESSAGE, total=None)
    handler = _CallbackHandler(lambda message: bar.update(task, description=escape(message)))
    with bar, ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        yield lambda done, total: bar.update(
            task, completed=done, total=total, description="Running"
        )
