"""Optimization over intervals and polytopes, independent of pricing and learning.

Each back end imports its library when first used, so importing this package is fast.
"""

from solvers.backends import Backend
from solvers.errors import (
    CovarianceError,
    InfeasibleError,
    SolverError,
    TimeLimitError,
    UnboundedError,
)
from solvers.polytope import Polytope
from solvers.problem_files import read_problem
from solvers.solution import SievedSolution, Solution
from solvers.solver import PolytopeSolver

__all__ = [
    "Backend",
    "CovarianceError",
    "InfeasibleError",
    "Polytope",
    "PolytopeSolver",
    "SievedSolution",
    "Solution",
    "SolverError",
    "TimeLimitError",
    "UnboundedError",
    "read_problem",
]
