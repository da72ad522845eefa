"""Forecasts on real data, and the coverage of elasticity intervals on generated data.

Orange juice: for e = 135, 137, ..., 157, fit the weeks up to e, and forecast weeks e + 2 and e + 3
with `pricing.forecast`, given their prices, deals and features. A price below the current regular
one is planned as a promotion if it has a deal or feature, or is 10% lower. WAPE and the error of
log units score `median_units`. LightGBM predicts log units from 18 lags and all 11 prices. The
cheese error is the root mean square error of log units. Both data sets are read from
../shared/data. Generated sales are negative binomial, which the fit does not assume.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import pricing
from benchmarks.measure import Row
from pricing.estimation.backtest import forecast_rows
from pricing.estimation.fitting import FitOptions, fit_history
from pricing.estimation.prediction import predict_demand
from pricing.sales.options import ReadOptions
from pricing.sales.reading import read_history

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
ORANGE_JUICE, CHEESE = DATA_DIRECTORY / "orange-juice.csv", DATA_DIRECTORY / "cheese.csv"
LAST_TRAINING_WEEKS = range(135, 158, 2)
# Catalogues, products, periods, median units, and the share of periods that sell out.
COVERAGE_CASES = {
    "104 weeks": (4, 500, 104, 80.0, 0.0),
    "12 weeks": (10, 500, 12, 80.0, 0.0),
    "2 weeks": (20, 500, 2, 80.0, 0.0),
    "104 weeks, 1 unit a week": (4, 500, 104, 1.0, 0.0),
    "60 weeks, 80% sold out": (6, 300, 60, 80.0, 0.8),
    "52 weeks, 12 products": (60, 12, 52, 80.0, 0.0),
    "52 weeks, one product": (200, 1, 52, 80.0, 0.0),
}


def measure_rows() -> Iterator[Row]:
    if ORANGE_JUICE.exists():
        yield from measure_orange_juice()
    if CHEESE.exists():
        yield from measure_cheese()
    yield from measure_coverage()


def measure_orange_juice() -> Iterator[Row]:
    from benchmarks.lightgbm_baseline import build_features, train_model

    sales, tables = pd.read_csv(ORANGE_JUICE, dtype={"store": str}), []
    for last_week in LAST_TRAINING_WEEKS:
        known = sales[sales["week"] <= last_week + 3]
        features, is_training = build_features(known, last_week), known["week"] <= last_week
        model = train_model(features[is_training], known["units"][is_training])
        for week in (last_week + 2, last_week + 3):
            is_test = known["week"] == week
            actual = known[is_test].assign(baseline=np.exp(model.predict(features[is_test])))
            tables.append(forecast_week(known[is_training], actual))
    table = pd.concat(tables)
    errors = table[["median_units", "baseline"]].sub(table["units"], axis=0)
    log_errors = np.log(table[["median_units", "baseline"]].div(table["units"], axis=0))
    (wape, baseline_wape) = errors.abs().sum() / table["units"].sum()
    (rms, baseline_rms) = np.sqrt((log_errors**2).mean())
    work = f"Orange juice, {len(table):,} forecasts"
    yield Row(
        f"{work}: WAPE", f"{wape:.1%}", f"LightGBM {baseline_wape:.1%}", "", "44%", wape <= 0.44
    )
    baseline = f"LightGBM {baseline_rms:.3f}"
    yield Row(f"{work}: RMS error of log units", f"{rms:.3f}", baseline, "", "0.53", rms <= 0.53)
    bias = table["expected_units"].sum() / table["units"].sum() - 1
    yield Row(
        f"{work}: total of expected units", f"{bias:+.1%}", "", "", "within 10%", abs(bias) <= 0.1
    )
    coverage = table["units"].between(table["units_low"], table["units_high"]).mean()
    yield Row(f"{work}: inside the 95% interval", f"{coverage:.1%}")
    count, total = count_monotonicity_violations()
    work = "Orange juice: 10% rises forecast to add units to their group"
    yield Row(work, f"{count} of {total}", "", "", "0", count == 0)


def forecast_week(history: pd.DataFrame, actual: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `actual`, with their forecasts from `history`."""
    keys = ["product", "store"]
    catalogue = read_history(history, ReadOptions.from_keywords({})).catalogue
    index = pd.MultiIndex.from_arrays([catalogue.product, catalogue.store])
    regular = pd.Series(catalogue.current_price, index)[
        pd.MultiIndex.from_frame(actual[keys])
    ].to_numpy()
    is_flagged = actual["deal"] + actual["feature"] > 0
    is_promoted = actual["price"] < np.where(is_flagged, 1, 0.9) * regular
    forecast = pricing.forecast(
        history,
        prices=actual[keys].assign(price=actual["price"].mask(is_promoted, regular)),
        plan=actual[[*keys, "deal", "feature"]].assign(
            promo_price=actual["price"].where(is_promoted)
        ),
        jobs=1,
    )
    return actual.merge(forecast.drop(columns="price"), on=keys)


