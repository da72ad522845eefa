"""The fit of one partition: the state that it keeps between passes, and each pass.

The estimator is penalised quasi-likelihood. Each iteration linearises the likelihood, whitens
every column with a Kalman filter for the level, removes shared period effects, and solves the
resulting hierarchical regression.
"""

from typing import NamedTuple

import numpy as np

from pricing.demand.curves import LINEAR
from pricing.estimation import kalman, period_effects
from pricing.estimation.coefficients import SeriesCoefficients
from pricing.estimation.design_matrix import (
    SLOPE,
    DesignSummary,
    ModelSpecification,
    build_design,
    summarize_design,
)
from pricing.estimation.hierarchy import (
    Gaussian,
    Message,
)
from pricing.estimation.instrument import hash_series
from pricing.estimation.levels import LevelModel
from pricing.estimation.likelihood import Dispersion
from pricing.estimation.mean_function import MIN_LINEAR_ATTRACTION, MeanFunction
from pricing.estimation.row_kernels import Float32Array
from pricing.estimation.shared_parameters import (
    LinearizationSummary,
    SharedParameters,
)
from pricing.numerics.segments import Segments, fill_nan
from pricing.sales.history import SalesHistory
from pricing.sales.regular_prices import infer_regular_prices
from solvers.arrays import BoolArray, FloatArray, IntArray

MAX_GRAM_BATCH_ROWS = 20_000


class SeriesPosterior(NamedTuple):
    """The result of a fit. Arrays have one entry per series unless stated.

    Attributes:
        coefficients: The posterior of the terms' coefficients.
        base_units: Expected units in the last period, with every term at 0.
        level_variance: The variance of their log, given the coefficients.
        filtered_columns: The design at which that level is independent of the coefficients.
        last_period: The period of the last row that informs the level.
        step_variance: The variance of the level's step in one period.
        dispersion: The noise outside promotions.
        is_count: Whether the units are integers.
        own_slope, own_precision: What a series' own sales say about its slope.
        fitted_units: The expected units of each row.
    """

    coefficients: Gaussian
    base_units: FloatArray
    level_variance: FloatArray
    filtered_columns: FloatArray
    last_period: FloatArray
    step_variance: FloatArray
    dispersion: Dispersion
    is_count: BoolArray
    own_slope: FloatArray
    own_precision: FloatArray
    fitted_units: FloatArray

    def compute_log_mean_variance(
        self, columns: FloatArray, series_index: IntArray | slice, periods: IntArray | FloatArray
    ) -> FloatArray:
        """Return the variance of log expected units for rows of the design in later `periods`."""
        differences = columns - self.filtered_columns[series_index]
        covariance = self.coefficients.covariance[series_index]
        steps = np.maximum(periods - self.last_period[series_index], 1)
        variance = self.level_variance[series_index] + steps * self.step_variance[series_index]
        return np.asarray(
            variance + np.einsum("ni,nij,nj->n", differences, covariance, differences)
        )


