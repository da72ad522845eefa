import json
import subprocess
import sys
from fractions import Fraction
from itertools import combinations, pairwise, product

import numpy as np
import pytest

from pricing.rules import (
    BasketCap,
    Ceiling,
    CurrencyUnit,
    Endings,
    FeasibleSet,
    Floor,
    Frozen,
    Gap,
    Ladder,
    LinearRule,
    MaxChange,
    MinMargin,
    PriceBound,
    RuleClash,
    RuleSet,
    build_product_constraints,
    rule_from_json,
)

EXAMPLES = {
    Floor(1, "cola"): 'the floor (min) of 1.00 for "cola"',
    Ceiling(2.505): "the ceiling (max) of 2.505",
    MinMargin(0.2): "the minimum margin of 20%",
    MaxChange(0.075): "the maximum change of 7.5%",
    Frozen(42): 'the frozen price for "42"',
    Ladder([3, 1.5, 3]): "the ladder of 1.50 and 3.00",
    Endings([0.99, 0.49]): "the ending .49 or .99",
    Endings(0.09, every=0.1): "the ending .09 in every 0.10",
    CurrencyUnit(0.05): "the currency unit of 0.05",
    Gap("a", "b", 1.15, 0.1): 'the gap that keeps "a" at least 1.15 x "b" + 0.10',
    BasketCap({"a": 2, "b": 1}, 9): 'the cap of 9.00 on the basket 2 x "a" + "b"',
    BasketCap(["a", "b"], max_rise=0.02): 'the cap of a 2% rise on the basket "a" + "b"',
    LinearRule({"a": 1, "b": -2}, at_most=0): 'the rule that "a" - 2 x "b" is at most 0.00',
}


def build_feasible_set(rules, names="ab", current=np.nan, cost=np.nan, **options):
    return FeasibleSet(RuleSet(rules, names), current, cost, **options)


@pytest.mark.parametrize("rule", EXAMPLES, ids=str)
def test_a_rule_describes_itself_and_round_trips_through_json(rule):
    assert str(rule) == EXAMPLES[rule]
    assert rule_from_json(json.loads(json.dumps(rule.to_json()))) == rule


@pytest.mark.parametrize(
    ("build_rule", "cause"),
    [
        (lambda: MaxChange(10), "write 0.1 for 10%"),
        (lambda: MinMargin(1), "write 0.1 for 10%"),
        (lambda: Floor("cola", 1.0), "must be a number"),
        (lambda: Ceiling(float("nan")), "finite"),
        (lambda: Ladder([]), "at least one"),
        (lambda: Endings([0.99], every=0.5), "must be below"),
        (lambda: Gap("a", "a"), "twice"),
        (lambda: BasketCap({"a": 1}), "needs a cap"),
        (lambda: LinearRule({"a": 0}, 1), "other than 0"),
        (lambda: rule_from_json({"rule": "Flor"}), 'Did you mean "Floor"'),
        (lambda: rule_from_json({"rule": "Floor"}), "does not describe a rule"),
        (lambda: RuleSet([Floor(1, "colla")], ["cola"]), 'Did you mean "cola"'),
        (lambda: RuleSet([3], ["cola"]), "such as MinMargin"),
        (lambda: RuleSet([Gap("a", "b")], "ab", stores="xy"), "No store sells all"),
        (lambda: RuleSet([Endings(0.99), CurrencyUnit(0.05)], "a"), "No price obeys both"),
        (lambda: build_product_constraints([Gap("a", "b")]), "AssortmentPricer"),
    ],
)
def test_bad_rules_name_the_cause(build_rule, cause):
    with pytest.raises(ValueError, match=cause):
        build_rule()


def test_importing_rules_loads_no_slow_module():
    slow = "{'numba', 'pandas', 'cvxpy', 'pulp', 'pydantic', 'scipy'}"
    code = f"import sys; from pricing import Gap; sys.exit(len({slow} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_bounds_tolerate_floating_point_error():
    prices = build_feasible_set(
        [MaxChange(0.1), MinMargin(0.2), CurrencyUnit(0.01)], "abc", 1.1, [0, 0.8, 0.81]
    )
    assert prices.lower.tolist() == [0.99, 1.0, 1.02]
    assert prices.upper.tolist() == [1.21] * 3


