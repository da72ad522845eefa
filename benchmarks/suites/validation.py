"""The cost of validating a sales file, on generated weekly totals in a DataFrame.

Validation is the time that `read_history` saves with every optional check off, plus the time of
the checks that cannot be turned off (row structure, and the statistics and plan of the file). It
is compared with the rest of one `recommend` call on one core. The second file has a mistyped
price, cost or count in one series of every ten.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import pricing
from benchmarks.measure import Job, Row, format_duration, time_best_of, time_interleaved
from pricing.sales.checks.structure import select_sales_rows
from pricing.sales.loading import open_sales_table
from pricing.sales.options import OPTIONAL_CHECKS, ReadOptions
from pricing.sales.planning import plan_import
from pricing.sales.reading import load_rows, read_history
from pricing.sales.statistics import compute_statistics
from pricing.sales.synthetic import generate_history

SERIES_COUNT, WEEK_COUNT = 10_000, 104
MAX_OVERHEAD = 0.2


def measure_rows() -> Iterator[Row]:
    """Yield the overhead of validation on a clean and on a corrupted file."""
    clean = generate_history(SERIES_COUNT, WEEK_COUNT).astype({"units": float})
    corrupted, rng = clean.copy(), np.random.default_rng(0)
    for column in ("price", "cost", "units"):
        corrupted.loc[rng.choice(len(clean), SERIES_COUNT // 30, replace=False), column] *= 100
    total = time_best_of(lambda: pricing.recommend(clean, jobs=1), repeats=1)
    times = {"clean": time_validation(clean), "with typos": time_validation(corrupted)}
    baseline = total - times["clean"]
    for name, elapsed in times.items():
        yield Row(
            f"Validate {SERIES_COUNT:,} series of {WEEK_COUNT} weeks, {name}",
            format_duration(elapsed),
            f"the rest of `recommend` {format_duration(baseline)}",
            f"{elapsed / baseline:+.0%}",
            f"at most {MAX_OVERHEAD:+.0%}",
            elapsed / baseline <= MAX_OVERHEAD,
        )


def time_validation(frame: pd.DataFrame) -> float:
    """Return the seconds that validation adds to reading `frame`."""
    options = ReadOptions.from_keywords({})
    table, log = open_sales_table(frame, options)
    parsed, _ = load_rows(frame, options)
    checked, unchecked, structure, plan = time_interleaved(
        Job(lambda: read_history(frame, options)),
        Job(lambda: read_history(frame, options._replace(skip_checks=OPTIONAL_CHECKS))),
        Job(lambda: select_sales_rows(table, options, log)),
        Job(lambda: plan_import(compute_statistics(parsed), options, "")),
        turns=4,
    )
    return checked - unchecked + structure + plan
