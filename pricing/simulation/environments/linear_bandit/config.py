"""The kinds of finite-armed linear bandit scenario."""

import math
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field, StrictBool

from pricing.bandits.action_sets import Arms, UnitArms
from pricing.bandits.limits import MAX_ARMS, MAX_DIMENSIONS
from pricing.bandits.posteriors.gaussian import GaussianPosterior
from pricing.bandits.posteriors.per_arm import PerArmPosterior
from pricing.common.validation import check_array, check_integer
from pricing.demand.features import build_menu_features
from pricing.simulation.environments.linear_bandit import environment
from pricing.simulation.environments.linear_bandit.base_config import LinearScenario, ThetaField
from pricing.simulation.environments.linear_bandit.run import RoundInputs
from pricing.simulation.scenario import NonNegativeFloat, PositiveInt, UnitIntervalFloat
from solvers.arrays import FloatArray

CovariateCount = Annotated[int, Field(strict=True, ge=0, le=MAX_DIMENSIONS)]
_SECONDS_PER_DRAW = 1e-8


class ContextualScenario(LinearScenario):
    """Each arm has its own theta. With no covariates, that is its mean reward."""

    arms: PositiveInt
    covariates: CovariateCount = 0
    unit_length: StrictBool = False

    def get_theta_shape(self) -> tuple[int, ...]:
        """Implement `LinearScenario.get_theta_shape`."""
        arm_count = check_integer("arms", self.arms, 1, MAX_ARMS)
        return (arm_count, self.covariates) if self.covariates else (arm_count,)

    def get_round_shape(self) -> tuple[int, int]:
        """Implement `LinearScenario.get_round_shape`."""
        return self.arms, self.arms

    def estimate_float_counts(self) -> tuple[float, float]:
        """Implement `LinearScenario.estimate_float_counts`."""
        return self.arms * (self.covariates + 3) ** 2, self.arms * (self.covariates + 1)

    def estimate_seconds_per_round(self) -> float:
        """Implement `LinearScenario.estimate_seconds_per_round`."""
        return 2e-7 + self.arms * (2 * _SECONDS_PER_DRAW + 5e-10 * self.covariates**2)

    def generate_inputs(self, theta: FloatArray, rng: Any, count: int) -> RoundInputs:
        """Implement `LinearScenario.generate_inputs`."""
        contexts = _draw_normal_rows(rng, (count, self.covariates), self.unit_length)
        inputs = contexts if self.covariates else np.ones((1, 1))
        return inputs, inputs @ theta.reshape(self.arms, -1).T, contexts

    def create_environment(self, theta: FloatArray, ridge: float, noise: float) -> Any:
        """Implement `LinearScenario.create_environment`."""
        posterior = PerArmPosterior.from_prior(self.arms, max(self.covariates, 1), ridge, noise)
        return environment.ContextualEnvironment(posterior, UnitArms.from_count(self.arms))


class _SharedModelScenario(LinearScenario):
    """One regression over all features. A policy needs one normal draw per feature."""

    def get_theta_shape(self) -> tuple[int, ...]:
        """Implement `LinearScenario.get_theta_shape`."""
        arm_count, feature_count = self.get_round_shape()
        check_integer("The number of arms", arm_count, 1, MAX_ARMS)
        return (check_integer("The number of features", feature_count, 1, MAX_DIMENSIONS),)

    def estimate_float_counts(self) -> tuple[float, float]:
        """Implement `LinearScenario.estimate_float_counts`."""
        arm_count, size = self.get_round_shape()
        return size * (size + 70) + 2 * arm_count, arm_count * size

    def estimate_seconds_per_round(self) -> float:
        """Implement `LinearScenario.estimate_seconds_per_round`."""
        arm_count, size = self.get_round_shape()
        return 2e-7 + arm_count * size * _SECONDS_PER_DRAW + 2e-10 * (arm_count + 4) * size**2

    def create_environment(self, theta: FloatArray, ridge: float, noise: float) -> Any:
        """Implement `LinearScenario.create_environment`."""
        buffers = UnitArms.from_count(self.get_round_shape()[0])
        posterior = GaussianPosterior.from_prior(len(theta), ridge, noise)
        return environment.FeatureEnvironment(posterior, buffers)


class FixedArmsScenario(_SharedModelScenario):
    """The same arms in every round. Each feature is split evenly over `spread` coordinates."""

    arms: Any
    spread: PositiveInt = 1

    def get_round_shape(self) -> tuple[int, int]:
        """Implement `LinearScenario.get_round_shape`."""
        return len(self._features), self._features.shape[1] * self.spread

    def generate_inputs(self, theta: FloatArray, rng: Any, count: int) -> RoundInputs:
        """Implement `LinearScenario.generate_inputs`."""
        inputs = np.repeat(self._features[None], self.spread, axis=2) / math.sqrt(self.spread)
        return inputs, inputs @ theta, np.empty((count, 0))

    @cached_property
    def _features(self) -> FloatArray:
        return check_array("arms", self.arms, (None, None))


