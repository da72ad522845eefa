"""The compiled loops of a product scenario: the policies' rounds, and the oracle's."""

import math
from typing import Any, NamedTuple

from pricing.bandits.policies.linear import OFUL, Greedy, LinTS, Policy, SievedGreedy
from pricing.demand.curves import DemandCurve, DemandPosterior, transform_price
from pricing.demand.online import SalesObservation, predict_at_pivot, refit_model, update_posterior
from pricing.pricers.single.policies import LookAhead
from pricing.pricers.single.price_range import PriceRange
from pricing.pricers.single.state import (
    PriceBoundsAndCost,
    StackedProductStates,
    choose_price,
    compute_feasible_range,
    get_product_view,
)
from pricing.simulation.environments.product.demand import (
    BINOMIAL,
    NORMAL,
    TrueDemand,
    find_oracle_price,
    sample_units,
)
from pricing.simulation.environments.product.environment import Carryover, DemandOffsets
from solvers.arrays import FloatArray
from solvers.jit import (
    jit_inline,
    jit_kernel,
    jit_methods,
    jit_nogil,
    jit_when_called,
    to_kernel_argument,
)

GRID_INTERVALS, GRID_REFINEMENTS = 16, 5
_DISPATCHED_POLICIES = (LookAhead, Greedy, LinTS, OFUL, SievedGreedy)


class RoundBatch(NamedTuple):
    """The inputs of consecutive rounds, common to all policies. Arrays are (round, product).

    Attributes:
        parameters: A `TRUE_PARAMETERS` record for each product.
        covariates: With an extra first axis for the covariate.
        offsets: The changes to each demand curve.
        noise_draws: Standard normal draws for the sales.
        outlier_factors: The multipliers of the recorded units.
        policy_draws: Standard normal draws for the policy, along an extra last axis.
        carryover: The effects of past prices.
        first_round: The index of the first of these rounds.
    """

    parameters: Any
    covariates: FloatArray
    offsets: DemandOffsets
    noise_draws: FloatArray
    outlier_factors: FloatArray
    policy_draws: FloatArray
    carryover: Carryover
    first_round: int


class RoundLog(NamedTuple):
    """One policy's prices and units as (round, product), and its expected profit by round."""

    prices: FloatArray
    units: FloatArray
    profits: FloatArray


@jit_methods
class PolicyDispatcher(NamedTuple):
    """A tagged union of the common policies, which then share one compiled loop."""

    policy_index: int
    policies: Any

    def choose(self, prices: PriceRange, posterior: DemandPosterior, normals: FloatArray) -> Any:
        """Return the choice of the policy at `policy_index`."""
        look_ahead, greedy, lints, oful, sieved = self.policies
        if self.policy_index == 0:
            return look_ahead.choose(prices, posterior, normals)
        if self.policy_index == 1:
            return greedy.choose(prices, posterior, normals)
        if self.policy_index == 2:
            return lints.choose(prices, posterior, normals)
        if self.policy_index == 3:
            return oful.choose(prices, posterior, normals)
        return sieved.choose(prices, posterior, normals)


def wrap_policy(policy: Policy) -> Any:
    """Return `policy` as the first argument of `simulate_policy`."""
    if type(policy) not in _DISPATCHED_POLICIES:
        return to_kernel_argument(policy)
    policies = (policy if cls is type(policy) else cls() for cls in _DISPATCHED_POLICIES)
    index = _DISPATCHED_POLICIES.index(type(policy))
    return PolicyDispatcher(index, tuple(map(to_kernel_argument, policies)))


@jit_nogil
def simulate_policy(
    policy: Policy,
    products: StackedProductStates,
    batch: RoundBatch,
    log: RoundLog,
    past_prices: FloatArray,
    covariates: FloatArray,
) -> None:
    """Run the choose-observe loop of each product. `covariates` is workspace for one row.

    A row of `past_prices` is a product's ring buffer for the rival, and then its reference price.
    """
    for index in range(len(batch.parameters)):
        product, parameters = get_product_view(products, index), batch.parameters[index]
        bounds = PriceBoundsAndCost(parameters.low, parameters.high, parameters.cost)
        for t in range(len(log.profits)):
            for i in range(len(covariates)):
                covariates[i] = batch.covariates[i, t, index]
            prediction = predict_at_pivot(product.model, covariates)
            price = choose_price(policy, product, bounds, prediction, batch.policy_draws[t, index])
            mean, observation = _sample_sales(batch, t, index, price, past_prices)
            if update_posterior(
                product.model, prediction, price, covariates, observation, math.nan
            ):
                refit_model(product.model)
            log.prices[t, index], log.units[t, index] = price, observation.units
            log.profits[t] += (price - bounds.cost) * mean