def test_a_products_own_rule_replaces_the_general_one():
    rules = [MaxChange(0.1), MaxChange(0.5, "b"), Endings(0.99), Ladder([9, 14, 16], "b")]
    prices = build_feasible_set([*rules, Frozen("c")], "abc", 10.0)
    assert prices.project([20, 20, 20]).tolist() == [10.99, 14, 10]


@pytest.mark.parametrize(
    ("rules", "low", "high", "expected"),
    [
        ([], 1, 2, []),
        ([Endings([0.49, 0.99])], 0, 1.99, [0.49, 0.99, 1.49, 1.99]),
        ([Endings(90)], 100, 300, [190, 290]),
        ([Endings([0, 0.5])], 0, 1, [0.5, 1]),
        ([CurrencyUnit(0.05)], 1.1, 1.2, [1.1, 1.15, 1.2]),
        ([Endings([0.95, 0.99]), CurrencyUnit(0.05)], 1, 3, [1.95, 2.95]),
        ([Ladder([1, 1.99, 2.99]), Endings(0.99)], 1, 9, [1.99, 2.99]),
        ([Endings(0.99)], 999_999, 1_000_001, [999_999.99, 1_000_000.99]),
    ],
)
def test_allowed_prices_of_one_product(rules, low, high, expected):
    assert build_product_constraints(rules).list_grid_prices(low, high).tolist() == expected


def test_an_infeasible_ending_names_the_product_and_the_rules():
    with pytest.raises(RuleClash) as error:
        build_feasible_set(
            [Floor(10), Ceiling(10.5), Endings(0.99), MinMargin(0.1)], ["cola"], cost=1
        )
    assert str(error.value).startswith(
        'No legal price for "cola". These rules clash: the floor (min) of 10.00; '
        "the ceiling (max) of 10.50; the ending .99."
    )


def test_the_callers_bounds_apply_with_the_rules():
    rule_set = RuleSet([Gap("b", "a", amount=1), Frozen("b")], "abc", unit=0.01)
    observed = PriceBound("the prices seen", upper=[np.nan, np.nan, 7])
    assert FeasibleSet(rule_set, [2, 5, 5], 0, [observed]).project([9, 9, 9]).tolist() == [4, 5, 7]


def test_a_basket_may_rise_by_a_share():
    prices = build_feasible_set(
        [BasketCap({"a": 2, "b": 1}, max_rise=0.1), CurrencyUnit(0.01)], "ab", [1, 3]
    )
    assert prices.project([1.25, 3.3]) @ [2, 1] == pytest.approx(5.5)


def generate_joint_rules(random, names):
    rules = []
    for _ in range(random.integers(1, 5)):
        dearer, cheaper = random.choice(names, 2, replace=False)
        rules.append(Gap(dearer, cheaper, random.integers(70, 130) / 100, random.integers(3) / 4))
    weights = dict(zip(names, random.integers(1, 4, len(names)).tolist(), strict=True))
    return [*rules, BasketCap(weights, round(sum(weights.values()) * random.uniform(1.5, 4), 2))]


def is_satisfied_exactly(rule, prices):
    def to_fraction(value):
        return Fraction(repr(float(value)))

    return all(
        sum(
            to_fraction(w) * to_fraction(prices[name])
            for w, name in zip(weights, rule.products, strict=True)
        )
        <= to_fraction(rhs)
        for weights, rhs, _ in rule.build_inequalities()
    )