class PartitionFit:
    """The picklable state of the fit of whole groups. `fitting.run_passes` calls its passes.

    Every summary that a pass returns is additive across partitions.

    Args:
        history: Every series of some groups, and every store of their products.
        seed: The seed of earlier price tests.
        training_mask: The rows to learn from; by default, all.
    """

    def __init__(
        self, history: SalesHistory, seed: int, training_mask: BoolArray | None = None
    ) -> None:
        self.history, self.seed, sales = history, seed, history.sales
        all_rows = np.ones(len(sales.units), dtype=bool)
        self._training_mask = all_rows if training_mask is None else training_mask
        self._regular_price = infer_regular_prices(
            sales.price, sales.promo, sales.series, history.calendar
        )
        self._hashes = hash_series(history, seed)

    def summarize_design(self) -> DesignSummary:
        """Run the first pass: summarise what the choice of terms depends on."""
        return summarize_design(self.history, self._regular_price, self._hashes)

    def prepare(
        self, specification: ModelSpecification, sample_fraction: float = 0.0
    ) -> "PartitionFit | None":
        """Run the second pass: reset the estimates, and return a sample of whole nests, if any."""
        history, sales = self.history, self.history.sales
        series_index, period_count = sales.series.segment_ids, len(history.calendar.starts)
        design, columns = build_design(history, self._regular_price, specification, self._hashes)
        product_index = np.unique(history.catalogue.product_code, return_inverse=True)[1]
        self._product_cells = period_effects.build_cells(history, product_index)
        self._nest_cells = period_effects.build_cells(history, design.nest_index)
        self._periods = Segments(sales.period, period_count)
        log_ratios = np.log(design.regular_price / design.mean_price[series_index])
        self.mean_function = MeanFunction(
            specification,
            columns,
            series_index,
            log_ratios,
            self._nest_cells and self._nest_cells.rows,
        )
        self.design, self.specification = design, specification
        self.is_promoted = sales.promo | (design.regular_price > sales.price)
        self.level_model = LevelModel(history, self._training_mask)
        self._coefficients = SeriesCoefficients(
            history, design.regular_price, product_index, specification
        )
        if not sample_fraction:
            return None
        return self._select_sample(sample_fraction)

    def _select_sample(self, fraction: float) -> "PartitionFit | None":
        """Select each nest by the least hash of its series, which no partitioning affects."""
        nests = Segments(self.design.nest_index, int(self.design.nest_index.max()) + 1)
        # The minimum of n uniform draws has the distribution function 1 - (1 - x) ** n.
        least = nests.min(self.design.sign_hashes[0] / 2.0**64)
        is_sampled = (1 - (1 - least) ** nests.count_rows() < fraction)[nests.segment_ids]
        return (
            PartitionFit(self.history.select(is_sampled), self.seed) if is_sampled.any() else None
        )

    def linearize(self, shared: SharedParameters) -> LinearizationSummary:
        """Run an iteration's first pass: update the coefficients, and whiten around them."""
        model, columns = self.level_model, self.mean_function.columns
        moments, parameter_counts, slope_change = self._coefficients.update(shared)
        effects = self._compute_effects(shared)
        update = model.linearize(effects, self.is_promoted, parameter_counts, shared)
        columns[:, -1] = model.targets - effects
        self._innovations, self._loadings = np.zeros_like(columns), np.zeros(len(columns))
        self._states = np.zeros((len(model.noise), columns.shape[1]))
        self._state_variances = np.empty(len(model.noise))
        kalman.whiten_columns(
            *(model.row_offsets, model.sales.period, columns, model.variances),
            *(model.step_variances, self._innovations, self._loadings),
            *(self._states, self._state_variances),
        )
        squares = self._innovations[:, -1].astype(float) ** 2
        self._square_sums = model.sales.series.sum(squares)
        kinds = Segments(self.is_promoted.astype(np.int64), 2)
        is_exact = model.is_used & ~model.is_censored
        return LinearizationSummary(
            periods=period_effects.summarize_cells(
                self._innovations, self._loadings, self._periods
            ),
            deviation_moments=moments,
            step_log_likelihoods=update.step_log_likelihoods,
            noise_moments=update.noise_moments,
            promo_moments=np.array([kinds.sum(squares * is_exact), kinds.sum(is_exact)]),
            series_count=int(np.count_nonzero(self._square_sums)),
            slope_change=slope_change,
            noise_change=update.noise_change,
        )

    def regress(self, shared: SharedParameters, period_means: period_effects.QuasiMeans) -> Message:
        """Run an iteration's second pass: return the likelihood of the shared coefficients."""
        innovations, loadings = self._innovations, self._loadings
        period_effects.remove_quasi_means(innovations, loadings, self._periods, period_means)
        if self._nest_cells:
            rows, clusters = self._nest_cells
            summary = period_effects.summarize_cells(innovations, loadings, rows)
            quasi_means = period_effects.estimate_quasi_means(summary, clusters)
            period_effects.remove_quasi_means(innovations, loadings, rows, quasi_means)
        # Prices are mostly set for all stores at once. Removing a product's period effects would
        # leave only the differences between stores, so they widen its variance instead.
        design_effects = self._product_cells and period_effects.estimate_design_effects(
            innovations, loadings, self._product_cells, SLOPE
        )
        gram = _compute_gram_matrices(innovations, self.level_model.row_offsets)
        del self._innovations, self._loadings
        # The noise that was whitened included the period effects, which are now removed.
        gram /= np.minimum((gram[:, -1, -1] + 3) / (self._square_sums + 3), 1)[:, None, None]
        return self._coefficients.propagate_up(gram, shared, design_effects)

    def finish(self, shared: SharedParameters) -> SeriesPosterior:
        """Run the last pass: return the posterior of every series."""
        model, series = self.level_model, self.history.sales.series
        self._coefficients.update(shared)
        effects = self._compute_effects(shared)
        model.smooth(effects)
        last_level = fill_nan(series.take_last(model.levels, 1)[:, 0], 0)
        used_periods = model.sales.period[model.is_used]
        own_slope, own_precision = self._coefficients.estimate_own_slopes(shared)
        return SeriesPosterior(
            coefficients=self._coefficients.posterior,
            base_units=model.mean_units * np.exp(last_level),
            level_variance=self._state_variances,
            filtered_columns=self._states[:, :-1],
            last_period=fill_nan(series.select(model.is_used).max(used_periods), 0),
            step_variance=model.step_variances,
            dispersion=model.compute_dispersion(),
            is_count=model.is_count,
            own_slope=own_slope,
            own_precision=own_precision,
            fitted_units=model.mean_units[series.segment_ids] * np.exp(effects + model.levels),
        )

    def _compute_effects(self, shared: SharedParameters) -> FloatArray:
        model, slopes = self.level_model, self._coefficients.posterior.mean[:, SLOPE]
        if shared.curve == LINEAR:  # A line must stay positive wherever units were sold.
            has_sale = model.is_used & (model.sales.units > 0)
            series, changes = model.sales.series, np.expm1(self.mean_function.log_ratios) * has_sale
            rise, cut = (np.fmax(series.max(sign * changes), 1e-9) for sign in (1, -1))
            limit = 1 - MIN_LINEAR_ATTRACTION
            np.clip(slopes, -limit / rise, limit / cut, out=slopes)
        weights = model.mean_units[self.mean_function.series_index] * np.exp(model.levels)
        return self.mean_function.evaluate(shared.curve, self._coefficients.posterior.mean, weights)


def _compute_gram_matrices(values: Float32Array, row_offsets: IntArray) -> FloatArray:
    """Return the transpose of each series' rows times those rows. Equal lengths share a batch."""
    lengths = np.diff(row_offsets)
    gram = np.zeros((len(lengths), values.shape[1], values.shape[1]))
    for length in np.unique(lengths[lengths > 0]):
        indices = np.flatnonzero(lengths == length)
        for batch in np.array_split(indices, len(indices) * length // MAX_GRAM_BATCH_ROWS + 1):
            rows = values.take(row_offsets[batch, None] + np.arange(length), axis=0).astype(float)
            gram[batch] = rows.mT @ rows
    return gram
