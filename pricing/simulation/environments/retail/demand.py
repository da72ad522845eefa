"""True demand of a retail market. It shares no code with the model that is fitted to it.

Expected units of series i are `level[i] * attraction[i] * deflator(index)`, where `index` is the
mean attraction of its nest (one group in one store), weighted by `level`. Attraction is 1 at the
list price. The deflator is `index ** -substitution` (nested CES demand) or, for logit demand,
`1 / (1 - substitution + substitution * index)` (multinomial logit with an outside option).
"""

from typing import NamedTuple

import numpy as np

from pricing.simulation.environments.retail.market_config import MarketConfig
from solvers.arrays import FloatArray, IntArray

# The demand of a whole nest is at least this elastic, so that a finite optimum exists.
MAX_NEST_ELASTICITY = -1.3
MIN_ATTRACTION = 1e-9


class Assortment(NamedTuple):
    """The series of a market. Every array has shape (series_count,).

    `units` are weekly sales at `list_price`. `elasticity` and `promo_elasticity` are those of
    attraction, so they exclude substitution. `nest` numbers the (group, store) pairs from 0.
    """

    product: list[str]
    store: list[str]
    group: list[str]
    nest: IntArray
    list_price: FloatArray
    cost: FloatArray
    units: FloatArray
    elasticity: FloatArray
    promo_elasticity: FloatArray

    def sum_by_nest(self, values: FloatArray) -> FloatArray:
        """Return, for each series, the sum of `values` over its nest."""
        return np.asarray(np.bincount(self.nest, values), dtype=float)[self.nest]


def compute_attraction(
    config: MarketConfig, price_ratio: FloatArray, elasticity: FloatArray
) -> FloatArray:
    """Return attraction at `price_ratio`, the real regular price over the list price."""
    if config.demand in ("exponential", "logit"):
        return np.exp(elasticity * (price_ratio - 1))
    if config.demand == "linear":
        return np.maximum(1 + elasticity * (price_ratio - 1), MIN_ATTRACTION)
    return np.asarray(price_ratio**elasticity)


def compute_deflator(config: MarketConfig, nest_index: FloatArray) -> FloatArray:
    """Return the factor by which a nest's mean attraction scales each member's units."""
    if config.demand == "logit":
        return 1 / (1 - config.substitution + config.substitution * nest_index)
    return np.asarray(nest_index**-config.substitution)


def compute_perceived_price(config: MarketConfig, prices: FloatArray) -> FloatArray:
    """Return prices under left-digit bias: the cents are shrunk toward 50."""
    return prices + config.left_digit_bias * (np.floor(prices) + 0.5 - prices)


def compute_mean_promotion_lift(
    config: MarketConfig, assortment: Assortment
) -> tuple[FloatArray, FloatArray]:
    """Return the mean factors by which promotions scale each series' units and its revenue."""
    rate, (smallest, largest) = config.promotion_rate, config.promotion_depth
    price_ratio = 1 - (smallest + (largest - smallest) * (np.arange(8) + 0.5) / 8)
    lift = price_ratio ** assortment.promo_elasticity[:, None]
    return 1 - rate + rate * lift.mean(axis=1), 1 - rate + rate * (lift * price_ratio).mean(axis=1)


def generate_assortment(config: MarketConfig, rng: np.random.Generator) -> Assortment:
    """Draw a catalogue whose list prices are about `config.price_error` from the joint optimum."""
    product_count, store_count = config.products, config.stores
    group_count = min(config.groups, product_count)
    product_index = np.repeat(np.arange(product_count), store_count)
    store_index = np.tile(np.arange(store_count), product_count)
    group_index = product_index * group_count // product_count

    def draw_normal() -> FloatArray:
        """Return standard normal draws, half of whose variance is shared within a group."""
        shared, own = rng.normal(size=group_count), rng.normal(size=product_count)
        return np.asarray((shared[group_index] + own[product_index]) / np.sqrt(2))

    elasticity = -1 + (config.elasticity + 1) * np.exp(config.elasticity_spread * draw_normal())
    elasticity = np.minimum(elasticity, MAX_NEST_ELASTICITY / (1 - config.substitution))
    list_price = np.maximum(8 * np.exp(0.4 * draw_normal()), 2).round(2)
    store_size = np.exp(0.3 * rng.normal(size=store_count) * (store_count > 1))
    assortment = Assortment(
        product=[f"product {index + 1:03}" for index in product_index],
        store=[f"store {index + 1:02}" if store_count > 1 else "" for index in store_index],
        group=[f"group {index + 1:02}" for index in group_index],
        nest=group_index * store_count + store_index,
        list_price=list_price,
        cost=np.zeros(len(list_price)),
        units=config.units * np.exp(0.5 * draw_normal() - 0.125) * store_size[store_index],
        elasticity=elasticity,
        promo_elasticity=config.promotion_elasticity_ratio * elasticity,
    )
    if config.margin is not None:
        return assortment._replace(cost=list_price * (1 - config.margin))
    log_error = config.price_bias + config.price_error * rng.normal(size=product_count)
    optimum = list_price * np.exp(-log_error[product_index])
    cost = _solve_rationalizing_cost(config, assortment, optimum)
    return assortment._replace(cost=np.clip(cost, 0.1 * list_price, 0.92 * list_price))


def _solve_rationalizing_cost(
    config: MarketConfig, assortment: Assortment, optimum: FloatArray
) -> FloatArray:
    """Return the costs at which `optimum` meets the first-order conditions of joint profit.

    Each margin is the inverse semi-elasticity of attraction plus a diversion term that is common
    to the nest.
    """
    ratio, step = optimum / assortment.list_price, 1e-6
    attraction = compute_attraction(config, ratio, assortment.elasticity)
    raised = compute_attraction(config, ratio * (1 + step), assortment.elasticity)
    own_margin = optimum * step / np.maximum(np.log(attraction / raised), step)
    units_lift, revenue_lift = compute_mean_promotion_lift(config, assortment)
    weight = assortment.units * attraction * units_lift
    nest_weight = assortment.sum_by_nest(weight)
    index = nest_weight / assortment.sum_by_nest(assortment.units)
    deflator, raised_deflator = (compute_deflator(config, index * at) for at in (1, 1 + step))
    diversion = np.log(deflator / raised_deflator) / step
    mean_margin = assortment.sum_by_nest(weight * own_margin) / nest_weight
    margin = own_margin + mean_margin * diversion / (1 - diversion)
    return np.asarray((optimum - margin) * revenue_lift / units_lift)
