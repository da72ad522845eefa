"""The whole `pricing recommend` process, from a directory of Parquet files to a Parquet sheet.

The chain has 100 stores, 104 weeks and groups of 10 products, with promotions. Each file holds 4
weeks of all stores, so every row has to be shuffled to its group's partition. Memory is the
peak proportional set size of all processes together, sampled once a second. Each job runs
once. The suite needs about 20 GB in the temporary directory.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.measure import Row, build_speedup_row, format_duration
from tests.support.processes import COMMAND

STORE_COUNT, WEEK_COUNT, WEEKS_PER_FILE, GROUP_SIZE = 100, 104, 4, 10
SMALL_PRODUCT_COUNT, LARGE_PRODUCT_COUNT = 962, 9620


def measure_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        small = write_chain(Path(directory, "small"), SMALL_PRODUCT_COUNT)
        small_seconds, small_bytes = run_recommend(small, jobs=2)
        yield Row("10 million rows, two cores", _format_usage(small_seconds, small_bytes))
        large = write_chain(Path(directory, "large"), LARGE_PRODUCT_COUNT)
        seconds, peak_bytes = run_recommend(large, jobs=2)
        usage = _format_usage(seconds, peak_bytes)
        yield Row("100 million rows, two cores", usage, "", "", "under 4 GB", peak_bytes < 4e9)
        ratio, baseline = seconds / small_seconds, format_duration(small_seconds)
        yield Row(
            "Time for 10 times the rows",
            format_duration(seconds),
            baseline,
            f"{ratio:.1f}x",
            "at most 10x",
            ratio <= 10,
        )
        serial_seconds = run_recommend(small, jobs=1)[0]
        work = "Two cores, 10 million rows"
        yield build_speedup_row(work, small_seconds, serial_seconds, "one core", 1.7)


def write_chain(directory: Path, product_count: int) -> Path:
    """Write Poisson sales with constant-elasticity demand, and return `directory`."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    products, stores = np.divmod(np.arange(product_count * STORE_COUNT), STORE_COUNT)
    list_prices = rng.uniform(2, 12, product_count)[products]
    elasticities = rng.normal(-2.6, 0.4, product_count)[products]
    base_units = rng.lognormal(3, 0.7, len(products))
    labels = {
        name: pd.Categorical.from_codes(codes, [f"{name} {i}" for i in range(codes.max() + 1)])
        for name, codes in {
            "product": products,
            "store": stores,
            "category": products // GROUP_SIZE,
        }.items()
    }
    log_changes, weeks = np.zeros(len(products)), []
    for week in range(WEEK_COUNT):
        is_repriced = rng.random(len(products)) < 0.08
        log_changes[is_repriced] = rng.normal(0, 0.05, is_repriced.sum())
        is_promoted = (rng.random(product_count) < 0.1)[products]
        prices = (list_prices * np.exp(log_changes) * (1 - 0.2 * is_promoted)).round(2)
        means = base_units * (prices / list_prices) ** elasticities * (1 + 0.3 * is_promoted)
        columns = {
            "date": pd.Timestamp("2024-01-01") + pd.Timedelta(weeks=week),
            "price": prices,
            "units": rng.poisson(means * rng.lognormal(0, 0.2, len(products))),
            "cost": (0.6 * list_prices).round(2),
            "promo": is_promoted,
        }
        weeks.append(pd.DataFrame(labels | columns))
        if len(weeks) == WEEKS_PER_FILE:
            pd.concat(weeks).to_parquet(directory / f"{week:03}.parquet", index=False)
            weeks.clear()
    return directory


def run_recommend(history: Path, jobs: int) -> tuple[float, int]:
    """Return the seconds that the command takes, and its peak memory in bytes."""
    arguments = ["recommend", history, "--jobs", jobs, "--out", history.with_suffix(".parquet")]
    start_time, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-c", COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    while process.returncode is None:
        with suppress(psutil.Error):
            members = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_full_info().pss for member in members))
        with suppress(psutil.TimeoutExpired):
            process.wait(1)
    if process.returncode:
        raise RuntimeError(f"pricing recommend {history} failed.")
    return time.perf_counter() - start_time, peak_bytes


def _format_usage(seconds: float, peak_bytes: int) -> str:
    return f"{format_duration(seconds)}, {peak_bytes / 1e9:.2f} GB"
