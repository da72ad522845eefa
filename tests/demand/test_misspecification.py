"""The default pricer where a price is mistyped, demand drifts, or past prices matter."""

import math

import numpy as np
import pytest

from pricing import Pricer, simulate
from tests.support.markets import (
    FIXED_MARKETS,
    SHOP_PRICES,
    build_conversion_scenario,
    build_daily_market,
    compute_holding_loss,
    measure_typo_loss,
    override_scenario,
)

DEFAULT = {"name": "look-ahead", "knows_horizon": False}


def simulate_loss(scenario, policy=DEFAULT, runs=40, **options):
    return 1 - simulate(scenario, [policy], runs=runs, jobs=1, **options).summary.share_of_best[0]


@pytest.mark.parametrize("demand", ["linear", "exponential", "constant-elasticity"])
@pytest.mark.parametrize("factor", [10, 0.1])
@pytest.mark.parametrize("typo_round", [0, 1, 20, 500])
def test_one_mistyped_price_loses_under_two_percent(demand, factor, typo_round):
    assert measure_typo_loss(demand, typo_round, factor, seed=0) < 0.02


def test_ignored_observations_are_reported_and_a_lasting_price_move_is_accepted():
    pricer = Pricer(2, 100)
    pricer.observe(np.tile([4.0, 5.0], 10), np.tile([52, 48], 10))
    pricer.observe(50.0, 47)
    assert "1 more ignored" in str(pricer.estimates())
    pricer.observe(50.0, np.tile([46, 48], 10))
    assert (pricer.estimates().ignored, pricer.estimates().observations) == (2, 39)


def test_distant_price_with_consistent_sales_is_used():
    pricer = Pricer(1, 20, demand="constant-elasticity")
    pricer.observe([2, 2, 10], [2500, 2500, 100])
    assert pricer.estimates().ignored == 0
    assert pricer.estimates().elasticity.value == pytest.approx(-2, abs=0.1)


@pytest.mark.parametrize(
    "demand", [{"growth": 4}, {"growth": 0.25}, {"season_amplitude": 0.4, "season_period": 365}]
)
def test_growth_and_seasons_are_not_read_as_a_price_effect(demand):
    assert simulate_loss(override_scenario(build_daily_market(), demand=demand)) < 0.03


@pytest.mark.parametrize("demand", ["linear", "exponential"])
@pytest.mark.parametrize("zero_count", [10, 60, 3000])
def test_pricer_recovers_after_a_period_without_sales(demand, zero_count):
    rng, pricer = np.random.default_rng(0), Pricer(**SHOP_PRICES, demand=demand, seed=0)
    for index in range(500 + zero_count):
        price = pricer.choose()
        mean = 0 if 200 <= index < 200 + zero_count else max(300 - 10 * price, 0)
        pricer.observe(price, rng.poisson(mean))
    assert pricer.predict(20).value == pytest.approx(100, rel=0.1)
    assert pricer.choose() == pytest.approx(20, abs=4)


@pytest.mark.parametrize("table", ["reference_price", "rival"])
@pytest.mark.parametrize("optimum", [18.45, 22.26])
def test_carryover_loses_less_than_holding(table, optimum):
    market = build_daily_market(optimum)
    scenario = override_scenario(market, **{table: {"effect": -market.scenario["demand"]["slope"]}})
    assert simulate_loss(scenario) < compute_holding_loss(optimum)


def test_slope_estimate_is_the_steady_state_one():
    rng = np.random.default_rng(0)
    prices = rng.uniform(17, 23, 2001)
    units = 300 - 10 * prices[1:] - 8 * np.diff(prices) + rng.normal(0, 10, 2000)
    pricer = Pricer(**SHOP_PRICES)
    pricer.observe(prices[1:], units)
    assert np.polyfit(prices[1:], units, 1)[0] < -17
    slope = pricer.estimates().slope
    assert -11 < slope.low < -10 < slope.high < -9


def test_slope_change_at_constant_sales_is_found_without_covariates():
    shift = {"round": 2500, "intercept_change": -25, "slope_change": 4}
    scenario = override_scenario(FIXED_MARKETS[1], shifts=[shift])
    stationary = simulate_loss(scenario, {"name": "look-ahead", "half_life": math.inf})
    assert simulate_loss(scenario) < 0.7 * stationary


def test_range_far_above_the_choke_price_with_normal_noise():
    scenario = override_scenario(
        FIXED_MARKETS[1], rounds=1000, price={"high": 100}, demand={"curve": "clipped-linear"}
    )
    assert simulate_loss(scenario, runs=100) < 0.05


@pytest.mark.parametrize(("demand", "limit"), [("logit", 0.055), ("linear", 0.075)])
def test_two_percent_conversion_loses_less_than_holding(demand, limit):
    policy = DEFAULT | {"demand": demand}
    losses = [simulate_loss(build_conversion_scenario(price), policy, 12) for price in (16, 20, 26)]
    assert np.mean(losses) < limit


def test_broder_and_rusmevichientong_market():
    assert simulate_loss("broder-rusmevichientong", "look-ahead", runs=200) < 0.085
