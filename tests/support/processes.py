"""Child processes that run this checkout, and that end with the test that started them."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = "import sys; from pricing.cli import main; sys.exit(main())"
# A shell may have started the tests with SIGINT ignored, and children would inherit that.
ENABLE_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
TIMEOUT_SECONDS = 120
"""Generous, because no test measures speed."""


@contextmanager
def start_python(*arguments, cwd=None, **environment):
    """Yield a running interpreter, as the leader of a new process group."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(v) for k, v in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
