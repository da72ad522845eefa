"""Compiled loops over stacked products: sampling prices with exact propensities, and learning.

Each policy is converted to a finite distribution over prices, which is then sampled.
"""

import math
from typing import Any, NamedTuple

from pricing.demand import online
from pricing.demand.online import OnlineDemandModel, SalesObservation, get_model_view
from pricing.demand.online.pooled_prior import compute_unpooled_estimate, set_pooled_prior
from pricing.demand.online.prior import compute_unit_elasticity_slope
from pricing.pricers.single import state
from pricing.pricers.single.price_range import PriceRange
from pricing.pricers.single.state import PriceBoundsAndCost, StackedProductStates
from pricing.rules.kernels import find_grid_index
from pricing.storage.base import PENDING
from solvers.arrays import FloatArray, IntArray
from solvers.jit import jit_inline, jit_kernel, jit_nogil

LOW, HIGH, COST, START, REFERENCE, TERM_COUNT = range(6)  # The columns of `terms`.


class DecisionRequest(NamedTuple):
    """The inputs of one call's decisions.

    Attributes:
        product_ids: The product of each decision.
        features: One row per decision, or a single row for all.
        uniforms: One uniform draw per decision, which is its only source of randomness.
        holdout_probability: 0 or 1 for a known visitor, and otherwise `holdout_share`.
    """

    product_ids: IntArray
    features: FloatArray
    uniforms: FloatArray
    first_id: int
    time: float
    visitor_hash: int
    holdout_share: float
    holdout_probability: float
    exploration: float


@jit_kernel
def sample_prices(
    distribution: Any,
    products: StackedProductStates,
    terms: FloatArray,
    request: DecisionRequest,
    decisions: Any,
) -> None:
    """Fill one `DECISION` record for each product of `request`."""
    for index in range(len(decisions)):
        product_id, decision = request.product_ids[index], decisions[index]
        product, row = state.get_product_view(products, product_id), terms[product_id]
        bounds = PriceBoundsAndCost(row[LOW], row[HIGH], row[COST])
        decision.id, decision.product_id = request.first_id + index, product_id
        decision.time, decision.cost, decision.status = request.time, bounds.cost, PENDING
        decision.visitor_hash, decision.holdout_share = request.visitor_hash, request.holdout_share
        decision.units, decision.exposure = 0.0, 1.0
        decision.sold_out = decision.is_reported = False
        uniform, holdout = request.uniforms[index], request.holdout_probability
        decision.is_holdout = uniform < holdout
        fixed_price = row[START]
        if not decision.is_holdout:
            if product.settings[0].max_change < math.inf:
                product.settings[0].current_price = fixed_price = row[REFERENCE]
            features = request.features[min(index, len(request.features) - 1)]
            prediction = online.predict_at_pivot(product.model, features)
            prices, posterior = state.prepare_decision(product, bounds, prediction)
            if not math.isnan(prices.low):
                distribution.fill_distribution(prices, posterior)
                uniform = (uniform - holdout) / (1 - holdout)
                _sample_mixture(distribution, request.exploration, prices, uniform, decision)
                state.record_decision(product, prices, prediction.pivot, decision.price)
                continue
        # This is a holdout decision, or an update has put every allowed price beyond `MaxChange`.
        price = state.compute_feasible_range(product, bounds, math.nan).round_price(fixed_price)
        decision.price = decision.min_price = decision.max_price = price
        decision.propensity = 1.0


@jit_inline
def _sample_mixture(
    distribution: Any, exploration: float, prices: PriceRange, uniform: float, decision: Any
) -> None:
    """Sample the mixture of `distribution` and the uniform distribution on the grid."""
    candidates, probabilities = distribution.candidates, distribution.probabilities
    if uniform < exploration:
        price = prices.select_uniform(uniform / exploration)
    else:
        index, remainder = 0, (uniform - exploration) / (1 - exploration) - probabilities[0]
        while remainder >= 0 and index < len(candidates) - 1:
            index += 1
            remainder -= probabilities[index]
        price = candidates[index]
    probability, low, high = 0.0, price, price
    for index in range(len(candidates)):
        probability += probabilities[index] if candidates[index] == price else 0.0
        low, high = min(low, candidates[index]), max(high, candidates[index])
    propensity = (1 - exploration) * probability
    if exploration > 0:
        low, high = prices.low, prices.high
        price_count = find_grid_index(prices.grid, high) - find_grid_index(prices.grid, low) + 1
        propensity += exploration / price_count
    decision.price, decision.propensity = price, min(propensity, 1.0)
    decision.min_price, decision.max_price = low, high


