"""The before-and-after tables that the review page and the workbook share."""

import numpy as np
import pandas as pd

METRICS = ("profit", "revenue", "units")


def compare_totals(totals: pd.DataFrame, level: str | None = None) -> pd.DataFrame:
    """Sum the result of `compute_totals` by "group", by "zone" or over the catalogue.

    Adds the relative change of each metric, and `price_index`. Rows are sorted by revenue.
    """
    keys = totals.index.get_level_values(level) if level else np.full(len(totals), "All")
    sums = totals.groupby(keys).sum().sort_values("revenue_before", ascending=False, kind="stable")
    for metric in METRICS:
        before = sums[f"{metric}_before"]
        sums[f"{metric}_change"] = (sums[f"{metric}_after"] - before) / before[before != 0].abs()
    sums["price_index"] = sums["index_after"] / sums["index_before"].replace(0, np.nan)
    return sums.rename(index={"": f"(no {level})"})


def list_levels(totals: pd.DataFrame) -> list[str]:
    """Return those of "group" and "zone" that have more than one value."""
    return [level for level in totals.index.names if len(totals.index.unique(level)) > 1]
