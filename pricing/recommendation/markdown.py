"""Markdown optimization: the non-increasing price path that earns most from the remaining stock.

The stock is already paid for and is worth nothing after the deadline, so the objective is revenue.
A path comes from re-solving the fluid linear program of `StockPricer` in each period, with expected
sales (certainty-equivalent control). Only its first price is recommended.
"""

from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from pricing.demand.nested import NestedDemand
from pricing.estimation.fitting import DemandFit
from pricing.pricers.stock.config import create_season
from pricing.pricers.stock.planning import (
    Season,
    count_available,
    find_markdown_index,
    solve_plan,
    sum_remaining_traffic,
    sum_traffic,
)
from pricing.rules import RuleSet
from pricing.rules.base import format_list, format_money
from pricing.sales.periods import Calendar
from solvers.arrays import BoolArray, FloatArray
from solvers.jit import jit_nogil

# Without a higher floor from the rules, a markdown stops at this fraction of the highest price.
MIN_PRICE_FRACTION = 0.3
CANDIDATE_COUNT = 41
MAX_PERIODS = 1000
# Gradual cuts reveal demand before a deep cut, so they are preferred up to this loss of revenue.
MAX_GRADUAL_LOSS = 0.01
# Substitutes are planned in turn against each other's latest mean prices.
SUBSTITUTION_ITERATIONS = 4


class Markdowns(NamedTuple):
    """Each series' price for the coming period and a description of its plan, or NaN and ""."""

    prices: FloatArray
    reasons: list[str]


class MarkdownPaths(NamedTuple):
    """Planned prices and expected units, of shape (series, period)."""

    prices: FloatArray
    units: FloatArray


def plan_markdowns(
    fit: DemandFit,
    demand: NestedDemand,
    current: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    rule_set: RuleSet,
    clear_by: Any,
    eligible: BoolArray,
) -> Markdowns:
    """Plan a markdown for each `eligible` series whose stock is known.

    Args:
        fit: Supplies the history, with each series' remaining stock.
        demand: The demand of one period.
        current: The current prices, which a markdown never exceeds.
        lower: The lower bounds of the hard rules.
        upper: Their upper bounds.
        rule_set: Supplies the price grids and the maximum change per period.
        clear_by: The last day of sale or, if the history has no dates, the last period's number.
        eligible: Whether each series' price may change.

    Raises:
        ValueError: The history has no stock counts, or `clear_by` is invalid.
    """
    history = fit.history
    stock = history.catalogue.stock_left
    if np.isnan(stock).all():
        raise ValueError(
            f"`clear_by` needs the units in stock, which {history.import_summary.source} does "
            "not give. Name their column with `stock`."
        )
    deadline = read_deadline(clear_by, history.calendar)
    traffic = compute_period_fractions(history.calendar, deadline)
    floors = np.fmax(lower, np.fmin(MIN_PRICE_FRACTION * history.catalogue.highest_price, current))
    candidates = _build_candidates(rule_set, floors, np.fmin(np.fmax(current, lower), upper))
    is_planned = eligible & ~np.isnan(stock) & np.isfinite(candidates).all(axis=1)
    candidates = np.where(is_planned[:, None], candidates, demand.reference_prices[:, None])
    stock = np.where(is_planned, stock, 0.0)
    max_changes = np.where(rule_set.frozen.is_set, 0.0, rule_set.max_change.values)
    paths = plan_nested_paths(demand, candidates, stock, traffic, max_changes)
    held_units = np.minimum(demand.predict_units(candidates[:, 0]) * traffic.sum(), stock)
    reasons = [""] * len(current)
    future = history.calendar._replace(starts=_list_period_starts(history.calendar, deadline))
    labels = [future.format_period(period) for period in range(len(traffic))]
    deadline_label = future._replace(starts=np.array([deadline])).format_period(0)
    for index in np.flatnonzero(is_planned).tolist():
        path = MarkdownPaths(paths.prices[index], paths.units[index])
        held_revenue = held_units[index] * candidates[index, 0]
        reasons[index] = _describe_path(path, stock[index], held_revenue, labels, deadline_label)
    return Markdowns(np.where(is_planned, paths.prices[:, 0], np.nan), reasons)


def read_deadline(clear_by: Any, calendar: Calendar) -> int:
    """Return `clear_by` on the scale of `calendar.starts`. A date must be in ISO format."""
    text = str(clear_by).strip()
    try:
        if not calendar.dated:
            return int(text)
        return (datetime.fromisoformat(text.replace("/", "-")) - datetime(1970, 1, 1)).days
    except ValueError:
        example = calendar.format_period(-1)
        expected = "a date, year first" if calendar.dated else "a period number"
        raise ValueError(
            f'`clear_by` must be {expected}, such as {example}, not "{text:.40}".'
        ) from None


def compute_period_fractions(calendar: Calendar, deadline: int) -> FloatArray:
    """Return the fraction of each coming period that lies on or before `deadline`."""
    starts = _list_period_starts(calendar, deadline)
    if not 1 < len(starts) <= MAX_PERIODS + 1:
        raise ValueError(
            f"`clear_by` must be 1 to {MAX_PERIODS:,} periods after the history, whose last "
            f"{calendar.unit} starts at {calendar.format_period(-1)}."
        )
    return np.asarray(np.minimum((deadline + 1 - starts[:-1]) / np.diff(starts), 1.0))


