"""Each term of the demand model, on generated sales that would bias a fit without it."""

import numpy as np
import pytest

from pricing.estimation import passes
from pricing.estimation.fitting import FitOptions, fit_partitions
from pricing.estimation.prediction import (
    PeriodPlan,
    compute_promotion_cost_factors,
    forecast_units,
    predict_demand,
)
from tests.support.panels import (
    build_panel,
    compute_coverage,
    draw_sticky_log_prices,
    draw_units,
    fit_table,
    read_table,
)

SHAPE = (80, 40)
GROUPS = np.array([f"g{index // 4}" for index in range(SHAPE[1])])


def build_promotions(rng, has_flags=True):
    """Return sales with a regular elasticity of -1.8, a promotional one of -4.5 and a dip of 1."""
    log_regular = draw_sticky_log_prices(rng, SHAPE, 0.05, 0.1)
    log_discount = np.log1p(-rng.uniform(0.12, 0.3, SHAPE) * (rng.random(SHAPE) < 0.15))
    log_discount[np.diff(log_regular, axis=0, prepend=0) != 0] = log_discount[-1] = 0
    log_means = -1.8 * log_regular - 4.5 * log_discount + np.roll(log_discount, 1, axis=0)
    flags = {"promo": log_discount < 0} if has_flags else {}
    units = draw_units(rng, 200 * np.exp(log_means), 0.08)
    return build_panel(10 * np.exp(log_regular + log_discount), units, **flags)


def build_nested_sales(rng, nesting):
    log_prices = rng.normal(0, 0.1, SHAPE)
    attraction = np.exp(-3 * log_prices)
    inclusive_value = attraction.reshape(SHAPE[0], -1, 4).mean(axis=2).repeat(4, axis=1)
    units = draw_units(rng, 200 * attraction * inclusive_value**-nesting)
    return build_panel(10 * np.exp(log_prices), units, category=GROUPS)


@pytest.mark.parametrize("has_flags", [True, False])
def test_regular_and_promotional_elasticities_are_separated(has_flags):
    fit = fit_table(build_promotions(np.random.default_rng(0), has_flags))
    table = fit.build_table()
    assert table["elasticity"].mean() == pytest.approx(-1.8, abs=0.2)
    assert table["promo_elasticity"].mean() == pytest.approx(-4.5, abs=0.2)
    assert fit.parameters.dip.mean() == pytest.approx(1, abs=0.15)


def test_planned_promotion_uses_the_promotional_elasticity():
    fit = fit_table(build_promotions(np.random.default_rng(1)))
    prices = fit.history.catalogue.current_price
    regular = forecast_units(fit, prices).mean
    promoted = forecast_units(fit, prices, PeriodPlan(promo_prices=0.8 * prices)).mean
    assert np.mean(promoted / regular) == pytest.approx(0.8**-4.5, rel=0.04)
    ratios = 1 - np.linspace(0.12, 0.3, 50)
    expected = (0.85 + 0.15 * np.mean(ratios**-4.5)) / (0.85 + 0.15 * np.mean(ratios**-3.5))
    assert compute_promotion_cost_factors(fit).mean() == pytest.approx(expected, abs=0.015)


def test_drifting_level_is_tracked_and_widens_the_intervals():
    rng = np.random.default_rng(2)
    log_prices, levels = draw_sticky_log_prices(rng, SHAPE), rng.normal(0, 0.06, SHAPE).cumsum(0)
    truth = rng.normal(-2.5, 0.7, SHAPE[1])
    means = 300 * np.exp(levels + truth * log_prices)
    fit = fit_table(build_panel(10 * np.exp(log_prices), draw_units(rng, means)))
    assert np.sqrt(fit.parameters.level_step_variance).mean() == pytest.approx(0.06, rel=0.25)
    assert compute_coverage(fit.elasticities, truth) >= 0.9
    forecast = forecast_units(fit, 10 * np.exp(log_prices[-1])).mean
    assert np.std(np.log(forecast / means[-1])) < 0.12 < np.std(levels[-1] - levels.mean(axis=0))


@pytest.mark.parametrize("shock", ["inflation", "holidays"])
def test_shocks_that_move_all_prices_and_demand_do_not_bias_the_slope(shock):
    rng = np.random.default_rng(3)
    periods = np.arange(SHAPE[0])[:, None]
    common = 0.003 * periods if shock == "inflation" else 0.15 * (periods % 8 == 7)
    log_prices = draw_sticky_log_prices(rng, SHAPE, 0.05)
    demand_shock = 0 if shock == "inflation" else 3 * common
    units = draw_units(rng, 300 * np.exp(-2.5 * log_prices + demand_shock), 0.1)
    fit = fit_table(build_panel(10 * np.exp(log_prices + common), units))
    assert fit.elasticities.estimate.mean() == pytest.approx(-2.5, abs=0.15)
    forecast = forecast_units(fit, 10 * np.exp(log_prices[-1] + common[-1] * (shock != "holidays")))
    assert np.mean(forecast.mean / np.exp(-2.5 * log_prices[-1])) < 1.2 * 300


def test_prices_shared_by_all_stores_count_as_one_series_of_evidence():
    widths = []
    for is_shared in (True, False):
        rng = np.random.default_rng(4)
        log_prices = rng.normal(0, 0.03, (30, 1 if is_shared else 40)) + np.zeros(40)
        means = 500 * np.exp(-2.5 * log_prices + rng.normal(0, 0.25, (30, 1)))
        table = build_panel(10 * np.exp(log_prices), draw_units(rng, means, 0.05))
        fit = fit_table(table.rename(columns={"product": "store"}))
        assert compute_coverage(fit.elasticities, -2.5) == 1
        widths.append(np.median(fit.elasticities.high - fit.elasticities.low))
    assert widths[0] > 2 * widths[1]


