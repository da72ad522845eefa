"""Joint prices under zones, families, sizes, competitor bands, targets and priorities."""

import numpy as np
import pandas as pd
import pytest

from pricing import Floor, Pricer, RuleClash, Target, recommend
from pricing.recommendation.violations import list_violations
from pricing.sales.synthetic_chain import generate_chain
from tests.support.categories import (
    fit_category,
    generate_solvable_category,
    price_category,
    simulate_history,
)
from tests.support.category_loop import build_rules, run_closed_loop

# With a slope of -3 and no nesting, the best price is 1.5 times the cost: 4.20 by default.
DEFAULTS = {"store": "x", "group": "g", "today": 4.0, "cost": 2.8, "slope": -3.0, "nesting": 0.0}


def fit_series(*rows):
    series = pd.DataFrame([{**DEFAULTS, "base_units": 5000.0, **row} for row in rows])
    history = simulate_history(
        series.assign(list_price=series["today"]), np.random.default_rng(0), 40
    )
    return fit_category(history)


def fit_products(*names, **columns):
    return fit_series(*({"product": name, **columns} for name in names))


def compute_index(result):
    return result.before.units @ result.prices / (result.before.units @ result.current)


@pytest.fixture(scope="module")
def pair():
    return fit_products("a", "b")


@pytest.fixture(scope="module")
def chain_history():
    rng = np.random.default_rng(0)
    return generate_chain(2, 6, rng).simulate_history(40, rng)


@pytest.mark.parametrize("seed", range(2000, 2018))
def test_prices_satisfy_every_rule_and_match_the_reference_optimum(seed):
    fit, reference, best_profit = generate_solvable_category(seed)
    prices = price_category(fit, reference.rules).prices
    assert reference.is_feasible(prices)
    assert reference.compute_profit(prices) >= 0.999 * best_profit
    for policy in (None, "lints"):
        assert reference.is_feasible(price_category(fit, reference.rules, policy=policy).prices)


def test_every_violation_is_gone_within_eight_weeks():
    rng = np.random.default_rng(1)
    chain = generate_chain(1, 12, rng)

    def sell(history, rows, week):
        prices = chain.series[["product", "store"]].merge(rows)["price"].to_numpy()
        return pd.concat([history, chain.simulate_sales(prices[None], 40 + week, rng)])

    rules = build_rules([("Sunny 1 l", "Own brand 1 l"), ("Valley 2 l", "Own brand 2 l")])
    counts = list(run_closed_loop(chain.simulate_history(40, rng), rules, sell, 8))
    assert counts[0] > 100
    assert counts[4:] == [0] * 5


def test_distant_stores_of_a_zone_move_toward_one_price():
    fit = fit_series(
        *({"product": "a", "store": s, "zone": "z", "today": p} for s, p in [("x", 3), ("y", 5)])
    )
    result = price_category(fit, None)
    assert result.prices.tolist() == [3.3, 4.5]
    assert result.statuses == ["flagged", "flagged"]
    assert result.reasons[0].startswith("Raised toward 4.")
    assert 'one price in zone "z"' in result.reasons[1]
    assert result.reasons[1].endswith("is left.")


def test_a_gap_beyond_one_step_closes_by_a_whole_step(pair):
    result = price_category(pair, {"gaps": [{"dearer": "a", "cheaper": "b", "ratio": 1.5}]})
    assert result.prices.tolist() == [4.4, 3.6]
    assert (
        result.reasons[1] == 'Cut toward the gap that keeps "a" at least 1.5 x "b": 18.5% is left.'
    )


def test_a_linear_rule_with_several_negative_weights_is_approached():
    rules = {"linear": [{"weights": ["a", "b", "c"], "at_least": 14}]}
    assert price_category(fit_products("a", "b", "c"), rules).prices.tolist() == [4.4] * 3


