"""`AssortmentPricer`, against brute force, least squares and an independent rule audit."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pricing import (
    OFUL,
    AssortmentPricer,
    Endings,
    Frozen,
    Gap,
    LinTS,
    MaxChange,
    MinMargin,
    RuleClash,
    SievedGreedy,
)
from pricing.pricers.assortment.action_set import PricePolytope
from pricing.pricers.assortment.constraints import AssortmentConstraints, BoundsAndCosts
from pricing.pricers.assortment.objective import LinearDemand
from tests.support.rule_audit import find_violations

POLICIES = ["look-ahead", "greedy", "lints", "cils", "oful", "sieved"]
NAMES = ["a", "b", "c"]
LEVELS = np.array([60.0, 55.0, 50.0])
SLOPES = np.array([[-9.0, 1.5, 0.5], [2.0, -6.0, 1.0], [0.0, 1.0, -4.0]])
EFFECTS = np.array([3.0, -2.0, 0.0])
COST, START = np.array([2.0, 3.0, 4.0]), np.array([4.99, 6.99, 8.99])
GAPS = [
    {"dearer": "b", "cheaper": "a", "ratio": 1.4},
    {"dearer": "c", "cheaper": "b", "amount": 1, "max_amount": 2.5},
]
RULES = {
    "none": {},
    "joint": {"gaps": GAPS, "min_margin": 0.3, "baskets": [{"weights": NAMES, "cap": 23}]},
    "endings": {"gaps": GAPS, "endings": [0.49, 0.99], "max_change": 0.15},
    "cents": {
        "currency_unit": 0.01,
        "max_change": 0.03,
        "baskets": [{"weights": {"a": 2, "c": 1}, "max_rise": 0.01}],
    },
    "mixed": {
        "gaps": GAPS,
        "products": {"a": {"ladder": [3.5, 4.25, 4.99, 5.6]}, "c": {"frozen": True}},
    },
    "flat": {"linear": [{"weights": {"a": 1, "b": -1}, "at_least": -2, "at_most": -2}]},
}


def create_pricer(rules="none", **settings):
    defaults = {
        "low": 3,
        "high": 14,
        "covariates": ["heat"],
        "cost": COST,
        "start": START,
        "seed": 0,
    }
    return AssortmentPricer(
        NAMES, **defaults | settings, rules=RULES[rules] if isinstance(rules, str) else rules
    )


def simulate_sales(pricer, rounds, seed=0, noise=2.0, price_scale=1.0, unit_scale=1.0):
    """Return the chosen prices. `price_scale` and `unit_scale` rescale the market."""
    rng, chosen = np.random.default_rng(seed), []
    for heat, *noise_draws in rng.standard_normal((rounds, 4)):
        prices = pricer.choose([heat])
        sales = (
            LEVELS
            + SLOPES @ (prices / price_scale)
            + EFFECTS * heat
            + noise * np.array(noise_draws)
        )
        pricer.observe(prices, sales * unit_scale, [heat])
        chosen.append(prices / price_scale)
    return np.array(chosen)


def generate_history(rounds, seed=0, noise=2.0):
    rng = np.random.default_rng(seed)
    prices, heat = START + rng.uniform(-2, 2, (rounds, 3)), rng.normal(size=(rounds, 1))
    units = LEVELS + prices @ SLOPES.T + heat * EFFECTS + rng.normal(0, noise, (rounds, 3))
    return prices, units, heat


def compute_profits(prices, levels=LEVELS, slopes=SLOPES, cost=COST):
    return ((prices - cost) * (levels + prices @ slopes.T)).sum(axis=-1)


def enumerate_feasible_prices(rules, values):
    points = np.array(list(itertools.product(values, repeat=3)))
    return points[~find_violations(rules, NAMES, points, COST) & (points >= COST).all(axis=1)]


class PolicySpy:
    """A user-defined policy that records its arguments."""

    def choose(self, prices, posterior, normals):
        self.prices, self.posterior = prices, posterior
        return [0.0, 1e6, 5.0]


@pytest.mark.parametrize(("rules", "best"), [([], [6.029, 8.824]), ([Frozen("b")], [4.5, 5.0])])
def test_asymmetric_cross_effects_give_the_analytic_optimum(rules, best):
    pricer = AssortmentPricer(["a", "b"], 1, 12, policy="greedy", start=[3, 5], rules=rules)
    prices = np.random.default_rng(0).uniform(3, 7, (200, 2))
    pricer.observe(prices, [10, 8] + prices @ np.array([[-2, 1.5], [0.1, -1]]).T)
    assert pricer.choose() == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("concave", [True, False])
@pytest.mark.parametrize("endings", [True, False])
def test_optimum_matches_brute_force(concave, endings):
    rules = RULES["joint"] | ({"endings": [0.49, 0.99]} if endings else {})
    values = np.arange(3.49, 14, 0.5).round(2) if endings else np.linspace(3, 14, 56)
    points, constraints = (
        enumerate_feasible_prices(rules, values),
        AssortmentConstraints(rules, NAMES),
    )
    feasible_set = constraints.build_static_set(
        BoundsAndCosts(np.full(3, 3.0), np.full(3, 14.0), COST)
    )
    polytope, rng = (
        PricePolytope(constraints.rule_set, feasible_set, COST),
        np.random.default_rng(1),
    )
    shortfalls = []
    while len(shortfalls) < 100:
        slopes = SLOPES + rng.normal(0, 1 if concave else 5, (3, 3))
        levels = (SLOPES - slopes) @ START + LEVELS * rng.uniform(0.5, 1.2, 3)
        if concave == (np.linalg.eigvalsh(slopes + slopes.T).max() < 0):
            solution = polytope.best(LinearDemand(np.column_stack([levels, slopes])))
            assert not find_violations(rules, NAMES, solution[None], COST).any()
            grid_profits = compute_profits(points, levels, slopes)
            shortfalls.append(
                (grid_profits.max() - compute_profits(solution, levels, slopes))
                / np.ptp(grid_profits)
            )
    # A non-concave profit has several local maxima, and the search may miss the global one.
    assert np.mean(np.array(shortfalls) < 1e-9) >= (1 if concave else 0.97)
    assert max(shortfalls) < 0.02


@pytest.mark.parametrize("rounds", [3, 40])
def test_optimistic_policies_match_brute_force(rounds):
    spy, radius, rate = PolicySpy(), 4.0, 0.6
    policies = [spy, OFUL(radius), SievedGreedy(rate, radius)]
    pricers = [create_pricer("joint", policy=policy) for policy in policies]
    for pricer in pricers:
        pricer.observe(*generate_history(rounds))
    _, optimistic, sieved = (pricer.choose([0.5]) for pricer in pricers)

    points = np.vstack(
        [optimistic, sieved, enumerate_feasible_prices(RULES["joint"], np.linspace(3, 14, 56))]
    )
    terms, margins = np.column_stack([np.ones(len(points)), points]), points - COST
    means = (margins * (terms @ spy.posterior.estimate().coefficients.T)).sum(axis=1)
    variances = (
        margins.T**2 * np.square(terms @ spy.posterior.compute_loadings()).sum(axis=2)
    ).sum(axis=0)
    uppers, lowers = means + radius * np.sqrt(variances), means - radius * np.sqrt(variances)
    assert uppers[0] >= uppers.max() - 1e-6
    level = lowers.max() + rate * (uppers[0] - lowers.max())
    assert uppers[1] >= level - 1e-6
    # The grid finds the baseline only roughly, so compare at the level that was really reached.
    assert means[1] >= means[uppers >= uppers[1]].max() - 1e-6
    assert uppers[1] <= level + 0.05 * (uppers[0] - level) or means[1] >= means.max() - 1e-6


def test_posterior_matches_least_squares():
    spy, (prices, units, heat) = PolicySpy(), generate_history(4000)
    pricer = create_pricer(policy=spy)
    pricer.observe(prices, units, heat)
    pricer.choose([0.0])
    design = np.column_stack([np.ones(4000), prices, heat])
    fitted = np.linalg.lstsq(design, units)[0].T
    covariance = 4.0 * np.linalg.inv(design.T @ design)[:4, :4]
    scale = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    assert spy.posterior.estimate().coefficients == pytest.approx(fitted[:, :4], abs=0.05)
    normals = np.random.default_rng(0).standard_normal((3000, 12))
    draws = np.array([spy.posterior.draw(row, 1.0).coefficients for row in normals])
    for product, loading in enumerate(spy.posterior.compute_loadings()):
        assert np.abs((loading @ loading.T - covariance) / scale).max() < 0.1
        assert np.abs((np.cov(draws[:, product].T) - loading @ loading.T) / scale).max() < 0.1

    estimates = pricer.estimates()
    assert estimates.cross["b"]["a"][0] == pytest.approx(fitted[1, 1], abs=0.01)
    assert estimates.products["b"].slope[0] == pytest.approx(fitted[1, 2], abs=0.01)
    assert estimates.products["a"].effects["heat"][0] == pytest.approx(fitted[0, 4], abs=0.01)
    assert "price of c" in str(estimates)
    predicted = [value for value, *_ in pricer.predict(START, [1.0]).values()]
    assert predicted == pytest.approx(fitted @ [1, *START, 1], abs=0.01)


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("policy", [*POLICIES, LinTS(inflation=30.0), PolicySpy()])
def test_prices_satisfy_all_rules(policy, rules):
    rounds = 12 if policy in ("oful", "sieved") else 60
    prices = simulate_sales(create_pricer(rules, policy=policy, horizon=1000), rounds, noise=6.0)
    assert not find_violations(RULES[rules], NAMES, prices, COST, [START, *prices[:-1]]).any()
    assert (prices >= np.maximum(COST, 3)).all() and (prices <= 14).all()
    assert len(np.unique(prices, axis=0)) > 1


@pytest.mark.parametrize("rules", list(RULES)[1:])
def test_audit_detects_violations(rules):
    assert find_violations(RULES[rules], NAMES, np.array([[5.99, 6.49, 8.99]]), COST, START).all()


@pytest.mark.parametrize("grid", [{}, {"endings": [0.49, 0.99]}, {"currency_unit": 0.01}])
def test_max_change_kernel_matches_the_feasible_set(grid):
    rules, spy = {"max_change": 0.1, "products": {"c": {"frozen": True}}} | grid, PolicySpy()
    pricer, constraints = create_pricer(rules, policy=spy), AssortmentConstraints(rules, NAMES)
    pricer.observe(*generate_history(1))
    bounds = BoundsAndCosts(np.full(3, 3.0), np.full(3, 14.0), COST)
    for current in np.random.default_rng(0).choice([4.99, 5.49, 9.9, 10, 11.1, 13.99], (40, 3)):
        pricer.choose([0.0], current=current)
        feasible_set = constraints.build_round_set(bounds, current)
        assert np.array_equal(
            [spy.prices.lower, spy.prices.upper], [feasible_set.lower, feasible_set.upper]
        )


@pytest.mark.parametrize("policy", ["look-ahead", "lints", "cils"])
@pytest.mark.parametrize("rules", ["none", "joint", "endings"])
def test_prices_converge_to_the_optimum(policy, rules):
    values = np.arange(3.49, 14, 0.5).round(2) if rules == "endings" else np.linspace(3, 14, 45)
    best = compute_profits(enumerate_feasible_prices(RULES[rules], values)).max()
    prices = simulate_sales(create_pricer(rules, policy=policy, horizon=400), 400)
    assert (
        best - compute_profits(prices[-100:]).mean() < 0.02 * best < best - compute_profits(START)
    )


@pytest.mark.parametrize("policy", ["look-ahead", "greedy", "lints", "oful", "sieved"])
def test_non_concave_profit_converges_to_the_best_vertex(policy):
    levels, slopes = np.array([30.0, 40.0]), np.array([[-2.0, -4.0], [-4.0, -2.0]])
    pricer = AssortmentPricer(["a", "b"], 1, 5, policy=policy, rules=Gap("a", "b", 0.25), seed=0)
    rng = np.random.default_rng(0)
    for _ in range(40):
        prices = pricer.choose()
        pricer.observe(prices, rng.normal(levels + slopes @ prices, 0.3))
    points = np.array(list(itertools.product(np.linspace(1, 5, 81), repeat=2)))
    grid_profits = compute_profits(points[points[:, 0] >= 0.25 * points[:, 1]], levels, slopes, 0.0)
    assert (
        compute_profits(pricer.choose(count=9), levels, slopes, 0.0).max()
        > 0.99 * grid_profits.max()
    )


@pytest.mark.parametrize("half_life", [None, 60])
def test_regret_recovers_after_a_change_point(half_life):
    def compute_regret(half_life):
        pricer, rng = create_pricer(covariates=(), half_life=half_life), np.random.default_rng(0)
        for levels in [LEVELS] * 300 + [LEVELS + np.array([25, 0, -10])] * 300:
            prices = pricer.choose()
            pricer.observe(prices, rng.normal(levels + SLOPES @ prices, 2))
        best = np.linalg.solve(SLOPES + SLOPES.T, SLOPES.T @ COST - levels)
        return (
            compute_profits(best, levels) - compute_profits(pricer.choose(count=20), levels).max()
        )

    assert compute_regret(half_life) < compute_regret(np.inf) / 2


def test_low_volume_product_converges_beside_a_high_volume_one():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        pricer = AssortmentPricer(["large", "small"], 2, 12, cost=2, start=6, horizon=300, seed=0)
        for _ in range(300):
            prices = pricer.choose()
            pricer.observe(prices, [1000, 10] * (1 - prices / 10 + rng.normal(0, 0.05, 2)))
        assert prices == pytest.approx([6, 6], abs=0.6)


@pytest.mark.parametrize("policy", POLICIES)
def test_prices_are_scale_invariant(policy):
    def choose_scaled(price_scale, unit_scale):
        settings = {"low": 3 * price_scale, "high": 14 * price_scale, "cost": COST * price_scale}
        pricer = create_pricer(
            Gap("b", "a", 1.4), policy=policy, start=START * price_scale, **settings
        )
        return simulate_sales(pricer, 12, price_scale=price_scale, unit_scale=unit_scale)

    expected = choose_scaled(1.0, 1.0)
    assert choose_scaled(2.0**-9, 2.0**20) == pytest.approx(expected, rel=1e-3)
    assert choose_scaled(2.0**17, 2.0**-10) == pytest.approx(expected, rel=1e-3)


def test_batch_equals_sequential_calls():
    sequential, batched = (create_pricer("endings", policy="lints") for _ in range(2))
    prices, units, heat = generate_history(90)
    exposure, sold_out = np.linspace(1, 2, 270).reshape(90, 3), units > 35
    for row in range(90):
        sequential.observe(
            prices[row], units[row], heat[row], exposure=exposure[row], sold_out=sold_out[row]
        )
    frames = (pd.DataFrame(table, columns=NAMES)[NAMES[::-1]] for table in (prices, units))
    batched.observe(*frames, heat, exposure=exposure, sold_out=sold_out)
    assert np.array_equal([sequential.choose(row) for row in heat[:9]], batched.choose(heat[:9]))
    assert np.array_equal([sequential.choose([1]) for _ in range(3)], batched.choose([1], count=3))


def test_exploration_stops_within_a_large_batch():
    pricer = create_pricer(horizon=600)
    pricer.observe(*generate_history(10))
    chosen = pricer.choose([0.0], count=500)
    assert len(np.unique(chosen[:20], axis=0)) > 1 == len(np.unique(chosen[-200:], axis=0))


def test_cils_perturbs_products_in_rotation():
    pricer = AssortmentPricer(["a", "b"], 1, 9, policy="cils")
    pricer.observe(np.full((16, 2), 5.0), np.full((16, 2), 10.0))
    gap = 0.2 * 8 * 2**0.5 / 17**0.25
    assert np.abs(pricer.choose(count=4) - 5) == pytest.approx(np.tile(gap * np.eye(2), (2, 1)))


def test_per_call_overrides_do_not_persist():
    pricer = create_pricer(MinMargin(0.4), policy="greedy")
    pricer.observe(*generate_history(200))
    defaults = pricer.choose([0])
    changed = pricer.choose([0], cost={"a": 6}, high={"c": 7.5})
    assert (changed[0], changed[2]) == pytest.approx((10, 7.5))
    assert np.array_equal(pricer.choose([0]), defaults)


@pytest.mark.parametrize("rules", ["joint", "endings", "cents", "mixed"])
@pytest.mark.parametrize("policy", POLICIES)
def test_loaded_pricer_continues_exactly(tmp_path, policy, rules):
    pricer = create_pricer(rules, policy=policy, horizon=200)
    simulate_sales(pricer, 5)
    pricer.choose([0.0])
    pricer.save(tmp_path / "state.json")
    copies = AssortmentPricer.load(tmp_path / "state.json"), pickle.loads(pickle.dumps(pricer))
    expected = simulate_sales(pricer, 6, seed=1)
    assert all(np.array_equal(simulate_sales(copy, 6, seed=1), expected) for copy in copies)


def test_format_1_state_loads():
    pricer = AssortmentPricer.load(Path(__file__).parents[1] / "states" / "assortment-pricer.json")
    estimates = pricer.estimates().products["a"]
    assert (estimates.observations, estimates.slope[0]) == (200, pytest.approx(-9, abs=0.5))
    prices = simulate_sales(pricer, 20)
    assert not find_violations(RULES["endings"], NAMES, prices, COST, [START, *prices[:-1]]).any()


def test_concurrent_observations_are_all_recorded():
    pricer = create_pricer("joint", policy="lints")
    with ThreadPoolExecutor(4) as pool:
        prices = np.vstack(list(pool.map(lambda seed: simulate_sales(pricer, 150, seed), range(4))))
    assert not find_violations(RULES["joint"], NAMES, prices, COST).any()
    assert pricer.estimates().products["c"].observations == 600
    assert pricer.estimates().products["a"].slope[0] == pytest.approx(-9, abs=1.5)


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize("policy", ["look-ahead", "lints"])
def test_one_and_one_hundred_products_satisfy_rules(count, policy):
    names = [f"item {number}" for number in range(count)]
    rules = {"baskets": [{"weights": names, "cap": 5.0 * count}], "endings": [0.49, 0.99]}
    pricer = AssortmentPricer(names, 2, 9, policy=policy, start=3.99, rules=rules, seed=0)
    for _ in range(4):
        prices = pricer.choose()
        assert not find_violations(rules, names, prices[None]).any()
        pricer.observe(prices, 50 - 4 * prices)
    assert (prices != 3.99).any()


@pytest.mark.parametrize("policy", POLICIES)
def test_zero_demand_and_fixed_prices_stay_in_range(policy):
    zero_demand = AssortmentPricer(["a", "b"], 0, 10, policy=policy, seed=0)
    fixed = AssortmentPricer({"a": (2, 2), "b": (3, 3)}, policy=policy, seed=0)
    for _ in range(8):
        zero_demand.observe(prices := zero_demand.choose(), [0, 0])
        assert ((prices >= 0) & (prices <= 10)).all()
        fixed.observe(prices := fixed.choose(), [5, 1])
        assert prices.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"products": "abc"}, "list of names"),
        ({"products": []}, "number of products"),
        ({"products": range(100_000)}, "between 1 and 200"),
        ({"products": ["a", "a"]}, '"a" is named 2 times'),
        ({"products": {"a": {"lwo": 1}}}, 'Did you mean "low"'),
        ({"high": None}, '"a" a price range'),
        ({"low": [1, 20]}, '"b" is empty'),
        ({"low": [1, 2, 3]}, "one for each of 2 products"),
        ({"cost": {"c": 1}}, 'there is no product "c"'),
        ({"cost": [1, np.nan]}, 'cost of "b" must be finite'),
        ({"start": [2, 11]}, 'start of "b"'),
        ({"policy": "ucb"}, "ucb"),
        ({"half_life": 0}, "half_life"),
        ({"rules": Gap("a", "c")}, 'no product called "c"'),
        ({"rules": Gap("a", "b", 20)}, "These rules clash: the gap"),
        ({"low": 10, "high": 10.5, "rules": Endings([0.99])}, '"a".*ending .99'),
    ],
)
def test_invalid_settings_raise_specific_errors(settings, message):
    with pytest.raises(ValueError, match=message):
        AssortmentPricer(**{"products": ["a", "b"], "low": 1, "high": 10} | settings)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.choose(), "heat"),
        (lambda p: p.choose([0], cost=[1, 2, 13.9]), "minimum margin"),
        (lambda p: p.choose([0], low=20), "is empty"),
        (lambda p: p.choose([[0], [1]], current=[1, 1, 1]), "maximum change"),
        (lambda p: p.choose([[0], [np.inf]]), "finite"),
        (lambda p: p.observe([5, 6], [1, 2, 3], [0]), "each of the 3 products"),
        (lambda p: p.observe([5, -6, 7], [1, 2, 3], [0]), 'price of "b"'),
        (lambda p: p.observe(START, {"a": 1, "b": 2}, [0]), 'the product "c" is missing'),
        (lambda p: p.observe(START, [[1, 2, 3], [1, np.nan, 3]], [[0], [0]]), '"b" in row 1'),
        (lambda p: p.observe([START] * 3, [[1, 2, 3]] * 2, [[0], [0]]), "equal lengths"),
        (lambda p: p.observe(START, [1, 2, "x"], [0]), "numbers only"),
        (lambda p: p.observe(START, [1, 2, 3], [0], exposure=0), "exposure"),
        (lambda p: p.observe(START, [1, 2, 3], [0], sold_out=[0, 2, 0]), "True or False"),
        (lambda p: p.predict(START, [0], confidence=95), "0.95"),
    ],
)
def test_failed_call_leaves_state_unchanged(call, message):
    pricer, reference = (create_pricer([MinMargin(0.2), MaxChange(0.2)]) for _ in range(2))
    simulate_sales(pricer, 5), simulate_sales(reference, 5)
    with pytest.raises(ValueError, match=message):
        call(pricer)
    assert np.array_equal(simulate_sales(pricer, 5), simulate_sales(reference, 5))


def test_failed_batch_is_rolled_back():
    # Each round must lower the basket, until the floors forbid it.
    rules = {"baskets": [{"weights": NAMES, "max_rise": -0.1}]}
    pricer, reference = (create_pricer(rules, policy="lints") for _ in range(2))
    with pytest.raises(RuleClash):
        pricer.choose([0], count=20)
    assert np.array_equal(simulate_sales(pricer, 3), simulate_sales(reference, 3))


def test_update_persists_and_preserves_the_estimates():
    pricer = create_pricer("none", policy="greedy")
    pricer.observe(*generate_history(5000))
    estimates, cost = pricer.estimates(), np.array([5.0, 3.0, 4.0])
    pricer.update(cost={"a": 5})
    assert pricer.estimates() == estimates
    optimum = np.linalg.solve(SLOPES + SLOPES.T, SLOPES.T @ cost - LEVELS)
    assert pricer.choose([0]) == pytest.approx(optimum, rel=0.02)
    pricer.update(low={"b": 7.5}, high={"c": 8.5}, rules=Endings([0.49, 0.99]))
    restored = AssortmentPricer.from_state(pricer.to_state())
    prices = simulate_sales(pricer, 10)
    assert (prices[:, 1] >= 7.5).all() and (prices[:, 2] == 8.49).all()
    assert np.array_equal(simulate_sales(restored, 10), prices)


def test_invalid_update_and_assignment_leave_state_unchanged():
    pricer = create_pricer(MaxChange(0.1))
    state = pricer.to_state()
    with pytest.raises(RuleClash, match="maximum change"):
        pricer.update(low=12, cost=1)
    with pytest.raises(AttributeError, match=r"Call update\(cost="):
        pricer.cost = 26
    assert pricer.to_state() == state


def test_new_categories_extend_the_models():
    pricer, effects = create_pricer(covariates=["day"]), {"Mon": 0, "Sat": 8, "Sun": -5}
    prices, units, heat = generate_history(600)
    days = np.array(["Mon"] * 100 + ["Mon", "Sat"] * 100 + ["Mon", "Sat", "Sun"] * 100)
    units += np.array([effects[day] for day in days])[:, None] - heat * EFFECTS
    for rows in np.split(np.arange(600), 6):
        pricer.observe(prices[rows], units[rows], {"day": days[rows]})
    for each in (pricer, AssortmentPricer.from_state(pricer.to_state())):
        for day, effect in effects.items():
            expected = (LEVELS + SLOPES @ START)[1] + effect
            assert each.predict(START, [day])["b"].value == pytest.approx(expected, abs=0.6)
    assert list(pricer.estimates().products["a"].effects) == ["day=Mon", "day=Sat", "day=Sun"]
