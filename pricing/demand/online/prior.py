"""Normal priors on the coefficients, scaled by the observed units, prices and covariates."""

import math

from pricing.demand.curves import LINEAR, LOGIT, has_log_price, invert_link, invert_price_transform
from pricing.demand.online.search import compute_search_factor
from pricing.demand.online.state import OnlineDemandModel
from solvers.jit import jit_when_called

# The slope's prior standard deviation, as a fraction of its prior mean.
SLOPE_PRIOR_RELATIVE_STD = 1.0
# That of a standardized covariate's effect, as a fraction of the response scale.
EFFECT_PRIOR_RELATIVE_STD = 0.18
# That of a standardized covariate's effect on the slope, as a fraction of the slope's prior mean.
INTERACTION_PRIOR_RELATIVE_STD = 0.25
# That prior is then rescaled by empirical Bayes, with this weight on its initial scale.
INTERACTION_SCALE_PRIOR_COUNT = 0.3
# Any more features share the total prior variance of this many.
MAX_FULL_VARIANCE_FEATURES = 10
# The widened prior's relative standard deviation is at most the count of sparse sales over this.
SALES_PER_PRIOR_STD = 16.0
# Keeps the factorization stable when features are collinear and the noise is near 0.
MIN_RELATIVE_RIDGE = 1e-10


@jit_when_called
def update_response_scale(model: OnlineDemandModel) -> None:
    """Set `response_scale` and `noise_variance_scale` from the moments of the response."""
    state, moments = model.state[0], model.moments
    state.response_scale = state.noise_variance_scale = 1.0
    mean, variance = moments[0, -1], moments[-1, -1] / state.total_weight
    if state.curve == LINEAR and mean**2 + variance > 0:
        count = state.effective_count
        state.response_scale = math.sqrt(mean**2 + variance / max(count, 1.0))
        state.noise_variance_scale = (mean**2 + variance) * state.total_weight / count


@jit_when_called
def update_priors(model: OnlineDemandModel) -> None:
    """Set the prior mean and the ridge penalty of each feature."""
    state, moments, price_index = model.state[0], model.moments, len(model.columns) - 1
    slope_mean, slope_std = _compute_slope_prior(model)
    model.columns[price_index].prior_mean = slope_mean
    _set_prior_variance(model, price_index, slope_std**2)
    shrinkage = math.sqrt(min(1.0, MAX_FULL_VARIANCE_FEATURES / price_index))
    for i in range(1, price_index):
        column = model.columns[i]
        source = column.source_index if column.source_index else i
        std = math.sqrt(moments[source, source] / state.total_weight)
        column.feature_mean, column.clip_radius = moments[0, i], math.inf
        relative_std = model.columns[source].prior_relative_std
        if relative_std == 0 and std > 1e-100:
            relative_std = EFFECT_PRIOR_RELATIVE_STD * shrinkage / std
            column.clip_radius = 2 * std * math.sqrt(max(state.effective_count, 1.0))
        elif relative_std == 0:
            relative_std, column.clip_radius = 1.0, 0.0
        scale = state.response_scale
        if column.source_index:
            scale = (
                max(abs(slope_mean), 1e-3 * slope_std)
                * INTERACTION_PRIOR_RELATIVE_STD
                / EFFECT_PRIOR_RELATIVE_STD
            )
            scale *= math.sqrt(state.interaction_prior_scale)
        _set_prior_variance(model, i, (relative_std * scale) ** 2)


@jit_when_called
def has_sparse_sales(model: OnlineDemandModel) -> bool:
    """Return whether the units have all been 0 or 1, or are 0 in most observations."""
    state = model.state[0]
    return bool(2 * state.sale_count < state.observation_count or not state.has_nonbinary_units)


@jit_when_called
def count_interactions(model: OnlineDemandModel) -> int:
    """Return the number of interaction columns, which directly precede the price's."""
    count = 0
    while model.columns[-2 - count].source_index > 0:
        count += 1
    return count


@jit_when_called
def update_interaction_prior(model: OnlineDemandModel) -> None:
    """Take a step of MacKay's evidence iteration, from the coefficients in `work_row`."""
    state, price_index = model.state[0], len(model.columns) - 1
    sum_of_squares = degrees_of_freedom = 0.0
    for i in range(price_index - count_interactions(model), price_index):
        penalty = model.columns[i].ridge_penalty
        sum_of_squares += model.work_row[i] ** 2 * penalty / state.noise_variance
        degrees_of_freedom += 1 - penalty / model.factor[i, i]
    sum_of_squares *= state.interaction_prior_scale
    state.interaction_prior_scale = (sum_of_squares + INTERACTION_SCALE_PRIOR_COUNT) / (
        degrees_of_freedom + INTERACTION_SCALE_PRIOR_COUNT
    )


