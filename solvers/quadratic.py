"""Quadratic functions: concavity tests, secant overestimators and the convex-concave procedure."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from solvers.arrays import FloatArray
from solvers.backends import Backend
from solvers.polytope import Matrix, Polytope

if TYPE_CHECKING:
    from solvers.backends.highs import Highs

RangeFunction = Callable[[FloatArray], tuple[FloatArray, FloatArray]]
"""Maps a matrix to a lower and an upper bound on each entry of `matrix @ x` over a polytope."""

# The smallest eigenvalue that a QP solver receives, relative to the quadratic's scale.
MIN_CURVATURE = 1e-5
# Every start is iterated to the coarse tolerance, and the best one to the fine tolerance.
_COARSE_TOLERANCE, _FINE_TOLERANCE = 1e-5, 1e-14
_MAX_ITERATIONS = 500
_MAX_CACHED_SHIFT_SIZE = 64
_CONCAVITY_TOLERANCE = 1e-13


class Quadratic(NamedTuple):
    """c.x - x'Hx / 2 for a symmetric `curvature` H. It is concave if H is positive semidefinite."""

    curvature: FloatArray
    c: FloatArray

    @classmethod
    def from_basis(cls, Q: FloatArray, c: FloatArray, basis: FloatArray) -> Quadratic:
        """Return x'Qx + c.x as a function of z, where x = basis @ z."""
        transformed = basis.T.dot(Q).dot(basis)
        return cls(-(transformed + transformed.T), c.dot(basis))

    @classmethod
    def from_form(cls, form: FloatArray) -> Quadratic:
        """Return (1, x)' form (1, x), without its constant, for a symmetric `form`."""
        return cls(-(form[1:, 1:] + form[1:, 1:].T), 2 * form[0, 1:])

    def evaluate(self, x: FloatArray) -> float:
        """Return the value at x."""
        return float((self.c - 0.5 * self.curvature.dot(x)).dot(x))

    def compute_gradient(self, x: FloatArray) -> FloatArray:
        """Return the gradient at x."""
        return np.asarray(self.c - self.curvature.dot(x))

    def normalize(self) -> tuple[Quadratic, float]:
        """Return the quadratic divided by its largest absolute coefficient, and that divisor."""
        entries, c, find_max_index = self.curvature.ravel(), self.c, _load_linalg().blas.idamax
        largest = entries.item(find_max_index(entries)), c.item(find_max_index(c))
        scale = max(abs(largest[0]), abs(largest[1])) or 1.0
        return Quadratic(self.curvature / scale, c / scale), scale

    def substitute_fixed_variables(self, polytope: Polytope) -> Quadratic:
        """Return a quadratic without the fixed variables that differs only by a constant."""
        is_free = polytope.lower < polytope.upper
        if np.count_nonzero(is_free) == len(is_free):
            return self
        c = self.compute_gradient(np.where(is_free, 0.0, polytope.lower)) * is_free
        return Quadratic(self.curvature * np.outer(is_free, is_free), c)

    def is_strictly_concave(self) -> bool:
        """Return whether a normalized quadratic has `MIN_CURVATURE` at each variable's scale."""
        factorize, size = _load_linalg().lapack.dpotrf, len(self.c)
        if size <= _MAX_CACHED_SHIFT_SIZE:  # A uniform shift is a faster, stricter test.
            _, status = factorize((self.curvature - _create_shift(size)).T)
            if status == 0:
                return True
        shifts = MIN_CURVATURE * np.maximum(self.curvature.diagonal(), abs(self.c))
        return not factorize((self.curvature - np.diag(shifts)).T, overwrite_a=True)[1]

    def compute_variable_scales(self) -> FloatArray:
        """Return the square root of each variable's largest coefficient, or 1 if that is 0."""
        scales: FloatArray = np.sqrt(np.maximum(abs(self.curvature).max(axis=1), abs(self.c)))
        scales[scales == 0] = 1.0
        return scales

    def split_curvature(self, min_curvature: float = 0.0) -> tuple[FloatArray, FloatArray]:
        """Return the difference-of-convex decomposition H = P - F'F, as (P, F).

        P has at least `min_curvature` in every direction. The most convex row of F is the first.
        """
        # Equilibrate first, so that variables with small coefficients keep their accuracy.
        scales = self.compute_variable_scales()
        values, vectors = np.linalg.eigh(self.curvature / np.outer(scales, scales))
        count = values.searchsorted(min_curvature)
        factor = (vectors[:, :count] * np.sqrt(min_curvature - values[:count])).T * scales
        return self.curvature + factor.T.dot(factor), factor

    def overestimate_by_secants(
        self, compute_ranges: RangeFunction, min_curvature: float = 0.0
    ) -> tuple[Quadratic, float]:
        """Return a concave quadratic and a constant whose sum is nowhere below this one."""
        concave, factor = self.split_curvature(min_curvature)
        lower, upper = compute_ranges(factor)
        return Quadratic(concave, self.c + (lower + upper) @ factor / 2), -float(lower @ upper) / 2


class ConvexConcaveProcedure:
    """Local ascent that linearizes the convex part, solves the concave QP, and repeats.

    On a concave objective with a singular Hessian, this is the proximal point method.

    Attributes:
        convex_directions: One row for each positive eigenvalue of the Hessian. With none, every
            local maximum is global.
    """

    def __init__(self, backend: Backend, objective: Quadratic) -> None:
        concave, self._factor = objective.split_curvature(MIN_CURVATURE)
        self._solve, self._c = backend.concave(concave), objective.c
        shifts = np.square(self._factor / objective.compute_variable_scales()).sum(axis=1)
        self.convex_directions = self._factor[shifts > MIN_CURVATURE + _CONCAVITY_TOLERANCE]

    def run(self, start: FloatArray, is_coarse: bool = False) -> FloatArray:
        """Return a feasible local maximum. It is at least as good as a feasible `start`."""
        y, tolerance = self._factor.dot(start), _COARSE_TOLERANCE if is_coarse else _FINE_TOLERANCE
        for _ in range(_MAX_ITERATIONS):
            point = self._solve(self._c + y.dot(self._factor))
            step = self._factor.dot(point) - y
            if step.dot(step) <= tolerance:
                break
            y = y + step
        return point


def compute_tangent_bound(highs: Highs, concave: Quadratic, point: FloatArray) -> float:
    """Bound a concave objective by its tangent at `point`, which is tight at the maximizer."""
    gradient = concave.compute_gradient(point)
    return float(concave.evaluate(point) + highs.compute_dual_bound(gradient) - gradient @ point)


def is_concave(Q: Matrix) -> bool:
    """Return whether x'Qx is concave, from the pivots of a sparse LDL' factorization."""
    from scipy.sparse import csc_array, diags_array
    from scipy.sparse.linalg import splu

    curvature = -csc_array(Q + Q.T)
    shifts = _CONCAVITY_TOLERANCE * abs(curvature).sum(axis=0)
    shifted = csc_array(curvature + diags_array(np.where(shifts > 0, shifts, 1.0)))
    try:
        factors = splu(
            shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
    except RuntimeError:  # The matrix is singular.
        return False
    return np.array_equal(factors.perm_r, factors.perm_c) and bool(factors.U.diagonal().min() > 0)


@cache
def _create_shift(size: int) -> FloatArray:
    return MIN_CURVATURE * np.eye(size)


@cache
def _load_linalg() -> Any:
    """Import BLAS and LAPACK, because NumPy's wrappers take longer than a small computation."""
    import scipy.linalg

    return scipy.linalg
