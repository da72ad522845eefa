"""Sparse matrices, missing bounds and unbounded regions, against `linprog` and closed forms."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from pricing.comparison import families
from solvers import InfeasibleError, Polytope, PolytopeSolver, UnboundedError
from solvers.backends.highs import Highs

ORTHANT = Polytope([[-1, -2]], [-4], lower=0)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_random_lps_match_linprog(convert):
    """Bounds are missing, loose or tight at random, and the units span eight decades."""
    statuses = set()
    for seed in range(60):
        rng = np.random.default_rng(seed)
        A = rng.integers(-3, 4, (7, 6)) * (rng.random((7, 6)) < 0.5)
        b, c = rng.integers(-2, 9, 7), rng.integers(-3, 4, 6)
        lower, upper = rng.choice([-np.inf, -1e7, 0, 0], 6), rng.choice([np.inf, np.inf, 5], 6)
        expected = linprog(
            -c, A[2:], b[2:], A[:2], b[:2], np.c_[lower, upper], options={"presolve": False}
        )
        units = 10.0 ** rng.integers(-4, 5, 6)
        scaled = convert(A / units)
        polytope = Polytope(
            scaled[2:], b[2:], A_eq=scaled[:2], b_eq=b[:2], lower=lower * units, upper=upper * units
        )
        statuses.add(expected.status)
        if expected.status:
            with pytest.raises(InfeasibleError if expected.status == 2 else UnboundedError):
                PolytopeSolver(polytope).linear(c / units)
            continue
        solution = PolytopeSolver(polytope).linear(c / units)
        assert polytope.violation(solution.point) <= 1e-6, seed
        assert [solution.value, solution.bound] == pytest.approx([-expected.fun] * 2, abs=1e-6), (
            seed
        )
    assert statuses == {0, 2, 3}


def test_first_lp_does_not_bound_each_variable(monkeypatch):
    calls, solve = [], Highs.linear
    monkeypatch.setattr(Highs, "linear", lambda self, c: calls.append(c) or solve(self, c))
    solution = PolytopeSolver(families.build_assignment_polytope(10)).linear(np.eye(10).ravel())
    assert solution.value == pytest.approx(10)
    assert len(calls) == 2, "one LP proves feasibility, and one optimizes"


def test_ties_resolve_to_a_vertex_without_bounds():
    square = Polytope([[1, 0], [-1, 0], [0, 1], [0, -1]], 1)
    for c in [0, 0], [0, 1]:
        assert abs(PolytopeSolver(square).linear(c).point).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("Q", "c", "expected"),
    [
        (-np.eye(2), [0, 0], [0.8, 1.6]),
        (-np.eye(2), [2e4, 0], [1e4, 0]),
        (np.diag([-1, 0]), [3, -2], [2, 1]),
    ],
)
def test_concave_qp_on_an_unbounded_region(Q, c, expected):
    solution = PolytopeSolver(ORTHANT).quadratic(Q, c)
    assert solution.point == pytest.approx(expected, abs=1e-4)
    assert solution.optimal


@pytest.mark.parametrize(
    ("solve", "cause"),
    [
        (lambda solver: solver.linear([-1, 1]), r"objective is unbounded: x\[1\] can rise"),
        (lambda solver: solver.quadratic(np.diag([-1, 0]), [0, 1]), r"x\[1\] can rise"),
        (lambda solver: solver.quadratic(np.eye(2), [0, 0]), "polytope is unbounded"),
        (lambda solver: solver.optimistic([0, 0], np.eye(2), 1), "polytope is unbounded"),
    ],
)
def test_unbounded_problem_raises_and_preserves_state(solve, cause):
    solver = PolytopeSolver(ORTHANT)
    with pytest.raises(UnboundedError, match=cause):
        solve(solver)
    assert solver.linear([-1, -1]).point == pytest.approx([0, 2])


def test_large_sparse_lp_and_qp_match_closed_forms():
    """Each pair of variables has x + y <= 1, so the problems separate."""
    pair_count = 10_000
    polytope = Polytope(sparse.kron(sparse.eye_array(pair_count), [[1, 1]]), 1, lower=0)
    solver, c = PolytopeSolver(polytope), np.random.default_rng(0).uniform(2, 3, 2 * pair_count)
    pairs = c.reshape(-1, 2)
    linear = solver.linear(c)
    assert [linear.value, linear.bound] == pytest.approx([pairs.max(axis=1).sum()] * 2)
    quadratic = solver.quadratic(-sparse.eye_array(len(c)), c)
    assert quadratic.point[::2] == pytest.approx(0.5 + (pairs[:, 0] - pairs[:, 1]) / 4, abs=1e-6)
    assert quadratic.optimal
    with pytest.raises(ValueError, match="Above 5,000, only LPs and concave QPs"):
        solver.quadratic(sparse.eye_array(len(c)), c)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.coo_array, sparse.lil_array])
def test_sparse_and_dense_inputs_agree(convert):
    rng = np.random.default_rng(0)
    dense, Q = families.generate_feature_polytope(rng, 3), rng.normal(size=(3, 3))
    polytope = Polytope(convert(dense.A), dense.b, lower=dense.lower, upper=dense.upper)
    values = []
    for region, wrap in (dense, np.asarray), (polytope, convert):
        solver, posterior = PolytopeSolver(region), (Q[0], wrap(Q @ Q.T), 2)
        solver.update(region.with_limits(b=0.9 * region.b))
        solutions = (
            solver.linear(Q[0]),
            solver.quadratic(wrap(Q), Q[0]),
            solver.sieved(*posterior, 0.9),
        )
        values.append([solution.value for solution in solutions])
    assert values[0] == pytest.approx(values[1])


def test_invalid_sparse_entry_is_located():
    with pytest.raises(ValueError, match=r"A\[1, 0\] is nan"):
        Polytope(sparse.csr_array([[1, 0], [np.nan, 1]]), 1)


def test_first_and_later_qps_without_bounds_agree():
    """The first is solved by an interior-point method, and later ones within a bounding box."""
    solver, c = PolytopeSolver(families.build_simplex(30)), np.zeros(30)
    c[:2] = 3, 2.5
    for _ in range(2):
        solution = solver.quadratic(-np.eye(30), c)
        assert solution.point == pytest.approx([0.625, 0.375] + [0] * 28, abs=1e-7)
        assert solution.optimal
