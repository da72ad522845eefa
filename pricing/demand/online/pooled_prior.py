"""Empirical Bayes priors on the elasticity and the noise, shared by independent online models."""

from typing import NamedTuple

import numpy as np

from pricing.demand.online import OnlineDemandModel, get_model_view, refit_model
from pricing.demand.online.prior import (
    compute_prior_elasticity,
    compute_unit_elasticity_slope,
    estimate_slope_without_prior,
)
from pricing.demand.pooling import compute_pooled_priors
from solvers.arrays import FloatArray
from solvers.jit import jit_kernel

# The pooled noise variance has the weight of this many observations.
POOLED_NOISE_COUNT = 8.0


class UnpooledEstimate(NamedTuple):
    """One product's estimates from its own observations."""

    elasticity: float
    elasticity_variance: float
    prior_elasticity: float
    relative_noise_variance: float
    degrees_of_freedom: float


def get_next_pooling_round(round_count: int) -> int:
    """Return the next pooling time after `round_count` rounds, on a geometric schedule."""
    interval = 1 << max(round_count.bit_length() - 3, 0)
    return (round_count // interval + 1) * interval


def pool_stacked_models(models: OnlineDemandModel) -> None:
    """Give each of the stacked `models` the prior estimated from the others, and refit it."""
    estimates = np.empty((len(models.state), len(UnpooledEstimate._fields)))
    _fill_unpooled_estimates(models, estimates)
    _set_pooled_priors(models, compute_shared_priors(estimates))


def compute_shared_priors(estimates: FloatArray) -> FloatArray:
    """Return the arguments of `set_pooled_prior` for each row of `UnpooledEstimate` fields.

    The result has no rows until some product's price has varied.
    """
    elasticities, variances, prior_elasticities, noise_variances, weights = estimates.T
    if not np.isfinite(variances).any():
        return np.empty((0, 3))
    median = float(np.median(prior_elasticities))
    prior = compute_pooled_priors(elasticities, variances, median, abs(median))
    has_enough_data = weights.sum() > POOLED_NOISE_COUNT
    noise_variance = np.average(noise_variances, weights=weights) if has_enough_data else 0.0
    return np.column_stack([*prior, np.full(len(estimates), noise_variance)])


@jit_kernel
def compute_unpooled_estimate(model: OnlineDemandModel) -> UnpooledEstimate:
    """Return the estimates of `model` with its slope prior removed."""
    state, scale = model.state[0], compute_unit_elasticity_slope(model)
    slope, variance = estimate_slope_without_prior(model)
    return UnpooledEstimate(
        slope / scale,
        variance / scale**2,
        compute_prior_elasticity(model),
        state.noise_variance / state.noise_variance_scale,
        max(state.effective_count - len(model.columns), 0.0) * state.has_sales,
    )


@jit_kernel
def set_pooled_prior(
    model: OnlineDemandModel, elasticity: float, variance: float, relative_noise_variance: float
) -> None:
    """Replace the priors of `model` and refit it. A noise variance of 0 keeps the current prior."""
    state = model.state[0]
    if state.is_ordinary_least_squares:
        return
    state.prior_elasticity, state.prior_elasticity_variance = elasticity, variance
    if relative_noise_variance > 0:
        state.prior_relative_noise_variance = relative_noise_variance
        state.prior_noise_count = POOLED_NOISE_COUNT
    refit_model(model)


@jit_kernel
def _fill_unpooled_estimates(models: OnlineDemandModel, estimates: FloatArray) -> None:
    for product in range(len(estimates)):
        for field, value in enumerate(compute_unpooled_estimate(get_model_view(models, product))):
            estimates[product, field] = value


@jit_kernel
def _set_pooled_priors(models: OnlineDemandModel, priors: FloatArray) -> None:
    for product in range(len(priors)):
        elasticity, variance, noise_variance = priors[product]
        set_pooled_prior(get_model_view(models, product), elasticity, variance, noise_variance)
