"""Independent conjugate Beta posteriors for the success rates of Bernoulli arms."""

import math
from typing import Any, NamedTuple

import numpy as np

from pricing.bandits.posteriors.gaussian import Theta
from pricing.bandits.posteriors.gittins import MAX_DEPTH, compute_gittins_index
from pricing.common.validation import check_array, get_nesting_depth
from solvers.arrays import FloatArray
from solvers.jit import jit_methods

# The fields of each context and arm: the prior, the outcome counts, a cached Gittins index, and
# the pull count at which that index was computed.
ALPHA, BETA, SUCCESSES, FAILURES, INDEX, INDEX_PULL_COUNT, FIELD_COUNT = range(7)


@jit_methods
class BetaPosterior(NamedTuple):
    """A view of the posteriors of one `context`.

    `table` has axes (context, field, arm). `workspace` has two rows for policies, then four for
    the Gittins index.
    """

    table: FloatArray
    context: int
    horizon: int
    generator: np.random.Generator
    workspace: FloatArray

    @classmethod
    def from_prior(cls, prior: FloatArray, horizon: int, generator: Any) -> "BetaPosterior":
        """Create the posterior before any outcome, from the result of `check_prior`."""
        context_count, arm_count, _ = prior.shape
        table = np.zeros((context_count, FIELD_COUNT, arm_count))
        table[:, [ALPHA, BETA]] = prior.mT
        table[:, INDEX_PULL_COUNT] = -1
        return cls(table, 0, horizon, generator, np.zeros((6, max(arm_count, MAX_DEPTH + 1))))

    def select_context(self, context: int) -> "BetaPosterior":
        """Return a view of another context, which shares this one's arrays."""
        return BetaPosterior(self.table, context, self.horizon, self.generator, self.workspace)

    def add_outcome(self, arm: int, is_success: bool) -> None:
        """Count one pull of `arm`."""
        self.table[self.context, SUCCESSES if is_success else FAILURES, arm] += 1

    def count_pulls(self, arm: int) -> float:
        """Return the number of outcomes of `arm`."""
        fields = self.table[self.context]
        return float(fields[SUCCESSES, arm] + fields[FAILURES, arm])

    def compute_arm_parameters(self, arm: int, weight: float) -> tuple[float, float]:
        """Return the posterior (alpha, beta) of `arm` if each outcome counts `weight` times."""
        fields = self.table[self.context]
        alpha = fields[ALPHA, arm] + weight * fields[SUCCESSES, arm]
        return alpha, fields[BETA, arm] + weight * fields[FAILURES, arm]

    def compute_beta_parameters(self) -> tuple[FloatArray, FloatArray]:
        """Return the posterior alpha and beta of all arms."""
        fields = self.table[self.context]
        return fields[ALPHA] + fields[SUCCESSES], fields[BETA] + fields[FAILURES]

    def predict_arm_reward(self, arm: int) -> tuple[float, float]:
        """Return the posterior mean and standard deviation of the rate of `arm`."""
        alpha, beta = self.compute_arm_parameters(arm, 1.0)
        mean = alpha / (alpha + beta)
        return mean, math.sqrt(mean * (1 - mean) / (alpha + beta + 1))

    def estimate(self) -> Theta:
        """Return the posterior means, in a buffer that the next call overwrites."""
        for arm in range(self.dimension()):
            self.workspace[0, arm] = self.predict_arm_reward(arm)[0]
        return Theta(self.workspace[0])

    def beta_draw(self, weight: float) -> Theta:
        """Sample every rate, counting each outcome `weight` times, into the same buffer."""
        for arm in range(self.dimension()):
            alpha, beta = self.compute_arm_parameters(arm, weight)
            self.workspace[0, arm] = self.generator.beta(alpha, beta)
        return Theta(self.workspace[0])

    def is_index_stale(self, arm: int) -> bool:
        """Return whether `arm` has been pulled since its Gittins index was cached."""
        return bool(self.table[self.context, INDEX_PULL_COUNT, arm] != self.count_pulls(arm))

    def get_index_lower_bound(self, arm: int) -> float:
        """Return the cached Gittins index if it is current, or else the posterior mean."""
        if self.is_index_stale(arm):
            return self.predict_arm_reward(arm)[0]
        return float(self.table[self.context, INDEX, arm])

    def refresh_index(self, arm: int, discount: float) -> float:
        """Cache and return the Gittins index, reusing that of an identical preceding arm."""
        fields, (alpha, beta) = self.table[self.context], self.compute_arm_parameters(arm, 1.0)
        is_reusable = arm > 0 and not self.is_index_stale(arm - 1)
        if is_reusable and self.compute_arm_parameters(arm - 1, 1.0) == (alpha, beta):
            fields[INDEX, arm] = fields[INDEX, arm - 1]
        else:
            fields[INDEX, arm] = compute_gittins_index(alpha, beta, discount, self.workspace[2:])
        fields[INDEX_PULL_COUNT, arm] = self.count_pulls(arm)
        return float(fields[INDEX, arm])

    def dimension(self) -> int:
        """Return the number of arms."""
        return int(self.table.shape[2])

    def rounds(self) -> float:
        """Return the number of outcomes in this context."""
        total = 0.0
        for arm in range(self.dimension()):
            total += self.count_pulls(arm)
        return total


def check_prior(prior: Any, context_count: int, arm_count: int) -> FloatArray:
    """Validate (alpha, beta) pairs, and broadcast them to shape (context_count, arm_count, 2)."""
    shape = (context_count, arm_count, 2)
    pairs = check_array("prior", prior, shape[-max(get_nesting_depth(prior), 1) :])
    if not 1e-6 <= pairs.min() <= pairs.max() <= 1e12:
        raise ValueError("The prior's alpha and beta must be between 1e-6 and 1e12.")
    return np.broadcast_to(pairs, shape)
