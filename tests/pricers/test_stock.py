"""`StockPricer` and stock scenarios, against linear programs and published bounds."""

import math
import pickle
import tomllib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

from pricing import StockPricer, simulate
from pricing.pricers import observations
from pricing.simulation.shipped import get_shipped_path
from solvers.simplex import create_packing_program, solve_packing_program

PRICES = [29.9, 34.9, 39.9, 44.9]
HOTEL = {
    "prices": {"night": [90, 130, 170], "weekend": [260, 340]},
    "stock": {"rooms": 300, "spa": 45},
    "uses": {"night": {"rooms": 1}, "weekend": {"rooms": 2, "spa": 1.5}},
    "horizon": 60,
    "seed": 3,
}


def load_shipped(name, **changes):
    return tomllib.loads(get_shipped_path(name).read_text()) | changes


def run_scenario(scenario, policies=("lints",), **settings):
    return simulate(scenario, policies, jobs=1, **settings)


def simulate_sales(pricer, rounds):
    """Return the prices that a pricer of `HOTEL` chooses in `rounds` rounds."""
    rng, path = np.random.default_rng(0), []
    for _ in range(rounds):
        prices, units = pricer.choose(), {}
        for name, price in prices.items():
            units[name] = 0 if price is None else min(rng.poisson(300 / price), 2)
        pricer.observe(prices, units)
        path.append(prices)
    return path


@pytest.mark.parametrize("style", ["smooth", "ties", "scales"])
def test_packing_program_matches_highs(style):
    rng = np.random.default_rng(1)
    for _ in range(60):
        rows, variables = rng.integers(1, [12, 40])
        A, c = rng.random((rows, variables)), rng.normal(1, 1, variables)
        if style == "ties":
            A, c = np.rint(2 * A), np.rint(c)
        A *= rng.random(A.shape) < 0.5
        A[rng.integers(rows, size=variables), range(variables)] = 1
        best = -linprog(-c, A, np.ones(rows)).fun
        if style == "scales":
            scales = 10 ** rng.uniform(-20, 20, variables)
            A, c = A * scales, c * scales
        program = create_packing_program(rows, variables)
        program.tableau[:, :-1] = np.vstack([A, c])
        assert solve_packing_program(program) == pytest.approx(best, abs=1e-8)
        assert c @ program.point == pytest.approx(best, abs=1e-8)
        assert program.point.min() >= 0 and (A @ program.point).max() <= 1 + 1e-8


@pytest.mark.parametrize(("rate", "bound"), [(0.25, 10.10), (0.5, 17.95)])
def test_profit_is_near_the_published_bound(rate, bound):
    result = run_scenario(
        load_shipped("limited-stock", stock_per_round=rate), runs=5
    ).compute_means()["lints"]
    assert result["profit"] + result["regret"] == pytest.approx(bound * 10_000)
    assert result["profit"] >= 0.97 * bound * 10_000


def test_resolving_beats_static_pacing_and_the_calendar():
    paced = [{"name": "lints", "pacing": pacing} for pacing in ("opening-stock", "none")]
    regret = run_scenario("limited-stock", ["lints", *paced], rounds=2000, runs=20).summary[
        "regret"
    ]
    assert regret.is_monotonic_increasing
    assert regret[2] == pytest.approx(2000 * (10.10 - 0.25 * 29.9), rel=0.02)
    regret = run_scenario("markdown", ["lints", "calendar"], runs=100).summary["regret"]
    assert regret[0] < regret[1] / 2


def test_shared_resource_bound_matches_linprog():
    scenario = load_shipped("shared-stock", rounds=10_000, runs=1)
    scenario["stock"] = {"room-nights": 80_000, "spa-hours": 15_000}
    objective, rows = [], []
    for index, product in enumerate(scenario["products"]):
        product["spread"] = 0
        for price, units in zip(product["prices"], product["units"], strict=True):
            objective.append((price - product["cost"]) * units)
            used = [product["uses"].get(name, 0) * units for name in scenario["stock"]]
            rows.append([*np.eye(3)[index], *used])
    bound = -linprog(-np.array(objective), np.transpose(rows), [1, 1, 1, 8, 1.5]).fun * 10_000
    result = run_scenario(scenario).compute_means()["lints"]
    assert result["profit"] + result["regret"] == pytest.approx(bound)
    assert result["share_of_bound"] >= 0.97


