"""The design of price tests, and the eligibility that depends on the fit."""

import numpy as np
import pandas as pd
import pytest

import pricing
from pricing.estimation.prediction import predict_demand
from pricing.recommendation.experiment import design_price_tests
from tests.support.histories import list_week_starts
from tests.support.panels import build_panel, draw_sticky_log_prices, draw_units, fit_table

SHAPE = (40, 30)


def build_sales():
    """Return sales with elasticity -2.5, in which only the first ten products varied widely."""
    rng = np.random.default_rng(0)
    log_prices = draw_sticky_log_prices(rng, SHAPE, 0.01)
    log_prices[:-1, :10] = rng.normal(0, 0.2, (SHAPE[0] - 1, 10))
    slopes = rng.normal(-2.5, 0.5, SHAPE[1])
    units = draw_units(rng, 200 * np.exp(slopes * log_prices))
    return build_panel((10 * np.exp(log_prices)).round(2), units, cost=6.0)


@pytest.fixture(scope="module")
def inputs():
    fit = fit_table(build_sales())
    posterior, costs = predict_demand(fit, np.full(SHAPE[1], 10.0)), np.full(SHAPE[1], 6.0)
    slopes = posterior.demand.slopes
    return fit, posterior, costs * slopes / (1 + slopes), costs


@pytest.mark.parametrize("budget", [0, 0.0005, 0.002, 0.005])
def test_expected_cost_is_within_the_budget(inputs, budget):
    _, posterior, prices, costs = inputs
    offsets, _ = design_price_tests(*inputs, testable=costs > 0, budget=budget)
    best, above, below = (
        posterior.demand.compute_profits(prices * np.exp(sign * offsets), costs).sum()
        for sign in (0, 1, -1)
    )
    assert 0.9 * min(budget, 0.002) <= 1 - (above + below) / 2 / best <= 1.01 * budget


def test_small_budget_goes_to_the_least_known_slopes(inputs):
    fit, posterior, prices, costs = inputs
    index = np.arange(SHAPE[1])
    posterior = posterior._replace(slope_variance=np.where(index < 10, 0.3, 3.0))
    offsets, values = design_price_tests(
        fit, posterior, prices, costs, testable=index < 25, budget=0.001
    )
    assert np.abs(offsets[10:25]).mean() > 2 * np.abs(offsets[:10]).mean()
    assert not offsets[25:].any()
    assert values[10:25].mean() > values[:10].mean() >= 0


def test_tied_series_share_one_offset(inputs):
    index = np.arange(SHAPE[1]) // 3
    offsets, _ = design_price_tests(*inputs, testable=index >= 0, variable_index=index)
    assert offsets.any()
    assert not np.ptp(offsets.reshape(-1, 3), axis=1).any()


def test_recommended_tests_are_recognised_by_a_later_fit():
    sales, rng = build_sales(), np.random.default_rng(1)
    for date in list_week_starts(SHAPE[0] + 10)[SHAPE[0] :]:
        sheet = pricing.recommend(sales, seed=3, jobs=1)
        units = draw_units(rng, sheet["expected_units"].to_numpy())
        sales = pd.concat(
            [sales, sheet[["product", "price", "cost"]].assign(date=date, units=units)]
        )
    assert pricing.fit(sales, seed=3)["test_weight"].median() > 0.2
    assert pricing.fit(sales, seed=4)["test_weight"].max() == 0


def test_inelastic_guard_uses_the_current_price_and_allows_a_cut():
    rng = np.random.default_rng(2)
    prices = np.r_[rng.uniform(6, 10, 48), [14] * 4][:, None].round(2)
    sales = build_panel(prices, rng.poisson(2000 - 100 * prices), cost=2.0)
    assert pricing.fit(sales)["elasticity"][0] > -1
    assert pricing.recommend(sales)["price"][0] < 14
