"""LPs, QPs and SOCPs through cvxpy. Each problem shape is parametrized (DPP) and compiled once."""

import warnings
from functools import lru_cache
from threading import get_ident
from typing import Any

import cvxpy
import numpy as np

from solvers.arrays import FloatArray
from solvers.backends.base import HIGHS_TOLERANCES, Backend, Maximizer
from solvers.backends.clarabel import QP_TOLERANCES
from solvers.backends.highs import preserve_thread_pool
from solvers.cones import ConeProgram
from solvers.errors import create_solver_error, create_timeout_error
from solvers.polytope import Polytope
from solvers.validation import is_sparse

_MAX_PARAMETER_ENTRIES = 50_000
_SETTINGS: dict[str, dict[str, Any]] = {
    "LP": {"solver": "HIGHS", **HIGHS_TOLERANCES},
    "QP": {"solver": "CLARABEL", **QP_TOLERANCES},
    "SOCP": {"solver": "CLARABEL"},
}


class Cvxpy(Backend):
    """cvxpy, over HiGHS for LPs and over Clarabel for QPs and SOCPs."""

    accepts_sparse = accepts_infinite_bounds = True

    def linear(self, c: FloatArray) -> FloatArray:
        polytope = self.polytope
        is_small = len(c) * (len(polytope.b) + len(polytope.b_eq)) <= _MAX_PARAMETER_ENTRIES
        if (
            is_small
            and not is_sparse(polytope.A)
            and np.isfinite(polytope.upper - polytope.lower).all()
        ):
            return self._solve("LP", polytope, c)
        # A parameter is dense and finite, so this problem has constants and is not cached.
        x = cvxpy.Variable(len(c), bounds=[polytope.lower, polytope.upper])
        constraints = [polytope.A @ x <= polytope.b] if len(polytope.b) else []
        constraints += [polytope.A_eq @ x == polytope.b_eq] if len(polytope.b_eq) else []
        return self._run_problem("LP", cvxpy.Problem(cvxpy.Maximize(c @ x), constraints), x)

    def concave(self, curvature: FloatArray) -> Maximizer:
        polytope, root = self.polytope, np.linalg.cholesky(curvature).T.astype(np.float64)
        return lambda c: self._solve("QP", polytope, c, root)

    def cone(self, program: ConeProgram) -> FloatArray:
        arrays = [array for cone in program.cones for array in cone]
        return self._solve("SOCP", program.polytope, program.c, *arrays)

    def _solve(
        self, kind: str, polytope: Polytope, c: FloatArray, *extra_arrays: FloatArray
    ) -> FloatArray:
        # cvxpy has no empty parameters, so each matrix gets a redundant zero row.
        A, A_eq = (np.vstack([rows, 0 * c]) for rows in (polytope.A, polytope.A_eq))
        b, b_eq = np.append(polytope.b, 1.0), np.append(polytope.b_eq, 0.0)
        arrays = [c, A, b, A_eq, b_eq, polytope.lower, polytope.upper, *extra_arrays]
        problem, x, parameters = _build_problem(get_ident(), kind, *map(np.shape, arrays))
        for parameter, array in zip(parameters, arrays, strict=True):
            parameter.value = array
        return self._run_problem(kind, problem, x)

    def _run_problem(self, kind: str, problem: Any, x: Any) -> FloatArray:
        try:
            with (
                warnings.catch_warnings(action="ignore", category=UserWarning),
                preserve_thread_pool(),
            ):
                # Solvers share the cached problems, so a warm start would depend on other solvers.
                problem.solve(warm_start=False, time_limit=self.time_limit, **_SETTINGS[kind])
        except cvxpy.SolverError as error:
            raise create_solver_error("cvxpy", error) from None
        if problem.status == cvxpy.USER_LIMIT:
            raise create_timeout_error("cvxpy", self.time_limit)
        if problem.status not in (cvxpy.OPTIMAL, cvxpy.OPTIMAL_INACCURATE):
            raise create_solver_error("cvxpy", problem.status)
        return np.array(x.value)


@lru_cache(maxsize=32)
def _build_problem(thread_id: int, kind: str, *shapes: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """Return a problem, its variable and its parameters. It is mutable, hence one per thread."""
    parameters = [cvxpy.Parameter(shape) for shape in shapes]
    c, A, b, A_eq, b_eq, lower, upper, *extra = parameters
    x = cvxpy.Variable(c.size)
    objective, constraints = c @ x, [A @ x <= b, A_eq @ x == b_eq, lower <= x, x <= upper]
    if kind == "QP":
        objective -= cvxpy.sum_squares(extra[0] @ x) / 2
    if kind == "SOCP":
        for matrix, offset in zip(extra[::2], extra[1::2], strict=True):
            image = matrix @ x + offset
            constraints.append(cvxpy.SOC(image[0], image[1:]))
    return cvxpy.Problem(cvxpy.Maximize(objective), constraints), x, parameters
