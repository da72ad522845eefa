"""Each policy as a finite distribution over prices, which makes its propensities exact.

`fill_distribution(prices, posterior)` writes one round's `candidates` and their `probabilities`.
"""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from pricing.bandits.policies.baselines import EpsilonGreedy, FixedSplit
from pricing.bandits.policies.linear import LinTS, Policy
from pricing.demand.curves import DemandPosterior
from pricing.numerics.rng import convert_normal_to_uniform
from pricing.pricers.single.policies import LookAhead
from pricing.pricers.single.price_range import PriceRange
from solvers.arrays import FloatArray
from solvers.jit import jit_methods, to_kernel_argument

LATTICE_SIZE, LATTICE_GENERATOR = 256, 99


@jit_methods
class LookAheadDistribution(NamedTuple):
    """The two prices between which `LookAhead` randomizes. They may be equal."""

    policy: Any
    candidates: FloatArray
    probabilities: FloatArray

    def fill_distribution(self, prices: PriceRange, posterior: DemandPosterior) -> None:
        """Evaluate the policy once."""
        first, second, threshold = self.policy.find_candidates(prices, posterior)
        self.candidates[0], self.candidates[1] = (
            prices.round_price(first),
            prices.round_price(second),
        )
        self.probabilities[0] = convert_normal_to_uniform(threshold) if threshold else 0.5
        self.probabilities[1] = 1 - self.probabilities[0]


@jit_methods
class LatticeDistribution(NamedTuple):
    """Any policy, with its normal draws taken uniformly from the rows of `normals`."""

    policy: Any
    candidates: FloatArray
    probabilities: FloatArray
    normals: FloatArray

    def fill_distribution(self, prices: PriceRange, posterior: DemandPosterior) -> None:
        """Evaluate the policy on every row."""
        for index in range(len(self.normals)):
            price = self.policy.choose(prices, posterior, self.normals[index])
            self.candidates[index] = prices.round_price(price)


def create_distribution(policy: Policy) -> LookAheadDistribution | LatticeDistribution:
    """Return the distribution of a built-in `policy`."""
    if isinstance(policy, LookAhead):
        return LookAheadDistribution(to_kernel_argument(policy), np.empty(2), np.empty(2))
    size = LATTICE_SIZE if isinstance(policy, LinTS | EpsilonGreedy | FixedSplit) else 1
    # A rank-1 lattice rule: each coordinate has one point in each of `size` strata.
    strata = np.outer(np.arange(size), [1, LATTICE_GENERATOR]) % size
    normals = np.vectorize(NormalDist().inv_cdf)((strata + 0.5) / size)
    probabilities = np.full(size, 1 / size)
    return LatticeDistribution(to_kernel_argument(policy), np.empty(size), probabilities, normals)