@jit_kernel
def compute_oracle_profits(
    products: StackedProductStates, batch: RoundBatch, oracle: RoundLog, fixed_profits: FloatArray
) -> None:
    """Fill `oracle` for each round's optimal price, and `fixed_profits` for the best fixed one."""
    for index in range(len(batch.parameters)):
        prices = _build_oracle_range(products, batch.parameters, index)
        for t in range(len(fixed_profits)):
            demand = build_true_demand(batch.parameters, batch.offsets, t, index)
            price = oracle.prices[t, index] = find_oracle_price(demand, prices)
            oracle.profits[t] += demand.evaluate_at(price)
            fixed_profits[t] += demand.evaluate_at(batch.parameters[index].best_fixed_price)


@jit_kernel
def find_best_fixed_prices(
    products: StackedProductStates, parameters: Any, strata: DemandOffsets
) -> None:
    """Set each `best_fixed_price` by grid search between the optimal prices of the `strata`."""
    for index in range(len(parameters)):
        record, prices = parameters[index], _build_oracle_range(products, parameters, index)
        low, high = math.inf, -math.inf
        for stratum in range(len(strata.intercept)):
            price = find_oracle_price(build_true_demand(parameters, strata, stratum, index), prices)
            low, high = min(low, price), max(high, price)
        record.best_fixed_price, max_profit = low, -math.inf
        for _ in range(GRID_REFINEMENTS if low < high else 0):
            step = (high - low) / GRID_INTERVALS
            for point in range(GRID_INTERVALS + 1):
                price, profit = prices.round_price(low + point * step), 0.0
                for stratum in range(len(strata.intercept)):
                    demand = build_true_demand(parameters, strata, stratum, index)
                    profit += demand.evaluate_at(price)
                if profit > max_profit:
                    record.best_fixed_price, max_profit = price, profit
            low, high = record.best_fixed_price - step, record.best_fixed_price + step


@jit_inline
def build_true_demand(parameters: Any, offsets: DemandOffsets, row: int, index: int) -> TrueDemand:
    """Return the demand of the product at `index`, in one `row` of `offsets`."""
    record = parameters[index]
    intercept = record.intercept + offsets.intercept[row, index]
    slope = record.slope + offsets.slope[row, index]
    curve, scale = DemandCurve(record.curve, 0.0, intercept, slope), offsets.scale[row]
    return TrueDemand(curve, record.is_clipped != 0, record.shoppers * scale, record.cost)


@jit_when_called
def _build_oracle_range(products: StackedProductStates, parameters: Any, index: int) -> PriceRange:
    record = parameters[index]
    bounds = PriceBoundsAndCost(record.low, record.high, record.cost)
    return compute_feasible_range(get_product_view(products, index), bounds, math.nan)


@jit_inline
def _sample_sales(
    batch: RoundBatch, t: int, index: int, price: float, past_prices: FloatArray
) -> tuple[float, SalesObservation]:
    """Return the expected units and the observation of the product at `index` in round `t`."""
    record, carryover = batch.parameters[index], batch.carryover
    demand = build_true_demand(batch.parameters, batch.offsets, t, index)
    if carryover.reference_effect > 0 or carryover.rival_effect > 0:
        curve, _, level, slope = demand.curve
        feature = transform_price(curve, price)
        level += _advance_carryover(carryover, past_prices[index], batch.first_round + t, feature)
        shifted = DemandCurve(curve, 0.0, level, slope)
        demand = TrueDemand(shifted, demand.is_clipped, demand.shoppers, demand.cost)
    mean = demand.predict_units(price)
    if not abs(mean) < 1e30:
        raise ValueError("The simulated demand overflows. Check the intercept, slope and effects.")
    noise, normal = record.noise * batch.offsets.scale[t], batch.noise_draws[t, index]
    noise = noise if record.distribution == NORMAL else record.noise
    units = sample_units(record.distribution, mean, noise, record.shoppers, normal)
    units *= batch.outlier_factors[t, index]
    if record.distribution == BINOMIAL:
        return mean, SalesObservation(min(units, record.shoppers), record.shoppers, False)
    return mean, SalesObservation(units, 1.0, False)


@jit_when_called
def _advance_carryover(
    carryover: Carryover, past_features: FloatArray, round_index: int, feature: float
) -> float:
    """Return the effect of past prices on the linear predictor, and append the price `feature`."""
    for i in range(len(past_features) if round_index == 0 else 0):
        past_features[i] = feature
    slot = round_index % carryover.rival_delay
    rival_gap, reference_gap = past_features[slot] - feature, past_features[-1] - feature
    past_features[slot] = feature
    past_features[-1] = feature + carryover.reference_memory * reference_gap
    return float(carryover.rival_effect * rival_gap + carryover.reference_effect * reference_gap)
