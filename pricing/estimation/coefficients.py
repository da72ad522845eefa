"""Each series' coefficients, as a linear function of those that the hierarchy pools.

The pooled coefficients include two that predict a series' slope: from its promotional slope, and
from the elasticity at which its margin would be optimal. Under inflation, a steeper slope also
comes with a steeper trend, since a series responds to its real price.
"""

from typing import NamedTuple

import numpy as np

from pricing.estimation.design_matrix import SLOPE, ModelSpecification, compute_lerner_elasticities
from pricing.estimation.hierarchy import (
    STD_MULTIPLES,
    CoefficientTree,
    Gaussian,
    Message,
    marginalize_deviations,
)
from pricing.estimation.shared_parameters import SLOPE_PREDICTOR_PRIORS, SharedParameters
from pricing.estimation.terms import MAX_NESTING, TermKind
from pricing.numerics.segments import fill_nan
from pricing.sales.history import SalesHistory
from pricing.sales.regular_prices import EARLY_PERIODS
from solvers.arrays import FloatArray, IntArray

PROMO_PREDICTOR, MARGIN_PREDICTOR = range(len(SLOPE_PREDICTOR_PRIORS))
MAX_YEARLY_INFLATION = 0.35


class CoefficientUpdate(NamedTuple):
    """The moments for the deviations' variances, the degrees of freedom used, and the change."""

    deviation_moments: FloatArray
    parameter_counts: FloatArray
    slope_change: float


class SeriesCoefficients:
    """The posterior of the coefficients of every series of a partition.

    Args:
        history: The partition.
        regular_price: The regular price of each of its rows.
        product_index: Each series' product, from 0.
        specification: The terms.
    """

    def __init__(
        self,
        history: SalesHistory,
        regular_price: FloatArray,
        product_index: IntArray,
        specification: ModelSpecification,
    ) -> None:
        self.specification, first_stage = specification, specification.first_stage
        self._tree = CoefficientTree(product_index, history.catalogue.group)
        self._predictors = np.zeros((len(product_index), len(SLOPE_PREDICTOR_PRIORS)))
        # A margin that earlier recommendations set would only repeat earlier estimates.
        if first_stage is None or first_stage.first_period >= EARLY_PERIODS // 2:
            lerner = compute_lerner_elasticities(history, regular_price)
            lerner -= specification.mean_lerner_elasticity
            self._predictors[:, MARGIN_PREDICTOR] = fill_nan(lerner, 0)
        self._shear = _build_inflation_shear(specification)
        self._inverse_shear = 2 * np.eye(len(self._shear)) - self._shear
        self._likelihood: Message | None = None

    def propagate_up(
        self, gram: FloatArray, shared: SharedParameters, design_effects: FloatArray | None
    ) -> Message:
        """Return the likelihood of the catalogue's coefficients.

        `gram` has each series' cross products of the whitened columns and, last, the residuals.
        """
        precision = gram[:, :-1, :-1]
        shift = gram[:, :-1, -1] + np.einsum("nij,nj->ni", precision, self.posterior.mean)
        self._likelihood = Message(precision, shift)
        message = self._likelihood.substitute(self._build_loadings())
        message = self._tree.propagate_up(message, shared.deviation_variances, design_effects)
        return message.substitute(self._inverse_shear)

    def update(self, shared: SharedParameters) -> CoefficientUpdate:
        """Set `posterior` from the catalogue's coefficients and the last `propagate_up`."""
        series_count, find_columns = len(self._predictors), self.specification.find_columns
        if self._likelihood is None:
            mean = shared.coefficients.mean[: len(self.specification.terms)]
            self.posterior = Gaussian(np.tile(mean, (series_count, 1)), np.empty(0))
            moments = np.zeros((3, *shared.typical_stds.shape, len(STD_MULTIPLES)))
            return CoefficientUpdate(moments, np.zeros(series_count), float(series_count))
        catalogue = shared.coefficients.transform(self._inverse_shear)
        pooled, moments = self._tree.propagate_down(catalogue, shared.typical_stds)
        mean, covariance = pooled.transform(self._build_loadings())
        for column in find_columns(TermKind.NESTING):  # Condition on the nearest valid value.
            excess = mean[:, column] - np.clip(mean[:, column], 0, MAX_NESTING)
            mean -= covariance[:, column] * (excess / covariance[:, column, column])[:, None]
        for column in find_columns(TermKind.PROMO_SLOPE):
            self._predictors[:, PROMO_PREDICTOR] = mean[:, column] - catalogue.mean[column]
        changes = (mean - self.posterior.mean)[:, SLOPE] ** 2 / covariance[:, SLOPE, SLOPE]
        self.posterior = Gaussian(mean, covariance)
        parameter_counts = np.einsum("nij,nij->n", covariance, self._likelihood.precision)
        return CoefficientUpdate(moments, parameter_counts, float(np.minimum(changes, 1).sum()))

    def estimate_own_slopes(self, shared: SharedParameters) -> tuple[FloatArray, FloatArray]:
        """Return each series' unpooled slope and its precision, with its other terms pooled."""
        assert self._likelihood is not None
        series_count, term_count = self.posterior.mean.shape
        mean, covariance = shared.coefficients
        variances = (shared.deviation_variances.sum(axis=0) + np.diag(covariance))[:term_count]
        variances[SLOPE] = 0
        marginal = marginalize_deviations(self._likelihood, np.tile(variances, (series_count, 1)))
        precision, shift = (part[:, SLOPE] for part in marginal.message)
        own_precision = np.maximum(precision[:, SLOPE], 1e-9)
        score = (shift - precision @ mean[:term_count]) * (own_precision > 1e-6)
        return mean[SLOPE] + score / own_precision, own_precision

    def _build_loadings(self) -> FloatArray:
        """Return the matrices from pooled coefficients to each series' terms."""
        term_count = len(self.specification.terms)
        loadings = np.tile(self._shear[:term_count], (len(self._predictors), 1, 1))
        loadings[:, :, term_count:] = loadings[:, :, SLOPE, None] * self._predictors[:, None]
        return loadings


def _build_inflation_shear(specification: ModelSpecification) -> FloatArray:
    """Return the matrix that turns a trend at constant real prices into one at constant prices."""
    (column,) = specification.find_columns(TermKind.DEFAULT_TREND, TermKind.TREND)
    term = specification.terms[column]
    times = specification.calendar_columns[term][:-1]
    times = times - times.mean()
    limit = MAX_YEARLY_INFLATION * term.scale
    shear = np.eye(len(specification.terms) + len(SLOPE_PREDICTOR_PRIORS))
    # The ridge term ignores the price trend of a history much shorter than a year.
    inflation = times @ specification.price_index / (times @ times + 1)
    shear[column, SLOPE] = -np.clip(inflation, -limit, limit)
    return shear
