"""One run of a season with Poisson or Bernoulli demand. Regret is against the fluid LP bound."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pricing.bandits.policies.linear import Greedy, Policy
from pricing.demand.online import OnlineDemandModel
from pricing.numerics.rng import convert_normal_to_uniform
from pricing.pricers.stock.planning import (
    Season,
    consume_stock,
    count_available,
    solve_plan,
    sum_remaining_traffic,
    sum_traffic,
)
from pricing.pricers.stock.state import DRAWS_PER_PRODUCT, StockState, choose_prices, update_models
from pricing.simulation.environments.product.demand import sample_poisson
from pricing.simulation.environments.stock.plots import plot_season
from pricing.simulation.plots import FigureSection
from pricing.simulation.scenario import RandomStreams, Run
from pricing.simulation.trace import TraceRecorder
from solvers.arrays import FloatArray
from solvers.jit import call_kernel, jit_inline, jit_nogil

PACINGS = ("stock-left", "opening-stock", "none")
REMAINING_STOCK, INITIAL_STOCK, NO_PACING, CALENDAR = range(4)
MAX_TRACED_VALUES, MAX_PLOTTED_ROUNDS = 10_000, 400


@dataclass(frozen=True)
class Calendar:
    """A baseline that steps evenly down each price grid, regardless of sales."""


class StockMarket(NamedTuple):
    """The initial season, and the expected units at each of its prices.

    Each run multiplies a product's `demand` by a lognormal factor with mean 1 and `log_stds`.
    """

    products: Sequence[str]
    resources: Sequence[str]
    season: Season
    demand: FloatArray
    log_stds: FloatArray
    is_bernoulli: bool


class PacedPolicy(NamedTuple):
    """A policy, the index of its pacing in `PACINGS`, and its initial demand models."""

    label: str
    policy: Any
    pacing: int
    models: OnlineDemandModel


class RoundBatch(NamedTuple):
    """The inputs that all policies share over consecutive rounds."""

    demand: FloatArray
    is_bernoulli: bool
    initial_stock: FloatArray
    total_traffic: float
    profit_bound: float
    """Per unit of traffic."""
    noise_draws: FloatArray
    policy_draws: FloatArray


class RoundLog(NamedTuple):
    """One policy's outputs, by round and then by product or resource."""

    prices: FloatArray
    units: FloatArray
    stock: FloatArray
    regrets: FloatArray
    profits: FloatArray


