"""Linear programs by HiGHS's simplex method, warm-started from one objective to the next.

A dense, bounded LP is solved through its dual: minimize limits.y over multipliers y >= 0 that sum
the constraints to the objective. A new objective then changes only the right-hand side, for which
dual simplex keeps its edge weights, and the basis has a row for each variable, not for each
constraint. At 100 variables that halves the time. Other LPs are solved as they are.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Self

import highspy
import numpy as np

from solvers.arrays import FloatArray, compute_max_norm
from solvers.backends.base import HIGHS_TOLERANCES, Backend
from solvers.errors import (
    InfeasibleError,
    UnboundedError,
    create_solver_error,
    create_timeout_error,
    create_unbounded_error,
)
from solvers.polytope import Polytope, stack_rows
from solvers.validation import is_sparse

Status = highspy.HighsModelStatus
_OPTIMAL, _ERROR = Status.kOptimal, highspy.HighsStatus.kError
_DUAL_SIMPLEX, _PRIMAL_SIMPLEX = 1, 4
_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "presolve": "off",
    "simplex_strategy": _DUAL_SIMPLEX,
    "small_matrix_value": 1e-12,
    **HIGHS_TOLERANCES,
}
# Bounds far from 0 can need a looser tolerance. The caller checks and repairs the point.
_COLD_ATTEMPTS: list[dict[str, Any]] = [
    {"simplex_strategy": _PRIMAL_SIMPLEX},
    {"primal_feasibility_tolerance": 1e-8},
    {"primal_feasibility_tolerance": 1e-7, "simplex_strategy": _PRIMAL_SIMPLEX},
    {"primal_feasibility_tolerance": 1e-7, "dual_feasibility_tolerance": 1e-8, "presolve": "on"},
]
_CONCLUSIVE_STATUSES = (_OPTIMAL, Status.kInfeasible, Status.kUnbounded, Status.kTimeLimit)
# Above this many variables, the dual form is used only if there are more rows than variables.
_MAX_WIDE_DUAL_VARIABLES = 100
_MAX_DUAL_FORM_BOUND = 1e6
_MIN_PRESOLVE_ROWS = 500
# On an unbounded variable, a smaller relative reduced cost counts as 0 in the dual bound.
_REDUCED_COST_TOLERANCE = 1e-9

# Older releases cannot report whether the calling thread has a pool.
_get_pool_size = getattr(highspy.Highs, "getThreadSchedulerNumThreads", lambda: 0)


def run_model(model: Any) -> None:
    """Run a model whose `threads` option is 1, and leave HiGHS's thread pool as it was.

    HiGHS sizes a thread's pool at its first run, and rejects later runs that request another size.
    So an existing pool is used as it is, and one that this call creates is destroyed.
    """
    had_pool = _get_pool_size()
    if model.run() == _ERROR and model.getModelStatus() == Status.kNotset:
        model.setOptionValue("threads", 0)
        had_pool = model.run() != _ERROR or had_pool
        model.setOptionValue("threads", 1)
    if not had_pool:
        highspy.Highs.resetGlobalScheduler(False)


@contextmanager
def preserve_thread_pool() -> Iterator[None]:
    """Do as `run_model` does, around a library that runs HiGHS with its default `threads`."""
    had_pool = _get_pool_size()
    is_created = create_model().run() != _ERROR and not had_pool
    try:
        yield
    finally:
        if is_created:
            highspy.Highs.resetGlobalScheduler(False)


def create_model() -> Any:
    """Return an empty, silent, single-threaded model."""
    model = highspy.Highs()
    _set_options(model, _OPTIONS)
    return model


def _set_options(model: Any, options: dict[str, Any]) -> None:
    for option, value in options.items():
        model.setOptionValue(option, value)


class Highs(Backend):
    """The default back end. It also detects that an LP is infeasible or unbounded."""

    accepts_sparse = accepts_infinite_bounds = True

    def __init__(self, polytope: Polytope, time_limit: float) -> None:
        super().__init__(polytope, time_limit)
        self._indices = np.arange(polytope.dimension, dtype=np.int32)
        self._has_new_limits = True
        self._latest_solution: Any = None
        self._is_dual = self._prefers_dual_form(polytope)

    def linear(self, c: FloatArray) -> FloatArray:
        solution = self._solve(c)
        return np.array(solution.row_dual if self._is_dual else solution.col_value)

    def move(self, polytope: Polytope) -> Self:
        if self._is_dual and not self._prefers_dual_form(polytope):
            return type(self)(polytope, self.time_limit)
        self.polytope, self._has_new_limits = polytope, True
        return self

    def compute_dual_bound(self, c: FloatArray) -> float:
        """Solve an LP, and return the upper bound on c.x that its duals prove."""
        if not len(self.polytope.b) + len(self.polytope.b_eq):
            return _evaluate_dual_objective(self.polytope, c, np.empty(0))
        self._solve(c / (compute_max_norm(c) or 1.0))
        return self.capture_dual_bound()(c)

    def capture_dual_bound(self) -> Callable[[FloatArray], float]:
        """Return a function from c to the upper bound on c.x that the latest duals prove."""
        polytope, solution, is_dual = self.polytope, self._latest_solution, self._is_dual

        def compute_bound(c: FloatArray) -> float:
            if is_dual:
                return _evaluate_dual_objective(
                    polytope, c, np.array(solution.col_value[2 * len(c) :])
                )
            return _evaluate_dual_objective(polytope, c, -np.array(solution.row_dual))

        return compute_bound

    def compute_ranges(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return a proven lower and upper bound on each of `rows @ x`."""
        lower = np.array([-self.compute_dual_bound(-row) for row in rows])
        return lower, np.array([self.compute_dual_bound(row) for row in rows])

    @staticmethod
    def _prefers_dual_form(polytope: Polytope) -> bool:
        row_count = len(polytope.b) + len(polytope.b_eq)
        return (
            not is_sparse(polytope.A)
            and polytope.dimension <= max(_MAX_WIDE_DUAL_VARIABLES, row_count)
            and compute_max_norm(polytope.upper - polytope.lower) < _MAX_DUAL_FORM_BOUND
        )

    @cached_property
    def _model(self) -> Any:
        """The dual form's columns are the multipliers of upper, lower, A and A_eq."""
        model, polytope = create_model(), self.polytope
        model.setOptionValue("time_limit", self.time_limit)
        matrix = stack_rows(polytope.A, polytope.A_eq)
        if self._is_dual:
            identity = np.eye(polytope.dimension)
            matrix = np.vstack([identity, -identity, matrix]).T
        row_count, column_count = matrix.shape
        if is_sparse(matrix):
            starts, columns, entries = matrix.indptr[:-1], matrix.indices, matrix.data
        else:
            rows, columns = np.divmod(np.flatnonzero(matrix != 0), column_count)
            starts, entries = rows.searchsorted(np.arange(row_count)), matrix[rows, columns]
        model.addVars(column_count, np.zeros(column_count), np.zeros(column_count))
        zeros = np.zeros(row_count)
        model.addRows(row_count, zeros, zeros, len(entries), starts, columns, entries)
        if self._is_dual:
            model.setBasis(_create_corner_basis(row_count, column_count))
        elif row_count >= _MIN_PRESOLVE_ROWS:
            model.setOptionValue("presolve", "on")
        return model

    def _solve(self, c: FloatArray) -> Any:
        model = self._model
        if self._has_new_limits:
            self._send_limits()
        if self._is_dual:
            model.changeRowsBounds(len(c), self._indices, c, c)
        else:
            model.changeColsCost(len(c), self._indices, -c)
            self._reset_time_limit()
        run_model(model)
        if model.getModelStatus() != _OPTIMAL:
            self._solve_cold(c)
        self._latest_solution = model.getSolution()
        return self._latest_solution

    def _send_limits(self) -> None:
        model, polytope, self._has_new_limits = self._model, self.polytope, False
        if self._is_dual:
            limits = np.concatenate([polytope.upper, -polytope.lower, polytope.b, polytope.b_eq])
            columns = np.arange(len(limits), dtype=np.int32)
            # The multiplier of an equality may be negative.
            lower = np.where(columns < len(limits) - len(polytope.b_eq), 0.0, -np.inf)
            model.changeColsBounds(len(limits), columns, lower, np.full(len(limits), np.inf))
            model.changeColsCost(len(limits), columns, limits)
            return
        model.changeColsBounds(polytope.dimension, self._indices, polytope.lower, polytope.upper)
        upper = np.append(polytope.b, polytope.b_eq)
        lower = np.append(np.full(len(polytope.b), -np.inf), polytope.b_eq)
        model.changeRowsBounds(len(upper), np.arange(len(upper), dtype=np.int32), lower, upper)
        if len(free := np.flatnonzero(np.isinf(polytope.lower) & np.isinf(polytope.upper))):
            # A nonbasic free variable stays at 0, not at a vertex. A generic cost makes it basic.
            c = np.zeros(polytope.dimension)
            c[free] = np.cos(1.0 + free)
            with suppress(UnboundedError):
                if len(free) <= _MAX_WIDE_DUAL_VARIABLES:
                    self._solve(c)

    def _reset_time_limit(self) -> None:
        """HiGHS counts time over the whole life of a model."""
        self._model.setOptionValue("time_limit", self._model.getRunTime() + self.time_limit)

    def _solve_cold(self, c: FloatArray) -> None:
        """Solve again from scratch, because a warm start, presolve or a tolerance can fail."""
        model = self._model
        status = None if self._is_dual else model.getModelStatus()
        for overrides in _COLD_ATTEMPTS if status != Status.kTimeLimit else ():
            self._reset_time_limit()
            model.clearSolver()
            _set_options(model, _OPTIONS | overrides)
            run_model(model)
            _set_options(model, _OPTIONS)
            if (status := model.getModelStatus()) in _CONCLUSIVE_STATUSES:
                break
        if status == (Status.kUnbounded if self._is_dual else Status.kInfeasible):
            raise InfeasibleError
        if status == Status.kUnbounded:
            _, has_ray, ray = model.getPrimalRay()
            if not has_ray:  # HiGHS needs no simplex iteration for a variable that is in no row.
                ray = c * np.isinf(np.where(c > 0, self.polytope.upper, self.polytope.lower))
            index = int((c * ray).argmax())
            raise create_unbounded_error("The objective", index, ray[index])
        if status == Status.kTimeLimit:
            raise create_timeout_error("HiGHS", self.time_limit)
        if status != _OPTIMAL:
            raise create_solver_error("HiGHS", model.modelStatusToString(status))


