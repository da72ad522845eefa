"""Global optimization of non-convex problems by SCIP's spatial branch and bound."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from solvers.arrays import FloatArray
from solvers.backends.base import Backend, iterate_rows, list_bounds
from solvers.errors import SolverError, TimeLimitError, create_solver_error, create_timeout_error
from solvers.polytope import Polytope

try:
    import pyscipopt
except ImportError:
    raise SolverError(
        'SCIP is not installed. Install it with: pip install "polytope-pricing[exact]"'
    ) from None

# SCIP may ask its LP solver for a thousandth of this, and that solver's limit is 1e-10.
_FEASIBILITY_TOLERANCE = 1e-7
_ABSOLUTE_GAP = 1e-8


class Scip(Backend):
    """SCIP as an LP solver, for comparison."""

    accepts_sparse = accepts_infinite_bounds = True

    def linear(self, c: FloatArray) -> FloatArray:
        program = ScipProgram(self.polytope, self.time_limit)
        point, _, timeout = program.maximize(program.build_affine(np.append(0.0, c)))
        if timeout:
            raise timeout
        return np.asarray(point)


class ScipProgram:
    """A polynomial program over the points w of a polytope.

    Expressions are in any units. The variables behind them, and each constraint, are scaled to
    about 1, because SCIP's tolerances are absolute.
    """

    def __init__(self, polytope: Polytope, time_limit: float) -> None:
        self._time_limit = time_limit
        model = self._model = pyscipopt.Model()
        model.hideOutput()
        model.setHeuristics(pyscipopt.SCIP_PARAMSETTING.FAST)
        model.setSeparating(pyscipopt.SCIP_PARAMSETTING.FAST)
        model.setParams(
            {
                "limits/time": time_limit,
                "limits/absgap": _ABSOLUTE_GAP,
                "numerics/feastol": _FEASIBILITY_TOLERANCE,
            }
        )
        self._w = [model.addVar(lb=lower, ub=upper) for lower, upper in list_bounds(polytope)]
        for columns, entries, limit, is_equality in iterate_rows(polytope):
            row = pyscipopt.quicksum(self._w[j] * a for j, a in zip(columns, entries, strict=True))
            model.addCons(row == limit if is_equality else row <= limit)

    def build_affine(self, form: FloatArray) -> Any:
        """Return the expression form.(1, w)."""
        terms = zip(form[1:].tolist(), self._w, strict=True)
        return pyscipopt.quicksum(slope * w for slope, w in terms if slope) + float(form[0])

    def build_quadratic(self, curvature: FloatArray, c: FloatArray) -> Any:
        """Return the expression c.w - w'Hw / 2, where H is `curvature`."""
        forms = np.column_stack([c, -curvature / 2])
        return pyscipopt.quicksum(
            w * self.build_affine(f) for w, f in zip(self._w, forms, strict=True)
        )

    def add_auxiliary_variable(self, expression: Any) -> Any:
        """Return the expression as a multiple of one new variable, on which SCIP can branch."""
        scale = _get_max_coefficient(expression, include_constant=True)
        if not scale:
            return expression
        variable = self._model.addVar(lb=None)
        self._model.addCons(variable == expression / scale)
        return scale * variable

    def add_norm(self, terms: Sequence[Any], sign: float) -> Any:
        """Return an expression at most (`sign` 1) or at least (`sign` -1) the norm of `terms`."""
        scale = max(map(_get_max_coefficient, terms))
        if not scale:
            return 0.0
        norm = self._model.addVar()
        squares = pyscipopt.quicksum((term / scale) ** 2 for term in terms)
        self._model.addCons(sign * (norm - pyscipopt.sqrt(squares)) <= 0)
        return scale * norm

    def add_lower_limit(self, expression: Any, level: float) -> None:
        """Add the constraint `expression >= level`."""
        self._model.addCons(
            (expression - level) / (_get_max_coefficient(expression) or 1.0) >= -_ABSOLUTE_GAP
        )

    def maximize(self, expression: Any) -> tuple[FloatArray | None, float, TimeLimitError | None]:
        """Return the best w found, SCIP's dual bound, and the error to raise after a timeout."""
        model, scale = self._model, _get_max_coefficient(expression)
        constant = expression[pyscipopt.scip.Term()]
        objective = (expression - constant) / (scale or 1.0)
        if objective.degree() > 1:
            epigraph = model.addVar(lb=None)
            model.addCons(epigraph <= objective)
            objective = epigraph
        model.setObjective(objective, "maximize")
        try:
            model.optimizeNogil()
        except Exception as error:  # PySCIPOpt raises nothing more specific.
            raise create_solver_error("SCIP", error) from None
        status = model.getStatus()
        if status == "userinterrupt":
            raise KeyboardInterrupt
        if status not in ("optimal", "gaplimit", "timelimit"):
            raise create_solver_error("SCIP", status)
        point = np.array([model.getVal(w) for w in self._w]) if model.getNSols() else None
        dual_bound = model.getDualbound()
        bound = (
            math.inf
            if model.isInfinity(dual_bound)
            else constant + scale * (dual_bound + _ABSOLUTE_GAP)
        )
        is_timeout = status == "timelimit"
        return point, bound, create_timeout_error("SCIP", self._time_limit) if is_timeout else None


def _get_max_coefficient(expression: Any, include_constant: bool = False) -> float:
    terms = expression.terms.items()
    return max((abs(value) for term, value in terms if include_constant or len(term)), default=0.0)