class StockRun(Run):
    """Simulates each policy through the steps that `StockPricer` runs."""

    def __init__(
        self, market: StockMarket, policies: Sequence[PacedPolicy], streams: RandomStreams
    ) -> None:
        self._market, self._policies = market, policies
        self._states = [StockState(each.models.copy(), market.season.copy()) for each in policies]
        self._noise_rng = streams.create_environment_rng()
        self._policy_rng = streams.create_policy_rng()
        stds, season = market.log_stds, market.season.copy()
        multipliers = np.exp(stds * (self._noise_rng.standard_normal(len(stds)) - stds / 2))
        season.demand[:] = market.demand * multipliers[:, None]
        traffic = sum_remaining_traffic(season)
        bound = solve_plan(season, season.stock, traffic)
        self._constants = (season.demand, market.is_bernoulli, season.stock, traffic, bound)
        labels, horizon = [each.label for each in policies], int(season.clock["horizon"][0])
        max_traced = MAX_TRACED_VALUES // max(season.uses.shape)
        self._recorder = TraceRecorder(labels, horizon, max_traced, MAX_PLOTTED_ROUNDS)
        self._is_traced = streams.run == 0

    def simulate_rounds(self, first_round: int, round_count: int) -> FloatArray:
        product_count, resource_count = self._market.season.uses.shape
        shape, policy_count = (round_count, product_count), len(self._policies)
        batch = RoundBatch(
            *self._constants,
            self._noise_rng.standard_normal(shape),
            self._policy_rng.standard_normal((*shape, DRAWS_PER_PRODUCT)),
        )
        prices, units = np.empty((2, policy_count, *shape))
        stock = np.empty((policy_count, round_count, resource_count))
        metrics, sold_out = np.zeros((policy_count, 2, round_count)), np.zeros(product_count)
        for index, (_, policy, pacing, _) in enumerate(self._policies):
            if isinstance(policy, Calendar):
                policy, pacing = Greedy(), CALENDAR
            log = RoundLog(prices[index], units[index], stock[index], *metrics[index])
            call_kernel(_simulate_policy, policy, pacing, self._states[index], batch, log, sold_out)
        if self._is_traced:
            prices, units, stock = (array.swapaxes(0, 1) for array in (prices, units, stock))
            self._recorder.record(first_round, prices=prices, units=units, stock=stock)
        return metrics

    def compute_final_metrics(self, totals: FloatArray) -> FloatArray:
        bound, initial = totals[0].sum(), self._market.season.stock
        remaining = np.array([state.season.stock[initial > 0] for state in self._states])
        unsold = (remaining / initial[initial > 0]).sum(axis=1) / max(remaining.shape[1], 1)
        return np.column_stack([totals[:, 1] / (bound or math.inf), 1 - unsold])

    def build_figures(self) -> Sequence[FigureSection]:
        return plot_season(self._recorder, self._market.products, self._market.resources)

    def build_trace(self) -> Mapping[str, Any]:
        trace, products = self._recorder.get_traced(), self._market.products
        columns = {"product": np.array([[products]])} if any(products) else {}
        columns |= {"price": trace["prices"], "units": trace["units"]}
        for index, name in enumerate(self._market.resources):
            columns[f"{name or 'stock'} left"] = trace["stock"][:, :, index]
        return self._recorder.build_table(columns)


@jit_nogil
def _simulate_policy(
    policy: Policy,
    pacing: int,
    state: StockState,
    batch: RoundBatch,
    log: RoundLog,
    sold_out: FloatArray,
) -> None:
    season = state.season
    for row in range(len(batch.noise_draws)):
        prices, units, exposure = log.prices[row], log.units[row], sum_traffic(season, 1)
        if pacing == CALENDAR:
            _choose_calendar_prices(season, prices)
        else:
            stock, traffic = season.stock, sum_remaining_traffic(season)
            if pacing != REMAINING_STOCK:
                stock, traffic = batch.initial_stock, batch.total_traffic * (pacing != NO_PACING)
            choose_prices(
                policy, state, stock, traffic, prices[:0], batch.policy_draws[row], prices
            )
        for product in range(len(prices)):
            demand = _sample_demand(season, batch, row, product, prices[product], exposure)
            units[product] = min(demand, count_available(season, product))
            if units[product] > 0:
                consume_stock(season, product, units[product])
                margin = prices[product] - season.products[product].cost
                log.profits[row] += margin * units[product]
        log.regrets[row] = batch.profit_bound * exposure - log.profits[row]
        season.clock[0].round_index += 1
        update_models(state, prices, units, prices[:0], sold_out, exposure, False)
        for resource in range(len(season.stock)):
            log.stock[row, resource] = season.stock[resource]


@jit_inline
def _sample_demand(
    season: Season, batch: RoundBatch, row: int, product: int, price: float, exposure: float
) -> float:
    for index in range(season.prices.shape[1]):
        if season.prices[product, index] == price:
            mean, draw = batch.demand[product, index] * exposure, batch.noise_draws[row, product]
            if batch.is_bernoulli:
                return 1.0 if convert_normal_to_uniform(-draw) < mean else 0.0
            return sample_poisson(mean, draw)
    return 0.0


@jit_inline
def _choose_calendar_prices(season: Season, prices: FloatArray) -> None:
    clock = season.clock[0]
    for product in range(len(prices)):
        index = clock.round_index * season.products[product].price_count // clock.horizon
        is_in_stock = count_available(season, product) >= 1
        prices[product] = season.prices[product, index] if is_in_stock else math.nan
