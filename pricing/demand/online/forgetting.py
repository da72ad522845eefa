"""Discounting old observations: by a half-life, and by a local level model after a change.

With linear demand, growth may scale the whole curve or only raise it. The coefficients are kept
proportional to level ** `scaling_exponent`, and that exponent is estimated recursively.
"""

import math

from pricing.demand.online.state import AUXILIARY_COUNT, OnlineDemandModel
from solvers.jit import jit_when_called

# With a half-life, the level's weight decays by this extra power, down to this many observations.
LEVEL_DECAY_EXPONENT, MIN_LEVEL_COUNT = 7, 8.0
# A block is the fewest observations that give the relative level this precision: 5 sparse sales.
BLOCK_INFORMATION = 5.0
# Below this fraction of its earlier level, demand has stopped and the curve shrinks no further.
DORMANT_FRACTION = 0.15
SCALING_PRIOR_STD, MAX_SCALING_EXPONENT = 0.3, 1.2


@jit_when_called
def compute_decay_weight(model: OnlineDemandModel, observation_time: float) -> float:
    """Return 0.5 ** (age / half_life), at least 1e-12, with the age measured from `latest_time`."""
    state = model.state[0]
    if state.half_life == math.inf:
        return 1.0
    return float(max(0.5 ** ((state.latest_time - observation_time) / state.half_life), 1e-12))


@jit_when_called
def advance_clock(model: OnlineDemandModel, time: float) -> tuple[float, float]:
    """Discount the statistics up to `time`, and return it with the discount factor.

    A `time` of NaN is replaced by the latest time plus 1. An earlier time discounts nothing.
    """
    state, discount = model.state[0], 1.0
    if math.isnan(time):
        time = state.latest_time + 1
    if state.observation_count == 0:
        state.first_time = state.latest_time = time
    elif time > state.latest_time:
        previous_time, state.latest_time = state.latest_time, time
        if state.half_life < math.inf:
            discount = compute_decay_weight(model, previous_time)
            discount_statistics(model, discount)
            # The level decays faster than the slope, so that a trend is not confounded with price.
            weight = model.moments[0, 0] * discount**LEVEL_DECAY_EXPONENT
            limit_level_weight(model, max(weight, MIN_LEVEL_COUNT * compute_block_weight(model)))
    return time, discount


@jit_when_called
def discount_statistics(model: OnlineDemandModel, discount: float) -> None:
    """Multiply the statistics by `discount`. The next refit restores the prior's full weight."""
    state, size = model.state[0], len(model.work_row)
    state.effective_count *= discount
    state.total_weight *= discount
    model.moments[0, 0] *= discount
    for i in range(size):
        model.factor[i, i] *= discount
    for i in range(1, size):
        for j in range(i, size):
            model.moments[i, j] *= discount
    for k in range(AUXILIARY_COUNT):
        state.auxiliary_sums_of_squares[k] *= discount
        state.auxiliary_response_products[k] *= discount
        for i in range(1, size - 1):
            model.columns[i].auxiliary_products[k] *= discount
    if discount < 0.9:
        state.observations_until_refit = 0


@jit_when_called
def compute_block_weight(model: OnlineDemandModel) -> float:
    """Return the weight of a block, which is at least that of an average observation."""
    state = model.state[0]
    weight = BLOCK_INFORMATION * state.noise_variance / state.response_scale**2
    return float(max(weight, state.total_weight / state.effective_count))


@jit_when_called
def limit_level_weight(model: OnlineDemandModel, max_weight: float) -> None:
    """Cap the level's weight. This is the process noise of a random walk in the intercept."""
    if model.moments[0, 0] > max_weight:
        model.moments[0, 0] = model.factor[0, 0] = max_weight


@jit_when_called
def rescale_with_level(
    model: OnlineDemandModel, forecast: float, error: float, weight: float, price_offset: float
) -> float:
    """Scale a linear model for the level change that an observation is about to cause.

    Args:
        model: The model before its update.
        forecast: The predicted response.
        error: The response minus `forecast`.
        weight: The observation's weight.
        price_offset: Its price feature minus the pivot.

    Returns:
        The factor by which the coefficients were multiplied.
    """
    state, moments = model.state[0], model.moments
    level, gain = moments[0, -1], weight / (weight + moments[0, 0])
    if level <= 0 or level < state.dormant_level:
        return 1.0
    gradient = state.log_growth * (forecast - level)
    precision = (1 - gain) * weight / state.noise_variance
    state.scaling_precision += precision * gradient**2
    previous = state.scaling_exponent
    exponent = previous + precision * gradient * error / state.scaling_precision
    exponent = state.scaling_exponent = min(max(exponent, 0.0), MAX_SCALING_EXPONENT)
    correction = (exponent - previous) * state.log_growth
    state.log_growth /= 1 + weight * price_offset**2 / model.factor[-2, -2]
    return scale_coefficients(model, level, level + gain * error, correction)


@jit_when_called
def scale_coefficients(
    model: OnlineDemandModel, level: float, new_level: float, log_correction: float
) -> float:
    """Scale the coefficients and the noise for a change from a positive `level` to `new_level`.

    Returns the factor, (`new_level` / `level`) ** `scaling_exponent` * exp(`log_correction`).
    """
    state, moments, factor = model.state[0], model.moments, model.factor
    if state.dormant_level == 0:
        state.dormant_level = DORMANT_FRACTION * level
    growth = math.log(max(new_level, state.dormant_level) / max(level, state.dormant_level))
    log_scale = state.scaling_exponent * growth + log_correction
    state.log_growth += growth
    # Growth that does not scale the slope raises the optimal margin by half as much.
    state.anchor_price += (state.anchor_price - state.prior_cost) * (growth - log_scale) / 2

    scale = math.exp(log_scale)
    for i in range(1, len(moments) - 1):
        moments[i, -1] *= scale
        factor[i, -1] *= scale
    for k in range(AUXILIARY_COUNT):
        state.auxiliary_response_products[k] *= scale
    state.gap_effect *= scale
    moments[-1, -1] *= scale**2
    state.noise_variance *= scale**2
    state.response_scale *= math.exp(growth)
    return scale


@jit_when_called
def compute_effective_horizon(model: OnlineDemandModel, remaining_rounds: float) -> float:
    """Return `remaining_rounds`, capped at an observation's mean lifetime under the half-life."""
    state = model.state[0]
    if state.half_life == math.inf:
        return remaining_rounds
    elapsed = state.latest_time - state.first_time
    observation_rate = (state.observation_count - 1) / elapsed if elapsed > 0 else 1.0
    lifetime = float(observation_rate * state.half_life / math.log(2))
    return lifetime if remaining_rounds < 0 else min(remaining_rounds, lifetime)
