"""Price tests as an instrument, and the assumed costs that depend on recognising them."""

import numpy as np
import pytest

from pricing.estimation.assumed_costs import compute_costs
from pricing.estimation.instrument import compute_next_signs, hash_series
from pricing.estimation.prediction import predict_demand
from tests.support.panels import (
    build_panel,
    compute_coverage,
    draw_sticky_log_prices,
    draw_units,
    fit_table,
    read_table,
)


def draw_test_signs(shape, seed, lag=1):
    """Return the sign that a sheet written `lag` periods earlier gives each period's test."""
    history = read_table(build_panel(1.0, np.ones(shape)))
    hashes, signs, calendar = hash_series(history, seed)[0], np.zeros(shape), history.calendar
    for period in range(lag, shape[0]):
        known = calendar._replace(starts=calendar.starts[: period + 1 - lag])
        signs[period] = compute_next_signs(history._replace(calendar=known), hashes)
    return signs


def build_confounded_sales(test_size, lag=1):
    """Return sales with elasticity -2.5, whose prices partly follow demand in every period."""
    rng, shape = np.random.default_rng(0), (90, 60)
    shocks = rng.normal(0, 0.1, shape)
    log_prices = 0.04 * shocks + rng.normal(0, 0.025, shape)
    log_prices[50:] += test_size * draw_test_signs(shape, 7, lag)[50:]
    units = draw_units(rng, 500 * np.exp(shocks - 2.5 * log_prices), 0.03)
    return build_panel(10 * np.exp(log_prices), units)


@pytest.mark.parametrize("lag", [1, 2])
def test_tests_remove_confounding_and_narrow_the_intervals(lag):
    untested = fit_table(build_confounded_sales(0), seed=7).elasticities
    fit = fit_table(build_confounded_sales(0.04, lag), seed=7)
    tested = fit.elasticities
    assert untested.estimate.mean() > -2.05
    assert compute_coverage(untested, -2.5) >= 0.9
    assert tested.estimate.mean() == pytest.approx(-2.5, abs=0.12)
    assert np.median(tested.high - tested.low) < 0.5 * np.median(untested.high - untested.low)
    assert untested.test_weight.max() == 0 < 0.7 < tested.test_weight.min()
    assert fit.model.specification.first_stage.first_period == pytest.approx(49, abs=2)


def test_other_seeds_find_no_tests():
    table = build_confounded_sales(0.04)
    assert all(fit_table(table, seed).build_attrs()["tests_since"] is None for seed in range(4))


def test_tests_of_a_single_series_are_recognised():
    rng, shape = np.random.default_rng(1), (110, 1)
    log_prices = 0.04 * draw_test_signs(shape, 0) * (np.arange(110) >= 30)[:, None]
    fit = fit_table(build_panel(10 * np.exp(log_prices), draw_units(rng, 500 / np.exp(log_prices))))
    assert fit.model.specification.first_stage.first_period == pytest.approx(30, abs=6)


@pytest.mark.parametrize("demand_keeps_pace", [True, False])
def test_assumed_cost_follows_inflation(demand_keeps_pace):
    rng, shape = np.random.default_rng(2), (130, 40)
    log_index = np.log(1.1) * np.arange(130)[:, None] / 52
    log_prices = log_index + draw_sticky_log_prices(rng, shape, 0.02)
    units = draw_units(rng, 100 * np.exp(-2.5 * (log_prices - demand_keeps_pace * log_index)))
    costs = compute_costs(fit_table(build_panel(10 * np.exp(log_prices), units)), 0.3, 0.0)
    assert costs.net.mean() == pytest.approx(7 * np.exp(log_index[-1, 0]), rel=0.015)


def test_inflation_is_kept_if_it_paused_in_one_third_of_the_periods_before_tests():
    rng, shape, periods = np.random.default_rng(4), (110, 40), np.arange(110)[:, None]
    log_index = 0.002 * (periods - np.clip(periods - 25, 0, 25))
    log_prices = log_index + 0.04 * draw_test_signs(shape, 0) * (periods >= 75)
    units = draw_units(rng, 500 * np.exp(-2.5 * log_prices), 0.05)
    costs = compute_costs(fit_table(build_panel(10 * np.exp(log_prices), units)), 0.3, 0.0)
    assert costs.net.mean() == pytest.approx(7 * np.exp(log_index[-1, 0]), rel=0.06)


@pytest.mark.parametrize("first_period", [0, 45, 70])
def test_assumed_cost_ignores_recommended_prices_in_any_window(first_period):
    rng, shape = np.random.default_rng(3), (130, 40)
    # A margin of 0.3 at 10 gives a cost of 7, whose optimum at elasticity -2.5 is 11.67.
    log_prices = np.log(7 / 6) + 0.04 * draw_test_signs(shape, 0)
    log_prices[:60] = draw_sticky_log_prices(rng, (60, 40), 0.02)
    units = draw_units(rng, 500 * np.exp(-2.5 * log_prices), 0.05)
    window = build_panel(10 * np.exp(log_prices), units)[40 * first_period :]
    assert compute_costs(fit_table(window), 0.3, 0.0).net.mean() == pytest.approx(7, rel=0.03)


@pytest.mark.parametrize("diversion", [0, 0.35])
def test_common_move_reveals_substitution_without_groups(diversion):
    rng, shape = np.random.default_rng(4), (70, 40)
    log_prices = draw_sticky_log_prices(rng, shape, 0.04)
    log_prices[50:] = log_prices[49] - 0.1 + 0.04 * draw_test_signs(shape, 0)[50:]
    log_means = -3 * (log_prices - diversion * log_prices.mean(axis=1, keepdims=True))
    fit = fit_table(
        build_panel(10 * np.exp(log_prices), draw_units(rng, 300 * np.exp(log_means), 0.05))
    )
    slopes = predict_demand(fit, fit.history.catalogue.current_price).demand.slopes
    assert fit.elasticities.estimate.mean() == pytest.approx(-3, abs=0.15)
    assert slopes.mean() == pytest.approx(-3 * (1 - diversion), abs=0.2)
