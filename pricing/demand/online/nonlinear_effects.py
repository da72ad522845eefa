"""Piecewise-linear covariate effects, fitted by backfitting on binned residuals.

Residuals are accumulated in bins along each covariate. If a chi-squared test finds that the bin
means differ, they are shrunk and added to that covariate's effect. Otherwise the effect stays 0.
"""

import math
from typing import Any

from pricing.demand.likelihoods import OUTLIER_Z_SCORE
from pricing.demand.online.state import BIN_COUNT, OnlineDemandModel
from solvers.arrays import FloatArray
from solvers.jit import jit_when_called

# The bins cover this many standard deviations on each side of the covariate's mean.
BIN_RANGE_STDS = 2.0
# An effect needs a chi-squared statistic this far above its degrees of freedom, and must explain
# this fraction of the residual variance.
MIN_EXCESS_CHI_SQUARED = 40.0
MIN_EXPLAINED_FRACTION = 0.02


@jit_when_called
def predict_nonlinear_effect(model: OnlineDemandModel, covariates: FloatArray) -> float:
    """Return the sum of the piecewise-linear effects at `covariates`."""
    total, bins = 0.0, model.residual_bins
    for i in range(len(bins) if model.state[0].has_nonlinear_effects else 0):
        position = _compute_bin_position(model.columns[i + 1], covariates[i])
        index = min(int(position), BIN_COUNT - 2)
        left, right = bins[i, index].effect, bins[i, index + 1].effect
        total += left + (position - index) * (right - left)
    return total


@jit_when_called
def record_residual(model: OnlineDemandModel, covariates: FloatArray, residual: float) -> None:
    """Add a winsorized `residual` to the nearest bin of each covariate."""
    state = model.state[0]
    std = math.sqrt(state.noise_variance * state.effective_count / state.total_weight)
    residual = min(max(residual, -OUTLIER_Z_SCORE * std), OUTLIER_Z_SCORE * std)
    for i in range(len(model.residual_bins)):
        position = _compute_bin_position(model.columns[i + 1], covariates[i])
        cell = model.residual_bins[i, int(position + 0.5)]
        cell.residual_count += 1
        cell.residual_sum += residual
        cell.residual_sum_of_squares += residual * residual


@jit_when_called
def fit_nonlinear_effect(model: OnlineDemandModel) -> float:
    """Update the effect that explains the most residual variance, and return that fraction."""
    best_fraction, best_index = MIN_EXPLAINED_FRACTION, -1
    for i in range(len(model.residual_bins)):
        column = model.columns[i + 1]
        if column.bins_per_unit == 0 and 0 < column.clip_radius < math.inf:
            std = math.sqrt(model.moments[i + 1, i + 1] / model.state[0].total_weight)
            column.bins_per_unit = BIN_COUNT / (2 * BIN_RANGE_STDS * std)
            column.bin_center = column.feature_mean
            clear_residuals(model)
        fraction = _compute_explained_fraction(model.residual_bins[i])
        if fraction > best_fraction:
            best_fraction, best_index = fraction, i
    if best_index < 0:
        return 0.0
    bins = model.residual_bins[best_index]
    mean = _compute_residual_moments(bins)[0]
    for cell in bins:
        cell.effect += _shrink_bin_mean(cell, mean)[0]
    model.state[0].has_nonlinear_effects = 1
    clear_residuals(model)
    return best_fraction


@jit_when_called
def clear_residuals(model: OnlineDemandModel) -> None:
    """Empty the residual bins, and keep the fitted effects."""
    for i in range(len(model.residual_bins)):
        for cell in model.residual_bins[i]:
            cell.residual_count = cell.residual_sum = cell.residual_sum_of_squares = 0.0


@jit_when_called
def _compute_bin_position(column: Any, value: float) -> float:
    """Return the fractional bin index of `value`. Bin centers are at integers."""
    position = (BIN_COUNT - 1) / 2 + (value - column.bin_center) * column.bins_per_unit
    return float(min(max(position, 0.0), BIN_COUNT - 1.0))


@jit_when_called
def _compute_explained_fraction(bins: Any) -> float:
    mean, sum_of_squares = _compute_residual_moments(bins)
    explained = excess_chi_squared = 0.0
    for cell in bins:
        effect, t_squared = _shrink_bin_mean(cell, mean)
        explained += cell.residual_count * effect**2
        excess_chi_squared += t_squared - (cell.residual_count > 0)
    return explained / sum_of_squares if excess_chi_squared > MIN_EXCESS_CHI_SQUARED else 0.0


@jit_when_called
def _compute_residual_moments(bins: Any) -> tuple[float, float]:
    """Return the mean and the centered sum of squares of the residuals in all `bins`."""
    count = total = sum_of_squares = 0.0
    for cell in bins:
        count += cell.residual_count
        total += cell.residual_sum
        sum_of_squares += cell.residual_sum_of_squares
    return total / max(count, 1.0), sum_of_squares - total**2 / max(count, 1.0)


@jit_when_called
def _shrink_bin_mean(cell: Any, mean: float) -> tuple[float, float]:
    """Return a bin's shrunken offset from `mean`, and its squared self-normalized t statistic."""
    total = cell.residual_sum - cell.residual_count * mean
    sum_of_squares = cell.residual_sum_of_squares - mean * (cell.residual_sum + total)
    if not sum_of_squares > 0 or total == 0:
        return 0.0, 0.0
    t_squared = total**2 / sum_of_squares
    return total / cell.residual_count * max(1 - 1 / t_squared, 0.0), t_squared
