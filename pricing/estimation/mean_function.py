"""Log expected units, less the level, as a function of the coefficients."""

from typing import NamedTuple

import numpy as np

from pricing.demand.curves import CONSTANT_ELASTICITY, LINEAR
from pricing.estimation.design_matrix import SLOPE, ModelSpecification
from pricing.estimation.row_kernels import Float32Array, compute_row_products
from pricing.estimation.terms import TermKind
from pricing.numerics.segments import Segments
from solvers.arrays import FloatArray, IntArray

ATTRACTION_KINDS = (
    TermKind.PROMO_SLOPE,
    TermKind.PROMOTION,
    TermKind.TESTED_SLOPE_SHIFT,
    TermKind.UNRANDOMIZED_SLOPE,
)
# Below this attraction a linear curve continues as an exponential, so that its log exists.
MIN_LINEAR_ATTRACTION = 0.05
MAX_LOG_EFFECT = 20.0


class CurvePoint(NamedTuple):
    """The log attraction at a price, and its derivatives in the slope and in the log price."""

    log_attraction: FloatArray
    slope_derivative: FloatArray
    elasticity: FloatArray


def evaluate_curve(curve: int, slopes: FloatArray, log_ratios: FloatArray) -> CurvePoint:
    """Evaluate curves whose elasticity is `slopes` where the log price ratio is 0."""
    if curve == CONSTANT_ELASTICITY:
        return CurvePoint(slopes * log_ratios, log_ratios, slopes)
    change = np.expm1(log_ratios)
    if curve != LINEAR:
        return CurvePoint(slopes * change, change, slopes * (1 + change))
    attraction = 1 + slopes * change
    floored = np.maximum(attraction, MIN_LINEAR_ATTRACTION)
    log_attraction = np.log(floored) + attraction / floored - 1
    return CurvePoint(log_attraction, change / floored, slopes * (1 + change) / floored)


class MeanFunction(NamedTuple):
    """Rows of the design, with what their nonlinear columns need.

    Attributes:
        specification: The terms.
        columns: The design matrix. `evaluate` overwrites the columns that depend on coefficients.
        series_index: The series of each row.
        log_ratios: The log of each row's regular price over its series' mean.
        nest_cells: The rows that share a nest and a period, or None if no series has substitutes.
    """

    specification: ModelSpecification
    columns: Float32Array
    series_index: IntArray
    log_ratios: FloatArray
    nest_cells: Segments | None

    def evaluate(self, curve: int, coefficients: FloatArray, weights: FloatArray) -> FloatArray:
        """Return each row's log effect, and linearise `columns` at `coefficients`.

        `weights` are each row's units at attraction 1, which give its share of its nest.
        """
        find_columns = self.specification.find_columns
        point = evaluate_curve(curve, coefficients[self.series_index, SLOPE], self.log_ratios)
        self.columns[:, SLOPE] = point.slope_derivative
        if self.nest_cells and (nesting_columns := find_columns(TermKind.NESTING)):
            log_attraction = self._sum_terms(coefficients, find_columns(*ATTRACTION_KINDS))
            attraction = np.exp(_clip_effect(log_attraction + point.log_attraction))
            totals, weighted = (self.nest_cells.sum(weights * a) + 1e-300 for a in (1, attraction))
            has_substitutes = self.nest_cells.count_rows() > 1
            inclusive_values = np.log(weighted / totals) * has_substitutes
            self.columns[:, nesting_columns[0]] = -inclusive_values[self.nest_cells.segment_ids]
        linear_terms = self._sum_terms(coefficients, list(range(1, coefficients.shape[1])))
        return _clip_effect(point.log_attraction + linear_terms)

    def _sum_terms(self, coefficients: FloatArray, indices: list[int]) -> FloatArray:
        selected = np.zeros((len(coefficients), max(indices, default=0) + 1))
        selected[:, indices] = coefficients[:, indices]
        products = np.empty(len(self.columns))
        compute_row_products(self.columns, self.series_index, selected, products)
        return products


def _clip_effect(log_effect: FloatArray) -> FloatArray:
    return np.clip(log_effect, -MAX_LOG_EFFECT, MAX_LOG_EFFECT)
