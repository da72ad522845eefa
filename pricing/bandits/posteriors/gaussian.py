"""Bayesian ridge regression with known noise, updated recursively on an LDL factor."""

import math
from typing import NamedTuple

import numpy as np

from pricing.numerics.ldl import back_substitute, update_factor
from solvers.arrays import FloatArray, IntArray
from solvers.jit import jit_inline, jit_kernel, jit_methods, jit_reassociate

ROUND_COUNT, LOG_DET_RATIO = range(2)  # Indices into `totals`.
# Predictions are vectorized over tiles of arms. Up to `_MAX_UNTILED` arms are faster one by one.
_TILE_SIZE, _MAX_UNTILED = 64, 16


class Theta(NamedTuple):
    """A parameter vector, wrapped because a kernel cannot return a bare array."""

    values: FloatArray


@jit_methods
class GaussianPosterior(NamedTuple):
    """The `Posterior` N(m, noise^2 V^-1), where V = ridge I + sum(a a'), m = V^-1 sum(a reward).

    `factor` holds V = R'DR as described in `pricing.numerics.ldl`. It has skyline structure: row i
    of R is zero from column `row_ends[i]` on, so block-sparse actions are cheap. `parameter`,
    `row` and `tile` are buffers: `estimate` and `draw` overwrite each other's result.
    """

    factor: FloatArray
    row_ends: IntArray
    noise: float
    totals: FloatArray
    parameter: FloatArray
    row: FloatArray
    tile: FloatArray

    @classmethod
    def from_prior(cls, dimension: int, ridge: float, noise: float) -> "GaussianPosterior":
        """Create the posterior before any observation."""
        factor = np.diag(np.append(np.full(dimension, ridge), 0.0))
        buffers = np.zeros(dimension), np.zeros(dimension + 1), np.zeros((dimension, _TILE_SIZE))
        return cls(factor, np.arange(1, dimension + 1), noise, np.zeros(2), *buffers)

    def add_reward(self, action: FloatArray, reward: float) -> float:
        """Add one observation, and return the increase in the penalized sum of squares."""
        start, end = _load_action(action, self.row)
        self.row[len(action)] = reward
        while start < end:
            end = self.row_ends[start] = max(end, self.row_ends[start])
            start += 1
        previous_squares = self.factor[-1, -1]
        update_totals(self.totals, update_factor(self.factor, self.row, 1.0))
        return float(self.factor[-1, -1] - previous_squares)

    def estimate(self) -> Theta:
        """Return the posterior mean."""
        for i in range(self.dimension()):
            self.parameter[i] = self.factor[i, self.dimension()]
        return self.solve_parameter()

    def draw(self, normals: FloatArray, inflation: float) -> Theta:
        """Return a sample whose standard deviations are `inflation` times the posterior's."""
        for i in range(self.dimension()):
            std = inflation * self.noise / math.sqrt(self.factor[i, i])
            self.parameter[i] = self.factor[i, self.dimension()] + std * normals[i]
        return self.solve_parameter()

    def solve_parameter(self) -> Theta:
        """Convert `parameter` from R theta to theta, by back substitution."""
        for i in range(self.dimension() - 2, -1, -1):
            end = self.row_ends[i]
            row = self.factor[i][i + 1 : end]
            self.parameter[i] -= compute_dot_product(row, self.parameter[i + 1 : end])
        return Theta(self.parameter)

    def predict_reward(self, action: FloatArray) -> tuple[float, float]:
        """Return the mean and standard deviation of the expected reward of `action`."""
        i, end = _load_action(action, self.row)
        mean = variance = 0.0
        while i < end:
            entry, end = self.row[i], max(end, self.row_ends[i])
            mean += entry * self.factor[i, len(action)]
            variance += entry * entry / self.factor[i, i]
            subtract_scaled(self.row[i + 1 : end], entry, self.factor[i][i + 1 : end])
            i += 1
        return mean, self.noise * math.sqrt(variance)

    def predict_rewards(self, actions: FloatArray, means: FloatArray, stds: FloatArray) -> None:
        """Write `predict_reward` of each row of `actions` to `means` and `stds`."""
        start = 0
        while len(actions) - start > _MAX_UNTILED:
            end = min(start + _TILE_SIZE, len(actions))
            _predict_tile(self, actions[start:end], means[start:end], stds[start:end])
            start = end
        for arm in range(start, len(actions)):
            means[arm], stds[arm] = self.predict_reward(actions[arm])

    def dimension(self) -> int:
        """Return the number of features."""
        return len(self.parameter)

    def rounds(self) -> float:
        """Return the number of observations."""
        return float(self.totals[ROUND_COUNT])

    def get_log_det_ratio(self) -> float:
        """Return log det V - log det(ridge I)."""
        return float(self.totals[LOG_DET_RATIO])

    def compute_covariance(self) -> FloatArray:
        """Return noise^2 V^-1."""
        root = compute_covariance_root(self.factor, self.noise)
        return root.T @ root


def compute_covariance_root(factor: FloatArray, noise: float) -> FloatArray:
    """Return F such that F'F is the covariance of the estimate in the LDL `factor`."""
    root = np.diag(noise / np.sqrt(factor.diagonal()[:-1]))
    for row in root:
        back_substitute(factor, row)
    return root


@jit_inline
def update_totals(totals: FloatArray, determinant_ratio: float) -> None:
    """Count one observation, given det V before it divided by det V after it."""
    totals[ROUND_COUNT] += 1
    totals[LOG_DET_RATIO] -= math.log(determinant_ratio)


@jit_reassociate
def compute_dot_product(first: FloatArray, second: FloatArray) -> float:
    """Return first @ second, without the overhead of a BLAS call."""
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@jit_inline
def subtract_scaled(target: FloatArray, scale: float, source: FloatArray) -> None:
    """Compute target -= scale * source, without allocating."""
    for i in range(len(target)):
        target[i] -= scale * source[i]


@jit_kernel
def _predict_tile(
    posterior: GaussianPosterior, actions: FloatArray, means: FloatArray, stds: FloatArray
) -> None:
    """Run the forward substitution of `predict_reward` on transposed `actions`."""
    factor, rows, (arm_count, size) = posterior.factor, posterior.tile, actions.shape
    for arm in range(arm_count):
        means[arm] = stds[arm] = 0.0
        for i in range(size):
            rows[i, arm] = actions[arm, i]
    for i in range(size):
        coefficient, variance = factor[i, size], 1 / factor[i, i]
        for arm in range(arm_count):
            means[arm] += coefficient * rows[i, arm]
            stds[arm] += variance * rows[i, arm] ** 2
        for j in range(i + 1, posterior.row_ends[i]):
            subtract_scaled(rows[j], factor[i, j], rows[i])
    for arm in range(arm_count):
        stds[arm] = posterior.noise * math.sqrt(stds[arm])


@jit_inline
def _load_action(action: FloatArray, row: FloatArray) -> tuple[int, int]:
    """Copy `action` into `row`, and return the index range outside which it is zero."""
    for i in range(len(action)):
        row[i] = action[i]
    start, end = 0, len(action)
    while start < end and action[start] == 0:
        start += 1
    while start < end and action[end - 1] == 0:
        end -= 1
    return start, end
