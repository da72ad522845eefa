"""`pricing fit`: curves, verdicts, the backtest and the page."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import pricing
from pricing.estimation import backtest as backtest_module
from pricing.sales.synthetic import generate_history, generate_shop
from tests.support.histories import build_history_from_pairs, combine_series, generate_series

CURVES = {
    "constant-elasticity": lambda ratio: ratio**-2.0,
    "exponential": lambda ratio: np.exp(-2.0 * (ratio - 1)),
    "linear": lambda ratio: 1 - 2.0 * (ratio - 1),
}


def fit_one_series(history, **options):
    (row,) = pricing.fit(history, **options).itertuples()
    return row


def build_curve_sales(curve, product_count=8, period_count=60):
    """Products that sell 500 at a mean price of 10, where their elasticity is -2."""
    rng = np.random.default_rng(0)
    ratio = np.concatenate(
        [rng.permutation(np.linspace(0.6, 1.4, period_count)) for _ in range(product_count)]
    )
    units = rng.poisson(500 * CURVES[curve](ratio))
    names = np.repeat(np.arange(product_count), period_count)
    return pd.DataFrame({"product": names, "price": 10 * ratio, "units": units, "cost": 4.0})


@pytest.mark.parametrize("curve", CURVES)
def test_true_curve_is_selected_and_its_elasticity_recovered(curve):
    fit = pricing.fit(build_curve_sales(curve))
    assert fit.attrs["demand"] == curve
    assert fit["elasticity"].to_numpy() == pytest.approx(-2, abs=0.08)
    backtest = fit.attrs["backtest"]
    assert backtest["error"] < 0.2 * backtest["error_without_price"]
    assert backtest["coverage"] > 0.88


@pytest.mark.parametrize("curve", ["constant-elasticity", "linear"])
def test_sold_out_periods_do_not_bias_the_choice_of_curve(curve):
    history = build_curve_sales(curve).assign(stock=560)
    fit = pricing.fit(history.assign(units=history["units"].clip(upper=560)))
    assert fit.attrs["demand"] == curve
    assert fit["elasticity"].mean() == pytest.approx(-2, abs=0.1)


def test_long_series_matches_a_poisson_regression_among_unlike_peers():
    import statsmodels.api as sm

    rng = np.random.default_rng(1)
    price, heat = rng.uniform(2, 4, 2000), rng.normal(20, 5, 2000)
    units = rng.poisson(np.exp(1 - 0.8 * np.log(price) + 0.05 * heat))
    outlier = pd.DataFrame({"product": "a", "price": price, "units": units, "heat": heat})
    peers = [
        generate_series(f"b{n}", -3, seed=n, heat=20.0).drop(columns="date") for n in range(20)
    ]
    fit = pricing.fit(
        combine_series(outlier, *peers), covariates="heat", demand="constant-elasticity"
    ).iloc[0]
    glm = sm.GLM(units, sm.add_constant(np.c_[np.log(price), heat]), sm.families.Poisson()).fit()
    assert [fit.elasticity, fit.effect_of_heat] == pytest.approx(glm.params[1:], rel=0.03)
    expected_half_width = 1.96 * np.hypot(glm.bse[1], 0.4)
    assert fit.elasticity_high - fit.elasticity == pytest.approx(expected_half_width, rel=0.005)


def test_sold_out_series_matches_a_tobit_regression():
    rng = np.random.default_rng(2)
    log_price = rng.normal(0, 0.1, 1500)
    log_units = np.minimum(9 - 2 * log_price + rng.normal(0, 0.2, 1500), 8.9)

    def compute_loss(parameters):
        demand = stats.norm(parameters[0] + parameters[1] * log_price, parameters[2])
        return -np.where(log_units == 8.9, demand.logsf(8.9), demand.logpdf(log_units)).sum()

    slope = optimize.minimize(compute_loss, [9, -1, 0.3], method="Nelder-Mead").x[1]
    history = pd.DataFrame({"price": np.exp(log_price), "units": np.exp(log_units)})
    fit = fit_one_series(history.assign(sold_out=log_units == 8.9), demand="constant-elasticity")
    assert fit.elasticity == pytest.approx(slope, rel=0.03)


def test_large_catalogue_is_backtested_on_a_sample(monkeypatch):
    history = generate_history(90, 30)
    complete = pricing.fit(history).attrs["backtest"]
    monkeypatch.setattr(backtest_module, "MAX_ROWS", 900)
    sample = pricing.fit(history).attrs["backtest"]
    assert (complete["series"], sample["series"]) == (90, pytest.approx(30, abs=2))
    assert sample["error"] == pytest.approx(complete["error"], rel=0.25)


def test_orange_juice_promotions_are_steeper_than_regular_prices(real_data):
    fit = pricing.fit(real_data / "orange-juice.csv", where={"store": ["2", "5", "8", "9"]})
    assert fit["promo_elasticity"].mean() < fit["elasticity"].mean() < -1
    assert fit.attrs["tests_since"] is None


def test_short_and_never_repriced_series_borrow_their_products_elasticity():
    known = [
        generate_series(name, elasticity, seed=store, store=str(store))
        for name, elasticity in (("salt", -1.2), ("wine", -4.0))
        for store in range(6)
    ]
    fixed = generate_series("salt", store="fixed").assign(price=4.0, units=[7, 9] * 20)
    new = generate_series("wine", -4.0, store="new").tail(1)
    fit = pricing.fit(combine_series(*known, fixed, new)).set_index("store").loc[["fixed", "new"]]
    assert fit["elasticity"].tolist() == pytest.approx([-1.2, -4.0], abs=0.25)
    assert fit["evidence"].str.startswith("borrowed").all()


@pytest.mark.parametrize("demand", [None, *CURVES])
@pytest.mark.parametrize(
    "pairs",
    [[(10, 100), (10, 104), (12, 150), (12, 146)], [(5, 20), (5, 30)] * 9, [(5, 20)], [(5, 0)] * 3],
    ids=["rising", "never repriced", "one row", "never sold"],
)
def test_uninformative_data_are_reported(pairs, demand):
    fit = fit_one_series(build_history_from_pairs(*pairs), demand=demand)
    assert fit.evidence.startswith("cannot tell")
    assert -50 < fit.elasticity_low < fit.elasticity < fit.elasticity_high < 50


@pytest.mark.parametrize("demand", CURVES)
def test_zero_sales_steepen_the_slope(demand):
    with_zero = fit_one_series(build_history_from_pairs((1, 5), (2, 2), (3, 0)), demand=demand)
    with_two = fit_one_series(build_history_from_pairs((1, 5), (2, 2), (3, 2)), demand=demand)
    assert with_zero.rows == 3
    assert -10 < with_zero.elasticity < with_two.elasticity - 0.3


@pytest.mark.parametrize("demand", CURVES)
@pytest.mark.parametrize("columns", [{"stock": 50}, {"sold_out": ["yes"] * 3 + ["no"]}])
def test_sold_out_periods_steepen_the_slope(demand, columns):
    pairs = (8, 50), (9, 50), (10, 50), (11, 40)
    fit, naive = (
        fit_one_series(build_history_from_pairs(*pairs, **extra), demand=demand)
        for extra in (columns, {})
    )
    assert fit.sold_out_rows == 3
    assert fit.elasticity < 1.3 * naive.elasticity < 0


def test_categories_and_season_are_encoded_and_unnamed_columns_ignored():
    history = generate_series(count=156, sky=np.tile(["sun", "rain", "sun", "snow"], 39))
    winter = np.cos(2 * np.pi * np.arange(156) * 7 / 365.25)
    lift = history["sky"].map({"sun": 0, "rain": -0.2, "snow": -0.5}) + 0.4 * winter
    history["price"] *= np.exp(0.2 * winter)
    history["units"] *= np.exp(lift - 3 * 0.2 * winter)
    history["bags"] = history["units"] / 2
    fit = pricing.fit(history, covariates=["sky"]).iloc[0]
    effects = {"effect_of_sky=rain": -0.2, "effect_of_sky=snow": -0.5}
    assert fit.filter(like="effect").to_dict() == pytest.approx(effects, abs=0.02)
    assert fit.elasticity == pytest.approx(-3, abs=0.05)


def test_json_output_is_the_only_output(cli, tmp_path):
    generate_series("007").to_csv(tmp_path / "sales.csv", index=False)
    (row,) = json.loads(cli("fit", tmp_path / "sales.csv", "--json").out)["series"]
    assert (row["product"], row["store"], row["rows"]) == ("007", "", 40)
    assert row["elasticity_low"] < row["elasticity"] < row["elasticity_high"]


def test_the_page_draws_one_series_of_many_and_keeps_names_as_text(cli, browse, tmp_path):
    name = "</script><img src=x onerror=document.body.remove()>"
    rng = np.random.default_rng(0)
    many = generate_shop(2999, rng, units=5).simulate_history(8, rng)
    combine_series(many, generate_series(name, count=8, units=10**6)).to_csv(
        tmp_path / "sales.csv", index=False
    )
    assert cli("fit", tmp_path / "sales.csv", "--out", tmp_path).status == 0
    page = browse(tmp_path / "fit.html")
    assert '<h2 id="selected">&lt;/script&gt;&lt;img' in page
    assert "<img" not in page
    assert "1 to 12 of 3,000" in page
    assert len(re.findall("<tr [^>]*tabindex", page)) == 12
    curve = page.partition('id="curve"')[2].partition('id="search"')[0]
    assert curve.count('class="point"') == 8
    assert 'class="js-line"' in curve
    assert len(pd.read_csv(tmp_path / "fit.csv")) == 3000
