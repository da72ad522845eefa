"""A price interval or grid as an action set, with exact maximization.

Each objective is monotone between its local maxima, so the best grid price is adjacent to one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pricing.demand.curves import LINEAR, DemandCurve, DemandPosterior
from pricing.pricers.single.confidence_bounds import (
    ProfitBound,
    find_lower_bound_maximum,
    find_upper_bound_maxima,
)
from pricing.rules.kernels import find_grid_index
from solvers.arrays import FloatArray
from solvers.jit import jit_inline, jit_kernel, jit_methods
from solvers.root_finding import find_bracketed_root

NO_GRID = np.empty(0)
# The relative tolerance for a grid price at a bound: 1.1 * 3.0 exceeds 3.3 in floating point.
BOUND_TOLERANCE = 1e-12


@jit_methods
class PriceRange(NamedTuple):
    """The prices from `low` to `high`, restricted to the sorted `grid` unless that is empty."""

    low: float
    high: float
    cost: float
    grid: FloatArray

    def best(self, curve: DemandCurve) -> float:
        """Return the price that maximizes profit under `curve`."""
        price = curve.compute_optimal_price(self.cost, self.low, self.high)
        if len(self.grid) == 0:
            return price
        return self.select_best_neighbor(price, ProfitBound(curve, 0.0, 0.0, 0.0, self.cost))

    def bounds(self, posterior: DemandPosterior, radius: float) -> "RangeBounds":
        """Return the confidence bounds on profit at `radius` standard deviations."""
        variances = posterior.level_variance, posterior.slope_variance
        upper = ProfitBound(posterior.mean_curve, *variances, radius, self.cost)
        left, right = find_upper_bound_maxima(upper, self.low, self.high)
        left, right = (
            self.select_best_neighbor(left, upper),
            self.select_best_neighbor(right, upper),
        )
        if upper.evaluate_at(left) >= upper.evaluate_at(right):
            return RangeBounds(self, upper, left, right)
        return RangeBounds(self, upper, right, left)

    def select_uniform(self, quantile: float) -> float:
        """Return the price at `quantile` of the uniform distribution on the feasible prices."""
        if len(self.grid) == 0:
            return self.low + quantile * (self.high - self.low)
        first, last = find_grid_index(self.grid, self.low), find_grid_index(self.grid, self.high)
        return float(self.grid[min(first + int(quantile * (last + 1 - first)), last)])

    def find_neighbors(self, price: float) -> tuple[float, float]:
        """Return the nearest feasible prices at or below, and at or above, `price`."""
        price = min(max(price, self.low), self.high)
        if len(self.grid) == 0:
            return price, price
        index = find_grid_index(self.grid, price)
        return self.grid[index if self.grid[index] == price else index - 1], self.grid[index]

    def select_best_neighbor(self, price: float, objective: Any) -> float:
        """Return the neighbor of `price` with the higher `objective.evaluate_at`."""
        below, above = self.find_neighbors(price)
        if below < above and objective.evaluate_at(above) > objective.evaluate_at(below):
            return above
        return below

    def round_price(self, price: float) -> float:
        """Return the feasible price nearest to `price`."""
        below, above = self.find_neighbors(price)
        return above if above - price < price - below else below

    def offset_price(self, price: float, step: float) -> float:
        """Return the feasible price nearest to `price + step`, moving at least one grid price."""
        below, above = self.find_neighbors(price + step)
        nearest = self.round_price(price + step)
        return nearest if nearest != price else (above if step > 0 else below)

    def restrict_range(self, low: float, high: float) -> "PriceRange":
        """Return the smallest subrange that covers `low` to `high`, or the nearest end."""
        low, high = self.find_neighbors(low)[0], self.find_neighbors(high)[1]
        return PriceRange(low, high, self.cost, self.grid)

    def compute_profit(self, curve: DemandCurve, price: float) -> float:
        """Return the expected profit at `price` under `curve`."""
        return (price - self.cost) * curve.predict_units(price)


@jit_methods
class RangeBounds(NamedTuple):
    """The confidence bounds U and L on a price range, with the two candidate maximizers of U."""

    prices: PriceRange
    upper: ProfitBound
    global_maximizer: float
    local_maximizer: float

    def most_optimistic(self) -> float:
        """Return the price that maximizes U."""
        return self.global_maximizer

    def highest_upper(self) -> float:
        """Return the maximum of U."""
        return self.upper.evaluate_at(self.global_maximizer)

    def highest_lower(self) -> float:
        """Return the maximum of L."""
        curve, level_variance, slope_variance, radius, cost = self.upper
        lower = ProfitBound(curve, level_variance, slope_variance, -radius, cost)
        low, high = self.prices.low, self.prices.high
        price = self.prices.select_best_neighbor(find_lower_bound_maximum(lower, low, high), lower)
        return max(lower.evaluate_at(price), lower.evaluate_at(low), lower.evaluate_at(high))

    def best_above(self, level: float) -> float:
        """Return the price with the highest estimated profit among those where U >= `level`."""
        prices, curve = self.prices, self.upper.mean_curve
        greedy = prices.best(curve)
        if self.upper.evaluate_at(greedy) >= level:
            return greedy
        # The optimum is a boundary of U >= level between a maximizer of U and the greedy price.
        # Convex profit has a second local maximum, at the opposite end of the range.
        is_convex = curve.curve == LINEAR and curve.slope > 0
        best = self.global_maximizer
        for start in (self.global_maximizer, self.local_maximizer):
            for side in range(1 + is_convex if self.upper.evaluate_at(start) >= level else 0):
                target = prices.low + prices.high - greedy if side else greedy
                price = _find_level_boundary(self, level, start, target)
                if prices.compute_profit(curve, price) > prices.compute_profit(curve, best):
                    best = price
        return best


@jit_inline
def build_price_range(low: float, high: float, cost: float, grid: FloatArray) -> PriceRange:
    """Return the feasible prices from `low` to `high`. The result's `low` is NaN if there are none.

    Prices below `cost` are dropped. If all are below it, only the highest is kept.
    """
    if len(grid) == 0:
        return PriceRange(min(max(low, cost), high) if low <= high else math.nan, high, cost, grid)
    first = find_grid_index(grid, low * (1 - BOUND_TOLERANCE))
    last = find_grid_index(grid, high * (1 + BOUND_TOLERANCE)) - 1
    if first > last:
        return PriceRange(math.nan, high, cost, grid)
    first = min(max(first, find_grid_index(grid, cost)), last)
    return PriceRange(grid[first], grid[last], cost, grid)


@jit_kernel
def _find_level_boundary(bounds: RangeBounds, level: float, start: float, target: float) -> float:
    """Return the last feasible price from `start` towards `target` where U >= `level`."""
    upper, grid = bounds.upper, bounds.prices.grid
    target = bounds.prices.round_price(target)
    if upper.evaluate_at(target) >= level:
        return target
    if len(grid) == 0:
        return find_bracketed_root(upper, level, start, target)
    inside, outside = find_grid_index(grid, start), find_grid_index(grid, target)
    while abs(inside - outside) > 1:
        middle = (inside + outside) // 2
        if upper.evaluate_at(grid[middle]) >= level:
            inside = middle
        else:
            outside = middle
    return float(grid[inside])
