"""A forecast of the latest periods from the earlier ones, beside one with no price effect."""

from typing import NamedTuple

import numpy as np

from pricing.demand.curves import CURVES
from pricing.estimation.design_matrix import build_nest_index
from pricing.estimation.likelihood import Dispersion, UnitsForecast, build_forecast
from pricing.estimation.partition import PartitionFit
from pricing.estimation.passes import SharedModel, build_local_runner, estimate_shared_model
from pricing.estimation.terms import Term, TermKind
from pricing.sales.history import SalesHistory
from solvers.arrays import BoolArray

TEST_FRACTION = 0.2
MIN_TRAINING_PERIODS, MIN_TEST_ROWS = 4, 3
# A larger history is tested on a sample of nests with about this many rows.
MAX_ROWS = 15_000
MAX_COVARIANCE_ENTRIES = 2_000_000
GOLDEN_RATIO = (1 + 5**0.5) / 2


class Backtest(NamedTuple):
    """Errors are absolute, as a share of the units sold. `coverage` is that of 95% intervals."""

    series: int
    periods: int
    error: float
    error_without_price: float
    coverage: float


def run_backtest(history: SalesHistory, model: SharedModel, seed: int) -> Backtest | None:
    """Hold out the last fifth of the calendar or, with no dates, of each series.

    Returns None if too few periods remain on either side.
    """
    if (fraction := MAX_ROWS / len(history.sales.units)) < 1:
        # Multiples of the golden ratio spread evenly, and align with no pattern of stores.
        history = history.select(build_nest_index(history) * GOLDEN_RATIO % 1 < fraction)
    sales, series_index = history.sales, history.sales.series.segment_ids
    has_dates = "date" in history.import_summary.columns
    length = len(history.calendar.starts) if has_dates else sales.series.count_rows()[series_index]
    is_training = sales.period < np.ceil((1 - TEST_FRACTION) * length)
    is_eligible = sales.series.sum(is_training) >= MIN_TRAINING_PERIODS
    is_eligible &= ~history.catalogue.discontinued & (sales.series.sum(sales.units) > 0)
    is_test = ~is_training & is_eligible[series_index]
    units = sales.units[is_test]
    if len(units) < MIN_TEST_ROWS or not units.any():
        return None

    constant_prices = history._replace(sales=sales._replace(price=np.ones(len(series_index))))
    terms = model.specification.terms
    other_terms = tuple(term for term in terms if term.name or term.kind is TermKind.COMPETITOR)
    specification = model.specification._replace(
        terms=(Term(TermKind.SLOPE), *other_terms), first_stage=None
    )
    without_price = model._replace(specification=specification)
    forecast = forecast_rows(history, model, seed, is_training, is_test)
    baseline = forecast_rows(constant_prices, without_price, seed, is_training, is_test)
    stock = np.where(sales.sold_out[is_test], units, np.inf)
    mean, _, low, high, baseline_mean = np.minimum([*forecast, baseline.mean], stock)
    return Backtest(
        series=len(np.unique(series_index[is_test])),
        periods=len(units),
        error=float(np.abs(mean - units).sum() / units.sum()),
        error_without_price=float(np.abs(baseline_mean - units).sum() / units.sum()),
        coverage=float(np.mean((low <= units) & (units <= high))),
    )


def forecast_rows(
    history: SalesHistory, model: SharedModel, seed: int, is_training: BoolArray, is_test: BoolArray
) -> UnitsForecast:
    """Refit the terms and curve of `model` on the training rows, and forecast later test rows."""
    partition, curve = PartitionFit(history, seed, is_training), CURVES[model.parameters.curve]
    run_pass = build_local_runner([partition])
    shared = estimate_shared_model(run_pass, model.specification, curve, False).parameters
    posterior, rows = partition.finish(shared), np.flatnonzero(is_test)
    series_index, columns = history.sales.series.segment_ids, partition.mean_function.columns
    batch_count = len(rows) * columns.shape[1] ** 2 // MAX_COVARIANCE_ENTRIES + 1
    variances = [
        posterior.compute_log_mean_variance(
            columns[batch, :-1].astype(float), series_index[batch], history.sales.period[batch]
        )
        for batch in np.array_split(rows, batch_count)
    ]
    ratio = np.where(partition.is_promoted[rows], shared.promo_noise_ratio, 1)
    return build_forecast(
        posterior.fitted_units[rows],
        Dispersion(*(part[series_index[rows]] * ratio for part in posterior.dispersion)),
        np.concatenate(variances),
        posterior.is_count[series_index[rows]],
    )
