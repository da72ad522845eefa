"""`forecast`: the coming period's units, revenue and profit, at any prices or promotion."""

from collections.abc import Callable, Iterator
from functools import partial
from inspect import getfullargspec
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pricing.common.validation import check_integer
from pricing.estimation.assumed_costs import compute_costs
from pricing.estimation.fitting import DemandFit, FitOptions, Workers
from pricing.estimation.partitioned import estimate_fitter
from pricing.estimation.plans import Plan, read_plan
from pricing.estimation.prediction import forecast_units, predict_demand
from pricing.evaluation.price_list import PriceList, read_price_list
from pricing.numerics.segments import fill_nan
from pricing.recommendation.constraints import build_rule_set, list_linked_products
from pricing.recommendation.guardrails import round_current_prices
from pricing.recommendation.violations import list_violations
from pricing.rules import Rules, resolve_rules
from pricing.rules.category import Target
from pricing.sales.findings import format_count
from pricing.sales.history import SalesHistory, format_series_name
from pricing.sales.options import ReadOptions
from pricing.sales.partitioned import open_history
from pricing.sales.summary import build_import_attrs
from pricing.tables.sources import Source
from solvers.arrays import FloatArray

# A price further than this factor outside the prices seen is reported as an extrapolation.
MAX_INTERPOLATION_FACTOR = 1.25
METRICS = ("units", "revenue", "profit")


class ForecastOptions(NamedTuple):
    """The options of `forecast` other than those for reading and fitting."""

    prices: Source | None = None
    plan: Any = None
    rules: Rules = None
    same_price: bool = False
    margin: float | None = None
    tax: float = 0.0
    seed: int = 0


