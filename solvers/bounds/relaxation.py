"""SOCP relaxations of OFUL and Sieved-Greedy, with bounds from their outer linearization."""

import math
from functools import cached_property

import numpy as np

from solvers.arrays import FloatArray
from solvers.backends import create_highs_backend
from solvers.cones import Cone, ConeProgram
from solvers.coordinates import compute_box_ranges
from solvers.feasible_region import FeasibleRegion
from solvers.polytope import Polytope, append_rows, append_variables

# A level is kept this far below the scaled maximum of U, so that Slater's condition holds.
_SLATER_MARGIN = 1e-6


class SocpRelaxation:
    """An SOCP built from overestimators on a polytope of variables w, each of magnitude about 1:

        mean(w) <= mean[0] + mean[1:].w - |mean_factor @ w|^2
        variance(w) <= variance[0] + variance[1:].w

    Two auxiliary variables, u below the first and t^2 below the second, give U = u + radius t.
    `interval_bound` is a loose bound on U that needs no solver.
    """

    def __init__(
        self,
        region: FeasibleRegion,
        polytope: Polytope,
        mean: FloatArray,
        mean_factor: FloatArray,
        variance: FloatArray,
        radius: float,
    ) -> None:
        max_variance = abs(variance).sum() or 1.0
        max_bonus = radius * math.sqrt(max_variance) if variance.any() else 0.0
        scale = float(max(abs(mean[1:]).sum(), np.square(mean_factor).sum(), max_bonus)) or 1.0
        self._region, self._constant, self._scale = region, float(mean[0]), scale
        count, maxima = (
            polytope.dimension,
            compute_box_ranges(polytope, np.array([mean, variance])[:, 1:])[1],
        )
        max_std = math.sqrt(max(variance[0] + maxima[1], 0.0))
        self.interval_bound = float(mean[0] + maxima[0] + radius * max_std)
        self._mean_row, t = np.eye(2, count + 2, count)
        self._upper_row = self._mean_row + t * max_bonus / scale
        self._polytope = append_variables(polytope, [-3.0 - 4 * count, 0.0], [3.0, 2.0])
        factor = np.hstack([mean_factor, np.zeros((len(mean_factor), 2))]) / math.sqrt(scale)
        variance = np.append(variance, [0.0, 0.0]) / max_variance
        self._cones = [
            Cone.from_quadratic(factor, np.append(mean[1:] / scale, [-1.0, 0.0]), 0.0),
            Cone.from_quadratic(t[None], variance[1:], variance[0]),
        ]

    def solve(self, level: float | None) -> FloatArray:
        """Return the w that maximizes U or, given a level, the mean subject to U >= `level`."""
        return self._solve_program(level)[1][:-2]

    def compute_bound(self, level: float | None) -> float:
        """Return a proven upper bound: that of the LP with a tangent cut in place of each cone."""
        (c, polytope, cones), point = self._solve_program(level)
        rows, limits = zip(*(cone.compute_tangent_cut(point) for cone in cones), strict=True)
        polytope = append_rows(polytope, np.array(rows), np.array(limits))
        highs = create_highs_backend(polytope, self._region.time_limit)
        return self._constant + self._scale * highs.compute_dual_bound(c)

    @cached_property
    def _optimistic(self) -> tuple[ConeProgram, FloatArray]:
        program = ConeProgram(self._upper_row, self._polytope, self._cones)
        return program, self._region.backend.cone(program)

    def _solve_program(self, level: float | None) -> tuple[ConeProgram, FloatArray]:
        if level is None:
            return self._optimistic
        max_level = self._upper_row @ self._optimistic[1] - _SLATER_MARGIN
        scaled_level = np.clip([(level - self._constant) / self._scale], -1e6, max_level)
        polytope = append_rows(self._polytope, -self._upper_row, -scaled_level)
        program = ConeProgram(self._mean_row, polytope, self._cones)
        return program, self._region.backend.cone(program)
