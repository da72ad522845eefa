"""One contract for a catalogue in memory, in SQLite and in PostgreSQL."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from pricing import Catalogue, Endings, Floor, Gap, Ladder, MaxChange, Pricer, RuleClash

SETTINGS = {"demand": "logit", "attribution_window": 100, "seed": 0}
TEA = {"low": 2, "high": 6, "cost": 1, "start": 3.5}


@pytest.fixture
def create_shop(any_url, open_catalogue):
    def create(**settings):
        catalogue = open_catalogue(any_url, **SETTINGS | settings)
        catalogue.add("tea", **TEA)
        return catalogue

    return create


def sell_rounds(catalogue, round_count, first_round=0, names=("tea",) * 100):
    """Sell to visitors whose best price for tea is about 4.6, and learn after each round."""
    rng = np.random.default_rng(first_round)
    for index in range(first_round, first_round + round_count):
        shown = catalogue.decide(names, time=1000.0 * index)
        is_sale = rng.random(len(shown)) < 1 / (1 + np.exp(0.6 * shown["price"] - 2.9))
        catalogue.observe(shown["id"][is_sale], 1)
        catalogue.learn(time=1000.0 * index + 100)


def test_decision_is_learned_once_when_its_window_closes(create_shop):
    catalogue = create_shop(covariates=["device"])
    bought = catalogue.decide("tea", {"device": "ios"}, time=0.0)
    ignored = catalogue.decide("tea", {"device": "web"}, time=datetime.fromtimestamp(50, UTC))
    catalogue.observe(bought.id, units=1)
    assert catalogue.decisions()["units"].isna().tolist() == [False, True]
    assert [catalogue.learn(time=time) for time in (99, 100, 100, 150, 999)] == [0, 1, 0, 1, 0]
    columns = ["id", "time", "product", "price", "propensity", "units", "device"]
    assert catalogue.decisions()[columns].to_numpy().tolist() == [
        [bought.id, 0, "tea", bought.price, bought.propensity, 1, "ios"],
        [ignored.id, 50, "tea", ignored.price, ignored.propensity, 0, "web"],
    ]
    assert catalogue.estimates()[["observations", "units"]].to_numpy().tolist() == [[2, 1]]


def test_every_store_gives_the_same_prices_and_estimates(create_shop):
    catalogue, reference = create_shop(), Catalogue(**SETTINGS)
    reference.add("tea", **TEA)
    for instance in (catalogue, reference):
        instance.add("coffee", **TEA)
        sell_rounds(instance, 12, names=["tea", "coffee"] * 60)
    pd.testing.assert_frame_equal(catalogue.decisions(), reference.decisions())
    pd.testing.assert_frame_equal(catalogue.estimates(), reference.estimates())


def test_model_equals_a_pricer_given_the_log_in_time_order(create_shop):
    catalogue = create_shop()
    sell_rounds(catalogue, 15)
    log, pricer = catalogue.decisions(), Pricer(**TEA, demand="logit")
    pricer.choose()
    pricer.observe(log["price"], log["units"], time=log["time"])
    [row] = catalogue.estimates().itertuples()
    actual = row.elasticity, row.elasticity_low, row.elasticity_high
    assert actual == pytest.approx(pricer.estimates().elasticity, rel=1e-6)


@pytest.mark.parametrize("demand", ["linear", "exponential", "constant-elasticity", "logit"])
@pytest.mark.parametrize("start", [None, 15])
def test_new_product_has_the_prior_of_a_pricer(demand, start):
    catalogue, pricer = (
        Catalogue(demand=demand),
        Pricer(12, 32, cost=10, start=start, demand=demand),
    )
    catalogue.add("tea", 12, 32, cost=10, start=start)
    pricer.choose()
    pricer.observe(catalogue.decide("tea", time=0).price, 3, exposure=50, time=0)
    catalogue.observe(catalogue.decisions()["id"], 3, exposure=50)
    catalogue.learn()
    assert catalogue.estimates()["elasticity"].item() == pytest.approx(
        pricer.estimates().elasticity.value
    )


def test_retried_calls_change_nothing(create_shop):
    catalogue = create_shop()

    def run_calls():
        catalogue.add("coffee", 3, 9)
        catalogue.update("coffee", cost=1.5, group="drinks")
        catalogue.add("tea", **TEA)
        single = catalogue.decide("tea", time=0, key="request 1")
        batch = catalogue.decide(["tea", "coffee", "tea"], time=0, key="request 2")
        catalogue.observe(single, 1)
        catalogue.observe(batch["id"], [0, 1, 0])
        catalogue.learn(time=100)
        return (
            single,
            batch.to_csv(),
            catalogue.decisions().to_csv(),
            catalogue.estimates().to_csv(),
        )

    assert run_calls() == run_calls()
    assert len(catalogue.decisions()) == 4 and catalogue.estimates()["cost"].tolist() == [1, 1.5]


def test_late_report_gives_the_same_model_as_a_timely_one(create_shop):
    late, timely = create_shop(), Catalogue(**SETTINGS)
    timely.add("tea", **TEA)
    ids = late.decide(["tea"] * 200, time=0)["id"]
    late.observe(ids[:100:4], 1)
    late.learn(time=100)
    late.observe(ids[100::4], 1)
    assert late.estimates()["units"].item() == 25
    assert late.learn(time=100) == 0
    timely.observe(timely.decide(["tea"] * 200, time=0)["id"][::4], 1)
    timely.learn(time=100)
    pd.testing.assert_frame_equal(late.estimates(), timely.estimates())


def test_totals_only_grow_unless_replaced(create_shop):
    catalogue = create_shop()
    decision = catalogue.decide("tea", time=0)
    catalogue.observe(decision.id, 2, exposure=10)
    catalogue.observe(decision.id, 9, exposure=500)
    with pytest.raises(ValueError, match=r"already has units=9 and exposure=500.*replace=True"):
        catalogue.observe(decision.id, 2, exposure=10)
    catalogue.observe(decision.id, 8, exposure=500, replace=True)
    assert catalogue.decisions()[["units", "exposure"]].to_numpy().tolist() == [[8, 500]]


def test_products_are_updated_retired_and_restored_while_live(create_shop):
    catalogue = create_shop()
    sell_rounds(catalogue, 2)
    catalogue.update("tea", low=5, high=7, cost=4)
    pending = catalogue.decide("tea", time=5000)
    assert 5 <= pending.price <= 7
    catalogue.retire("tea")
    catalogue.retire("tea")
    with pytest.raises(ValueError, match='"tea" is retired'):
        catalogue.decide("tea")
    catalogue.observe(pending.id, 1)
    assert catalogue.learn(time=6000) == 1
    assert "tea" not in catalogue and not catalogue.estimates()["is_active"].item()
    catalogue.add("tea", **TEA)
    assert "tea" in catalogue and "cake" not in catalogue
    assert catalogue.estimates()[["observations", "high"]].to_numpy().tolist() == [[201, 6]]
    assert catalogue.decisions()["cost"].tolist() == [1] * 200 + [4]


def test_change_limit_holds_per_period_not_per_call(create_shop):
    catalogue = create_shop(rules=[MaxChange(0.03)], period=5000)
    sell_rounds(catalogue, 25)
    log, reference = catalogue.decisions(), 3.5
    for _, prices in log.groupby(log["time"] // 5000)["price"]:
        assert (prices / reference - 1).abs().max() == pytest.approx(0.03)
        reference = prices.iloc[-1]
    assert (log["price"] / 3.5 - 1).abs().max() > 0.05
    catalogue.update("tea", low=5.5)
    assert catalogue.decide("tea", time=24_500).price == 5.5


def test_configure_keeps_what_was_learned(create_shop):
    catalogue = create_shop()
    sell_rounds(catalogue, 3)
    before = catalogue.estimates()
    catalogue.configure(rules=[Ladder([3, 4, 5])], exploration=1, attribution_window=0)
    pd.testing.assert_frame_equal(catalogue.estimates(), before)
    shown = catalogue.decide(["tea"] * 50, time=9000)
    assert set(shown["price"]) == {3, 4, 5} and set(shown["propensity"]) == {1 / 3}
    assert catalogue.learn(time=9000) == 50


def test_new_category_keeps_what_was_learned(create_shop):
    catalogue = create_shop(covariates=["device", "basket"], interactions=["device"])
    for index, device in enumerate(["ios", "web", "o'tv; --"]):
        covariates = {"device": device, "basket": np.arange(40.0)}
        catalogue.observe(catalogue.decide(["tea"] * 40, covariates, time=index)["id"][::3], 1)
        catalogue.learn(time=200)
    assert catalogue.estimates()[["observations", "units"]].to_numpy().tolist() == [[120, 42]]
    log = catalogue.decisions(since=2)
    assert set(log["device"]) == {"o'tv; --"} and log["basket"].tolist() == list(range(40))
    with pytest.raises(ValueError, match='"basket" must be a number'):
        catalogue.decide("tea", {"device": "ios", "basket": "large"})


def test_standard_library_types_are_accepted_and_assignment_is_not():
    catalogue, key = Catalogue(attribution_window=timedelta(hours=1)), UUID(int=1)
    catalogue.add("tea", **TEA)
    decision = catalogue.decide("tea", time=date(2026, 1, 5), visitor=key, key=key)
    assert catalogue.decide("tea", key=str(key)) == decision
    times = datetime(2026, 1, 5, 0, 59), pd.Timestamp("2026-01-05 01:00")
    assert [catalogue.learn(time) for time in times] == [0, 1]
    with pytest.raises(AttributeError, match="configure"):
        catalogue.holdout = 0.5
    with pytest.raises(TypeError, match="in each process"):
        pickle.dumps(catalogue)
    assert repr(catalogue) == "<Catalogue: 1 products, linear demand>"


def test_threads_share_one_catalogue(create_shop):
    catalogue = create_shop()

    def sell_once(index):
        catalogue.observe(catalogue.decide("tea", time=index).id, index % 2)
        catalogue.learn(time=index + 100)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(sell_once, range(60)))
    assert catalogue.estimates()[["observations", "units"]].to_numpy().tolist() == [[60, 30]]


def test_invalid_input_raises_and_changes_nothing(create_shop):
    catalogue = create_shop(covariates=["basket"])
    known = catalogue.decide("tea", [1.0], time=0, key="used").id
    table = pd.DataFrame({"product": ["a", "b"], "low": [1, 5], "high": [2, 4]})
    invalid_calls = [
        (lambda: catalogue.observe(known, 2), "exposure"),
        (lambda: catalogue.observe(known, 11, exposure=10), "exposure"),
        (lambda: catalogue.observe(known, -1), "at least 0"),
        (lambda: catalogue.observe(known, math.nan), "finite"),
        (lambda: catalogue.observe([known, 10**9], 1), "no decision 1000000000"),
        (lambda: catalogue.observe([known, known], [0, 1]), "different outcomes"),
        (lambda: catalogue.observe([known], [0, 1]), "one for each of 1 ids"),
        (lambda: catalogue.observe("tea", 1), "`decision` must"),
        (lambda: catalogue.observe(None, 1), "`decision` must"),
        (lambda: catalogue.observe(1.5, 1), "whole number"),
        (lambda: catalogue.decide("tee", [1]), 'not in the catalogue. Did you mean "tea"'),
        (lambda: catalogue.decide(["tea", None], [1]), "`product` must be"),
        (lambda: catalogue.decide("tea"), "needs 1 value"),
        (lambda: catalogue.decide("tea", [math.inf]), "finite"),
        (lambda: catalogue.decide("tea", [[1], [2]]), "one for each of 1 products"),
        (lambda: catalogue.decide("tea", [1], time=1.8e12), "in seconds"),
        (lambda: catalogue.decide("tea", [1], time=pd.NaT), "time must be a number"),
        (lambda: catalogue.decide("tea", [1], key="a\0b"), "`key` must be"),
        (lambda: catalogue.decide(["tea", "tea"], [1], key="used"), "other products"),
        (lambda: catalogue.add("tea", 2, 7), "already exists, with high=6"),
        (lambda: catalogue.add("cake", 2), '"cake": both low and high are required'),
        (lambda: catalogue.add("cake", 2, 6, cost=6), "above both low and cost"),
        (lambda: catalogue.add("cake", 2, 6, start=9), "start must be between 2 and 6"),
        (lambda: catalogue.add("cake", 2, 6, rules=[Floor(7)]), '"cake"'),
        (lambda: catalogue.add("cake", 2, 6, rules=[Ladder([20, 30])]), '"cake"'),
        (lambda: catalogue.add(["a", "a"], 2, 6), "more than once"),
        (lambda: catalogue.add(table), '"b": The price range is empty'),
        (lambda: catalogue.add(table.assign(**{"Unit costs": 1})), 'Rename.* to "cost"'),
        (lambda: catalogue.add(table.assign(low=["1", "1,5"])), '"b": low must be a number'),
        (lambda: catalogue.add(table[["low", "high"]]), 'a column "product"'),
        (lambda: catalogue.update("cake", cost=1), "not in the catalogue"),
        (lambda: catalogue.update("tea", cost=7), "above both low and cost"),
        (lambda: catalogue.retire(["tea", "cake"]), "not in the catalogue"),
        (lambda: catalogue.configure(exploration=0.1), "no price grid"),
        (lambda: catalogue.configure(holdout=10), "between 0 and 1"),
        (lambda: catalogue.configure(rules=[Gap("a", "b", 1)]), "needs an assortment"),
        (lambda: catalogue.evaluate(), "made with a holdout"),
    ]
    before = catalogue.decisions().to_csv(), catalogue.estimates().to_csv()
    for invalid_call, message in invalid_calls:
        with pytest.raises(ValueError, match=message):
            invalid_call()
    assert (catalogue.decisions().to_csv(), catalogue.estimates().to_csv()) == before


def test_table_of_products_with_gaps_integer_names_and_own_rules(create_shop):
    catalogue = create_shop(rules=[Endings([0.49, 0.99]), Floor(5, product="17")])
    table = pd.DataFrame(
        {
            "low": 2,
            "high": 6,
            "cost": [1, None],
            "group": [3, None],
            "rules": [None, Ladder([2.99])],
        },
        index=[17, 18],
    )
    catalogue.add(table.assign(colour="red"))
    catalogue.update(pd.DataFrame({"product": [17, 18], "cost": [None, 0.5]}))
    estimates = catalogue.estimates().set_index("product").loc[["17", "18"]]
    assert estimates[["group", "cost"]].to_numpy().tolist() == [["3", 1], ["", 0.5]]
    assert catalogue.decide(17).price in (5.49, 5.99)
    assert catalogue.decide("18").price == 2.99
    assert catalogue.decide([]).empty and catalogue.decisions("tea").empty
    with pytest.raises(RuleClash):
        catalogue.update(17, high=4)


def test_most_specific_rule_applies_and_follows_a_change_of_group(create_shop):
    rules = {"ladder": [3], "groups": {"hot": {"ladder": [4]}}, "products": {"b": {"ladder": [5]}}}
    catalogue = create_shop(rules=rules)
    catalogue.add(["a", "b"], 2, 6, group="hot")
    catalogue.add(["c", "d"], 2, 6, group="hot", rules=Ladder([6]))
    assert catalogue.decide(["tea", *"abcd"])["price"].tolist() == [3, 4, 5, 6, 6]
    catalogue.update("tea", group="hot")
    catalogue.update("d", rules=[])
    assert catalogue.decide(["tea", "d"])["price"].tolist() == [4, 4]
    with pytest.raises(ValueError, match="cannot apply"):
        catalogue.configure(rules=Floor(3, zone="north", product="absent"))
