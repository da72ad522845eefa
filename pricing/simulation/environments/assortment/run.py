"""One run of an assortment scenario, with common random numbers for all the policies."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np

from pricing.pricers.assortment.objective import LinearDemand
from pricing.pricers.assortment.posterior import count_normal_draws
from pricing.pricers.assortment.state import AssortmentState
from pricing.simulation.covariates import CovariateGenerator
from pricing.simulation.environments.assortment import plots
from pricing.simulation.environments.assortment.environment import AssortmentMarket
from pricing.simulation.plots import FigureSection
from pricing.simulation.scenario import PolicyConfig, RandomStreams, Run
from pricing.simulation.trace import MAX_TRACED_ROUNDS, TraceRecorder
from solvers.arrays import FloatArray

MAX_TRACED_PRICES = 50_000
_NOISE_STREAM, _COVARIATE_STREAM = range(2)


def create_state(market: AssortmentMarket, config: PolicyConfig, horizon: int) -> AssortmentState:
    """Return the initial state of one policy."""
    return AssortmentState(
        market.constraints,
        market.bounds,
        len(market.covariates),
        deepcopy(config.policy),
        market.start,
        horizon if config.get_flag("knows_horizon") else None,
        config.options.get("half_life"),
    )


class AssortmentRun(Run):
    """Simulates each policy through the steps that `AssortmentPricer` runs."""

    def __init__(
        self,
        market: AssortmentMarket,
        policy_configs: Sequence[PolicyConfig],
        horizon: int,
        streams: RandomStreams,
    ) -> None:
        self._market, self._polytope = market, market.build_static_polytope()
        self._states = [create_state(market, config, horizon) for config in policy_configs]
        self._generators = [
            CovariateGenerator(config, streams.create_environment_rng(_COVARIATE_STREAM, index))
            for index, config in enumerate(market.covariates)
        ]
        self._noise_rng = streams.create_environment_rng(_NOISE_STREAM)
        self._policy_rng = streams.create_policy_rng()
        labels, self._is_traced = [config.label for config in policy_configs], streams.run == 0
        max_traced = min(MAX_TRACED_ROUNDS, MAX_TRACED_PRICES // len(market.start))
        self._recorder = TraceRecorder(labels, horizon, max_traced, plots.MAX_PLOTTED_POINTS)

    def simulate_rounds(self, first_round: int, round_count: int) -> FloatArray:
        market, count = self._market, len(self._market.start)
        values = np.empty((len(self._generators), round_count, 1))
        for generator, column in zip(self._generators, values, strict=True):
            generator.fill_values(np.arange(first_round, first_round + round_count), column)
        covariates = np.ascontiguousarray(values[:, :, 0].T)
        # Unlike a matrix product, this sums in the same order for any `round_count`.
        levels = market.intercepts + (covariates[:, None] * market.effects).sum(axis=2)
        noise = market.noise_std * self._noise_rng.standard_normal((round_count, count))
        normals = self._policy_rng.standard_normal((round_count, count_normal_draws(count)))
        outcomes = [
            self._simulate_policy(s, covariates, levels + noise, normals) for s in self._states
        ]
        prices, units = np.stack(outcomes, axis=1)
        optimal = self._compute_optimal_prices(levels)
        if self._is_traced:
            by_round = {"prices": prices.swapaxes(0, 1), "units": units.swapaxes(0, 1)}
            self._recorder.record(first_round, covariates=covariates, optimal=optimal, **by_round)
        profits = market.compute_profits(prices, levels)
        return np.stack([market.compute_profits(optimal, levels) - profits, profits], axis=1)

    def compute_final_metrics(self, totals: FloatArray) -> FloatArray:
        optimal_profits = totals.sum(axis=1, keepdims=True)
        return totals[:, 1:] / np.where(optimal_profits > 0, optimal_profits, np.inf)

    def build_figures(self) -> Sequence[FigureSection]:
        market, recorder = self._market, self._recorder
        estimates = [state.posterior.estimate().coefficients[:, 1:] for state in self._states]
        return [
            plots.plot_price_paths(market, recorder),
            *([plots.plot_polytope(market, recorder)] if len(market.start) > 1 else []),
            plots.plot_estimated_slopes(market.slopes, recorder.labels, estimates),
        ]

    def build_trace(self) -> Mapping[str, Any]:
        trace = self._recorder.get_traced()
        columns = {
            "product": np.array([[self._market.constraints.products.names]]),
            "price": trace["prices"],
            "units": trace["units"],
            "best_price": trace["optimal"][:, None],
        }
        names = [config.name for config in self._market.covariates]
        covariates = dict(zip(names, trace["covariates"].T, strict=True))
        return self._recorder.build_table(columns, covariates)

    def _simulate_policy(
        self,
        state: AssortmentState,
        covariates: FloatArray,
        levels: FloatArray,
        normals: FloatArray,
    ) -> FloatArray:
        """Return the prices and the units, stacked in an array of shape (2, round, product)."""
        bounds, slopes = self._market.bounds, self._market.slopes
        outcomes = np.empty((2, *levels.shape))
        rounds = zip(covariates, levels, normals, *outcomes, strict=True)
        for row, level, draws, prices, units in rounds:
            prices[:] = state.choose_prices(bounds, row, draws)
            np.add(level, slopes.dot(prices), out=units)
            state.observe_batch(state.build_round(prices, row, units))
        return outcomes

    def _compute_optimal_prices(self, levels: FloatArray) -> FloatArray:
        if not self._market.effects.any():
            return np.broadcast_to(self._constant_optimum, levels.shape)
        return np.array([self._solve_optimum(level) for level in levels])

    @cached_property
    def _constant_optimum(self) -> FloatArray:
        return self._solve_optimum(self._market.intercepts)

    def _solve_optimum(self, level: FloatArray) -> FloatArray:
        return self._polytope.best(LinearDemand(np.column_stack([level, self._market.slopes])))