def test_simulation_never_exceeds_stock():
    scenario = load_shipped("shared-stock", stock={"room-nights": 333, "spa-hours": 20.2})
    trace = run_scenario(scenario, ["lints", {"name": "lints", "pacing": "none"}], runs=1).trace
    uses = {product["name"]: product["uses"] for product in scenario["products"]}
    for _, rows in trace.groupby("policy"):
        for resource, stock in scenario["stock"].items():
            used = rows["units"] @ np.array(
                [uses[name].get(resource, 0) for name in rows["product"]]
            )
            assert used <= stock
            assert rows[f"{resource} left"].iloc[-1] == pytest.approx(stock - used)
        assert rows["room-nights left"].iloc[-1] < 20


@pytest.mark.parametrize("name", ["markdown", "shared-stock"])
def test_pricer_reproduces_the_simulated_prices(name):
    scenario = load_shipped(name)
    prices, cost, uses = (
        {each.get("name", "coat"): each[key] for each in scenario["products"] if key in each}
        for key in ("prices", "cost", "uses")
    )
    options = {key: scenario[key] for key in ("markdown", "traffic") if key in scenario}
    pricer = StockPricer(
        prices, scenario["stock"], scenario["rounds"], cost, 5, uses=uses, **options
    )
    for _, rows in run_scenario(name, runs=1, seed=5).trace.groupby("round"):
        chosen = pricer.choose()
        np.testing.assert_array_equal(np.array([*chosen.values()], float), rows["price"])
        pricer.observe(chosen, dict(zip(prices, rows["units"], strict=True)))
    assert pricer.rounds_left == 0


def test_markdown_is_monotone_and_deeper_for_low_demand():
    paths = []
    for multiplier in (0.3, 3.0):
        pricer, path = StockPricer(range(50, 101, 10), 400, 20, seed=0, markdown=True), []
        while pricer.rounds_left and pricer.available:
            path.append(pricer.choose())
            demand = round(multiplier * 15 * (path[-1] / 100) ** -2)
            pricer.observe(path[-1], min(demand, pricer.available))
        assert path == sorted(path, reverse=True)
        paths.append(path)
    assert (paths[0][-1], set(paths[1])) == (50, {100})
    assert pricer.choose() is None


def test_zero_sales_lead_to_the_lowest_price():
    pricer = StockPricer([50, 75, 100], 100, 12, seed=0, markdown=True)
    for _ in range(8):
        pricer.observe(price := pricer.choose(), 0)
    assert price == 50


def test_low_margin_product_is_withheld_under_scarce_stock():
    pricer = StockPricer({"cheap": [10], "dear": [100]}, 500, 100, seed=0)
    history = {"cheap": [10] * 50, "dear": [10] * 50}
    pricer.observe({"cheap": 10, "dear": 100}, history, past=True)
    assert pricer.choose(count=20) == [{"cheap": None, "dear": 100}] * 20
    pricer.set_stock(5000)
    assert pricer.choose() == {"cheap": 10, "dear": 100}


def test_future_traffic_raises_the_price():
    def choose_first_price(traffic):
        pricer = StockPricer([10, 20], 400, 4, seed=0, traffic=traffic, policy="lints")
        pricer.observe([10, 20] * 30, [100, 30] * 30, exposure=1, past=True)
        return pricer.choose()

    assert (choose_first_price([1, 1, 1, 1]), choose_first_price([1, 1, 1, 20])) == (10, 20)


def test_sold_out_rounds_are_censored():
    def estimate_level(stock_left):
        pricer = StockPricer([10, 20], 0, 100, demand="linear")
        pricer.observe([10, 20] * 5, [98, 52, 102, 48, 100, 50, 97, 53, 103, 47], past=True)
        for _ in range(20):
            pricer.set_stock(30 + stock_left)
            pricer.observe(10, 30)
        estimates = pricer.estimates()
        return estimates.intercept.value + 10 * estimates.slope.value

    assert estimate_level(stock_left=0) == pytest.approx(100, abs=2)
    assert estimate_level(stock_left=1) < 70


