import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pricing import Pricer, simulate
from pricing.simulation.environments.product.demand import sample_binomial, sample_poisson
from pricing.simulation.shipped import get_shipped_path

MARKET = {
    "rounds": 60,
    "runs": 4,
    "price": {"low": 2, "high": 12, "cost": 1},
    "demand": {"intercept": 100, "slope": -8, "noise": 10},
    "covariates": [{"name": "heat", "effect": 12}],
}


class FixedPrice:
    def choose(self, prices, posterior, normals):
        return 5.0


@pytest.mark.parametrize("policy", ["look-ahead", "greedy", "lints", "oful", "sieved"])
def test_the_simulator_and_a_pricer_agree_price_for_price(policy):
    trace = simulate("price-range", [policy], rounds=1500, runs=1, seed=7).trace
    names = ["x1", "x2", "x3", "x4", "x5"]
    pricer = Pricer(2, 12, names, horizon=1500, seed=7, policy=policy)
    for price, units, row in zip(trace.price, trace.units, trace[names].to_numpy(), strict=True):
        assert pricer.choose(row) == price
        pricer.observe(price, units, row)


def test_profit_and_regret_match_a_sum_over_the_trace():
    results = simulate(MARKET, ["lints"], runs=1)
    trace, (summary,) = results.trace, results.summary.itertuples()

    def compute_profit(price):
        return (price - 1) * (100 + 12 * trace.heat.to_numpy() - 8 * price)

    grid = np.linspace(2, 12, 20_001)[:, None]
    assert summary.profit == pytest.approx(compute_profit(trace.price).sum())
    assert summary.regret == pytest.approx(compute_profit(grid).max(axis=0).sum() - summary.profit)
    assert summary.gain_over_fixed == pytest.approx(
        summary.profit - compute_profit(6.75).sum(), abs=25
    )


@pytest.mark.parametrize(
    "demand",
    [
        {"curve": "clipped-linear", "intercept": 9, "slope": -1},
        {"curve": "exponential", "intercept": 3, "slope": -0.3},
        {"curve": "constant-elasticity", "intercept": 4, "slope": -1.3},
        {"curve": "logit", "intercept": 2, "slope": -0.6, "shoppers": 50},
    ],
    ids=lambda demand: demand["curve"],
)
def test_the_best_price_of_each_true_curve_beats_a_grid(demand):
    best = simulate(MARKET | {"demand": demand, "covariates": []}, ["greedy"]).trace.best_price[0]
    prices, a, b = np.linspace(2, 12, 10_001), demand["intercept"], demand["slope"]
    units = {
        "clipped-linear": (a + b * prices).clip(0),
        "exponential": np.exp(a + b * prices),
        "constant-elasticity": prices**b,
        "logit": 1 / (1 + np.exp(-a - b * prices)),
    }[demand["curve"]]
    assert best == pytest.approx(prices[((prices - 1) * units).argmax()], abs=1e-3)


def test_random_draws_do_not_depend_on_the_other_policies():
    alone = simulate(MARKET, ["lints"], rounds=9000).runs
    among_others = simulate(MARKET, ["greedy", "oful", "lints"], rounds=9000).runs
    assert among_others.query("policy == 'lints'").regret.tolist() == pytest.approx(
        alone.regret.tolist()
    )


def test_the_summary_describes_the_runs():
    results = simulate(MARKET, ["lints"], runs=30)
    regret, (summary,) = results.runs.regret, results.summary.itertuples()
    assert summary.regret == pytest.approx(regret.mean())
    assert summary.regret_se == pytest.approx(regret.sem())
    assert summary.worst_decile_regret == pytest.approx(regret.nlargest(3).mean())


def test_covariates_follow_their_tables():
    covariates = [
        {"name": "normal", "mean": 20, "sd": 3},
        {"name": "promo", "kind": "on-off", "chance": 0.2},
        {"name": "season", "kind": "seasonal", "period": 52, "peak": 10, "amplitude": 2},
        {"name": "mood", "kind": "autocorrelated", "correlation": 0.8},
        {"name": "week", "kind": "replay", "values": [1, 2, 3]},
    ]
    trace = simulate(MARKET | {"covariates": covariates}, ["greedy"], rounds=10_000, runs=1).trace
    assert (trace.normal.mean(), trace.normal.std()) == pytest.approx((20, 3), abs=0.1)
    assert trace.promo.mean() == pytest.approx(0.2, abs=0.015)
    assert (trace.season[9], trace.season[35], trace.season[61]) == pytest.approx((2, -2, 2))
    assert (trace.mood.autocorr(), trace.mood.std()) == pytest.approx((0.8, 1), abs=0.04)
    assert trace.week[:5].tolist() == [1, 2, 3, 1, 2]


@pytest.mark.parametrize("mean", [0.0, 0.3, 8.0, 99.0, 400.0])
def test_poisson_sales_follow_the_distribution(mean):
    quantiles = np.linspace(0.0005, 0.9995, 1000)
    counts = np.array([sample_poisson(mean, z) for z in stats.norm.ppf(quantiles)])
    assert (counts == stats.poisson.ppf(quantiles, mean)).mean() > 0.99


