"""Demand in the coming period, from a fitted model."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from pricing.demand.nested import NestedDemand, NestedDemandPosterior
from pricing.estimation.design_matrix import SLOPE
from pricing.estimation.elasticity import compute_net_slopes, compute_slopes
from pricing.estimation.fitting import DemandFit
from pricing.estimation.likelihood import Dispersion, build_forecast
from pricing.estimation.likelihood import UnitsForecast as UnitsForecast
from pricing.estimation.mean_function import MeanFunction, evaluate_curve
from pricing.estimation.row_kernels import Float32Array
from pricing.estimation.terms import CONFOUNDING_STD, TermKind
from pricing.numerics.segments import Segments, fill_nan
from pricing.sales.regular_prices import forward_fill_values
from solvers.arrays import BoolArray, FloatArray

# No price rise is forecast to add units, whatever the history suggests.
MAX_SLOPE = -1e-3
MIN_UNITS = 1e-12
MAX_LOG_LIFT, MAX_COST_FACTOR, PROMOTION_PRIOR_PERIODS = 3.0, 1.2, 4.0


class PeriodPlan(NamedTuple):
    """What is planned for the coming period. Arrays have shape (series,); NaN means the default.

    Attributes:
        covariates: Values by `Covariate.name`, in the units of the sales file. By default other
            covariates are at their recent median, and promotion columns are off or, with a
            `promo_prices` entry, at their mean in the series' past discounts.
        promo_prices: Prices charged for that period alone.
        competitor_prices: By default, the latest known.
        is_offered: The series on sale. By default, those that are not discontinued.
    """

    covariates: Mapping[str, FloatArray] = MappingProxyType({})
    promo_prices: FloatArray | None = None
    competitor_prices: FloatArray | None = None
    is_offered: BoolArray | None = None


def predict_demand(
    fit: DemandFit, prices: FloatArray, plan: PeriodPlan | None = None
) -> NestedDemandPosterior:
    """Return the coming period's demand as a function of regular prices, referred to `prices`."""
    return _predict(fit, prices, plan or PeriodPlan())[0]


def forecast_units(
    fit: DemandFit, prices: FloatArray, plan: PeriodPlan | None = None
) -> UnitsForecast:
    """Return the predictive distribution of the coming period's units at regular `prices`."""
    posterior, dispersion = _predict(fit, prices, plan or PeriodPlan())
    units = posterior.demand.reference_units
    return build_forecast(units, dispersion, posterior.level_variance, fit.posterior.is_count)


def _predict(
    fit: DemandFit, prices: FloatArray, plan: PeriodPlan
) -> tuple[NestedDemandPosterior, Dispersion]:
    """Evaluate the fit at the last regular prices, and move from there along the causal slopes."""
    design, posterior, (specification, shared) = fit.design, fit.posterior, fit.model
    series, coefficients = fit.history.sales.series, posterior.coefficients.mean
    columns, is_promoted = _build_columns(fit, prices, plan)
    log_ratios = np.log(design.last_price / design.mean_price)
    nests = Segments(design.nest_index, int(design.nest_index.max()) + 1)
    mean_function = MeanFunction(specification, columns, np.arange(series.size), log_ratios, nests)
    is_offered = ~fit.history.catalogue.discontinued if plan.is_offered is None else plan.is_offered
    base_units = posterior.base_units * is_offered
    effects = mean_function.evaluate(fit.curve, coefficients, base_units)
    units = base_units * np.exp(effects + shared.coming_period_effect)
    slopes = np.minimum(compute_net_slopes(fit.model, design, posterior, log_ratios), MAX_SLOPE)
    parameters = fit.parameters
    last_demand = NestedDemand(
        fit.curve, design.last_price, units, slopes, design.nest_index, parameters.nesting
    )
    moved_prices = prices
    if plan.promo_prices is not None and not specification.find_columns(TermKind.PROMO_SLOPE):
        moved_prices = fill_nan(plan.promo_prices, prices)
    log_moves = np.log(moved_prices / design.last_price)
    demand = last_demand._replace(
        reference_prices=prices,
        reference_units=np.maximum(last_demand.predict_units(moved_prices), MIN_UNITS),
        slopes=evaluate_curve(fit.curve, slopes, log_moves).elasticity,
    )

    gradient = columns[:, :-1].astype(float)
    gradient[:, SLOPE] += log_moves
    gradient[:, specification.find_columns(TermKind.TESTED_SLOPE_SHIFT)] += log_moves[:, None]
    coming_period = np.full(series.size, len(fit.history.calendar.starts))
    if "date" not in fit.history.import_summary.columns:
        coming_period = series.count_rows()
    variance = posterior.compute_log_mean_variance(gradient, slice(None), coming_period)
    if specification.first_stage is None:
        variance += (CONFOUNDING_STD * log_moves) ** 2
    ratio = np.where(is_promoted, shared.promo_noise_ratio, 1)
    dispersion = Dispersion(*(part * ratio for part in posterior.dispersion))
    demand_posterior = NestedDemandPosterior(
        demand,
        slope_variance=compute_slopes(fit.model, posterior, log_ratios).variance,
        level_variance=np.minimum(variance, 4.0),
        noise_variance=dispersion.compute_relative_variance(demand.reference_units),
        observation_count=series.count_rows().astype(float),
    )
    return demand_posterior, dispersion


