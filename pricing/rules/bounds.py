"""Lower and upper bounds on each series' price, and the rule that sets each bound."""

from collections.abc import Callable, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pricing.rules.base import format_money
from pricing.rules.grids import TOLERANCE, Grid
from pricing.rules.rule_set import RuleSet, RuleValues
from solvers.arrays import BoolArray, FloatArray, IntArray


class PriceBound(NamedTuple):
    """Bounds for every series, NaN where there is none.

    `description` is a noun phrase, or a function from a series' index to one. `rule_index`
    gives the rule behind each series' bound, as an index into `RuleSet.rules`.
    """

    description: str | Callable[[int], str]
    lower: ArrayLike = np.nan
    upper: ArrayLike = np.nan
    rule_index: IntArray | int = -1

    def describe(self, series: int) -> str:
        """Return the description for one series."""
        return self.description if isinstance(self.description, str) else self.description(series)


def build_range_bounds(low: ArrayLike, high: ArrayLike) -> list[PriceBound]:
    """Return the bounds that a pricer's `low` and `high` set, each of shape (series,)."""
    lows, highs = np.asarray(low, dtype=float), np.asarray(high, dtype=float)
    return [
        PriceBound(lambda i: f"the lowest price (low) of {format_money(lows[i])}", lower=lows),
        PriceBound(lambda i: f"the highest price (high) of {format_money(highs[i])}", upper=highs),
    ]


def compute_rule_bounds(
    rule_set: RuleSet, current: FloatArray, cost: FloatArray
) -> list[PriceBound]:
    """Return the bounds that the single-price rules set, given current prices and costs."""

    def build_bound(
        kind: RuleValues, lower: ArrayLike, upper: ArrayLike, suffix: str = ""
    ) -> PriceBound:
        def describe_rule(series: int) -> str:
            amounts = {"current": format_money(current[series]), "cost": format_money(cost[series])}
            return f"{rule_set.rules[kind.rule_index[series]]}{suffix.format(**amounts)}"

        lower, upper = (np.where(kind.is_set, side, np.nan) for side in (lower, upper))
        return PriceBound(describe_rule, lower, upper, kind.rule_index)

    step = np.where(rule_set.max_change.is_set, rule_set.max_change.values, np.nan) * current
    margin_floor = cost / (1 - rule_set.min_margin.values)
    bounds = [
        build_bound(rule_set.frozen, current, current, " of {current}"),
        build_bound(rule_set.floor, rule_set.floor.values, np.nan),
        build_bound(rule_set.ceiling, np.nan, rule_set.ceiling.values),
        build_bound(rule_set.min_margin, margin_floor, np.nan, " on a cost of {cost}"),
        build_bound(rule_set.max_change, current - step, current + step, " from {current}"),
    ]
    return [bound for bound in bounds if not np.isnan(np.fmax(bound.lower, bound.upper)).all()]


class BoundTable:
    """The intersection of several `PriceBound`s: `lower` and `upper`, of shape (series,)."""

    def __init__(self, bounds: Sequence[PriceBound], series_count: int) -> None:
        self._bounds = [*bounds, PriceBound("the need for a price above 0", 0.0, np.inf)]
        self._lowers = np.empty((len(self._bounds), series_count))
        self._uppers = np.empty_like(self._lowers)
        for row, bound in enumerate(self._bounds):
            self._lowers[row] = np.fmax(bound.lower, -np.inf)
            self._uppers[row] = np.fmin(bound.upper, np.inf)
        self.lower: FloatArray = self._lowers.max(axis=0)
        self.upper: FloatArray = self._uppers.min(axis=0)

    def describe_lower(self, series: int) -> str:
        """Describe the tightest lower bound of one series."""
        return self._bounds[self._lowers[:, series].argmax()].describe(series)

    def describe_upper(self, series: int) -> str:
        """Describe the tightest upper bound of one series."""
        return self._bounds[self._uppers[:, series].argmin()].describe(series)

    def find_conflict(self, series: int, grid: Grid | None) -> list[str]:
        """Describe a smallest set of an infeasible series' bounds and `grid` that conflict."""
        lowers, uppers = self._lowers[:, series], self._uppers[:, series]
        variants: list[tuple[list[str], FloatArray, FloatArray]] = [([], lowers, uppers)]
        if grid is not None:
            variants.append(([str(grid)], grid.snap_up(lowers), grid.snap_down(uppers)))
        # A conflict has at most three members: a lower bound, an upper bound and the grid.
        for size, (grid_names, lows, highs) in product((1, 2, 3), variants):
            for rows in map(list, combinations(range(len(self._bounds)), size - len(grid_names))):
                if is_empty_interval(lows[rows].max(initial=0.0), highs[rows].min(initial=np.inf)):
                    return [*(self._bounds[row].describe(series) for row in rows), *grid_names]
        return []


def is_empty_interval(lower: ArrayLike, upper: ArrayLike) -> BoolArray:
    """Return whether no positive price lies between `lower` and `upper`."""
    is_crossed = np.greater(lower, np.multiply(upper, 1 + TOLERANCE))
    return is_crossed | np.less_equal(upper, 0) | np.equal(lower, np.inf)
