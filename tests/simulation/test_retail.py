import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import pricing
from pricing.simulation.environments.retail.market import RetailMarket
from pricing.simulation.environments.retail.market_config import MarketConfig
from pricing.simulation.environments.retail.oracle import compute_oracle_prices

DEMAND_FORMS = ["constant-elasticity", "exponential", "linear", "logit"]


def build_market(week_count=12, seed=0, **keys):
    return RetailMarket(MarketConfig(**{"products": 6, "groups": 2, **keys}), seed, week_count)


def build_scenario(**keys):
    market = {"products": 24, "groups": 6, "history_weeks": 60, "units": 300, "noise": 0.08}
    return {"kind": "retail", "rounds": 5, "runs": 1, "market": market} | keys


@pytest.mark.parametrize("demand", DEMAND_FORMS)
def test_the_oracle_matches_a_general_optimizer(demand):
    market = build_market(demand=demand, substitution=0.4)

    def compute_loss(prices):
        return -market.compute_outcome(prices[None]).profit.sum()

    expected = minimize(compute_loss, market.start_prices, method="Nelder-Mead", tol=1e-6)
    expected = minimize(compute_loss, expected.x)
    path = np.vstack([market.start_prices, compute_oracle_prices(market)])
    assert compute_loss(path[-1]) == pytest.approx(expected.fun, rel=1e-4)
    assert np.abs(path[1:] / path[:-1] - 1).max() <= 0.1 + 1e-9


@pytest.mark.parametrize("demand", DEMAND_FORMS)
def test_list_prices_are_optimal_without_a_price_error(demand):
    market = build_market(demand=demand, substitution=0.3, price_error=0, promotion_rate=0.15)
    assert compute_oracle_prices(market)[-1] == pytest.approx(market.assortment.list_price, 0.01)


def test_true_elasticities_match_a_finite_difference_of_sales():
    market = build_market(demand="logit", substitution=0.5, stores=2, inflation=0.1, drift=0.05)
    prices = market.start_prices
    units = market.compute_outcome(prices[None]).units[0]
    raised = prices * (1 + 1e-5 * np.eye(len(prices)))
    new_units = np.array([market.compute_outcome(row[None]).units[0] for row in raised])
    elasticities = market.compute_elasticities(prices, market.first_week)
    assert elasticities == pytest.approx(np.log(new_units.diagonal() / units) / 1e-5, rel=1e-3)
    other_nest = market.assortment.nest != market.assortment.nest[0]
    assert new_units[0, other_nest] == pytest.approx(units[other_nest])


def test_a_regression_on_the_export_recovers_the_promotion_effects():
    market = build_market(
        products=1, units=5000, noise=0.01, promotion_rate=0.3, price_change_size=0
    )
    sales, assortment = market.history, market.assortment
    discount = np.log(sales["price"] / assortment.list_price[0])
    columns = np.column_stack([np.ones(len(sales)), discount, discount.shift(fill_value=0)])
    _, slope, dip = np.linalg.lstsq(columns, np.log(sales["units"]))[0]
    assert (slope, dip) == pytest.approx((2 * assortment.elasticity[0], 1), abs=0.06)
    assert sales["promo"].tolist() == (discount < 0).tolist()


def test_a_price_rise_costs_extra_until_the_reference_price_adapts():
    plain, habitual = (
        build_market(40, price_change_size=0, reference_effect=effect, loss_aversion=2)
        for effect in (0, 0.5)
    )
    prices = 1.1 * plain.compute_held_prices()
    ratio = habitual.compute_outcome(prices).units / plain.compute_outcome(prices).units
    assert ratio[0] == pytest.approx(1 / 1.1)
    assert ratio[-1] == pytest.approx(1, abs=1e-4)


def test_left_digit_bias_drops_demand_at_a_round_price():
    market = build_market(left_digit_bias=0.3)
    whole = np.ceil(market.start_prices)[None]
    below, at = (market.compute_outcome(whole - cents).units[0] for cents in (1e-9, 0))
    expected = ((whole[0] + 0.15) / (whole[0] - 0.15)) ** market.assortment.elasticity
    assert at / below == pytest.approx(expected)


