"""Propensities, pooling, lift and off-policy estimates, against markets whose truth is known."""

from contextlib import suppress

import numpy as np
import pytest
from scipy.special import ndtr

from pricing import Catalogue, Ladder
from pricing.numerics.off_policy import check_overlap

GRID = [14.0, 17.0, 20.0, 23.0, 26.0, 29.0]


def compute_conversion(price, is_member=0.0):
    """Willingness to pay is normal, so demand is probit and not the logit that is fitted."""
    return ndtr((18 + 6 * is_member - price) / 9)


def simulate_shop(seed, round_count, visitor_count=300, start=20, **settings):
    settings = {"rules": Ladder(GRID), "attribution_window": 0, "seed": seed} | settings
    catalogue = Catalogue(demand="logit", covariates=["member"], **settings)
    catalogue.add("tea", 12, 32, cost=10, start=start)
    rng = np.random.default_rng([seed, 1])
    for time in range(round_count):
        members = rng.integers(2, size=visitor_count).astype(float)
        shown = catalogue.decide(["tea"] * visitor_count, {"member": members}, time=time)
        is_sale = rng.random(visitor_count) < compute_conversion(shown["price"], members)
        catalogue.observe(shown["id"][is_sale], 1)
        catalogue.learn(time)
    return catalogue


def compute_profit(price, is_member):
    return (price - 10) * compute_conversion(price, is_member)


@pytest.mark.parametrize(("policy", "exploration"), [("look-ahead", 0.3), ("split", 0.0)])
def test_inverse_propensities_count_the_possible_prices(policy, exploration):
    log = simulate_shop(0, 20, 2000, policy=policy, exploration=exploration).decisions()
    weights = (1 / log["propensity"]).groupby(log["price"]).sum() / len(log)
    assert weights.to_numpy() == pytest.approx(np.ones(len(GRID)), abs=0.07)


@pytest.mark.parametrize(("policy", "rules"), [("look-ahead", None), ("lints", Ladder(GRID))])
def test_propensity_equals_the_frequency_across_seeds_or_visitors(policy, rules):
    catalogue = Catalogue(demand="logit", policy=policy, rules=rules, seed=1)
    catalogue.add(names := list(range(20_000)), 12, 32, cost=10, start=20)
    shown = catalogue.decide(names).groupby("price")["propensity"]
    assert len(shown) > 1 and (shown.nunique() == 1).all()
    assert shown.first().sum() == pytest.approx(1)
    assert (shown.size() / len(names)).to_numpy() == pytest.approx(shown.first(), abs=0.012)


def test_prices_approach_the_optimum_of_each_segment():
    log = simulate_shop(2, 60, start=14, rules=None).decisions(since=50)
    prices = np.linspace(12, 32, 201)
    for is_member, shown in log.groupby("member")["price"]:
        best = compute_profit(prices, is_member).max()
        assert compute_profit(shown, is_member).mean() > 0.96 * best


def test_new_product_starts_from_the_elasticity_of_its_own_group():
    catalogue = Catalogue(demand="constant-elasticity", attribution_window=0, seed=0)
    elasticities, rng = np.repeat([-1.6, -5.0], 10), np.random.default_rng(0)
    groups = np.repeat(["staples", "treats"], 10)
    catalogue.add(names := list(range(20)), 11, 40, cost=10, start=18, group=groups)
    for time in range(40):
        shown = catalogue.decide(names, time=time)
        catalogue.observe(shown["id"], rng.poisson(300 * (shown["price"] / 18) ** elasticities))
        catalogue.learn(time)
    new = ["staples", "treats", "other"]
    catalogue.add(new, 11, 40, cost=10, start=18, group=new)
    catalogue.observe(catalogue.decide(new, time=40)["id"], 300)
    catalogue.learn(40)
    staple, treat, other = catalogue.estimates()["elasticity"][-3:]
    assert (staple, treat) == pytest.approx((-1.6, -5.0), rel=0.2)
    assert treat < other < staple


