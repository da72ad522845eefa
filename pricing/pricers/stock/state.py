"""Thompson sampling under inventory constraints (Ferreira, Simchi-Levi and Wang, 2018).

These are the decision and update steps that `StockPricer` and the simulator share.
"""

import math
from typing import NamedTuple

from pricing.bandits.policies.linear import Greedy, LinTS, Policy
from pricing.demand.curves import LINEAR, DemandCurve, DemandPosterior
from pricing.demand.online import (
    OnlineDemandModel,
    PivotPrediction,
    SalesObservation,
    build_posterior,
    get_model_view,
    predict_at_pivot,
    update_model,
)
from pricing.numerics.ldl import back_substitute
from pricing.numerics.rng import convert_normal_to_uniform
from pricing.pricers.observations import ObservationBatch
from pricing.pricers.stock.exploration import adjust_price_index
from pricing.pricers.stock.planning import (
    Season,
    consume_stock,
    count_available,
    count_remaining_rounds,
    find_markdown_index,
    find_planned_index,
    solve_plan,
    sum_remaining_traffic,
    sum_traffic,
)
from solvers.arrays import FloatArray
from solvers.jit import jit_inline, jit_kernel, jit_methods, jit_when_called

STOCK_POLICIES: dict[str, type[Policy]] = {"lints": LinTS, "greedy": Greedy}
DRAWS_PER_PRODUCT = 3
"""Standard normal draws per round: two for the demand curve, and one for the price."""
# A markdown is irreversible, so it plans on a level and a slope this many standard deviations
# higher and steeper. The optimism falls linearly to zero over the season.
LEVEL_OPTIMISM, SLOPE_OPTIMISM = 1.0, 0.5
# An observed price this many times outside the allowed prices may be a typing error.
MAX_PLAUSIBLE_RATIO = 2.0


class StockState(NamedTuple):
    """A season, and the stacked demand models of its products."""

    models: OnlineDemandModel
    season: Season


@jit_methods
class CurveActionSet(NamedTuple):
    """An action set that returns the policy's demand curve itself, for the plan to optimize."""

    padding: int

    def best(self, curve: DemandCurve) -> DemandCurve:
        return curve


@jit_when_called
def choose_prices(
    policy: Policy,
    state: StockState,
    stock: FloatArray,
    traffic: float,
    covariates: FloatArray,
    normals: FloatArray,
    prices: FloatArray,
) -> None:
    """Write to `prices` one round of the plan that spreads `stock` over `traffic`.

    A price of NaN keeps the product off sale. `normals` has one row per product. Later
    rounds are assumed to have covariates like those observed so far.
    """
    for product in range(len(prices)):
        model = get_model_view(state.models, product)
        typical = predict_at_pivot(model, model.moments[0, 1:-2])
        posterior = build_posterior(model, typical, -1.0)
        curve = policy.choose(CurveActionSet(0), posterior, normals[product])
        effect = variance = 0.0
        if len(covariates) and model.state[0].observation_count:
            effect, variance = _compute_covariate_effect(model, covariates, typical)
        _fill_demand(state.season, product, posterior, curve, effect, variance)
        # At any shadow price of stock, an additive effect moves the optimal price by this much.
        is_additive = curve.curve == LINEAR and typical.slope < 0
        prices[product] = effect / (-2 * typical.slope) if is_additive else 0.0
    solve_plan(state.season, stock, traffic)
    for product in range(len(prices)):
        prices[product] = _select_price(state, product, normals[product, 2], prices[product])
        _lower_ceiling(state.season, product, prices[product])


@jit_kernel
def observe_batch(state: StockState, batch: ObservationBatch, is_past: bool) -> None:
    """Record each round of `batch`. Past rounds consume neither stock nor time."""
    season = state.season
    for row in range(len(batch.times)):
        prices, units = batch.prices[row], batch.units[row]
        if not is_past:
            season.clock[0].round_index += 1
            for product in range(len(prices)):
                _lower_ceiling(season, product, prices[product])
                consume_stock(season, product, units[product])
        covariates, exposure = batch.covariates[row], batch.exposures[row, 0]
        update_models(state, prices, units, covariates, batch.sold_out[row], exposure, is_past)


