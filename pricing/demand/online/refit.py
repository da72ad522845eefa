"""Periodic refit: a fixed-point iteration on the priors, the noise variance and IRLS weights."""

import math

from pricing.demand.curves import LINEAR, LOGIT, NEGATIVE_BINOMIAL_SIZE
from pricing.demand.online.auxiliary import fit_carryover, fit_trend
from pricing.demand.online.buffer import PSEUDO_SALES, rebuild_moments, reweight_buffer
from pricing.demand.online.prior import (
    has_sparse_sales,
    update_interaction_prior,
    update_priors,
    update_response_scale,
    widen_slope_prior,
)
from pricing.demand.online.state import OnlineDemandModel
from pricing.numerics.ldl import back_substitute, factorize_moments
from solvers.jit import jit_kernel, jit_when_called

MAX_ITERATIONS = 6
# Refitting after this relative growth in observations keeps the amortized cost at O(d^2).
REFIT_GROWTH = 1 / 8


@jit_kernel
def refit_model(model: OnlineDemandModel) -> None:
    """Rebuild the factor from the moments, and leave the coefficients in `work_row`."""
    state, columns = model.state[0], model.columns
    is_stale = state.buffer_count > 0 and columns[-2].source_index > 0
    for iteration in range(MAX_ITERATIONS):
        if is_stale:
            rebuild_moments(model)
        update_response_scale(model)
        if state.observation_count > 0 and not state.has_nonbinary_units:
            state.noise_variance = _compute_bernoulli_noise_variance(model)
        elif state.noise_variance == 0 or not state.has_sales:
            state.noise_variance = state.prior_relative_noise_variance * state.noise_variance_scale
        update_priors(model)
        for attempt in range(2):
            factorize_moments(model.moments, columns, model.factor)
            fit_trend(model)
            fit_carryover(model)
            if attempt == 1 or not widen_slope_prior(model):
                break
        for i in range(len(columns)):
            model.work_row[i] = model.factor[i, -1]
        back_substitute(model.factor, model.work_row)
        if iteration == MAX_ITERATIONS - 1:
            break
        variance = state.noise_variance
        if state.has_nonbinary_units and state.has_sales:
            variance = _estimate_noise_variance(model)
        is_stale = reweight_buffer(model)
        if not is_stale and abs(variance - state.noise_variance) <= 0.02 * variance:
            break
        state.noise_variance = variance
    update_interaction_prior(model)
    state.observations_until_refit = max(1, int(REFIT_GROWTH * state.effective_count))
    state.log_determinant_ratio = math.log(max(state.effective_count, 1.0))
    for i in range(1, len(columns)):
        ratio = model.factor[i, i] / columns[i].ridge_penalty
        state.log_determinant_ratio += math.log(max(ratio, 1.0))


@jit_when_called
def _compute_bernoulli_noise_variance(model: OnlineDemandModel) -> float:
    """Return the noise variance of 0/1 units, which their mean determines."""
    state, count = model.state[0], model.state[0].observation_count
    if state.curve == LOGIT:
        return 1.0
    if state.curve != LINEAR:
        return float(1 - (state.sale_count + PSEUDO_SALES) / (count + 1)) / NEGATIVE_BINOMIAL_SIZE
    rate = max(model.moments[0, -1], PSEUDO_SALES / state.total_exposure)
    return float(rate * max(1 - rate * state.total_exposure / count, 1 / (count + 1)))


@jit_when_called
def _estimate_noise_variance(model: OnlineDemandModel) -> float:
    """Return the residual variance. Its prior's weight decays, because demand may be noiseless."""
    state, factor = model.state[0], model.factor
    sum_of_squares, degrees_of_freedom = factor[-1, -1], state.effective_count - 1
    for i in range(1, len(model.columns)):
        column = model.columns[i]
        sum_of_squares -= column.ridge_penalty * (model.work_row[i] - column.prior_mean) ** 2
        degrees_of_freedom -= max(1 - column.ridge_penalty / factor[i, i], 0.0)
    degrees_of_freedom, prior_count = max(degrees_of_freedom, 0.0), state.prior_noise_count
    prior_count /= 1 + (degrees_of_freedom / (2 * prior_count)) ** 2
    prior_variance = state.prior_relative_noise_variance * state.noise_variance_scale
    sum_of_squares = max(sum_of_squares, 0.0) + prior_count * prior_variance
    # Independent visitors vary at least as much as a binomial, and so do sparse counts.
    min_variance = 1e-12 * prior_variance
    if state.curve == LOGIT or (state.curve != LINEAR and has_sparse_sales(model)):
        min_variance = _compute_bernoulli_noise_variance(model)
    return float(max(sum_of_squares / (degrees_of_freedom + prior_count), min_variance))
