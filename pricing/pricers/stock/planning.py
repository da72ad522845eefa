"""The fluid (deterministic) linear program of network revenue management, re-solved each round.

After Ferreira, Simchi-Levi and Wang (2018). Given each product's demand d at each of its prices,
the plan is the fraction x of the remaining traffic to serve at each price:

    maximize    the sum of (price - cost) d x
    subject to  the sum of x <= 1, for each product
                the sum of uses d x <= remaining stock / remaining traffic, for each resource
"""

import math
from typing import Any, NamedTuple

import numpy as np

from solvers.arrays import FloatArray, create_record_dtype
from solvers.jit import jit_inline, jit_kernel
from solvers.simplex import PackingProgram, solve_packing_program

TOLERANCE = 1e-9
# A cut is irreversible, so a markdown takes at least this many rounds to cross a long price grid.
MIN_MARKDOWN_STEPS = 8
CLOCK_DTYPE = create_record_dtype([("round_index", "i8"), ("horizon", "i8"), ("is_markdown", "i8")])
PRODUCT_DTYPE = create_record_dtype(
    [
        ("cost", "f8"),
        ("start", "f8"),
        ("price_count", "i8"),
        ("ceiling", "f8"),  # In a markdown, the lowest price so far.
    ]
)


class Season(NamedTuple):
    """The products, inventory and calendar of a selling season, and the planner's workspace.

    Attributes:
        products: One `PRODUCT_DTYPE` record per product.
        prices: Shape (product, price), descending. A short row repeats its last price.
        uses: Shape (product, resource): the amount that one unit consumes.
        stock: The remaining amount of each resource.
        clock: One `CLOCK_DTYPE` record.
        cumulative_traffic: The cumulative sum, from 0, of a repeating traffic pattern.
        demand: The units per unit of traffic at each of `prices`. The input of `solve_plan`.
    """

    products: Any
    prices: FloatArray
    uses: FloatArray
    stock: FloatArray
    clock: Any
    cumulative_traffic: FloatArray
    demand: FloatArray
    program: PackingProgram

    def copy(self) -> "Season":
        """Return a copy that shares only the constant arrays."""
        copies = {
            key: getattr(self, key).copy() for key in ("products", "stock", "clock", "demand")
        }
        return self._replace(program=PackingProgram._make(map(np.copy, self.program)), **copies)


@jit_kernel
def solve_plan(season: Season, stock: FloatArray, traffic: float) -> float:
    """Write the plan to `season.program.point`, and return its profit per unit of traffic."""
    tableau, (product_count, price_count) = season.program.tableau, season.prices.shape
    for row in range(product_count):
        for column in range(product_count * price_count):
            tableau[row, column] = 0.0
    for product in range(product_count):
        settings, is_in_stock = season.products[product], count_available(season, product) >= 1
        ceiling = max(settings.ceiling, season.prices[product, -1])
        for index in range(price_count):
            column, price = product * price_count + index, season.prices[product, index]
            units = season.demand[product, index] if is_in_stock and price <= ceiling else 0.0
            tableau[product, column] = 1.0
            tableau[-1, column] = (price - settings.cost) * units
            for resource in range(len(stock)):
                used = season.uses[product, resource] * units * traffic
                fraction = used / stock[resource] if used > 0 else 0.0
                tableau[product_count + resource, column] = fraction
    return solve_packing_program(season.program)


@jit_inline
def find_planned_index(season: Season, product: int, quantile: float) -> int:
    """Return the index of the price at `quantile` of the plan, highest first, or -1 if off sale."""
    price_count, start = season.products[product].price_count, product * season.prices.shape[1]
    fractions, total = season.program.point[start : start + price_count], 0.0
    for fraction in fractions:
        total += fraction
    # Unplanned time is spent off sale only if that saves stock for another product.
    quantile -= 1 - total
    if quantile < 0 and season.demand[product, -1] > 0 and _has_shared_resource(season, product):
        return -1
    for index, fraction in enumerate(fractions):
        quantile -= fraction
        if quantile <= TOLERANCE and fraction > 0:
            return index
    # The estimated demand is zero at every price, which only the lowest price can refute.
    return int(price_count - 1)


@jit_inline
def find_markdown_index(season: Season, product: int, current_index: int) -> int:
    """Return the index of this round's price in a markdown that is at `current_index`."""
    # The plan runs from its highest price down, and this round takes the price at its midpoint.
    midpoint = sum_traffic(season, 1) / sum_remaining_traffic(season) / 2
    step_count = min(count_remaining_rounds(season), MIN_MARKDOWN_STEPS)
    max_index = current_index + math.ceil(season.products[product].price_count / step_count)
    return int(min(find_planned_index(season, product, midpoint), max_index))


@jit_inline
def is_stock_binding(season: Season, product: int) -> bool:
    """Return whether the plan nearly exhausts any resource that `product` uses."""
    price_count, traffic = season.prices.shape[1], sum_remaining_traffic(season)
    for resource in range(len(season.stock)):
        rate = 0.0
        for column, fraction in enumerate(season.program.point):
            other, index = divmod(column, price_count)
            rate += fraction * season.demand[other, index] * season.uses[other, resource]
        if season.uses[product, resource] > 0 and rate * traffic > 0.9 * season.stock[resource]:
            return True
    return False


@jit_inline
def consume_stock(season: Season, product: int, units: float) -> None:
    """Subtract the resources that `units` of `product` use."""
    for resource in range(len(season.stock)):
        remaining = season.stock[resource] - units * season.uses[product, resource]
        season.stock[resource] = max(remaining, 0.0)


@jit_inline
def count_available(season: Season, product: int) -> float:
    """Return the whole units of `product` that the stock can supply if nothing else sells."""
    units = math.inf
    for resource in range(len(season.stock)):
        if season.uses[product, resource] > 0:
            units = min(units, season.stock[resource] / season.uses[product, resource])
    return float(np.floor(units + TOLERANCE))


@jit_inline
def count_remaining_rounds(season: Season) -> int:
    """Return the rounds left, including this one. A round past the horizon counts as the last."""
    return int(max(season.clock[0].horizon - season.clock[0].round_index, 1))


@jit_inline
def sum_traffic(season: Season, round_count: int) -> float:
    """Return the traffic of the next `round_count` rounds, including this one."""
    totals = season.cumulative_traffic
    start = season.clock[0].round_index % (len(totals) - 1)
    cycle_count, end = divmod(start + round_count, len(totals) - 1)
    return float(cycle_count * totals[-1] + (totals[end] - totals[start]))


@jit_inline
def sum_remaining_traffic(season: Season) -> float:
    """Return the traffic from this round to the end of the season."""
    return sum_traffic(season, count_remaining_rounds(season))


@jit_inline
def _has_shared_resource(season: Season, product: int) -> bool:
    """Return whether the plan gives any resource of `product` to another product."""
    for column, fraction in enumerate(season.program.point):
        other = column // season.prices.shape[1]
        for resource in range(len(season.stock) if fraction > 0 and other != product else 0):
            if season.uses[product, resource] > 0 and season.uses[other, resource] > 0:
                return True
    return False
