"""The linear reward theta.x, with U(x) = mean.x + radius |root @ x|, and its relaxations."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from solvers.arrays import FloatArray, IntArray
from solvers.bounds.relaxation import SocpRelaxation
from solvers.cones import Cone, ConeProgram
from solvers.feasible_region import FeasibleRegion
from solvers.lagrangian import (
    MAX_RLT_VARIABLES,
    RltRelaxation,
    append_range_rows,
    compute_shifted_bound,
)
from solvers.polytope import append_rows, append_variables
from solvers.problems import LinearReward
from solvers.quadratic import RangeFunction

if TYPE_CHECKING:
    from solvers.backends.scip import ScipProgram

_MAX_NEWTON_ITERATIONS = 100
_SEGMENT_BATCH_SIZE = 4096
_MULTIPLIER_UPDATES = 6


class LinearModel:
    """The reward over one region. The rows of `root` are principal axes, by decreasing variance."""

    def __init__(self, reward: LinearReward, region: FeasibleRegion) -> None:
        self.mean, self.radius, self._region = reward.mean, reward.radius, region
        # Any rotation of the root gives the same variance. Principal axes give tight secants.
        centered_root = reward.root @ region.centered.basis
        rotation = np.linalg.eigh(centered_root @ centered_root.T)[1].T[::-1]
        self.root: FloatArray = rotation @ reward.root

    def compute_moments(self, x: FloatArray) -> tuple[float, float]:
        """Return the mean and the standard deviation at x."""
        y = self.root.dot(x)
        return float(self.mean.dot(x)), math.sqrt(y.dot(y))

    def compute_upper_bounds(self, points: FloatArray, sign: float = 1.0) -> FloatArray:
        """Return U, or L for `sign` -1, at each row of `points`."""
        stds = np.sqrt(np.square(points @ self.root.T).sum(axis=1))
        return np.asarray(points @ self.mean + sign * self.radius * stds)

    def compute_gradient(self, x: FloatArray) -> FloatArray:
        """Return the optimistic theta for x: theta.a <= U(a) for every a, with equality at x."""
        y = self.root.dot(x)
        return np.asarray(self.mean + self.radius / (math.sqrt(y.dot(y)) or 1.0) * y.dot(self.root))

    def compute_centered_forms(self) -> tuple[FloatArray, FloatArray]:
        """Return `mean.x` and `root @ x`, as a row and a matrix that multiply (1, w)."""
        basis = np.column_stack([self._region.centered.center, self._region.centered.basis])
        return self.mean @ basis, self.root @ basis

    def compute_reduced_forms(self) -> tuple[FloatArray, FloatArray]:
        """Return `mean.x` and `root @ x`, as a row and a matrix that multiply (1, y)."""
        reduced = self._region.reduced
        basis = self._region.scaling.basis @ np.column_stack([reduced.origin, reduced.jacobian])
        return self.mean @ basis, self.root @ basis

    def build_expressions(self, program: ScipProgram) -> tuple[Any, Any]:
        """Return SCIP expressions: the mean, and terms whose squares sum to the variance."""
        mean, forms = self.compute_centered_forms()
        terms = [program.add_auxiliary_variable(program.build_affine(form)) for form in forms]
        return program.build_affine(mean), terms

    def find_best_crossing(
        self, points: FloatArray, level: float, edges: IntArray | None = None
    ) -> FloatArray:
        """Maximize the mean subject to U >= `level`, on segments between rows of `points`.

        `edges` lists the segments as pairs of indices. By default, every pair is a segment.
        """
        uppers, means = self.compute_upper_bounds(points), points @ self.mean
        is_above = uppers >= min(level, uppers.max())
        best: FloatArray = points[np.where(is_above, means, -np.inf).argmax()]
        is_below = ~is_above & (means > self.mean.dot(best))
        if edges is None:
            below, above = (
                pair.ravel() for pair in np.meshgrid(*is_below.nonzero(), *is_above.nonzero())
            )
        else:
            edges = np.vstack([edges, edges[:, ::-1]])
            below, above = edges[is_below[edges[:, 0]] & is_above[edges[:, 1]]].T
        # U lies below its chords, which bounds the mean on each segment. Search best first.
        fractions = (level - uppers[below]) / (uppers[above] - uppers[below])
        bounds = means[below] * (1 - fractions) + means[above] * fractions
        order = (bounds > self.mean.dot(best)).nonzero()[0]
        order = order[np.argsort(-bounds[order])]
        for first in range(0, len(order), _SEGMENT_BATCH_SIZE):
            batch = order[first : first + _SEGMENT_BATCH_SIZE]
            if bounds[batch[0]] <= self.mean.dot(best):
                break
            crossings = self._find_crossings(points[below[batch]], points[above[batch]], level)
            best = max(best, crossings[(crossings @ self.mean).argmax()], key=self.mean.dot)
        return best.copy()

    def build_lower_bound_program(self) -> ConeProgram:
        """Return the SOCP in (w, t) that maximizes the concave function L."""
        mean, forms = self.compute_centered_forms()
        slope, forms = mean[1:], self.radius * forms
        scale = abs(forms).max() or 1.0
        t = np.eye(1, len(slope) + 1, len(slope))
        matrix = np.vstack([t, np.column_stack([forms[:, 1:] / scale, np.zeros(len(forms))])])
        cone = Cone(matrix, np.append(0.0, forms[:, 0] / scale))
        max_norm = 2 * abs(forms).sum() / scale + 1
        polytope = append_variables(self._region.centered.polytope, [0.0], [max_norm])
        c = np.append(slope, -scale)
        return ConeProgram(c / abs(c).max(), polytope, [cone])

    def build_relaxation(self, compute_ranges: RangeFunction) -> SocpRelaxation:
        """Overestimate the square along each principal axis by its secant."""
        mean, forms = self.compute_centered_forms()
        offsets, rows = forms[:, 0], forms[:, 1:]
        lower, upper = compute_ranges(rows)
        slope = (2 * offsets + lower + upper) @ rows
        rounding_error = 1e-13 * np.square(abs(forms).sum(axis=1)).sum()
        variance = np.append(offsets @ offsets - lower @ upper + rounding_error, slope)
        polytope = self._region.centered.polytope
        return SocpRelaxation(self._region, polytope, mean, rows[:0], variance, self.radius)

    def generate_lagrangian_bounds(
        self, point: FloatArray, level: float | None, value: float
    ) -> Iterator[float]:
        """Yield bounds on U, or on the mean where U >= `level`, from non-concave QPs.

        With the bonus s = radius * std, each multiplier k gives a bound B on mean + k s^2. Then
        U <= B + 1 / (4 k), and at the level, mean + k (level - mean)^2 <= B. The multiplier starts
        from the bonus at `point`, and is then adjusted to the relaxation's own solution.
        """
        mean, root = self.compute_reduced_forms()
        polytope, time_limit = self._region.reduced.build_polytope(), self._region.time_limit
        variance, linear = self.radius**2 * root.T @ root, np.zeros((len(mean),) * 2)
        linear[0] = mean / 2
        linear += linear.T
        bonus = self.radius * self.compute_moments(point)[1]
        multiplier, step = 1 / (2 * (bonus or abs(variance).sum() ** 0.5 or 1.0)), 1.0

        def convert_bound(bound: float) -> float:
            if level is None:
                return bound + 1 / (4 * multiplier)
            if bound >= level:
                return bound
            discriminant = max(1 - 4 * multiplier * (level - bound), 0.0)
            return level - 2 * (level - bound) / (1 + math.sqrt(discriminant))

        yield convert_bound(
            compute_shifted_bound(polytope, linear + multiplier * variance, time_limit)
        )
        if polytope.dimension > MAX_RLT_VARIABLES:
            return
        if level is not None and mean[1:].any():  # Only points with a higher mean matter.
            cut = np.append(mean[0] - value, -mean[1:]) / abs(mean[1:]).max()
            polytope, multiplier = append_rows(polytope, cut[1:], cut[:1] + 1e-9), multiplier / 2
        relaxation = RltRelaxation(append_range_rows(polytope, variance, time_limit), time_limit)
        for _ in range(_MULTIPLIER_UPDATES):
            form = linear + multiplier * variance
            bound, moments = relaxation.compute_bound(form, relaxation.iteration_count // 4)
            yield convert_bound(bound)
            bonus = math.sqrt(max(float(np.vdot(variance, moments)), 0.0))
            if level is None:
                multiplier = 1 / (2 * bonus) if bonus else multiplier
            else:  # Bisect on the logarithm, towards a relaxed solution with U at the level.
                multiplier *= math.exp(math.copysign(step, level - mean @ moments[0] - bonus))
                step *= 0.55

    def _find_crossings(self, below: FloatArray, above: FloatArray, level: float) -> FloatArray:
        """Solve U = `level` on each segment. Newton's iterates from `above` stay above it."""
        root = self.radius * self.root
        start, shortfall = below @ root.T, level - below @ self.mean
        step, mean_slope = above @ root.T - start, (above - below) @ self.mean
        fractions = np.ones(mean_slope.shape)
        for _ in range(_MAX_NEWTON_ITERATIONS):
            y = start + fractions[:, None] * step
            bonus = np.maximum(np.sqrt((y * y).sum(axis=-1)), 1e-300)
            excess = np.maximum(bonus + fractions * mean_slope - shortfall, 0.0)
            change = excess / np.maximum(
                mean_slope + (y * step).sum(axis=-1) / bonus, excess + 1e-300
            )
            fractions -= change
            if change.max() < 1e-7:
                break
        return np.asarray(below + np.maximum(fractions, 0.0)[:, None] * (above - below))
