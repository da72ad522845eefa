"""The speed of `pricing recommend` and `pricing fit`, in one process and thread.

Command rows time the whole process, from a CSV file to the sheet. Their baseline is pandas
`groupby` with one statsmodels regression for each series. The orange juice row times `pricing.fit`
on a DataFrame, with validation and the backtest, against the training alone of the LightGBM model
that the forecast benchmark scores. It needs ../shared/data.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import pricing
from benchmarks.measure import Row, build_speedup_row, format_duration, time_best_of
from benchmarks.suites.demand_model import ORANGE_JUICE
from pricing.sales.synthetic import generate_history

COMMAND = ["-c", "import sys, pricing.cli; sys.exit(pricing.cli.main())"]
# A child's peak memory starts from its parent's, so a small process stands between them.
MEMORY_WRAPPER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_commands(Path(directory))
    if ORANGE_JUICE.exists():
        yield measure_orange_juice()
    yield from measure_functions()


def measure_commands(directory: Path) -> Iterator[Row]:
    sales, sheet = directory / "sales.csv", directory / "prices.csv"
    command = [*COMMAND, "recommend", sales, "--out", sheet, "--jobs", "1"]
    for series_count in (100, 10_000):
        generate_history(series_count).drop(columns="source").to_csv(sales, index=False)
        seconds, gigabytes = min(run_process(command) for _ in range(2))
        work = f"Fit and recommend, {series_count:,} series of 104 weeks"
        if series_count == 100:
            yield Row(work, f"{format_duration(seconds)}, {gigabytes:.2f} GB")
            continue
        baseline_seconds, _ = run_process(["-m", "benchmarks.weekly_baseline", sales, sheet])
        yield build_speedup_row(work, seconds, baseline_seconds, "statsmodels", 5)
        yield Row(
            f"{work}: peak memory", f"{gigabytes:.2f} GB", "", "", "under 1 GB", gigabytes < 1
        )


def measure_orange_juice() -> Row:
    from benchmarks.lightgbm_baseline import build_features, train_model

    sales = pd.read_csv(ORANGE_JUICE)
    features = build_features(sales, sales["week"].max())
    start = time.perf_counter()
    train_model(features, sales["units"])
    baseline_seconds = time.perf_counter() - start
    seconds = time_best_of(lambda: pricing.fit(sales, jobs=1), 2)
    return build_speedup_row(
        "One fit of the orange juice data", seconds, baseline_seconds, "LightGBM", 5
    )


def measure_functions() -> Iterator[Row]:
    history, rng = generate_history(1000, seed=12), np.random.default_rng(12)
    covariates = pd.DataFrame(rng.normal(size=(len(history), 20))).add_prefix("x")
    cases = {
        "1 series of 104 weeks": (generate_history(1), {}),
        "1,000 series of 104 weeks": (history, {}),
        "the same, in groups of 10": (history.assign(category=history.index % 100), {}),
        "the same, with stock-outs": (
            history.assign(stock=150, units=history["units"].clip(upper=150)),
            {},
        ),
        "the same, with 20 covariates": (
            history.join(covariates),
            {"covariates": list(covariates)},
        ),
    }
    for work, (table, options) in cases.items():
        seconds = time_best_of(lambda t=table, o=options: pricing.recommend(t, jobs=1, **o), 1)
        yield Row(f"`recommend` from Python: {work}", format_duration(seconds))


def run_process(arguments: list[str | Path]) -> tuple[float, float]:
    """Return the seconds that a Python process takes, and its peak memory in GB."""
    command = [sys.executable, "-c", MEMORY_WRAPPER, sys.executable, *map(os.fspath, arguments)]
    start = time.perf_counter()
    peak = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return time.perf_counter() - start, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
