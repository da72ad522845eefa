import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest

from pricing import OFUL, Endings, Floor, MaxChange, MinMargin, Pricer, SelfNormalised

POLICIES = ["look-ahead", "greedy", "lints", "oful", "sieved"]


def simulate_prices(
    pricer, rounds, seed=0, price_scale=1.0, unit_scale=1.0, heat_transform=(1.0, 0.0)
):
    """Return the prices chosen in a market whose optimum is near 6, in rescaled units."""
    rng, prices = np.random.default_rng(seed), []
    for heat, noise, promo in zip(
        *rng.normal(size=(2, rounds)), rng.random(rounds) < 0.2, strict=True
    ):
        covariates = [heat_transform[0] * heat + heat_transform[1], promo]
        prices.append(pricer.choose(covariates) / price_scale)
        units = 100 - 8 * prices[-1] + 6 * heat + 15 * promo + 5 * noise
        pricer.observe(prices[-1] * price_scale, max(units, 0) * unit_scale, covariates)
    return np.array(prices)


def create_pricer(**options):
    return Pricer(2, 12, ["heat", "promo"], **{"cost": 1, "seed": 3} | options)


def sample_history(rounds, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"price": rng.uniform(3, 9, rounds), "heat": rng.normal(20, 5, rounds)})
    table["promo"] = rng.random(rounds) < 0.2
    table["units"] = 80 - 8 * table.price + table.heat + 15 * table.promo + rng.normal(0, 5, rounds)
    return table


def serialize_state(pricer):
    return pickle.dumps(pricer)


@pytest.mark.parametrize("policy", POLICIES)
def test_decisions_do_not_depend_on_units(policy):
    plain = simulate_prices(create_pricer(policy=policy), 300)
    in_cents = Pricer(200, 1200, ["heat", "promo"], cost=100, seed=3, policy=policy)
    rescaled = simulate_prices(
        in_cents, 300, price_scale=100, unit_scale=1 / 12, heat_transform=(1.8, 2000)
    )
    np.testing.assert_allclose(rescaled, plain, rtol=1e-6)


@pytest.mark.parametrize("policy", [*POLICIES, OFUL(SelfNormalised())], ids=str)
def test_a_loaded_pricer_continues_exactly(policy, tmp_path):
    pricer = create_pricer(policy=policy, horizon=300, half_life=200, rules=[MaxChange(0.3)])
    for rounds in (0, 20, 100):
        simulate_prices(pricer, rounds)
        pricer.save(tmp_path / "state.json")
        loaded = Pricer.load(tmp_path / "state.json")
        assert (
            simulate_prices(loaded, 40, seed=1).tolist()
            == simulate_prices(pricer, 40, seed=1).tolist()
        )


