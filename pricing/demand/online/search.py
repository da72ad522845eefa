"""Periods without demand: the downward search for a price that sells, and the restart after."""

import math

from pricing.demand.curves import LINEAR
from pricing.demand.likelihoods import SalesObservation
from pricing.demand.online.state import OnlineDemandModel
from solvers.jit import jit_when_called

# The `search_exposure` for a first price that is known to sell, if only rarely.
SLOW_SEARCH_EXPOSURE = 100.0
# At most this `search_exposure` marks a range so wide that its midpoint may sell nothing.
FAST_SEARCH_EXPOSURE = 1.0
# Units that can be negative show demand once their mean, or one observation, has this z-score.
MEAN_Z_SCORE, OBSERVATION_Z_SCORE = 2.0, 3.0
# After only zeros, this many units show that demand was absent, not merely sparse.
MIN_DENSE_UNITS = 5.0
# Dormant demand has returned when an observation is this multiple of `dormant_level`.
REVIVAL_RATIO = 3.0


@jit_when_called
def compute_search_factor(model: OnlineDemandModel) -> float:
    """Return the factor by which to divide the margin until `has_found_demand`."""
    state = model.state[0]
    return float(1 + (state.total_exposure / state.search_exposure) ** 2)


@jit_when_called
def has_found_demand(model: OnlineDemandModel) -> bool:
    """Return False while the observations are all 0, or are consistent with noise around 0."""
    state, moments = model.state[0], model.moments
    if state.observation_count == 0 or state.is_ordinary_least_squares:
        return True
    if state.has_negative_units and _is_fast_search(model):
        return bool(moments[0, -1] > MEAN_Z_SCORE * math.sqrt(state.noise_variance / moments[0, 0]))
    return bool(state.has_sales)


@jit_when_called
def is_end_of_search(model: OnlineDemandModel, price: float, observation: SalesObservation) -> bool:
    """Return whether `observation` shows demand, after a search or a period that showed none."""
    state, rate = model.state[0], observation.units / observation.exposure
    if state.dormant_level > max(model.moments[0, -1], 0.0):
        is_large = observation.units >= MIN_DENSE_UNITS
        return bool(is_large and rate > REVIVAL_RATIO * state.dormant_level)
    if not (_is_fast_search(model) and price < state.min_price):
        return False
    if not state.has_sales:
        return observation.units >= MIN_DENSE_UNITS
    mean_square = model.moments[0, -1] ** 2 + model.moments[-1, -1] / state.total_weight
    return bool(state.has_negative_units and rate > OBSERVATION_Z_SCORE * math.sqrt(mean_square))


@jit_when_called
def restart_model(model: OnlineDemandModel, price: float) -> None:
    """Prepare for the observation at `price` to be the first."""
    state = model.state[0]
    state.buffer_count = state.has_sales = state.has_negative_units = 0
    state.observations_until_refit = 0
    state.dormant_level = state.log_growth = state.gap_effect = 0.0
    state.anchor_price, state.prior_cost = price, state.cost
    state.search_exposure, state.level_window = SLOW_SEARCH_EXPOSURE, math.inf


@jit_when_called
def _is_fast_search(model: OnlineDemandModel) -> bool:
    state = model.state[0]
    applies = state.curve == LINEAR and state.is_flexible and state.buffer_count > 0
    return bool(applies and state.search_exposure <= FAST_SEARCH_EXPOSURE)
