"""Local search, vertex enumeration, non-convex bounds and timeouts, against exhaustive search."""

import csv
import itertools
import pickle
from importlib.util import find_spec

import numpy as np
import pytest

from pricing import Bandit, SievedGreedy
from pricing.comparison import families
from pricing.comparison import problems as generators
from solvers import Polytope, PolytopeSolver, TimeLimitError
from solvers.bounds import linear
from solvers.feasible_region import FeasibleRegion
from tests.support import solver_accuracy
from tests.support.solver_references import (
    VertexGraph,
    compute_upper_bounds,
    list_assignments,
    read_box_qp,
)

needs_scip = pytest.mark.skipif(not find_spec("pyscipopt"), reason="needs the exact extra")
SEGMENT = Polytope(lower=[-1], upper=[2])


def generate_posterior(seed, polytope):
    mean, root, radius = generators.generate_linear_reward(np.random.default_rng(seed), polytope)
    return mean, root.T @ root, radius


def enumerate_vertices(polytope):
    region = FeasibleRegion(polytope, None, 60.0).convert()
    points = region.enumerate_vertices(1e7).points * region.scaling.matrices.column_scales
    return np.unique(points.round(7) + 0.0, axis=0)


@pytest.mark.parametrize("size", [2, 5])
def test_enumeration_matches_qhull(size):
    polytope = families.generate_feature_polytope(np.random.default_rng(size), size)
    expected = np.unique(VertexGraph.from_polytope(polytope).vertices.round(7), axis=0)
    assert enumerate_vertices(polytope) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("polytope", "vertices"),
    [
        (families.build_assignment_polytope(4), list_assignments(4)),
        (families.build_cross_polytope(4), np.vstack([np.eye(4), -np.eye(4)])),
        (Polytope(A_eq=np.ones(30), b_eq=1, lower=0, upper=1), np.eye(30)),
        (Polytope(lower=[0, 3, 0], upper=[1, 3, 0]), [[0, 3, 0], [1, 3, 0]]),
    ],
)
def test_enumeration_handles_degenerate_vertices(polytope, vertices):
    assert enumerate_vertices(polytope) == pytest.approx(np.unique(vertices, axis=0))


@pytest.mark.parametrize(
    ("polytope", "vertices", "max_excess"),
    [
        (families.build_simplex(30), np.eye(30), 1e-6),
        (families.build_assignment_polytope(6), list_assignments(6), 0.1),
    ],
)
def test_oful_is_optimal_on_structured_polytopes(polytope, vertices, max_excess):
    solver = PolytopeSolver(polytope)
    for seed in range(12):
        posterior = generate_posterior(seed, polytope)
        solution = solver.optimistic(*posterior)
        optimum = compute_upper_bounds(vertices, *posterior).max()
        assert solution.value == pytest.approx(optimum)
    assert optimum - 1e-9 <= solution.bound <= optimum * (1 + max_excess)


def test_relaxations_are_valid_and_tight_without_enumeration(monkeypatch):
    monkeypatch.setattr(linear, "SEARCH_ENUMERATION_WORK", 0)
    monkeypatch.setattr(linear, "BOUND_ENUMERATION_WORK", 0)
    results = [result for seed in range(4) for result in solver_accuracy.audit_by_enumeration(seed)]
    assert all(-1e-7 <= result.slack <= 0.3 for result in results), results
    assert max(abs(result.shortfall) for result in results) <= 1e-6


def test_standard_qp_finds_the_clique_number():
    """By Motzkin and Straus, max x'Ax on the simplex is 1 - 1/k, for a largest clique of size k."""
    upper = np.triu(np.random.default_rng(3).random((14, 14)) < 0.5, 1)
    adjacency = (upper + upper.T).astype(float)
    clique_size = max(
        size
        for size in range(2, 8)
        for nodes in itertools.combinations(range(14), size)
        if adjacency[np.ix_(nodes, nodes)].sum() == size * (size - 1)
    )
    solution = PolytopeSolver(families.build_simplex(14)).quadratic(adjacency, np.zeros(14))
    assert solution.value == pytest.approx(1 - 1 / clique_size)
    assert solution.value - 1e-9 <= solution.bound <= 1.05 * solution.value


def test_published_box_qps_are_solved_with_tight_bounds(real_data):
    with (real_data / "boxqp" / "optima.csv").open() as file:
        rows = list(csv.DictReader(file))[::4]
    for row in rows:
        polytope, Q, c = read_box_qp(real_data / "boxqp" / f"{row['instance']}.in")
        solution, optimum = PolytopeSolver(polytope).quadratic(Q, c), float(row["optimum"])
        assert solution.value == pytest.approx(optimum, rel=1e-6), row
        assert optimum <= solution.bound <= 1.25 * optimum, row


@pytest.mark.parametrize(
    "solve",
    [
        lambda solver, **options: solver.quadratic([[1]], [0], **options),
        lambda solver, **options: solver.optimistic([0.1], [[1]], 1, **options),
    ],
)
def test_one_start_ascends_from_the_initial_point(solve):
    segment = PolytopeSolver(SEGMENT)
    assert solve(segment).point == pytest.approx([2])
    assert solve(segment, starts=9, initial_point=[-0.5]).point == pytest.approx([2])
    # The greedy point of OFUL is a candidate too, so it lies at the worse end here.
    mirrored = PolytopeSolver(Polytope(lower=[-2], upper=[1]))
    assert solve(mirrored, starts=1, initial_point=[0.5]).point == pytest.approx([1])
    assert solve(mirrored, starts=1, initial_point=[-7]).point == pytest.approx([-2])


