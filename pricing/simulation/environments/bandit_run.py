"""The base class of finite-armed bandit runs: the round log, and the metrics derived from it."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from pricing.bandits.action_sets import check_arm_index, find_best_arm
from pricing.bandits.policies.linear import Policy
from pricing.simulation.plots import FigureSection, Plot, Series
from pricing.simulation.scenario import Metric, PolicyConfig, Run
from pricing.simulation.trace import TraceRecorder
from solvers.arrays import FloatArray
from solvers.jit import Compilable, jit_inline

# The rows of a round log, which has one column per round. Rows from REGRET on go to the runner.
ARM, BEST_ARM, REWARD, REGRET, EXPECTED_REWARD, LOG_ROW_COUNT = range(6)
LATE_METRICS = (Metric("late_regret", "late regret", ".3g"), Metric("stuck", "stuck", ".1%"))
LATE_DEFINITIONS = (
    "Late regret is the regret in a round, over the last tenth of the rounds. A run is stuck if it "
    "never pulls the best arm in that time."
)
MAX_SECONDS_PER_ROUND = 2.0


class BanditRun(Run):
    """Records the rounds that a subclass simulates, and measures regret in their last tenth."""

    def __init__(self, configs: Sequence[PolicyConfig], round_count: int, run_index: int) -> None:
        self.policies = [
            policy if isinstance(policy, Compilable) else _ValidatingPolicy(deepcopy(policy))
            for _, policy, _ in configs
        ]
        self.recorder = TraceRecorder([config.label for config in configs], round_count)
        self._is_recorded = run_index == 0
        self._late_rounds = range(round_count - math.ceil(round_count / 10), round_count)
        self._late_regret, self._is_stuck = np.zeros(len(configs)), np.ones(len(configs), bool)

    @abstractmethod
    def simulate_logs(self, first_round: int, round_count: int) -> tuple[FloatArray, FloatArray]:
        """Return the logs as (policy, row, round), and the contexts as (round, covariate)."""

    def simulate_rounds(self, first_round: int, round_count: int) -> FloatArray:
        """Implement `Run.simulate_rounds`."""
        logs, contexts = self.simulate_logs(first_round, round_count)
        late_regrets = logs[:, REGRET, max(self._late_rounds.start - first_round, 0) :]
        self._late_regret += late_regrets.sum(axis=1) / len(self._late_rounds)
        self._is_stuck &= (late_regrets > 0).all(axis=1)
        if self._is_recorded:
            self.recorder.record(first_round, logs=logs.T, contexts=contexts)
        return logs[:, REGRET:]

    def compute_final_metrics(self, totals: FloatArray) -> FloatArray:
        """Return `LATE_METRICS`."""
        return np.column_stack([self._late_regret, self._is_stuck])

    def build_trace(self) -> Mapping[str, Any]:
        """Implement `Run.build_trace`."""
        traced = self.recorder.get_traced()
        logs = traced["logs"].swapaxes(0, 1)
        columns = {"arm": logs[ARM].astype(np.int64), "best_arm": logs[BEST_ARM].astype(np.int64)}
        columns |= {"reward": logs[REWARD], "regret": logs[REGRET]}
        contexts = {f"context_{i}": values for i, values in enumerate(traced["contexts"].T, 1)}
        return self.recorder.build_table(columns, contexts)

    def build_figures(self) -> Sequence[FigureSection]:
        """Plot each policy's regret in each sampled round."""
        plotted, sampling = self.recorder.get_plotted(), self.recorder.describe_sampling()
        plots = [
            Plot(label, "round", "regret", [Series(label, plotted["round"], regrets, "dots")])
            for label, regrets in zip(
                self.recorder.labels, plotted["logs"].T[:, REGRET], strict=True
            )
        ]
        caption = f"The regret of each choice in the first run{sampling}. The best arm's is 0."
        return [FigureSection("Regret per round", caption, plots)]


def check_round_duration(seconds: float) -> None:
    """Raise a ValueError if a round, which cannot be interrupted, would take too long."""
    if seconds > MAX_SECONDS_PER_ROUND:
        raise ValueError(
            f"one round would take about {seconds:,.0f} seconds; the limit is "
            f"{MAX_SECONDS_PER_ROUND:g}. Use fewer arms, features or draws."
        )


@jit_inline
def log_round(log: FloatArray, index: int, means: FloatArray, arm: int, reward: float) -> None:
    """Write column `index` of a round log, given the true mean reward of every arm."""
    best_arm = find_best_arm(means, means, 0.0, -np.inf)
    log[ARM, index], log[BEST_ARM, index], log[REWARD, index] = arm, best_arm, reward
    log[REGRET, index], log[EXPECTED_REWARD, index] = means[best_arm] - means[arm], means[arm]


class _ValidatingPolicy:
    """Checks that a user-defined policy returns a valid arm index."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def choose(self, actions: Any, posterior: Any, normals: FloatArray) -> int:
        return check_arm_index(self._policy.choose(actions, posterior, normals), len(actions.means))
