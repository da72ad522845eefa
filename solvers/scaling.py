"""Scaling of a polytope by powers of two, and the feasibility check of every returned point.

Scaled coefficients are near 1, so absolute solver tolerances mean the same for a variable near
0.01 as for one near 1,000,000. A variable is scaled by its bounds or, if they are missing or loose,
by geometric-mean equilibration of the constraints.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from solvers.arrays import BoolArray, FloatArray, compute_max_norm
from solvers.backends.base import create_projector
from solvers.errors import InfeasibleError, SolverError, TimeLimitError
from solvers.polytope import Matrix, Polytope, stack_rows
from solvers.quadratic import Quadratic
from solvers.validation import is_sparse

# The feasibility tolerance in the user's units, and its range after scaling.
_TOLERANCE, _MIN_SCALED_TOLERANCE, _MAX_SCALED_TOLERANCE = 1e-7, 4e-16, 1e-10
# A larger scaled violation is a failure of the back end. A smaller one is removed by projection.
_MAX_REPAIRED_VIOLATION = 1e-5
# Bounds that are this many times wider than their distance from 0 may be far from the polytope.
_LOOSE_BOUND_RATIO = 1e3
_EQUILIBRATION_PASSES = 4
_MAX_STACKED_VARIABLES = 50
# The value that LP solvers treat as infinite.
_NO_LIMIT = 1e20


class ScaledMatrices(NamedTuple):
    """The part of a scaling that stays valid when only the limits change."""

    column_scales: FloatArray
    A: Matrix
    A_eq: Matrix
    row_scales: FloatArray
    equality_scales: FloatArray
    all_rows: Matrix | None  # For a small polytope: A, A_eq, -A_eq, I and -I.
    tolerances: FloatArray


class PolytopeScaling:
    """The change of variables x = basis @ z, from z in `scaled` to x in the user's `polytope`.

    For constraints, the basis is diagonal with powers of two, which add no rounding error. For
    vertices, z holds the barycentric weights.

    Args:
        polytope: The user's polytope.
        time_limit: The maximum duration of a projection, in seconds.
        previous: A scaling whose matrices are reused if they apply.
        is_tight: Whether the bounds are known to be about as wide as the polytope.

    Attributes:
        is_loose: Which variables have missing or loose bounds.
        is_boxed: Whether none has.
    """

    def __init__(
        self,
        polytope: Polytope,
        time_limit: float,
        previous: PolytopeScaling | None = None,
        is_tight: bool = False,
    ) -> None:
        self.polytope, self.time_limit, source = polytope, time_limit, polytope
        if polytope.vertices is not None:
            source = Polytope(A_eq=np.ones(len(polytope.vertices)), b_eq=1.0, lower=0.0, upper=1.0)
        lower, upper = source.lower, source.upper
        max_widths = _LOOSE_BOUND_RATIO * np.maximum(np.maximum(lower, -upper), 1.0)
        self.is_loose: BoolArray = upper > lower + (np.inf if is_tight else max_widths)
        self.is_boxed = not np.count_nonzero(self.is_loose)
        magnitudes = np.maximum(-lower, upper)
        if not self.is_boxed:
            magnitudes = _equilibrate_columns(source, magnitudes, self.is_loose)
        scales = _round_up_to_power_of_two(magnitudes)
        if previous is not None and previous._has_same_matrices(polytope, scales):
            matrices = previous.matrices
        else:
            matrices = _scale_matrices(source, scales, polytope.vertices)
        self.matrices: ScaledMatrices = matrices
        b_eq, lower, upper = source.b_eq / matrices.equality_scales, lower / scales, upper / scales
        # No scaled row can exceed this cap within the box, so infinite limits become finite.
        max_bound = (
            1.0 if self.is_boxed else compute_max_norm(np.concatenate([lower, upper, [1.0]]))
        )
        cap = len(scales) * max_bound + 1.0
        b = np.minimum(source.b / matrices.row_scales, min(cap, _NO_LIMIT))
        self.scaled = source.replace_unchecked(
            A=matrices.A, b=b, A_eq=matrices.A_eq, b_eq=b_eq, lower=lower, upper=upper
        )
        self._limits = np.concatenate([b, b_eq, -b_eq, upper, -lower]) + matrices.tolerances

    @cached_property
    def basis(self) -> FloatArray:
        """The dense matrix that maps z to x."""
        vertices, scales = self.polytope.vertices, self.matrices.column_scales
        return np.diag(scales) if vertices is None else vertices.T * scales

    def scale_gradient(self, c: FloatArray) -> FloatArray:
        """Return `c @ basis`."""
        if self.polytope.vertices is None:
            return c * self.matrices.column_scales
        return np.asarray(c.dot(self.basis))

    def scale_quadratic(self, Q: FloatArray, c: FloatArray) -> Quadratic:
        """Return x'Qx + c.x as a function of z."""
        if self.polytope.vertices is not None:
            return Quadratic.from_basis(Q, c, self.basis)
        curvature = Q + Q.T
        curvature *= self._curvature_scales
        return Quadratic(curvature, c * self.matrices.column_scales)

    @cached_property
    def has_fixed_variables(self) -> bool:
        """Whether some lower bound equals its upper bound."""
        return bool(np.count_nonzero(self.scaled.lower == self.scaled.upper))

    @cached_property
    def _curvature_scales(self) -> FloatArray:
        return self.matrices.column_scales[:, None] * -self.matrices.column_scales

    def is_feasible(self, z: FloatArray) -> bool:
        """Return whether a scaled point satisfies every constraint, within the tolerance."""
        return bool(np.count_nonzero(self._evaluate_rows(z) <= self._limits) == len(self._limits))

    def unscale_point(self, z: FloatArray) -> FloatArray:
        """Return the feasible x for a back end's z, or raise `SolverError` if z is far outside."""
        if z.shape != (expected := self.scaled.lower.shape):
            raise SolverError(f"The back end returned a point of shape {z.shape}, not {expected}.")
        return self._convert_point(z if self.is_feasible(z) else self._project_point(z))

    def _convert_point(self, z: FloatArray) -> FloatArray:
        polytope = self.polytope
        x = z * self.matrices.column_scales if polytope.vertices is None else self.basis.dot(z)
        return np.minimum(np.maximum(x, polytope.lower), polytope.upper)

    def _evaluate_rows(self, z: FloatArray) -> FloatArray:
        """Return the left side of every constraint, including the bounds."""
        matrices = self.matrices
        if matrices.all_rows is not None:
            return np.asarray(matrices.all_rows.dot(z))
        equalities = matrices.A_eq.dot(z)
        return np.concatenate((matrices.A.dot(z), equalities, -equalities, z, -z))

    def _project_point(self, z: FloatArray) -> FloatArray:
        """Return the nearest feasible point, by a QP that is scaled to the violation."""
        slacks = self._limits - self.matrices.tolerances / 2 - self._evaluate_rows(z)
        violation, magnitude = -slacks.min(), 1.0 if self.is_boxed else max(abs(z).max(), 1.0)
        if not violation < _MAX_REPAIRED_VIOLATION * magnitude:
            raise SolverError(
                f"The back end returned a point outside the polytope, by {violation:.3g} of its "
                "size. Try another back end."
            )
        x_violation = self.polytope.violation(self._convert_point(z))
        if not self.is_boxed and x_violation <= _TOLERANCE and violation < 1e-8 * magnitude:
            return z
        scaled = self.scaled
        b, up, down = np.split(np.minimum(slacks / violation, 1e6), [-2 * len(z), -len(z)])
        steps = Polytope(stack_rows(scaled.A, scaled.A_eq, -scaled.A_eq), b, lower=-down, upper=up)
        try:
            step = create_projector(steps, self.time_limit)(np.zeros(len(z)))
        except TimeLimitError:
            raise
        except (SolverError, InfeasibleError):
            # The constraints conflict by less than the back end's tolerance, but more than ours.
            if x_violation > 10 * _TOLERANCE and (self.is_boxed or violation > 1e-14 * magnitude):
                raise InfeasibleError from None
            return z
        return np.asarray(z + violation * step)

    def _has_same_matrices(self, polytope: Polytope, column_scales: FloatArray) -> bool:
        return (
            polytope.vertices is self.polytope.vertices
            and _are_identical(polytope.A, self.polytope.A)
            and _are_identical(polytope.A_eq, self.polytope.A_eq)
            and _are_identical(column_scales, self.matrices.column_scales)
        )


