"""Affine changes of variables for a dense, bounded polytope: centering and null-space reduction."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers.arrays import FloatArray
from solvers.polytope import Polytope

_RANK_TOLERANCE = 1e-9
# A constraint is active where its slack in centered coordinates is less than this.
_ACTIVE_SLACK = 1e-6


class CenteredPolytope(NamedTuple):
    """The change of variables x = center + basis @ w, for w in `polytope`.

    Relaxations use it because every variable has a range of width 2, whatever its original range.
    """

    polytope: Polytope
    center: FloatArray
    basis: FloatArray
    scaled_center: FloatArray
    half_widths: FloatArray

    @classmethod
    def from_scaled(
        cls, scaled: Polytope, basis: FloatArray, point: FloatArray, is_simplex: bool
    ) -> CenteredPolytope:
        """Center the polytope of z, where x = basis @ z. `point` is a feasible z."""
        center, radii = (scaled.upper + scaled.lower) / 2, (scaled.upper - scaled.lower) / 2
        if is_simplex:
            center = np.full(len(radii), scaled.upper[0] / len(radii))
        # A fixed variable keeps its index, with a full range and a zero column.
        shift = (center - scaled.lower - radii) / np.where(radii > 0, radii, 1.0)
        # Rounding error must not make a polytope with no interior infeasible.
        b = np.maximum(scaled.b + 1e-14, scaled.A @ point)
        A, b = _normalize_rows(scaled.A * radii, b - scaled.A @ center)
        A_eq, b_eq = _normalize_rows(scaled.A_eq * radii, scaled.b_eq - scaled.A_eq @ center)
        b = np.minimum(b, 2.0 * len(radii) + 1)
        polytope = scaled.replace_unchecked(
            A=A, b=b, A_eq=A_eq, b_eq=b_eq, lower=-1 - shift, upper=1 - shift
        )
        return cls(polytope, basis @ center, basis * radii, center, radii)

    def convert_to_scaled(self, w: FloatArray) -> FloatArray:
        """Return the z for a w."""
        return self.scaled_center + self.half_widths * w


class ReducedPolytope(NamedTuple):
    """The change of variables z = origin + jacobian @ y, which eliminates all equalities.

    The d variables y are a subset of the centered ones, shifted so that y = 0 is feasible. They
    satisfy `limits[0] <= (y, rows @ y) <= limits[1]`.
    """

    origin: FloatArray
    jacobian: FloatArray
    rows: FloatArray
    limits: FloatArray

    @classmethod
    def from_scaled(cls, scaled: Polytope, origin: FloatArray) -> ReducedPolytope:
        """Eliminate fixed variables, and equalities by QR with column pivoting."""
        radii = (scaled.upper - scaled.lower) / 2
        order = radii.nonzero()[0]
        jacobian, dependent = np.diag(radii)[:, order], np.empty((0, len(order)))
        if len(scaled.b_eq) and len(order):
            from scipy.linalg import qr, solve_triangular

            equalities = _normalize_rows(scaled.A_eq @ jacobian, scaled.b_eq)[0]
            R, columns = qr(equalities, mode="r", pivoting=True)
            rank = np.count_nonzero(abs(R.diagonal()) > _RANK_TOLERANCE)
            dependent = -solve_triangular(R[:rank, :rank], R[:rank, rank:])
            dependent[abs(dependent) < 1e-14] = 0.0
            jacobian = jacobian[:, columns[rank:]] + jacobian[:, columns[:rank]] @ dependent
            order = order[np.roll(columns, -rank)]
        rows, slacks = _normalize_rows(scaled.A @ jacobian, scaled.b - scaled.A @ origin)
        lower, upper = (np.array([scaled.lower, scaled.upper]) - origin)[:, order] / radii[order]
        lower = np.append(np.minimum(lower, 0.0), np.full(len(slacks), -np.inf))
        upper = np.maximum(np.append(upper, slacks), 0.0)
        return cls(origin, jacobian, np.vstack([dependent, rows]), np.array([lower, upper]))

    @property
    def dimension(self) -> int:
        """The number of variables y."""
        return int(self.jacobian.shape[1])

    def convert_to_scaled(self, y: FloatArray) -> FloatArray:
        """Return the z for a y, or for each row of a matrix."""
        return self.origin + y @ self.jacobian.T

    def build_polytope(self) -> Polytope:
        """Return the polytope of y, with one-sided rows."""
        size, (lower, upper) = self.dimension, self.limits
        is_finite = np.isfinite(lower[size:])
        A = np.vstack([self.rows, -self.rows[is_finite]])
        b = np.append(upper[size:], -lower[size:][is_finite])
        return Polytope(A, b, lower=lower[:size], upper=upper[:size])


def compute_box_ranges(polytope: Polytope, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return bounds on `rows @ x` over the polytope's finite box, by interval arithmetic."""
    products = rows * polytope.lower, rows * polytope.upper
    return np.minimum(*products).sum(axis=-1), np.maximum(*products).sum(axis=-1)


def sum_active_normals(polytope: Polytope, point: FloatArray) -> FloatArray:
    """Return an objective whose maximizers are the smallest face that contains `point`."""
    normals = (polytope.b - polytope.A @ point < _ACTIVE_SLACK) @ polytope.A
    normals += polytope.upper - point < _ACTIVE_SLACK
    return np.asarray(normals - (point - polytope.lower < _ACTIVE_SLACK))


def _normalize_rows(rows: FloatArray, limits: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Scale rows to a max norm of 1, except those so small that rounding error would dominate."""
    scales = abs(rows).max(axis=1, initial=1e-4)
    return rows / scales[:, None], limits / scales
