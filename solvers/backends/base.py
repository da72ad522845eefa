"""The interface of a back end, with DAQP and Clarabel as the default QP and SOCP solvers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar

import numpy as np

from solvers.arrays import FloatArray
from solvers.backends.daqp import ConcaveProgram
from solvers.cones import ConeProgram
from solvers.polytope import Polytope, stack_rows
from solvers.validation import is_sparse

HIGHS_TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
_MAX_DENSE_PROJECTION_VARIABLES = 1_000

Maximizer = Callable[[FloatArray], FloatArray]
"""Maps the linear coefficients of an objective to its maximizer."""


class Backend(ABC):
    """A library that solves convex problems over `self.polytope`.

    A subclass must define `linear`, and raises `SolverError` or `TimeLimitError` on failure.

    Attributes:
        polytope: Rescaled so that its coefficients are near 1. It is not empty. Its matrices are
            dense and its limits are finite, unless the class sets one of the flags below.
        time_limit: The maximum duration of one solve, in seconds.
        accepts_sparse: Whether `linear` accepts `A` and `A_eq` as `scipy.sparse.csr_array`.
        accepts_infinite_bounds: Whether `linear` accepts infinite or very large `lower` and
            `upper`. This saves two LPs for each variable that has such a bound.
    """

    accepts_sparse: ClassVar[bool] = False
    accepts_infinite_bounds: ClassVar[bool] = False

    def __init__(self, polytope: Polytope, time_limit: float) -> None:
        self.polytope = polytope
        self.time_limit = time_limit

    @abstractmethod
    def linear(self, c: FloatArray) -> FloatArray:
        """Return the point, of shape (n,), that maximizes c.x."""

    def concave(self, curvature: FloatArray) -> Maximizer:
        """Return a function from c to the maximizer of c.x - x'Hx / 2.

        Args:
            curvature: The positive definite matrix H, of shape (n, n).
        """
        return ConcaveProgram(self.polytope, curvature, self.time_limit).solve

    def cone(self, program: ConeProgram) -> FloatArray:
        """Return the maximizer of an SOCP, which has its own polytope."""
        from solvers.backends.clarabel import solve_cone_program

        return solve_cone_program(program, self.time_limit)

    def move(self, polytope: Polytope) -> "Backend":
        """Return a back end for the same matrices with new limits. Override it to warm-start."""
        return type(self)(polytope, self.time_limit)


def create_projector(polytope: Polytope, time_limit: float) -> Maximizer:
    """Return the Euclidean projection onto a dense or sparse polytope."""
    if not is_sparse(polytope.A) and polytope.dimension <= _MAX_DENSE_PROJECTION_VARIABLES:
        return ConcaveProgram(polytope, np.eye(polytope.dimension), time_limit).solve
    from scipy.sparse import eye_array

    from solvers.backends.clarabel import solve_concave_program

    return partial(solve_concave_program, polytope, eye_array(polytope.dimension), time_limit)


def list_bounds(polytope: Polytope) -> list[list[float | None]]:
    """Return each variable's lower and upper bound, with None for an infinite one."""
    bounds = np.column_stack([polytope.lower, polytope.upper]).tolist()
    return [[bound if math.isfinite(bound) else None for bound in pair] for pair in bounds]


def iterate_rows(polytope: Polytope) -> Iterator[tuple[list[int], list[float], float, bool]]:
    """Yield each row's columns, non-zero entries and limit, and whether it is an equality."""
    from scipy.sparse import csr_array

    matrix = csr_array(stack_rows(polytope.A, polytope.A_eq))
    for i, limit in enumerate(np.append(polytope.b, polytope.b_eq).tolist()):
        row = slice(matrix.indptr[i], matrix.indptr[i + 1])
        yield matrix.indices[row].tolist(), matrix.data[row].tolist(), limit, i >= len(polytope.b)