def _build_columns(
    fit: DemandFit, prices: FloatArray, plan: PeriodPlan
) -> tuple[Float32Array, BoolArray]:
    """Return the design in the coming period, and whether each series is then promoted."""
    design, sales = fit.design, fit.history.sales
    log_discounts = np.zeros(len(prices))
    if plan.promo_prices is not None:
        log_discounts = fill_nan(np.log(plan.promo_prices / prices), 0)
    is_promoted = log_discounts < 0
    columns = np.zeros((len(prices), len(fit.model.specification.terms) + 1), dtype=np.float32)
    for index, term in enumerate(fit.model.specification.terms):
        default, planned = design.coming_columns[:, index], np.full(len(prices), np.nan)
        if term.kind is TermKind.PROMO_SLOPE:
            planned = log_discounts
        elif term.kind is TermKind.COMPETITOR and plan.competitor_prices is not None:
            planned = np.log(plan.competitor_prices)
        elif term not in fit.model.specification.calendar_columns:
            planned = plan.covariates.get(term.name, planned)
        if term.kind is TermKind.PROMOTION and log_discounts.any():
            values = next(other.values for other in sales.covariates if other.name == term.name)
            is_cut = design.regular_price > sales.price
            usual = fill_nan(sales.series.select(is_cut).mean(values[is_cut]), 0)
            default = usual * (log_discounts < 0) / term.scale
        columns[:, index] = fill_nan((planned - design.centers[:, index]) / term.scale, default)
        if term.kind is TermKind.PROMOTION:
            is_promoted |= columns[:, index] != 0
    return columns, is_promoted


def compute_promotion_cost_factors(fit: DemandFit) -> FloatArray:
    """Return the factor on each cost that makes one period's optimum the long-run optimum.

    A regular price is also the base of later discounts. If those stay as frequent and as deep as
    they were, profit is proportional to that of a regular period at this multiple of the cost.
    """
    sales, specification = fit.history.sales, fit.model.specification
    series, price_ratios = sales.series, sales.price / fit.design.regular_price
    is_cut = price_ratios < 1
    if not is_cut.any():
        return np.ones(series.size)
    coefficients, series_index = fit.posterior.coefficients.mean, series.segment_ids
    log_lifts = fit.parameters.promo_slope[series_index] * np.log(price_ratios)
    covariates = {covariate.name: covariate.values for covariate in sales.covariates}
    for column in specification.find_columns(TermKind.PROMOTION):
        _, name, scale = specification.terms[column]
        log_lifts += coefficients[series_index, column] * covariates[name] / scale
    regular_cost = forward_fill_values(np.where(is_cut, np.nan, sales.cost), series)
    cost_ratios = np.where(sales.cost < regular_cost, sales.cost / regular_cost, 1)
    lifts = np.exp(np.minimum(log_lifts, MAX_LOG_LIFT))
    cost_sum, price_sum = (series.sum(lifts * ratios) for ratios in (cost_ratios, price_ratios))
    prior = PROMOTION_PRIOR_PERIODS
    return np.asarray(np.clip((cost_sum + prior) / (price_sum + prior), 1, MAX_COST_FACTOR))