@jit_nogil
def learn_decisions(models: OnlineDemandModel, decisions: Any, features: FloatArray) -> None:
    """Update each decision's model with its outcome."""
    for index in range(len(decisions)):
        decision = decisions[index]
        model = get_model_view(models, decision.product_id)
        observation = SalesObservation(decision.units, decision.exposure, decision.sold_out)
        online.update_model(model, decision.price, features[index], observation, decision.time)


@jit_nogil
def predict_then_learn(
    models: OnlineDemandModel, decisions: Any, features: FloatArray, prices: FloatArray
) -> None:
    """Replace `prices`, of shape (decision, 2), with the units that earlier decisions predict."""
    for index in range(len(decisions)):
        model = get_model_view(models, decisions[index].product_id)
        prediction = online.predict_at_pivot(model, features[index])
        curve = online.build_posterior(model, prediction, 0.0).mean_curve
        for column in range(2):
            units = curve.predict_units(prices[index, column])
            prices[index, column] = units if model.state[0].has_sales else 0.0
        learn_decisions(models, decisions[index : index + 1], features[index : index + 1])


@jit_kernel
def apply_terms(
    models: OnlineDemandModel,
    indices: IntArray,
    terms: FloatArray,
    has_start: IntArray,
    templates: StackedProductStates,
) -> None:
    """Set the range and cost of some models, and the prior of those with no observations.

    `terms` and `has_start` have a row for each of `indices`. `templates` holds a new product
    without a start, one with a start, and a third as workspace.
    """
    _, settings, grid = state.get_product_view(templates, 2)
    for index in range(len(indices)):
        model, row = get_model_view(models, indices[index]), terms[index]
        model_state, span = model.state[0], row[HIGH] - row[LOW]
        model_state.low_price = row[LOW]
        if model_state.observation_count > 0:
            online.set_model_range(model, span, row[COST])
            continue
        template = templates.models.state[has_start[index], 0]
        model_state.slope_prior_relative_std = template.slope_prior_relative_std
        model_state.search_exposure, model_state.anchor_price = template.search_exposure, math.nan
        online.initialize_model(model, row[START], span, row[COST])
        # A first decision completes the prior. Making it here gives all processes the same one.
        settings[0].decision_count, settings[0].start_price = 0, row[START]
        settings[0].current_price = row[START] if has_start[index] else math.nan
        prices = PriceRange(row[LOW], row[HIGH], row[COST], grid)
        state.record_decision(state.ProductState(model, settings, grid), prices, 0.0, row[START])
        model_state.pending_sum_of_squares = 0.0


@jit_kernel
def complete_terms(products: StackedProductStates, terms: FloatArray) -> int:
    """Replace each NaN start with the middle of the allowed prices.

    Only the settings and grids of `products` need a row per product.

    Returns:
        The index of the first product for which no price satisfies the rules, or -1.
    """
    for index in range(len(terms)):
        grid = products.grids[products.grid_slices[index, 0] : products.grid_slices[index, 1]]
        model = get_model_view(products.models, 0)
        product = state.ProductState(model, products.settings[index], grid)
        bounds = PriceBoundsAndCost(terms[index, LOW], terms[index, HIGH], terms[index, COST])
        prices = state.compute_feasible_range(product, bounds, math.nan)
        if math.isnan(prices.low):
            return index
        if math.isnan(terms[index, START]):
            terms[index, START] = prices.round_price((prices.low + prices.high) / 2)
    return -1


@jit_kernel
def fill_unpooled_estimates(models: OnlineDemandModel, ids: IntArray, rows: FloatArray) -> None:
    """Write the `UnpooledEstimate` of each of `ids` to a row."""
    for index in range(len(ids)):
        estimate = compute_unpooled_estimate(get_model_view(models, ids[index]))
        for field, value in enumerate(estimate):
            rows[index, field] = value


@jit_kernel
def set_pooled_priors(models: OnlineDemandModel, ids: IntArray, priors: FloatArray) -> None:
    """Give each of `ids` its row of `compute_shared_priors`."""
    for index in range(len(ids)):
        elasticity, variance, noise_variance = priors[index]
        set_pooled_prior(get_model_view(models, ids[index]), elasticity, variance, noise_variance)


@jit_kernel
def summarize_models(
    models: OnlineDemandModel, terms: FloatArray, features: FloatArray, rows: FloatArray
) -> None:
    """Refit `models`, and write each one's elasticity, its standard error and the best price."""
    for index in range(len(rows)):
        model, row = get_model_view(models, index), terms[index]
        online.refit_model(model)
        prediction = online.predict_at_pivot(model, features[index])
        posterior = online.build_posterior(model, prediction, 0.0)
        curve, scale = posterior.mean_curve, compute_unit_elasticity_slope(model)
        rows[index, 0] = curve.slope / scale
        rows[index, 1] = math.sqrt(posterior.slope_variance) / scale
        rows[index, 2] = curve.compute_optimal_price(row[COST], max(row[LOW], row[COST]), row[HIGH])
