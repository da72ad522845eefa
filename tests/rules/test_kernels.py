from itertools import product

import numpy as np
import pytest

from pricing.rules import (
    Ceiling,
    Endings,
    FeasibleSet,
    Floor,
    Gap,
    Ladder,
    MaxChange,
    MinMargin,
    RuleSet,
    build_range_bounds,
)
from pricing.rules.kernels import (
    allocate_constraint_arrays,
    compute_scalar_bounds,
    find_next_grid_price,
    load_constraints,
)
from pricing.rules.rounding import PriceRounder
from pricing.rules.sparse import PackedGrids, snap_to_grids


def build_constraints(rule_set):
    constraints = allocate_constraint_arrays(rule_set)
    load_constraints(constraints, FeasibleSet(rule_set, np.nan, np.nan))
    return constraints


def test_scalar_bounds_match_the_vectorized_bounds():
    rng = np.random.default_rng(0)
    for _ in range(50):
        low, floor, cost = rng.uniform(1, 3, 3)
        high, ceiling = rng.uniform(5, 8, 2)
        margin, change, current = rng.uniform(0, 0.3), rng.uniform(0.1, 0.9), rng.uniform(4, 5)
        rules = [Floor(floor), Ceiling(ceiling), MinMargin(margin), MaxChange(change)]
        expected = FeasibleSet(
            RuleSet(rules, "a"), current, cost, build_range_bounds([low], [high])
        )
        actual = compute_scalar_bounds(low, high, floor, ceiling, margin, change, cost, current)
        assert actual == pytest.approx((expected.lower[0], expected.upper[0]))


@pytest.mark.parametrize("rule", [Endings([0.49, 0.99]), Ladder([0.5, 1.5, 2.25, 9])], ids=str)
def test_compiled_grid_lookup_matches_the_grid(rule):
    rule_set = RuleSet([rule], "a")
    constraints, grid = build_constraints(rule_set), rule_set.get_grid(0)
    packed = PackedGrids(np.array([1e-300]), np.array([np.inf]), *constraints[4:])
    for price in (0.0, 0.49, 0.5, 2.25, 7.3, 20.0, np.inf):
        if price < np.inf:
            assert snap_to_grids(packed, np.array([price]), 1) == grid.snap_up(price)
        assert snap_to_grids(packed, np.array([price]), -1) == grid.snap_down(price)
    for price in np.random.default_rng(0).uniform(1, 8, 50):
        assert find_next_grid_price(constraints, 0, price, 1) == grid.snap_up(price)
        assert find_next_grid_price(constraints, 0, price, -1) == grid.snap_down(price)


def test_rounding_finds_the_best_grid_prices_under_a_gap():
    rule_set = RuleSet([Floor(1), Ceiling(6), Endings([0.49, 0.99]), Gap("a", "b", 1.3)], "ab")
    rounder = PriceRounder(build_constraints(rule_set), rule_set.list_grids())
    target, weights = np.array([3.1, 3.3]), np.array([1.0, 4.0])
    points = np.array(list(product(rule_set.get_grid(0).list_prices(1, 6), repeat=2)))
    points = points[points[:, 0] >= 1.3 * points[:, 1]]
    expected = points[((points - target) ** 2 @ weights).argmin()]
    actual = rounder.round_prices(target, np.diag(-weights), 2 * weights * target)
    assert actual.tolist() == expected.tolist()
