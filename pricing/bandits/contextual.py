"""The contextual bandit with disjoint linear models, and the multi-armed bandit."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pricing.bandits.action_sets import UnitArms, check_arm_index
from pricing.bandits.base import BaseBandit
from pricing.bandits.limits import MAX_ARMS, MAX_DIMENSIONS, check_posterior_size
from pricing.bandits.policies.linear import Policy
from pricing.bandits.policies.roful import ARM_POLICIES
from pricing.bandits.posteriors.per_arm import PerArmPosterior
from pricing.common.validation import MAX_MAGNITUDE, check_float, check_integer, check_scale
from pricing.numerics.range_check import check_array_view
from pricing.numerics.rng import NormalStream
from solvers.arrays import FloatArray
from solvers.jit import bind_kernel, jit_kernel


class ContextualBandit(BaseBandit):
    """Learns one theta per arm from rewards theta[arm].context + noise.

    The posterior equals that of a `Bandit` with one block of features per arm, at a cost linear in
    the number of arms. Instances are thread-safe. Invalid arguments raise a ValueError and leave
    the state unchanged.

    Args:
        arms: The number of arms.
        covariates: The length of a context. No intercept is added. With 0, each arm has one
            unknown mean reward.
        policy: A policy object, or its name.
        ridge: The L2 penalty, in squared covariate units.
        noise: The standard deviation of a reward.
        seed: The seed of the policy's random draws. None uses OS entropy.
    """

    _KIND = "ContextualBandit"
    _POLICIES = ARM_POLICIES
    _posterior: PerArmPosterior

    def __init__(
        self,
        arms: int,
        covariates: int = 0,
        policy: Policy | str = "lints",
        ridge: float = 1.0,
        noise: float = 1.0,
        seed: int | None = None,
    ) -> None:
        self.arms = check_integer("arms", arms, 1, MAX_ARMS)
        self.covariates = check_integer("covariates", covariates, 0, MAX_DIMENSIONS)
        self._ones = ones = np.ones(max(self.covariates, 1))
        check_posterior_size("These arms and covariates", self.arms * (len(ones) + 1) ** 2)
        ridge, noise = check_scale("ridge", ridge), check_scale("noise", noise)
        super().__init__(
            policy, arms=self.arms, covariates=self.covariates, ridge=ridge, noise=noise
        )
        self._posterior = PerArmPosterior.from_prior(self.arms, len(ones), ridge, noise)
        self._actions = UnitArms.from_count(self.arms)
        self._normals = NormalStream(seed, self.arms)
        examples = self._actions, self._posterior, ones, self._normals.peek_draws()
        self._choose = bind_kernel(_choose_arm, self.policy, *examples)
        self._update = bind_kernel(_update_posterior, self._posterior, 0, ones, 0.0)

    def choose(self, context: ArrayLike | None = None) -> int:
        """Return the index of the arm to pull, for a `context` of shape (covariates,)."""
        values = self._check_context(context)
        with self._lock:
            arm = self._choose(self._actions, self._posterior, values, self._normals.peek_draws())
            arm = check_arm_index(arm, self.arms)
            self._normals.advance_round()
        return arm

    def observe(self, arm: int, reward: float, context: ArrayLike | None = None) -> None:
        """Update the posterior with the `reward` of any `arm` in a `context`, as in `choose`."""
        arm = check_integer("arm", arm, 0, self.arms - 1)
        reward = check_float("reward", reward, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        values = self._check_context(context)
        with self._lock:
            self._update(arm, values, reward)

    @property
    def mean(self) -> FloatArray:
        """The posterior means, shape (arms, max(covariates, 1))."""
        with self._lock:
            return self._posterior.factors[:, -1].T.copy()

    @property
    def covariance(self) -> FloatArray:
        """The posterior covariances, one square matrix per arm."""
        with self._lock:
            return self._posterior.compute_covariance()

    def _check_context(self, context: ArrayLike | None) -> FloatArray:
        if context is None:
            if self.covariates:
                raise ValueError(f"This bandit needs a context of {self.covariates} covariates.")
            return self._ones
        values = check_array_view("context", context, (self.covariates,))
        return values if self.covariates else self._ones


@jit_kernel
def _choose_arm(
    policy: Policy, arms: UnitArms, posterior: Any, context: FloatArray, normals: FloatArray
) -> Any:
    return policy.choose(arms, posterior.predict_arms(context), normals)


@jit_kernel
def _update_posterior(posterior: Any, arm: int, context: FloatArray, reward: float) -> None:
    posterior.add_arm_reward(arm, context, reward)
