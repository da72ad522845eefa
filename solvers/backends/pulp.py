"""Linear programs modelled in PuLP and solved by HiGHS, the one solver that PuLP 3 and 4 share."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import highspy
import numpy as np
import pulp

from solvers.arrays import FloatArray
from solvers.backends.base import HIGHS_TOLERANCES, Backend, iterate_rows, list_bounds
from solvers.backends.highs import preserve_thread_pool
from solvers.errors import create_solver_error, create_timeout_error


class PuLP(Backend):
    """PuLP, with one model for all objectives."""

    accepts_sparse = accepts_infinite_bounds = True

    def linear(self, c: FloatArray) -> FloatArray:
        problem, variables = self._model
        problem.setObjective(build_weighted_sum(variables, c))
        with preserve_thread_pool():
            problem.solve(pulp.HiGHS(msg=False, timeLimit=self.time_limit, **HIGHS_TOLERANCES))
        # PuLP 3 and 4 report a status in different ways, so ask HiGHS itself.
        status = problem.solverModel.getModelStatus()
        if status == highspy.HighsModelStatus.kTimeLimit:
            raise create_timeout_error("PuLP", self.time_limit)
        if status != highspy.HighsModelStatus.kOptimal:
            raise create_solver_error("PuLP", problem.solverModel.modelStatusToString(status))
        return np.array([pulp.value(variable) for variable in variables], dtype=float)

    @cached_property
    def _model(self) -> tuple[Any, list[Any]]:
        polytope, problem = self.polytope, pulp.LpProblem("polytope", pulp.LpMaximize)
        bounds = list_bounds(polytope)
        variables = [problem.add_variable(f"x{i}", *limits) for i, limits in enumerate(bounds)]
        for columns, entries, limit, is_equality in iterate_rows(polytope):
            row = build_weighted_sum((variables[j] for j in columns), entries)
            problem += row == limit if is_equality else row <= limit
        # PuLP omits a variable that is in no expression. To HiGHS, this row has no limit.
        problem += pulp.lpSum(variables) <= 1e20
        return problem, variables


def build_weighted_sum(variables: Iterable[Any], weights: Iterable[float]) -> Any:
    """Return the expression sum(weight * variable)."""
    # PuLP 3 and 4 have no constructor of expressions in common.
    return pulp.lpSum(x * float(weight) for x, weight in zip(variables, weights, strict=True))
