"""One run of a product scenario, with common random numbers across policies."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from pricing.demand.online import get_model_view
from pricing.demand.online.pooled_prior import get_next_pooling_round, pool_stacked_models
from pricing.pricers.single.state import (
    NORMAL_DRAW_COUNT,
    PriceBoundsAndCost,
    StackedProductStates,
    create_product_state,
    index_interactions,
    stack_product_states,
)
from pricing.simulation.environments.product.environment import (
    NOISE_STREAM,
    OUTLIER_STREAM,
    ProductEnvironment,
)
from pricing.simulation.environments.product.kernels import (
    RoundBatch,
    RoundLog,
    build_true_demand,
    compute_oracle_profits,
    find_best_fixed_prices,
    simulate_policy,
    wrap_policy,
)
from pricing.simulation.environments.product.plots import build_demand_figure, build_price_figure
from pricing.simulation.plots import FigureSection
from pricing.simulation.scenario import PolicyConfig, RandomStreams, Run
from pricing.simulation.trace import TraceRecorder
from solvers.arrays import FloatArray
from solvers.jit import call_kernel


class Agent(NamedTuple):
    """One policy, with its own state for every product."""

    label: str
    policy: Any
    products: StackedProductStates
    is_pooled: bool

    def copy(self) -> "Agent":
        """Return a copy for one run. Compiled policies are stateless, and so are shared."""
        policy = self.policy if isinstance(self.policy, tuple) else deepcopy(self.policy)
        return self._replace(policy=policy, products=self.products.copy())


def create_agent(environment: ProductEnvironment, config: PolicyConfig) -> Agent:
    """Return the initial state of the policy of `config`."""
    curve, is_binomial = environment.demand.curve, environment.demand.sales == "binomial"
    is_learnable = curve != "clipped-linear" and (curve != "logit" or is_binomial)
    demand = config.options.get("demand", curve if is_learnable else "linear")
    if demand == "logit" and not is_binomial:
        raise ValueError('A policy with demand = "logit" needs demand.sales = "binomial".')
    names = [covariate.name for covariate in environment.covariates]
    default = [covariate.name for covariate in environment.covariates if covariate.slope_effect]
    interactions = index_interactions(config.options.get("interactions", default), names)
    states = []
    for product, constraints in zip(environment.products, environment.constraints, strict=True):
        try:
            state = create_product_state(
                PriceBoundsAndCost(product.low or 0.0, product.high or 0.0, product.cost),
                constraints,
                len(environment.covariates),
                demand,
                product.start,
                environment.round_count if config.get_flag("knows_horizon") else None,
                config.options.get("half_life"),
                config.policy,
                interactions,
            )
        except ValueError as error:
            prefix = f'product "{product.name}": ' if product.name else ""
            raise ValueError(f"{prefix}{error}") from None
        states += [state] * product.count
    is_pooled = config.get_flag("pooled") and len(states) > 1
    return Agent(config.label, wrap_policy(config.policy), stack_product_states(states), is_pooled)


class ProductRun(Run):
    """Simulates copies of `agents` in one sample of `environment`."""

    def __init__(
        self, environment: ProductEnvironment, agents: Sequence[Agent], streams: RandomStreams
    ) -> None:
        self._environment, self._agents = environment, [agent.copy() for agent in agents]
        self._parameters = environment.sample_parameters(streams)
        find_best_fixed_prices(agents[0].products, self._parameters, environment.stratum_offsets)
        self._past_prices = np.zeros(
            (len(agents), environment.product_count, environment.carryover.rival_delay + 1)
        )
        self._generators = environment.create_covariate_generators(streams)
        self._noise_rng = streams.create_environment_rng(NOISE_STREAM)
        if environment.demand.outliers:
            self._outlier_rng = streams.create_environment_rng(OUTLIER_STREAM)
        self._policy_rng, self._is_recorded = streams.create_policy_rng(), streams.run == 0
        self._recorder = TraceRecorder([agent.label for agent in agents], environment.round_count)

    def simulate_rounds(self, first_round: int, round_count: int) -> FloatArray:
        pooled_agents = [agent for agent in self._agents if agent.is_pooled]
        metrics, end = [], first_round + round_count
        while first_round < end:
            pooling_round = get_next_pooling_round(first_round) if pooled_agents else math.inf
            stop = int(min(pooling_round, end))
            metrics.append(self._simulate_batch(first_round, stop - first_round))
            for agent in pooled_agents if stop == pooling_round else ():
                pool_stacked_models(agent.products.models)
            first_round = stop
        return metrics[0] if len(metrics) == 1 else np.concatenate(metrics, axis=2)

    def compute_final_metrics(self, totals: FloatArray) -> FloatArray:
        regret, profit = totals[:, :1], totals[:, 1:2]
        oracle_profit = regret + profit
        return np.divide(profit, oracle_profit, out=np.zeros_like(profit), where=oracle_profit > 0)

    def build_figures(self) -> Sequence[FigureSection]:
        environment, parameters = self._environment, self._parameters
        covariates = self._recorder.get_plotted()["covariates"].mean(axis=0)
        last_round = np.array([environment.round_count - 1])
        offsets = environment.compute_offsets(covariates[:, None, None], last_round)
        demand = build_true_demand(parameters, offsets, 0, 0)
        models = {agent.label: get_model_view(agent.products.models, 0) for agent in self._agents}
        prices = np.linspace(parameters["low"][0], parameters["high"][0], 60)
        if environment.demand.sales == "binomial":
            demand = demand._replace(shoppers=1.0)
        return [
            build_price_figure(self._recorder, len(parameters)),
            build_demand_figure(demand, models, prices[prices > 0], covariates),
        ]

    def build_trace(self) -> Mapping[str, Any]:
        trace = self._recorder.get_traced()
        names = [covariate.name for covariate in self._environment.covariates]
        columns = {name: trace[name] for name in ("price", "units", "best_price")}
        covariates = dict(zip(names, trace["covariates"].T, strict=True))
        return self._recorder.build_table(columns, covariates)

    def _sample_batch(self, first_round: int, round_count: int) -> RoundBatch:
        environment, demand = self._environment, self._environment.demand
        shape, rounds = (round_count, len(self._parameters)), first_round + np.arange(round_count)
        covariates = environment.sample_covariates(self._generators, rounds)
        outlier_factors = np.ones(shape)
        if demand.outliers:
            outlier_factors[self._outlier_rng.random(shape) < demand.outliers] = demand.outlier_size
        return RoundBatch(
            self._parameters,
            covariates,
            environment.compute_offsets(covariates, rounds),
            self._noise_rng.standard_normal(shape),
            outlier_factors,
            self._policy_rng.standard_normal((*shape, NORMAL_DRAW_COUNT)),
            environment.carryover,
            first_round,
        )

    def _simulate_batch(self, first_round: int, round_count: int) -> FloatArray:
        """Return the regret, profit and gain over the best fixed price: (policy, metric, round)."""
        batch = self._sample_batch(first_round, round_count)
        metrics = np.zeros((len(self._agents), 3, round_count))
        prices, units = np.empty((2, len(self._agents) + 1, *batch.noise_draws.shape))
        oracle, fixed = (
            RoundLog(prices[-1], units[-1], np.zeros(round_count)),
            np.zeros(round_count),
        )
        compute_oracle_profits(self._agents[0].products, batch, oracle, fixed)
        workspace = np.empty(len(self._generators))
        for index, agent in enumerate(self._agents):
            log = RoundLog(prices[index], units[index], metrics[index, 1])
            arguments = agent.products, batch, log, self._past_prices[index], workspace
            call_kernel(simulate_policy, agent.policy, *arguments)
        np.subtract(oracle.profits, metrics[:, 1], out=metrics[:, 0])
        np.subtract(metrics[:, 1], fixed, out=metrics[:, 2])
        if self._is_recorded:
            self._recorder.record(
                first_round,
                price=prices[:-1, :, 0].T,
                units=units[:-1, :, 0].T,
                best_price=oracle.prices[:, 0],
                covariates=batch.covariates[:, :, 0].T,
            )
        return metrics
