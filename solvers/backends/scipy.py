"""Linear programs by `scipy.optimize.linprog`, without warm starts."""

import numpy as np
from scipy.optimize import linprog

from solvers.arrays import FloatArray
from solvers.backends.base import HIGHS_TOLERANCES, Backend
from solvers.errors import create_solver_error, create_timeout_error
from solvers.validation import is_sparse

_TIMEOUT_STATUS = 1


class SciPy(Backend):
    """`linprog`, which calls the copy of HiGHS in SciPy."""

    accepts_sparse = accepts_infinite_bounds = True

    def linear(self, c: FloatArray) -> FloatArray:
        polytope = self.polytope
        result = linprog(
            -c,
            polytope.A,
            polytope.b,
            polytope.A_eq,
            polytope.b_eq,
            np.column_stack([polytope.lower, polytope.upper]),
            options={
                **HIGHS_TOLERANCES,
                "presolve": is_sparse(polytope.A),
                "time_limit": self.time_limit,
            },
        )
        if result.status == _TIMEOUT_STATUS:
            raise create_timeout_error("SciPy", self.time_limit)
        if not result.success:
            raise create_solver_error("SciPy", result.message)
        return np.asarray(result.x)