def test_batch_equals_sequential_calls(monkeypatch):
    monkeypatch.setattr(observations, "OPERATIONS_PER_CHUNK", 250)
    prices, units = [44.9, None, 29.9, 34.9, 39.9], [1, 0, 9, 6, 4]
    batched, single = (StockPricer(PRICES, 99, 30, seed=1, traffic=[1, 2]) for _ in range(2))
    batched.observe(prices, units)
    for price, sold in zip(prices, units, strict=True):
        single.observe(price, sold)
    assert (batched.stock, batched.rounds_left) == (79, 25)
    assert batched.estimates() == single.estimates()
    assert batched.choose(count=30) == [single.choose() for _ in range(30)]


def test_dataframes_and_series_are_batches():
    table = pd.DataFrame({"price": [44.9, None, 29.9], "units": [1, 0, 9]}, index=[7, 8, 9])
    pricer = StockPricer(pd.Series(PRICES), 99, 30)
    pricer.observe(table["price"], table["units"], sold_out=table["units"] > 5)
    assert (pricer.stock, pricer.rounds_left) == (89, 27)
    hotel, units = StockPricer(**HOTEL), pd.DataFrame({"weekend": [1, 3], "night": [5, 0]})
    hotel.observe(pd.Series({"night": 90, "weekend": 260}), units)
    assert hotel.stock == {"rooms": 287, "spa": 39}


def test_new_season_preserves_estimates():
    pricer = StockPricer(PRICES, 15, 2, markdown=True, seed=0)
    pricer.observe([44.9, 29.9], [1, 8])
    before = pricer.estimates()
    pricer.new_season(5, 100)
    assert (pricer.stock, pricer.rounds_left, pricer.estimates()) == (5, 100, before)
    assert pricer.choose() == 44.9


@pytest.mark.parametrize("markdown", [False, True])
def test_loaded_pricer_continues_exactly(tmp_path, markdown):
    pricer = StockPricer(**HOTEL, cost={"night": 95}, markdown=markdown, traffic=[1, 0.3, 2])
    simulate_sales(pricer, 7)
    pricer.save(tmp_path / "state.json")
    copies = [StockPricer.load(tmp_path / "state.json"), pickle.loads(pickle.dumps(pricer))]
    path = simulate_sales(pricer, 8)
    for copy in copies:
        assert (simulate_sales(copy, 8), copy.stock) == (path, pricer.stock)


def test_concurrent_sales_never_exceed_stock():
    pricer = StockPricer(PRICES, 1000, 5000)

    def sell_one_unit(_):
        try:
            pricer.observe(pricer.choose() or 44.9, 1)
        except ValueError:
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(sell_one_unit, range(1500))) == 1000
    assert (pricer.stock, pricer.rounds_left) == (0, 4000)


def test_fractional_resource_use_tolerates_rounding():
    pricer = StockPricer([5], {"flour": 0.3}, 10, uses={"flour": 0.1})
    assert pricer.available == 3
    pricer.observe(5, [1, 1, 1])
    assert (pricer.available, pricer.choose()) == (0, None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prices": {}}, "at least one product"),
        ({"prices": {"night": [], "weekend": [1]}}, 'prices of "night"'),
        ({"prices": {"night": [math.nan], "weekend": [1]}}, "finite"),
        ({"cost": 200}, "above the cost"),
        ({"stock": {"rooms": -1, "spa": 1}}, 'stock of "rooms"'),
        ({"uses": {"night": {"room": 1}}}, 'Did you mean "rooms"'),
        ({"uses": None}, "what stock a unit takes"),
        ({"horizon": 0}, "horizon"),
        ({"traffic": [1, 0]}, "traffic"),
        ({"start": {"night": 100}}, "not one of its prices"),
        ({"markdown": "yes"}, "markdown"),
        ({"policy": "oful"}, "lints, greedy"),
        ({"prices": {str(i): range(1, 99) for i in range(999)}}, "500,000"),
    ],
)
def test_invalid_settings_raise_specific_errors(changes, message):
    with pytest.raises(ValueError, match=message):
        StockPricer(**HOTEL | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"units": {"night": 1, "weekend": 31}}, r'take 46.5, but the stock of "spa" is 45'),
        ({"units": {"night": [200, 200], "weekend": 0}}, 'stock of "rooms"'),
        ({"units": {"night": [1, -1], "weekend": 0}}, 'units of "night"'),
        ({"units": {"night": [1, 1], "weekend": [1, 1, 1]}}, "equal length"),
        ({"units": {"night": 1}}, '"weekend" is missing'),
        ({"units": [1, 1]}, "mappings"),
        ({"price": {"night": None, "weekend": 260}}, 'price of "night"'),
        ({"exposure": 0}, "exposure"),
        ({"sold_out": 2}, "sold_out"),
    ],
)
def test_invalid_sales_leave_state_unchanged(changes, message):
    pricer = StockPricer(**HOTEL)
    before = pickle.dumps(pricer)
    sale = {"price": {"night": 90, "weekend": 260}, "units": {"night": 1, "weekend": 1}}
    with pytest.raises(ValueError, match=message):
        pricer.observe(**sale | changes)
    assert pickle.dumps(pricer) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stock": 5}, "either"),
        ({"traffic": [2.0]}, "Bernoulli"),
        ({"products": [{"prices": [1, 2], "units": [1]}]}, "one entry"),
        ({"products": [{"prices": [1], "units": [1]}] * 2}, "name"),
        ({"policies": [{"name": "lints", "pacing": "opening"}]}, "opening-stock"),
    ],
)
def test_invalid_scenario_raises_specific_errors(changes, message):
    with pytest.raises(ValueError, match=message):
        simulate(load_shipped("limited-stock", **changes))


