"""A real Dask scheduler and its workers, on the loopback interface."""

import json
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.processes import start_python, wait_until

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def start_cluster(directory, size):
    """Yield the address of a real scheduler, its process, and those of its workers."""
    distributed, file = pytest.importorskip("distributed"), directory / "scheduler.json"
    with ExitStack() as stack:

        def start_process(role, *options):
            command = ("-m", f"distributed.cli.dask_{role}", *LOOPBACK, "--scheduler-file", file)
            return stack.enter_context(start_python(*command, *options, cwd=directory))

        scheduler = start_process("scheduler", "--port", 0)
        processes = [start_process("worker", "--nthreads", 1, "--no-nanny") for _ in range(size)]
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == size)
        yield address, scheduler, processes
