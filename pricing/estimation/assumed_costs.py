"""Unit costs assumed from a margin, in a way that recommended prices cannot move.

A margin taken off the latest price would follow each recommendation, and the next would go
further. So it is taken off a series' first prices, and indexed to the catalogue's inflation. Once
a rolling window holds only recommended prices, the cost is the one at which those were optimal.
"""

import logging

import numpy as np

from pricing.estimation.design_matrix import SLOPE
from pricing.estimation.elasticity import compute_net_slopes
from pricing.estimation.fitting import DemandFit
from pricing.estimation.likelihood import Z_95
from pricing.estimation.prediction import compute_promotion_cost_factors
from pricing.estimation.shared_parameters import get_shared_coefficient
from pricing.estimation.terms import DAYS_PER_YEAR, TermKind, compute_period_days
from pricing.numerics.segments import Segments, compute_upper_median, fill_nan
from pricing.rules.base import check_fraction
from pricing.sales.costs import Costs
from pricing.sales.regular_prices import EARLY_PERIODS, summarize_early_prices
from solvers.arrays import FloatArray

MIN_INFLATION_YEARS = 0.4
MAX_UNSUPPORTED_YEARLY_RATE = 0.35
INFLATION_INTERVALS, SUSTAINED_GROWTH_STDS = 3, 2.0
MIN_OFFSET_FRACTION, MAX_RATE_CORRECTION = 0.35, 1.4
# The first sheets move prices to their optimum within this many periods.
SETTLING_PERIODS = 8
MIN_RATE_PERIODS = 5
# An implied cost is at least 1 / this of the cost that the margin gives.
MAX_IMPLIED_COST_FACTOR = 2.0


def compute_costs(fit: DemandFit, margin: float | None, tax: float) -> Costs:
    """Return each series' cost: that of the file or, failing that, one assumed from `margin`.

    Raises:
        ValueError: `margin` or `tax` is not a fraction from 0 to 1.
    """
    known, tax = fit.history.catalogue.cost, check_fraction("tax", tax, 0, 1)
    if margin is None:
        return Costs(known, np.zeros(len(known), dtype=bool), tax)
    assumed = _assume_gross_costs(fit, check_fraction("margin", margin, 0, 1)) / (1 + tax)
    return Costs(fill_nan(known, assumed.round(6)), np.isnan(known), tax)


def estimate_inflation(fit: DemandFit) -> float:
    """Return the catalogue's log inflation per period, or 0 if its prices show none.

    Growth of the price index counts if it is sustained through the history, or if a trend in
    demand has clearly offset it. A move to recommended prices does neither.
    """
    index, first_stage = fit.model.specification.price_index, fit.model.specification.first_stage
    periods_per_year = DAYS_PER_YEAR / compute_period_days(fit.history.calendar)
    first_test = first_stage.first_period if first_stage else len(index)
    demand_rate, demand_error = np.array(_estimate_offset_inflation(fit)) / periods_per_year
    if first_test < max(MIN_INFLATION_YEARS * periods_per_year, len(index) / 3):
        if len(index) < 2 * MIN_INFLATION_YEARS * periods_per_year:
            return 0.0
        # Recommended prices carry on the rate that was found before them. Demand alone cannot
        # replace it, since real growth looks the same, but it may correct that rate gradually.
        parts = index[:first_test], index[first_test + SETTLING_PERIODS :]
        direction = np.sign(demand_rate)
        rate = max(max(direction * _fit_rate(part) for part in parts), 0.0)
        corrected = np.clip(abs(demand_rate), rate, MAX_RATE_CORRECTION * rate)
        return float(direction * min(corrected, abs(demand_rate) + demand_error / 2))
    index, periods = index[:first_test], np.arange(first_test)
    rate, knots = _fit_rate(index), np.linspace(0, first_test - 1, INFLATION_INTERVALS + 1)
    interval_growth = np.sign(rate) * np.diff(np.interp(knots, periods, index))
    # Prices before the first test are the retailer's own, so one noisy interval is tolerated.
    growth = np.median(interval_growth) if first_stage else interval_growth.min()
    is_sustained = growth > SUSTAINED_GROWTH_STDS * np.std(index - rate * periods)
    is_sustained &= abs(rate) * periods_per_year < MAX_UNSUPPORTED_YEARLY_RATE
    is_offset = np.sign(rate) * demand_rate - demand_error > MIN_OFFSET_FRACTION * abs(rate)
    return rate if is_sustained or is_offset else 0.0


