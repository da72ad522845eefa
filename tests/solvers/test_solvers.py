"""The solver's methods: accuracy, degenerate polytopes and invalid input."""

import pickle
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.optimize import minimize

from pricing.comparison import families
from pricing.comparison import problems as generators
from solvers import CovarianceError, InfeasibleError, Polytope, PolytopeSolver, UnboundedError
from solvers.feasible_region import FeasibleRegion
from solvers.problems import BanditProblem, LinearProblem, record_problems
from tests.support import solver_accuracy
from tests.support.solver_references import VertexGraph, compute_upper_bounds

needs_scip = pytest.mark.skipif(not find_spec("pyscipopt"), reason="needs the exact extra")
SQUARE = Polytope(lower=[-1, -1], upper=[1, 1])


def generate_case(seed, size):
    rng = np.random.default_rng(seed)
    polytope = families.generate_feature_polytope(rng, size)
    mean, root, radius = generators.generate_linear_reward(rng, polytope)
    return polytope, (mean, root.T @ root, radius)


@pytest.mark.parametrize(
    ("checks", "count"),
    [
        (solver_accuracy.audit_by_enumeration, 42),
        pytest.param(solver_accuracy.audit_by_scip, 5, marks=needs_scip),
        pytest.param(solver_accuracy.audit_by_exact_mode, 1, marks=needs_scip),
    ],
)
def test_random_problems_match_reference_optima(checks, count):
    for seed in range(count):
        for check in checks(seed):
            assert check.violation <= 1e-6, (seed, check)
            assert check.slack >= -1e-6, (seed, check)
            assert abs(check.shortfall) <= 1e-6, (seed, check)


def test_oful_on_a_square_matches_closed_form():
    # U = x + 2 sqrt(9 y^2 + 16 x^2) is highest where x = 1 and y = +-1.
    solution = PolytopeSolver(SQUARE).optimistic([1, 0], np.diag([16, 9]), 2)
    assert abs(solution.point).tolist() == [1, 1]
    assert solution.value == pytest.approx(11)
    assert solution.optimal


@pytest.mark.parametrize("size", [3, 20])
def test_ties_resolve_to_a_vertex(size):
    """From the middle of a face an ascent could not start, and at 0 Greedy would never learn."""
    cube, zeros = Polytope(lower=-np.ones(size), upper=1), np.zeros(size)
    for c in zeros, np.eye(size)[1]:
        assert abs(PolytopeSolver(cube).linear(c).point).tolist() == [1] * size
    best = PolytopeSolver(cube).optimistic(zeros, np.eye(size), 1)
    assert best.value == pytest.approx(np.sqrt(size))


def test_sieved_on_a_segment_matches_closed_form():
    # With mean -x and deviation x on [0, 1], U = 2x and L = -4x: the level is 2 x rate.
    solver = PolytopeSolver(Polytope(lower=[0], upper=[1]))
    solution = solver.sieved([-1], [[1]], 3, 0.25)
    found = solution.level, solution.point[0], solution.value, solution.proven_rate
    assert found == pytest.approx((0.5, 0.25, -0.25, 0.25), abs=1e-6)


def test_rate_zero_is_greedy_and_rate_one_is_oful():
    polytope, posterior = generate_case(0, 4)
    greedy, oful = (
        PolytopeSolver(polytope).linear(posterior[0]),
        PolytopeSolver(polytope).optimistic(*posterior),
    )
    assert PolytopeSolver(polytope).sieved(*posterior, 0).point == pytest.approx(greedy.point)
    assert PolytopeSolver(polytope).sieved(*posterior, 1).point == pytest.approx(oful.point)
    assert greedy.point != pytest.approx(oful.point)


