"""The stochastic linear bandit, over finite arms or a polytope."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pricing.bandits.action_sets import Arms, check_arm_index
from pricing.bandits.base import BaseBandit
from pricing.bandits.limits import MAX_DIMENSIONS
from pricing.bandits.policies.linear import Greedy, LinTS, Policy, resolve_policy
from pricing.bandits.policies.roful import ARM_POLICIES
from pricing.bandits.polytopes import PolytopeActions
from pricing.bandits.posteriors.gaussian import GaussianPosterior
from pricing.common.validation import MAX_MAGNITUDE, check_float, check_integer, check_scale
from pricing.numerics.range_check import check_array_view
from pricing.numerics.rng import NormalStream
from solvers import Polytope, PolytopeSolver, Solution
from solvers.arrays import FloatArray
from solvers.jit import bind_kernel, jit_kernel

# For an array of arms with this many entries, BLAS repays the overhead of calling NumPy.
MIN_BLAS_SIZE = 12_000


class Choice(NamedTuple):
    """The chosen feature vector, and its row index if the actions were an array of arms."""

    action: FloatArray
    index: int | None = None  # type: ignore[assignment]


class PolytopeChoice(Choice):
    """A chosen point of a polytope, with the `solution` of the policy's optimization problem."""

    solution: Solution

    @property
    def value(self) -> float:
        """The policy's objective at `action`."""
        return self.solution.value

    @property
    def bound(self) -> float:
        """A certified upper bound on the policy's objective over the polytope."""
        return self.solution.bound


class Bandit(BaseBandit):
    """Learns theta from rewards theta.action + noise, by Bayesian ridge regression.

    The posterior covariance is noise^2 (ridge I + sum(a a'))^-1. Nothing is rescaled. Instances
    are thread-safe. Invalid arguments raise a ValueError and leave the state unchanged.

    Args:
        dimension: The number of features.
        policy: A policy object, or its name.
        ridge: The L2 penalty, in squared feature units.
        noise: The standard deviation of a reward.
        seed: The seed of the policy's random draws. None uses OS entropy.
    """

    _KIND = "Bandit"
    _POLICIES = ARM_POLICIES
    _posterior: GaussianPosterior

    def __init__(
        self,
        dimension: int,
        policy: Policy | str = "lints",
        ridge: float = 1.0,
        noise: float = 1.0,
        seed: int | None = None,
    ) -> None:
        self.dimension = check_integer("dimension", dimension, 1, MAX_DIMENSIONS)
        ridge, noise = check_scale("ridge", ridge), check_scale("noise", noise)
        super().__init__(policy, dimension=self.dimension, ridge=ridge, noise=noise)
        self._posterior = GaussianPosterior.from_prior(self.dimension, ridge, noise)
        self._normals = NormalStream(seed, self.dimension)
        self._solver: PolytopeSolver | None = None
        self._single_arm = arms = Arms.from_features(np.zeros((1, self.dimension)))
        normals = self._normals.peek_draws()
        self._choose_arm = bind_kernel(_choose_arm, self.policy, arms, self._posterior, normals)
        self._update = bind_kernel(_update_posterior, self._posterior, arms.features[0], 0.0)

    def choose(self, actions: ArrayLike | Polytope | PolytopeSolver) -> Choice:
        """Return the policy's action.

        Args:
            actions: An array of shape (arm_count, dimension), a polytope, or a solver that holds
                one. It may differ in each round.
        """
        if isinstance(actions, (Polytope, PolytopeSolver)):
            return self._choose_point(actions)
        is_large = type(actions) is np.ndarray and actions.size >= MIN_BLAS_SIZE
        if is_large and (choice := self._choose_with_blas(actions)):
            return choice
        features = check_array_view("arms", actions, (None, self.dimension))
        if len(features) == 0:
            raise ValueError("There are no arms to choose from.")
        with self._lock:
            arms = Arms.from_features(features)
            index = self._choose_arm(arms, self._posterior, self._normals.peek_draws())
            index = check_arm_index(index, len(features))
            self._normals.advance_round()
        return Choice(features[index].copy(), index)

    def observe(self, action: ArrayLike, reward: float) -> None:
        """Update the posterior with the `reward` of any `action` of shape (dimension,)."""
        features = check_array_view("action", action, (self.dimension,))
        reward = check_float("reward", reward, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        with self._lock:
            self._update(features, reward)

    @property
    def mean(self) -> FloatArray:
        """The posterior mean of theta, shape (dimension,)."""
        with self._lock:
            return self._posterior.estimate().values.copy()

    @property
    def covariance(self) -> FloatArray:
        """The posterior covariance of theta, shape (dimension, dimension)."""
        with self._lock:
            return self._posterior.compute_covariance()

    def _choose_with_blas(self, arms: Any) -> Choice | None:
        """Return the choice of a policy that maximizes arms @ theta, or None if it does not apply.

        The scores are range-checked in place of the arms, which saves a pass over the array.
        """
        is_matrix = arms.dtype == np.float64 and arms.shape[1:] == (self.dimension,)
        if not (is_matrix and type(self.policy) in (Greedy, LinTS)):
            return None
        with self._lock, np.errstate(all="ignore"):
            # Choosing among any arms leaves the policy's theta in the posterior's buffer.
            self._choose_arm(self._single_arm, self._posterior, self._normals.peek_draws())
            scores = arms.dot(self._posterior.parameter)
            index = int(scores.argmax())
            if not -MAX_MAGNITUDE <= scores[scores.argmin()] <= scores[index] <= MAX_MAGNITUDE:
                return None
            self._normals.advance_round()
        return Choice(arms[index].copy(), index)

    def _choose_point(self, actions: Polytope | PolytopeSolver) -> PolytopeChoice:
        resolve_policy(self.policy)  # Rejects the policies that need finite arms.
        polytope = actions if isinstance(actions, Polytope) else actions.polytope
        if polytope.dimension != self.dimension:
            raise ValueError(
                f"The polytope has {polytope.dimension} variables, "
                f"but the bandit has {self.dimension} features."
            )
        with self._lock:
            if isinstance(actions, Polytope):  # Reusing one solver gives warm starts.
                actions = self._solver = self._solver or PolytopeSolver(polytope)
                actions.update(polytope)
            normals = self._normals.peek_draws()
            solution = self.policy.choose(PolytopeActions(actions), self._posterior, normals)
            self._normals.advance_round()
        choice = PolytopeChoice(solution.point)
        choice.solution = solution
        return choice


@jit_kernel
def _choose_arm(policy: Policy, arms: Arms, posterior: Any, normals: FloatArray) -> Any:
    return policy.choose(arms, posterior, normals)


@jit_kernel
def _update_posterior(posterior: GaussianPosterior, action: FloatArray, reward: float) -> None:
    posterior.add_reward(action, reward)