def test_a_newer_or_damaged_state_is_refused(tmp_path):
    path = tmp_path / "state.json"
    create_pricer().save(path)
    text = path.read_text()
    for corrupted, message in [
        (json.dumps(json.loads(text) | {"format": 99}), "newer release"),
        (text[: len(text) // 2], "not complete JSON"),
        (text.replace('"high": 12.0', '"high": 13.0'), "checksum"),
    ]:
        path.write_text(corrupted)
        with pytest.raises(ValueError, match=message):
            Pricer.load(path)


def test_a_batch_is_the_same_as_single_calls():
    table, sequential, batched = sample_history(150), create_pricer(), create_pricer()
    for row in table.itertuples():
        sequential.observe(row.price, row.units, {"promo": row.promo, "heat": row.heat})
    batched.observe(table.price, table.units, table)
    assert batched.choose(table[:9]).tolist() == [
        sequential.choose([row.heat, row.promo]) for row in table[:9].itertuples()
    ]


def test_history_gives_a_warm_start_in_any_order():
    table = sample_history(2000)
    for rows in (table, table.sort_values("price")):
        pricer = create_pricer()
        pricer.observe(rows.price, rows.units, rows)
        assert pricer.choose([20, 0]) == pytest.approx((100 / 8 + 1) / 2, rel=0.02)


def test_history_at_one_price_anchors_the_prior():
    pricer = Pricer(2, 40, policy="greedy")
    pricer.observe(5.0, np.random.default_rng(0).normal(50, 5, 100))
    assert pricer.choose() == pytest.approx(5.0, rel=0.01)


def test_intervals_cover_the_truth():
    covered = 0
    for seed in range(300):
        table, pricer = sample_history(40, seed), create_pricer()
        pricer.observe(table.price, table.units, table)
        estimates = pricer.estimates()
        truths = [
            (estimates.slope, -8),
            (estimates.effects["heat"], 1),
            (pricer.predict(4, [25, 1]), 88),
        ]
        covered += np.array([item.low < truth < item.high for item, truth in truths])
    assert ((covered > 0.91 * 300) & (covered < 0.99 * 300)).all()


def test_estimates_and_predict_do_not_change_the_state():
    pricer = create_pricer()
    simulate_prices(pricer, 30)
    before = serialize_state(pricer)
    assert "elasticity" in str(pricer.estimates())
    pricer.predict(5, [0, 0])
    assert serialize_state(pricer) == before


def test_pending_observations_limit_exploration():
    pricer = Pricer(2, 12, horizon=2000, seed=0)
    pricer.observe([5, 6, 7, 8] * 3, [63, 50, 47, 33, 55, 54, 40, 39, 62, 49, 45, 35])
    prices = pricer.choose(count=500)
    assert len(set(prices[:10])) > 1
    assert len(set(prices[-100:])) == 1


@pytest.mark.parametrize(
    ("demand", "feature"), [("exponential", float), ("constant-elasticity", math.log)]
)
def test_counts_with_many_zeros_give_the_true_slope(demand, feature):
    rng = np.random.default_rng(1)
    prices, exposures = rng.uniform(1, 3, 20_000), rng.integers(1, 4, 20_000)
    units = rng.poisson(exposures * np.exp([0.5 - 1.5 * feature(p) for p in prices]))
    pricer = Pricer(1, 3, demand=demand)
    pricer.observe(prices, units, exposure=exposures)
    assert (units == 0).mean() > 0.3
    assert pricer.estimates().slope.value == pytest.approx(-1.5, abs=0.1)


def test_sold_out_observations_are_censored():
    rng = np.random.default_rng(2)
    prices = rng.uniform(3, 10, 3000)
    demand = 100 - 8 * prices + rng.normal(0, 5, 3000)
    pricer = Pricer(2, 12)
    pricer.observe(prices, demand.clip(max=55), sold_out=demand >= 55)
    assert np.polyfit(prices, demand.clip(max=55), 1)[0] > -6
    assert pricer.estimates().slope.value == pytest.approx(-8, abs=0.3)


@pytest.mark.parametrize("policy", POLICIES)
def test_every_price_obeys_the_rules(policy):
    rules = [Endings([0.49, 0.99]), MaxChange(0.2), MinMargin(0.75), Floor(3)]
    prices = simulate_prices(create_pricer(policy=policy, start=9.99, rules=rules), 300)
    assert set(np.round(prices % 1, 2)) <= {0.49, 0.99}
    assert prices.min() >= 4
    assert np.abs(np.diff(prices) / prices[:-1]).max() <= 0.2 + 1e-12
    assert len(set(prices)) > 3


def test_choose_overrides_cost_and_range_for_one_call():
    table, pricer = sample_history(2000), create_pricer(policy="greedy")
    pricer.observe(table.price, table.units, table)
    assert pricer.choose([20, 0], cost=5) == pytest.approx((100 / 8 + 5) / 2, rel=0.02)
    assert pricer.choose([20, 0], high=4) == 4
    assert pricer.choose([20, 0]) == pytest.approx((100 / 8 + 1) / 2, rel=0.02)


def test_a_policy_in_plain_python_runs():
    class MinimumPricePolicy:
        def choose(self, prices, posterior, normals):
            return prices.low

    assert set(simulate_prices(create_pricer(policy=MinimumPricePolicy()), 5)[1:]) == {2.0}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.choose([math.nan, 0]), '"heat"'),
        (lambda p: p.choose([1, 2, 3]), r"2 values \(heat, promo\), not 3"),
        (lambda p: p.choose(), "2 values"),
        (lambda p: p.choose({"heat": 1, "prom": 0}), 'Did you mean "promo"'),
        (lambda p: p.choose([1, 0], low=9, high=8), "range is empty"),
        (lambda p: p.choose([1, 0], cost=math.inf), "cost"),
        (lambda p: p.choose([1, 0], current=7, count=-1), "count"),
        (lambda p: p.observe(math.nan, 3, [1, 0]), "price"),
        (lambda p: p.observe(5, math.inf, [1, 0]), "units"),
        (lambda p: p.observe(5, "many", [1, 0]), "units"),
        (lambda p: p.observe(5, 3, [1, 0], exposure=0), "exposure"),
        (lambda p: p.observe(5, 3, [1, 0], time=math.nan), "time"),
        (lambda p: p.observe([5, 6], [3, math.nan], [[1, 0], [1, 0]]), "units"),
        (lambda p: p.observe([5, 6], [3, 4, 5], [[1, 0], [1, 0]]), "equal lengths"),
    ],
)
def test_invalid_call_raises_and_leaves_the_state_unchanged(call, message):
    pricer = create_pricer()
    simulate_prices(pricer, 5)
    before = serialize_state(pricer)
    with pytest.raises(ValueError, match=message):
        call(pricer)
    assert serialize_state(pricer) == before


