"""Price grids: the periodic sets of prices that ladders, endings and currency units allow."""

import math
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pricing.rules.base import MAX_DECIMALS, RuleClash, format_list, format_money
from pricing.rules.single import CurrencyUnit, Endings, Ladder
from solvers.arrays import FloatArray, IntArray

GridRule = Ladder | Endings | CurrencyUnit

# The relative tolerance of every rule: in floating point, 0.9 * 1.10 is not exactly 0.99.
TOLERANCE = 1e-12
MAX_GRID_PRICES = 5_000_000
MAX_OFFSETS = 100_000
_TICKS_PER_UNIT = 10**MAX_DECIMALS


class Grid(NamedTuple):
    """The positive prices offset + k * period, for integers k >= 0. A ladder has period 0.

    Grid indices number the prices in increasing order, from 0 at the first offset.
    """

    offsets: FloatArray
    period: float
    decimals: int
    rules: tuple[GridRule, ...]

    def __str__(self) -> str:
        return format_list(map(str, self.rules))

    def get_prices(self, indices: ArrayLike) -> FloatArray:
        """Return the price at each grid index: -inf below the grid, and inf above a ladder."""
        periods, offset_index = np.divmod(indices, len(self.offsets))
        prices = periods * self.period + self.offsets[offset_index.astype(int)]
        prices = np.where((periods > 0) & (self.period == 0), np.inf, prices.round(self.decimals))
        return np.where((periods < 0) | (prices <= 0), -np.inf, prices)

    def find_index_below(self, prices: ArrayLike) -> FloatArray:
        """Return the index of the highest grid price at or below each price."""
        padded = np.clip(np.multiply(prices, 1 + TOLERANCE), 0, 1e15)
        periods, remainder = np.divmod(padded, self.period) if self.period else (0.0, padded)
        offset_count = np.searchsorted(self.offsets, remainder, side="right")
        return np.asarray(periods * len(self.offsets) + offset_count - 1)

    def snap_down(self, prices: ArrayLike) -> FloatArray:
        """Return the highest grid price at or below each price, or -inf."""
        is_unbounded = np.equal(prices, np.inf) & (self.period > 0)
        return np.where(is_unbounded, np.inf, self.get_prices(self.find_index_below(prices)))

    def snap_up(self, prices: ArrayLike) -> FloatArray:
        """Return the lowest grid price at or above each price, or inf."""
        return self.get_prices(self.find_index_below(np.multiply(prices, 1 - 2 * TOLERANCE)) + 1)

    def list_prices(self, low: float, high: float) -> FloatArray:
        """Return the grid prices from `low` to `high`, in increasing order."""
        first, last = self.find_index_below([low * (1 - 2 * TOLERANCE), high])
        if last - first > MAX_GRID_PRICES:
            raise ValueError(
                f"From {format_money(low)} to {format_money(high)}, {self} allows more than "
                f"{MAX_GRID_PRICES:,} prices. Narrow the range or use larger steps."
            )
        return self.get_prices(np.arange(first + 1, last + 1))


def group_by_grid(
    grids: Sequence[Grid], grid_index: IntArray
) -> Iterator[tuple[Grid | None, IntArray]]:
    """Yield None and then each grid, with the positions in `grid_index` that refer to it."""
    order = np.argsort(grid_index, kind="stable")
    starts = np.searchsorted(grid_index[order], np.arange(len(grids)))
    return zip([None, *grids], np.split(order, starts), strict=True)


def snap_prices(
    snap: Callable[[Grid, FloatArray], FloatArray],
    grids: Sequence[Grid],
    grid_index: IntArray,
    prices: FloatArray,
) -> FloatArray:
    """Apply `Grid.snap_up` or `Grid.snap_down` to each price that has a grid."""
    snapped = prices.copy()
    for grid, indices in group_by_grid(grids, grid_index):
        if grid is not None:
            snapped[indices] = snap(grid, prices[indices])
    return snapped


def build_grid(rules: Sequence[GridRule]) -> Grid:
    """Return the intersection of the grids of `rules`, computed exactly in integer ticks."""
    description = format_list(map(str, rules))
    lattices = sorted(map(_build_lattice, rules), key=lambda lattice: lattice[1] or math.inf)
    offsets, period = lattices.pop()
    for other_offsets, other_period in lattices:
        if period:
            repeats = math.lcm(period, other_period) // period
            if repeats * len(offsets) > MAX_OFFSETS:
                raise ValueError(f"Use steps that divide each other: {description}.")
            offsets = {offset + period * k for offset in offsets for k in range(repeats)}
            period *= repeats
        offsets = {x for x in offsets if (x % other_period if other_period else x) in other_offsets}
    if not offsets:
        raise RuleClash(f"No price obeys both {description}. Remove or change one.")
    divisor = math.gcd(period, *offsets)
    decimals = next(d for d in range(MAX_DECIMALS + 1) if divisor % 10 ** (MAX_DECIMALS - d) == 0)
    prices = np.array([offset / _TICKS_PER_UNIT for offset in sorted(offsets)])
    return Grid(prices, period / _TICKS_PER_UNIT, decimals, tuple(rules))


def _build_lattice(rule: GridRule) -> tuple[set[int], int]:
    """Return the offsets and period of one rule, in ticks."""
    if isinstance(rule, Ladder):
        return set(map(_to_ticks, rule.prices)), 0
    if isinstance(rule, Endings):
        return set(map(_to_ticks, rule.endings)), _to_ticks(rule.period)
    return {0}, _to_ticks(rule.unit)


def _to_ticks(amount: float) -> int:
    return int(Decimal(repr(amount)).scaleb(MAX_DECIMALS).to_integral_value())
