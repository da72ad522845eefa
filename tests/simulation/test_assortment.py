"""Assortment scenarios, against analytic optima and enumeration."""

import itertools
import tomllib

import numpy as np
import pytest

from pricing import AssortmentPricer, simulate
from pricing.simulation.shipped import get_shipped_path
from tests.support.rule_audit import find_violations

SHIPPED = ["keskin-zeevi", "good-better-best", "substitutes"]
TWO_PRODUCTS = {
    "kind": "assortment",
    "rounds": 20,
    "runs": 1,
    "policies": "greedy",
    "price": {"low": 1, "high": 12},
    "products": [
        {"name": "a", "intercept": 10, "slope": -2, "cross": {"b": 1.5}},
        {"name": "b", "intercept": 8, "slope": -1, "cross": {"a": 0.1}, "start": 5},
    ],
}


def load_shipped(name):
    return tomllib.loads(get_shipped_path(name).read_text(encoding="utf-8"))


def reshape_column(trace, column):
    """Return a column of one policy's trace, of shape (round, product)."""
    return trace[column].to_numpy().reshape(-1, trace["product"].nunique())


def override_first_product(**keys):
    return TWO_PRODUCTS | {
        "products": [TWO_PRODUCTS["products"][0] | keys, TWO_PRODUCTS["products"][1]]
    }


@pytest.mark.parametrize(
    ("scenario", "best"),
    [
        ("keskin-zeevi", [1.23729, 1.37288]),
        (TWO_PRODUCTS, [6.02941, 8.82353]),
        (TWO_PRODUCTS | {"rules": {"products": {"b": {"frozen": True}}}}, [4.5, 5]),
        (TWO_PRODUCTS | {"rules": {"max_change": 0.01}}, [6.02941, 8.82353]),
    ],
)
def test_optimal_prices_match_the_analytic_solution(scenario, best):
    trace = simulate(scenario, ["greedy"], rounds=2, runs=1).trace
    assert reshape_column(trace, "best_price")[1] == pytest.approx(best, abs=1e-5)


def test_regret_matches_enumeration():
    scenario, results = (
        load_shipped("good-better-best"),
        simulate("good-better-best", "lints", runs=1),
    )
    names, low, high, cost, levels = (
        [product[key] for product in scenario["products"]]
        for key in ("name", "low", "high", "cost", "intercept")
    )
    slopes = np.array([[-5.0, 1.2, 0], [1.5, -3.6, 0.5], [0, 0.7, -1.1]])
    grids = (
        np.arange(start + 0.49, end, 0.5).round(2) for start, end in zip(low, high, strict=True)
    )
    points = np.array(list(itertools.product(*grids)))
    points = points[~find_violations(scenario["rules"], names, points, cost)]

    def compute_profits(prices, weekend):
        return ((prices - cost) * (levels + prices @ slopes.T + weekend * [14, 10, 6])).sum(axis=1)

    weekend = reshape_column(results.trace, "weekend")
    best = np.where(
        weekend[:, 0], *(compute_profits(points, np.array(day)).max() for day in (1, 0))
    )
    policy_profits = compute_profits(reshape_column(results.trace, "price"), weekend)
    means = results.compute_means()["lints"]
    assert means["profit"] == pytest.approx(policy_profits.sum())
    assert means["regret"] == pytest.approx((best - policy_profits).sum())
    assert means["share_of_best"] == pytest.approx(policy_profits.sum() / best.sum())


def test_diversion_is_split_equally():
    products = [
        {"name": name, "slope": -slope} for name, slope in zip("abc", (2, 4, 6), strict=True)
    ]
    products[2]["cross"] = {"a": 0}
    scenario = TWO_PRODUCTS | {"demand": {"intercept": 50, "diversion": 0.5}, "products": products}
    trace = simulate(scenario, "lints").trace
    slopes = np.array([[-2, 1, 1.5], [0.5, -4, 1.5], [0, 1, -6]])
    assert reshape_column(trace, "units") == pytest.approx(
        50 + reshape_column(trace, "price") @ slopes.T
    )


@pytest.mark.parametrize("policy", ["look-ahead", "lints"])
def test_pricer_reproduces_the_simulated_prices(policy):
    scenario = load_shipped("good-better-best")
    trace = simulate(scenario, policy, rounds=150, runs=1, seed=7).trace
    products = {
        product["name"]: [product[key] for key in ("low", "high", "cost", "start")]
        for product in scenario["products"]
    }
    settings = {"horizon": 150, "seed": 7, "policy": policy, "rules": scenario["rules"]}
    pricer = AssortmentPricer(products, covariates=["weekend"], **settings)
    columns = (reshape_column(trace, column) for column in ("price", "units", "weekend"))
    for prices, units, weekend in zip(*columns, strict=True):
        assert np.array_equal(pricer.choose(weekend[:1]), prices)
        pricer.observe(prices, units, weekend[:1])


@pytest.mark.parametrize("name", SHIPPED)
def test_regret_is_sublinear_and_rules_hold(name):
    scenario = load_shipped(name)
    short, long = (simulate(name, "look-ahead", rounds=t, runs=3, jobs=1) for t in (300, 4800))
    # With regret proportional to sqrt(rounds), the ratio is 4.
    assert 0 < long.regret[0, -1] < 8 * short.regret[0, -1]
    names = [product["name"] for product in scenario["products"]]
    cost = [product.get("cost", 0) for product in scenario["products"]]
    assert not find_violations(
        scenario.get("rules", {}), names, reshape_column(long.trace, "price"), cost
    ).any()


def test_results_do_not_depend_on_other_policies():
    alone = simulate("good-better-best", ["lints"], rounds=40, runs=2).compute_means()
    together = simulate("good-better-best", ["oful", "lints"], rounds=40, runs=2).compute_means()
    assert together["lints"] == pytest.approx(alone["lints"], rel=1e-12)


@pytest.mark.parametrize("name", SHIPPED)
def test_command_writes_a_report(cli, tmp_path, name):
    outcome = cli("simulate", name, "--rounds", 8, "--runs", 2, "--out", tmp_path)
    assert outcome.status == 0
    assert "share of best" in outcome.out
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(heading in page for heading in ("The polytope", "Learned effects"))


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"kind": "assortment"}, '"products" is missing'),
        (TWO_PRODUCTS | {"products": []}, "number of products"),
        (TWO_PRODUCTS | {"price": {}}, '"a" a price range'),
        (
            TWO_PRODUCTS | {"products": {"name": "a", "slope": -1}},
            '"intercept" is missing for .*"a"',
        ),
        (override_first_product(name="b"), '"b" is named 2 times'),
        (override_first_product(slpoe=1), r'products\[1\].*Did you mean "slope"'),
        (override_first_product(cross={"bb": 1}), 'no product "bb".*Did you mean "b"'),
        (override_first_product(cross={"a": 1}), "on itself"),
        (override_first_product(effects={"heat": 1}), 'no covariate "heat"'),
        (override_first_product(diversion=30), "diversion"),
        (override_first_product(start=13), 'start of "a"'),
        (TWO_PRODUCTS | {"rules": {"products": {"a": {"frozen": True}}}}, "frozen, but unknown"),
        (
            TWO_PRODUCTS | {"rules": {"gaps": {"dearer": "a", "cheaper": "b", "ratio": 13}}},
            "rules clash",
        ),
        (TWO_PRODUCTS | {"policies": {"name": "lints", "knows_horizon": 1}}, "true or false"),
    ],
)
def test_invalid_scenario_raises_specific_errors(scenario, message):
    with pytest.raises(ValueError, match=f"^scenario.*{message}"):
        simulate(scenario)
