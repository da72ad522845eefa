import numpy as np
import pytest
from scipy.sparse import csr_array

from solvers import Polytope, PolytopeSolver
from solvers.separable import CompressedRows, SeparablePolytope, project_weighted


@pytest.mark.parametrize("seed", range(20))
def test_the_projection_matches_an_active_set_solver(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(6, 8)) * (rng.random((6, 8)) < 0.5)
    lower, upper = np.full(8, 1.0), np.full(8, 3.0)
    rhs = matrix @ rng.uniform(lower, upper) + rng.uniform(0, 0.3, 6)
    target, weights = rng.uniform(0, 4, 8), rng.lognormal(0, 1, 8)
    rows = CompressedRows.from_csr(csr_array(matrix))
    polytope = SeparablePolytope(rows, rhs, lower, upper, np.array([0, 6]))
    solver = PolytopeSolver(Polytope(matrix, rhs, lower=lower, upper=upper))
    expected = solver.quadratic(np.diag(-weights / 2), weights * target).point
    for multipliers in (np.zeros(6), rng.uniform(0, 5, 6)):
        actual = project_weighted(polytope, target, weights, multipliers)
        assert actual == pytest.approx(expected, abs=1e-4)