def count_monotonicity_violations() -> tuple[int, int]:
    """Raise each series' price alone. Return how many rises add units, and how many were tried."""
    history = read_history(ORANGE_JUICE, ReadOptions.from_keywords({}))
    prices = history.catalogue.current_price
    demand = predict_demand(fit_history(history, FitOptions(), tested=False), prices).demand
    changes = [
        (demand.predict_units(prices * factors) - demand.reference_units).sum()
        for factors in 1 + 0.1 * np.eye(len(prices))
    ]
    return int(np.count_nonzero(np.array(changes) > 1e-9)), len(changes)


def measure_cheese() -> Iterator[Row]:
    history = read_history(CHEESE, ReadOptions.from_keywords({"covariates": "DISP"}))
    sales, options = history.sales, FitOptions("constant-elasticity")
    is_training = sales.series.compute_positions() < 12
    model = fit_history(history, options, tested=False).model
    forecast = forecast_rows(history, model, 0, is_training, ~is_training).median
    log_units, separate = np.log(sales.units), np.empty(len(is_training))
    columns = np.c_[np.ones(len(log_units)), np.log(sales.price), sales.covariates[0].values]
    for series_index in range(sales.series.size):
        is_own = sales.series.segment_ids == series_index
        training = is_own & is_training
        separate[is_own] = (
            columns[is_own] @ np.linalg.lstsq(columns[training], log_units[training])[0]
        )
    error, baseline = (
        np.sqrt(np.mean((values - log_units[~is_training]) ** 2))
        for values in (np.log(forecast), separate[~is_training])
    )
    work = "Cheese, 12 rows a retailer, price and display: error on the rest"
    yield Row(
        work, f"{error:.3f}", f"separate regressions {baseline:.2f}", "", "under 0.40", error < 0.4
    )


def measure_coverage() -> Iterator[Row]:
    for seed, (name, (catalogue_count, *shape)) in enumerate(COVERAGE_CASES.items(), 1000):
        rng = np.random.default_rng(seed)
        scores = np.array([score_intervals(rng, *shape) for _ in range(catalogue_count)])
        coverage, width = scores.mean(axis=0)
        error = scores[:, 0].std(ddof=1) / np.sqrt(catalogue_count)
        result = f"median width {width:.1f}"
        yield Row(
            f"Coverage: {name}", f"{coverage:.1%} ± {error:.1%}", "", result, "90%", coverage >= 0.9
        )


def score_intervals(
    rng: np.random.Generator,
    product_count: int,
    period_count: int,
    median_units: float,
    sold_out_fraction: float,
) -> tuple[float, float]:
    """Return the coverage and the median width of the intervals of one generated catalogue."""
    shape = (period_count, product_count)
    truth, log_prices = rng.normal(-2.6, 0.7, product_count), rng.normal(0, 0.12, shape)
    means = median_units * np.exp(rng.normal(0, 0.5, product_count) + truth * log_prices)
    demand = rng.poisson(means * rng.gamma(25, 1 / 25, shape))
    stock = np.quantile(demand, 1 - sold_out_fraction, axis=0).round() + (sold_out_fraction == 0)
    columns = {
        "week": np.arange(period_count)[:, None],
        "product": np.char.zfill(np.arange(product_count).astype(str), 4),
        "price": (10 * np.exp(log_prices)).round(2),
        "units": np.minimum(demand, stock),
        "sold_out": demand >= stock,
    }
    table = pd.DataFrame({name: np.broadcast_to(columns[name], shape).ravel() for name in columns})
    history = read_history(table, ReadOptions.from_keywords({}))
    elasticities = fit_history(history, FitOptions(), tested=False).elasticities
    is_covered = (elasticities.low <= truth) & (truth <= elasticities.high)
    return is_covered.mean(), np.median(elasticities.high - elasticities.low)
