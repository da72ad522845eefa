"""The contract that every back end must meet, a user's own included."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import highspy
import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from scipy.sparse import csr_array, issparse

from pricing.comparison import families
from pricing.comparison import problems as generators
from solvers import Backend, Polytope, PolytopeSolver, SolverError, TimeLimitError, UnboundedError
from solvers.backends import BUILT_IN
from tests.support.solver_references import (
    VertexGraph,
    compute_profit_moments,
    compute_upper_bounds,
)

NO_SCIP = pytest.mark.skipif(not find_spec("pyscipopt"), reason="needs the exact extra")
TRIANGLE = Polytope([[1, 2]], [4], lower=0, upper=[3, 9])


class InteriorPoint(Backend):
    def linear(self, c):
        p = self.polytope
        limits = np.column_stack([p.lower, p.upper])
        return linprog(-c, p.A, p.b, p.A_eq, p.b_eq, limits, method="highs-ipm").x


@pytest.fixture(
    params=[
        *(pytest.param(name, marks=[NO_SCIP] * (name == "scip")) for name in BUILT_IN),
        InteriorPoint,
    ]
)
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def polytope():
    return families.generate_feature_polytope(np.random.default_rng(0), 3)


def assert_optimal(polytope, solution, optimum):
    assert polytope.violation(solution.point) <= 1e-6
    assert solution.value == pytest.approx(optimum, rel=1e-6, abs=1e-6)
    assert optimum - 1e-7 * max(1, abs(optimum)) <= solution.bound < np.inf


def test_linear_finds_the_best_vertex(backend, polytope):
    solver, vertices = (
        PolytopeSolver(polytope, backend),
        VertexGraph.from_polytope(polytope).vertices,
    )
    for c in [*np.random.default_rng(1).normal(size=(5, 3)), np.zeros(3), np.eye(3)[1]]:
        solution = solver.linear(c)
        assert_optimal(polytope, solution, (vertices @ c).max())
        assert solution.optimal


def test_concave_quadratic_matches_a_general_solver(backend, polytope):
    rng = np.random.default_rng(2)
    skew, c = rng.normal(size=(3, 3)), 5 * rng.normal(size=3)
    Q = skew - skew.T - np.diag([1.0, 0.5, 0.2])
    reference = minimize(
        lambda x: -(x @ Q @ x + c @ x),
        np.zeros(3),
        bounds=np.column_stack([polytope.lower, polytope.upper]),
        constraints={"type": "ineq", "fun": lambda x: polytope.b - polytope.A @ x},
        tol=1e-12,
    )
    solution = PolytopeSolver(polytope, backend).quadratic(Q, c)
    assert_optimal(polytope, solution, -reference.fun)
    assert solution.optimal


def test_convex_quadratic_is_maximized_at_a_vertex(backend, polytope):
    Q, c, vertices = (
        np.diag([1.0, 2.0, 0.0]),
        np.ones(3),
        VertexGraph.from_polytope(polytope).vertices,
    )
    optimum = (vertices**2 @ Q.diagonal() + vertices @ c).max()
    assert_optimal(polytope, PolytopeSolver(polytope, backend).quadratic(Q, c), optimum)


def test_optimistic_and_sieved_match_enumeration(backend, polytope):
    mean, covariance = np.array([1.0, 0.3, 0.0]), [[0.1, -0.2, 0], [-0.2, 1, 0.3], [0, 0.3, 2]]
    posterior, graph = (mean, np.array(covariance), 3.0), VertexGraph.from_polytope(polytope)
    solver = PolytopeSolver(polytope, backend)
    assert_optimal(polytope, solver.optimistic(*posterior), graph.maximize_upper_bound(*posterior))
    sieved = solver.sieved(*posterior, 0.9)
    assert_optimal(polytope, sieved, graph.maximize_sieved_mean(*posterior, sieved.level))
    assert compute_upper_bounds(sieved.point, *posterior) >= sieved.level - 1e-12
    assert sieved.value < (graph.vertices @ mean).max() - 1e-3, "the sieve must bind"


def test_quartic_bounds_match_a_grid(backend):
    rng = np.random.default_rng(4)
    prices = families.generate_price_polytope(rng, 2)
    reward = generators.generate_price_reward(rng, prices)
    grid = np.stack(np.meshgrid(*np.linspace(prices.lower, prices.upper, 301).T), -1)
    grid = grid[(grid @ prices.A.T <= prices.b).all(axis=-1)]
    means, deviations = compute_profit_moments(grid, reward)
    uppers = means + reward.radius * deviations
    bounds = PolytopeSolver(prices, backend).quartic_bounds(*reward)
    top, sieved = bounds.most_optimistic(), bounds.sieved(0.9)
    passing = means[uppers >= sieved.level]
    assert passing.max() < means.max(), "the sieve must bind"
    lowers = means - reward.radius * deviations
    assert bounds.highest_lower() == pytest.approx(lowers.max(), rel=1e-3)
    for solution, best, radius in (top, uppers.max(), reward.radius), (sieved, passing.max(), 0):
        mean, deviation = compute_profit_moments(solution.point, reward)
        assert prices.violation(solution.point) <= 1e-6
        assert solution.value == pytest.approx(mean + radius * deviation)
        assert solution.bound >= solution.value >= best - 1e-6
        assert mean + reward.radius * deviation >= sieved.level - 1e-9


def test_equalities_and_fixed_variables(backend):
    segment = Polytope(A_eq=[[1, 1, 0], [2, 2, 0]], b_eq=[1, 2], lower=[0, 0, 5], upper=[1, 1, 5])
    solver = PolytopeSolver(segment, backend)
    assert solver.linear([1, 2, -1]).point == pytest.approx([0, 1, 5])
    assert solver.quadratic(-np.eye(3), [1, 0, 0]).point == pytest.approx([0.75, 0.25, 5])
    assert solver.optimistic([0, 1, 0], np.diag([4, 0, 0]), 1).point == pytest.approx([1, 0, 5])


def test_update_takes_new_limits_and_new_rows(backend):
    solver = PolytopeSolver(TRIANGLE, backend)
    earlier = solver.linear([1, 1])
    solver.update(TRIANGLE.with_limits(b=[3.5]))
    assert solver.linear([1, 1]).point == pytest.approx([3, 0.25])
    assert solver.quadratic(-np.eye(2), [2, 8]).point == pytest.approx([0, 1.75], abs=1e-6)
    solver.update(Polytope([[1, 1, 1]], [1], lower=[0, 0, 0]))
    assert solver.linear([1, 3, 2]).point == pytest.approx([0, 1, 0])
    assert earlier.bound == pytest.approx(3.5), "a bound belongs to the polytope that it solved"


@pytest.mark.parametrize(
    "name", ["highs", "scipy", "pulp", "cvxpy", pytest.param("scip", marks=NO_SCIP)]
)
def test_timeout_raises_time_limit_error(name):
    rng = np.random.default_rng(5)
    solver = PolytopeSolver(families.generate_feature_polytope(rng, 30), name, time_limit=1e-9)
    with pytest.raises(TimeLimitError, match="did not finish within 1e-09 s"):
        solver.linear(rng.normal(size=30))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ([9.0, 9.0], "outside the polytope"),
        ([np.nan, 0.0], "outside"),
        ([0.0], "shape"),
        (None, "shape"),
    ],
)
def test_invalid_point_raises_solver_error(answer, cause):
    class Wrong(Backend):
        def linear(self, c):
            return answer

    with pytest.raises(SolverError, match=cause):
        PolytopeSolver(TRIANGLE, Wrong).linear([1, 1])


def test_small_violation_is_projected_and_suboptimal_point_has_a_gap():
    class Inexact(InteriorPoint):
        def linear(self, c):
            return super().linear(c) + 1e-6

    class LowerCorner(Backend):
        def linear(self, c):
            return self.polytope.lower

    assert TRIANGLE.violation(PolytopeSolver(TRIANGLE, Inexact).linear([1, 1]).point) < 1e-8
    poor = PolytopeSolver(TRIANGLE, LowerCorner).linear([1, 1])
    assert (poor.value, poor.bound, poor.optimal) == (0, pytest.approx(3.5), False)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [("gurobi", "Choose from: highs"), (dict, "subclass"), (Backend, "must define linear")],
)
def test_invalid_backend_raises_value_error(wrong, cause):
    with pytest.raises(ValueError, match=cause):
        PolytopeSolver(TRIANGLE, wrong)


@pytest.mark.parametrize("convert", [np.array, csr_array])
def test_unbounded_region_with_a_finite_optimum(backend, convert):
    polytope = Polytope(convert([[-1.0, -2.0, 0.0]]), [-4], lower=[0, 0, 1])
    solver = PolytopeSolver(polytope, backend)
    assert_optimal(polytope, solver.linear([-1, -1, 0]), -2)
    assert_optimal(polytope, solver.quadratic(-np.eye(3), [0, 0, 0]), -4.2)
    with pytest.raises(UnboundedError, match=r"x\[1\] can rise"):
        solver.linear([-1, 1, 0])


@pytest.mark.parametrize("accepts_sparse", [False, True])
@pytest.mark.parametrize("accepts_infinite_bounds", [False, True])
@pytest.mark.parametrize("row", [[1.0, 1.0], [1.0, 0.0]], ids=["bounded", "unbounded"])
def test_backend_receives_only_what_it_accepts(accepts_sparse, accepts_infinite_bounds, row):
    received = []

    class Recording(InteriorPoint):
        def linear(self, c):
            received.append(self.polytope)
            return super().linear(c)

    Recording.accepts_sparse = accepts_sparse
    Recording.accepts_infinite_bounds = accepts_infinite_bounds
    polytope = Polytope(csr_array([row]), [2], lower=0)
    assert PolytopeSolver(polytope, Recording).linear([1, -1]).point == pytest.approx([2, 0])
    assert [issparse(each.A) for each in received] == [accepts_sparse]
    assert np.isinf(received[0].upper).any() == accepts_infinite_bounds


def test_ties_do_not_depend_on_another_solver(backend):
    def solve_tie_after(c):
        PolytopeSolver(TRIANGLE, backend).linear(c)
        return PolytopeSolver(TRIANGLE, backend).linear([1, 2]).point.tolist()

    assert solve_tie_after([1, 0]) == solve_tie_after([0, 1])


def test_host_program_keeps_control_of_highs_threads(backend):
    def run_host_model(thread_count):
        model = highspy.Highs()
        model.setOptionValue("output_flag", False)
        model.setOptionValue("threads", thread_count)
        model.addVar(0, 1)
        return model.run() == highspy.HighsStatus.kOk

    def interleave():
        for _ in range(2):
            assert PolytopeSolver(TRIANGLE, backend).linear([1, 1]).optimal
            assert run_host_model(3)
        assert not run_host_model(2), "the host's own pool must still exist"

    with ThreadPoolExecutor(1) as executor:  # Each thread has its own pool.
        executor.submit(interleave).result()