def test_visitor_stays_in_one_arm_and_the_holdout_keeps_the_start_price():
    catalogue = Catalogue(demand="logit", holdout=0.2, seed=0)
    catalogue.add(["tea", "coffee"], 12, 32, start=[20, 25])
    arms = [
        [catalogue.decide(name, visitor=i).is_holdout for i in range(1500)]
        for name in ("tea", "coffee")
    ]
    assert arms[0] == arms[1] and np.mean(arms) == pytest.approx(0.2, abs=0.03)
    held = catalogue.decisions().query("is_holdout")
    assert set(zip(held["product"], held["price"], strict=True)) == {("tea", 20), ("coffee", 25)}


def test_lift_interval_covers_the_true_lift():
    covered = []
    for seed in range(40):
        catalogue = simulate_shop(seed, 4, 1000, start=14, holdout=0.3)
        log = catalogue.decisions()
        treated, control = (
            compute_profit(log["price"], log["member"]).groupby(log["is_holdout"]).mean()
        )
        lift = catalogue.evaluate().set_index("metric").loc["profit"]
        covered.append(lift["lift_low"] <= treated / control - 1 <= lift["lift_high"])
        assert lift["lift_high"] - lift["lift_low"] < 0.25
    assert np.mean(covered) >= 0.875


def test_repeat_visits_do_not_narrow_the_lift_interval():
    def compute_width(visit_count):
        catalogue = Catalogue(demand="logit", rules=Ladder([20]), holdout=0.5, seed=0)
        catalogue.add("tea", 12, 32)
        for visitor in range(100):
            catalogue.observe(
                catalogue.decide(["tea"] * visit_count, time=0, visitor=visitor), visitor % 2
            )
        catalogue.learn()
        return (catalogue.evaluate()["lift_high"] - catalogue.evaluate()["lift_low"]).tolist()

    assert compute_width(10) == pytest.approx(compute_width(1))


def test_off_policy_intervals_cover_the_true_value():
    true_value, rows = (compute_profit(17, 0) + compute_profit(26, 1)) / 2, []
    for seed in range(60):
        catalogue = simulate_shop(seed, 5, 1000, exploration=0.4, holdout=0.1)
        with suppress(ValueError):  # The test of overlap has a small false alarm rate.
            values = catalogue.evaluate_policy(lambda log: np.where(log["member"] == 1, 26, 17))
            rows.append(values[["value", "value_low", "value_high"]].to_numpy()[1:])
    assert len(rows) >= 59
    value, low, high = np.transpose(rows)
    assert (((low <= true_value) & (true_value <= high)).mean(axis=1) >= 0.88).all()
    assert value.mean(axis=1) == pytest.approx([true_value] * 2, rel=0.03)
    assert (high - low).mean(axis=1) == pytest.approx(3.92 * value.std(axis=1), rel=0.3)


@pytest.mark.parametrize(
    ("settings", "policy", "message"),
    [
        ({}, 29, "impossible in"),
        ({"exploration": 0.5}, 31, "impossible in 3,000 of 3,000"),
        ({"exploration": 0.5}, 21.5, "effective sample size is 0"),
        ({"exploration": 0.02}, {"tea": 14}, "effective sample size is"),
        ({"exploration": 1}, lambda log: np.where(log["member"], 20, 21.5), "only about [45].%"),
        ({"exploration": 0.5}, lambda log: log["time"] * np.nan, "no learned decision"),
        ({"exploration": 0.5}, lambda log: [20, 23], "one finite price for each"),
        ({"exploration": 0.5}, "lints", "must be a price"),
    ],
)
def test_unsupported_policy_is_rejected(settings, policy, message):
    with pytest.raises(ValueError, match=message):
        simulate_shop(0, 10, **settings).evaluate_policy(policy)


def test_too_few_sales_are_rejected():
    with pytest.raises(ValueError, match="nonzero rewards is 3"):
        check_overlap(np.ones(1000), 1.0 * (np.arange(1000) < 3), np.arange(1000))
