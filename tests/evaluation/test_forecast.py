import json

import numpy as np
import pandas as pd
import pytest

import pricing
from pricing.estimation.plans import read_plan
from pricing.evaluation.price_list import read_price_list
from pricing.sales import partitioned
from pricing.sales.options import ReadOptions
from pricing.sales.reading import read_history
from pricing.simulation.environments.retail.market import RetailMarket
from pricing.simulation.environments.retail.market_config import MarketConfig


@pytest.fixture(scope="module")
def market():
    config = MarketConfig(
        products=24,
        groups=6,
        units=3000,
        noise=0.03,
        price_changes_per_year=6,
        price_change_size=0.05,
        substitution=0.4,
        promotion_rate=0.15,
    )
    market = RetailMarket(config, 0, 1)
    market.discount[market.first_week] = 0
    return market


@pytest.fixture(scope="module")
def history():
    """Three products in three stores of two zones."""
    index = pd.MultiIndex.from_product(
        [range(4), ["007", "-50% tea", "Café"], ["Leeds", "York", "Bath"]],
        names=["week", "sku", "store"],
    )
    sales = index.to_frame(index=False).assign(price=2.0, units=10, cost=1.0)
    sales["promo"] = sales["week"] == 1
    sales["area"] = np.where(sales["store"] == "Bath", "south", "north")
    return read_history(sales.iloc[1:].query("sku != '007' or store != 'Leeds'"), READ_OPTIONS)


READ_OPTIONS = ReadOptions(zone="area")


def label_values(history, values):
    return pd.Series(values, history.catalogue.names).dropna().to_dict()


def test_new_prices_give_the_true_sales_including_substitution(market):
    prices = (market.start_prices * np.tile([1.12, 1, 1, 0.95], 6)).round(2)
    changes = pd.DataFrame({"product": market.assortment.product, "price": prices})
    table = pricing.forecast(market.history, prices=changes[prices != market.start_prices])
    expected = market.compute_outcome(prices[None])
    assert table["price"].tolist() == prices.tolist()
    for metric in ("units", "revenue", "profit"):
        truth = getattr(expected, metric)[0]
        # The export hides a change in regular price that is made during a promotion.
        assert np.quantile(np.abs(table[f"expected_{metric}"] / truth - 1), 0.9) < 0.04
        assert table.attrs["totals"][metric] == pytest.approx(truth.sum(), rel=0.015)
    assert table["median_units"].between(table["units_low"], table["units_high"]).all()


def test_a_promo_price_has_the_promotional_elasticity_and_the_planned_cost(market):
    promo_price = round(0.8 * market.start_prices[0], 2)
    plan = pd.DataFrame({"product": ["product 001"], "promo_price": promo_price, "cost": 0.5})
    table = pricing.forecast(market.history, plan=plan)
    promoted = RetailMarket(market.config, 0, 1)
    promoted.discount[market.first_week] = 0.2 * (np.arange(24) == 0)
    expected = promoted.compute_outcome(market.start_prices[None]).units[0]
    assert table["expected_units"].tolist() == pytest.approx(expected, rel=0.07)
    row = table.iloc[0]
    assert (row["price"], row["promo_price"]) == (market.start_prices[0], promo_price)
    assert row["expected_profit"] == pytest.approx(row["expected_units"] * (promo_price - 0.5))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_an_unedited_sheet_gives_its_own_figures(market, tmp_path, cli, suffix):
    sales, sheet = tmp_path / "sales.csv", tmp_path / f"prices.{suffix}"
    market.history.to_csv(sales, index=False)
    assert cli("recommend", sales, "--out", sheet).status == 0
    result = cli("forecast", sales, "--prices", sheet, "--json", "--out", tmp_path / f"f.{suffix}")
    table = pd.DataFrame(json.loads(result.out)["series"]).set_index("product")
    expected = pricing.recommend(sales).set_index("product").loc[table.index]
    for column in ("price", "expected_units", "units_high", "expected_profit"):
        assert table[column].tolist() == pytest.approx(expected[column].tolist(), rel=1e-6)
    assert cli("forecast", sales, "--prices", sheet, "--out", sheet).status == 1


def test_the_result_does_not_depend_on_partitions(market, monkeypatch):
    options = {
        "prices": pd.DataFrame({"product": ["product 002", "product 020"], "price": 9.0}),
        "plan": pd.DataFrame({"product": ["product 011"], "promo_price": 2.0, "promo": 1}),
        "rules": [pricing.Gap("product 002", "product 020", 1.1), pricing.MaxChange(0.05)],
    }
    expected = pricing.forecast(market.history, **options)
    monkeypatch.setattr(partitioned, "MAX_IN_MEMORY_ROWS", 100)
    monkeypatch.setattr(partitioned, "PARTITION_ROWS", 900)
    table = pricing.forecast(market.history, **options, jobs=1)
    pd.testing.assert_frame_equal(table, expected, rtol=1e-3)
    assert "product 020" in table["violations"][1]


