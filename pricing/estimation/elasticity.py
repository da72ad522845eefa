"""Each series' elasticities, and the evidence for them."""

from typing import NamedTuple

import numpy as np

from pricing.estimation.design_matrix import SLOPE, Design
from pricing.estimation.likelihood import Z_95
from pricing.estimation.mean_function import evaluate_curve
from pricing.estimation.partition import SeriesPosterior
from pricing.estimation.passes import SharedModel
from pricing.estimation.terms import CONFOUNDING_STD, TermKind
from pricing.numerics.segments import Segments, fill_nan
from pricing.sales.history import SalesHistory
from solvers.arrays import BoolArray, FloatArray

# Regular prices with a lower coefficient of variation than this have hardly changed.
MIN_PRICE_VARIATION = 0.01
Z_WRONG_SIGN = 1.645
MAX_UNGROUPED_DIVERSION = 0.5


class Slopes(NamedTuple):
    """The causal elasticity of each series' attraction at one price, and its variance."""

    mean: FloatArray
    variance: FloatArray


class Elasticities(NamedTuple):
    """Elasticities of units to the series' own price, with the others' prices held.

    A series is `wrong_signed`, `unclear`, `borrowed`, or else measured by its own sales.

    Attributes:
        estimate, low, high: To the regular price at its mean, with a 95% interval.
        current: To the regular price at its current value.
        promotional: To a temporary cut. With no cut in the history, it equals `estimate`.
        own_weight: The share of the precision that comes from the series' own sales.
        test_weight: The share of the precision that comes from randomised tests.
        variation: The coefficient of variation of the regular price.
    """

    estimate: FloatArray
    low: FloatArray
    high: FloatArray
    current: FloatArray
    promotional: FloatArray
    own_weight: FloatArray
    test_weight: FloatArray
    variation: FloatArray
    wrong_signed: BoolArray
    unclear: BoolArray
    borrowed: BoolArray

    def describe_evidence(self) -> list[str]:
        """Return the `evidence` column."""
        is_constant = self.variation < MIN_PRICE_VARIATION
        conditions = {
            "cannot tell: sales rose with the price": self.wrong_signed,
            "cannot tell: the price has hardly changed": self.unclear & is_constant,
            "cannot tell: no clear effect of price": self.unclear,
            "borrowed: its own sales cannot tell": self.borrowed,
        }
        return list(np.select(list(conditions.values()), list(conditions), "measured").tolist())


def get_coefficients(model: SharedModel, posterior: SeriesPosterior, kind: TermKind) -> FloatArray:
    """Return each series' coefficient for the one term of `kind`, or 0 if there is none."""
    columns = model.specification.find_columns(kind)
    return np.asarray(posterior.coefficients.mean[:, columns].sum(axis=1))


def compute_slopes(
    model: SharedModel, posterior: SeriesPosterior, log_ratios: FloatArray
) -> Slopes:
    """Return the slopes at prices whose logs are `log_ratios` above those of the mean prices."""
    mean, covariance = posterior.coefficients
    curve, step = model.parameters.curve, 1e-6
    slope, shifted = (
        evaluate_curve(curve, mean[:, SLOPE] + offset, log_ratios).elasticity
        for offset in (0, step)
    )
    gradient = np.zeros_like(mean)
    gradient[:, SLOPE] = (shifted - slope) / step
    shift_columns = model.specification.find_columns(TermKind.TESTED_SLOPE_SHIFT)
    gradient[:, shift_columns] = 1
    # Without tests, the shift from the historical slope to the causal one keeps its prior.
    confounding = 0.0 if shift_columns else CONFOUNDING_STD**2
    return Slopes(
        slope + mean[:, shift_columns].sum(axis=1),
        np.einsum("ni,nij,nj->n", gradient, covariance, gradient) + confounding,
    )


def estimate_ungrouped_diversion(model: SharedModel) -> float:
    """Return the share of a price cut's extra units that it takes from other ungrouped series."""
    columns = model.specification.find_columns(TermKind.PRICE_LEVEL)
    mean, covariance = model.parameters.coefficients
    if not columns:
        return 0.0
    # Half a standard error is taken off, so that chance alone seldom raises all prices.
    effect = mean[columns[0]] - np.sqrt(covariance[columns[0], columns[0]]) / 2
    return float(np.clip(effect / max(-mean[SLOPE], 1), 0, MAX_UNGROUPED_DIVERSION))


