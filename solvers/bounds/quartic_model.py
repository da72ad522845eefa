"""The reward sum_i (x_i - offset_i) theta_i.(1, x), with its derivatives and McCormick relaxation.

The theta_i are independent and Gaussian. The mean is a quadratic, and the variance is the quartic
sum of (x_i - offset_i)^2 q_i(x), where q_i is the variance of theta_i.(1, x).
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from solvers.arrays import FloatArray
from solvers.bounds.relaxation import SocpRelaxation
from solvers.coordinates import compute_box_ranges
from solvers.feasible_region import FeasibleRegion
from solvers.polytope import append_rows, append_variables
from solvers.problems import QuarticReward
from solvers.quadratic import Quadratic, RangeFunction

if TYPE_CHECKING:
    from solvers.backends.scip import ScipProgram

_MAX_COORDINATE_MOVES = 3


class RewardEvaluation(NamedTuple):
    """The reward at x = basis @ z. Gradients are with respect to z."""

    z: FloatArray
    mean: float
    bonus: float  # radius * standard deviation
    mean_gradient: FloatArray
    bonus_gradient: FloatArray
    weights: FloatArray  # x - offsets
    variances: FloatArray  # q_i(x)
    covariances: FloatArray  # Row i is the covariance of theta_i with theta_i.(1, x).

    @property
    def upper(self) -> float:
        """The upper confidence bound U."""
        return self.mean + self.bonus

    @property
    def lower(self) -> float:
        """The lower confidence bound L."""
        return self.mean - self.bonus

    def compute_gradient(self, bonus_weight: float = 1.0) -> FloatArray:
        """Return the gradient of mean + `bonus_weight` * bonus."""
        return self.mean_gradient + bonus_weight * self.bonus_gradient


class QuarticModel:
    """Evaluates the reward over one region. `corners` holds the lowest and the highest x."""

    def __init__(self, reward: QuarticReward, region: FeasibleRegion) -> None:
        self.offsets, means, roots, self.radius = reward
        self._region, self._basis, self.center = (
            region,
            region.scaling.basis,
            region.centered.center,
        )
        # Affine forms multiply (1, x - center), which avoids cancellation in their squares.
        self.means, self._roots = means.copy(), roots.copy()
        for forms in self.means, self._roots:
            forms[..., 0] += forms[..., 1:] @ self.center
        self.covariances = self._roots.transpose(0, 2, 1) @ self._roots
        ranges = np.array(compute_box_ranges(region.centered.polytope, region.centered.basis))
        self.corners = np.clip(self.center + ranges, region.polytope.lower, region.polytope.upper)

    def compute_moments(self, x: FloatArray) -> tuple[float, float]:
        """Return the mean and the standard deviation at x."""
        terms, weights = np.append(1.0, x - self.center), x - self.offsets
        variance = np.square(weights) @ np.square(self._roots @ terms).sum(axis=1)
        return float(weights @ self.means @ terms), math.sqrt(variance)

    def evaluate(self, z: FloatArray) -> RewardEvaluation:
        """Evaluate the reward and its gradients at a scaled point."""
        x, count = self._basis.dot(z), len(self.offsets)
        terms, weights = np.concatenate([[1.0], x - self.center]), x - self.offsets
        covariances = self.covariances.reshape(-1, count + 1).dot(terms).reshape(count, -1)
        variances, squares = covariances.dot(terms), weights * weights
        std = math.sqrt(max(squares.dot(variances), 0.0))
        factors = self.means.dot(terms)
        mean_gradient = (factors + weights.dot(self.means)[1:]).dot(self._basis)
        half_gradient = (weights * variances + squares.dot(covariances)[1:]).dot(self._basis)
        gradients = mean_gradient, half_gradient * (self.radius / std if std else 0.0)
        mean, bonus = float(weights.dot(factors)), self.radius * std
        return RewardEvaluation(z, mean, bonus, *gradients, weights, variances, covariances)

    def evaluate_unscaled(self, x: FloatArray) -> RewardEvaluation:
        """Evaluate the reward at a point in the user's coordinates, which may be infeasible."""
        if self._region.polytope.vertices is None:
            return self.evaluate(x / self._basis.diagonal())
        return self.evaluate(np.linalg.lstsq(self._basis, x)[0].astype(np.float64))

    def find_coordinate_moves(self, current: RewardEvaluation) -> list[RewardEvaluation]:
        """Return the best points that move one variable to its farther bound.

        The variance grows towards both bounds, so another local maximum may lie there.
        """
        x, (lower, upper) = self._basis @ current.z, self.corners
        free = (lower < upper).nonzero()[0]
        steps = np.where(x > self.center, lower, upper) - x
        points, steps = (x + np.diag(steps))[free], steps[free]
        # Each q_i is a quadratic in the step, with coefficients that are already computed.
        curvatures = self.covariances.diagonal(axis1=1, axis2=2)[:, 1 + free]
        slopes = 2 * current.covariances[:, 1 + free]
        variances = current.variances + ((slopes + curvatures * steps) * steps).T
        weights = points - self.offsets
        factors = self.means[:, 0] + (points - self.center) @ self.means[:, 1:].T
        stds = np.sqrt(np.maximum((weights**2 * variances).sum(axis=1), 0.0))
        order = np.argsort(-((weights * factors).sum(axis=1) + self.radius * stds))
        return [self.evaluate_unscaled(points[i]) for i in order[:_MAX_COORDINATE_MOVES]]

    def compute_upper_curvature(self, current: RewardEvaluation) -> FloatArray:
        """Return the negative Hessian of the reward for the optimistic theta at `current`."""
        factor = self.radius**2 / current.bonus if current.bonus else 0.0
        thetas = self.means + factor * current.weights[:, None] * current.covariances
        return self._compute_curvature(thetas)

    def compute_sieve_curvature(self, current: RewardEvaluation) -> FloatArray:
        """Return a curvature that dominates both that of U and that of the mean."""
        mean_curvature = self._compute_curvature(self.means)
        excess = self.compute_upper_curvature(current) - mean_curvature
        return mean_curvature + Quadratic(excess, current.bonus_gradient).split_curvature()[0]

    def compute_lower_curvature(self, current: RewardEvaluation) -> FloatArray:
        """Return the Gauss-Newton approximation to the negative Hessian of L."""
        mixed = current.weights[:, None] * current.covariances[:, 1:]
        squares = np.tensordot(current.weights**2, self.covariances, 1)[1:, 1:]
        gauss_newton = self._basis.T @ (squares + mixed + mixed.T + np.diag(current.variances))
        factor = self.radius**2 / current.bonus if current.bonus else 0.0
        return np.asarray(self._compute_curvature(self.means) + factor * gauss_newton @ self._basis)

    def build_expressions(self, program: ScipProgram) -> tuple[Any, Any]:
        """Return SCIP expressions: the mean, and terms whose squares sum to the variance."""
        basis, add_variable = self._region.centered.basis, program.add_auxiliary_variable

        def build_affine(form: FloatArray) -> Any:
            return program.build_affine(np.append(form[0], form[1:] @ basis))

        weights = map(program.build_affine, np.column_stack([self.center - self.offsets, basis]))
        mean, terms = 0.0, []
        for weight, form, root in zip(weights, self.means, self._roots, strict=True):
            mean, factor = mean + weight * build_affine(form), add_variable(weight)
            terms += [add_variable(factor * add_variable(build_affine(row))) for row in root]
        return mean, terms

    def build_relaxation(self, compute_ranges: RangeFunction) -> SocpRelaxation:
        """Overestimate the mean by secants, and the variance by McCormick envelopes."""
        centered, count = self._region.centered, len(self.offsets)
        weights, Q = self.center - self.offsets, self.means[:, 1:]
        mean = Quadratic.from_basis(Q, self.means[:, 0] + weights @ Q, centered.basis)
        concave, constant = mean.overestimate_by_secants(compute_ranges)
        values, vectors = np.linalg.eigh(concave.curvature)
        factor = (vectors * np.sqrt(np.maximum(values, 0.0) / 2)).T
        # One auxiliary variable holds each term of the variance, as a fraction of its maximum.
        planes, maxima = self._compute_mccormick_planes(*compute_ranges(centered.basis))
        planes = planes / np.tile(np.where(maxima > 0, maxima, 1.0), 2)[:, None]
        rows = np.hstack([-planes[:, 1:] @ centered.basis, np.tile(np.eye(count), (2, 1))])
        polytope = append_variables(centered.polytope, [-1.0] * count, [1.0] * count)
        return SocpRelaxation(
            self._region,
            append_rows(polytope, rows, planes[:, 0]),
            np.concatenate([[constant + weights @ self.means[:, 0]], concave.c, np.zeros(count)]),
            np.hstack([factor, np.zeros((len(factor), count))]),
            np.concatenate([np.zeros(1 + len(factor)), maxima]),
            self.radius,
        )

    def _compute_mccormick_planes(
        self, lower: FloatArray, upper: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return two affine overestimators of each term of the variance, and each term's maximum.

        They hold where `lower <= x - center <= upper`.
        """
        midpoint, radii = np.append(1.0, (lower + upper) / 2), (upper - lower) / 2
        weights = self.center - self.offsets
        left, right = weights + lower, weights + upper
        secants = np.column_stack([weights**2 - lower * upper, np.diag(left + right)])
        min_square, max_square = np.clip(0.0, left, right) ** 2, np.maximum(left**2, right**2)
        # q_i lies above its tangent at the midpoint, by at most `remainder`.
        half_gradients = self.covariances @ midpoint
        remainder = abs(self.covariances[:, 1:, 1:]) @ radii @ radii
        mid_q, linear_range = half_gradients @ midpoint, 2 * abs(half_gradients[:, 1:]) @ radii
        q = 2 * half_gradients
        q[:, 0] += remainder - mid_q
        min_q, max_q = np.maximum(mid_q - linear_range, 0.0), mid_q + linear_range + remainder
        square_limits, q_limits = np.append(max_square, min_square), np.append(min_q, max_q)
        planes = square_limits[:, None] * np.tile(q, (2, 1))
        planes += q_limits[:, None] * np.tile(secants, (2, 1))
        planes[:, 0] -= square_limits * q_limits
        return planes, max_square * max_q

    def _compute_curvature(self, thetas: FloatArray) -> FloatArray:
        """Return the negative Hessian in z of the reward, if row i of `thetas` is theta_i."""
        return Quadratic.from_basis(thetas[:, 1:], thetas[:, 0], self._basis).curvature
