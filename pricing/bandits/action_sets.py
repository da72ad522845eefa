"""Finite action sets. An action is the index of an arm, and ties go to the lowest index.

After each query, `means + widths` holds the score that the query assigned to each arm.
"""

from typing import Any, NamedTuple

import numpy as np

from pricing.bandits.posteriors.gaussian import Theta
from pricing.common.validation import check_integer
from solvers.arrays import FloatArray
from solvers.jit import jit_inline, jit_methods, jit_reassociate


@jit_methods
class ArmBounds(NamedTuple):
    """The `ConfidenceBounds` of finite arms: each mean reward, and its interval's half-width."""

    means: FloatArray
    widths: FloatArray

    def most_optimistic(self) -> int:
        """Return the arm with the highest upper bound."""
        return find_best_arm(self.means, self.widths, 1.0, -np.inf)

    def highest_upper(self) -> float:
        """Return the maximum upper bound."""
        arm = self.most_optimistic()
        return float(self.means[arm] + self.widths[arm])

    def highest_lower(self) -> float:
        """Return the maximum lower bound."""
        arm = find_best_arm(self.means, self.widths, -1.0, -np.inf)
        return float(self.means[arm] - self.widths[arm])

    def best_above(self, level: float) -> int:
        """Return the arm with the highest mean among those with an upper bound >= `level`."""
        return find_best_arm(self.means, self.widths, 0.0, min(level, self.highest_upper()))


@jit_methods
class Arms(NamedTuple):
    """An `ActionSet` of feature vectors, shape (arm, feature), with two output buffers."""

    features: FloatArray
    means: FloatArray
    widths: FloatArray

    @classmethod
    def from_features(cls, features: FloatArray) -> "Arms":
        """Allocate the output buffers for `features`."""
        return cls(features, np.zeros(len(features)), np.zeros(len(features)))

    def best(self, parameter: Theta) -> int:
        """Return the arm with the highest reward under `parameter`."""
        _multiply_rows(self.features, parameter.values, self.means)
        for arm in range(len(self.features)):
            self.widths[arm] = 0.0
        return find_best_arm(self.means, self.widths, 0.0, -np.inf)

    def bounds(self, posterior: Any, radius: float) -> ArmBounds:
        """Return intervals of `radius` posterior standard deviations."""
        posterior.predict_rewards(self.features, self.means, self.widths)
        for arm in range(len(self.features)):
            self.widths[arm] *= radius
        return ArmBounds(self.means, self.widths)

    def select_uniform(self, quantile: float) -> int:
        """Map `quantile`, from 0 to 1, uniformly to an arm."""
        return min(int(quantile * len(self.means)), len(self.means) - 1)


@jit_methods
class UnitArms(NamedTuple):
    """The multi-armed bandit's `ActionSet`: arm i is unit vector i, so theta holds the rewards."""

    means: FloatArray
    widths: FloatArray

    @classmethod
    def from_count(cls, arm_count: int) -> "UnitArms":
        """Allocate the output buffers for `arm_count` arms."""
        return cls(np.zeros(arm_count), np.zeros(arm_count))

    def best(self, parameter: Theta) -> int:
        """Return the arm with the highest reward under `parameter`."""
        for arm in range(len(self.means)):
            self.means[arm], self.widths[arm] = parameter.values[arm], 0.0
        return find_best_arm(self.means, self.widths, 0.0, -np.inf)

    def bounds(self, posterior: Any, radius: float) -> ArmBounds:
        """Return intervals of `radius` posterior standard deviations."""
        for arm in range(len(self.means)):
            mean, std = posterior.predict_arm_reward(arm)
            self.means[arm], self.widths[arm] = mean, radius * std
        return ArmBounds(self.means, self.widths)

    def select_uniform(self, quantile: float) -> int:
        """Map `quantile`, from 0 to 1, uniformly to an arm."""
        return min(int(quantile * len(self.means)), len(self.means) - 1)


def check_arm_index(arm: Any, arm_count: int) -> int:
    """Validate the return value of a policy, which may be user-defined."""
    if type(arm) is int and 0 <= arm < arm_count:
        return arm
    return check_integer("The arm that the policy chose", arm, 0, arm_count - 1)


@jit_inline
def find_best_arm(means: FloatArray, widths: FloatArray, sign: float, level: float) -> int:
    """Return the argmax of mean + sign * width over arms with mean + width >= `level`."""
    best_arm, best_value, arm = 0, -np.inf, 0
    while arm < len(means):
        # Skipping non-improving arms in an inner loop removes the loop-carried dependency.
        while arm < len(means) - 1 and means[arm] + sign * widths[arm] <= best_value:
            arm += 1
        value = means[arm] + sign * widths[arm]
        if value > best_value and means[arm] + widths[arm] >= level:
            best_arm, best_value = arm, value
        arm += 1
    return best_arm


@jit_reassociate
def _multiply_rows(rows: FloatArray, values: FloatArray, products: FloatArray) -> None:
    """Write rows @ values to `products`, unrolled by four rows to amortize the loop overhead."""
    last = len(rows) - 1
    for a in range(0, len(rows), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        row_a, row_b, row_c, row_d = rows[a], rows[b], rows[c], rows[d]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for i in range(len(values)):
            sum_a += row_a[i] * values[i]
            sum_b += row_b[i] * values[i]
            sum_c += row_c[i] * values[i]
            sum_d += row_d[i] * values[i]
        products[a], products[b], products[c], products[d] = sum_a, sum_b, sum_c, sum_d