def compute_net_slopes(
    model: SharedModel, design: Design, posterior: SeriesPosterior, log_ratios: FloatArray
) -> FloatArray:
    """Return the mean of `compute_slopes`, less what ungrouped series take from each other."""
    is_ungrouped = np.bincount(design.nest_index)[design.nest_index] == 1
    slopes = compute_slopes(model, posterior, log_ratios).mean
    return np.asarray(slopes * (1 - is_ungrouped * estimate_ungrouped_diversion(model)))


def compute_shared_variance(model: SharedModel) -> float:
    """Return the variance of the catalogue's mean causal slope, net of substitution."""
    find_columns = model.specification.find_columns
    mean, covariance = model.parameters.coefficients
    gradient = np.zeros(len(mean))
    gradient[find_columns(TermKind.SLOPE, TermKind.TESTED_SLOPE_SHIFT)] = 1
    gradient[find_columns(TermKind.NESTING)] = -mean[SLOPE]
    is_untested = model.specification.first_stage is None
    return float(gradient @ covariance @ gradient + is_untested * CONFOUNDING_STD**2)


def compute_elasticities(
    history: SalesHistory, model: SharedModel, design: Design, posterior: SeriesPosterior
) -> Elasticities:
    """Return the elasticities, and classify the evidence for each."""
    series, find_columns = history.sales.series, model.specification.find_columns
    mean, covariance = posterior.coefficients
    nests = Segments(design.nest_index, int(design.nest_index.max()) + 1)
    units = posterior.base_units * np.where(history.catalogue.discontinued, 1e-9, 1)
    shares = units / nests.sum(units)[design.nest_index]
    shares *= (nests.count_rows() > 1)[design.nest_index]
    factor = 1 - shares * get_coefficients(model, posterior, TermKind.NESTING)
    slope, variance = compute_slopes(model, posterior, np.zeros(series.size))
    nesting_variance = np.einsum("nii->ni", covariance)[:, find_columns(TermKind.NESTING)].sum(1)
    std = np.sqrt(factor**2 * variance + (slope * shares) ** 2 * nesting_variance)
    current_ratios = np.log(history.catalogue.current_price / design.mean_price)
    promo_slope = get_coefficients(model, posterior, TermKind.PROMO_SLOPE)

    # The verdict concerns the sales as they are, so it omits the allowance for confounding.
    has_tests = model.specification.first_stage is not None
    sample_variance = variance if has_tests else covariance[:, SLOPE, SLOPE]
    upper = slope + Z_95 * np.sqrt(sample_variance)
    own_z = (posterior.own_slope + slope - mean[:, SLOPE]) * np.sqrt(posterior.own_precision)
    wrong_signed = (own_z > Z_WRONG_SIGN) | ((slope >= 0) & (own_z > 0) & (upper > 0.5))
    unclear = (upper >= 0) & ~wrong_signed
    deviations = design.regular_price / design.mean_price[series.segment_ids] - 1
    return Elasticities(
        estimate=factor * slope,
        low=factor * slope - Z_95 * std,
        high=factor * slope + Z_95 * std,
        current=factor * compute_slopes(model, posterior, current_ratios).mean,
        promotional=factor * (promo_slope if find_columns(TermKind.PROMO_SLOPE) else slope),
        own_weight=np.clip(posterior.own_precision * covariance[:, SLOPE, SLOPE], 0, 1),
        test_weight=_compute_test_weights(series, model, design, posterior, variance),
        variation=np.sqrt(fill_nan(series.mean(deviations**2), 0)),
        wrong_signed=wrong_signed,
        unclear=unclear,
        borrowed=(own_z > -Z_95) & ~unclear & ~wrong_signed,
    )


def _compute_test_weights(
    series: Segments,
    model: SharedModel,
    design: Design,
    posterior: SeriesPosterior,
    variance: FloatArray,
) -> FloatArray:
    """Return 1 less the ratio of each slope's `variance` to what it would be without tests.

    Tests inform a series' own slope, and remove the catalogue's allowance for confounding.
    """
    columns = model.specification.find_columns(TermKind.TESTED_SLOPE_SHIFT)
    if not columns:
        return np.zeros(series.size)
    removed = CONFOUNDING_STD**2 - model.parameters.coefficients.covariance[columns[0], columns[0]]
    noise = posterior.dispersion.compute_relative_variance(posterior.base_units)
    own_share = np.minimum(variance * series.sum(design.test_offsets**2) / noise, 1)
    return np.asarray(1 - (1 - own_share) * variance / (variance + removed))