def forecast(
    history: Source,
    *,
    prices: Source | None = None,
    plan: Any = None,
    rules: Rules = None,
    same_price: bool = False,
    margin: float | None = None,
    tax: float = 0.0,
    seed: int = 0,
    demand: str | None = None,
    season: bool | None = None,
    trend: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """Forecast the coming period's sales of every series.

    Args:
        history, demand, season, trend, jobs, cluster, reading: As for `fit`.
        prices: Regular prices: a file or DataFrame with "product", "price" and optionally "store".
            An edited price sheet serves. Series left out keep their current price.
        plan: Covariates, "cost" and a "promo_price" that is charged for that period alone: a
            table by product or store, a mapping for all series, or a list of these.
        rules: Rule objects, a rules file or a dict, to check the regular prices against.
        same_price: Whether a product must have one price in all its stores.
        margin, tax: As for `recommend`. Without costs, profit is NaN.
        seed: The seed that `recommend` was given, which identifies its past price tests.

    Returns:
        A row for each series with product, store, price, expected_units, median_units, units_low,
        units_high (a 95% interval), expected_revenue, expected_profit and violations, and then
        promo_price if the plan has one. Money is without tax.
        `attrs["totals"]` and `attrs["totals_at_current_prices"]` hold the sums.

    Raises:
        ValueError: The price list or the plan names an unknown product, or has an invalid value.
    """
    read_options = ReadOptions.from_keywords(reading, getfullargspec(forecast).kwonlyargs)
    fit_options = FitOptions(demand, season, trend, Workers(jobs, cluster))
    options = ForecastOptions(prices, plan, rules, same_price, margin, tax, seed)
    return compute_forecast(history, read_options, fit_options, options)[1]


def compute_forecast(
    source: Source, read_options: ReadOptions, fit_options: FitOptions, options: ForecastOptions
) -> tuple[SalesHistory, pd.DataFrame]:
    """Return the overview of the history, and the result of `forecast`."""
    rules = resolve_rules(options.rules)
    fit_options = fit_options._replace(seed=check_integer("seed", options.seed))
    linked_products = list_linked_products(rules)
    with open_history(source, read_options, *fit_options.workers, linked_products) as history:
        overview, is_partial = history.overview, len(history.partitions) > 1
        current = round_current_prices(overview.catalogue, build_rule_set(overview, rules))
        price_list = PriceList(*np.full((2, len(current)), np.nan))
        if options.prices is not None:
            price_list = read_price_list(options.prices, overview, read_options)
        plan = read_plan(overview, options.plan, read_options)
        task = partial(
            _forecast_partition,
            estimate_fitter(history, fit_options).fit,
            options._replace(prices=None, plan=None, rules=rules),
            is_partial,
        )
        parts = history.partitions.map(
            task,
            [current[indices] for indices in history.series_indices],
            list(map(price_list.select, history.series_indices)),
            list(map(plan.select, history.series_indices)),
        )
    table = pd.concat(parts).iloc[np.argsort(np.concatenate(history.series_indices))]
    attrs = build_import_attrs(overview)
    attrs["notes"] += _list_notes(table)
    if is_partial and any(isinstance(rule, Target) and not rule.group for rule in rules):
        attrs["notes"].append("Targets without a group are not checked on a history this large.")
    attrs["totals"] = _sum_metrics(table, "expected")
    attrs["totals_at_current_prices"] = _sum_metrics(table, "current")
    table = table.drop(columns=table.filter(regex="^(current|is)_").columns).reset_index(drop=True)
    table.attrs = attrs
    return overview, table


def _forecast_partition(
    fit_partition: Callable[[SalesHistory], DemandFit],
    options: ForecastOptions,
    is_partial: bool,
    history: SalesHistory,
    current: FloatArray,
    price_list: PriceList,
    plan: Plan,
) -> pd.DataFrame:
    """Return the rows of one partition. Columns that start with current_ or is_ are temporary."""
    fit, catalogue = fit_partition(history), history.catalogue
    costs = compute_costs(fit, options.margin, options.tax)
    costs = costs._replace(
        net=fill_nan(plan.cost, costs.net), assumed=costs.assumed & np.isnan(plan.cost)
    )
    prices = fill_nan(price_list.price, current)
    promo_prices = plan.period.promo_prices
    charged = prices if promo_prices is None else fill_nan(promo_prices, prices)
    # A discontinued series returns if it is given a price, other than by an unedited sheet.
    is_priced = (price_list.price > 0) & (price_list.price != price_list.current_price)
    is_offered = ~catalogue.discontinued | is_priced | (charged != prices)
    period = plan.period._replace(is_offered=is_offered)
    units = forecast_units(fit, prices, period)
    demand = predict_demand(fit, current, period._replace(promo_prices=None)).demand
    current_units = demand.reference_units
    if plan.period.competitor_prices is not None:
        competitor_price = fill_nan(plan.period.competitor_prices, catalogue.competitor_price)
        catalogue = catalogue._replace(competitor_price=competitor_price)
        fit = fit._replace(history=fit.history._replace(catalogue=catalogue))
    mask = np.where(fit.history.sales.series.count_rows() > 0, is_offered, np.nan)
    figures = {
        "expected_units": units.mean,
        "median_units": units.median,
        "units_low": units.low,
        "units_high": units.high,
        "expected_revenue": units.mean * charged / (1 + costs.tax),
        "expected_profit": units.mean * (charged / (1 + costs.tax) - costs.net),
        "current_units": current_units,
        "current_revenue": current_units * current / (1 + costs.tax),
        "current_profit": current_units * (current / (1 + costs.tax) - costs.net),
    }
    return pd.DataFrame(
        {
            "product": catalogue.product,
            "store": catalogue.store,
            "price": prices,
            **{name: (values * mask).round(4) + 0.0 for name, values in figures.items()},
            "violations": list_violations(
                fit,
                options.rules,
                prices,
                current,
                costs,
                demand,
                options.same_price,
                is_partial=is_partial,
            ),
            **({} if promo_prices is None else {"promo_price": promo_prices}),
            "is_below_cost": is_offered & (charged < costs.gross),
            "is_extrapolated": (charged > catalogue.highest_price * MAX_INTERPOLATION_FACTOR)
            | (charged < catalogue.lowest_price / MAX_INTERPOLATION_FACTOR),
            "is_promo_above_regular": charged > prices,
        }
    )


def _sum_metrics(table: pd.DataFrame, prefix: str) -> dict[str, float | None]:
    sums = {metric: table[f"{prefix}_{metric}"].sum(min_count=1) for metric in METRICS}
    return {metric: None if np.isnan(x) else round(float(x), 4) for metric, x in sums.items()}


def _list_notes(table: pd.DataFrame) -> Iterator[str]:
    problems = {
        "is_extrapolated": "a price far outside those seen, where the forecast is a guess",
        "is_below_cost": "a price below cost",
        "is_promo_above_regular": "a promo_price above the regular price",
    }
    for column, problem in problems.items():
        if len(rows := table[table[column]]):
            name = format_series_name(*rows.iloc[0][["product", "store"]])
            yield f'Check {format_count(len(rows), "series")} with {problem}, first "{name}".'
    is_costless = table["expected_profit"].isna() & table["expected_units"].notna()
    if table["expected_profit"].isna().all():
        yield "Profit needs costs. Name their column with `cost`, or assume `margin=0.3`."
    elif is_costless.any():
        yield f"Profit leaves out {format_count(is_costless.sum(), 'series')} with no cost."
