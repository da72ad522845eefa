"""The Beta-Bernoulli bandit, in one context or in several independent ones."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pricing.bandits.action_sets import UnitArms, check_arm_index
from pricing.bandits.base import BaseBandit
from pricing.bandits.limits import MAX_ARMS, check_posterior_size
from pricing.bandits.policies.bernoulli import BERNOULLI_POLICIES, UCB
from pricing.bandits.policies.linear import Policy
from pricing.bandits.posteriors.beta import FIELD_COUNT, BetaPosterior, check_prior
from pricing.common.validation import check_float, check_integer
from pricing.numerics.rng import create_generator
from solvers.arrays import FloatArray
from solvers.jit import bind_kernel, jit_allocating


class BernoulliBandit(BaseBandit):
    """Learns the success rate of each arm, separately in each context.

    With several contexts, every method needs the index of one. Instances are thread-safe. Invalid
    arguments raise a ValueError and leave the state unchanged.

    Args:
        arms: The number of arms.
        policy: A policy object, or its name.
        prior: Beta parameters (alpha, beta), of shape (2,), (arms, 2) or (contexts, arms, 2).
        contexts: The number of contexts.
        horizon: The total number of rounds. Only UCB needs it.
        seed: The seed of the policy's random draws. None uses OS entropy.
    """

    _KIND = "BernoulliBandit"
    _POLICIES = BERNOULLI_POLICIES
    _posterior: BetaPosterior

    def __init__(
        self,
        arms: int,
        policy: Policy | str = "thompson",
        prior: ArrayLike = (1.0, 1.0),
        contexts: int = 1,
        horizon: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.arms = check_integer("arms", arms, 1, MAX_ARMS)
        self.contexts = check_integer("contexts", contexts, 1)
        horizon = None if horizon is None else check_integer("horizon", horizon, 1, 10**15)
        super().__init__(policy, arms=self.arms, contexts=self.contexts, horizon=horizon)
        check_posterior_size("These arms and contexts", FIELD_COUNT * self.arms * self.contexts)
        if horizon is None and isinstance(self.policy, UCB):
            raise ValueError("UCB needs a horizon: the total number of rounds.")
        parameters = check_prior(prior, self.contexts, self.arms)
        self._posterior = BetaPosterior.from_prior(parameters, horizon or 0, create_generator(seed))
        self._actions, self._draws = UnitArms.from_count(self.arms), np.zeros(1)
        examples = self._actions, self._posterior, self._draws
        self._choose = bind_kernel(_choose_arm, self.policy, *examples)

    def choose(self, context: int | None = None) -> int:
        """Return the index of the arm to pull."""
        posterior = self._get_posterior(context)
        with self._lock:
            return check_arm_index(self._choose(self._actions, posterior, self._draws), self.arms)

    def observe(self, arm: int, reward: float, context: int | None = None) -> None:
        """Update the posterior with the `reward`, 0 or 1, of any `arm`."""
        arm, posterior = check_integer("arm", arm, 0, self.arms - 1), self._get_posterior(context)
        if (reward := check_float("reward", reward)) not in (0, 1):
            raise ValueError(f"A Bernoulli reward must be 0 or 1, not {reward!r}.")
        with self._lock:
            posterior.add_outcome(arm, reward == 1)

    def posterior(self, context: int | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the posterior's alpha and beta, each of shape (arms,)."""
        with self._lock:
            return self._get_posterior(context).compute_beta_parameters()

    def probability_best(self, context: int | None = None) -> FloatArray:
        """Return each arm's posterior probability of having the highest rate, shape (arms,)."""
        from pricing.bandits.posteriors.best_arm import compute_probability_best

        return compute_probability_best(*self.posterior(context))

    def _get_random_state(self) -> dict[str, Any]:
        integers = self._posterior.generator.bit_generator.state["state"]
        return {key: hex(value) for key, value in integers.items()}

    def _set_random_state(self, state: dict[str, Any]) -> None:
        generator = self._posterior.generator.bit_generator
        integers = {key: int(state[key], 16) for key in ("state", "inc")}
        generator.state = {**generator.state, "state": integers}

    def _get_posterior(self, context: int | None) -> BetaPosterior:
        if context is not None:
            context = check_integer("context", context, 0, self.contexts - 1)
            return self._posterior.select_context(context)
        if self.contexts > 1:
            raise ValueError(f"This bandit needs a context, from 0 to {self.contexts - 1}.")
        return self._posterior


@jit_allocating
def _choose_arm(policy: Policy, arms: UnitArms, posterior: Any, normals: FloatArray) -> Any:
    normals[0] = posterior.generator.standard_normal()
    return policy.choose(arms, posterior, normals)
