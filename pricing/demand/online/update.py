"""The recursive update for one observation: a step of an extended Kalman filter."""

import math

from pricing.demand.curves import LINEAR, transform_price
from pricing.demand.likelihoods import Forecast, SalesObservation, compute_working_observation
from pricing.demand.online.auxiliary import predict_carryover, update_auxiliary_moments
from pricing.demand.online.buffer import append_to_buffer, clear_moments
from pricing.demand.online.change_detection import update_change_detectors
from pricing.demand.online.forgetting import (
    advance_clock,
    compute_block_weight,
    compute_decay_weight,
    discount_statistics,
    limit_level_weight,
    rescale_with_level,
)
from pricing.demand.online.nonlinear_effects import fit_nonlinear_effect, record_residual
from pricing.demand.online.prediction import (
    PivotPrediction,
    fill_interactions,
    is_above_choke_price,
    predict_at_pivot,
)
from pricing.demand.online.price_outliers import is_price_outlier
from pricing.demand.online.refit import refit_model
from pricing.demand.online.search import is_end_of_search, restart_model
from pricing.demand.online.state import OnlineDemandModel
from pricing.numerics.ldl import update_factor, update_moments
from solvers.arrays import FloatArray
from solvers.jit import jit_inline, jit_kernel, jit_when_called

# Multiplies the variance of a forecast that the data do not support.
DIFFUSE_VARIANCE_FACTOR = 1e6
# Up to this many, each sale changes the level enough to need a refit.
MAX_INFLUENTIAL_SALES = 32


@jit_kernel
def update_model(
    model: OnlineDemandModel,
    price: float,
    covariates: FloatArray,
    observation: SalesObservation,
    time: float,
) -> None:
    """Update `model` from one observation. A `time` of NaN is the latest time plus 1."""
    prediction = predict_at_pivot(model, covariates)
    if update_posterior(model, prediction, price, covariates, observation, time):
        refit_model(model)


@jit_inline
def update_posterior(
    model: OnlineDemandModel,
    prediction: PivotPrediction,
    price: float,
    covariates: FloatArray,
    observation: SalesObservation,
    time: float,
) -> bool:
    """Update from one observation, and return whether the caller must call `refit_model`."""
    state, row = model.state[0], model.work_row
    if observation.sold_out and observation.units <= 0:
        return False
    if is_price_outlier(model, price, observation):
        state.ignored_count += 1
        state.consecutive_ignored_count += 1
        return False
    is_first = state.observation_count == 0
    if is_end_of_search(model, price, observation):
        # The rows without demand would flatten the line, so they are discarded.
        restart_model(model, price)
        is_first = True
    feature = transform_price(state.curve, price)
    offset, carryover = feature - prediction.pivot, predict_carryover(model, feature)
    mean = prediction.level + prediction.slope * offset + carryover
    time, discount = advance_clock(model, time)
    leverage = (prediction.variance + offset**2 / prediction.slope_precision) / discount
    if state.observation_count == 0:
        # With a flat prior on the level, a censored first observation gives an improper posterior.
        observation = SalesObservation(observation.units, observation.exposure, False)
    if state.observation_count == 0 or not (prediction.is_in_range or observation.sold_out):
        leverage *= DIFFUSE_VARIANCE_FACTOR
    state.has_nonbinary_units |= observation.units != 0 and observation.units != 1
    forecast = Forecast(mean, state.noise_variance * leverage, is_above_choke_price(model, price))
    working = compute_working_observation(state, observation, forecast)
    decay, error = compute_decay_weight(model, time), working.response - mean
    weight = working.weight * decay
    if state.detects_changes and time >= state.latest_time and not is_first:
        update_change_detectors(
            model, feature, prediction.slope, working.z_score, working.error_std
        )
    if weight > 0 and state.buffer_count < 0:
        record_residual(model, covariates, error)
        if state.curve == LINEAR and min(state.level_window, state.half_life) < math.inf:
            carryover *= rescale_with_level(model, mean, error, weight, offset)

    row[0], row[-2], row[-1] = 1.0, feature, working.response - prediction.nonlinear_effect
    for i in range(len(covariates)):
        row[i + 1] = covariates[i]
    fill_interactions(model, row)
    if is_first:
        clear_moments(model)
        state.min_price = state.max_price = price
    _count_observation(model, price, observation, time)
    if state.buffer_count >= 0:
        append_to_buffer(model, observation, time, working, mean)
    update_auxiliary_moments(model, row, weight, state.observation_count - 1)
    if weight > 0:
        update_moments(model.moments, row, weight)
        state.total_weight += weight
        state.effective_count += working.effective_count * decay
    needs_refit = state.observations_until_refit <= 0 or not prediction.is_in_range
    if needs_refit and state.buffer_count < 0:
        # Earlier rows omit a newly found effect, and may have attributed it to the price.
        explained_fraction = fit_nonlinear_effect(model)
        if explained_fraction > 0 and state.detects_changes:
            discount_statistics(model, max((1 - explained_fraction) ** 4, 0.01))
    if weight > 0 and not needs_refit:
        row[-1] -= carryover
        update_factor(model.factor, row, weight)
    if state.level_window < math.inf:
        limit_level_weight(model, state.level_window * compute_block_weight(model))
    return needs_refit


@jit_when_called
def _count_observation(
    model: OnlineDemandModel, price: float, observation: SalesObservation, time: float
) -> None:
    """Update the counters and the range of observed prices."""
    state = model.state[0]
    state.observations_until_refit -= 1
    if observation.units != 0:
        if not state.has_sales:
            state.has_sales, state.noise_variance = 1, 0.0
        state.sale_count += 1
        state.has_negative_units |= observation.units < 0
        if state.sale_count <= min(MAX_INFLUENTIAL_SALES, state.observation_count / 2 + 1):
            state.observations_until_refit = 0
    if time >= state.latest_time:
        state.latest_price = price
    state.observation_count += 1
    state.total_exposure += observation.exposure
    state.pending_sum_of_squares, state.consecutive_ignored_count = 0.0, 0
    state.min_price, state.max_price = min(state.min_price, price), max(state.max_price, price)
