"""The oracle: prices that maximize true long-run profit, by coordinate ascent on a price grid.

It knows demand, but not the weeks in which promotions will run, and it does not exploit reference
prices by cycling.
"""

import numpy as np
import pandas as pd

from pricing.simulation.environments.retail.demand import (
    compute_attraction,
    compute_deflator,
    compute_mean_promotion_lift,
    compute_perceived_price,
)
from pricing.simulation.environments.retail.market import RetailMarket
from solvers.arrays import FloatArray

DEFAULT_MAX_CHANGE = 0.1
# The oracle stays within this factor of the real list price, as inelastic demand has no optimum.
MAX_PRICE_FACTOR = 2.0
_GRID_SIZE = 81
_SWEEP_COUNT = 2


def compute_oracle_prices(
    market: RetailMarket, max_change: float = DEFAULT_MAX_CHANGE
) -> FloatArray:
    """Return the oracle's regular prices, with shape (week_count, series_count).

    No price moves by more than the share `max_change` in a week.
    """
    prices, path = market.start_prices, []
    for week in range(market.first_week, market.first_week + market.week_count):
        prices = _maximize_profit(market, week, prices, max_change)
        path.append(prices)
    return np.array(path)


def _maximize_profit(
    market: RetailMarket, week: int, current: FloatArray, max_change: float
) -> FloatArray:
    """Return the best prices within one step of `current`, updating one series per nest at once."""
    config, assortment = market.config, market.assortment
    list_price = (assortment.list_price * market.price_level[week])[:, None]
    steps = np.linspace(-max_change, max_change, _GRID_SIZE)
    grid = np.outer(current, 1 + steps)
    if config.left_digit_bias:
        nines = np.floor(grid) - 0.01
        grid = np.hstack([grid, np.where(nines >= grid[:, :1], nines, grid)])
    ratio = compute_perceived_price(config, grid) / list_price
    lift, discounted_lift = (
        factor[:, None] for factor in compute_mean_promotion_lift(config, assortment)
    )
    weight = market.level[week, :, None] * compute_attraction(
        config, ratio, assortment.elasticity[:, None]
    )
    cost = (assortment.cost * market.price_level[week])[:, None]
    contribution = weight * (grid * discounted_lift - cost * lift)
    weight = weight * lift
    distance = np.abs(np.log(grid / list_price))
    is_allowed = distance <= np.maximum(np.log(MAX_PRICE_FACTOR), distance.min(axis=1)[:, None])

    series = np.arange(len(current))
    choice = np.full(len(current), _GRID_SIZE // 2)
    nest_level = assortment.sum_by_nest(market.level[week])[:, None]
    rank = pd.Series(series).groupby(assortment.nest).cumcount().to_numpy() * (
        config.substitution > 0
    )
    for active_rank in list(range(rank.max() + 1)) * _SWEEP_COUNT:
        rows = rank == active_rank
        nest_weight, nest_contribution = (
            (assortment.sum_by_nest(table[series, choice]) - table[series, choice])[rows, None]
            + table[rows]
            for table in (weight, contribution)
        )
        profit = nest_contribution * compute_deflator(config, nest_weight / nest_level[rows])
        choice[rows] = np.where(is_allowed[rows], profit, -np.inf).argmax(axis=1)
    return np.asarray(grid[series, choice])