def _evaluate_dual_objective(polytope: Polytope, c: FloatArray, duals: FloatArray) -> float:
    """Bound c.x by weak duality, which holds for any `duals` of the LP with a normalized c."""
    scale = compute_max_norm(c) or 1.0
    row_duals, equality_duals = np.split(scale * duals, [len(polytope.b)])
    row_duals = np.maximum(row_duals, 0.0)
    reduced_costs = c - row_duals @ polytope.A - equality_duals @ polytope.A_eq
    bounds = np.where(reduced_costs > 0, polytope.upper, polytope.lower)
    tolerances = np.where(np.isinf(bounds), _REDUCED_COST_TOLERANCE, 1e-14 * (abs(bounds) > 1e3))
    bounds[abs(reduced_costs) <= scale * tolerances] = 0.0
    return float(row_duals @ polytope.b + equality_duals @ polytope.b_eq + reduced_costs @ bounds)


def _create_corner_basis(row_count: int, column_count: int) -> Any:
    """Return the basis of all upper bounds.

    From HiGHS's own basis, a variable with no cost would stay at 0, which is not a vertex.
    """
    basis, status = highspy.HighsBasis(), highspy.HighsBasisStatus
    basis.col_status = [status.kBasic] * row_count + [status.kLower] * (column_count - row_count)
    basis.row_status = [status.kLower] * row_count
    basis.alien = False
    return basis
