"""The first observations, which are kept for iteratively reweighted least squares (IRLS).

Later observations are linearized once, as in an extended Kalman filter, which needs a good
estimate. If sales are rare, the buffer therefore stays in use until half of it holds sales, and
makes room by merging similar observations that have none (Ward's criterion).
"""

import math

from pricing.demand.curves import LINEAR, LOGIT
from pricing.demand.likelihoods import (
    MAX_SPARSE_UNITS,
    Forecast,
    SalesObservation,
    WorkingObservation,
    compute_working_observation,
)
from pricing.demand.online.auxiliary import clear_auxiliary_moments, update_auxiliary_moments
from pricing.demand.online.forgetting import compute_decay_weight
from pricing.demand.online.prediction import fill_interactions, is_above_choke_price
from pricing.demand.online.state import OnlineDemandModel
from pricing.numerics.ldl import update_moments
from solvers.jit import jit_when_called

MIN_SIZE_FOR_MERGING = 8
# A trust region for each row's expansion point, without which IRLS can diverge.
MAX_PREDICTOR_STEP = 1.5
# Jeffreys' prior on the rate, spread over the observations, keeps the level finite.
PSEUDO_SALES = 0.5


@jit_when_called
def append_to_buffer(
    model: OnlineDemandModel,
    observation: SalesObservation,
    time: float,
    working: WorkingObservation,
    predictor: float,
) -> None:
    """Append `work_row` and its observation, or close the buffer if it has no room."""
    state, size = model.state[0], len(model.buffer_observations)
    if state.buffer_count == size:
        can_merge = size >= MIN_SIZE_FOR_MERGING and 2 * state.sale_count <= size
        state.buffer_count = size - 1 if can_merge and _merge_closest_pair(model) else -1
    if state.buffer_count >= 0:
        for i in range(len(model.work_row)):
            model.buffer_rows[state.buffer_count, i] = model.work_row[i]
        record = model.buffer_observations[state.buffer_count]
        record.units, record.exposure, record.sold_out = observation
        record.time, record.weight, record.merged_count = time, working.weight, 0.0
        record.effective_count = working.effective_count
        record.gap = model.work_row[-2] - state.reference_features[state.reference_index]
        is_large_count = state.curve != LOGIT and observation.units > MAX_SPARSE_UNITS
        record.predictor = working.response if is_large_count else predictor
        state.buffer_count += 1


@jit_when_called
def reweight_buffer(model: OnlineDemandModel) -> bool:
    """Take an IRLS step from the coefficients in `work_row`. Return whether any row changed."""
    state, changed = model.state[0], False
    if state.buffer_count < (2 if state.has_sales else 1):
        return False
    has_pseudo_sales = state.curve == LOGIT or not state.has_sales
    pseudo_rate = PSEUDO_SALES / state.total_exposure if has_pseudo_sales else 0.0
    for index in range(state.buffer_count):
        row, record = model.buffer_rows[index], model.buffer_observations[index]
        predictor = 0.0
        for i in range(len(model.columns)):
            predictor += row[i] * model.work_row[i]
        if state.gap_effect != 0:
            predictor += state.gap_effect * record.gap
        if state.curve != LINEAR:
            if abs(predictor - record.predictor) > MAX_PREDICTOR_STEP:
                step = math.copysign(MAX_PREDICTOR_STEP, predictor - record.predictor)
                predictor = record.predictor + step
            record.predictor = predictor
        # Merged rows are independent, so each is linearized at its own share of the exposure.
        row_count = 1 + record.merged_count
        units = (record.units + pseudo_rate * record.exposure) / row_count
        exposure = record.exposure / row_count * (1 + 2 * pseudo_rate * (state.curve == LOGIT))
        response, weight, count, _, _ = compute_working_observation(
            state,
            SalesObservation(units, exposure, record.sold_out != 0),
            Forecast(predictor, 0.0, is_above_choke_price(model, row[-2])),
        )
        weight *= row_count
        changed |= (response - row[-1]) ** 2 * weight > 1e-3 * state.noise_variance
        changed |= abs(weight - record.weight) > 0.05 * record.weight
        changed |= state.curve == LINEAR and response != row[-1] and not record.sold_out
        row[-1], record.weight, record.effective_count = response, weight, count
    return changed


@jit_when_called
def rebuild_moments(model: OnlineDemandModel) -> None:
    """Recompute the moments from the buffer, with the interactions centered on the means."""
    state = model.state[0]
    state.interaction_pivot = model.moments[0, -2]
    for column in model.columns:
        column.source_center = model.moments[0, column.source_index] * (column.source_index > 0)
    clear_moments(model)
    is_in_order = state.buffer_count == state.observation_count
    for index in range(state.buffer_count):
        row, record = model.buffer_rows[index], model.buffer_observations[index]
        decay = compute_decay_weight(model, record.time)
        # The floors keep the total weight and count positive if every row is excluded.
        weight = decay * max(record.weight, 1e-12 * record.exposure)
        fill_interactions(model, row)
        gap = row[-2] - state.reference_features[state.reference_index]
        record.gap = gap if is_in_order and index > 0 else 0.0
        update_auxiliary_moments(model, row, weight, index * is_in_order)
        update_moments(model.moments, row, weight)
        state.effective_count += (
            decay * max(record.effective_count, 1e-12) * (1 + record.merged_count)
        )
        state.total_weight += weight


@jit_when_called
def clear_moments(model: OnlineDemandModel) -> None:
    """Remove all observations from the moments."""
    for i in range(len(model.moments)):
        for j in range(i, len(model.moments)):
            model.moments[i, j] = 0.0
    model.state[0].effective_count = model.state[0].total_weight = 0.0
    clear_auxiliary_moments(model)


@jit_when_called
def _merge_closest_pair(model: OnlineDemandModel) -> bool:
    """Free the last slot of a full buffer by merging two rows without sales, if there are two.

    The pair is the closest that includes the newest such row or another taken in rotation. It keeps
    the covariates of its heavier member, because averaging would shrink their variance.
    """
    rows, records, moments = model.buffer_rows, model.buffer_observations, model.moments
    size, price_index = len(records), len(model.columns) - 1
    best_cost, kept, removed = math.inf, -1, -1
    for first in (size - 1, model.state[0].observation_count % size):
        for _ in range(size):
            first = first if records[first].units == 0 else (first + size - 1) % size
        for second in range(size):
            if second == first or records[second].units != 0 or records[first].units != 0:
                continue
            distance = 0.0
            for i in range(1, price_index + 1):
                importance = 2.0 * price_index if i == price_index else 1.0
                distance += (
                    importance * (rows[first, i] - rows[second, i]) ** 2 / (moments[i, i] + 1e-300)
                )
            exposures = records[first].exposure, records[second].exposure
            cost = (distance + 1e-200) / (1 / exposures[0] + 1 / exposures[1])
            if cost < best_cost:
                best_cost = cost
                kept, removed = (first, second) if exposures[0] > exposures[1] else (second, first)
    if kept < 0:
        return False
    target, source = records[kept], records[removed]
    target.exposure += source.exposure
    target.weight += source.weight
    target.merged_count += source.merged_count + 1
    fraction = source.exposure / target.exposure
    target.time += fraction * (source.time - target.time)
    rows[kept, -2] += fraction * (rows[removed, -2] - rows[kept, -2])
    records[removed] = records[size - 1]
    for i in range(price_index + 2):
        rows[removed, i] = rows[size - 1, i]
    return True
