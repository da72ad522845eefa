"""Writes a fit as a scenario file, in which pricing policies can compete on the fitted demand."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tomli_w

from pricing.common.files import PathLike, check_distinct_paths
from pricing.common.schema import read_toml
from pricing.estimation.assumed_costs import compute_costs
from pricing.estimation.fitting import DemandFit, FitOptions, fit_history
from pricing.estimation.partitioned import build_fit_table
from pricing.estimation.product_scenario import build_product_scenario
from pricing.estimation.retail_scenario import build_retail_scenario, check_weekly_periods
from pricing.sales.costs import Costs
from pricing.sales.options import ReadOptions, check_choice
from pricing.sales.partitioned import open_history
from pricing.sales.reading import read_history
from pricing.tables.sources import Source
from solvers.arrays import BoolArray

KINDS = ("product", "retail")
MAX_SERIES = 50_000
HISTORY_SUFFIX = ".scenario.parquet"
# An existing file with none of these top-level keys, such as a rules file, is not a scenario.
_SCENARIO_KEYS = ("kind", "title", "rounds", "demand", "policies")


class FitResult(NamedTuple):
    """What `fit` produces. `description` and `sample_fit` are as in `Fitter`."""

    description: DemandFit
    sample_fit: DemandFit
    table: pd.DataFrame
    files: dict[Path, str | bytes]


def fit_with_scenario(
    source: Source,
    read_options: ReadOptions,
    fit_options: FitOptions,
    path: PathLike | None,
    margin: float | None,
    tax: float,
    kind: str | None = None,
) -> FitResult:
    """Return the fit, its table and, if `path` is given, the contents of the scenario's files.

    A "product" scenario, the default, is for the online pricers. A "retail" scenario runs the
    weekly job, and has a second file for the sales history. Prices are without tax in both.

    Raises:
        ValueError: `path` names another kind of file, or no series can be simulated.
    """
    check_choice("kind", kind, KINDS)
    if path is None:
        if kind is not None:
            raise ValueError("`kind` applies to a scenario. Name its file with `scenario`.")
        with open_history(source, read_options, *fit_options.workers) as partitioned:
            fitter, table = build_fit_table(partitioned, fit_options)
        return FitResult(fitter.describe(partitioned.overview), fitter.sample_fit, table, {})
    path = Path(path)
    _check_scenario_path(path, source)
    history = read_history(source, read_options)
    if margin is None and np.isnan(history.catalogue.cost).all():
        raise ValueError(
            f"A scenario needs costs, and {history.import_summary.source} gives none. "
            "Name their column with `cost`, or assume `margin=0.3`."
        )
    if kind == "retail":
        check_weekly_periods(history)
    fit = fit_history(history, fit_options, tested=True)
    costs = compute_costs(fit, margin, tax)
    is_included, caveats = _select_series(fit, costs, needs_falling_demand=kind != "retail")
    files: dict[Path, str | bytes] = {}
    if kind == "retail":
        history_path = path.with_suffix(HISTORY_SUFFIX)
        scenario, sales = build_retail_scenario(fit, costs, is_included, history_path.name)
        files[history_path] = sales.to_parquet(index=False)
    else:
        scenario = build_product_scenario(fit, costs, is_included)
    scenario["description"] = " ".join([scenario["description"], *caveats])
    files = {path: tomli_w.dumps(_round_floats(scenario)), **files}
    return FitResult(fit, fit, fit.build_table(), files)


def _check_scenario_path(path: Path, source: Source) -> None:
    if path.suffix.lower() != ".toml":
        raise ValueError(f"A scenario is TOML, so {path} needs a name that ends in .toml.")
    check_distinct_paths([path, path.with_suffix(HISTORY_SUFFIX)], [source])
    if path.is_file() and path.stat().st_size:
        try:
            is_scenario = not read_toml(path).keys().isdisjoint(_SCENARIO_KEYS)
        except ValueError:
            is_scenario = False
        if not is_scenario:
            raise ValueError(f"{path} exists and is not a scenario. Give `scenario` another name.")


def _select_series(
    fit: DemandFit, costs: Costs, *, needs_falling_demand: bool
) -> tuple[BoolArray, list[str]]:
    """Return a mask of the series that can be simulated, and caveats for the description."""
    sales, elasticities = fit.history.sales, fit.elasticities
    exclusions = {
        "discontinued": fit.history.catalogue.discontinued,
        "with no sales": sales.series.sum(sales.units) == 0,
        "with no cost": np.isnan(costs.net),
        "whose sales do not fall with the price": needs_falling_demand
        & (elasticities.wrong_signed | (elasticities.estimate >= 0)),
    }
    first_reason = np.select(list(exclusions.values()), list(exclusions), "")
    is_included = first_reason == ""
    reasons = ", ".join(
        f"{count:,} {reason}" for reason in exclusions if (count := (first_reason == reason).sum())
    )
    if not is_included.any():
        raise ValueError(f"There is no series to simulate: {reasons}.")
    if is_included.sum() > MAX_SERIES:
        raise ValueError(
            f"A scenario of {is_included.sum():,} series is too large; the limit is "
            f"{MAX_SERIES:,}. Choose some with `where`."
        )
    unclear_count = (elasticities.unclear & is_included).sum()
    caveats = {
        f"For {unclear_count:,} series the data hardly show the effect of price.": unclear_count,
        "Missing costs are assumed from the margin.": (costs.assumed & is_included).any(),
        "Prices are without tax.": costs.tax,
        f"Series left out: {reasons}.": reasons,
    }
    return is_included, [caveat for caveat, applies in caveats.items() if applies]


def _round_floats(value: Any) -> Any:
    """Return nested tables and lists with every float cut to seven significant digits."""
    if isinstance(value, dict):
        return {key: _round_floats(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return list(map(_round_floats, value))
    return float(f"{value:z.7g}") if isinstance(value, float) else value