@pytest.mark.parametrize("nesting", [0, 0.6])
def test_nesting_is_recovered_and_included_in_the_elasticity(nesting):
    fit = fit_table(build_nested_sales(np.random.default_rng(5), nesting))
    table = fit.build_table()
    assert table["nesting"].mean() == pytest.approx(nesting, abs=0.05)
    assert table["elasticity"].mean() == pytest.approx(-3 * (1 - nesting / 4), abs=0.1)
    prices = fit.history.catalogue.current_price
    raised = prices * np.where(np.arange(len(prices)) % 4, 1, 1.1)
    before, after = (forecast_units(fit, values).mean for values in (prices, raised))
    assert (after - before).reshape(-1, 4).sum(axis=1).max() < 0
    assert predict_demand(fit, prices).demand.predict_units(raised) == pytest.approx(after)


def test_competitor_price_is_a_covariate():
    rng = np.random.default_rng(6)
    competitor = rng.normal(0, 0.1, SHAPE)
    log_prices = 0.6 * competitor + rng.normal(0, 0.06, SHAPE)
    units = draw_units(rng, 200 * np.exp(-2.5 * log_prices + 1.2 * competitor))
    table = build_panel(10 * np.exp(log_prices), units, rival=9 * np.exp(competitor))
    table.loc[table["product"] == "p0000", "rival"] = np.nan
    fit = fit_table(table, competitor="rival")
    means = fit.build_table()[["elasticity", "competitor_elasticity"]][1:].mean()
    assert means.tolist() == pytest.approx([-2.5, 1.2], abs=0.12)
    prices, latest = fit.history.catalogue.current_price, 9 * np.exp(competitor[-1])
    planned = forecast_units(fit, prices, PeriodPlan(competitor_prices=1.1 * latest)).mean
    ratios = planned / forecast_units(fit, prices).mean
    assert [ratios[0], ratios[1:].mean()] == pytest.approx([1, 1.1**1.2], abs=0.015)


@pytest.mark.parametrize(
    ("period_count", "mean_units", "sold_out_fraction"),
    [(2, 80, 0), (12, 80, 0), (80, 0.7, 0), (60, 80, 0.8)],
)
def test_intervals_cover_short_slow_and_sold_out_series(
    period_count, mean_units, sold_out_fraction
):
    rng = np.random.default_rng(period_count)
    truth, log_prices = rng.normal(-2.5, 0.8, 200), rng.normal(0, 0.15, (period_count, 200))
    demand = draw_units(rng, mean_units * np.exp(truth * log_prices), 0.2)
    stock = np.quantile(demand, 1 - sold_out_fraction, axis=0).round() if sold_out_fraction else 1e9
    table = build_panel(
        10 * np.exp(log_prices), np.minimum(demand, stock), sold_out=demand >= stock
    )
    elasticities = fit_table(table).elasticities
    assert compute_coverage(elasticities, truth) >= 0.9
    assert np.median(elasticities.high - elasticities.low) < 4.5
    assert elasticities.estimate.mean() == pytest.approx(truth.mean(), abs=0.25)


@pytest.mark.parametrize("mean_units", [1.5, 300])
def test_predictive_distribution_matches_the_next_period(mean_units):
    rng = np.random.default_rng(7)
    log_prices = rng.normal(0, 0.1, (41, 400))
    units = draw_units(rng, mean_units * np.exp(-2 * log_prices), 0.4)
    fit = fit_table(build_panel(10 * np.exp(log_prices[:-1]), units[:-1]))
    forecast = forecast_units(fit, 10 * np.exp(log_prices[-1]))
    assert 0.92 <= compute_coverage(forecast, units[-1]) <= 0.995
    assert forecast.mean.sum() == pytest.approx(
        np.sum(mean_units / np.exp(2 * log_prices[-1])), 0.04
    )
    assert (forecast.median < forecast.mean).all()


@pytest.mark.parametrize("sample_rows", [50_000, 700])
def test_result_does_not_depend_on_the_partitions(monkeypatch, sample_rows):
    monkeypatch.setattr(passes, "SAMPLE_ROWS", sample_rows)
    table = build_promotions(np.random.default_rng(8))
    index = table["product"].str[1:].astype(int)
    table = table.assign(product=index // 2, store=index % 2, category=index // 6, cost=6.0)
    history = read_table(table.sample(frac=0.95, random_state=0))
    mask = np.isin(history.catalogue.group, ["1", "4"])
    (whole,) = fit_partitions([history], FitOptions())
    parts = fit_partitions([history.select(mask), history.select(~mask)], FitOptions())
    prices = history.catalogue.current_price
    for part, rows in zip(parts, (mask, ~mask), strict=True):
        assert part.elasticities.low == pytest.approx(whole.elasticities.low[rows], abs=1e-5)
        expected = forecast_units(whole, prices).mean[rows]
        assert forecast_units(part, prices[rows]).mean == pytest.approx(expected, rel=1e-5)


def test_start_from_a_sample_agrees_with_the_full_iteration(monkeypatch):
    table = build_nested_sales(np.random.default_rng(9), 0.4)
    expected = fit_table(table).elasticities.estimate
    monkeypatch.setattr(passes, "SAMPLE_ROWS", 790)
    estimate = fit_table(table).elasticities.estimate
    assert 0 < np.abs(estimate - expected).max() < 0.2