def plan_nested_paths(
    demand: NestedDemand,
    candidates: FloatArray,
    stock: FloatArray,
    traffic: FloatArray,
    max_changes: FloatArray,
) -> MarkdownPaths:
    """Plan every series against the planned prices of its substitutes, by best responses."""
    shares = demand.compute_shares()
    attractions = np.column_stack([demand.compute_attraction(p).value for p in candidates.T])
    mean_attractions = attractions[:, 0]
    for _ in range(SUBSTITUTION_ITERATIONS if demand.nesting.any() else 1):
        others = demand.sum_by_nest(shares * mean_attractions) - shares * mean_attractions
        inclusive_values = np.maximum(others, 0)[:, None] + shares[:, None] * attractions
        scales = demand.reference_units[:, None] * inclusive_values ** -demand.nesting[:, None]
        paths = plan_paths(candidates, scales * attractions, stock, traffic, max_changes)
        by_period = [demand.compute_attraction(prices).value for prices in paths.prices.T]
        mean_attractions = np.average(by_period, axis=0, weights=traffic)
    return paths


def plan_paths(
    candidates: FloatArray,
    units: FloatArray,
    stock: FloatArray,
    traffic: FloatArray,
    max_changes: FloatArray,
) -> MarkdownPaths:
    """Plan each series alone.

    Args:
        candidates: Shape (series, price), non-increasing from the current price.
        units: The expected units of a whole period at each of `candidates`.
        stock: Each series' units in stock.
        traffic: The relative demand of each remaining period.
        max_changes: The largest fraction by which each price may fall in one period.
    """
    placeholder_prices = np.arange(candidates.shape[1]) + 1
    season = create_season(placeholder_prices, 0, len(traffic), markdown=True, traffic=traffic)
    gradual, direct = (MarkdownPaths(*np.zeros((2, len(stock), len(traffic)))) for _ in range(2))
    _simulate_plans(season, candidates, units, stock, max_changes, True, gradual)
    _simulate_plans(season, candidates, units, stock, max_changes, False, direct)
    is_direct = np.vecdot(*gradual) < (1 - MAX_GRADUAL_LOSS) * np.vecdot(*direct)
    return MarkdownPaths(*np.where(is_direct[:, None], direct, gradual))


def _list_period_starts(calendar: Calendar, deadline: int) -> Any:
    """Return the starts of the coming periods, up to the first one after `deadline`."""
    offsets = np.arange(1, MAX_PERIODS + 3)
    starts = calendar.starts[-1] + calendar.step * offsets
    if calendar.dated and calendar.unit == "month":
        last = np.datetime64(int(calendar.starts[-1]), "D")
        month = last.astype("datetime64[M]")
        starts = ((month + offsets).astype("datetime64[D]") + (last - month)).astype(int)
    return starts[: np.count_nonzero(starts <= deadline) + 1]


def _build_candidates(rule_set: RuleSet, floors: FloatArray, ceilings: FloatArray) -> FloatArray:
    """Return geometrically spaced grid prices from each ceiling down to its floor."""
    ceilings = rule_set.snap_down(ceilings)
    ceilings = np.where(ceilings > 0, ceilings, np.nan)
    floors = np.minimum(rule_set.snap_up(floors), ceilings)
    targets = (ceilings * (floors / ceilings) ** t for t in np.linspace(0, 1, CANDIDATE_COUNT))
    return np.column_stack([np.maximum(rule_set.snap_down(prices), floors) for prices in targets])


def _describe_path(
    path: MarkdownPaths, stock: float, held_revenue: float, labels: list[str], deadline: str
) -> str:
    if stock < 1:
        return "No stock is left to clear."
    prices, sold = path.prices.tolist(), path.units.sum()
    steps = [f"{format_money(prices[0])} now"] + [
        f"{format_money(prices[period])} from {labels[period]}"
        for period in range(1, len(prices))
        if prices[period] != prices[period - 1]
    ]
    if len(steps) > 3:
        steps[2:] = [f"further cuts to {steps[-1]}"]
    revenue = path.prices @ path.units
    comparison = (
        f", against {held_revenue:,.0f} with no cut" if revenue > held_revenue + 0.5 else ""
    )
    plan = f"The plan is {format_list(steps)}" if steps[1:] else "No later cut is planned"
    amount = "all" if round(sold) == round(stock) else f"{sold:,.0f} of the"
    return (
        f"{plan}. By {deadline} it should sell {amount} {stock:,.0f} in stock for "
        f"{revenue:,.0f}{comparison}."
    )


@jit_nogil
def _simulate_plans(
    season: Season,
    candidates: FloatArray,
    units: FloatArray,
    stock: FloatArray,
    max_changes: FloatArray,
    is_gradual: bool,
    paths: MarkdownPaths,
) -> None:
    prices = season.prices[0]
    for series in range(len(stock)):
        _load_distinct_prices(season, candidates[series], units[series])
        season.stock[0], index = stock[series], 0
        for period in range(paths.prices.shape[1]):
            season.clock[0].round_index, season.products[0].ceiling = period, prices[index]
            if count_available(season, 0) >= 1:
                min_price = prices[index] * (1 - max_changes[series]) * (1 - 1e-12)
                solve_plan(season, season.stock, sum_remaining_traffic(season))
                index = find_markdown_index(season, 0, index if is_gradual else len(prices))
                while prices[index] < min_price:
                    index -= 1
            sold = min(season.demand[0, index] * sum_traffic(season, 1), season.stock[0])
            paths.prices[series, period], paths.units[series, period] = prices[index], sold
            season.stock[0] -= sold


@jit_nogil
def _load_distinct_prices(season: Season, candidates: FloatArray, units: FloatArray) -> None:
    count = 0
    for index in range(len(candidates)):
        if index == 0 or candidates[index] < candidates[index - 1]:
            season.prices[0, count], season.demand[0, count] = candidates[index], units[index]
            count += 1
    for index in range(count, len(candidates)):
        season.prices[0, index], season.demand[0, index] = candidates[-1], 0.0
    season.products[0].price_count = count
