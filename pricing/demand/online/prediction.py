"""The posterior of the steady-state demand curve for one row of covariates."""

import math
from typing import NamedTuple

from pricing.demand.curves import LINEAR, DemandCurve, DemandPosterior
from pricing.demand.online.change_detection import compute_slope_change_variance
from pricing.demand.online.forgetting import compute_effective_horizon
from pricing.demand.online.nonlinear_effects import predict_nonlinear_effect
from pricing.demand.online.prior import count_interactions
from pricing.demand.online.state import OnlineDemandModel
from pricing.numerics.ldl import predict_mean_and_variance
from solvers.arrays import FloatArray
from solvers.jit import jit_inline, jit_when_called

# With fewer sales than this, their rate is too uncertain to plan exploration by.
MIN_SALES_FOR_RATE = 3


class PivotPrediction(NamedTuple):
    """The prediction for one row of covariates, at the price feature that minimizes its variance.

    Attributes:
        pivot: That price feature.
        level: The posterior mean of the linear predictor there.
        variance: The variance of `level`, divided by the noise variance.
        slope: The posterior mean of the slope.
        slope_precision: The noise variance divided by the variance of `slope`.
        nonlinear_effect: The part of `level` that is due to piecewise-linear effects.
        is_in_range: Whether no covariate was clipped to the range of the data.
    """

    pivot: float
    level: float
    variance: float
    slope: float
    slope_precision: float
    nonlinear_effect: float
    is_in_range: bool


@jit_inline
def predict_at_pivot(model: OnlineDemandModel, covariates: FloatArray) -> PivotPrediction:
    """Return the prediction for `covariates`, of shape (covariate_count,)."""
    factor, row, count = model.factor, model.work_row, len(covariates) + 1
    is_in_range = load_clipped_features(model, covariates)
    effect = predict_nonlinear_effect(model, covariates)
    price_index, gradient = len(model.columns) - 1, model.moments[-1]
    if count < price_index:
        # `row` is the design row at the interaction pivot, and `gradient` its price derivative.
        row[price_index], gradient[price_index] = model.state[0].interaction_pivot, 1.0
        for i in range(count, price_index):
            column = model.columns[i]
            row[i], gradient[i] = 0.0, row[column.source_index] - column.source_center
    level, variance = predict_mean_and_variance(factor, row, count)
    if count == price_index:
        slope, precision = factor[-2, -1], factor[-2, -2]
        return PivotPrediction(
            -row[count], level + effect, variance, slope, precision, effect, is_in_range
        )
    slope = slope_variance = covariance = remaining_variance = 0.0
    for i in range(count, price_index + 1):
        entry, derivative = row[i], gradient[i]
        level, slope = level + entry * factor[i, -1], slope + derivative * factor[i, -1]
        remaining_variance += entry * entry / factor[i, i]
        covariance += entry * derivative / factor[i, i]
        slope_variance += derivative * derivative / factor[i, i]
        for j in range(i + 1, price_index + 1):
            row[j] -= entry * factor[i, j]
            gradient[j] -= derivative * factor[i, j]
    offset = -covariance / slope_variance
    variance += max(remaining_variance + offset * covariance, 0.0)
    pivot, level = model.state[0].interaction_pivot + offset, level + slope * offset + effect
    return PivotPrediction(pivot, level, variance, slope, 1 / slope_variance, effect, is_in_range)


@jit_inline
def build_posterior(
    model: OnlineDemandModel, prediction: PivotPrediction, remaining_rounds: float
) -> DemandPosterior:
    """Return the posterior of the curve at `prediction`. Negative `remaining_rounds` is unknown."""
    state = model.state[0]
    slope_variance = shared_variance = state.noise_variance / prediction.slope_precision
    if model.columns[-2].source_index > 0:
        # An observation informs the mean slope, but only one of the interactions' directions.
        mean_variance = min(state.noise_variance / model.factor[-2, -2], slope_variance)
        remainder = (slope_variance - mean_variance) ** 2 / count_interactions(model)
        shared_variance = math.sqrt(mean_variance**2 + remainder)
    has_rate = state.sale_count >= MIN_SALES_FOR_RATE
    return DemandPosterior(
        DemandCurve(state.curve, prediction.pivot, prediction.level, prediction.slope),
        state.noise_variance * prediction.variance,
        slope_variance,
        state.noise_variance * state.effective_count / state.total_weight,
        state.effective_count,
        compute_effective_horizon(model, remaining_rounds),
        len(model.columns),
        state.log_determinant_ratio,
        state.pending_sum_of_squares,
        state.min_price,
        state.max_price,
        state.latest_price,
        shared_variance + compute_slope_change_variance(model, prediction.slope),
        state.observation_count / state.sale_count if has_rate else 1.0,
        state.gap_effect != 0 and state.pending_sum_of_squares == 0,
    )


@jit_when_called
def load_clipped_features(model: OnlineDemandModel, covariates: FloatArray) -> bool:
    """Write (1, clipped covariates, 0) to `work_row`, and return whether none was clipped.

    A covariate that has barely varied has no known scale, so its effect is not extrapolated.
    """
    row, is_in_range = model.work_row, True
    row[0], row[len(covariates) + 1] = 1.0, 0.0
    for i in range(len(covariates)):
        mean, radius = model.columns[i + 1].feature_mean, model.columns[i + 1].clip_radius
        row[i + 1] = min(max(covariates[i], mean - radius), mean + radius)
        is_in_range &= row[i + 1] == covariates[i]
    return is_in_range


@jit_when_called
def fill_interactions(model: OnlineDemandModel, row: FloatArray) -> None:
    """Set each interaction in the design `row` to its centered covariate * centered price."""
    index, offset = len(model.columns) - 2, row[-2] - model.state[0].interaction_pivot
    while model.columns[index].source_index > 0:
        column = model.columns[index]
        row[index] = (row[column.source_index] - column.source_center) * offset
        index -= 1


@jit_when_called
def is_above_choke_price(model: OnlineDemandModel, price: float) -> bool:
    """Return whether fitted linear demand is negative at `price` and the mean covariates."""
    state, means = model.state[0], model.moments[0]
    offset = price - means[-2]
    applies = state.is_flexible and state.curve == LINEAR and state.observation_count > 0
    is_above_mean = offset > 1e-9 * state.price_span
    return bool(applies and is_above_mean and means[-1] + model.factor[-2, -1] * offset < 0)
