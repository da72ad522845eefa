"""Monte Carlo runner. Runs are split into blocks that do not depend on the worker count."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pricing.common.parallel import run_tasks
from pricing.simulation.loading import Source, load_scenario
from pricing.simulation.results import Results, RunAccumulator
from pricing.simulation.scenario import RandomStreams, Run, Scenario, check_memory
from solvers.arrays import FloatArray, IntArray

MAX_CHECKPOINTS = 200
MAX_ROUNDS_PER_STEP = 8192
SECONDS_PER_STEP = 0.1
SECONDS_PER_BLOCK = 0.1
RUN_SETUP_SECONDS = 2e-4


def simulate(
    scenario: Source,
    policies: Sequence[Any] | None = None,
    *,
    rounds: int | None = None,
    runs: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Results:
    """Simulate policies on a scenario, with common random numbers.

    Args:
        scenario: A TOML file, the name of a shipped scenario, or a dict of the same keys.
        policies: Names, dicts or policy objects, which replace the scenario's own.
        rounds: The number of decisions in each run, if not the scenario's.
        runs: The number of independent runs, if not the scenario's.
        seed: The seed of all random draws, if not the scenario's.
        jobs: The number of processes. It does not affect the results.
        cluster: The address of a Dask scheduler. It does not affect the results.
        progress: Called with the number of completed runs and the total number.

    Raises:
        ValueError: The scenario is invalid or exceeds a size limit.
    """
    loaded = load_scenario(scenario, policies=policies, rounds=rounds, runs=runs, seed=seed)
    return run_scenario(loaded, jobs, cluster, progress)


def run_scenario(
    scenario: Scenario,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Results:
    """Simulate a validated scenario. The arguments are those of `simulate`."""
    labels = [config.label for config in scenario.build_policy_configs()]
    metric_count = 2 + len(scenario.get_round_metrics()) + len(scenario.get_final_metrics())
    check_memory(24.0 * scenario.runs * len(labels) * metric_count, "The results of so many runs")
    seconds = scenario.rounds * scenario.estimate_seconds_per_round() + RUN_SETUP_SECONDS
    seconds *= len(labels)
    size = math.ceil(SECONDS_PER_BLOCK / seconds)
    blocks = [range(scenario.runs)[start : start + size] for start in range(0, scenario.runs, size)]
    task, seconds = partial(_simulate_block, scenario), seconds * scenario.runs
    accumulators = run_tasks(task, blocks, jobs=jobs, cluster=cluster, seconds=seconds)
    total = next(accumulators)
    for accumulator in accumulators:
        if progress:
            progress(total.run_count, scenario.runs)
        total.merge_runs(accumulator)
    return Results(scenario, labels, _build_checkpoints(scenario.rounds), total)


def _build_checkpoints(round_count: int) -> IntArray:
    """Return the round counts at which to record regret: geometric at first, then uniform."""
    uniform = np.linspace(0, round_count, MAX_CHECKPOINTS * 3 // 4 + 1)[1:]
    geometric = np.geomspace(1, max(uniform[0], 1), MAX_CHECKPOINTS // 4)
    return np.unique(np.rint(np.append(geometric, uniform)).clip(1).astype(np.int64))


def _simulate_block(scenario: Scenario, run_indices: range) -> RunAccumulator:
    configs, checkpoints = scenario.build_policy_configs(), _build_checkpoints(scenario.rounds)
    step = int(SECONDS_PER_STEP / (scenario.estimate_seconds_per_round() * len(configs)))
    step = min(max(step, 1), MAX_ROUNDS_PER_STEP)
    curves, metrics, first_run = [], [], None
    for index in run_indices:
        run = scenario.create_run(configs, RandomStreams(scenario.seed, index))
        curve, totals = _simulate_run(run, checkpoints, step)
        if not np.isfinite(totals).all():
            raise ValueError("The simulated amounts overflow. Check the scenario's parameters.")
        curves.append(curve)
        metrics.append(np.hstack([totals, run.compute_final_metrics(totals)]))
        first_run = run if index == 0 else first_run
    mean, variance = np.mean(curves, axis=0), np.var(curves, axis=0)
    accumulator = RunAccumulator(len(curves), mean, len(curves) * variance, [np.array(metrics)])
    if first_run is not None:
        accumulator.figures, accumulator.trace = first_run.build_figures(), first_run.build_trace()
    return accumulator


def _simulate_run(run: Run, checkpoints: IntArray, step: int) -> tuple[FloatArray, FloatArray]:
    """Return cumulative regret as (policy, checkpoint), and totals as (policy, metric)."""
    segments, totals, round_count = [], np.zeros((1, 1)), int(checkpoints[-1])
    for first in range(0, round_count, step):
        count = min(step, round_count - first)
        values = run.simulate_rounds(first, count)
        offsets = checkpoints[(checkpoints > first) & (checkpoints <= first + count)] - first
        starts = np.append(0, offsets[offsets < count])
        cumulative = totals[..., None] + np.add.reduceat(values, starts, axis=2).cumsum(axis=2)
        if len(offsets):
            segments.append(cumulative[:, 0, : len(offsets)])
        totals = cumulative[..., -1]
    return np.hstack(segments), totals
