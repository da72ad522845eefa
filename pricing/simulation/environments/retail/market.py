"""A retail market week by week: exogenous shocks, expected sales and the sales export.

All shocks are drawn in advance, so that price paths compared on one seed share common random
numbers.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.simulation.environments.retail.demand import (
    Assortment,
    compute_attraction,
    compute_deflator,
    compute_perceived_price,
    generate_assortment,
)
from pricing.simulation.environments.retail.market_config import MarketConfig
from solvers.arrays import FloatArray

WEEKS_PER_YEAR = 52
GENERATED_HISTORY_START = pd.Timestamp("2024-01-01")
# In a week with a stock-out, stock covers between these shares of expected demand.
STOCKOUT_COVER = (0.3, 0.9)
MIN_ROUNDED_PRICE = 0.5


class Outcome(NamedTuple):
    """Expected sales at a path of regular prices. Arrays have shape (weeks, series_count)."""

    regular_prices: FloatArray
    units: FloatArray
    revenue: FloatArray
    profit: FloatArray


class RetailMarket:
    """One seed's market. Week 0 is the first simulated week of history.

    Args:
        config: the effects and their sizes.
        seed: fixes the catalogue, the history and every shock.
        week_count: the number of weeks after the history.
        assortment: the series. By default they are drawn from `config`.
        history: a sales export that ends at the list prices of `assortment`, with the columns of
            `export_sales`. By default `config.history_weeks` weeks are simulated.

    Attributes:
        history: the sales export at the start of the closed loop.
        first_week: the index of the first week after the history.
        start_prices: the last regular prices of the history.
    """

    def __init__(
        self,
        config: MarketConfig,
        seed: int,
        week_count: int = WEEKS_PER_YEAR,
        assortment: Assortment | None = None,
        history: pd.DataFrame | None = None,
    ) -> None:
        self.config, self.seed, self.week_count = config, seed, week_count
        self.assortment = assortment or generate_assortment(config, self._build_rng(0))
        self.first_week = config.history_weeks if history is None else 1
        self.start_date = GENERATED_HISTORY_START if history is None else history["date"].max()
        self.date_step = pd.Timedelta(weeks=1) if isinstance(self.start_date, pd.Timestamp) else 1
        self._draw_shocks()
        if history is None:
            self.past_prices = self._generate_past_prices()
            history = self.export_sales(self.past_prices[:0], range(self.first_week))
        else:
            self.past_prices = self.assortment.list_price[None]
        self.history = history
        self.start_prices: FloatArray = self.past_prices[-1]

    def compute_held_prices(self) -> FloatArray:
        """Return `start_prices` indexed to inflation, with shape (week_count, series_count)."""
        growth = self.price_level[self.first_week :] / self.price_level[self.first_week - 1]
        prices = np.outer(growth, self.start_prices)
        return self._apply_endings(prices) if self.config.inflation else prices

    def compute_outcome(self, prices: FloatArray, *, promotions: bool = True) -> Outcome:
        """Return expected sales at regular `prices`, a row for each week from `first_week`.

        With `promotions=False`, no promotion runs in those weeks.
        """
        weeks = range(self.first_week, self.first_week + len(prices))
        discount = self.discount[weeks] * promotions
        units = self._compute_demand(prices, weeks, discount) * np.fmin(self.stock_cover[weeks], 1)
        revenue = units * _apply_discount(prices, discount)
        cost = self.price_level[weeks, None] * self.assortment.cost
        return Outcome(prices, units, revenue, revenue - units * cost)

    def compute_elasticities(self, prices: FloatArray, week: int) -> FloatArray:
        """Return each series' long-run elasticity to its own regular price, the others' held."""
        assortment, step = self.assortment, 1e-6
        ratio = prices / self.price_level[week] / assortment.list_price
        old, new = (
            self.level[week] * compute_attraction(self.config, ratio * at, assortment.elasticity)
            for at in (1, 1 + step)
        )
        nest_level, nest_weight = map(assortment.sum_by_nest, (self.level[week], old))
        old_units = old * compute_deflator(self.config, nest_weight / nest_level)
        new_units = new * compute_deflator(self.config, (nest_weight - old + new) / nest_level)
        return np.asarray(np.log(new_units / old_units) / step)

    def export_sales(self, prices: FloatArray, weeks: range) -> pd.DataFrame:
        """Draw the sales of `weeks`, and return them as a retailer would export them.

        Args:
            prices: regular prices from `first_week` through the last of `weeks`.
            weeks: the weeks to export.
        """
        config, assortment, discount = self.config, self.assortment, self.discount[weeks]
        demand = self._compute_demand(prices, weeks, discount)
        units = self._build_rng(1, weeks.start).poisson(demand * self.noise[weeks])
        stock = np.ceil(demand * self.stock_cover[weeks])
        regular_prices = np.vstack([self.past_prices, prices])[weeks]
        dates = pd.Index([self.start_date + week * self.date_step for week in weeks])
        columns = {
            "date": dates.repeat(len(assortment.product)),
            "product": assortment.product * len(weeks),
            "store": assortment.store * len(weeks),
            "category": assortment.group * len(weeks),
            "price": _apply_discount(regular_prices, discount).ravel(),
            "units": np.fmin(units, stock).astype(np.int64).ravel(),
            "cost": (self.price_level[weeks, None] * assortment.cost).round(4).ravel(),
            "promo": (discount > 0).astype(np.int64).ravel(),
            "sold_out": (units >= stock).astype(np.int64).ravel(),
        }
        is_omitted = {
            "store": not any(assortment.store),
            "category": not (config.group_column and any(assortment.group)),
            "cost": config.margin is not None,
            "promo": not (config.promotion_rate and config.promotion_column),
            "sold_out": not config.stockout_rate,
        }
        return pd.DataFrame({name: columns[name] for name in columns if not is_omitted.get(name)})

    def _build_rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def _draw_shocks(self) -> None:
        """Set the exogenous arrays. Each has its own stream, so a longer run extends a shorter."""
        config, assortment = self.config, self.assortment
        shape = (self.first_week + self.week_count, len(assortment.product))
        years = np.arange(shape[0]) / WEEKS_PER_YEAR
        group_names, group = np.unique(assortment.group, return_inverse=True)
        walk, shock, season, noise, promotion, depth, stockout, cover = self._build_rng(2).spawn(8)

        self.price_level: FloatArray = (1 + config.inflation) ** years
        phase = season.random(len(group_names))[group]
        self.persistent_log_level = config.drift * walk.normal(size=shape).cumsum(axis=0)
        self.persistent_log_level += config.seasonality * np.sin(
            2 * np.pi * (years[:, None] + phase)
        )
        group_shock = config.group_shock * shock.normal(size=(shape[0], len(group_names)))
        self.level = assortment.units * np.exp(self.persistent_log_level + group_shock[:, group])
        self.noise = np.exp(config.noise * noise.normal(size=shape) - config.noise**2 / 2)
        is_promoted = promotion.random(shape) < config.promotion_rate
        self.discount = is_promoted * depth.uniform(*config.promotion_depth, shape)
        is_short = stockout.random(shape) < config.stockout_rate
        self.stock_cover = np.where(is_short, cover.uniform(*STOCKOUT_COVER, shape), np.nan)

    def _generate_past_prices(self) -> FloatArray:
        """Return regular prices that are reviewed at random weeks and held in between."""
        config, rng = self.config, self._build_rng(3)
        shape = (self.first_week, len(self.assortment.product))
        deviation = config.price_change_size * rng.normal(size=shape)
        deviation += config.endogeneity * self.persistent_log_level[: shape[0]]
        reviewed = (
            self.assortment.list_price * self.price_level[: shape[0], None] * np.exp(deviation)
        )
        is_review = rng.random(shape) < config.price_changes_per_year / WEEKS_PER_YEAR
        last_review = np.maximum.accumulate(is_review * np.arange(shape[0])[:, None])
        return self._apply_endings(np.take_along_axis(reviewed, last_review, axis=0))

    def _apply_endings(self, prices: FloatArray) -> FloatArray:
        """Return the nearest prices that the retailer would set by hand."""
        if not self.config.price_endings:
            return _round_prices(prices)
        endings = np.array(self.config.price_endings)
        candidates = np.rint(prices[..., None] - endings).clip(endings == 0) + endings
        nearest = np.abs(candidates - prices[..., None]).argmin(axis=-1, keepdims=True)
        return np.take_along_axis(candidates, nearest, axis=-1)[..., 0].round(2)

    def _compute_demand(self, prices: FloatArray, weeks: range, discount: FloatArray) -> FloatArray:
        """Return expected demand in `weeks`, given the regular `prices` from `first_week` on."""
        config, assortment = self.config, self.assortment
        path = np.vstack([self.past_prices, prices])[: weeks.stop]
        charged = _apply_discount(path[weeks], discount)
        perceived = path[weeks] * (compute_perceived_price(config, charged) / charged)
        ratio = perceived / self.price_level[weeks, None] / assortment.list_price
        attraction = compute_attraction(config, ratio, assortment.elasticity)
        attraction *= (1 - discount) ** assortment.promo_elasticity
        before = self.discount[weeks.start - 1] * (weeks.start > 0)
        attraction *= (1 - np.vstack([before, discount[:-1]])) ** config.promotion_dip
        if config.reference_effect:
            attraction *= self._compute_reference_factor(path)[weeks]
        level = self.level[weeks]
        nest_index = [
            assortment.sum_by_nest(weight * values) / assortment.sum_by_nest(weight)
            for weight, values in zip(level, attraction, strict=True)
        ]
        return np.asarray(level * attraction * compute_deflator(config, np.array(nest_index)))

    def _compute_reference_factor(self, path: FloatArray) -> FloatArray:
        """Return the response to the gap from an exponentially smoothed real regular price."""
        config = self.config
        log_price = pd.DataFrame(np.log(path / self.price_level[: len(path), None]))
        reference = log_price.ewm(alpha=1 - config.reference_memory, adjust=False).mean().shift()
        gap = (log_price - reference).fillna(0).to_numpy()
        sensitivity = config.reference_effect * np.where(gap > 0, config.loss_aversion, 1)
        return np.asarray(np.exp(-sensitivity * gap))


def _apply_discount(regular_prices: FloatArray, discount: FloatArray) -> FloatArray:
    return np.where(discount > 0, _round_prices(regular_prices * (1 - discount)), regular_prices)


def _round_prices(prices: FloatArray) -> FloatArray:
    return np.where(prices >= MIN_ROUNDED_PRICE, prices.round(2), prices)