def test_update_persists_and_preserves_the_season():
    pricer = StockPricer([10, 20, 30], 10_000, 20, cost=15, seed=0, policy="lints")
    pricer.observe([10, 20, 30] * 20, [400, 100, 25] * 20, past=True)
    pricer.observe(20, 100)
    estimates = pricer.estimates()
    assert pricer.choose() == 20
    pricer.update(cost=0, horizon=11)
    assert (pricer.stock, pricer.rounds_left, pricer.estimates()) == (9900, 10, estimates)
    assert pricer.choose() == 10
    pricer.update(prices=[12, 24], markdown=True)
    assert StockPricer.from_state(pricer.to_state()).choose() == pricer.choose() == 12
    state = pricer.to_state()
    with pytest.raises(ValueError, match="above the cost"):
        pricer.update(cost=50, horizon=3)
    with pytest.raises(AttributeError, match="Call update"):
        pricer.cost = 5
    assert pricer.to_state() == state


def test_covariate_effects_are_estimated_and_pace_the_stock():
    rng, pricer = np.random.default_rng(0), StockPricer([10, 20], 0, 1, covariates=["day", "heat"])
    table = pd.DataFrame({"day": rng.choice(["Mon", "Sat"], 400), "heat": rng.normal(size=400)})
    prices = rng.choice([10, 20], 400)
    means = 4000 / prices**2 * np.where(table["day"] == "Sat", 4, 1) * np.exp(0.2 * table["heat"])
    pricer.observe(prices, rng.poisson(means), table, past=True)
    pricer = StockPricer.from_state(pricer.to_state())
    effects = pricer.estimates().effects
    assert effects["heat"].value == pytest.approx(0.2, abs=0.03)
    assert effects["day=Sat"].value - effects["day=Mon"].value == pytest.approx(np.log(4), abs=0.06)
    pricer.new_season(42, 1)
    assert pricer.choose([["Mon", -1], ["Sat", 0.5]]) == [10, 20]
    # A round averages 25.5 units at the price 20, so this stock is scarce even on a Monday.
    pricer.new_season(2300, 100)
    assert set(pricer.choose(["Mon", -1], count=30)) == {20}


def test_linear_demand_prices_each_round_for_its_covariates():
    rng = np.random.default_rng(0)
    pricer = StockPricer(range(4, 17), 10**6, 50, demand="linear", covariates=1, seed=0)
    prices, heat = rng.integers(4, 17, 500), rng.normal(size=(500, 1))
    pricer.observe(prices, rng.normal(200 - 10 * prices + 10 * heat[:, 0], 1), heat, past=True)
    assert pricer.choose([[-2], [0], [2]]) == [9, 10, 11]


def test_mistyped_price_does_not_lower_the_markdown_ceiling():
    pricer = StockPricer([149, 129, 109], 100, 20, markdown=True, seed=0)
    pricer.observe([149, 149, 149, 14.9], [9, 11, 10, 10])
    assert pricer.choose() == 149
