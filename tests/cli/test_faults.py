"""Fault injection: signals, a killed process, a full disk, threads and memory exhaustion."""

import errno
import os
import select
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pricing import Pricer, simulate
from pricing.common.files import write_files
from tests.support.processes import (
    COMMAND,
    ENABLE_SIGINT,
    TIMEOUT_SECONDS,
    start_python,
    wait_until,
)

resource = pytest.importorskip("resource", reason="these faults are injected with POSIX signals")

LONG_JOB = ["simulate", "price-range", "--policy", "lints", "--rounds", 10**10, "--out", "out"]
PRINT_WHEN_RUNNING = """
from pricing.simulation.environments.product.run import ProductRun
simulate = ProductRun.simulate_rounds
ProductRun.simulate_rounds = lambda *a: (simulate(*a), a[1] or print("ready", flush=True))[0]
"""


def assert_stops(process, directory, number=signal.SIGINT):
    """Signal the process group, as a terminal does. The pipes close when all of it has exited."""
    os.killpg(process.pid, number)
    assert process.communicate(timeout=TIMEOUT_SECONDS) == ("", "Stopped.\n")
    assert process.returncode == 130
    assert not [path for path in directory.rglob("*") if path.is_file()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_compiled_loop_can_be_stopped(tmp_path, number):
    program = ENABLE_SIGINT + PRINT_WHEN_RUNNING + COMMAND
    simulate("price-range", ["lints"], rounds=2, runs=1)
    with start_python("-c", program, *LONG_JOB, "--jobs", 1, cwd=tmp_path) as process:
        assert process.stdout.readline() == "ready\n"
        assert_stops(process, tmp_path, number)


def test_a_kernel_that_never_returns_can_be_stopped(tmp_path):
    program = """
import pricing.cli.scenarios, threading, os
from solvers.jit import jit_nogil
def loop_forever(x):
    while x != 0.5:
        x = x * x
    return x
loop_forever = jit_nogil(loop_forever)
loop_forever(0.5)
def run(options):
    threading.Timer(0.2, os.write, (1, b"ready\\n")).start()
    loop_forever(0.0)
pricing.cli.scenarios.run_command = run
"""
    with start_python(
        "-c", ENABLE_SIGINT + program + COMMAND, "scenarios", cwd=tmp_path
    ) as process:
        assert select.select([process.stdout], [], [], TIMEOUT_SECONDS)[0]
        assert process.stdout.readline() == "ready\n"
        assert_stops(process, tmp_path)


def test_the_first_compilation_can_be_stopped(tmp_path_factory):
    directory, cache = map(tmp_path_factory.mktemp, ("work", "cache"))
    with start_python(
        "-c", ENABLE_SIGINT + COMMAND, *LONG_JOB, cwd=directory, NUMBA_CACHE_DIR=cache
    ) as process:
        wait_until(lambda: any(cache.rglob("*.kernel")))
        assert_stops(process, directory)


def test_workers_stop_without_tracebacks_during_startup(tmp_path):
    psutil = pytest.importorskip("psutil")
    # On a busy machine, starting them may outlast the usual deadline.
    extend_grace_period = "from pricing.cli import signals; signals.GRACE_PERIOD_SECONDS = 10\n"
    with start_python(
        "-c", ENABLE_SIGINT + extend_grace_period + COMMAND, *LONG_JOB, "--jobs", 2, cwd=tmp_path
    ) as process:
        # Two of them track resources, and two are workers.
        wait_until(lambda: len(psutil.Process(process.pid).children()) >= 4)
        assert_stops(process, tmp_path)


@pytest.mark.parametrize("handler_body", ["pass", "raise ImportError"])
def test_a_library_cannot_suppress_sigint_or_leave_a_partial_file(tmp_path, handler_body):
    program = f"""
import time, pricing.cli.scenarios
from pricing.common.files import open_atomic_path
def suppress_interrupts(options):
    with open_atomic_path("out.csv") as temporary_path:
        temporary_path.write_text("half")
        pending = "ready\\n"
        while True:
            try:
                pending, message = "", pending
                print(message, end="", flush=True)
                time.sleep(1000)
            except KeyboardInterrupt:
                {handler_body}
pricing.cli.scenarios.run_command = suppress_interrupts
"""
    with start_python(
        "-c", ENABLE_SIGINT + program + COMMAND, "scenarios", cwd=tmp_path
    ) as process:
        assert process.stdout.readline() == "ready\n"
        assert_stops(process, tmp_path)


@pytest.fixture
def state(tmp_path):
    pricer = Pricer(2, 12, seed=0, policy="lints")
    pricer.observe([5, 7], [60, 44])
    pricer.save(tmp_path / "state.json")
    return tmp_path / "state.json"


def test_a_process_killed_while_saving_leaves_the_previous_file(state):
    before = state.read_bytes()
    program = """
import resource, signal, pricing
pricer = pricing.Pricer.load("state.json")
pricer.observe(9, 30)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
pricer.save("state.json")
"""
    with start_python("-B", "-c", program, cwd=state.parent) as process:
        assert process.wait(TIMEOUT_SECONDS) == -signal.SIGXFSZ
    assert sorted(path.stat().st_size for path in state.parent.iterdir()) == [300, len(before)]
    assert state.read_bytes() == before


def test_a_full_disk_leaves_the_previous_file(state):
    pricer, before = Pricer.load(state), state.read_bytes()
    pricer.observe(9, 30)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        with pytest.raises(OSError, match=r"state\.json'"):
            pricer.save(state)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in state.parent.iterdir()] == [before]


