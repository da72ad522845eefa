"""One Bayesian ridge regression per arm (disjoint linear models), by Bierman's UD update.

Arm i has the context in block i of its features, so V is block diagonal, and a policy needs only
each arm's predicted reward in the current context.
"""

import math
from typing import NamedTuple

import numpy as np

from pricing.bandits.posteriors.gaussian import (
    LOG_DET_RATIO,
    ROUND_COUNT,
    Theta,
    subtract_scaled,
    update_totals,
)
from solvers.arrays import FloatArray
from solvers.jit import jit_kernel, jit_methods


@jit_methods
class RewardPosterior(NamedTuple):
    """The `Posterior` of the expected rewards of `UnitArms`: independent normal distributions."""

    means: FloatArray
    stds: FloatArray
    sample: FloatArray
    feature_count: int
    totals: FloatArray

    def estimate(self) -> Theta:
        """Return the posterior means."""
        return Theta(self.means)

    def draw(self, normals: FloatArray, inflation: float) -> Theta:
        """Return a sample whose standard deviations are `inflation` times the posterior's."""
        for arm in range(len(self.means)):
            self.sample[arm] = self.means[arm] + inflation * self.stds[arm] * normals[arm]
        return Theta(self.sample)

    def predict_arm_reward(self, arm: int) -> tuple[float, float]:
        """Return the mean and standard deviation of the expected reward of `arm`."""
        return self.means[arm], self.stds[arm]

    def dimension(self) -> int:
        """Return the number of coefficients of all arms together."""
        return self.feature_count

    def rounds(self) -> float:
        """Return the number of observations."""
        return float(self.totals[ROUND_COUNT])

    def get_log_det_ratio(self) -> float:
        """Return log det V - log det(ridge I)."""
        return float(self.totals[LOG_DET_RATIO])


@jit_methods
class PerArmPosterior(NamedTuple):
    """For each arm, V^-1 = UDU' with U unit upper triangular, and the estimate.

        factors[i, i, arm]    D, always positive
        factors[i, j, arm]    U, for j > i
        factors[i, -1, arm]   the estimate

    Every round predicts all arms and updates one. With the covariance factored, not the precision,
    prediction is a contiguous multiplication and needs no triangular solve. `workspace` has a row
    for each covariate, then three for the `RewardPosterior`.
    """

    factors: FloatArray
    noise: float
    totals: FloatArray
    gains: FloatArray
    workspace: FloatArray

    @classmethod
    def from_prior(cls, arm_count: int, size: int, ridge: float, noise: float) -> "PerArmPosterior":
        """Create the posterior before any observation, for contexts of length `size`."""
        factors = np.zeros((size, size + 1, arm_count))
        factors[range(size), range(size)] = 1 / ridge
        return cls(factors, noise, np.zeros(2), np.zeros(size), np.zeros((size + 3, arm_count)))

    def add_arm_reward(self, arm: int, context: FloatArray, reward: float) -> float:
        """Add one observation, and return the increase in the penalized sum of squares."""
        error, variance = _update_ud_factor(self.factors[:, :, arm], context, reward, self.gains)
        update_totals(self.totals, 1 / variance)
        return error**2 / variance

    def predict_arms(self, context: FloatArray) -> RewardPosterior:
        """Return the posterior of every arm's reward in `context`, valid until the next call."""
        means, stds, sample = self.workspace[-3], self.workspace[-2], self.workspace[-1]
        _predict_all_arms(self.factors, context, self.noise, self.workspace)
        return RewardPosterior(means, stds, sample, len(means) * len(context), self.totals)

    def compute_covariance(self) -> FloatArray:
        """Return noise^2 V^-1 for each arm."""
        factors = self.factors[:, :-1].transpose(2, 0, 1)
        upper = np.triu(factors, 1) + np.eye(len(self.gains))
        covariances: FloatArray = upper * factors.diagonal(0, 1, 2)[:, None] @ upper.mT
        return self.noise**2 * covariances


@jit_kernel
def _update_ud_factor(
    factor: FloatArray, context: FloatArray, reward: float, gains: FloatArray
) -> tuple[float, float]:
    """Apply Bierman's update. Return the innovation, and its variance for unit noise."""
    size, error, variance = len(context), reward, 1.0
    for j in range(size):
        entry = context[j]
        for i in range(j):
            entry += factor[i, j] * context[i]
        gain, previous_variance = factor[j, j] * entry, variance
        variance += gain * entry
        factor[j, j] *= previous_variance / variance
        multiplier = entry / previous_variance
        for i in range(j):
            previous = factor[i, j]
            factor[i, j] -= multiplier * gains[i]
            gains[i] += gain * previous
        gains[j] = gain
        error -= factor[j, size] * context[j]
    step = error / variance
    for i in range(size):
        factor[i, size] += step * gains[i]
    return error, variance


@jit_kernel
def _predict_all_arms(
    factors: FloatArray, context: FloatArray, noise: float, workspace: FloatArray
) -> None:
    """Fill the rows of `workspace` with U'context, then the rewards' means and deviations."""
    size, arm_count = len(context), workspace.shape[1]
    width, stds = (size + 1) * arm_count, workspace[size + 1]
    rows, sums = factors.reshape((size, width)), workspace[: size + 1].reshape(width)
    for j in range(size + 1):
        entry = context[j] if j < size else 0.0
        for arm in range(arm_count):
            workspace[j, arm] = entry
    for i in range(size):
        subtract_scaled(sums[(i + 1) * arm_count :], -context[i], rows[i][(i + 1) * arm_count :])
    for arm in range(arm_count):
        stds[arm] = 0.0
    for j in range(size):
        for arm in range(arm_count):
            stds[arm] += factors[j, j, arm] * workspace[j, arm] ** 2
    for arm in range(arm_count):
        stds[arm] = noise * math.sqrt(stds[arm])