def test_a_discontinued_series_sells_only_if_it_is_given_a_price(market):
    is_late = market.history["date"] > "2025-10-01"
    sales = market.history[~is_late | (market.history["product"] != "product 001")]
    sheet = pricing.recommend(sales)
    assert pricing.forecast(sales, prices=sheet)["expected_units"][0] == 0
    table = pricing.forecast(sales, prices=sheet[["product", "price"]])
    assert table["expected_units"][0] == pytest.approx(market.assortment.units[0], rel=0.4)


def test_broken_rules_and_extrapolation_are_reported(market, tmp_path, cli):
    market.history.to_csv(tmp_path / "sales.csv", index=False)
    (tmp_path / "rules.toml").write_text("max_change = 0.05")
    (tmp_path / "prices.csv").write_text("product,price\nproduct 003,99\n")
    files = {"prices": tmp_path / "prices.csv", "rules": tmp_path / "rules.toml"}
    table = pricing.forecast(tmp_path / "sales.csv", **files)
    assert table.loc[table["violations"] != "", "product"].tolist() == ["product 003"]
    assert "5%" in table["violations"].iloc[2]
    arguments = [part for name, path in files.items() for part in (f"--{name}", path)]
    output = cli("forecast", tmp_path / "sales.csv", *arguments).out
    assert "broken by 1 price" in output
    assert 'far outside those seen, where the forecast is a guess, first "product 003"' in output


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "product,store,price\n7,york,3\n'-50% tea,Bath,4",
            {"007 / York": 3, "-50% tea / Bath": 4},
        ),
        ("sku;store;price\n007;;3,50 €\n007;Bath;4,00 €", {"007 / Bath": 4, "007 / York": 3.5}),
        ("product,zone,price\nCAFÉ,north,3", {"Café / Leeds": 3, "Café / York": 3}),
        (
            "My prices\n\nproduct,store,price,new price\n007,Bath,2,3\n007,York,2,\n\nTotal,,4,3",
            {"007 / Bath": 3},
        ),
    ],
)
def test_price_lists_are_read_as_people_save_them(history, tmp_path, text, expected):
    (tmp_path / "prices.csv").write_text(text, encoding="utf-8")
    prices = read_price_list(tmp_path / "prices.csv", history, READ_OPTIONS).price
    assert label_values(history, prices) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("product,price\nCafe,3", 'row 2: product "Cafe" is not in the sales. Did you mean "Café"'),
        ("product,store,price\n007,Leeds,3", 'row 2: product "007" has no sales in store "Leeds"'),
        ("product,price\n007,3\n7,4", "rows 2 and 3 name the same series"),
        ("product,price\n007,3\n,4", "row 3: a price has no product"),
        ("product,price\n007,0", 'price "0" must be above 0'),
        ("product,price\n007,+5%", "is not an amount"),
        ("product,price\n007,yes", "is not an amount"),
        ("product,price\n", "has no prices"),
        ("product,amount\n007,3", 'needs a "price" column'),
        ("name,price\n007,3", 'needs a "product" column'),
        ("product,branch,price\n007,York,3", '"branch".*head it "store"'),
    ],
)
def test_an_invalid_price_list_names_the_cause(history, tmp_path, text, message):
    (tmp_path / "prices.csv").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=message):
        read_price_list(tmp_path / "prices.csv", history, READ_OPTIONS)


def test_later_plans_override_earlier_ones(history):
    table = pd.DataFrame(
        {"product": "007", "store": ["York", "Bath"], "promo price": 1.5, "promo": ["", "no"]}
    )
    plan = read_plan(history, ["cost=1.2", table.assign(cost=[0.9, None])], READ_OPTIONS)
    expected_costs = dict.fromkeys(history.catalogue.names, 1.2) | {"007 / York": 0.9}
    assert label_values(history, plan.cost) == expected_costs
    assert label_values(history, plan.period.promo_prices) == {"007 / York": 1.5, "007 / Bath": 1.5}
    assert label_values(history, plan.period.covariates["promo"]) == {"007 / Bath": 0}


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (pd.DataFrame({"product": ["milk"], "promo": 1}), '"milk" is not in the sales'),
        (pd.DataFrame({"name": ["007"], "promo": 1}), 'head it "product"'),
        (pd.DataFrame({"product": ["007"], "promo": 1, "promo_prize": 1}), '"promo_price"'),
        (pd.DataFrame({"product": ["007"], "promo": 1, "price": 1}), '"promo_price"'),
        ({"heat": 30}, '"heat", not a covariate'),
    ],
)
def test_an_invalid_plan_names_the_cause(history, plan, message):
    with pytest.raises(ValueError, match=message):
        read_plan(history, plan, READ_OPTIONS)