def test_more_starts_and_a_good_initial_point_improve_the_result():
    polytope, Q, c = generators.generate_box_qp(np.random.default_rng(0), 80)
    solver, corner = PolytopeSolver(polytope), np.zeros(80)
    few, many = (solver.quadratic(Q, c, starts=k, initial_point=corner) for k in (1, 100))
    assert few.value < many.value
    assert solver.quadratic(Q, c, starts=1, initial_point=many.point).value >= many.value - 1e-6


def test_quartic_search_accepts_starts_and_an_initial_point():
    rng = np.random.default_rng(0)
    polytope = families.generate_price_polytope(rng, 3)
    solver, reward = PolytopeSolver(polytope), generators.generate_price_reward(rng, polytope)
    best = solver.quartic_bounds(*reward, starts=12).most_optimistic()
    warm = solver.quartic_bounds(*reward, starts=1, initial_point=best.point)
    assert warm.highest_upper() == pytest.approx(best.value)
    assert polytope.violation(warm.sieved(0.9).point) <= 1e-6


def test_results_do_not_depend_on_whether_bounds_are_read():
    polytope = families.generate_feature_polytope(np.random.default_rng(0), 10)

    def list_points(read_bounds):
        solver, points = PolytopeSolver(polytope), []
        for seed in range(2):
            solution = solver.optimistic(*generate_posterior(seed, polytope))
            assert not read_bounds or solution.bound >= solution.value
            points.append(solution.point.tolist())
        return points

    assert list_points(True) == list_points(False)


@pytest.mark.parametrize("order", [4, 6])
def test_sieved_greedy_can_be_restricted_to_vertices(order):
    polytope, vertices = families.build_assignment_polytope(order), list_assignments(order)
    fractional_count = 0
    for seed in range(4):
        mean, covariance, radius = posterior = generate_posterior(seed, polytope)
        uppers = compute_upper_bounds(vertices, *posterior)
        baseline = compute_upper_bounds(vertices, mean, covariance, -radius).max()
        level = baseline + 0.95 * (uppers.max() - baseline)
        for region in polytope, Polytope.from_vertices(vertices):
            solution = PolytopeSolver(region).sieved(*posterior, 0.95, vertices_only=True)
            assert solution.level == pytest.approx(level)
            assert solution.value == pytest.approx((vertices[uppers >= level] @ mean).max())
            assert solution.point == pytest.approx(solution.point.round(), abs=1e-9)
        point = PolytopeSolver(polytope).sieved(*posterior, 0.95).point
        fractional_count += abs(point - point.round()).max() > 1e-3
    assert fractional_count, "without the restriction, some optimum must lie inside an edge"


def test_bandit_chooses_paths_from_a_solver_restricted_to_vertices():
    rng = np.random.default_rng(0)
    solver = PolytopeSolver(families.generate_flow_polytope(rng, 16), vertices_only=True)
    bandit, theta = Bandit(16, SievedGreedy(rate=0.9), seed=0), rng.normal(size=16)
    for _ in range(15):
        action = bandit.choose(solver).action
        assert action == pytest.approx(action.round(), abs=1e-9)
        bandit.observe(action, theta @ action)


@pytest.mark.parametrize(
    ("method", "time_limit"),
    [("linear", 1e-9), *itertools.product(["quadratic", "optimistic", "sieved"], [1e-9, 0.2])],
)
def test_timeout_carries_a_feasible_point_and_a_valid_bound(method, time_limit):
    rng = np.random.default_rng(1)
    polytope = families.generate_feature_polytope(rng, 5)
    posterior, vertices = generate_posterior(1, polytope), VertexGraph.from_polytope(polytope)
    mean, covariance, _ = posterior
    arguments = {"linear": [mean], "quadratic": [covariance, mean], "sieved": [*posterior, 0.9]}
    options = {} if method == "linear" else {"starts": 10**9}
    solver = PolytopeSolver(polytope, time_limit=time_limit)
    with pytest.raises(TimeLimitError, match="did not finish") as caught:
        getattr(solver, method)(*arguments.get(method, posterior), **options)
    solution, points = pickle.loads(pickle.dumps(caught.value)).solution, vertices.vertices
    if method == "sieved":
        optimum = vertices.maximize_sieved_mean(*posterior, solution.level)
        assert compute_upper_bounds(solution.point, *posterior) >= solution.level - 1e-9
    elif method == "optimistic":
        optimum = vertices.maximize_upper_bound(*posterior)
    else:
        optimum = ((points @ covariance * (method == "quadratic") + mean) * points).sum(1).max()
    assert polytope.violation(solution.point) <= 1e-6
    assert solution.value - 1e-7 <= optimum <= solution.bound + 1e-7 < np.inf
    if time_limit > 1e-9 and method != "sieved":
        assert solution.value == pytest.approx(optimum)


@needs_scip
def test_exact_timeout_keeps_the_local_optimum():
    polytope, Q, c = generators.generate_box_qp(np.random.default_rng(0), 100)
    local = PolytopeSolver(polytope).quadratic(Q, c)
    with pytest.raises(TimeLimitError, match="did not finish") as caught:
        PolytopeSolver(polytope, time_limit=0.5).quadratic(Q, c, exact=True)
    assert caught.value.solution.value >= local.value - 1e-6
    assert caught.value.solution.bound <= local.bound + 1e-6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"starts": 0}, "starts must be an integer from 1"),
        ({"starts": 2.5}, "starts must be an integer"),
        ({"initial_point": [0, 0]}, r"initial_point must have shape \(1,\)"),
        ({"initial_point": [np.nan]}, "must be finite"),
        ({"exact": True, "vertices_only": True}, "cannot restrict"),
    ],
)
def test_invalid_search_options_raise(options, cause):
    with pytest.raises(ValueError, match=cause):
        PolytopeSolver(SEGMENT).sieved([1], [[1]], 1, 0.5, **options)
