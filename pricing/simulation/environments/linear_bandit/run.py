"""One run of a linear bandit, measuring regret, confidence set coverage and optimism."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pricing.bandits.policies.linear import Policy
from pricing.bandits.policies.radius import Radius, compute_radius
from pricing.simulation.environments import bandit_run
from pricing.simulation.environments.bandit_run import BEST_ARM, BanditRun, log_round
from pricing.simulation.plots import FigureSection
from pricing.simulation.scenario import Metric, PolicyConfig, RandomStreams
from solvers.arrays import FloatArray
from solvers.jit import call_kernel, jit_nogil

COVERED, OPTIMISTIC, LOG_ROW_COUNT = range(bandit_run.LOG_ROW_COUNT, bandit_run.LOG_ROW_COUNT + 3)
ROUND_METRICS = (
    Metric("covered", "covered", ".1%", per_round=True),
    Metric("optimistic", "optimistic", ".1%", per_round=True),
)
DEFINITIONS = (
    f"{bandit_run.LATE_DEFINITIONS} Covered is the share of rounds in which the confidence "
    "ellipsoid held the true parameter. Optimistic is the share in which the policy valued its arm "
    "at no less than the best arm's true reward."
)
MAX_TRACED_COVARIATES = 50

# By round: the environment's inputs, the arms' mean rewards, and the contexts to trace. The first
# two have a single row if they are constant.
RoundInputs = tuple[FloatArray, FloatArray, FloatArray]


class PolicyState(NamedTuple):
    """One policy's environment, its confidence radius, and [(theta - m)'V(theta - m)]."""

    environment: Any
    radius: Radius
    squared_error: FloatArray


class RoundBatch(NamedTuple):
    """The inputs of consecutive rounds, which all policies share."""

    inputs: FloatArray
    means: FloatArray
    noise_stds: FloatArray
    noise_draws: FloatArray
    normals: FloatArray


class LinearRun(BanditRun):
    """A run whose rounds come from `generate_inputs(rng, round_count)`.

    `noise_stds` has one entry per arm. A policy receives `draw_count` normal draws in each round.
    """

    def __init__(
        self,
        configs: Sequence[PolicyConfig],
        states: Sequence[PolicyState],
        generate_inputs: Callable[[np.random.Generator, int], RoundInputs],
        noise_stds: FloatArray,
        draw_count: int,
        round_count: int,
        streams: RandomStreams,
    ) -> None:
        super().__init__(configs, round_count, streams.run)
        self._states, self._generate_inputs = states, generate_inputs
        self._noise_stds, self._draw_count = noise_stds, draw_count
        self._policy_rng = streams.create_policy_rng()
        self._input_rng, self._noise_rng = map(streams.create_environment_rng, (1, 2))

    def simulate_logs(self, first_round: int, round_count: int) -> tuple[FloatArray, FloatArray]:
        """Implement `BanditRun.simulate_logs`."""
        inputs, means, contexts = self._generate_inputs(self._input_rng, round_count)
        normals = self._policy_rng.standard_normal((round_count, self._draw_count))
        noise_draws = self._noise_rng.standard_normal(round_count)
        batch = RoundBatch(inputs, means, self._noise_stds, noise_draws, normals)
        logs = np.empty((len(self.policies), LOG_ROW_COUNT, round_count))
        for policy, state, log in zip(self.policies, self._states, logs, strict=True):
            call_kernel(_simulate_policy, policy, state, batch, log)
        return logs, contexts[:, :MAX_TRACED_COVARIATES]

    def build_figures(self) -> Sequence[FigureSection]:
        """Add the definitions of the metrics."""
        return [*super().build_figures(), FigureSection("Other metrics", DEFINITIONS, ())]


@jit_nogil
def _simulate_policy(
    policy: Policy, state: PolicyState, batch: RoundBatch, log: FloatArray
) -> None:
    environment = state.environment
    for index in range(len(batch.noise_draws)):
        row = min(index, len(batch.inputs) - 1)
        inputs, means = batch.inputs[row], batch.means[row]
        actions, posterior = environment.get_actions(inputs, means)
        radius = environment.posterior.noise * compute_radius(state.radius, posterior)
        arm = policy.choose(actions, posterior, batch.normals[index])
        noise = batch.noise_stds[arm] * batch.noise_draws[index]
        log_round(log, index, means, arm, means[arm] + noise)
        best_mean = means[int(log[BEST_ARM, index])]
        log[COVERED, index] = state.squared_error[0] <= radius**2
        log[OPTIMISTIC, index] = actions.means[arm] + actions.widths[arm] >= best_mean
        # The penalized sum of squares at theta equals its minimum plus `squared_error`.
        increase = environment.observe_reward(inputs, arm, means[arm] + noise)
        state.squared_error[0] += noise**2 - increase
