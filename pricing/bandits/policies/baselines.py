"""Epsilon-greedy and explore-then-commit. Their action set must implement `select_uniform`."""

from dataclasses import dataclass
from typing import Any

from pricing.bandits.policies.linear import Posterior
from pricing.common.validation import check_float, check_integer
from pricing.numerics.rng import convert_normal_to_uniform
from solvers.arrays import FloatArray
from solvers.jit import Compilable


@dataclass(frozen=True)
class EpsilonGreedy(Compilable):
    """Greedy, but uniformly random with probability epsilon / (1 + t)^decay after t rounds.

    Attributes:
        epsilon: The initial exploration probability, from 0 to 1.
        decay: The exponent of its decay, from 0 to 1.
    """

    epsilon: float = 0.1
    decay: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(epsilon=check_float("epsilon", self.epsilon, 0, 1))
        vars(self).update(decay=check_float("decay", self.decay, 0, 1))

    def choose(self, actions: Any, posterior: Posterior, normals: FloatArray) -> Any:
        """Implement `Policy.choose`."""
        greedy = actions.best(posterior.estimate())
        probability = self.epsilon / (1 + posterior.rounds()) ** self.decay
        uniform = convert_normal_to_uniform(normals[0])
        return actions.select_uniform(uniform / probability) if uniform < probability else greedy


@dataclass(frozen=True)
class FixedSplit(Compilable):
    """Explore-then-commit (an A/B test): uniformly random actions, and then greedy ones.

    Attributes:
        rounds: The length of the random phase. With 0 it never ends.
    """

    rounds: int = 0

    def __post_init__(self) -> None:
        vars(self).update(rounds=check_integer("rounds", self.rounds, 0, 10**15))

    def choose(self, actions: Any, posterior: Posterior, normals: FloatArray) -> Any:
        """Implement `Policy.choose`."""
        greedy = actions.best(posterior.estimate())
        if 0 < self.rounds <= posterior.rounds():
            return greedy
        return actions.select_uniform(convert_normal_to_uniform(normals[0]))


BASELINES: dict[str, Any] = {"epsilon-greedy": EpsilonGreedy, "split": FixedSplit}
