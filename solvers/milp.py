"""Mixed-integer linear programs, modeled in PuLP and solved by HiGHS's branch and cut.

The work limit counts branch-and-bound nodes, not seconds, so results do not depend on the machine.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import highspy
import pulp

from solvers.backends.highs import preserve_thread_pool
from solvers.errors import SolverError

MAX_NODES = 5_000
_INFEASIBLE_STATUSES = (
    highspy.HighsModelStatus.kInfeasible,
    highspy.HighsModelStatus.kUnboundedOrInfeasible,
)
_HIGHS_OPTIONS = {
    "mip_feasibility_tolerance": 1e-9,
    "primal_feasibility_tolerance": 1e-9,
    # This heuristic costs several milliseconds however small the program is.
    "mip_heuristic_run_feasibility_jump": False,
}


class MixedIntegerProgram:
    """A minimization problem. Variables, expressions and constraints are PuLP objects.

    Args:
        max_nodes: The most branch-and-bound nodes that one solve may explore.
    """

    def __init__(self, max_nodes: int = MAX_NODES) -> None:
        self._problem = pulp.LpProblem("program", pulp.LpMinimize)
        self._max_nodes = max_nodes
        self._variable_count = 0

    def add_variable(
        self, lower: float | None = 0, upper: float | None = None, *, is_integer: bool = False
    ) -> Any:
        """Add a variable and return it. A bound of None is infinite."""
        self._variable_count += 1
        category = pulp.LpInteger if is_integer else pulp.LpContinuous
        return self._problem.add_variable(f"x{self._variable_count}", lower, upper, category)

    def add_constraint(self, constraint: Any) -> None:
        """Add a comparison of expressions, such as `x + y <= 1`."""
        self._problem += constraint

    def set_objective(self, terms: Iterable[Any]) -> None:
        """Set the objective to the sum of `terms`."""
        self._problem += pulp.lpSum(terms)

    def solve(self, *, relax: bool = False) -> bool:
        """Solve the program, or its LP relaxation if `relax`, and return whether it is feasible.

        At the node limit, the incumbent is the solution.

        Raises:
            SolverError: HiGHS found neither a solution nor a proof of infeasibility.
        """
        options = {**_HIGHS_OPTIONS, "mip_max_nodes": self._max_nodes}
        with preserve_thread_pool():
            self._problem.solve(pulp.HiGHS(mip=not relax, msg=False, gapRel=1e-6, **options))
        model = self._problem.solverModel
        if model.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible:
            return True
        if model.getModelStatus() in _INFEASIBLE_STATUSES:
            return False
        raise SolverError(
            f"HiGHS found no integer solution within {self._max_nodes:,} nodes "
            f"({model.modelStatusToString(model.getModelStatus())}). Loosen the constraints."
        )


def get_value(expression: Any) -> float:
    """Return the value of a variable or expression in the latest solution."""
    return float(pulp.value(expression) or 0.0)


def find_minimum_hitting_set(sets: Sequence[set[int]]) -> set[int]:
    """Return a smallest set that intersects each of `sets`."""
    program = MixedIntegerProgram()
    elements = sorted(set().union(*sets))
    selected = {element: program.add_variable(0, 1, is_integer=True) for element in elements}
    program.set_objective(selected.values())
    for subset in sets:
        program.add_constraint(pulp.lpSum(selected[element] for element in subset) >= 1)
    program.solve()
    return {element for element, variable in selected.items() if get_value(variable) > 0.5}
