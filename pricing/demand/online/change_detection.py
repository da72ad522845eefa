"""Sequential tests for a change in demand, on the standardized forecast errors.

The level has Page's CUSUM, an adaptive CUSUM against the errors' moving average, and a Bayes factor
for a trend. The slope has Shiryaev's posterior odds of a change in each direction. Errors are
summed in blocks, so that they are nearly normal even if sales are rare.
"""

import math

from pricing.demand.curves import LINEAR
from pricing.demand.online.auxiliary import remove_trend
from pricing.demand.online.forgetting import (
    BLOCK_INFORMATION,
    compute_block_weight,
    discount_statistics,
    limit_level_weight,
    scale_coefficients,
)
from pricing.demand.online.nonlinear_effects import clear_residuals
from pricing.demand.online.prior import compute_mean_price, has_sparse_sales
from pricing.demand.online.state import OnlineDemandModel
from solvers.jit import jit_when_called

# With stationary demand, these give about one false alarm in ten million blocks.
CUSUM_SLACK, CUSUM_THRESHOLD = 0.25, 28.0
# The adaptive CUSUM's threshold is this plus the log of the block count, which bounds the
# probability of any false alarm. A moving average above SUDDEN_Z_SCORE indicates a jump.
DRIFT_THRESHOLD, RESIDUAL_EWMA_GAIN, JUMP_Z_SCORE = 2.5, 0.15, 1.2
# The prior: in each block the slope changes by this fraction with this probability, each way.
SLOPE_CHANGE_FRACTION, SLOPE_CHANGE_HAZARD, SLOPE_ODDS_THRESHOLD = 0.6, 1e-6, 20.0
PRICE_EWMA_GAIN = 1 / 16
# The log Bayes factor that indicates a trend. Tracking the level of sparse sales costs more.
TREND_THRESHOLD, SPARSE_TREND_THRESHOLD = 3.0, 6.0
# Forecasts from fewer sales are too far from normal to test.
MIN_SALES_FOR_DETECTION = 6
# The level's window, in blocks: when drift is found, at least, and its growth per block.
INITIAL_LEVEL_WINDOW, MIN_LEVEL_WINDOW, LEVEL_WINDOW_GROWTH = 4.0, 2.0, 0.03
# After a jump: the level's window, and the prior standard deviation of the scaling exponent.
JUMP_LEVEL_WINDOW, JUMP_SCALING_PRIOR_STD = 48.0, 0.5
# What multiplies the statistics after a jump or a slope change, and when drift is first found.
JUMP_DISCOUNT, DRIFT_DISCOUNT = 0.1, 0.3


@jit_when_called
def update_change_detectors(
    model: OnlineDemandModel, feature: float, slope: float, z_score: float, error_std: float
) -> None:
    """Add one forecast error, and discount the model if demand has changed.

    Args:
        model: The model before its update.
        feature: The price feature.
        slope: The estimated slope.
        z_score: The forecast error divided by `error_std`.
        error_std: The standard deviation of the forecast error.
    """
    state = model.state[0]
    deviation = feature - state.price_feature_ewma if state.observation_count > 0 else 0.0
    state.price_feature_ewma = feature - (1 - PRICE_EWMA_GAIN) * deviation
    if state.sale_count < MIN_SALES_FOR_DETECTION:
        return
    level_signal = state.response_scale / error_std
    slope_signal = min(max(SLOPE_CHANGE_FRACTION * slope * deviation / error_std, -2.0), 2.0)
    state.block_score += level_signal * z_score
    state.block_information += level_signal**2
    state.block_slope_score += slope_signal * z_score
    state.block_slope_information += slope_signal**2
    if max(state.block_information, state.block_score / 3) < BLOCK_INFORMATION:
        return
    level_changed, slope_changed = _test_level(model), _test_slope(model)
    if level_changed or slope_changed:
        _reset_after_change(model, slope_changed)


@jit_when_called
def compute_slope_change_variance(model: OnlineDemandModel, slope: float) -> float:
    """Return the variance of `slope` due to an undetected change and to the scaling exponent."""
    state = model.state[0]
    odds = state.steeper_odds + state.flatter_odds
    variance = SLOPE_CHANGE_FRACTION**2 * odds / (1 + odds)
    return float(slope**2 * (variance + state.log_growth**2 / state.scaling_precision))


