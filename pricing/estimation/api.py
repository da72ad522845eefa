"""`fit` as a function, with DataFrames in and out."""

from inspect import getfullargspec
from typing import Any

import pandas as pd

from pricing.common.files import PathLike, write_files
from pricing.estimation.options import FitOptions, Workers
from pricing.estimation.scenario_export import fit_with_scenario
from pricing.sales.options import ReadOptions
from pricing.tables.sources import Source


def fit(
    history: Source,
    *,
    scenario: PathLike | None = None,
    kind: str | None = None,
    margin: float | None = None,
    tax: float = 0.0,
    demand: str | None = None,
    season: bool | None = None,
    trend: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    cluster: str | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """Estimate each series' elasticity to its regular price and to a temporary cut.

    Args:
        history: A DataFrame, or the path of a sales file.
        scenario: A TOML file to write for `simulate`. It needs costs, or a `margin`.
        kind: The kind of that scenario: "product", the default, or "retail".
        margin: The share of its price that a series with no cost is assumed to earn.
        tax: The rate of tax that prices include.
        demand: "constant-elasticity", "exponential" or "linear". By default, the data choose.
        season: Whether to fit a yearly pattern. By default, with 18 months of dates.
        trend: Whether each series may grow or decline steeply.
        seed: The `seed` of `recommend`, from which its price tests are recognised.
        jobs: The number of processes.
        cluster: The address of a Dask scheduler.
        reading: The command's column and reading options, such as `price="PRICE"`,
            `covariates=["heat"]` or `where={"store": "Leeds"}`.

    Returns:
        A row for each series, with the columns that docs/demand-model.md lists. `attrs` holds the
        curve, the columns used, the rows skipped, the start of price tests and the backtest.

    Raises:
        ValueError: The history cannot be read, or an option is invalid.
    """
    options = FitOptions(demand, season, trend, Workers(jobs, cluster), seed)
    read_options = ReadOptions.from_keywords(reading, getfullargspec(fit).kwonlyargs)
    result = fit_with_scenario(history, read_options, options, scenario, margin, tax, kind)
    write_files(result.files)
    return result.table
