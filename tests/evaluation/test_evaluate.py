import json

import numpy as np
import pandas as pd
import pytest

import pricing
from pricing.recommendation.holdout import select_holdout
from pricing.sales import partitioned
from pricing.sales.options import ReadOptions
from pricing.sales.reading import read_history
from pricing.simulation.environments.retail.closed_loop import run_closed_loop
from pricing.simulation.environments.retail.market import RetailMarket
from pricing.simulation.environments.retail.market_config import MarketConfig

OPTIONS = {"since": "2024-07-01", "holdout": 0.3}
HISTORY_WEEKS, PRICED_WEEKS = 26, 8


def build_market(seed=0, **keys):
    keys = {"products": 60, "groups": 30, "units": 2000, "noise": 0.03, "substitution": 0.4} | keys
    return RetailMarket(MarketConfig(history_weeks=HISTORY_WEEKS, **keys), seed, PRICED_WEEKS)


def run_experiment(market, factor=1.1):
    """Scale the prices outside the holdout by `factor`. Return the sales and the true lifts."""
    catalogue = read_history(market.history, ReadOptions()).catalogue
    is_holdout, held = select_holdout(catalogue, 0.3, 0), market.compute_held_prices()
    prices = np.where(is_holdout, held, (factor * held).round(2))
    sales = market.export_sales(prices, range(HISTORY_WEEKS, HISTORY_WEEKS + PRICED_WEEKS))
    new, old = market.compute_outcome(prices), market.compute_outcome(held)
    lifts = [
        getattr(new, metric)[:, ~is_holdout].sum() / getattr(old, metric)[:, ~is_holdout].sum() - 1
        for metric in ("profit", "revenue", "units")
    ]
    return pd.concat([market.history, sales], ignore_index=True), np.array(lifts)


@pytest.fixture(scope="module")
def experiment():
    return run_experiment(
        build_market(products=160, groups=80, price_change_size=0, price_bias=-0.2)
    )


def test_the_true_lifts_are_recovered_despite_a_common_shock(experiment):
    sales, expected = experiment
    sales = sales.assign(units=sales["units"] * np.where(sales["date"] >= OPTIONS["since"], 2, 1))
    table = pricing.evaluate(sales, **OPTIONS)
    assert table["metric"].tolist() == ["profit", "revenue", "units"]
    assert table["lift"].tolist() == pytest.approx(expected, abs=0.012)
    assert (table["lift_low"] < expected).all() and (expected < table["lift_high"]).all()
    assert table.attrs["verdict"].startswith("The new prices raised profit")
    assert (table.attrs["repriced_share"], table.attrs["held_share"]) == (1, 1)


@pytest.mark.parametrize("factor", [1.0, 0.93])
def test_intervals_cover_in_noisy_markets(factor):
    keys = {"drift": 0.03, "group_shock": 0.1, "inflation": 0.1, "units": 50, "noise": 0.2}
    covers = []
    for seed in range(25):
        market = build_market(seed, **keys, promotion_rate=0.1, promotion_column=False)
        sales, expected = run_experiment(market, factor)
        table = pricing.evaluate(sales, **OPTIONS)
        covers.append((table["lift_low"] <= expected) & (expected <= table["lift_high"]))
    assert np.mean(covers) >= 0.88
    assert table.attrs["verdict"].startswith("The holdout is too small to tell")


def test_recommend_and_evaluate_agree_on_the_holdout_and_on_followed_prices(tmp_path):
    market = RetailMarket(MarketConfig(products=40, groups=20, history_weeks=HISTORY_WEEKS), 0, 3)
    weeks = list(run_closed_loop(market, holdout=0.3))
    sheets, sales = [week.sheet for week in weeks], weeks[-1].history
    is_holdout = sheets[0]["is_holdout"].to_numpy()
    assert (weeks[-1].prices[:, is_holdout] == market.start_prices[is_holdout]).all()
    attrs = pricing.evaluate(sales, **OPTIONS, sheets=sheets[::-1]).attrs
    assert (attrs["holdout_series"], attrs["followed_share"]) == (is_holdout.sum(), 1)

    is_changed = sheets[0]["price"] != sheets[0]["current_price"]
    is_ignored = is_changed & (is_changed.cumsum() <= 10)
    ignored = sheets[0].assign(price=sheets[0]["price"] * np.where(is_ignored, 1.5, 1))
    attrs = pricing.evaluate(sales, **OPTIONS, sheets=ignored).attrs
    assert attrs["followed_share"] == pytest.approx(1 - 10 / is_changed.sum())


