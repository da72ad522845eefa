"""Safeguards on Thompson sampling over a price grid: forced exploration and a trust region."""

import math
from typing import Any

from pricing.pricers.stock.planning import Season, is_stock_binding
from solvers.jit import jit_kernel

# A price is at most this fraction of the grid, rounded up, outside the observed prices.
TRUST_REGION_FRACTION = 0.2
# Where past prices affect demand, a round repeats the last price with this probability.
REPEAT_PROBABILITY = 0.8
# A higher price is held for TEST_LENGTH rounds each time that the observation count doubles.
FIRST_TEST_ROUND, TEST_LENGTH = 32, 16


@jit_kernel
def adjust_price_index(
    season: Season, statistics: Any, product: int, index: int, uniform: float
) -> int:
    """Return the grid index to use instead of the planned `index`. Prices fall as it rises.

    Args:
        season: The season, with this round's plan.
        statistics: The scalar state of the product's demand model.
        product: The product's index.
        index: The planned index.
        uniform: A random draw from 0 to 1.
    """
    grid, count = season.prices[product], season.products[product].price_count
    round_count, sale_count = statistics.observation_count, statistics.sale_count
    if 2 * sale_count < round_count:
        # If rare sales are all at the lowest price, the estimated slope diverges (separation).
        if sale_count > 0 and index == count - 1 and uniform < 1 / math.sqrt(4 + sale_count):
            index = max(index - 1, 0)
    elif _is_test_round(round_count) and not is_stock_binding(season, product):
        # Prices that change in every round reveal only the short-run response, which is steeper.
        index = max(index - 1, 0)
    elif statistics.gap_effect != 0 and uniform < REPEAT_PROBABILITY:
        for other in range(count):
            index = other if grid[other] == statistics.latest_price else index
    # A misspecified curve is accurate only near its data, and distant data bias it.
    step = math.ceil(TRUST_REGION_FRACTION * count)
    while index + step < count and grid[index + step] > statistics.max_price:
        index += 1
    while index - step >= 0 and grid[index - step] < statistics.min_price:
        index -= 1
    return index


@jit_kernel
def _is_test_round(round_count: int) -> bool:
    start = FIRST_TEST_ROUND
    while 2 * start <= round_count:
        start *= 2
    return start <= round_count < start + TEST_LENGTH