def test_held_prices_keep_their_units_under_inflation():
    market = build_market(52, inflation=0.2)
    held = market.compute_outcome(market.compute_held_prices())
    assert held.regular_prices[-1] == pytest.approx(1.2 * market.start_prices, abs=0.005)
    assert held.units[-1] == pytest.approx(held.units[0], rel=0.01)


def test_the_weekly_job_earns_between_held_prices_and_the_oracle(tmp_path, browse):
    results = pricing.simulate(build_scenario(), jobs=1)
    summary = results.summary.set_index("policy")
    assert summary.loc[["held", "oracle"], "captured"].tolist() == pytest.approx([0, 1])
    assert 0.4 < summary.loc["look-ahead", "captured"] < 1
    profit = results.trace.groupby("policy")["expected_profit"].sum()
    assert profit[summary.index].tolist() == pytest.approx(summary["profit"].tolist())
    assert "Where prices ended" in browse(pricing.write_report(results, tmp_path))


def test_rules_and_options_reach_the_weekly_job():
    policies = [{"name": "greedy", "max_changes": 3, "export_weeks": 30}]
    scenario = build_scenario(rounds=3, rules={"max_change": 0.02}, policies=policies)
    trace = pricing.simulate(scenario, jobs=1).trace
    changes = trace.pivot(index="round", columns="product", values="price").pct_change().iloc[1:]
    assert (changes != 0).sum(axis=1).tolist() == [3, 3]
    assert changes.abs().max().max() <= 0.02 + 1e-9


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"market": {"promotion_rat": 0.1}}, 'Did you mean "promotion_rate"'),
        ({"market": {"promotion_depth": [0.3, 0.1]}}, "smallest, largest"),
        ({"market": {"products": 50_000, "stores": 2}}, "at most 50,000"),
        ({"policies": ["hold"]}, 'baselines are "held" and "oracle"'),
        ({"policies": [{"name": "greedy", "holdout": 20}]}, "holdout"),
        ({"history": "sales.parquet"}, r"needs the \[\[products\]\]"),
    ],
)
def test_an_invalid_scenario_names_the_cause(keys, message):
    with pytest.raises(ValueError, match=message):
        pricing.simulate(build_scenario(**keys), jobs=1)


def test_a_fitted_retail_scenario_reproduces_the_market(tmp_path, cli):
    keys = {"products": 40, "groups": 8, "units": 400, "noise": 0.1, "price_change_size": 0.08}
    market = build_market(4, **keys, substitution=0.4, promotion_rate=0.15)
    market.history.to_csv(tmp_path / "sales.csv", index=False)
    path = tmp_path / "shop.toml"
    assert cli("fit", tmp_path / "sales.csv", "--scenario", path, "--kind", "retail").status == 0
    scenario = tomllib.loads(path.read_text())
    assert scenario["market"]["substitution"] == pytest.approx(0.4, abs=0.1)
    recent_rate = market.history["promo"].tail(40 * 52).mean()
    assert scenario["market"]["promotion_rate"] == pytest.approx(recent_rate, abs=0.02)
    products, truth = pd.DataFrame(scenario["products"]), market.assortment
    # A series that ends in a promotion may hide a change in its regular price.
    is_visible = market.discount[market.first_week - 1] == 0
    assert products["price"][is_visible].tolist() == market.start_prices[is_visible].tolist()
    assert np.median(np.abs(products["elasticity"] - truth.elasticity)) < 0.4
    assert np.median(np.abs(products["promo_elasticity"] - truth.promo_elasticity)) < 0.8
    summary = pricing.simulate(path, rounds=4, runs=1, jobs=1).summary.set_index("policy")
    true_profit = market.compute_outcome(market.compute_held_prices()).profit.sum()
    assert summary.loc["held", "profit"] == pytest.approx(true_profit, rel=0.1)

    (tmp_path / scenario["history"]).unlink()
    assert "Keep the two files together" in cli("simulate", path).err
