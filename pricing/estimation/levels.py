"""Each series' moving level and noise, estimated around given effects of price and covariates."""

from typing import NamedTuple

import numpy as np

from pricing.estimation import kalman
from pricing.estimation.likelihood import (
    Dispersion,
    WorkingObservations,
    compute_working_observations,
    split_noise,
)
from pricing.estimation.shared_parameters import (
    DEFAULT_NOISE,
    WEEKLY_STEP_STDS,
    SharedParameters,
)
from pricing.estimation.terms import compute_period_days
from pricing.numerics.segments import fill_nan
from pricing.sales.history import SalesHistory
from solvers.arrays import BoolArray, FloatArray

NOISE_RANGE = (1e-6, 1e4)
MAX_NOISE_POOLING_PERIODS = 20.0
# The catalogue's typical noise counts for this many of a series' own periods.
PEER_NOISE_PERIODS = 8.0
MAX_LOG_STEP = 3.0
MIN_SELECTED_FRACTION = 0.25


class VarianceUpdate(NamedTuple):
    """The fields of `LinearizationSummary` that come from the levels and noise."""

    step_log_likelihoods: FloatArray
    noise_moments: FloatArray
    noise_change: float


class LevelModel:
    """The local level model of every series of a partition, for units over their mean.

    Args:
        history: The partition.
        training_mask: The rows to learn from.

    Attributes:
        is_used: Whether each row informs the fit.
        levels: Each row's smoothed level.
        targets, variances: Each row's working observation of log units, and its variance.
        noise: Each series' squared coefficient of variation at its mean units.
        step_variances: Each series' variance of the level's step in one period.
    """

    def __init__(self, history: SalesHistory, training_mask: BoolArray) -> None:
        self.sales = sales = history.sales
        series, series_index = sales.series, sales.series.segment_ids
        has_sale = training_mask & (sales.units > 0)
        last_sale = fill_nan(series.select(has_sale).max(sales.period[has_sale]), -1)
        # The zeros of a discontinued series, or of one with no stock, say nothing about demand.
        end = np.where(history.catalogue.discontinued | (last_sale < 0), last_sale, np.inf)
        self.is_used = training_mask & (sales.period <= end[series_index])
        self.is_used &= has_sale | ~sales.sold_out
        self.is_censored = sales.sold_out & self.is_used
        total_units = series.sum(sales.units * has_sale)
        period_count = np.where(last_sale < 0, series.count_rows(), series.sum(self.is_used))
        self.mean_units = np.where(last_sale < 0, 0.5, total_units) / np.maximum(period_count, 1)
        self.is_count = series.sum(sales.units != np.floor(sales.units)) == 0
        self.row_offsets = np.r_[0, np.cumsum(series.count_rows())]
        self.step_grid = WEEKLY_STEP_STDS**2 * compute_period_days(history.calendar) / 7
        self.default_noise = self.is_count / self.mean_units + DEFAULT_NOISE
        self.noise = self.default_noise
        self.step_variances = np.full(series.size, self.step_grid[len(self.step_grid) // 2])
        self.levels = np.zeros(len(series_index))
        self.targets, self.variances = self.levels, np.where(self.is_used, 1.0, np.inf)
        self._log_means: FloatArray | None = None

    def smooth(self, effects: FloatArray) -> None:
        """Update `levels`, given each row's log `effects`."""
        self.levels, workspace = np.empty((2, len(effects)))
        arguments = (self.row_offsets, self.sales.period, self.targets - effects, self.variances)
        kalman.smooth_levels(*arguments, self.step_variances, self.levels, workspace)

    def compute_dispersion(self) -> Dispersion:
        """Return each series' dispersion outside promotions."""
        return split_noise(self.noise, self.mean_units, self.is_count)

    def linearize(
        self,
        effects: FloatArray,
        is_promoted: BoolArray,
        parameter_counts: FloatArray,
        shared: SharedParameters,
    ) -> VarianceUpdate:
        """Take one Fisher scoring step: update the working observations and both variances.

        `parameter_counts` are the degrees of freedom that each series' coefficients use.
        """
        sales, series_index = self.sales, self.sales.series.segment_ids
        scale, is_first = self.mean_units[series_index], self._log_means is None
        if self._log_means is None:
            self._log_means = np.log((np.where(self.is_used, sales.units / scale, 1) + 1) / 2)
        else:
            self.smooth(effects)
            step = effects + self.levels - self._log_means
            self._log_means += np.clip(step, -MAX_LOG_STEP, MAX_LOG_STEP)
        ratio = 1 + (shared.promo_noise_ratio - 1) * is_promoted
        observations = compute_working_observations(
            sales.units,
            scale * np.exp(self._log_means),
            Dispersion(*(part[series_index] * ratio for part in self.compute_dispersion())),
            self.is_count[series_index],
            self.is_censored,
            robust=not is_first,
        )
        self.targets = self._log_means + observations.residuals
        self.variances = np.where(self.is_used, observations.variances, np.inf)
        return self._update_variances(effects, observations, parameter_counts, shared)

    def _update_variances(
        self,
        effects: FloatArray,
        observations: WorkingObservations,
        parameter_counts: FloatArray,
        shared: SharedParameters,
    ) -> VarianceUpdate:
        """Average the step variance over its grid, with the scale of the noise profiled out."""
        series, grid = self.sales.series, self.step_grid
        squares, log_determinants = np.zeros((2, series.size, len(grid)))
        kalman.accumulate_likelihood_terms(
            self.row_offsets,
            self.sales.period,
            self.targets - effects,
            self.variances,
            self.is_censored,
            grid,
            squares,
            log_determinants,
            np.empty((3, len(grid))),
        )
        uncensored_count = series.sum(self.is_used & ~self.is_censored)
        freedom = np.maximum(uncensored_count - 1 - parameter_counts, 0)
        log_likelihoods = -log_determinants / 2
        log_likelihoods -= (freedom[:, None] + 1) / 2 * np.log(squares + 1)
        log_likelihoods -= log_likelihoods.max(axis=1, keepdims=True)
        # One degree of freedom may be the slope's deviation from its peers. Taken for noise, it
        # would hide how much the series differ.
        own_freedom = np.maximum(freedom - 1, 0)
        own_weight = own_freedom / (own_freedom + PEER_NOISE_PERIODS)
        log_posterior = own_weight[:, None] * log_likelihoods + shared.step_log_prior
        weights = np.exp(log_posterior - log_posterior.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)

        # At the maximum, squares - freedom + the censored rows' scores is zero.
        scores = observations.scale_scores[self.is_censored]
        censored = series.select(self.is_censored)
        # Innovations suit a complete series. The rows that censoring leaves are all low ones.
        is_exact = self.is_used & ~self.is_censored
        residual_squares = series.sum(is_exact * observations.residuals**2 / self.variances)
        is_selected = censored.count_rows() > MIN_SELECTED_FRACTION * uncensored_count
        square_sum = np.where(is_selected, residual_squares, np.vecdot(weights, squares))
        square_sum += censored.sum(np.maximum(scores, 0))
        own_ratio = square_sum / np.maximum(freedom - censored.sum(np.minimum(scores, 0)), 0.1)
        # The logarithm of a chi-squared variable over its mean has mean about -1 / freedom.
        own_log = np.log(np.clip(self.noise * own_ratio, *NOISE_RANGE) / self.default_noise)
        own_log += ~is_selected / np.maximum(freedom, 0.8)
        log_noise = own_weight * own_log + (1 - own_weight) * np.log(shared.noise_factor)
        noise = self.default_noise * np.exp(log_noise)
        ratio, self.noise = noise / self.noise, noise
        self.variances *= ratio[series.segment_ids]
        self.step_variances = np.minimum(ratio, 2) * np.exp(weights @ np.log(grid))
        pooling_weights = np.minimum(freedom, MAX_NOISE_POOLING_PERIODS) * (freedom > 0.5)
        return VarianceUpdate(
            log_likelihoods.sum(axis=0),
            np.array([pooling_weights @ own_log, pooling_weights.sum()]),
            float(np.minimum(np.log(ratio) ** 2, 1) @ (uncensored_count > 0)),
        )
