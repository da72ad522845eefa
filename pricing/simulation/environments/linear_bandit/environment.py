"""Linear bandit environments, including Hamidi and Bayati's counterexamples for LinTS.

Each instance holds one policy's posterior, and has two methods. `get_actions(inputs, means)`
returns the round's action set and its posterior; an environment that constructs its own arms also
writes their true mean rewards to `means`. `observe_reward(inputs, arm, reward)` updates the
posterior, and returns the increase in its penalized sum of squares.
"""

import math
from typing import NamedTuple

from pricing.bandits.action_sets import Arms, UnitArms
from pricing.bandits.posteriors.gaussian import ROUND_COUNT, GaussianPosterior, compute_dot_product
from pricing.bandits.posteriors.per_arm import PerArmPosterior, RewardPosterior
from solvers.arrays import FloatArray
from solvers.jit import jit_kernel, jit_methods

_ABSENT_ARM_MEAN = -1e300


@jit_methods
class ContextualEnvironment(NamedTuple):
    """Disjoint linear models. A round's `inputs` are its context."""

    posterior: PerArmPosterior
    actions: UnitArms

    def get_actions(
        self, inputs: FloatArray, means: FloatArray
    ) -> tuple[UnitArms, RewardPosterior]:
        """Return the arms, and their predicted rewards in the context."""
        return self.actions, self.posterior.predict_arms(inputs)

    def observe_reward(self, inputs: FloatArray, arm: int, reward: float) -> float:
        """Update the regression of `arm`."""
        return self.posterior.add_arm_reward(arm, inputs, reward)


@jit_methods
class FeatureEnvironment(NamedTuple):
    """One shared linear model. A round's `inputs` have axes (arm, feature)."""

    posterior: GaussianPosterior
    buffers: UnitArms

    def get_actions(self, inputs: FloatArray, means: FloatArray) -> tuple[Arms, GaussianPosterior]:
        """Return the rows of `inputs` as arms."""
        return Arms(inputs, self.buffers.means, self.buffers.widths), self.posterior

    def observe_reward(self, inputs: FloatArray, arm: int, reward: float) -> float:
        """Update the regression with the features of `arm`."""
        return self.posterior.add_reward(inputs[arm], reward)


@jit_methods
class AdversarialEnvironment(NamedTuple):
    """Presents each unit vector alone, then 0 and an arm of positive mean but negative estimate.

    That arm is parallel to E - c m, for the estimate m and its error E = theta - m. The weight c
    is `weight_fraction` times the weight at which the arm's mean reward would be 0.
    """

    posterior: GaussianPosterior
    arms: Arms
    theta: FloatArray
    weight_fraction: float

    def get_actions(self, inputs: FloatArray, means: FloatArray) -> tuple[Arms, GaussianPosterior]:
        """Construct the arms from the current estimate."""
        count, arms = _build_adversarial_arms(self, means), self.arms
        return Arms(arms.features[:count], arms.means[:count], arms.widths[:count]), self.posterior

    def observe_reward(self, inputs: FloatArray, arm: int, reward: float) -> float:
        """Update the regression with the features of `arm`."""
        return self.posterior.add_reward(self.arms.features[arm], reward)


@jit_methods
class NoiseMismatchEnvironment(NamedTuple):
    """Presents each of 2n unit vectors alone, then in n pairs, then 0 and `weight` (1, ..., 1).

    The coordinates are independent until the last phase, which involves only their sum, so 2n + 1
    scalar posteriors are exact. `final_mean` is the last arm's mean reward. `workspace` has three
    rows for the `RewardPosterior`, and one for the pulled arm's feature.
    """

    posterior: PerArmPosterior
    actions: UnitArms
    theta: FloatArray
    weight: float
    final_mean: float
    workspace: FloatArray

    def get_actions(
        self, inputs: FloatArray, means: FloatArray
    ) -> tuple[UnitArms, RewardPosterior]:
        """Return the arms of the current phase."""
        count, actions, rows = _build_mismatch_arms(self, means), self.actions, self.workspace
        estimates, stds, sample = rows[0][:count], rows[1][:count], rows[2][:count]
        rewards = RewardPosterior(estimates, stds, sample, len(self.theta), self.posterior.totals)
        return UnitArms(actions.means[:count], actions.widths[:count]), rewards

    def observe_reward(self, inputs: FloatArray, arm: int, reward: float) -> float:
        """Update the scalar posterior that `arm` maps to."""
        coordinate, feature = _get_coordinate(self, arm), self.workspace[3][:1]
        feature[0] = 0.0 if coordinate == len(self.theta) and arm == 0 else 1.0
        return self.posterior.add_arm_reward(coordinate, feature, reward)


@jit_kernel
def _build_adversarial_arms(environment: AdversarialEnvironment, means: FloatArray) -> int:
    """Write this round's features and mean rewards, and return the number of arms."""
    features, theta = environment.arms.features, environment.theta
    round_index = int(environment.posterior.rounds())
    for i in range(len(theta)):
        features[0, i] = i == round_index
    if round_index < len(theta):
        means[0], means[1] = theta[round_index], _ABSENT_ARM_MEAN
        return 1
    estimate, arm = environment.posterior.estimate().values, features[1]
    estimate_reward = compute_dot_product(theta, estimate)
    error_reward = max(compute_dot_product(theta, theta) - estimate_reward, 0.0)
    weight = 0.0
    if estimate_reward > 0:
        weight = environment.weight_fraction * error_reward / estimate_reward
    for i in range(len(theta)):
        arm[i] = theta[i] - (1 + weight) * estimate[i]
    norm = max(math.sqrt(compute_dot_product(arm, arm)), 1e-300)
    for i in range(len(theta)):
        arm[i] /= norm
    means[0], means[1] = 0.0, compute_dot_product(arm, theta)
    return 2


@jit_kernel
def _get_coordinate(environment: NoiseMismatchEnvironment, arm: int) -> int:
    """Return the coordinate of `arm` in this round, or len(theta) for the coordinates' sum."""
    round_index, size = int(environment.posterior.totals[ROUND_COUNT]), len(environment.theta)
    return round_index if round_index < size else min(2 * (round_index - size) + arm, size)


@jit_kernel
def _build_mismatch_arms(environment: NoiseMismatchEnvironment, means: FloatArray) -> int:
    """Write this round's reward posteriors and mean rewards, and return the number of arms."""
    posterior, rows, size = environment.posterior, environment.workspace, len(environment.theta)
    factors, round_index = posterior.factors, int(posterior.totals[ROUND_COUNT])
    last_phase_start = size + size // 2
    if round_index == last_phase_start:  # The last factor becomes the weighted sum's posterior.
        mean = variance = 0.0
        for coordinate in range(size):
            mean += environment.weight * factors[0, 1, coordinate]
            variance += environment.weight**2 * factors[0, 0, coordinate]
        factors[0, 0, size], factors[0, 1, size] = variance, mean
    for arm in range(2):
        coordinate = _get_coordinate(environment, arm)
        rows[0, arm] = factors[0, 1, coordinate]
        rows[1, arm] = posterior.noise * math.sqrt(factors[0, 0, coordinate])
        means[arm] = environment.theta[coordinate] if coordinate < size else environment.final_mean
    if round_index < size:
        means[1] = _ABSENT_ARM_MEAN
        return 1
    if round_index >= last_phase_start:
        rows[0, 0] = rows[1, 0] = means[0] = 0.0
    return 2