class RandomArmsScenario(_SharedModelScenario):
    """New arms in every round, with standard normal features."""

    arms: PositiveInt
    dimension: PositiveInt
    unit_length: StrictBool = False

    def get_round_shape(self) -> tuple[int, int]:
        """Implement `LinearScenario.get_round_shape`."""
        return self.arms, self.dimension

    def generate_inputs(self, theta: FloatArray, rng: Any, count: int) -> RoundInputs:
        """Implement `LinearScenario.generate_inputs`."""
        inputs = _draw_normal_rows(rng, (count, self.arms, self.dimension), self.unit_length)
        return inputs, inputs @ theta, np.empty((count, 0))


class MenuScenario(_SharedModelScenario):
    """Each price is an arm. Theta and the noise describe demand, and the reward is profit."""

    theta: ThetaField
    prices: list[NonNegativeFloat]
    cost: NonNegativeFloat = 0.0
    covariates: CovariateCount = 0

    def get_round_shape(self) -> tuple[int, int]:
        """Implement `LinearScenario.get_round_shape`."""
        return len(self.prices), self.covariates + 2

    def compute_noise_stds(self) -> FloatArray:
        """Implement `LinearScenario.compute_noise_stds`."""
        return np.array([self.noise * (price - self.cost) for price in self.prices])

    def compute_mean_noise(self) -> float:
        """Implement `LinearScenario.compute_mean_noise`."""
        return math.sqrt(np.square(self.compute_noise_stds()).mean())

    def generate_inputs(self, theta: FloatArray, rng: Any, count: int) -> RoundInputs:
        """Implement `LinearScenario.generate_inputs`."""
        contexts = rng.standard_normal((count, self.covariates))
        inputs = build_menu_features(np.array(self.prices), contexts, self.cost)
        return inputs, inputs @ theta, contexts


class AdversaryScenario(_SharedModelScenario):
    """An `AdversarialEnvironment`, whose arms depend on theta and on each policy's estimate."""

    dimension: PositiveInt
    disguise: UnitIntervalFloat = 0.75

    def get_round_shape(self) -> tuple[int, int]:
        """Implement `LinearScenario.get_round_shape`."""
        return 2, self.dimension

    def create_environment(self, theta: FloatArray, ridge: float, noise: float) -> Any:
        """Implement `LinearScenario.create_environment`."""
        arms = Arms.from_features(np.zeros((2, len(theta))))
        posterior = GaussianPosterior.from_prior(len(theta), ridge, noise)
        return environment.AdversarialEnvironment(posterior, arms, theta, self.disguise)


class NoiseMismatchScenario(LinearScenario):
    """A `NoiseMismatchEnvironment`, in which a misspecified noise level biases the estimate."""

    pairs: PositiveInt

    def get_theta_shape(self) -> tuple[int, ...]:
        """Implement `LinearScenario.get_theta_shape`."""
        return (2 * check_integer("pairs", self.pairs, 1, MAX_ARMS),)

    def get_round_shape(self) -> tuple[int, int]:
        """Implement `LinearScenario.get_round_shape`."""
        return 2, 2

    def estimate_float_counts(self) -> tuple[float, float]:
        """Implement `LinearScenario.estimate_float_counts`."""
        return 16 * self.pairs, 2 * self.pairs

    def estimate_seconds_per_round(self) -> float:
        """Implement `LinearScenario.estimate_seconds_per_round`."""
        return 2e-7

    def create_environment(self, theta: FloatArray, ridge: float, noise: float) -> Any:
        """Implement `LinearScenario.create_environment`."""
        # The sign depends on the scenario's assumption, so every policy has the same last arm.
        weight = (1.0 if self.noise >= (self.assume.noise or 0.0) else -1.0) / math.sqrt(self.pairs)
        posterior = PerArmPosterior.from_prior(len(theta) + 1, 1, ridge, noise)
        arguments = theta, weight, weight * float(theta.sum()), np.zeros((4, 2))
        return environment.NoiseMismatchEnvironment(posterior, UnitArms.from_count(2), *arguments)


def _draw_normal_rows(rng: Any, shape: tuple[int, ...], normalize: bool) -> FloatArray:
    rows: FloatArray = rng.standard_normal(shape)
    if normalize:
        rows /= np.sqrt(np.vecdot(rows, rows))[..., None]
    return rows
