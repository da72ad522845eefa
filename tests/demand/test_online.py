"""The online model under nonstationary, nonlinear and pooled demand."""

import math

import numpy as np
import pytest

from pricing import Pricer, learn_together, simulate
from tests.support.markets import (
    FIXED_MARKETS,
    build_catalogue_scenario,
    compute_nambiar_linear_revenue,
    override_scenario,
)

COVARIATES, PLAIN = FIXED_MARKETS[:2]


def simulate_means(scenario, policies, measure="regret", **options):
    return simulate(scenario, policies, jobs=1, **options).summary[measure].tolist()


def test_default_has_lower_regret_than_thompson_sampling_and_greedy():
    default, lints, greedy = simulate_means(
        COVARIATES.scenario, ["look-ahead", "lints", "greedy"], runs=300, rounds=1000
    )
    assert default < lints < greedy


def test_regret_grows_like_the_square_root_of_the_horizon():
    short, long = (
        simulate_means(PLAIN.scenario, ["look-ahead"], runs=200, rounds=n)[0] for n in (500, 8000)
    )
    assert 3 < long / short < 5.5


def test_the_default_recovers_from_a_sudden_shift():
    default, _, stationary = simulate_means("new-rival", None, runs=30)
    assert default < stationary / 2


def test_default_detects_a_slope_change_at_constant_sales():
    rotation = override_scenario(
        COVARIATES, shifts=[{"round": 2500, "intercept_change": -25, "slope_change": 4}]
    )
    policies = ["look-ahead", {"name": "look-ahead", "half_life": math.inf}]
    default, stationary = simulate_means(rotation, policies, runs=30)
    assert default < stationary / 2


def test_a_half_life_follows_a_slow_trend():
    trend = override_scenario(
        COVARIATES, shifts=[{"round": 1000, "over": 3000, "intercept_change": 40}]
    )
    policies = [{"name": "look-ahead", "half_life": rounds} for rounds in (300, math.inf)]
    discounted, stationary = simulate_means(trend, policies, runs=10)
    assert discounted < stationary / 5


def test_discounting_keeps_unidentified_coefficients_bounded():
    rng = np.random.default_rng(0)
    pricer = Pricer(2, 12, ["promo"], half_life=10, policy="lints", seed=0)
    pricer.observe(6.0, rng.normal(50, 5, 50_000), np.zeros((50_000, 1)))
    slope = pricer.estimates().slope
    assert -40 < slope.low < slope.value < slope.high < 20
    assert 2 <= pricer.choose([1]) <= 12


def test_late_observation_is_discounted_by_its_age():
    pricer = Pricer(2, 12, half_life=10)
    pricer.observe(6.0, [50, 52, 48, 50], time=100)
    pricer.observe(6.0, 56, time=90)
    assert pricer.predict(6.0).value == pytest.approx((200 + 56 / 2) / 4.5)


def test_stationary_demand_triggers_no_change_or_nonlinear_effect():
    rng = np.random.default_rng(0)
    prices, heat = rng.uniform(3, 9, 200_000), rng.normal(size=(200_000, 1))
    pricer = Pricer(2, 12, 1)
    pricer.observe(prices, 100 - 8 * prices + 5 * heat[:, 0] + rng.normal(0, 10, 200_000), heat)
    assert pricer.estimates().shifts == 0
    cold, mild, warm = (pricer.predict(6, [x]).value for x in (-1, 0, 1))
    assert mild == pytest.approx((cold + warm) / 2, abs=1e-9)


def test_nonlinear_covariate_effect_is_fitted():
    rng = np.random.default_rng(0)
    prices, heat = rng.uniform(3, 9, 5000), rng.uniform(-2, 2, (5000, 1))
    pricer = Pricer(2, 12, 1)
    pricer.observe(prices, 100 - 8 * prices - 8 * heat[:, 0] ** 2 + rng.normal(0, 3, 5000), heat)
    for x in (-1.5, 0, 1):
        assert pricer.predict(5, [x]).value == pytest.approx(60 - 8 * x**2, abs=2)


def test_default_outperforms_the_best_linear_policy_on_the_nambiar_market():
    (revenue,) = simulate_means("nambiar", ["look-ahead"], "profit", runs=10)
    assert revenue > 5000 * compute_nambiar_linear_revenue()


def test_outliers_add_little_regret():
    market = override_scenario(COVARIATES, rounds=1000, demand={"outliers": 0.02})
    assert simulate_means(market, ["look-ahead"], "share_of_best", runs=40)[0] > 0.98


@pytest.mark.parametrize("policy", ["look-ahead", "lints", "oful", "sieved"])
def test_range_far_above_the_choke_price_adds_little_regret(policy):
    demand = {"curve": "clipped-linear", "sales": "poisson", "noise": 0}
    market = override_scenario(PLAIN, rounds=1000, price={"high": 100}, demand=demand)
    assert simulate_means(market, [policy], "share_of_best", runs=20)[0] > 0.97


def test_pooling_reduces_catalogue_regret():
    policies = ["look-ahead", {"name": "look-ahead", "pooled": False}]
    pooled, unpooled = simulate_means(build_catalogue_scenario((300, -2.5, 0.35)), policies, runs=2)
    assert pooled < 0.7 * unpooled


def test_pooling_shrinks_a_new_product_but_not_a_well_measured_outlier(tmp_path):
    rng = np.random.default_rng(0)

    def create_pricer(elasticity, weeks):
        pricer = Pricer(1.2, 2.8, cost=1, demand="constant-elasticity", policy="greedy")
        prices = rng.uniform(1.5, 2.5, weeks)
        pricer.observe(prices, rng.poisson(500 * prices**elasticity))
        return pricer

    new, outlier = create_pricer(-3, 1), create_pricer(-1.6, 500)
    learn_together([new, outlier, *(create_pricer(-3, 12) for _ in range(40))])
    new.save(tmp_path / "new.json")
    assert Pricer.load(tmp_path / "new.json").choose() == pytest.approx(3 / 2, abs=0.04)
    assert outlier.estimates().elasticity.value == pytest.approx(-1.6, abs=0.1)


def test_learn_together_rejects_mixed_curves_and_other_types():
    with pytest.raises(ValueError, match="same demand curve"):
        learn_together([Pricer(1, 2), Pricer(1, 2, demand="exponential")])
    with pytest.raises(ValueError, match="Pricer objects"):
        learn_together(["cola"])