def normalize_vector(vector: FloatArray) -> FloatArray:
    """Scale a non-zero vector to a max norm of 1."""
    return vector / (compute_max_norm(vector) or 1.0)


def _are_identical(first: Matrix, second: Matrix) -> bool:
    if first is second or is_sparse(first) or is_sparse(second):
        return first is second
    return bool(first.shape == second.shape and first.tobytes() == second.tobytes())


def _round_up_to_power_of_two(magnitudes: FloatArray) -> FloatArray:
    """Return the next power of two above each magnitude, and 1 for 0."""
    return np.asarray(np.ldexp(1.0, np.frexp(magnitudes)[1]))


def _equilibrate_columns(
    polytope: Polytope, magnitudes: FloatArray, is_loose: BoolArray
) -> FloatArray:
    """Estimate the magnitude of each loose variable, so that a row's terms match its limit.

    This is alternating least squares on the logarithms of the entries (Curtis and Reid, 1972). The
    limits, and the variables with tight bounds, act as one further column of magnitude 1.
    """
    matrix, size = stack_rows(polytope.A, polytope.A_eq), len(magnitudes)
    if is_sparse(matrix):
        (rows, columns), entries = matrix.tocoo().coords, matrix.data
    else:
        rows, columns = np.divmod(np.flatnonzero(matrix != 0), size)
        entries = matrix[rows, columns]
    limits = np.append(polytope.b, polytope.b_eq)
    entries = np.append(entries * np.where(is_loose, 1.0, magnitudes)[columns], limits)
    rows = np.append(rows, np.arange(len(limits)))
    columns = np.append(np.where(is_loose[columns], columns, size), np.full(len(limits), size))
    is_used = (entries != 0) & (abs(entries) < _NO_LIMIT)
    rows, columns, logs = rows[is_used], columns[is_used], np.log2(abs(entries[is_used]))
    row_counts, counts = np.maximum(np.bincount(rows), 1), np.bincount(columns, minlength=size + 1)
    exponents = np.zeros(size + 1)
    for _ in range(_EQUILIBRATION_PASSES):
        row_means = np.bincount(rows, logs + exponents[columns]) / row_counts
        exponents = np.bincount(columns, row_means[rows] - logs, size + 1) / np.maximum(counts, 1)
    estimates = np.minimum(2 ** np.clip(exponents[:-1] - exponents[-1], -200, 200), magnitudes)
    is_estimated = is_loose & ((counts[:-1] > 0) | np.isinf(magnitudes))
    return np.where(is_estimated, estimates, magnitudes)