@pytest.mark.parametrize(("today", "expected"), [(1.49, 1.63), (1.63, 1.79), (1.96, 1.99)])
def test_a_price_crosses_a_gap_in_its_grid_in_several_steps(today, expected):
    fit = fit_series({"product": "a", "today": today, "cost": 1.0}, {"product": "b", "today": 1.49})
    rules = {"endings": [0.49, 0.99], "max_change": 0.1, "products": {"b": {"frozen": True}}}
    rules["gaps"] = [{"dearer": "a", "cheaper": "b", "ratio": 1.2}]
    assert price_category(fit, rules).prices[0] == expected


def test_a_floor_beyond_max_change_is_approached_and_is_no_conflict(pair):
    result = price_category(pair, {"max_change": 0.05, "products": {"a": {"min": 5}}})
    assert result.prices[0] == 4.2
    assert result.reasons[0].startswith("Raised toward 5.00 to meet the floor (min) of 5.00")


@pytest.mark.parametrize(
    "gaps",
    [
        [{"dearer": "a", "cheaper": "b", "ratio": 3}],
        [{"dearer": "a", "cheaper": "b", "amount": 0.1}, {"dearer": "b", "cheaper": "a"}],
    ],
)
def test_rules_that_no_prices_satisfy_hold_only_their_products(gaps):
    result = price_category(fit_products("a", "b", "c"), {"max": 6, "gaps": gaps})
    assert result.prices[:2].tolist() == [4, 4]
    assert result.prices[2] > 4.1
    assert result.reasons[0].startswith('Held. No legal price for "a" and "b". These rules clash')


@pytest.mark.parametrize("first", [0, 1])
def test_the_higher_priority_number_gives_way_as_little_as_it_can(pair, first):
    gaps = [
        {"dearer": "a", "cheaper": "b", "amount": 0.2, "priority": 2 - first},
        {"dearer": "b", "cheaper": "a", "amount": 0.3, "priority": 1 + first},
    ]
    result = price_category(pair, {"gaps": gaps})
    assert result.prices[0] - result.prices[1] == pytest.approx(0.2 if first else -0.3)
    assert "misses a soft rule" in "".join(result.reasons)


def test_a_soft_rule_gives_way_to_a_hard_target(pair):
    rules = {
        "linear": [{"weights": ["a", "b"], "at_least": 8.4, "priority": 1}],
        "targets": [{"metric": "price_index", "at_most": 0.98}],
    }
    assert compute_index(price_category(pair, rules)) == pytest.approx(0.98, abs=0.001)


def test_a_family_shares_the_price_that_is_best_for_its_sum():
    fit = fit_series(*({"product": n, "family": "f", "cost": c} for n, c in [("a", 2.6), ("b", 3)]))
    assert price_category(fit, None).prices.tolist() == pytest.approx([4.2, 4.2], abs=0.04)
    assert price_category(fit, {"products": {"a": {"frozen": True}}}).prices.tolist() == [4, 4]


def test_a_larger_pack_costs_less_per_unit_without_any_rules_file():
    rows = [{"size": 1, "cost": 2.4}, {"size": 2, "today": 8.0, "cost": 5.8}]
    fit = fit_series(*({"product": f"p{i}", "brand": "b", **row} for i, row in enumerate(rows)))
    small, large = price_category(fit, None).prices
    assert large == pytest.approx(2 * small)
    small, large = price_category(fit, {"size_discount": 0.05}).prices
    assert 1.89 * small < large <= 1.9 * small + 1e-9


def test_a_missing_competitor_price_leaves_the_series_without_the_band():
    fit = fit_series({"product": "a", "competitor": 3.7}, {"product": "b", "competitor": np.nan})
    result = price_category(fit, {"competitor_ratio": [0.95, 1.05]})
    assert result.prices[0] == 3.88
    assert result.prices[1] > 4.1
    assert "competitor's price of 3.70" in result.reasons[0]
    assert "no competitor price" in result.reasons[1]


