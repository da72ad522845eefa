"""Strictly concave quadratic programs by DAQP, a dual active-set method."""

from functools import lru_cache

import daqp
import numpy as np

from solvers.arrays import FloatArray
from solvers.errors import create_solver_error, create_timeout_error
from solvers.polytope import Polytope

_INFINITY = 1e30
_TIMEOUT_STATUS = -7
_TOLERANCE = 1e-11
# Settings, and the slack added to every limit. A polytope with no interior can need the later ones.
_ATTEMPTS = (
    ({"primal_tol": _TOLERANCE}, 0.0),
    ({"primal_tol": _TOLERANCE}, 1e-10),
    ({"primal_tol": _TOLERANCE, "sing_tol": 1e-14}, 1e-10),
    ({"primal_tol": 1e-9}, 1e-8),
    ({"primal_tol": 1e-9, "sing_tol": 1e-16}, 1e-8),
    ({"primal_tol": 1e-7}, 1e-6),
)


class ConcaveProgram:
    """Maximizes c.x - x'Hx / 2 over a polytope, for one `curvature` H and any number of c.

    The first solve builds no model, since most programs are solved once. Later solves share a
    model, and are warm-started from the previous active set.
    """

    def __init__(self, polytope: Polytope, curvature: FloatArray, time_limit: float) -> None:
        self._constraints = _stack_constraints(polytope)
        self._curvature, self._time_limit = curvature, time_limit
        self._model: daqp.Model | None = None
        self._is_first_solve = True

    def solve(self, c: FloatArray) -> FloatArray:
        """Return the maximizer for the linear coefficients `c`."""
        point: FloatArray
        status = 0
        if self._model is not None:
            self._model.update(f=-c)
            point, _, status, _ = self._model.solve()
        elif self._is_first_solve:
            self._is_first_solve, limit = False, self._time_limit
            point, _, status, _ = daqp.solve(
                self._curvature, -c, *self._constraints, primal_tol=_TOLERANCE, time_limit=limit
            )
        return point if status > 0 else self._solve_with_new_model(c)

    def _solve_with_new_model(self, c: FloatArray) -> FloatArray:
        rows, upper, lower = self._constraints
        for settings, slack in _ATTEMPTS:
            model = daqp.Model()
            model.settings = {**settings, "time_limit": self._time_limit}
            status, _ = model.setup(self._curvature, -c, rows, upper + slack, lower - slack)
            if status >= 0:
                point, _, status, _ = model.solve()
            if status > 0:
                self._model = model
                return np.asarray(point)
            if status == _TIMEOUT_STATUS:
                raise create_timeout_error("DAQP", self._time_limit)
        raise create_solver_error("DAQP", f"exit flag {status}")


@lru_cache(maxsize=8)
def _stack_constraints(polytope: Polytope) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the rows, the upper and the lower limits. The variables' limits come first."""
    return (
        np.concatenate([polytope.A, polytope.A_eq]),
        np.concatenate([polytope.upper, polytope.b, polytope.b_eq]),
        np.concatenate([polytope.lower, np.full(len(polytope.b), -_INFINITY), polytope.b_eq]),
    )