@pytest.mark.parametrize("heats", [20, [20, 21, 22]])
def test_policy_error_rolls_back_the_call(heats):
    class FailingPolicy:
        remaining_rounds = math.inf

        def choose(self, prices, posterior, normals):
            self.remaining_rounds -= 1
            return 7 + normals[0] if self.remaining_rounds > 0 else math.nan

    policy = FailingPolicy()
    failed, untouched = (
        create_pricer(policy=item, rules=MaxChange(0.5)) for item in (policy, FailingPolicy())
    )
    for pricer in (failed, untouched):
        simulate_prices(pricer, 5)
    policy.remaining_rounds = np.size(heats)
    with pytest.raises(ValueError, match="finite price"):
        failed.choose({"heat": heats, "promo": 0}, current=2.5)
    policy.remaining_rounds = math.inf
    assert simulate_prices(failed, 5).tolist() == simulate_prices(untouched, 5).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"low": 5, "high": 5}, "range is empty"),
        ({"high": math.inf}, "high"),
        ({"cost": 12}, "No price makes a profit"),
        ({"policy": "lint"}, 'Did you mean "lints"'),
        ({"demand": "linar"}, 'Did you mean "linear"'),
        ({"start": 20}, "start"),
        ({"covariates": ["mobile"], "interactions": ["mobil"]}, 'Did you mean "mobile"'),
        ({"horizon": 0}, "horizon"),
        ({"covariates": ["a", "a"]}, "named 2 times"),
    ],
)
def test_invalid_settings_raise(options, message):
    with pytest.raises(ValueError, match=message):
        Pricer(**{"low": 2, "high": 12} | options)


def test_update_persists_and_keeps_the_estimates(tmp_path):
    table, pricer = sample_history(2000), create_pricer(policy="greedy", start=4)
    pricer.observe(table.price, table.units, table)
    before = pricer.estimates()
    pricer.update(cost=5, low=6, high=14, rules=[Endings([0.75])])
    assert pricer.estimates() == before
    assert (pricer.low, pricer.high, pricer.cost) == (6, 14, 5)
    pricer.save(tmp_path / "state.json")
    for copy in (pricer, Pricer.load(tmp_path / "state.json")):
        assert copy.choose([20, 0]) == (100 / 8 + 5) / 2
    pricer.update(low=13)
    assert pricer.choose([20, 0]) == 13.75


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cost": 12}, "No price makes a profit"),
        ({"low": 13}, "range is empty"),
        ({"high": math.nan}, "high"),
        ({"cost": 2, "rules": [Floor(20)]}, "floor"),
        ({"low": 10}, "change"),
    ],
)
def test_invalid_update_changes_nothing(changes, message):
    pricer = create_pricer(start=6, rules=[MaxChange(0.1)])
    before = serialize_state(pricer)
    with pytest.raises(ValueError, match=f"(?i){message}"):
        pricer.update(**changes)
    assert serialize_state(pricer) == before


def test_assigning_a_setting_raises():
    with pytest.raises(AttributeError, match=r"update\(cost="):
        create_pricer().cost = 26


def test_price_below_cost_rises_as_fast_as_max_change_allows(caplog):
    pricer = Pricer(12, 40, cost=10, start=20, rules=[MaxChange(0.1)])
    pricer.observe(pricer.choose(), 100)
    pricer.update(cost=26)
    assert "below the cost" in caplog.text
    prices = pricer.choose(count=20)
    assert prices[:2] == pytest.approx([22, 24.2])
    assert prices[2:].min() >= 26
