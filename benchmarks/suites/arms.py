"""Finite arms: the time of one round of LinTS, unless another policy is named.

The NumPy loop keeps a Sherman-Morrison covariance (one for each contextual arm, vectorised over
the arms) and draws its normals in one call. Simulated times also include making the contexts and
rewards, which the loop is given, and computing all metrics.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measure import (
    Job,
    Row,
    build_speedup_row,
    format_duration,
    time_best_of,
    time_interleaved,
)
from pricing import Bandit, BernoulliBandit, ContextualBandit, gittins_index, simulate
from solvers.arrays import FloatArray

ARM_COUNTS = (2, 100, 10_000)
FEATURE_COUNT = 12


class Problem(NamedTuple):
    """Contexts, and each arm's reward in each of them."""

    contexts: FloatArray
    rewards: FloatArray

    @classmethod
    def generate(cls, arms: int, rounds: int) -> "Problem":
        rng = np.random.default_rng(0)
        contexts = rng.standard_normal((rounds, FEATURE_COUNT))
        means = contexts @ rng.standard_normal((FEATURE_COUNT, arms))
        return cls(contexts, means + rng.standard_normal((rounds, 1)))


def run_numpy_contextual(problem: Problem) -> None:
    arms = problem.rewards.shape[1]
    means, covariances = (
        np.zeros((arms, FEATURE_COUNT)),
        np.tile(np.eye(FEATURE_COUNT), (arms, 1, 1)),
    )
    stacked = covariances.reshape(-1, FEATURE_COUNT)
    draws = np.random.default_rng(0).standard_normal(problem.rewards.shape)
    for context, rewards, normals in zip(*problem, draws, strict=True):
        leverages = (stacked @ context).reshape(arms, FEATURE_COUNT)
        variances, expected = leverages @ context, means @ context
        arm = (expected + np.sqrt(variances) * normals).argmax()
        gain = leverages[arm] / (1 + variances[arm])
        means[arm] += gain * (rewards[arm] - expected[arm])
        covariances[arm] -= gain[:, None] * leverages[arm]


def run_contextual_bandit(problem: Problem) -> None:
    bandit = ContextualBandit(problem.rewards.shape[1], FEATURE_COUNT, seed=0)
    for context, rewards in zip(problem.contexts, problem.rewards, strict=True):
        arm = bandit.choose(context)
        bandit.observe(arm, rewards[arm], context)


def run_mabwiser_contextual(problem: Problem) -> None:
    from mabwiser.mab import MAB, LearningPolicy

    bandit = MAB(list(range(problem.rewards.shape[1])), LearningPolicy.LinTS(1.0, 1.0), seed=0)
    bandit.fit([0], problem.rewards[:1, 0], problem.contexts[:1])
    for context, rewards in zip(problem.contexts[:, None], problem.rewards, strict=True):
        arm = bandit.predict(context)
        bandit.partial_fit([arm], rewards[[arm]], context)


def run_numpy_linear(arms: FloatArray, rounds: int, optimistic: bool) -> None:
    mean, covariance = np.zeros(FEATURE_COUNT), np.eye(FEATURE_COUNT)
    for normals in np.random.default_rng(0).standard_normal((rounds, FEATURE_COUNT)):
        if optimistic:
            scores = arms @ mean + 2 * np.sqrt(np.vecdot(arms @ covariance, arms))
        else:
            scores = arms @ (mean + np.linalg.cholesky(covariance) @ normals)
        action = arms[scores.argmax()]
        leverage = covariance @ action
        gain = leverage / (1 + leverage @ action)
        mean += gain * (action[0] - mean @ action)
        covariance -= gain[:, None] * leverage


def run_linear_bandit(arms: FloatArray, rounds: int, optimistic: bool) -> None:
    bandit = Bandit(FEATURE_COUNT, "oful" if optimistic else "lints", seed=0)
    for _ in range(rounds):
        action = bandit.choose(arms).action
        bandit.observe(action, action[0])