def test_baseline_and_proven_rate_match_reference():
    polytope, (mean, covariance, _) = generate_case(1, 4)
    posterior = mean, covariance, 1.0
    baseline = -minimize(
        lambda x: -compute_upper_bounds(x, mean, covariance, -1.0),
        mean,
        bounds=np.column_stack([polytope.lower, polytope.upper]),
        constraints={"type": "ineq", "fun": lambda x: polytope.b - polytope.A @ x},
        tol=1e-12,
    ).fun
    span = VertexGraph.from_polytope(polytope).maximize_upper_bound(*posterior) - baseline
    solution = PolytopeSolver(polytope).sieved(*posterior, 0.8)
    assert solution.level == pytest.approx(baseline + 0.8 * span, rel=1e-6)
    assert (
        0
        < solution.proven_rate
        <= (compute_upper_bounds(solution.point, *posterior) - baseline) / span + 1e-6
    )


@needs_scip
def test_exact_mode_closes_the_relaxation_gap(capfd, monkeypatch):
    monkeypatch.setattr(FeasibleRegion, "enumerate_vertices", lambda *_: None)
    monkeypatch.setattr("solvers.quadratic_program.compute_lagrangian_bound", lambda *_: np.inf)
    polytope, posterior = generate_case(2, 4)
    solver, graph = PolytopeSolver(polytope), VertexGraph.from_polytope(polytope)
    Q, c = np.diag([1.0, 2.0, 3.0, 1.0]), np.ones(4)
    assert not solver.optimistic(*posterior).optimal
    assert not solver.quadratic(Q, c).optimal
    sieved = solver.sieved(*posterior, 0.9, exact=True)
    for solution, optimum in (
        (solver.optimistic(*posterior, exact=True), graph.maximize_upper_bound(*posterior)),
        (
            solver.quadratic(Q, c, exact=True),
            (graph.vertices**2 @ Q + graph.vertices).sum(1).max(),
        ),
        (sieved, graph.maximize_sieved_mean(*posterior, sieved.level)),
    ):
        assert solution.optimal
        assert solution.value == pytest.approx(optimum, rel=1e-6)
    assert sieved.proven_rate >= 0.9 - 1e-6
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("seed", range(3))
def test_box_confidence_set_and_relaxation_bracket_the_optimum(seed):
    polytope, (mean, covariance, radius) = generate_case(seed, 4)
    solver, optimum = (
        PolytopeSolver(polytope),
        VertexGraph.from_polytope(polytope).maximize_upper_bound(mean, covariance, radius),
    )
    relaxed = solver.linear_bounds(mean, np.linalg.cholesky(covariance).T, radius).relaxed()
    for solution in solver.box_optimistic(mean, covariance, radius), relaxed:
        assert polytope.violation(solution.point) <= 1e-6
        assert solution.value == pytest.approx(
            compute_upper_bounds(solution.point, mean, covariance, radius)
        )
        assert solution.value - 1e-9 <= optimum <= solution.bound


def solve_each_class(polytope, scale=1.0):
    """Solve one problem of each class, in variables that are `scale` times as large."""
    rng, solver = np.random.default_rng(7), PolytopeSolver(polytope)
    size, per_unit = polytope.dimension, np.ones(polytope.dimension) / scale
    mean, root = rng.normal(size=size) * per_unit, rng.normal(size=(2, size)) * per_unit
    Q = rng.normal(size=(size, size)) * np.outer(per_unit, per_unit)
    forms = rng.normal(size=(size, 3, size + 1)) * np.append(1, per_unit) * per_unit[:, None, None]
    quartic = solver.quartic_bounds(-1 / per_unit, forms[:, 0], forms[:, 1:], 2)
    return [
        solver.linear(mean),
        solver.quadratic(Q, mean),
        solver.quadratic(-root.T @ root, mean),
        solver.optimistic(mean, root.T @ root, 2),
        solver.sieved(mean, root.T @ root, 2, 0.9),
        quartic.most_optimistic(),
        quartic.sieved(0.9),
    ]


