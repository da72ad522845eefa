"""The statistics of a comparison: gaps, success rates, shifted geometric means and profiles."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from solvers.solution import OPTIMALITY_TOLERANCE

BATCH_KEY = ["problem", "family", "instance", "variables"]
PROBLEM_KEY = [*BATCH_KEY, "number"]
METHOD_KEY = ["method", "backend"]
FEASIBILITY_TOLERANCE = 1e-6
TIME_SHIFT = 0.01
"""Seconds added to each time in the shifted geometric mean, so that tiny times do not dominate."""


class Comparison:
    """The results of `compare_solvers`.

    Attributes:
        source: A description of where the problems came from.
        exact: Whether SCIP was included.
        time_limit: The seconds allowed for one problem.
        solves: A row for each problem and method. `optimum` is the lowest bound that any method
            proved, and it is `proven` if a feasible point reaches it. Gaps are relative to it.
            A `success` is a feasible point within the time limit, whose value is within 1e-6 of
            the best that any method found.
    """

    def __init__(
        self, source: str, exact: bool, time_limit: float, rows: Sequence[Mapping[str, Any]]
    ) -> None:
        self.source, self.exact, self.time_limit = source, exact, time_limit
        self.solves = _add_gaps(pd.DataFrame(rows), time_limit)

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each method and size or instance: median times, mean gaps, worst violation."""
        is_solved = self.solves["error"] == ""
        # A problem that a method did not solve has no part in its gaps.
        solves = self.solves.assign(proven=self.solves["proven"].astype("boolean").where(is_solved))
        summary = solves.groupby(BATCH_KEY + METHOD_KEY, sort=False).agg(
            problems=("number", "size"),
            solved=("value", "count"),
            seconds=("seconds", "median"),
            bound_seconds=("bound_seconds", "median"),
            value=("value", "mean"),
            gap=("gap", "mean"),
            worst_gap=("gap", "max"),
            proven=("proven", "all"),
            bound_gap=("bound_gap", "mean"),
            violation=("violation", "max"),
            error=("error", lambda errors: next(filter(None, errors), "")),
        )
        proven = summary["proven"].astype(bool) & (summary["solved"] > 0)
        # The mean over some of the problems would not be comparable with that over all.
        value = summary["value"].where(summary["solved"] == summary["problems"])
        return summary.assign(value=value, proven=proven).reset_index()

    @property
    def ranking(self) -> pd.DataFrame:
        """A row for each class of problem and method, over all sizes and instances.

        In `shifted_geomean_seconds`, a failure counts as the time limit. `relative_time` is its
        ratio to the lowest in the class.
        """
        seconds = self.solves["seconds"].where(self.solves["success"], self.time_limit)
        solves = self.solves.assign(log_time=np.log1p(seconds / TIME_SHIFT))
        ranking = solves.groupby(["problem", *METHOD_KEY], sort=False).agg(
            problems=("success", "size"),
            success_rate=("success", "mean"),
            shifted_geomean_seconds=("log_time", lambda logs: TIME_SHIFT * np.expm1(logs.mean())),
        )
        means = ranking["shifted_geomean_seconds"]
        relative_time = means / means.groupby("problem").transform("min")
        return ranking.assign(relative_time=relative_time).reset_index()

    @property
    def profiles(self) -> pd.DataFrame:
        """The steps of each method's performance profile (Dolan and Moré, 2002).

        `fraction` is the share of its class's problems on which the method succeeded within
        `ratio` times the time of the fastest success.
        """
        solves = self.solves
        seconds = solves["seconds"].where(solves["success"])
        solves = solves.assign(ratio=seconds / _reduce_over_methods(solves, seconds, "min"))
        rows = [
            (*key, ratio, (ratios <= ratio).mean())
            for key, ratios in solves.groupby(["problem", *METHOD_KEY], sort=False)["ratio"]
            for ratio in np.union1d(ratios.dropna(), 1.0)
        ]
        return pd.DataFrame(rows, columns=["problem", *METHOD_KEY, "ratio", "fraction"])

    def __repr__(self) -> str:
        return str(self.summary.to_string(index=False))


def _reduce_over_methods(solves: pd.DataFrame, values: pd.Series, reduction: str) -> pd.Series:
    return values.groupby([solves[key] for key in PROBLEM_KEY]).transform(reduction)


def _add_gaps(solves: pd.DataFrame, time_limit: float) -> pd.DataFrame:
    value, is_feasible = solves["value"], solves["violation"] <= FEASIBILITY_TOLERANCE
    optimum = _reduce_over_methods(solves, solves["bound"].replace(np.inf, np.nan), "min")
    best = _reduce_over_methods(solves, value.where(is_feasible), "max")
    scale = np.fmax(optimum.abs(), best.abs())
    # Relative to an optimum of 0, rounding error alone would be a gap of 100%.
    scale = scale.where(scale > OPTIMALITY_TOLERANCE, 1.0)
    is_best = best - value <= OPTIMALITY_TOLERANCE * best.abs().clip(lower=1.0)
    return solves.drop(columns="error").assign(
        optimum=optimum,
        proven=optimum - best <= OPTIMALITY_TOLERANCE * scale.clip(lower=1.0),
        gap=(optimum - value) / scale,
        bound_gap=(solves["bound"] - optimum) / scale,
        success=is_feasible & is_best & (solves["seconds"] <= time_limit),
        error=solves["error"],
    )