@jit_inline
def update_models(
    state: StockState,
    prices: FloatArray,
    units: FloatArray,
    covariates: FloatArray,
    sold_out: FloatArray,
    exposure: float,
    is_past: bool,
) -> None:
    """Update the model of each product on sale. Sales that exhausted the stock are censored."""
    for product in range(len(prices)):
        if not math.isnan(prices[product]):
            is_exhausted = not is_past and count_available(state.season, product) < 1
            sale = SalesObservation(
                units[product], exposure, sold_out[product] != 0 or is_exhausted
            )
            model = get_model_view(state.models, product)
            # The model exempts pending prices from its outlier test, as allowed prices must be.
            is_plausible = _is_plausible_price(state.season, product, prices[product])
            model.state[0].pending_sum_of_squares = math.inf if is_plausible else 0.0
            update_model(model, prices[product], covariates, sale, math.nan)


@jit_kernel
def _compute_covariate_effect(
    model: OnlineDemandModel, covariates: FloatArray, typical: PivotPrediction
) -> tuple[float, float]:
    """Return the effect of `covariates` on the linear predictor, and its variance over rounds."""
    prediction = predict_at_pivot(model, covariates)
    effect = prediction.level + typical.slope * (typical.pivot - prediction.pivot) - typical.level
    coefficients, sum_of_squares = model.work_row, 0.0
    for i in range(len(model.columns)):
        coefficients[i] = model.factor[i, -1]
    back_substitute(model.factor, coefficients)
    for i in range(1, len(covariates) + 1):
        for j in range(i, len(covariates) + 1):
            term = coefficients[i] * model.moments[i, j] * coefficients[j]
            sum_of_squares += term if i == j else 2 * term
    return effect, sum_of_squares / model.state[0].total_weight


@jit_inline
def _fill_demand(
    season: Season,
    product: int,
    posterior: DemandPosterior,
    curve: DemandCurve,
    effect: float,
    effect_variance: float,
) -> None:
    """Set the mean demand of the remaining rounds: this one with `effect`, and typical ones."""
    if season.clock[0].is_markdown:
        optimism = (count_remaining_rounds(season) - 1) / season.clock[0].horizon
        level = curve.level + optimism * LEVEL_OPTIMISM * math.sqrt(posterior.level_variance)
        slope = curve.slope - optimism * SLOPE_OPTIMISM * math.sqrt(posterior.slope_variance)
        curve = DemandCurve(curve.curve, curve.pivot, level, slope)
    if effect_variance > 0:
        weight = sum_traffic(season, 1) / sum_remaining_traffic(season)
        shift = weight * effect
        if curve.curve != LINEAR:
            # The mean of exp(effect) over later rounds is that of a lognormal distribution.
            later = math.exp(min(effect_variance / 2, 30.0))
            shift = math.log(weight * math.exp(min(effect, 30.0)) + (1 - weight) * later)
        curve = DemandCurve(curve.curve, curve.pivot, curve.level + shift, curve.slope)
    for index in range(season.prices.shape[1]):
        units = curve.predict_units(season.prices[product, index])
        season.demand[product, index] = min(units, 1e60) if units > 0 else 0.0


@jit_inline
def _select_price(state: StockState, product: int, normal: float, price_shift: float) -> float:
    season = state.season
    settings, grid = season.products[product], season.prices[product]
    if count_available(season, product) < 1:
        return math.nan
    first_allowed = 0
    while grid[first_allowed] > max(settings.ceiling, grid[-1]):
        first_allowed += 1
    if state.models.state[product, 0].observation_count == 0:
        return float(min(settings.start, grid[first_allowed]))
    if season.clock[0].is_markdown:
        index = find_markdown_index(season, product, first_allowed)
    else:
        index = find_planned_index(season, product, convert_normal_to_uniform(-normal))
        if index >= 0 and price_shift != 0:
            target = grid[index] + price_shift
            for other in range(settings.price_count):
                index = other if abs(grid[other] - target) < abs(grid[index] - target) else index
        if index >= 0:
            # The low-order digits of a draw are independent of the price that it selected.
            statistics = state.models.state[product, 0]
            index = adjust_price_index(season, statistics, product, index, 1024 * normal % 1)
    return float(grid[index]) if index >= 0 else math.nan


@jit_inline
def _lower_ceiling(season: Season, product: int, price: float) -> None:
    is_cut = season.clock[0].is_markdown and price < season.products[product].ceiling
    if is_cut and _is_plausible_price(season, product, price):
        season.products[product].ceiling = price


@jit_inline
def _is_plausible_price(season: Season, product: int, price: float) -> bool:
    grid = season.prices[product]
    return bool(grid[-1] / MAX_PLAUSIBLE_RATIO <= price <= grid[0] * MAX_PLAUSIBLE_RATIO)
