"""The series that `clear_by` marks down, and how their plans enter the joint problem."""

from typing import Any, NamedTuple

import numpy as np

from pricing.demand.nested import NestedDemand
from pricing.estimation.fitting import DemandFit
from pricing.recommendation.constraints import SeriesConstraints
from pricing.rules import RuleSet
from pricing.rules.bounds import BoundTable
from pricing.sales.history import SalesHistory, SeriesTable
from solvers.arrays import BoolArray, FloatArray


class Clearance(NamedTuple):
    """Each series' markdown price or NaN, its stock or inf, and the plans by series index."""

    prices: FloatArray
    unit_limits: FloatArray
    descriptions: dict[int, str]


def select_clearance(
    history: SalesHistory, rule_set: RuleSet, is_holdout: BoolArray, clear_by: Any
) -> BoolArray:
    """Return the series to mark down: those with a stock count, whatever their evidence or cost."""
    catalogue = history.catalogue
    if clear_by is None:
        return np.zeros(len(is_holdout), dtype=bool)
    is_invalid = np.array(list(map(bool, catalogue.hold_reason)))
    has_ended = catalogue.discontinued & (catalogue.stock_left < 1)
    is_excluded = is_holdout | rule_set.frozen.is_set | is_invalid | has_ended
    return np.asarray(~np.isnan(catalogue.stock_left) & ~is_excluded)


def use_last_prices(history: SalesHistory, is_cleared: BoolArray) -> SeriesTable:
    """Make the last price charged the current one, since a markdown looks like a promotion."""
    catalogue, sales = history.catalogue, history.sales
    if not is_cleared.any():
        return catalogue
    last = sales.series.take_last(sales.price, 1)[:, 0]
    uses_last = is_cleared & ~catalogue.price_is_given & ~np.isnan(last)
    return catalogue._replace(
        current_price=np.where(uses_last, last, catalogue.current_price),
        in_unflagged_promotion=catalogue.in_unflagged_promotion & ~is_cleared,
    )


def plan_clearance(
    fit: DemandFit,
    demand: NestedDemand,
    constraints: SeriesConstraints,
    is_cleared: BoolArray,
    clear_by: Any,
) -> Clearance:
    """Plan the markdowns within the hard bounds of `constraints`."""
    count = len(is_cleared)
    if clear_by is None:
        return Clearance(np.full(count, np.nan), np.full(count, np.inf), {})
    from pricing.recommendation.markdown import plan_markdowns  # It loads the stock planner.

    table, current = BoundTable(constraints.hard_bounds, count), constraints.current
    prices, reasons = plan_markdowns(
        fit, demand, current, table.lower, table.upper, constraints.rule_set, clear_by, is_cleared
    )
    unit_limits = np.where(np.isnan(prices), np.inf, constraints.catalogue.stock_left)
    return Clearance(prices, unit_limits, {i: text for i, text in enumerate(reasons) if text})
