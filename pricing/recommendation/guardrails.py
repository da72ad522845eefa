"""Default price bounds, which apply where the user's rules set none.

They yield to those rules and to a known cost, but not to an assumed cost.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pricing.rules import PriceBound, RuleSet
from pricing.rules.base import format_money, format_percent
from pricing.sales.costs import Costs
from pricing.sales.history import SeriesTable
from solvers.arrays import FloatArray

DEFAULT_MAX_CHANGE = 0.10
# Steps accumulate, so without a `min` or `max` a price stays within this factor of its early range.
MAX_DRIFT_FACTOR = 1.5
# Rising costs lift that ceiling to this multiple of the cost.
CEILING_COST_MULTIPLE = 2.0


class DefaultBounds(NamedTuple):
    """The cost floor, the limit on one change, and the two limits on cumulative change."""

    cost: PriceBound
    step: PriceBound
    observed_range: PriceBound
    drift: PriceBound


def round_current_prices(catalogue: SeriesTable, rule_set: RuleSet) -> FloatArray:
    """Return the current prices, with an average such as 2.57846 rounded to its grid's decimals."""
    decimals = np.array([*(max(grid.decimals, 2) for grid in rule_set.grids), 2])
    scale, exact = 10.0 ** decimals[rule_set.grid_index], catalogue.current_price
    rounded = np.round(exact * scale) / scale
    # A frozen price with three decimals, as of fuel, is a real price.
    is_exact = catalogue.price_is_given | (rule_set.frozen.is_set & (exact.round(3) == exact))
    is_distorted = np.abs(rounded - exact) > DEFAULT_MAX_CHANGE / 2 * exact
    return np.where(is_exact | is_distorted, exact, rounded)


def build_default_bounds(
    catalogue: SeriesTable, rule_set: RuleSet, current: FloatArray, costs: Costs
) -> DefaultBounds:
    """Return the default bounds on each series' next price, given its `current` price."""
    has_max_change = rule_set.max_change.is_set
    max_change = np.where(has_max_change, rule_set.max_change.values, DEFAULT_MAX_CHANGE)
    cost_floor = _compute_cost_floor(rule_set, current, costs, max_change)
    margin_floor = np.where(costs.assumed, np.nan, costs.gross / (1 - rule_set.min_margin.values))
    floor = np.fmax(np.fmax(rule_set.floor.values, cost_floor), margin_floor)
    ceiling = rule_set.ceiling.values
    required_minimum = np.where(floor > current, rule_set.snap_up(np.fmax(floor, current)), current)
    required_maximum = np.where(
        ceiling < current, rule_set.snap_down(np.fmin(ceiling, current)), current
    )

    def build_bound(
        description: str | Callable[[int], str], lower: FloatArray, upper: FloatArray
    ) -> PriceBound:
        """Return a bound that is widened to include the price that the rules require."""
        return PriceBound(
            description, np.minimum(lower, required_maximum), np.maximum(upper, required_minimum)
        )

    def describe_cost(series_index: int) -> str:
        kind = "assumed cost" if costs.assumed[series_index] else "cost"
        amount = format_money(costs.gross[series_index].round(4))
        return f"the {kind} of {amount}{' with tax' * (costs.tax > 0)}"

    default_step = np.where(has_max_change, np.nan, DEFAULT_MAX_CHANGE) * current
    drift_ceiling = np.fmax(
        catalogue.early_highest * MAX_DRIFT_FACTOR, CEILING_COST_MULTIPLE * costs.gross
    )
    return DefaultBounds(
        cost=PriceBound(describe_cost, lower=cost_floor),
        step=build_bound(
            f"the default step of {format_percent(DEFAULT_MAX_CHANGE)} (max_change sets another)",
            current - default_step,
            current + default_step,
        ),
        observed_range=build_bound(
            "the default reach of one step outside the prices seen",
            catalogue.lowest_price * (1 - max_change),
            catalogue.highest_price * (1 + max_change),
        ),
        drift=build_bound(
            "the default limit on drift from its early prices (min or max sets another)",
            np.where(rule_set.floor.is_set, np.nan, catalogue.early_lowest / MAX_DRIFT_FACTOR),
            np.where(rule_set.ceiling.is_set, np.nan, drift_ceiling),
        ),
    )


def _compute_cost_floor(
    rule_set: RuleSet, current: FloatArray, costs: Costs, max_change: FloatArray
) -> FloatArray:
    """Return the cost or, for a price below a known cost, the most that `max_change` allows."""
    is_limited = (costs.gross > current) & rule_set.max_change.is_set
    reachable = np.where(is_limited, rule_set.snap_down(current * (1 + max_change)), np.inf)
    limit = np.where(costs.assumed, current, np.maximum(reachable, current))
    has_override = rule_set.min_margin.is_set | rule_set.frozen.is_set
    return np.where(has_override, np.nan, np.minimum(costs.gross, limit))
