"""The parameters that all partitions share, and their updates from summed summaries."""

from typing import NamedTuple

import numpy as np

from pricing.demand.curves import CONSTANT_ELASTICITY, EXPONENTIAL, LINEAR
from pricing.estimation.design_matrix import SLOPE, ModelSpecification
from pricing.estimation.hierarchy import (
    Gaussian,
    Message,
    combine_with_prior,
)
from pricing.estimation.period_effects import CellSummary
from pricing.estimation.terms import Prior, TermKind
from solvers.arrays import FloatArray

# Candidate standard deviations of a level's weekly step, and their log prior.
WEEKLY_STEP_STDS = np.geomspace(0.002, 0.256, 8)
STEP_LOG_PRIOR = np.array([0.0, -0.7, -0.7, -0.7, -1.0, -1.5, -2.5, -4.0])
# The catalogue's evidence on that step counts as much as this many series of their own.
STEP_POOLING_SERIES = 10.0
# The prior mean of the overdispersion, and its weight in pseudo-observations.
DEFAULT_NOISE, NOISE_PRIOR_PERIODS = 0.25**2, 3.0
PROMO_NOISE_PRIOR_PERIODS = 30.0
# Coefficients that predict a series' slope from its promotional slope and from its margin.
SLOPE_PREDICTOR_PRIORS = (Prior(0.15, 0.2), Prior(0.15, 0.3))
MIN_CURVE_LOG_RATIO = 2.5


class LinearizationSummary(NamedTuple):
    """Sums over the series of a partition, from one linearisation.

    Attributes:
        periods: The whitened columns, summed by period.
        deviation_moments: The input of `estimate_deviation_variances`.
        step_log_likelihoods: One for each of `WEEKLY_STEP_STDS`.
        noise_moments: The weighted sum of log(noise / default noise), and the weight.
        promo_moments: Shape (2, 2): squared innovations and rows, for regular and promoted rows.
        series_count: The number of series with data.
        slope_change, noise_change: How far the series moved since the last linearisation.
    """

    periods: CellSummary
    deviation_moments: FloatArray
    step_log_likelihoods: FloatArray
    noise_moments: FloatArray
    promo_moments: FloatArray
    series_count: int
    slope_change: float
    noise_change: float


class SharedParameters(NamedTuple):
    """The catalogue's parameters. Coefficients are the terms', then the slope predictors'.

    Attributes:
        curve: A curve code.
        prior_mean, prior_variances, coefficients: The prior and the posterior of the catalogue's
            mean coefficients.
        typical_stds, deviation_variances: Of the deviations, with shape (levels, coefficients).
        step_log_prior: One for each of `WEEKLY_STEP_STDS`.
        noise_factor: A typical series' noise over the default.
        promo_noise_ratio: The noise in promotions over that in regular periods.
        coming_period_effect: The forecast log effect that all series share in the coming period.
        series_count: The number of series with data.
    """

    curve: int
    prior_mean: FloatArray
    prior_variances: FloatArray
    coefficients: Gaussian
    typical_stds: FloatArray
    deviation_variances: FloatArray
    step_log_prior: FloatArray
    noise_factor: float = 1.0
    promo_noise_ratio: float = 1.0
    coming_period_effect: float = 0.0
    series_count: int = 0


def initialize_parameters(specification: ModelSpecification, curve: int) -> SharedParameters:
    """Return the parameters before any data."""
    priors = [*(term.kind.value for term in specification.terms), *SLOPE_PREDICTOR_PRIORS]
    means, stds, deviation_stds = (np.array(field) for field in zip(*priors, strict=True))
    prior = Gaussian(means, np.diag(stds**2))
    return SharedParameters(
        curve, means, stds**2, prior, deviation_stds.T, deviation_stds.T**2, STEP_LOG_PRIOR
    )


def update_variances(shared: SharedParameters, summary: LinearizationSummary) -> SharedParameters:
    """Return `shared` with the level and noise parameters that `summary` implies."""
    log_noise_sum, noise_weight = summary.noise_moments
    squares, counts = summary.promo_moments
    regular_variance = (squares[0] + 1) / (counts[0] + 1)
    promo_ratio = (squares[1] / regular_variance + PROMO_NOISE_PRIOR_PERIODS) / (
        counts[1] + PROMO_NOISE_PRIOR_PERIODS
    )
    other_series = min(summary.series_count - 1, STEP_POOLING_SERIES) / max(summary.series_count, 1)
    return shared._replace(
        series_count=summary.series_count,
        step_log_prior=STEP_LOG_PRIOR + other_series * summary.step_log_likelihoods,
        noise_factor=float(np.exp(log_noise_sum / (noise_weight + NOISE_PRIOR_PERIODS))),
        promo_noise_ratio=float(np.clip(shared.promo_noise_ratio * promo_ratio, 1, 10)),
    )


def choose_curve(
    message: Message, shared: SharedParameters, specification: ModelSpecification, for_revenue: bool
) -> int:
    """Return the curve that the curvature term supports, under constant elasticity.

    To second order in the log price, its coefficient is 0 for constant elasticity, b for the
    exponential curve and b - b^2 for the linear one, at slope b. The first candidate is kept
    unless another is clearly more likely, so that chance does not change the curve every week.
    """
    (column,) = specification.find_columns(TermKind.CURVATURE)
    variances = shared.prior_variances.copy()
    variances[column] = 1e4
    mean, covariance = combine_with_prior(message, shared.prior_mean, variances)
    slope = mean[SLOPE]
    curvatures = {CONSTANT_ELASTICITY: 0.0, EXPONENTIAL: slope, LINEAR: slope - slope**2}
    if for_revenue:  # With constant elasticity, revenue is highest at one end of any range.
        del curvatures[CONSTANT_ELASTICITY]
    errors = np.array(list(curvatures.values())) - mean[column]
    log_likelihoods = -(errors**2) / (2 * covariance[column, column])
    is_clear = log_likelihoods.max() > log_likelihoods[0] + MIN_CURVE_LOG_RATIO
    return list(curvatures)[int(log_likelihoods.argmax()) if is_clear else 0]


def get_shared_coefficient(
    shared: SharedParameters, specification: ModelSpecification, *kinds: TermKind
) -> float:
    """Return the catalogue's mean coefficient for the term of one of `kinds`, or else 0."""
    return float(shared.coefficients.mean[specification.find_columns(*kinds)].sum())