@pytest.mark.parametrize("failing_name", ["summary.csv", "regret.csv"])
def test_a_disk_that_fills_on_flushing_changes_no_file_of_a_set(
    tmp_path, monkeypatch, failing_name
):
    paths = [tmp_path / "summary.csv", tmp_path / "regret.csv"]
    write_files(dict.fromkeys(paths, "old"))

    def fail_fsync(descriptor):
        if os.read(descriptor, 99).decode() == failing_name:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(OSError, match=failing_name):
        write_files({path: path.name for path in paths})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]


def test_a_shared_pricer_loses_no_observation_and_no_draw(tmp_path):
    shared = Pricer(2, 12, seed=0, policy="lints", half_life=np.inf)
    prices = np.random.default_rng(0).uniform(2, 12, (8, 400))

    def observe_sales(row):
        for index, part in enumerate(row.reshape(-1, 4)):
            shared.observe(float(part[0]), float(100 - 8 * part[0]))
            shared.observe(part[1:], 100 - 8 * part[1:])
            if index % 50 == 0:
                shared.save(tmp_path / "state.json")
                Pricer.load(tmp_path / "state.json")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(observe_sales, prices))
            assert shared.estimates().observations == prices.size
            assert shared.estimates().slope.value == pytest.approx(-8, rel=1e-3)
            shared.save(tmp_path / "state.json")
            chosen = list(pool.map(lambda _: shared.choose(), range(3000)))
    finally:
        sys.setswitchinterval(interval)
    single = Pricer.load(tmp_path / "state.json")
    assert sorted(chosen) == sorted(single.choose(count=3000))


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({"rounds": 10**11}, "10,000,000,000"),
        ({"runs": 10**7}, "1,000,000"),
        ({"runs": 10**6, "policies": [{"name": "oful", "radius": i} for i in range(64)]}, "4 GB"),
        ({"products": [{"count": 10**9}]}, "100,000"),
        (
            {"products": [{"count": 9999}], "covariates": [{"name": str(i)} for i in range(999)]},
            "4 GB",
        ),
    ],
)
def test_a_scenario_that_is_too_large_is_refused_with_the_limit(changes, limit):
    market = {"price": {"low": 2, "high": 12}, "demand": {"intercept": 100, "slope": -8}}
    with pytest.raises(ValueError, match=limit):
        simulate(market | changes)


def test_running_out_of_memory_is_a_message(cli, monkeypatch):
    monkeypatch.setattr("pricing.cli.scenarios.run_command", lambda _: np.empty(2**58))
    status, _, message = cli("scenarios")
    assert status == 1 and "out of memory" in message