@pytest.mark.parametrize("seed", range(40))
def test_rounding_under_joint_rules_matches_brute_force(seed):
    random = np.random.default_rng(seed)
    names = list("abc")
    joint = generate_joint_rules(random, names)
    grid_prices = [1.49, 1.99, 2.49, 2.99, 3.49, 3.99, 4.49, 4.99]
    feasible_points = [
        prices
        for prices in product(grid_prices, repeat=3)
        if all(is_satisfied_exactly(rule, dict(zip(names, prices, strict=True))) for rule in joint)
    ]
    rules = [
        Floor(1),
        Ceiling(5),
        Ladder(grid_prices) if seed % 2 else Endings([0.49, 0.99]),
        *joint,
    ]
    if not feasible_points:
        with pytest.raises(RuleClash, match="These rules clash: the"):
            build_feasible_set(rules, names)
        return
    target = random.uniform(1.49, 4.99, 3)
    rounded = build_feasible_set(rules, names).project(target)
    assert tuple(rounded) in feasible_points
    minimum = np.abs(np.array(feasible_points) / target - 1).sum(axis=1).min()
    assert np.abs(rounded / target - 1).sum() == pytest.approx(minimum, rel=1e-5)


@pytest.mark.parametrize("scale", [0.01, 1, 1e6])
def test_a_long_chain_of_gaps_is_rounded_at_any_scale(scale):
    names = [f"p{index}" for index in range(15)]
    gaps = [Gap(dearer, cheaper, 1.07) for cheaper, dearer in pairwise(names)]
    prices = build_feasible_set([*gaps, CurrencyUnit(min(scale / 100, 0.01))], names)
    rounded = prices.project(scale * 1.07 ** np.arange(15))
    assert all(is_satisfied_exactly(gap, dict(zip(names, rounded, strict=True))) for gap in gaps)
    assert rounded == pytest.approx(scale * 1.07 ** np.arange(15), rel=0.05)


@pytest.mark.parametrize("seed", range(12))
def test_the_conflict_named_is_a_smallest_one(seed):
    from scipy.optimize import linprog

    random = np.random.default_rng(seed)
    names = list("abcd")
    joint = [Gap(*random.choice(names, 2, replace=False), amount=1.1 + k / 10) for k in range(6)]
    rows = [
        (np.eye(4)[index] * sign, limit) for index in range(4) for sign, limit in ((1, 4), (-1, -1))
    ]
    for gap in joint:
        weights = [(name == gap.cheaper) - (name == gap.dearer) for name in names]
        rows.append((np.array(weights), -gap.amount))

    def is_infeasible(chosen):
        matrix, rhs = zip(*chosen, strict=True)
        return linprog(np.zeros(4), matrix, rhs, bounds=(None, None)).status == 2

    if not is_infeasible(rows):
        assert build_feasible_set([Floor(1), Ceiling(4), *joint], names).components
        return
    with pytest.raises(RuleClash) as error:
        build_feasible_set([Floor(1), Ceiling(4), *joint], names)
    conflict_size = str(error.value).count(";") + 1
    assert any(map(is_infeasible, combinations(rows[::-1], conflict_size)))
    assert not any(map(is_infeasible, combinations(rows, conflict_size - 1)))


def test_endings_are_reported_only_when_they_cause_the_conflict():
    rules = [Floor(1), Ceiling(5), Endings(0.99)]
    with pytest.raises(RuleClash, match=r'ending \.99 for "a"; the ending \.99 for "b"'):
        build_feasible_set([*rules, Gap("a", "b", amount=0.2, max_amount=0.7)])
    with pytest.raises(RuleClash) as error:
        build_feasible_set([*rules, Gap("a", "b", amount=4.5)])
    assert "ending" not in str(error.value)


@pytest.mark.parametrize(
    "rules",
    [
        [Gap("b", "a", 1.1, 1.1, max_amount=1.1), CurrencyUnit(0.01)],
        [Gap("a", "b", amount=0.01), Gap("b", "a"), CurrencyUnit(0.01)],
        [Gap("a", "b", amount=0.2, max_amount=0.7), Endings(0.99)],
    ],
)
def test_a_conflict_is_found_when_prices_have_no_ceiling(rules):
    with pytest.raises(RuleClash, match="the gap that keeps"):
        build_feasible_set(rules, current=[3, 2])
