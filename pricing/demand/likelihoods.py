"""Working responses and weights for iteratively reweighted least squares (IRLS).

The likelihood is normal, negative binomial or binomial, for the identity, log or logit link.
A sold-out observation is right-censored, as in a Tobit model, and outliers are downweighted.
"""

import math
from typing import Any, NamedTuple

from pricing.demand.curves import (
    IDENTITY_LINK,
    LOG_LINK,
    NEGATIVE_BINOMIAL_SIZE,
    get_link,
    invert_link,
)
from solvers.jit import jit_when_called

# An outlier's residual exceeds both this z-score and this fraction of the response scale.
OUTLIER_Z_SCORE = 4.0
OUTLIER_RELATIVE_ERROR = 0.25
# Units within this many noise standard deviations of 0 are consistent with zero demand.
ZERO_DEMAND_Z_SCORE = 3.0
MAX_SPARSE_UNITS = 2.0


class SalesObservation(NamedTuple):
    """The `units` sold in one period. If `sold_out`, they are a lower bound on demand."""

    units: float
    exposure: float = 1.0
    sold_out: bool = False


class Forecast(NamedTuple):
    """The posterior mean and variance of the linear predictor at an observation's features."""

    mean: float
    variance: float
    is_above_choke_price: bool


class WorkingObservation(NamedTuple):
    """A row for weighted least squares.

    Attributes:
        response: The working response.
        weight: The noise variance divided by the variance of `response`.
        effective_count: The degrees of freedom that it adds to the noise estimate.
        z_score: The standardized forecast error, clipped to that of an outlier.
        error_std: The standard deviation of that error. Infinite if it says nothing about a change.
    """

    response: float
    weight: float
    effective_count: float
    z_score: float
    error_std: float


@jit_when_called
def compute_working_observation(
    state: Any, observation: SalesObservation, forecast: Forecast
) -> WorkingObservation:
    """Linearize the likelihood of `observation` for a model whose scalars are `state`."""
    if get_link(state.curve) == IDENTITY_LINK:
        response, weight = observation.units / observation.exposure, observation.exposure
    elif get_link(state.curve) == LOG_LINK:
        response, weight = _linearize_count(state.noise_variance, observation, forecast)
    else:
        response, weight = _linearize_binomial(state, observation, forecast)
    if state.is_ordinary_least_squares or (not state.has_sales and observation.units != 0):
        return WorkingObservation(response, weight, 1.0, 0.0, math.inf)
    variance = state.noise_variance / weight
    if observation.sold_out:
        return _approximate_censored_observation(state.noise_variance, response, variance, forecast)
    # With sparse sales, an ordinary sale has a z-score near the coefficient of variation.
    scale = state.response_scale
    sparsity = max(1.0, math.sqrt(variance) / scale)
    expects_zero = forecast.is_above_choke_price and forecast.mean < 0
    if expects_zero and response**2 <= (ZERO_DEMAND_Z_SCORE * sparsity) ** 2 * variance:
        # True demand is truncated at zero, so these rows would bias the slope towards 0.
        state.reached_zero_demand = 1
        return WorkingObservation(response, 0.0, 0.0, 0.0, math.inf)

    error, std = response - forecast.mean, math.sqrt(forecast.variance + variance)
    z_score = error / std
    z_limit = OUTLIER_Z_SCORE * sparsity
    if abs(z_score) <= z_limit:
        return WorkingObservation(response, weight, 1.0, z_score, std)
    excess = min(abs(z_score) / z_limit, abs(error) / (OUTLIER_RELATIVE_ERROR * scale))
    excess = excess if state.has_nonbinary_units else 1.0
    clipped = math.copysign(z_limit, z_score)
    return WorkingObservation(response, weight / max(excess, 1.0) ** 2, 1.0, clipped, std)


@jit_when_called
def _linearize_count(
    noise_variance: float, observation: SalesObservation, forecast: Forecast
) -> tuple[float, float]:
    """Return the response and weight of a Newton step of negative binomial regression."""
    units, size = observation.units, NEGATIVE_BINOMIAL_SIZE
    mean = observation.exposure * math.exp(min(max(forecast.mean, -200.0), 200.0))
    # The expansion point moves from the forecast towards `units` as the forecast variance grows.
    # One rare sale is weak evidence of a higher mean, so small counts are discounted.
    evidence = units if units > MAX_SPARSE_UNITS else 1e-3 * units
    variance = noise_variance * (1 + size / max(mean, evidence))
    forecast_weight = variance / (variance + forecast.variance)
    mean += (1 - forecast_weight) * ((units if units > 0 else min(mean, 0.5)) - mean)
    weight = mean * (max(units, mean) + size) / (mean + size) ** 2
    score = (units - mean) / (mean + size)
    return math.log(mean / observation.exposure) + score / weight, weight


@jit_when_called
def _linearize_binomial(
    state: Any, observation: SalesObservation, forecast: Forecast
) -> tuple[float, float]:
    """Return the response and weight of a Newton step of logistic regression."""
    units, trials = observation.units, observation.exposure
    mean = invert_link(state.curve, min(max(forecast.mean, -200.0), 30.0))
    # As for counts, a vague forecast moves the expansion point towards the observed proportion.
    target = (units + 0.5) / (trials + 1)
    if (target - mean) * (units / trials - mean) > 0:
        variance = state.noise_variance / (trials * target * (1 - target))
        mean += (target - mean) * forecast.variance / (variance + forecast.variance)
    weight = trials * mean * (1 - mean)
    return math.log(mean / (1 - mean)) + (units - trials * mean) / weight, weight


@jit_when_called
def _approximate_censored_observation(
    noise_variance: float, lower_bound: float, response_variance: float, forecast: Forecast
) -> WorkingObservation:
    """Return the row that matches the posterior moments given response >= `lower_bound`."""
    std = math.sqrt(forecast.variance + response_variance)
    z = (lower_bound - forecast.mean) / std
    if z < -6:
        return WorkingObservation(lower_bound, 0.0, 0.0, 0.0, math.inf)
    if z > 6:
        weight = noise_variance / response_variance
        return WorkingObservation(lower_bound, weight, 1.0, OUTLIER_Z_SCORE, std)
    hazard = math.sqrt(2 / math.pi) * math.exp(-z * z / 2) / math.erfc(z / math.sqrt(2))
    weight = noise_variance / (std**2 / (hazard * (hazard - z)) - forecast.variance)
    response = forecast.mean + std / (hazard - z)
    count = hazard / (hazard - z) - z * hazard
    return WorkingObservation(response, weight, count, min(hazard, OUTLIER_Z_SCORE), std)