def _fit_rate(index: FloatArray) -> float:
    """Return the least-squares slope of `index`, or 0 if it is too short."""
    if len(index) < MIN_RATE_PERIODS:
        return 0.0
    return float(np.polyfit(np.arange(len(index)), index, 1)[0])


def _estimate_offset_inflation(fit: DemandFit) -> tuple[float, float]:
    """Return the yearly inflation that the trend in demand would offset, and its 95% margin."""
    specification, shared = fit.model
    (column,) = specification.find_columns(TermKind.DEFAULT_TREND, TermKind.TREND)
    mean, covariance = shared.coefficients
    nesting = np.clip(get_shared_coefficient(shared, specification, TermKind.NESTING), 0, 1)
    divisor = specification.terms[column].scale * max(mean[SLOPE] * (nesting - 1), 1)
    return mean[column] / divisor, Z_95 * np.sqrt(covariance[column, column]) / divisor


def _assume_gross_costs(fit: DemandFit, margin: float) -> FloatArray:
    sales, design, calendar = fit.history.sales, fit.design, fit.history.calendar
    first_stage, current = fit.model.specification.first_stage, fit.history.catalogue.current_price
    age = len(calendar.starts) - 1 - sales.period
    indexed = design.regular_price * np.exp(estimate_inflation(fit) * age - design.test_offsets)
    is_regular = (design.regular_price == sales.price) & ~sales.promo
    if first_stage and first_stage.first_period > 0:
        is_manual = is_regular & (sales.period < first_stage.first_period)
        is_regular &= is_manual | (sales.series.sum(is_manual) == 0)[sales.series.segment_ids]
    early = sales.series.select(is_regular).take_first(indexed[is_regular], EARLY_PERIODS)
    from_margin = (1 - margin) * fill_nan(summarize_early_prices(early)[1], current)
    if not first_stage or first_stage.first_period > 0 or len(calendar.starts) < 2 * EARLY_PERIODS:
        return from_margin
    logging.getLogger(__name__).warning(
        "The history holds only recommended prices, so `margin` no longer shows the costs. They "
        "are inferred from those prices, and drift. Give costs, or export from an earlier date."
    )
    window = sales.series.take_first(indexed, int(sales.series.count_rows().max()))
    prices = fill_nan(compute_upper_median(window), current)
    limits = (1 - margin) * prices / MAX_IMPLIED_COST_FACTOR, 0.95 * prices
    implied = np.clip(
        _compute_implied_costs(fit, prices) / compute_promotion_cost_factors(fit), *limits
    )
    # A series that began within the window began at a price of the retailer's own.
    return np.where(sales.series.min(sales.period) < EARLY_PERIODS // 2, implied, from_margin)


def _compute_implied_costs(fit: DemandFit, prices: FloatArray) -> FloatArray:
    """Return the costs at which `prices` meet the first-order conditions of each nest's profit."""
    nest_index, nesting = fit.design.nest_index, fit.parameters.nesting
    nests = Segments(nest_index, int(nest_index.max()) + 1)
    log_ratios = np.log(prices / fit.design.mean_price)
    slopes = compute_net_slopes(fit.model, fit.design, fit.posterior, log_ratios)
    own_margins, units = prices / np.maximum(-slopes, 1.0), fit.posterior.base_units
    mean_margins = (nests.sum(units * own_margins) / nests.sum(units))[nest_index] / (1 - nesting)
    return np.asarray(prices - own_margins - nesting * mean_margins)
