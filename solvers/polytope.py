"""A polytope in half-space representation (constraints) or vertex representation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from solvers.arrays import FloatArray
from solvers.errors import InfeasibleError
from solvers.validation import (
    check_finite,
    check_limits,
    check_sparse,
    convert_to_floats,
    is_sparse,
)

MAX_VARIABLES = 2_000_000
MAX_DENSE_VARIABLES = MAX_VERTICES = 5_000
"""The limit of the methods that use dense square matrices: all but LPs and concave QPs."""
MAX_DENSE_ENTRIES = 50_000_000

Matrix = Any
"""A two-dimensional NumPy array, or a `scipy.sparse.csr_array`."""


class Polytope:
    """The points x with `A x <= b`, `A_eq x = b_eq` and `lower <= x <= upper`.

    Any part may be omitted, and a scalar limit is broadcast. The attributes of the same names are
    read-only copies. A polytope from `from_vertices` has no rows: its `vertices` define it.

    Args:
        A: Shape (m, n). If it or `A_eq` is a `scipy.sparse` matrix, both are stored as CSR.
        b: Shape (m,). An entry may be inf.
        A_eq: Shape (k, n).
        b_eq: Shape (k,).
        lower: Shape (n,). The default is -inf.
        upper: Shape (n,). The default is inf.

    Raises:
        ValueError: The shapes disagree, or an entry is not a number.
        InfeasibleError: A lower bound exceeds its upper bound.
    """

    vertices: FloatArray | None = None

    def __init__(
        self,
        A: Matrix | None = None,
        b: ArrayLike | None = None,
        *,
        A_eq: Matrix | None = None,
        b_eq: ArrayLike | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
    ) -> None:
        if (A is None) != (b is None) or (A_eq is None) != (b_eq is None):
            raise ValueError("Give A together with b, and A_eq together with b_eq.")
        self.dimension = _infer_dimension(A=A, A_eq=A_eq, lower=lower, upper=upper)
        as_sparse = is_sparse(A) or is_sparse(A_eq)
        self.A = _check_matrix("A", A, self.dimension, as_sparse)
        self.A_eq = _check_matrix("A_eq", A_eq, self.dimension, as_sparse)
        self.b = self.b_eq = np.empty(0)
        self.upper = _freeze_array(np.full(self.dimension, np.inf))
        self.lower = _freeze_array(-self.upper)
        self._set_limits(b=b, b_eq=b_eq, lower=lower, upper=upper)

    @classmethod
    def from_vertices(cls, vertices: ArrayLike) -> Self:
        """Return the convex hull of the rows of `vertices`, of shape (count, n)."""
        points = convert_to_floats("vertices", vertices)
        if points.ndim != 2 or not 0 < len(points) <= MAX_VERTICES:
            raise ValueError(
                f"vertices must be a matrix of 1 to {MAX_VERTICES:,} points, one per row, "
                f"not of shape {points.shape}."
            )
        points = check_finite("vertices", points, *points.shape)
        polytope = cls(lower=points.min(axis=0), upper=points.max(axis=0))
        polytope.vertices = _freeze_array(points.copy())
        return polytope

    def with_limits(
        self,
        *,
        b: ArrayLike | None = None,
        b_eq: ArrayLike | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
    ) -> Polytope:
        """Return a polytope with the same matrices and new limits, which allows a warm start."""
        if self.vertices is not None:
            raise ValueError("A polytope given by vertices has no limits to change.")
        polytope = self.replace_unchecked()
        polytope._set_limits(b=b, b_eq=b_eq, lower=lower, upper=upper)
        return polytope

    def replace_unchecked(self, **arrays: FloatArray) -> Polytope:
        """Return a copy with some attributes replaced by valid arrays that will not be modified."""
        polytope = object.__new__(Polytope)
        vars(polytope).update(vars(self), vertices=None, **arrays)
        polytope.dimension = len(polytope.lower)
        return polytope

    def violation(self, point: ArrayLike) -> float:
        """Return the largest constraint violation at `point`, or its distance from the hull."""
        x = check_finite("point", point, self.dimension)
        if self.vertices is not None:
            return float(np.linalg.norm(find_hull_weights(self.vertices, x) @ (self.vertices - x)))
        excess = self.A @ x - self.b, abs(self.A_eq @ x - self.b_eq), self.lower - x, x - self.upper
        return max(0.0, float(np.concatenate(excess).max()))

    def __repr__(self) -> str:
        if self.vertices is not None:
            return f"<Polytope: {self.dimension} variables, {len(self.vertices)} vertices>"
        rows = f"{len(self.b)} inequalities, {len(self.b_eq)} equalities"
        return f"<Polytope: {self.dimension} variables, {rows}>"

    def _set_limits(self, **limits: ArrayLike | None) -> None:
        counts = {"b": self.A.shape[0], "b_eq": self.A_eq.shape[0]}
        for name, values in limits.items():
            if values is not None:
                array = check_limits(name, values, counts.get(name, self.dimension))
                setattr(self, name, _freeze_array(array))
        if limits["b_eq"] is not None:
            check_finite("b_eq", self.b_eq, counts["b_eq"])
        if np.count_nonzero(self.b == -np.inf):
            raise InfeasibleError(f"b[{self.b.argmin()}] is -inf, which no point can satisfy.")
        is_empty = np.maximum(self.lower, -1e300) > np.minimum(self.upper, 1e300)
        if np.count_nonzero(is_empty):
            i = is_empty.argmax()
            raise InfeasibleError(
                f"The polytope is empty: no number lies between lower[{i}] = {self.lower[i]} "
                f"and upper[{i}] = {self.upper[i]}."
            )


def append_variables(
    polytope: Polytope, lower: Sequence[float], upper: Sequence[float]
) -> Polytope:
    """Return the Cartesian product of a dense polytope and the box from `lower` to `upper`."""
    A, A_eq = (
        np.hstack([matrix, np.zeros((len(matrix), len(lower)))])
        for matrix in (polytope.A, polytope.A_eq)
    )
    return polytope.replace_unchecked(
        A=A,
        A_eq=A_eq,
        lower=np.append(polytope.lower, lower),
        upper=np.append(polytope.upper, upper),
    )


def append_rows(polytope: Polytope, A: FloatArray, b: FloatArray) -> Polytope:
    """Return the intersection of a dense polytope and `A x <= b`."""
    return polytope.replace_unchecked(A=np.vstack([polytope.A, A]), b=np.append(polytope.b, b))


def stack_rows(*matrices: Matrix) -> Matrix:
    """Stack matrices that are all dense or all sparse."""
    if not any(matrix.shape[0] for matrix in matrices[:-1]):
        return matrices[-1]
    if not is_sparse(matrices[0]):
        return np.concatenate(matrices)
    from scipy.sparse import vstack

    return vstack(matrices, format="csr")


def check_dense_size(polytope: Polytope) -> None:
    """Raise `ValueError` if a polytope has too many variables for dense square matrices."""
    if polytope.dimension > MAX_DENSE_VARIABLES:
        raise ValueError(
            f"The polytope has {polytope.dimension:,} variables. Above {MAX_DENSE_VARIABLES:,}, "
            "only LPs and concave QPs can be solved."
        )


def convert_to_dense(polytope: Polytope) -> Polytope:
    """Return the polytope with dense matrices, or raise `ValueError` if they would be too large."""
    if not is_sparse(polytope.A):
        return polytope
    row_count = len(polytope.b) + len(polytope.b_eq)
    if row_count * polytope.dimension > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"This method or back end needs dense matrices, and {row_count:,} rows of "
            f"{polytope.dimension:,} variables exceed the limit of {MAX_DENSE_ENTRIES:,} entries."
        )
    return polytope.replace_unchecked(A=polytope.A.toarray(), A_eq=polytope.A_eq.toarray())


def find_hull_weights(vertices: FloatArray, point: FloatArray) -> FloatArray:
    """Return the barycentric weights of the hull's nearest point, by non-negative least squares."""
    from scipy.optimize import nnls

    # The nearest point of the cone over (vertex - point, 1) is a multiple of that of the hull.
    offsets = (vertices - point).T
    scale = abs(offsets).max() or 1.0
    target = np.append(np.zeros_like(point), 1.0)
    weights = nnls(np.vstack([offsets / scale, np.ones(len(vertices))]), target)[0]
    return np.asarray(weights / weights.sum())


def _infer_dimension(**parts: Any) -> int:
    for name, part in parts.items():
        array = part if is_sparse(part) else convert_to_floats(name, () if part is None else part)
        if array.ndim == 2 or (array.ndim and array.shape[0]):
            if not 0 < array.shape[-1] <= MAX_VARIABLES:
                raise ValueError(
                    f"{name} has {array.shape[-1]:,} variables; give 1 to {MAX_VARIABLES:,}."
                )
            return int(array.shape[-1])
    raise ValueError("The number of variables is unknown. Give A, or a list as lower or upper.")


def _check_matrix(name: str, values: Any, dimension: int, as_sparse: bool) -> Matrix:
    if not is_sparse(values):
        values = np.atleast_2d(convert_to_floats(name, () if values is None else values))
        values = values if values.size else np.empty((0, dimension))
        values = check_finite(name, values, len(values), dimension)
    if not as_sparse:
        return _freeze_array(values.copy())
    matrix = check_sparse(name, values, values.shape[0] if values.ndim == 2 else 1, dimension)
    _freeze_array(matrix.data)
    return matrix


def _freeze_array(array: FloatArray) -> FloatArray:
    array.setflags(write=False)
    return array
