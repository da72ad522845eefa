"""Timing, and the rows in which every benchmark reports."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """One measurement. `met` is None where there is no target."""

    work: str
    ours: str
    baseline: str = ""
    result: str = ""
    target: str = ""
    met: bool | None = None


class Job(NamedTuple):
    """A call that does `count` units of work, such as rounds."""

    call: Callable[[], object]
    count: int = 1


def time_interleaved(*jobs: Job, turns: int = 7) -> list[float]:
    """Return each job's minimum seconds per unit of work, after one warm-up call.

    The calls are interleaved, so that a change in machine load affects every job.
    """
    times = [[_time_call(job.call) / job.count for job in jobs] for _ in range(1 + turns)]
    return [min(samples[1:]) for samples in zip(*times, strict=True)]


def time_best_of(work: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum duration of `work` in seconds, after one warm-up call."""
    return time_interleaved(Job(work), turns=repeats)[0]


def build_speedup_row(
    work: str, ours: float, baseline: float, against: str, target: float | None
) -> Row:
    """Return a row that compares two times, in seconds for the same work."""
    ratio = baseline / ours
    target_text, met = ("", None) if target is None else (f"{target:g}x", ratio >= target)
    return Row(
        work,
        format_duration(ours),
        f"{against} {format_duration(baseline)}",
        f"{ratio:.1f}x",
        target_text,
        met,
    )


def format_duration(elapsed: float) -> str:
    """Format seconds with three significant digits and a suitable unit."""
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if elapsed >= size:
            return f"{elapsed / size:.3g} {unit}"
    return f"{elapsed / 1e-9:.3g} ns"


def _time_call(work: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    work()
    return time.perf_counter() - start_time