@pytest.mark.parametrize(
    ("trials", "probability"), [(1, 0.02), (1, 0.9), (500, 0.02), (500, 0.97), (4000, 0.3), (3, 1)]
)
def test_binomial_sales_follow_the_distribution(trials, probability):
    quantiles = np.linspace(0.0005, 0.9995, 1000)
    counts = [
        sample_binomial(float(trials), float(probability), z) for z in stats.norm.ppf(quantiles)
    ]
    assert (counts == stats.binom.ppf(quantiles, trials, probability)).mean() > 0.99


def test_units_follow_growth_season_interaction_reference_price_and_rival():
    demand = {"intercept": 100, "slope": -8, "growth": 3, "season_amplitude": 0.2}
    scenario = MARKET | {
        "demand": demand,
        "covariates": [{"name": "heat", "effect": 2, "slope_effect": 0.3}],
        "reference_price": {"effect": 4, "memory": 0.6},
        "rival": {"effect": 1.5, "delay": 3},
    }
    trace = simulate(scenario, ["lints"], runs=1).trace
    price, rounds = trace.price, np.arange(60)
    reference = price.ewm(alpha=0.4, adjust=False).mean().shift(1).fillna(price[0])
    expected = 100 + 2 * trace.heat + (0.3 * trace.heat - 8) * price
    expected += 4 * (reference - price) + 1.5 * (price.shift(3).fillna(price[0]) - price)
    expected *= 3 ** (rounds / 60) * (1 + 0.2 * np.sin(2 * np.pi * rounds / 52))
    np.testing.assert_allclose(trace.units, expected)


def test_logit_simulation_and_pricer_agree_price_for_price():
    trace = simulate("zhao-jiang-yu", ["look-ahead"], rounds=500, runs=1, seed=7).trace
    names = ["z1", "z2", "z3", "z4"]
    pricer = Pricer(0, 3, names, horizon=500, seed=7, demand="logit", interactions=names)
    for price, units, row in zip(trace.price, trace.units, trace[names].to_numpy(), strict=True):
        assert pricer.choose(row) == price
        pricer.observe(price, units, row)


def test_python_policy_runs_with_compiled_policies():
    trace = simulate(MARKET, [FixedPrice(), "greedy"]).trace
    assert set(trace.query("policy == 'FixedPrice'").price[1:]) == {5.0}


def test_json_option_prints_only_json(cli):
    outcome = cli("simulate", "cafe", "--runs", 3, "--rounds", 40, "--policy", "lints", "--json")
    printed = json.loads(outcome.out)
    assert (printed["rounds"], printed["runs"], list(printed["policies"])) == (40, 3, ["lints"])
    expected = simulate("cafe", ["lints"], runs=3, rounds=40).summary.iloc[0]
    for key in ("regret", "regret_se", "profit"):
        assert printed["policies"]["lints"][key] == expected[key]


def test_report_renders_charts_and_escapes_names(cli, browse, tmp_path):
    text = get_shipped_path("cafe").read_text().replace("Iced coffee", "<img src=x>")
    text = text.replace('"greedy"', '{ name = "greedy", label = "=1+<b>2</b>" }')
    (tmp_path / "cafe.toml").write_text(text)
    outcome = cli("simulate", tmp_path / "cafe.toml", "--runs", 4, "--out", tmp_path / "report")
    assert "=1+<b>2</b>" in outcome.out
    page = browse(tmp_path / "report" / "report.html")
    assert page.count('class="chart js-plotly-plot"') == page.count("application/json") > 3
    assert "<img src=x>" not in page
    assert ">=1+&lt;b&gt;2&lt;/b&gt;</text>" in page
    assert "cloud" not in page.lower()
    assert pd.read_csv(tmp_path / "report" / "summary.csv").policy[1] == "'=1+<b>2</b>"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rounds =", "ronds =", 'Did you mean "rounds"'),
        ("slope =", "slop =", 'Did you mean "slope"'),
        ("noise = 10", "noise = nan", "demand.noise"),
        ("high = 12", "high = 1", "range is empty"),
        ("high = 12", "", '"price.high" is missing'),
        ('"lints"', '"lint"', 'Did you mean "lints"'),
        ('"lints"', '{ name = "lints", inflaton = 2 }', 'Did you mean "inflation"'),
    ],
)
def test_invalid_scenario_prints_one_error_and_keeps_the_old_report(
    cli, tmp_path, old, new, message
):
    (tmp_path / "bad.toml").write_text(
        get_shipped_path("price-range").read_text().replace(old, new)
    )
    (tmp_path / "summary.csv").write_text("old")
    outcome = cli("simulate", tmp_path / "bad.toml", "--out", tmp_path)
    assert outcome.status != 0
    assert message in outcome.err
    assert (len(outcome.err.splitlines()), outcome.out) == (1, "")
    assert (tmp_path / "summary.csv").read_text() == "old"


def test_scenarios_are_listed_and_printed(cli):
    assert "price-range" in cli("scenarios").out
    assert cli("scenarios", "cafe").out == get_shipped_path("cafe").read_text(encoding="utf-8")