@pytest.mark.parametrize("scale", [0.01, 1e6, [0.01, 1, 1e6]])
@pytest.mark.parametrize("with_bounds", [True, False])
def test_results_are_invariant_to_scaling(scale, with_bounds):
    plain = generate_case(3, 3)[0]
    scaled = Polytope(
        plain.A / scale, plain.b, lower=plain.lower * scale, upper=plain.upper * scale
    )
    if not with_bounds:
        rows = np.vstack([scaled.A, np.eye(3), -np.eye(3)])
        scaled = Polytope(rows, np.concatenate([scaled.b, scaled.upper, -scaled.lower]))
    for expected, found in zip(
        solve_each_class(plain), solve_each_class(scaled, np.array(scale)), strict=True
    ):
        assert scaled.violation(found.point) <= 1e-6
        assert found.value == pytest.approx(expected.value, rel=1e-4)
        assert expected.value - 1e-6 <= found.bound < np.inf


@pytest.mark.parametrize(
    "point",
    [
        Polytope(lower=[3, 1, 2], upper=[3, 1, 2]),
        Polytope(A_eq=[[1, 1, 0], [0, 1, 1], [1, 0, 1]], b_eq=[4, 3, 5]),
        Polytope([[-1, 0, 0], [0, -1, 0], [0, 0, -1], [0.1, 0.2, 0.3]], [-3, -1, -2, 1.1]),
        Polytope.from_vertices([[3, 1, 2], [3, 1, 2]]),
    ],
    ids=["bounds", "equalities", "inequalities", "vertices"],
)
def test_single_point_polytope(point):
    for solution in solve_each_class(point):
        assert solution.point == pytest.approx([3, 1, 2], abs=1e-6)
        assert solution.bound == pytest.approx(solution.value, rel=1e-3)


@pytest.mark.parametrize(
    ("constraints", "vertices"),
    [
        (Polytope([[1, 1, 1], [-1, -1, -1]], [1, -1], lower=[0, 0, 0]), np.eye(3)),
        (
            Polytope(
                [[1, 0, 1], [-1, 0, 1], [0, 1, 1], [0, -1, 1], [0, 0, 1], [0, 0, 0], [1, 1, 1]],
                [1, 1, 1, 1, 1, 0, np.inf],
                lower=[-np.inf, -1e12, 0],
            ),
            [[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0], [0, 0, 1], [0, 0, 0.5]],
        ),
    ],
    ids=["flat triangle", "pyramid with redundant rows"],
)
def test_constraints_and_vertices_agree(constraints, vertices):
    hull = Polytope.from_vertices(vertices)
    for first, second in zip(solve_each_class(constraints), solve_each_class(hull), strict=True):
        assert first.value == pytest.approx(second.value, rel=1e-4)
        assert max(hull.violation(first.point), constraints.violation(second.point)) <= 1e-6


@pytest.mark.parametrize(("covariance", "radius"), [(np.zeros((2, 2)), 3), (np.eye(2), 0)])
def test_without_uncertainty_every_policy_is_greedy(covariance, radius):
    solver, posterior = PolytopeSolver(SQUARE), ([2, -1], covariance, radius)
    for solution in solver.optimistic(*posterior), solver.sieved(*posterior, 0.5):
        assert solution.point == pytest.approx([1, -1])
        assert solution.bound == pytest.approx(3, rel=1e-6)


def test_violation_measures_the_worst_constraint():
    assert Polytope([[1, 1]], [1], lower=[0, 0]).violation([2, -0.25]) == 0.75
    assert Polytope.from_vertices([[0, 0], [2, 0]]).violation([1, 3]) == pytest.approx(3)


def test_solvers_and_solutions_can_be_pickled():
    solver = PolytopeSolver(SQUARE, "scipy")
    solution = solver.sieved([1, 0], np.eye(2), 2, 0.5)
    solver_copy, copy = pickle.loads(pickle.dumps((solver, solution)))
    assert (copy.bound, copy.proven_rate) == (solution.bound, solution.proven_rate)
    assert solver_copy.linear([1, 2]).value == 3