def test_the_result_does_not_depend_on_partitions(experiment, monkeypatch):
    sales = experiment[0]
    sheet = sales[sales["date"] == sales["date"].max()].iloc[::2]
    expected = pricing.evaluate(sales, **OPTIONS, sheets=sheet)
    monkeypatch.setattr(partitioned, "MAX_IN_MEMORY_ROWS", 100)
    monkeypatch.setattr(partitioned, "PARTITION_ROWS", 2000)
    table = pricing.evaluate(sales, **OPTIONS, sheets=sheet, jobs=1)
    pd.testing.assert_frame_equal(table, expected)
    assert table.attrs == expected.attrs


def test_missing_costs_and_new_series_are_noted(experiment):
    sales, expected = experiment
    new = sales[(sales["product"] == "product 001") & (sales["date"] >= OPTIONS["since"])]
    sales = pd.concat([sales, new.assign(product="new", units=10**5)]).drop(columns="cost")
    table = pricing.evaluate(sales, **OPTIONS)
    assert table["lift"].tolist() == pytest.approx([np.nan, *expected[1:]], abs=0.012, nan_ok=True)
    assert "1 series with no period before" in table.attrs["notes"][-2]
    assert "Profit needs costs" in table.attrs["notes"][-1]
    # A 10% rise at a margin of 25% raises the margin per unit by 40%.
    profit, _, units = pricing.evaluate(sales, **OPTIONS, margin=0.25)["lift"]
    assert 1 + profit == pytest.approx(1.4 * (1 + units), rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": "2024-01-01"}, "outside the history.*no period before"),
        ({"since": "2030-01-01"}, "outside the history.*from then on"),
        ({"since": "01/07/2024"}, "unambiguous date"),
        ({"since": 27}, "unambiguous date"),
        ({"seed": 5}, "holdout was not applied"),
        ({"holdout": 0.7}, "holdout was not applied"),
        ({"holdout": 0}, "share that recommend held out"),
        ({"group": ""}, "Too few blocks"),
    ],
)
def test_invalid_options_name_the_cause(experiment, options, message):
    with pytest.raises(ValueError, match=message):
        pricing.evaluate(experiment[0], **OPTIONS | options)


def test_one_override_in_a_small_holdout_is_a_note():
    market = build_market(products=12, groups=12, substitution=0)
    sales, _ = run_experiment(market, factor=1.0)
    catalogue = read_history(sales, ReadOptions()).catalogue
    product = catalogue.product[select_holdout(catalogue, 0.3, 0).argmax()]
    sales.loc[(sales["product"] == product) & (sales["date"] >= OPTIONS["since"]), "price"] += 1
    attrs = pricing.evaluate(sales, **OPTIONS).attrs
    assert attrs["held_share"] == pytest.approx(1 - 1 / attrs["holdout_series"])
    assert "were not held" in attrs["notes"][-1]


def test_ordinary_price_changes_are_not_taken_for_an_experiment():
    with pytest.raises(ValueError, match="holdout was not applied"):
        pricing.evaluate(build_market().history, since="2024-04-01", holdout=0.3)


def test_the_command_writes_json_tables_and_charts(experiment, tmp_path, cli, browse):
    experiment[0].to_csv(tmp_path / "sales.csv", index=False)
    arguments = ["evaluate", tmp_path / "sales.csv", "--since", "1 July 2024", "--holdout", 0.3]
    assert "raised profit" in cli(*arguments, "--out", tmp_path).out
    lifts = pd.DataFrame(json.loads(cli(*arguments, "--json").out)["lifts"])
    pd.testing.assert_frame_equal(lifts, pd.read_csv(tmp_path / "lift.csv"))
    assert browse(tmp_path / "evaluation.html").count('class="plot-container') == 6
    assert "--seed 5" in cli(*arguments, "--seed", 5).err