def run_numpy_bernoulli(rates: FloatArray, rounds: int) -> None:
    rng, (alpha, beta) = np.random.default_rng(0), np.ones((2, len(rates)))
    for uniform in rng.random(rounds):
        arm = rng.beta(alpha, beta).argmax()
        (alpha if uniform < rates[arm] else beta)[arm] += 1


def run_bernoulli_bandit(rates: FloatArray, rounds: int) -> None:
    bandit = BernoulliBandit(len(rates), seed=0)
    for uniform in np.random.default_rng(0).random(rounds):
        arm = bandit.choose()
        bandit.observe(arm, uniform < rates[arm])


def build_job(function: Callable[..., None], rounds: int, *arguments: Any) -> Job:
    return Job(partial(function, *arguments), rounds)


def build_simulation_job(scenario: Any, policy: str, rounds: int, runs: int = 1) -> Job:
    function = partial(simulate, scenario, [policy], rounds=rounds, runs=runs, jobs=1)
    return Job(function, rounds * runs)


def measure_reference_problem() -> Iterator[Row]:
    problem, description = Problem.generate(10, 10_000), "10 arms, 12 covariates"
    loop = build_job(run_numpy_contextual, 10_000, problem)
    for policy, target in (("lints", 8), ("oful", None), ("sieved", None)):
        ours = build_simulation_job("contextual-arms", policy, 10_000, runs=20)
        yield build_speedup_row(
            f"{description}, simulated, {policy}",
            *time_interleaved(ours, loop),
            "NumPy loop",
            target,
        )
    ours, description = (
        build_job(run_contextual_bandit, 10_000, problem),
        f"{description}, `ContextualBandit`",
    )
    yield build_speedup_row(description, *time_interleaved(ours, loop), "NumPy loop", 1.5)
    if find_spec("mabwiser"):
        peer = build_job(run_mabwiser_contextual, 1000, Problem.generate(10, 1000))
        yield build_speedup_row(description, *time_interleaved(ours, peer), "mabwiser", 10)
    else:
        yield Row(description, "", "mabwiser", "skipped: install the `peers` extra", "10x")


def measure_arm_count(arms: int) -> Iterator[Row]:
    rounds, rng = 2_000_000 // (arms + 400), np.random.default_rng(1)

    def compare(description: str, ours: Job, loop: Job, target: float | None = None) -> Row:
        return build_speedup_row(
            f"{arms:,} {description}", *time_interleaved(ours, loop), "NumPy loop", target
        )

    problem, description = Problem.generate(arms, rounds), "contextual arms"
    loop = build_job(run_numpy_contextual, rounds, problem)
    scenario = {"kind": "contextual", "arms": arms, "covariates": FEATURE_COUNT}
    yield compare(
        f"{description}, simulated", build_simulation_job(scenario, "lints", 5 * rounds), loop
    )
    yield compare(
        f"{description}, `ContextualBandit`",
        build_job(run_contextual_bandit, rounds, problem),
        loop,
    )

    features = rng.standard_normal((arms, FEATURE_COUNT))
    for policy in ("lints", "oful"):
        arguments = (rounds, features, rounds, policy == "oful")
        ours, loop = (
            build_job(run_linear_bandit, *arguments),
            build_job(run_numpy_linear, *arguments),
        )
        yield compare(f"arms of 12 features, `Bandit`, {policy}", ours, loop, 1)

    rates, description = rng.random(arms), "Bernoulli arms, Thompson"
    loop = build_job(run_numpy_bernoulli, rounds, rates, rounds)
    scenario = {"kind": "bernoulli", "rates": rates}
    yield compare(
        f"{description}, simulated", build_simulation_job(scenario, "thompson", 5 * rounds), loop
    )
    yield compare(
        f"{description}, `BernoulliBandit`",
        build_job(run_bernoulli_bandit, rounds, rates, rounds),
        loop,
    )


def measure_rows() -> Iterator[Row]:
    yield from measure_reference_problem()
    for arms in ARM_COUNTS:
        yield from measure_arm_count(arms)
    for discount in (0.9, 0.99, 0.999):
        elapsed = time_best_of(partial(gittins_index, 2, 3, discount))
        yield Row(f"One Gittins index, discount {discount}", format_duration(elapsed))