@jit_when_called
def widen_slope_prior(model: OnlineDemandModel) -> bool:
    """Raise the slope's prior variance to its type II maximum likelihood value, if that is higher.

    Returns whether the prior changed. A pooled prior never does.
    """
    state, column = model.state[0], model.columns[-1]
    slope, sampling_variance = estimate_slope_without_prior(model)
    variance = (slope - column.prior_mean) ** 2 - sampling_variance
    if has_sparse_sales(model):
        # A few sales can be perfectly separated by price, and the estimate is then unbounded.
        variance = min(variance, (column.prior_mean * state.sale_count / SALES_PER_PRIOR_STD) ** 2)
    is_pooled = state.prior_elasticity_variance > 0
    if is_pooled or variance <= state.noise_variance / column.ridge_penalty:
        return False
    _set_prior_variance(model, len(model.columns) - 1, variance)
    return True


@jit_when_called
def estimate_slope_without_prior(model: OnlineDemandModel) -> tuple[float, float]:
    """Return the slope and its variance under a flat prior. The variance may be infinite."""
    state, column, factor = model.state[0], model.columns[-1], model.factor
    precision = factor[-2, -2] - column.ridge_penalty
    if not (state.has_sales and precision > 1e-6 * column.ridge_penalty):
        return 0.0, math.inf
    weighted_slope = factor[-2, -2] * factor[-2, -1] - column.ridge_penalty * column.prior_mean
    return weighted_slope / precision, state.noise_variance / precision


@jit_when_called
def compute_unit_elasticity_slope(model: OnlineDemandModel) -> float:
    """Return the slope that gives an elasticity of 1 at the mean price."""
    state = model.state[0]
    scale = state.response_scale
    if state.curve == LOGIT:
        scale = 1 / max(1 - invert_link(LOGIT, model.moments[0, -1]), 0.2)
    return 1.0 if has_log_price(state.curve) else scale / compute_mean_price(model)


@jit_when_called
def compute_prior_elasticity(model: OnlineDemandModel) -> float:
    """Return the elasticity that makes the anchor price optimal, or higher if nothing has sold."""
    state, price = model.state[0], compute_mean_price(model)
    anchor_price = price if math.isnan(state.anchor_price) else state.anchor_price
    if state.observation_count > 0 and not state.has_sales:
        factor = min(compute_search_factor(model), 20.0 if state.curve == LINEAR else 2.0)
        return factor * _compute_implied_elasticity(model, min(anchor_price, price))
    return _compute_implied_elasticity(model, anchor_price)


@jit_when_called
def compute_mean_price(model: OnlineDemandModel) -> float:
    """Return the price at the weighted mean of the price feature, bounded away from 0."""
    state = model.state[0]
    price = invert_price_transform(state.curve, model.moments[0, -2])
    return float(max(price, 1e-3 * state.price_span))


@jit_when_called
def _compute_implied_elasticity(model: OnlineDemandModel, optimal_price: float) -> float:
    """Return the elasticity at the mean price for which `optimal_price` maximizes profit."""
    state = model.state[0]
    price = optimal_price if has_log_price(state.curve) else compute_mean_price(model)
    margin = max(price - state.prior_cost, 0.1 * price)
    change = (optimal_price - price) / margin * (2 if state.curve == LINEAR else 1)
    return float(-price / margin / (1 + min(max(change, -0.5), 1.0)))


@jit_when_called
def _compute_slope_prior(model: OnlineDemandModel) -> tuple[float, float]:
    """Return the slope's prior mean and standard deviation."""
    state, scale = model.state[0], compute_unit_elasticity_slope(model)
    if state.prior_elasticity_variance > 0:
        return scale * state.prior_elasticity, scale * math.sqrt(state.prior_elasticity_variance)
    elasticity = _compute_implied_elasticity(model, compute_mean_price(model))
    std = -state.slope_prior_relative_std * elasticity
    return scale * compute_prior_elasticity(model), scale * std


@jit_when_called
def _set_prior_variance(model: OnlineDemandModel, index: int, variance: float) -> None:
    min_penalty = MIN_RELATIVE_RIDGE * model.moments[index, index]
    model.columns[index].ridge_penalty = max(model.state[0].noise_variance / variance, min_penalty)
