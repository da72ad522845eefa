"""Aggregation of simulation runs into means, standard errors and DataFrames."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from pricing.simulation.plots import FigureSection
from pricing.simulation.scenario import Scenario
from solvers.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class RunAccumulator:
    """Mergeable statistics of several runs (Chan's parallel variance algorithm).

    `mean` and `squared_deviations` describe cumulative regret, as (policy, checkpoint). Each item
    of `totals` has axes (run, policy, metric). `figures` and `trace` come from the first run.
    """

    run_count: int
    mean: FloatArray
    squared_deviations: FloatArray
    totals: list[FloatArray]
    figures: Sequence[FigureSection] = ()
    trace: Mapping[str, Any] = field(default_factory=dict)

    def merge_runs(self, other: RunAccumulator) -> None:
        """Add the runs of `other`."""
        weight, delta = other.run_count / (self.run_count + other.run_count), other.mean - self.mean
        self.squared_deviations += other.squared_deviations + self.run_count * weight * delta**2
        self.mean += weight * delta
        self.run_count += other.run_count
        self.totals += other.totals


class Results:
    """The output of `simulate`. Profit and regret are expected values, not realized ones."""

    def __init__(
        self, scenario: Scenario, labels: Sequence[str], checkpoints: IntArray, runs: RunAccumulator
    ) -> None:
        self.scenario, self.labels, self.checkpoints = scenario, labels, checkpoints
        self.figures, self._trace = runs.figures, runs.trace
        self.metrics = (*scenario.get_round_metrics(), *scenario.get_final_metrics())
        # The standard error of a single run is reported as 0, so that JSON holds a number.
        divisor = runs.run_count * max(runs.run_count - 1, 1)
        self.regret, self.regret_se = runs.mean, np.sqrt(runs.squared_deviations / divisor)
        keys = ["regret", "profit", *(metric.key for metric in self.metrics)]
        self._totals = dict(zip(keys, np.concatenate(runs.totals).T, strict=True))
        for metric in self.metrics:
            if metric.per_round:
                self._totals[metric.key] /= scenario.rounds

    def compute_means(self) -> dict[str, dict[str, float]]:
        """Return the mean over the runs of each metric, by policy label and metric key."""
        regret = self._totals["regret"]
        worst = np.sort(regret, axis=1)[:, -math.ceil(self.scenario.runs / 10) :]
        columns = {
            "profit": self._totals["profit"].mean(axis=1),
            "regret": regret.mean(axis=1),
            "regret_se": self.regret_se[:, -1],
            "worst_decile_regret": worst.mean(axis=1),
        } | {metric.key: self._totals[metric.key].mean(axis=1) for metric in self.metrics}
        return {
            label: {key: float(column[row]) for key, column in columns.items()}
            for row, label in enumerate(self.labels)
        }

    @property
    def summary(self) -> pd.DataFrame:
        """One row per policy. The worst decile is the mean of the worst tenth of the runs."""
        return _build_frame([{"policy": key, **row} for key, row in self.compute_means().items()])

    @property
    def curves(self) -> pd.DataFrame:
        """Each policy's mean cumulative regret, at up to 200 rounds."""
        columns = {"regret": self.regret, "regret_se": self.regret_se}
        return self._build_long_frame("round", self.checkpoints, columns)

    @property
    def runs(self) -> pd.DataFrame:
        """Each policy's metrics in each run."""
        return self._build_long_frame("run", np.arange(1, self.scenario.runs + 1), self._totals)

    @property
    def trace(self) -> pd.DataFrame:
        """The first rounds of the first run, if this kind of scenario records them."""
        return _build_frame(self._trace)

    def __repr__(self) -> str:
        return str(self.summary.to_string(index=False))

    def _build_long_frame(
        self, name: str, index: IntArray, columns: Mapping[str, FloatArray]
    ) -> pd.DataFrame:
        keys = {"policy": np.repeat(self.labels, len(index))}
        keys[name] = np.tile(index, len(self.labels))
        return _build_frame(keys | {key: column.ravel() for key, column in columns.items()})


def _build_frame(data: Any) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(data)