def test_a_product_outranks_its_group_and_a_group_its_zone():
    rows = [("a", "g", "x"), ("a", "g", "y"), ("b", "g", "x"), ("c", "h", "x"), ("c", "h", "y")]
    fit = fit_series(*({"product": p, "group": g, "store": s, "zone": s} for p, g, s in rows))
    rules = {"max": 4.01, "groups": {"G": {"max": 4.03}}, "products": {"a": {"max": 4.04}}}
    rules["zones"] = {"x": {"max": 4.02, "products": {"a": {"max": 4.05}}}}
    assert price_category(fit, rules).prices.tolist() == [4.05, 4.04, 4.03, 4.02, 4.01]


def test_a_base_date_keeps_weekly_limits_from_compounding(pair):
    base = pair.design.regular_price[pair.history.sales.period == 30]
    bound = (4.05 / base.mean()).round(4)
    result = price_category(pair, [Target("price_index", at_most=bound, base_date=30)])
    assert result.before.units @ result.prices / (result.before.units @ base) == pytest.approx(
        bound, abs=0.002
    )


def test_an_unreachable_target_gives_a_nearest_value_that_can_be_reached(pair):
    with pytest.raises(RuleClash, match=r"at most 0.5 for price_index.* is 0.9000\."):
        price_category(pair, [Target("price_index", at_most=0.5)])
    assert price_category(pair, [Target("price_index", at_most=0.9)]).prices.tolist() == [3.6, 3.6]
    soft = price_category(pair, [Target("price_index", at_most=0.5, priority=1)])
    assert soft.prices.tolist() == [3.6, 3.6]


def test_a_margin_target_beyond_one_step_is_approached(pair):
    result = price_category(pair, [Target("margin_rate", at_least=0.42)])
    assert result.prices.tolist() == [4.4, 4.4]
    with pytest.raises(RuleClash, match=r"nearest value .* is 0.4400"):
        price_category(pair, {"max": 5, "targets": {"metric": "margin_rate", "at_least": 0.6}})


@pytest.mark.parametrize("options", [{"max_changes": 30}, {"min_change": 0.04}, {}])
def test_tests_and_limits_on_changes_keep_a_target(chain_history, options):
    rules = {"targets": [{"metric": "price_index", "at_least": 0.99, "at_most": 0.995}]}
    sheet = recommend(chain_history, rules=rules, **options)
    assert sheet.attrs["targets"][0]["is_met"]
    assert 0 < (sheet["change"] != 0).sum() <= options.get("max_changes", len(sheet))


def test_gains_add_up_and_reasons_give_the_true_direction(chain_history):
    options = {"zone": "zone", "family": "family", "tax": 0.1}
    sheet = recommend(chain_history, rules={"endings": [0.49, 0.99]}, **options)
    held = recommend(chain_history, max_changes=0, **options)
    total_gain = sheet["expected_profit"].sum() - held["expected_profit"].sum()
    assert sheet["expected_gain"].sum() == pytest.approx(total_gain, abs=0.05)
    verbs = sheet["reason"].str.extract(r"(\w+)")[0]
    directions = verbs.map({"Raised": 1, "Cut": -1, "Held": 0}).dropna()
    assert directions.eq(np.sign(sheet["change"])[directions.index]).all()
    assert (sheet["substitution_effect"] * sheet["change"] >= 0).all()


def test_a_rule_costs_what_a_run_without_it_gains():
    fit = fit_products("a", "b", "c")
    parts = {
        "gaps": [{"dearer": "a", "cheaper": "b", "ratio": 1.15}],
        "products": {"c": {"max": 3.8}},
    }
    result = price_category(fit, parts)
    costs = {entry.description[4:7]: entry.cost for entry in result.compute_rule_costs()}
    for name, kept in (("gap", "products"), ("cei", "gaps")):
        gain = (
            price_category(fit, {kept: parts[kept]}).after.profit.sum() - result.after.profit.sum()
        )
        assert costs[name] == pytest.approx(gain, rel=0.05)


