"""Second-order cone programs (SOCPs), in the standard form that back ends solve."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solvers.arrays import FloatArray
from solvers.polytope import Polytope


class Cone(NamedTuple):
    """The constraint v[0] >= |v[1:]|, where v = `matrix @ y + offset`."""

    matrix: FloatArray
    offset: FloatArray

    @classmethod
    def from_quadratic(cls, factor: FloatArray, slope: FloatArray, constant: float) -> "Cone":
        """Return the rotated cone |factor @ y|^2 <= slope.y + constant."""
        offset = np.zeros(len(factor) + 2)
        offset[:2] = constant + 1, constant - 1
        return cls(np.vstack([slope, slope, 2 * factor]), offset)

    def compute_tangent_cut(self, point: FloatArray) -> tuple[FloatArray, float]:
        """Return (a, b) such that a.y <= b supports the cone near `point`."""
        direction = self.matrix[1:] @ point + self.offset[1:]
        weights = np.append(-1.0, direction / (np.linalg.norm(direction) or 1.0))
        return weights @ self.matrix, -float(weights @ self.offset)


class ConeProgram(NamedTuple):
    """Maximize c.y over the points of `polytope` that lie in all `cones`."""

    c: FloatArray
    polytope: Polytope
    cones: Sequence[Cone]
