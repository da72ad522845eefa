"""Start-up, cores, memory and Ctrl-C, each timed on the whole `pricing` process; reports and saved
state, timed from Python.

The long job takes the quicker of two turns on each number of cores. On a busy host, a single turn
can fall well short of the target.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import Job, Row, format_duration, time_best_of, time_interleaved
from pricing import Pricer, simulate, write_report

PRICING = [sys.executable, "-c", "import sys; from pricing.cli import main; sys.exit(main())"]
SHORT_SIMULATION_COMMAND = "simulate price-range --rounds 500 --runs 10"
SINGLE_POLICY_COMMAND = "simulate price-range --policy lints"
LONG_JOB_SECONDS = 25


def measure_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        yield from _measure_startup(directory)
        yield _measure_two_cores()
        yield _measure_memory()
        yield from _measure_interrupts(directory)
        yield from _measure_reports(directory)
        yield from _measure_saved_state(Path(directory, "state.json"))


def _start_command(arguments: str, **environment: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*PRICING, *arguments.split()],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    )


def _time_command(arguments: str, **environment: str) -> float:
    start_time = time.perf_counter()
    if _start_command(arguments, **environment).wait():
        raise RuntimeError(f"pricing {arguments} failed.")
    return time.perf_counter() - start_time


def _build_limit_row(work: str, elapsed: float, limit: float) -> Row:
    return Row(work, format_duration(elapsed), "", "", f"under {limit:g} s", elapsed < limit)


def _measure_startup(directory: str) -> Iterator[Row]:
    numpy = time_best_of(
        lambda: subprocess.run([sys.executable, "-c", "import numpy"], check=True), 9
    )
    ours = time_best_of(lambda: _time_command("--help"), 9)
    baseline, ratio = f"`import numpy` {format_duration(numpy)}", ours / numpy
    yield Row(
        "`pricing --help`", format_duration(ours), baseline, f"{ratio:.1f}x", "under 2x", ratio < 2
    )
    cache = {"NUMBA_CACHE_DIR": f"{directory}/cache"}
    yield _build_limit_row(
        "The first simulation of five policies, which compiles",
        _time_command(SHORT_SIMULATION_COMMAND, **cache),
        30,
    )
    yield _build_limit_row("The second", _time_command(SHORT_SIMULATION_COMMAND, **cache), 3)
    yield _build_limit_row(
        "A small simulation, warm", time_best_of(lambda: _time_command(SHORT_SIMULATION_COMMAND)), 3
    )
    yield Row(
        "The same, with its report",
        format_duration(
            time_best_of(lambda: _time_command(f"{SHORT_SIMULATION_COMMAND} --out {directory}"))
        ),
    )


def _measure_two_cores() -> Row:
    seconds_per_run = (
        time_best_of(lambda: simulate("price-range", ["lints"], rounds=100_000, runs=4, jobs=1)) / 4
    )
    run_count = round(LONG_JOB_SECONDS / seconds_per_run)
    job = f"{SINGLE_POLICY_COMMAND} --rounds 100000 --runs {run_count}"
    one, two = time_interleaved(
        *(Job(partial(_time_command, f"{job} --jobs {jobs}")) for jobs in (1, 2)), turns=2
    )
    baseline, ratio = f"one core {format_duration(one)}", one / two
    return Row(
        "A long job on two cores",
        format_duration(two),
        baseline,
        f"{ratio:.2f}x",
        "1.7x",
        ratio >= 1.7,
    )


def _measure_memory() -> Row:
    def measure_peak_megabytes(rounds: int, runs: int) -> float:
        # The child reports it: what `wait4` gives may be the parent's, from before the exec.
        program = (
            f"import pricing; pricing.simulate('price-range', ['lints'], rounds={rounds}, "
            f"runs={runs}, jobs=1); print(open('/proc/self/status').read())"
        )
        status = subprocess.check_output([sys.executable, "-c", program], text=True)
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    small, large = measure_peak_megabytes(20_000, 10), measure_peak_megabytes(200_000, 100)
    return Row(
        "Peak memory at 10x the rounds and 10x the runs",
        f"{large:.0f} MB",
        f"{small:.0f} MB",
        f"{large / small:.2f}x",
        "under 1.1x",
        large < 1.1 * small,
    )


def _measure_interrupts(directory: str) -> Iterator[Row]:
    cases = {
        "while compiling": ("--jobs 1", {"NUMBA_CACHE_DIR": f"{directory}/another cache"}),
        "in a compiled loop": ("--jobs 1", {}),
        "on two cores": ("--jobs 2", {}),
    }
    for name, (jobs, environment) in cases.items():
        process = _start_command(f"{SINGLE_POLICY_COMMAND} --rounds {10**10} {jobs}", **environment)
        time.sleep(4)
        start_time = time.perf_counter()
        process.send_signal(signal.SIGINT)
        if process.wait() != 130:
            raise RuntimeError(f"The command failed {name}.")
        yield _build_limit_row(f"Ctrl-C {name}", time.perf_counter() - start_time, 2)


def _measure_reports(directory: str) -> Iterator[Row]:
    for rounds, runs in ((100, 10), (10_000, 10), (20, 5000)):
        results = simulate("price-range", rounds=rounds, runs=runs, jobs=1)
        elapsed = time_best_of(partial(write_report, results, directory), 2)
        yield Row(
            f"Writing a report: 5 policies, {runs:,} runs of {rounds:,}", format_duration(elapsed)
        )


def _measure_saved_state(path: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for count in (0, 20, 200):
        pricer, prices = Pricer(2, 12, count), rng.uniform(2, 12, 1000)
        pricer.observe(prices, rng.normal(100 - 8 * prices, 10), rng.random((1000, count)))
        saving, loading = (
            time_best_of(partial(pricer.save, path)),
            time_best_of(partial(Pricer.load, path)),
        )
        yield Row(
            f"Save, then load: {count} covariates, {path.stat().st_size / 1e3:,.0f} kB",
            f"{format_duration(saving)}, {format_duration(loading)}",
        )
