"""Random period effects that series share, removed by quasi-demeaning (Fuller and Battese, 1973).

A cell is one period of a cluster of series: the catalogue, a product or a nest. Subtracting a
share of each cell's mean from every whitened column leaves errors that are uncorrelated across
series. The share is near 1 where shared shocks are large, and 0 where there are none.
"""

from typing import NamedTuple

import numpy as np

from pricing.estimation.row_kernels import (
    Float32Array,
    accumulate_weighted_rows,
    subtract_weighted_rows,
)
from pricing.numerics.segments import Segments
from pricing.sales.history import SalesHistory
from solvers.arrays import FloatArray, IntArray

MIN_IDIOSYNCRATIC_SHARE = 0.02
FORECAST_SMOOTHING, FORECAST_RIDGE = 0.8, 25.0


class Cells(NamedTuple):
    """The cell of each row, and the cluster of each cell."""

    rows: Segments
    clusters: Segments


class CellSummary(NamedTuple):
    """Sums over the rows of each cell, for loadings w and whitened residuals e.

    `column_sums` has shape (cells, columns): the whitened columns times w, with e as the last.
    `moments` has shape (5, cells): the row count and the sums of w^2, w^4, e^2 and (w e)^2.
    """

    column_sums: FloatArray
    moments: FloatArray


class QuasiMeans(NamedTuple):
    """What to subtract per unit of loading in each cell, and the share of the mean that it is."""

    means: FloatArray
    shares: FloatArray


def build_cells(history: SalesHistory, cluster_index: IntArray) -> Cells | None:
    """Return the cells for each series' cluster, or None if every series is alone in its own."""
    periods, period_count = history.sales.period, len(history.calendar.starts)
    cluster_count = int(cluster_index.max()) + 1
    if cluster_count == len(cluster_index):
        return None
    cell_index = cluster_index[history.sales.series.segment_ids] * period_count + periods
    if cluster_count * period_count > len(periods):
        keys, cell_index = np.unique(cell_index, return_inverse=True)
    else:
        keys = np.arange(cluster_count * period_count)
    return Cells(Segments(cell_index, len(keys)), Segments(keys // period_count, cluster_count))


def summarize_cells(innovations: Float32Array, loadings: FloatArray, rows: Segments) -> CellSummary:
    """Return the sums over each cell of `rows`."""
    column_sums = np.zeros((rows.size, innovations.shape[1]))
    accumulate_weighted_rows(innovations, loadings, rows.segment_ids, column_sums)
    weights, squares = loadings**2, innovations[:, -1].astype(float) ** 2
    terms = (loadings > 0, weights, weights**2, squares, weights * squares)
    return CellSummary(column_sums, np.array([rows.sum(values) for values in terms]))


def estimate_variance_ratios(summary: CellSummary, clusters: Segments) -> FloatArray:
    """Return each cluster's variance of the period effect over that of the whitened remainder.

    The former is a moment estimate from cross products, less one standard error.
    """
    counts, weights, weight_squares, squares, weighted_squares = summary.moments
    row_count = np.maximum(clusters.sum(counts), 1)
    total_variance = clusters.sum(squares) / row_count + 1e-12
    pair_weight = np.maximum(clusters.sum(weights**2 - weight_squares), 0)
    cross_products = clusters.sum(summary.column_sums[:, -1] ** 2 - weighted_squares)
    excess = np.maximum(cross_products - total_variance * np.sqrt(2 * pair_weight), 0)
    has_pairs = clusters.max(counts) > 1
    shared_variance = has_pairs * excess / (pair_weight + 1e-12)
    own_variance = np.maximum(
        total_variance - shared_variance * clusters.sum(weights) / row_count,
        MIN_IDIOSYNCRATIC_SHARE * total_variance,
    )
    return np.asarray(shared_variance / own_variance)


def estimate_quasi_means(summary: CellSummary, clusters: Segments) -> QuasiMeans:
    """Return the part of each cell's mean whose removal decorrelates its rows."""
    weights, ratios = summary.moments[1], estimate_variance_ratios(summary, clusters)
    shares = 1 - 1 / np.sqrt(1 + ratios[clusters.segment_ids] * weights)
    return QuasiMeans(summary.column_sums * (shares / (weights + 1e-300))[:, None], shares)


def remove_quasi_means(
    innovations: Float32Array, loadings: FloatArray, rows: Segments, quasi_means: QuasiMeans
) -> None:
    """Transform `innovations` and `loadings` in place."""
    subtract_weighted_rows(innovations, loadings, rows.segment_ids, quasi_means.means)
    loadings *= 1 - quasi_means.shares[rows.segment_ids]


def estimate_design_effects(
    innovations: Float32Array, loadings: FloatArray, cells: Cells, column: int
) -> FloatArray:
    """Return the factor by which each cluster's period effects inflate a coefficient's variance.

    This is Moulton's factor for `column`, where the effects are left in the errors.
    """
    rows, clusters = cells
    summary = summarize_cells(np.ascontiguousarray(innovations[:, [column, -1]]), loadings, rows)
    ratios, squares = estimate_variance_ratios(summary, clusters), innovations[:, column] ** 2.0
    own, shared = (clusters.sum(rows.sum(squares * factor)) for factor in (1, loadings**2))
    common = clusters.sum(summary.column_sums[:, 0] ** 2)
    return np.maximum((own + ratios * common) / (own + ratios * shared + 1e-300), 1)


def forecast_period_effect(summary: CellSummary) -> float:
    """Forecast the catalogue's next mean innovation, by ridge regression on earlier ones.

    Each series' level follows a holiday that all share as if it were its own lasting change. The
    innovations that follow are then negative, which this regression learns and corrects.
    """
    weights = summary.moments[1]
    effects = summary.column_sums[:, -1] / (weights + weights.mean() / 4 + 1e-300)
    kernel = (1 - FORECAST_SMOOTHING) * FORECAST_SMOOTHING ** np.arange(32)
    regressors = np.c_[effects, np.convolve(effects, kernel)[: len(effects)]]
    past = regressors[:-1]
    ridge = FORECAST_RIDGE * (np.mean(effects**2) + 1e-300) * np.diag([1.0, 0.1])
    return float(regressors[-1] @ np.linalg.solve(past.T @ past + ridge, past.T @ effects[1:]))