def test_the_analyses_agree_with_the_demand_model():
    result = price_category(fit_products("a", "b", nesting=0.3, slope=-4.0), None)
    curves = result.compute_profit_curves(np.c_[result.prices, [3.5, 3.5]])
    moved = result.compute_outcome(np.array([3.5, result.prices[1]])).profit.sum()
    assert curves[0, 1] - curves[0, 0] == pytest.approx(moved - result.after.profit.sum())
    assert np.array(result.compute_legal_ranges()).tolist() == [[3.6, 3.6], [4.4, 4.4]]
    revenues, profits = result.compute_frontier()
    assert (np.diff(revenues) >= 0).all()
    assert (np.diff(profits) <= 0).all()
    assert revenues[-1] == pytest.approx(result.compute_outcome(np.full(2, 3.6)).revenue.sum())


def test_violations_of_given_prices_are_listed(pair):
    result = price_category(pair, None)
    rules = {"endings": 0.99, "max_change": 0.1, "gaps": {"dearer": "a", "cheaper": "b"}}
    texts = list_violations(pair, rules, np.array([3.99, 4.5]), result.current, result.costs)
    gap = 'the gap that keeps "a" at least "b", by 11.3%'
    assert texts == [gap, f"the maximum change of 10% from 4.00, by 2.2%; {gap}; the ending .99"]


def test_a_large_basket_with_gaps_and_endings_gives_the_same_sheet_twice():
    rng = np.random.default_rng(0)
    history = generate_chain(30, 1, rng).simulate_history(30, rng)
    names = history["product"].unique().tolist()
    rules = build_rules(zip(names[3::10], names[8::10], strict=True))
    rules["baskets"] = [{"weights": names, "max_rise": -0.01}]
    first, second = (
        recommend(rows, rules=rules, brand="brand", size="size")
        for rows in (history, history.sample(frac=1, random_state=0))
    )
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    assert first["price"].sum() <= 0.99 * first["current_price"].sum() + 1e-9


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"zones": {"citty": {"min": 1}}}, 'no zone called "citty".*Did you mean "city"'),
        ({"groups": {"milk": {"min": 1}}}, 'no group called "milk"'),
        ({"targets": {"metric": "revenu", "at_least": 1}}, 'Did you mean "revenue"'),
        ({"targets": {"metric": "units"}}, "needs at_least"),
        ({"targets": {"metric": "price_index", "at_most": 102}}, "write 1.02"),
        ({"targets": {"metric": "units", "at_most": 1, "base_date": "2001-01-01"}}, "outside"),
        ({"targets": {"metric": "units", "at_most": 1, "base_date": "5/1/24"}}, "such as"),
        ({"competitor_ratio": 1.05}, "a lower and an upper ratio"),
        ({"competitor_ratio": [95, 105]}, "write 0.95"),
        ({"competitor_ratio": [0.9, 1.1]}, "`competitor`"),
        ({"size_discount": 0.02}, "`brand`"),
        ({"gaps": {"dearer": "a", "cheaper": "b", "priority": "high"}}, "priority"),
    ],
)
def test_bad_rules_name_the_cause(chain_history, rules, message):
    with pytest.raises(ValueError, match=message):
        recommend(chain_history, rules=rules, zone="zone")


def test_a_size_that_is_not_a_number_is_refused(chain_history):
    history = chain_history.astype({"size": object})
    history.loc[7, "size"] = "large"
    with pytest.raises(ValueError, match="large"):
        recommend(history, brand="brand", size="size")


@pytest.mark.parametrize("rule", [Floor(1, zone="north"), Target("units", 1)], ids=str)
def test_a_pricer_refuses_the_rules_that_need_a_sales_file(rule):
    with pytest.raises(ValueError, match="for recommend"):
        Pricer(1, 9, rules=[rule])


def test_a_held_out_price_that_breaks_a_rule_is_held_and_flagged(chain_history):
    sheet = recommend(chain_history, holdout=0.5, rules={"max": 6})
    held = sheet[sheet["is_holdout"]]
    assert held["price"].equals(held["current_price"])
    assert (held["status"] == "flagged").equals(held["price"] > 6)
    assert held["reason"][held["price"] > 6].str.contains("breaks the ceiling").sum() > 0
