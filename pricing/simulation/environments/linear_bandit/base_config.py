"""The scenario keys common to all finite-armed linear bandits."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, StrictBool, model_validator

from pricing.bandits.policies.radius import resolve_radius
from pricing.bandits.policies.roful import ARM_POLICIES
from pricing.common.schema import ConfigModel
from pricing.common.validation import check_array, check_scale
from pricing.simulation.environments.bandit_run import LATE_METRICS, check_round_duration
from pricing.simulation.environments.linear_bandit import run
from pricing.simulation.scenario import (
    BoundedFloat,
    Metric,
    NonNegativeFloat,
    PolicyConfig,
    RandomStreams,
    Run,
    Scenario,
    check_memory,
)
from solvers.arrays import FloatArray
from solvers.jit import Compilable, to_kernel_argument


class ThetaConfig(ConfigModel):
    """The true parameter: fixed `values`, or independent normal draws."""

    values: Any = None
    mean: BoundedFloat = 0.0
    sd: NonNegativeFloat = 1.0
    redraw: StrictBool = True

    @model_validator(mode="after")
    def _check_exclusive_keys(self) -> Self:
        if self.values is not None and len(self.model_fields_set) > 1:
            raise ValueError('give "values", or else "mean" and "sd".')
        return self


class AssumptionConfig(ConfigModel):
    """The ridge penalty and the noise level that the policies assume."""

    ridge: BoundedFloat | None = None
    noise: BoundedFloat | None = None


ThetaField = Annotated[
    ThetaConfig,
    BeforeValidator(lambda entry: entry if isinstance(entry, dict) else {"values": entry}),
]


class LinearScenario(Scenario):
    """Rewards are theta.arm + normal noise. A subclass defines the arms."""

    theta: ThetaField = Field(default_factory=ThetaConfig)
    noise: NonNegativeFloat = 1.0
    assume: AssumptionConfig = Field(default_factory=AssumptionConfig)
    radius: Any = "self-normalised"

    REWARD_NAME: ClassVar[str] = "reward"
    POLICIES: ClassVar[Mapping[str, type]] = ARM_POLICIES
    DEFAULT_POLICIES: ClassVar[Sequence[Any]] = ("greedy", "lints", "oful", "sieved")
    POLICY_OPTIONS: ClassVar[Sequence[str]] = ("ridge", "noise")

    @abstractmethod
    def get_theta_shape(self) -> tuple[int, ...]:
        """Return the shape of theta, or raise a ValueError if the arms are invalid."""

    @abstractmethod
    def get_round_shape(self) -> tuple[int, int]:
        """Return the number of arms in a round, and the number of normal draws for a policy."""

    @abstractmethod
    def estimate_float_counts(self) -> tuple[float, float]:
        """Return the approximate sizes of one posterior and of one round's arms."""

    @abstractmethod
    def create_environment(self, theta: FloatArray, ridge: float, noise: float) -> Any:
        """Return an environment for one policy, with a prior from `ridge` and `noise`."""

    def generate_inputs(self, theta: FloatArray, rng: Any, count: int) -> run.RoundInputs:
        """Return `count` rounds. The default suits an environment that constructs two arms."""
        return np.zeros((1, 1)), np.zeros((1, 2)), np.empty((count, 0))

    def compute_noise_stds(self) -> FloatArray:
        """Return the standard deviation of each arm's reward."""
        return np.full(self.get_round_shape()[0], self.noise)

    def compute_mean_noise(self) -> float:
        """Return the noise level that the policies assume by default."""
        return self.noise

    def check_policies(self, configs: Sequence[PolicyConfig]) -> None:
        """Check the arms, the size limits and each policy's assumptions."""
        self.get_theta_shape()
        posterior_size, arms_size = self.estimate_float_counts()
        # The first run is retained for the report while another is simulated.
        float_count = 2 * posterior_size * len(configs) + 3 * arms_size
        check_memory(8.0 * float_count, "So many arms and features")
        check_round_duration(self.estimate_seconds_per_round())
        resolve_radius("radius", self.radius)
        for config in configs:
            self._resolve_assumptions(config)
        self._draw_theta(RandomStreams(self.seed, 0))

    def create_run(self, configs: Sequence[PolicyConfig], streams: RandomStreams) -> Run:
        """Implement `Scenario.create_run`."""
        theta = self._draw_theta(streams)
        states = [self._create_policy_state(config, theta) for config in configs]
        inputs = partial(self.generate_inputs, theta), self.compute_noise_stds()
        draw_count = self.get_round_shape()[1]
        return run.LinearRun(configs, states, *inputs, draw_count, self.rounds, streams)

    def get_round_metrics(self) -> Sequence[Metric]:
        """Return coverage and optimism."""
        return run.ROUND_METRICS

    def get_final_metrics(self) -> Sequence[Metric]:
        """Return the metrics of the last tenth of the rounds."""
        return LATE_METRICS

    def _create_policy_state(self, config: PolicyConfig, theta: FloatArray) -> run.PolicyState:
        ridge, noise = self._resolve_assumptions(config)
        is_built_in = type(config.policy) in ARM_POLICIES.values()
        radius = getattr(config.policy, "radius", self.radius) if is_built_in else self.radius
        radius = resolve_radius("radius", radius)
        if isinstance(config.policy, Compilable):
            radius = to_kernel_argument(radius)
        squared_error = np.array([ridge * np.square(theta).sum()])
        return run.PolicyState(self.create_environment(theta, ridge, noise), radius, squared_error)

    def _draw_theta(self, streams: RandomStreams) -> FloatArray:
        if self.theta.values is not None:
            return check_array("theta", self.theta.values, self.get_theta_shape())
        rng = (streams if self.theta.redraw else streams._replace(run=0)).create_environment_rng(0)
        return rng.normal(self.theta.mean, self.theta.sd, self.get_theta_shape())

    def _resolve_assumptions(self, config: PolicyConfig) -> tuple[float, float]:
        """Return a policy's ridge and noise. By default they match the true distributions."""
        values = self.assume.model_dump(exclude_none=True) | dict(config.options)
        noise = check_scale(
            "the assumed noise", values.get("noise", self.compute_mean_noise() or 1)
        )
        mean_square = self.theta.mean**2 + self.theta.sd**2
        if self.theta.values is not None:
            mean_square = float(np.square(self._draw_theta(RandomStreams(self.seed, 0))).mean())
        return check_scale("ridge", values.get("ridge", noise**2 / (mean_square or 1.0))), noise
