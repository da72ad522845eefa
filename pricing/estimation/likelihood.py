"""The distribution of one period's units, and its normal approximation for Fisher scoring.

The variance of units has a Poisson part and a part that grows with the square of the mean. Units
plus a shift are taken as lognormal. The shift dominates small counts, which gives the Poisson
score, and is negligible for large ones, which gives a regression on log units. A sold-out period
is a right-censored observation.
"""

from typing import NamedTuple

import numpy as np

from solvers.arrays import BoolArray, FloatArray

Z_95 = 1.959964
COUNT_SHIFT = 5.0
RELATIVE_SHIFT_RANGE = (0.02, 1.0)
HUBER_THRESHOLD = 3.0


class WorkingObservations(NamedTuple):
    """Normal observations of log expected units, less the current fit. Arrays are per row.

    `scale_scores` is the derivative of a censored row's log likelihood in the log of the noise's
    standard deviation, and 0 for other rows.
    """

    residuals: FloatArray
    variances: FloatArray
    scale_scores: FloatArray


class UnitsForecast(NamedTuple):
    """The mean, median and 95% predictive interval of units in one period."""

    mean: FloatArray
    median: FloatArray
    low: FloatArray
    high: FloatArray


class Dispersion(NamedTuple):
    """The variance of units is `poisson * mean + quadratic * mean ** 2`."""

    poisson: FloatArray
    quadratic: FloatArray

    def compute_relative_variance(self, mean: FloatArray) -> FloatArray:
        """Return the squared coefficient of variation of units with this `mean`."""
        return self.poisson / mean + self.quadratic


def split_noise(noise: FloatArray, mean_units: FloatArray, is_count: BoolArray) -> Dispersion:
    """Return the dispersion whose squared coefficient of variation at `mean_units` is `noise`."""
    counting_noise = np.minimum(is_count / mean_units, noise)
    return Dispersion(counting_noise * mean_units, noise - counting_noise)


def compute_working_observations(
    units: FloatArray,
    mean: FloatArray,
    dispersion: Dispersion,
    is_count: BoolArray,
    is_censored: BoolArray,
    robust: bool,
) -> WorkingObservations:
    """Linearise the likelihood of each row at `mean`, with Huber weights if `robust`."""
    shift = COUNT_SHIFT * is_count + mean * np.clip(dispersion.quadratic, *RELATIVE_SHIFT_RANGE)
    shifted_mean = mean + shift
    shift_ratio = shifted_mean / mean
    log_variance = np.log1p(dispersion.compute_relative_variance(mean) / shift_ratio**2)
    observed = units - 0.5 * (is_count & is_censored) + shift
    residuals = shift_ratio * (np.log(observed / shifted_mean) + log_variance / 2)
    variances = shift_ratio**2 * log_variance
    scale_scores = np.zeros(len(units))
    if is_censored.any():
        from scipy.special import erfcx

        std = np.sqrt(variances[is_censored])
        limit = np.clip(residuals[is_censored] / std, -6, 1e3)
        hazard = np.sqrt(2 / np.pi) / erfcx(limit / np.sqrt(2))
        residuals[is_censored] = std / (hazard - limit)
        variances[is_censored] /= hazard * (hazard - limit)
        scale_scores[is_censored] = hazard * np.minimum(limit, HUBER_THRESHOLD)
    if robust:
        # Small counts are skewed, so large residuals are no outliers there.
        excess = np.abs(residuals) / (HUBER_THRESHOLD * np.sqrt(variances))
        variances *= np.maximum(excess * (shift_ratio < 2), 1)
    return WorkingObservations(residuals, variances, scale_scores)


def build_forecast(
    mean: FloatArray, dispersion: Dispersion, log_mean_variance: FloatArray, is_count: BoolArray
) -> UnitsForecast:
    """Return quantiles of a shifted lognormal with the skewness of the count and noise parts.

    `log_mean_variance` is the posterior variance of the log of `mean`.
    """
    noise = dispersion.compute_relative_variance(mean)
    log_mean_variance = np.minimum(log_mean_variance, 4.0)
    shift_ratio = 1 + 2 * dispersion.poisson / mean / (noise + log_mean_variance)
    log_variance = np.log1p(noise / shift_ratio**2)
    std = np.sqrt(log_variance + log_mean_variance / shift_ratio**2)
    median, low, high = (
        np.maximum(mean * (1 + shift_ratio * np.expm1(z * std - log_variance / 2)), 0)
        for z in (0, -Z_95, Z_95)
    )
    low, high = (np.where(is_count, np.round(end), end) for end in (low, high))
    return UnitsForecast(mean, median, np.minimum(low, median), np.maximum(high, mean))