@jit_when_called
def _test_level(model: OnlineDemandModel) -> bool:
    state = model.state[0]
    z_score = state.block_score / math.sqrt(max(state.block_information, BLOCK_INFORMATION))
    state.block_score = state.block_information = 0.0
    state.block_count += 1
    state.level_window += LEVEL_WINDOW_GROWTH
    state.cusum_upper = max(state.cusum_upper + z_score - CUSUM_SLACK, 0.0)
    state.cusum_lower = max(state.cusum_lower - z_score - CUSUM_SLACK, 0.0)
    mean = state.residual_ewma
    log_ratio = state.drift_log_ratio = max(
        state.drift_log_ratio + mean * (z_score - mean / 2), 0.0
    )
    state.residual_ewma += RESIDUAL_EWMA_GAIN * (z_score - mean)
    excess = log_ratio - DRIFT_THRESHOLD
    has_drifted = excess > 2 and excess > math.log(state.block_count + 10)
    if state.level_window == math.inf:
        threshold = SPARSE_TREND_THRESHOLD if has_sparse_sales(model) else TREND_THRESHOLD
        has_drifted |= state.trend_log_bayes_factor > threshold
    return bool(has_drifted or max(state.cusum_upper, state.cusum_lower) > CUSUM_THRESHOLD)


@jit_when_called
def _test_slope(model: OnlineDemandModel) -> bool:
    state = model.state[0]
    state.steeper_odds += SLOPE_CHANGE_HAZARD
    state.flatter_odds += SLOPE_CHANGE_HAZARD
    if state.block_slope_information > 1e-6:
        score, penalty = state.block_slope_score, state.block_slope_information / 2
        state.steeper_odds *= math.exp(min(score - penalty, 5.0))
        state.flatter_odds *= math.exp(min(-score - penalty, 5.0))
    state.block_slope_score = state.block_slope_information = 0.0
    return bool(max(state.steeper_odds, state.flatter_odds) > SLOPE_ODDS_THRESHOLD)


@jit_when_called
def _reset_after_change(model: OnlineDemandModel, slope_changed: bool) -> None:
    """Discard the level and shorten its window. Unless this is more drift, discount the rest."""
    state = model.state[0]
    is_jump = abs(state.residual_ewma) > JUMP_Z_SCORE
    if state.level_window == math.inf:
        is_jump &= state.trend_log_bayes_factor < TREND_THRESHOLD / 2
    else:
        is_jump &= min(state.level_window, state.block_count / 3) > 3 * INITIAL_LEVEL_WINDOW
    if slope_changed or is_jump or state.level_window == math.inf:
        is_slope_measured = model.factor[-2, -2] > 4 * model.columns[-1].ridge_penalty
        if is_slope_measured or math.isnan(state.anchor_price):
            state.anchor_price, state.prior_cost = compute_mean_price(model), state.cost
        if is_jump:
            state.anchor_price = math.nan
            state.scaling_precision = JUMP_SCALING_PRIOR_STD**-2
        elif state.level_window == math.inf and state.trend_log_bayes_factor > 0:
            level = model.moments[0, -1]
            change = remove_trend(model)
            if state.curve == LINEAR and level > 0:
                scale_coefficients(model, level, level + change, 0.0)
        discount_statistics(model, JUMP_DISCOUNT if slope_changed or is_jump else DRIFT_DISCOUNT)
        state.change_count += 1
        window = JUMP_LEVEL_WINDOW if is_jump or slope_changed else INITIAL_LEVEL_WINDOW
        state.level_window = min(state.level_window, window)
        state.steeper_odds = state.flatter_odds = 0.0
    else:
        state.level_window = max(state.level_window / 4, MIN_LEVEL_WINDOW)
    block_weight = BLOCK_INFORMATION * state.noise_variance / state.response_scale**2
    # Sparse sales keep a block's weight on the old level, since one observation cannot replace it.
    limit_level_weight(model, block_weight * (block_weight / compute_block_weight(model)) ** 2)
    state.cusum_upper = state.cusum_lower = state.drift_log_ratio = state.residual_ewma = 0.0
    state.block_count, state.buffer_count, state.observations_until_refit = 0.0, -1, 0
    clear_residuals(model)
