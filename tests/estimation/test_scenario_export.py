import tomllib

import numpy as np
import pandas as pd
import pytest

import pricing

DEMAND_CURVES = {
    "constant-elasticity": lambda ratio: ratio**-2.0,
    "exponential": lambda ratio: np.exp(-2.0 * (ratio - 1)),
    "linear": lambda ratio: 1 - 2.0 * (ratio - 1),
}


def build_sales(curve="constant-elasticity", product_count=1, week_count=200):
    """Return products that sell 500 at a mean price of 10, where their elasticity is -2."""
    rng, ratios = np.random.default_rng(0), np.linspace(0.6, 1.4, week_count)
    ratio = np.concatenate([rng.permutation(ratios) for _ in range(product_count)])
    columns = {
        "week": np.tile(np.arange(week_count), product_count),
        "product": np.repeat(np.arange(product_count), week_count),
        "price": 10 * ratio,
        "units": rng.poisson(500 * DEMAND_CURVES[curve](ratio)),
    }
    return pd.DataFrame(columns).assign(cost=4.0)


@pytest.mark.parametrize("curve", DEMAND_CURVES)
@pytest.mark.parametrize("product_count", [1, 4])
def test_a_scenario_holds_the_fitted_demand_without_tax(tmp_path, curve, product_count):
    path = tmp_path / "shop.toml"
    pricing.fit(build_sales(curve, product_count), demand=curve, scenario=path, tax=0.25)
    scenario, net_prices = tomllib.loads(path.read_text()), np.array([6.0, 8.0, 10.0])
    for product in scenario.get("products") or [scenario["price"] | scenario["demand"]]:
        feature = np.log(net_prices) if curve == "constant-elasticity" else net_prices
        response = product["intercept"] + product["slope"] * feature
        units = response if curve == "linear" else np.exp(response)
        assert units == pytest.approx(500 * DEMAND_CURVES[curve](net_prices / 8), rel=0.03)
        assert product["low"] <= product["start"] <= product["high"]
        assert product["cost"] == 4


def test_a_simulated_catalogue_earns_what_its_history_implies(tmp_path):
    rng, sales = np.random.default_rng(3), build_sales(product_count=4, week_count=80)
    heat_deviation = rng.normal(0, 3, len(sales))
    sales["heat"] = 20 + 5 * sales["product"] + heat_deviation
    sales["holiday"] = rng.random(len(sales)) < 0.25
    multiplier = np.exp(0.03 * heat_deviation + 0.4 * sales["holiday"])
    sales["units"] *= multiplier * np.where(sales["product"] == 3, (sales["price"] / 10) ** 4, 1)
    pricing.fit(sales, covariates="heat,holiday", scenario=tmp_path / "shop.toml")
    assert "1 whose sales do not fall" in (tmp_path / "shop.toml").read_text()
    (result,) = pricing.simulate(tmp_path / "shop.toml", ["greedy"], runs=3).summary.itertuples()
    # The best price is 8.
    expected = 3 * 80 * (8 - 4) * 500 * 0.8**-2 * multiplier.mean()
    assert result.profit + result.regret == pytest.approx(expected, rel=0.05)


def test_one_cheese_retailer_becomes_a_report(cli, real_data, tmp_path):
    scenario, where = tmp_path / "cheese.toml", "RETAILER=LOS ANGELES - LUCKY"
    options = ["--covariates", "DISP", "--where", where, "--margin", 0.3, "--scenario", scenario]
    assert cli("fit", real_data / "cheese.csv", *options).status == 0
    assert cli("simulate", scenario, "--policy", "greedy", "--out", tmp_path).status == 0
    assert "LOS ANGELES - LUCKY" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("omitted", [[], ["product"], ["week"]])
def test_a_minimal_history_becomes_a_retail_scenario(tmp_path, omitted):
    sales = build_sales(week_count=40).drop(columns=["cost", *omitted])
    pricing.fit(sales, scenario=tmp_path / "shop.toml", kind="retail", margin=0.3, tax=0.2)
    summary = pricing.simulate(tmp_path / "shop.toml", rounds=3, runs=1).summary.set_index("policy")
    price = sales["price"].iloc[-1]
    margin = (price - 0.7 * 10) / 1.2
    expected = 3 * margin * 500 * (price / 10) ** -2
    assert summary.loc["held", "profit"] == pytest.approx(expected, rel=0.5)


def test_a_failed_export_writes_nothing(cli, tmp_path):
    sales, scenario, rules = tmp_path / "fit.csv", tmp_path / "shop.toml", tmp_path / "rules.toml"
    table = build_sales(week_count=40).drop(columns=["cost", "week"])
    table.assign(units=10 * table["price"] ** 2, date=pd.date_range("2025", periods=40)).to_csv(
        sales
    )
    rules.write_text("[products.tea]\nfrozen = true\n")
    assert "--margin" in cli("fit", sales, "--scenario", scenario).err
    command = ["fit", sales, "--margin", 0.3, "--scenario"]
    assert "no series to simulate" in cli(*command, scenario).err
    assert "--period week" in cli(*command, scenario, "--kind", "retail").err
    assert "is not a scenario" in cli(*command, rules).err
    assert "--scenario" in cli("fit", sales, "--kind", "retail").err
    assert sorted(tmp_path.iterdir()) == [sales, rules]
    assert rules.read_text() == "[products.tea]\nfrozen = true\n"