def test_recording_keeps_copies_of_the_problems():
    solver, c = PolytopeSolver(SQUARE), np.array([1.0, 2.0])
    with record_problems() as problems:
        solver.linear(c)
        solver.optimistic(c, np.eye(2), 1)
        level = solver.sieved(c, np.eye(2), 1, 0.5).level
    c[:] = 0
    solver.linear(c)
    assert list(map(type, problems)) == [LinearProblem, BanditProblem, BanditProblem]
    assert (problems[0].c.tolist(), problems[2].level) == ([1, 2], level)


@pytest.mark.parametrize(
    ("parts", "error", "cause"),
    [
        ({}, ValueError, "number of variables is unknown"),
        ({"A": [[1, 1]]}, ValueError, "A together with b"),
        ({"A": [[1, 1], [1]], "b": 1}, ValueError, "rows of equal length"),
        ({"A": [[1, np.nan]], "b": 1}, ValueError, r"A\[0, 1\] is nan"),
        ({"A": [[1, 1]], "b": [1, 2]}, ValueError, "b must have shape"),
        ({"lower": [0, None]}, ValueError, "lower holds NaN or None"),
        ({"lower": np.zeros(2_000_001)}, ValueError, "1 to 2,000,000"),
        ({"lower": [0, 2], "upper": 1}, InfeasibleError, r"lower\[1\] = 2.0"),
        ({"A": [[1, 1]], "b": -1, "lower": 0, "upper": 1}, InfeasibleError, "empty"),
        ({"A": [[1, 0], [-1, 0]], "b": [0, -1]}, InfeasibleError, "empty"),
        ({"A": [[0, 1], [0, -1]], "b": [0, -1]}, InfeasibleError, "empty"),
        (
            {"A_eq": [[1], [1]], "b_eq": [0, 1e-4], "lower": -1, "upper": 1},
            InfeasibleError,
            "empty",
        ),
        (
            {"A": [[1, -1]], "b": 1, "lower": 0, "upper": [1, np.inf]},
            UnboundedError,
            r"x\[1\] can rise",
        ),
        ({"upper": [1, 1]}, UnboundedError, r"x\[0\] can fall"),
    ],
)
def test_invalid_polytope_raises(parts, error, cause):
    with pytest.raises(error, match=cause):
        PolytopeSolver(Polytope(**parts)).check_bounded()


@pytest.mark.parametrize(
    ("method", "arguments", "error", "cause"),
    [
        ("linear", ([1, 2, 3],), ValueError, r"c must have shape \(2,\)"),
        ("linear", (["a", 2],), ValueError, "only numbers"),
        ("quadratic", ([[1, 0], [0, np.inf]], [0, 0]), ValueError, r"Q\[1, 1\] is inf"),
        ("optimistic", ([0, 0], [[1, 0], [0, -1]], 1), CovarianceError, "never negative"),
        ("optimistic", ([0, 0], [[1, 0.5], [0, 1]], 1), CovarianceError, "symmetric"),
        ("optimistic", ([0, 0], [[1e-8, 2], [2, 1e8]], 1), CovarianceError, "semidefinite"),
        ("optimistic", ([0, 0], np.eye(2), -1), ValueError, "radius must be between 0"),
        ("sieved", ([0, 0], np.eye(2), 1, 1.5), ValueError, "rate must be between 0 and 1"),
        ("update", ([[1, 1]],), ValueError, "must be a Polytope"),
        ("update", (Polytope([[1, 1]], [-3], lower=-1, upper=1),), InfeasibleError, "empty"),
    ],
)
def test_invalid_argument_raises_and_preserves_state(method, arguments, error, cause):
    solver = PolytopeSolver(SQUARE)
    with pytest.raises(error, match=cause):
        getattr(solver, method)(*arguments)
    assert solver.linear([1, -2]).point.tolist() == [1, -1]


def test_polytope_copies_its_arrays():
    b = np.array([1.0])
    polytope = Polytope([[1, 1]], b, lower=[0, 0])
    b[0] = 5
    assert PolytopeSolver(polytope).linear([1, 0]).value == pytest.approx(1)
    with pytest.raises(ValueError, match="read-only"):
        polytope.b[0] = 5
