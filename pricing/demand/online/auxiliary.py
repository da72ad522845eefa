"""Regressors that enter the model only if the data call for them: carryover and a trend.

Their products with the design row cost O(d) to accumulate, and each refit tests them by the
Frisch-Waugh-Lovell theorem, under a spike-and-slab prior.

Carryover is an effect of the gap between the price and a moving average of past prices, as when
customers remember them or a rival follows them. A price test then measures the short-run slope,
but profit depends on the steady state, where the gap is 0.
"""

import math

from pricing.demand.online.state import (
    AUXILIARY_COUNT,
    REFERENCE_SMOOTHING,
    TREND_INDEX,
    OnlineDemandModel,
)
from pricing.numerics.ldl import predict_mean_and_variance
from solvers.arrays import FloatArray
from solvers.jit import jit_when_called

# The prior odds of each candidate, and the slab's mean and standard deviation over the slope's.
CARRYOVER_PRIOR_ODDS, SLAB_RELATIVE_MEAN, SLAB_RELATIVE_STD = 0.1, 0.8, 0.6
# The prior standard deviation of a trend's total change, as a fraction of the response scale.
TREND_PRIOR_RELATIVE_STD = 0.4


@jit_when_called
def predict_carryover(model: OnlineDemandModel, feature: float) -> float:
    """Return what the gap of the price `feature` adds to the steady-state linear predictor."""
    state = model.state[0]
    return float(state.gap_effect * (feature - state.reference_features[state.reference_index]))


@jit_when_called
def update_auxiliary_moments(
    model: OnlineDemandModel, row: FloatArray, weight: float, index: int
) -> None:
    """Add `row` to the auxiliary moments by Welford's method. Call it before `update_moments`.

    `index` counts the earlier observations. It is 0 if their order is unknown.
    """
    state, means, columns = model.state[0], model.moments[0], model.columns
    gain = weight / (weight + means[0]) if weight > 0 else 0.0
    for k in range(AUXILIARY_COUNT):
        value = float(index)
        if k != TREND_INDEX:
            value = row[-2] - state.reference_features[k] if index > 0 else 0.0
            state.reference_features[k] = row[-2] - REFERENCE_SMOOTHING[k] * value
        deviation = value - columns[0].auxiliary_products[k]
        columns[0].auxiliary_products[k] += gain * deviation
        scaled = weight * (1 - gain) * deviation
        state.auxiliary_sums_of_squares[k] += scaled * deviation
        state.auxiliary_response_products[k] += scaled * (row[-1] - means[-1])
        for i in range(1, len(columns)):
            columns[i].auxiliary_products[k] += scaled * (row[i] - means[i])


@jit_when_called
def clear_auxiliary_moments(model: OnlineDemandModel) -> None:
    """Remove all observations from the auxiliary moments."""
    state = model.state[0]
    for k in range(AUXILIARY_COUNT):
        state.auxiliary_sums_of_squares[k] = state.auxiliary_response_products[k] = 0.0
        for column in model.columns:
            column.auxiliary_products[k] = 0.0


@jit_when_called
def fit_carryover(model: OnlineDemandModel) -> None:
    """Estimate `gap_effect`, and convert a freshly computed factor to the steady state."""
    state, factor, row = model.state[0], model.factor, model.work_row
    state.gap_effect, slope = 0.0, model.columns[-1].prior_mean
    if state.is_ordinary_least_squares or slope >= 0:
        return
    slab_mean, slab_variance = SLAB_RELATIVE_MEAN * slope, (SLAB_RELATIVE_STD * slope) ** 2
    best_log_odds = variance = explained = 0.0
    for k in range(len(REFERENCE_SMOOTHING)):
        score, information = _project_regressor(model, k)
        precision = information / state.noise_variance + 1 / slab_variance
        mean = (score / state.noise_variance + slab_mean / slab_variance) / precision
        log_odds = (mean**2 * precision - slab_mean**2 / slab_variance) / 2
        log_odds += math.log(CARRYOVER_PRIOR_ODDS / math.sqrt(precision * slab_variance))
        if log_odds > best_log_odds and mean < 0 < information:
            best_log_odds, variance = log_odds, 1 / precision
            state.reference_index, state.gap_effect = k, mean
            explained = mean * (2 * score - mean * information)
    if state.gap_effect == 0:
        return
    _project_regressor(model, state.reference_index)
    factor[0, -1] -= state.gap_effect * model.columns[0].auxiliary_products[state.reference_index]
    for i in range(1, len(model.columns)):
        factor[i, -1] -= state.gap_effect * row[i] / factor[i, i]
    factor[-1, -1] = max(factor[-1, -1] - explained, 0.0)
    factor[-2, -2] /= 1 + row[-2] ** 2 / factor[-2, -2] * variance / state.noise_variance


@jit_when_called
def fit_trend(model: OnlineDemandModel) -> None:
    """Set `trend` to its posterior mean under the slab, and compute the slab's Bayes factor."""
    state = model.state[0]
    score, information = _project_regressor(model, TREND_INDEX)
    prior_std = TREND_PRIOR_RELATIVE_STD * state.response_scale / max(state.effective_count, 1.0)
    precision = information / state.noise_variance + prior_std**-2
    state.trend = score / state.noise_variance / precision
    log_variance_ratio = math.log(precision * prior_std**2)
    state.trend_log_bayes_factor = (state.trend**2 * precision - log_variance_ratio) / 2


@jit_when_called
def remove_trend(model: OnlineDemandModel) -> float:
    """Detrend the moments to the present, and return the change in the mean response."""
    state, moments, columns = model.state[0], model.moments, model.columns
    trend, k = state.trend, TREND_INDEX
    for i in range(1, len(columns)):
        moments[i, -1] -= trend * columns[i].auxiliary_products[k]
    explained = trend * (
        2 * state.auxiliary_response_products[k] - trend * state.auxiliary_sums_of_squares[k]
    )
    moments[-1, -1] = max(moments[-1, -1] - explained, 0.0)
    change = trend * (state.observation_count - columns[0].auxiliary_products[k])
    moments[0, -1] += change
    return float(change)


@jit_when_called
def _project_regressor(model: OnlineDemandModel, k: int) -> tuple[float, float]:
    """Return regressor `k`'s product with the response and its sum of squares, net of the features.

    `work_row` is left with the forward substitution of its products with the features.
    """
    state, row, count = model.state[0], model.work_row, len(model.columns)
    for i in range(count):
        row[i] = model.columns[i].auxiliary_products[k] if i > 0 else 0.0
    product, sum_of_squares = predict_mean_and_variance(model.factor, row, count)
    information = max(state.auxiliary_sums_of_squares[k] - sum_of_squares, 0.0)
    return state.auxiliary_response_products[k] - product, information