def _scale_rows(matrix: Matrix, column_scales: FloatArray) -> tuple[Matrix, FloatArray]:
    """Return the matrix with scaled columns and normalized rows, and the rows' divisors."""
    if not is_sparse(matrix):
        matrix = matrix * column_scales
        row_scales = _round_up_to_power_of_two(np.maximum(matrix.max(axis=1), -matrix.min(axis=1)))
        matrix /= row_scales[:, None]
        return matrix, row_scales
    matrix, maxima = matrix.copy(), np.zeros(matrix.shape[0])
    matrix.data *= column_scales[matrix.indices]
    rows = np.repeat(np.arange(len(maxima)), np.diff(matrix.indptr))
    np.maximum.at(maxima, rows, abs(matrix.data))
    row_scales = _round_up_to_power_of_two(maxima)
    matrix.data /= row_scales[rows]
    return matrix, row_scales


def _scale_matrices(
    source: Polytope, scales: FloatArray, vertices: FloatArray | None
) -> ScaledMatrices:
    A, row_scales = _scale_rows(source.A, scales)
    A_eq, equality_scales = _scale_rows(source.A_eq, scales)
    units = np.concatenate([row_scales, equality_scales, equality_scales, scales, scales])
    if vertices is not None:
        units *= max(abs(vertices).max() * len(scales), 1.0)
    tolerances = np.maximum(
        np.minimum(_TOLERANCE / units, _MAX_SCALED_TOLERANCE), _MIN_SCALED_TOLERANCE
    )
    all_rows = None
    if len(scales) <= _MAX_STACKED_VARIABLES and not is_sparse(A):
        identity = np.eye(len(scales))
        all_rows = stack_rows(A, A_eq, -A_eq, identity, -identity)
    return ScaledMatrices(scales, A, A_eq, row_scales, equality_scales, all_rows, tolerances)
