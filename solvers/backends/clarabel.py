"""SOCPs and sparse QPs by Clarabel's interior-point method, without cvxpy's overhead."""

from functools import cache
from typing import Any

import clarabel
import numpy as np
from scipy.sparse import csc_array, csr_array, eye_array, triu, vstack

from solvers.arrays import FloatArray
from solvers.cones import ConeProgram
from solvers.errors import create_solver_error, create_timeout_error, create_unbounded_error
from solvers.polytope import Matrix, Polytope

QP_TOLERANCES = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-10}
_INFINITY = 1e20
# Callers check feasibility and compute their own bounds, so reduced accuracy is acceptable.
_ACCEPTED_STATUSES = {"Solved", "AlmostSolved"}


def solve_cone_program(program: ConeProgram, time_limit: float) -> FloatArray:
    """Return the maximizer of an SOCP over a dense, bounded polytope."""
    polytope, size = program.polytope, len(program.c)
    rows = [polytope.A, polytope.A_eq, *(-cone.matrix for cone in program.cones)]
    offsets = [cone.offset for cone in program.cones]
    limits = np.concatenate([polytope.upper, -polytope.lower, polytope.b, polytope.b_eq, *offsets])
    cones = [
        clarabel.NonnegativeConeT(2 * size + len(polytope.b)),
        clarabel.ZeroConeT(len(polytope.b_eq)),
        *(clarabel.SecondOrderConeT(len(offset)) for offset in offsets),
    ]
    hessian, matrix = _create_zero_matrix(size), _prepend_bound_rows(np.concatenate(rows))
    return _solve(time_limit, {}, hessian, -program.c, matrix, limits, cones)


def solve_concave_program(
    polytope: Polytope, curvature: Matrix, time_limit: float, c: FloatArray
) -> FloatArray:
    """Maximize c.x - x'Hx / 2 for a sparse, positive semidefinite H. Bounds may be infinite."""
    identity = eye_array(len(c), format="csr")
    matrix = vstack([csr_array(polytope.A_eq), csr_array(polytope.A), identity, -identity], "csr")
    limits = np.concatenate([polytope.b_eq, polytope.b, polytope.upper, -polytope.lower])
    kept, equality_count = np.flatnonzero(limits < _INFINITY), len(polytope.b_eq)
    cones = [
        clarabel.ZeroConeT(equality_count),
        clarabel.NonnegativeConeT(len(kept) - equality_count),
    ]
    problem = triu(curvature, format="csc"), -c, matrix[kept].tocsc(), limits[kept], cones
    return _solve(time_limit, QP_TOLERANCES, *problem)


def _solve(time_limit: float, tolerances: dict[str, float], *problem: Any) -> FloatArray:
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads, settings.time_limit = False, 1, time_limit
    for name, tolerance in tolerances.items():
        setattr(settings, name, tolerance)
    solution = clarabel.DefaultSolver(*problem, settings).solve()
    status, point = str(solution.status), np.array(solution.x)
    if status == "MaxTime":
        raise create_timeout_error("Clarabel", time_limit)
    if status == "DualInfeasible" and tolerances:  # The point is then an unbounded direction.
        index = int(abs(point).argmax())
        raise create_unbounded_error("The objective", index, point[index])
    if status not in _ACCEPTED_STATUSES:
        raise create_solver_error("Clarabel", status)
    return point


@cache
def _create_zero_matrix(size: int) -> csc_array:
    return csc_array((size, size))


def _prepend_bound_rows(matrix: FloatArray) -> csc_array:
    """Stack I, -I and `matrix`, several times faster than `scipy.sparse.vstack`."""
    row_count, size = matrix.shape
    entries = np.column_stack([np.ones(size), -np.ones(size), matrix.T])
    columns, indices = entries.nonzero()
    rows = np.where(indices < 2, columns + size * indices, indices - 2 + 2 * size)
    starts = columns.searchsorted(np.arange(size + 1))
    return csc_array((entries[columns, indices], rows, starts), shape=(2 * size + row_count, size))
