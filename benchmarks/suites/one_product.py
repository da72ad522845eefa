"""Time for a round of one product with linear demand and five covariates, unless stated.

"Simulated" is the whole of `simulate`, with its random draws, best prices and results.
"Python" is `Pricer.choose`, a line of arithmetic for the sales, and `Pricer.observe`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.measure import Job, Row, build_speedup_row, time_interleaved
from benchmarks.numpy_loop import run_numpy_lints
from pricing import Endings, Pricer, simulate
from solvers.arrays import FloatArray
from tests.support.markets import (
    FIVE_EFFECTS,
    FIXED_MARKETS,
    ScenarioDict,
    build_catalogue_scenario,
    build_linear_market,
    override_scenario,
)

ROUNDS = 5000
LOG_DEMAND = {"intercept": 6, "sales": "poisson", "noise": 0}
LOG_EFFECTS = [{"name": f"x{i}", "effect": effect / 50} for i, effect in enumerate(FIVE_EFFECTS)]


def measure_rows() -> Iterator[Row]:
    market = FIXED_MARKETS[0]
    for policy, target in (("lints", 60), ("oful", 15), ("sieved", 15), ("look-ahead", 15)):
        ours = _build_simulation_job(market.scenario, policy, 100)
        yield _compare_with_numpy(f"Simulated, {policy}", ours, 5, target)
    for policy, target in (("lints", 3), ("sieved", None), ("look-ahead", None)):
        yield _compare_with_numpy(f"Python, {policy}", _build_pricer_job(5, policy), 5, target)
    yield _compare_with_numpy("Python, `observe` of a batch", _build_batch_job(), 5)
    for count in (0, 20, 200):
        scenario = build_linear_market(
            "", ROUNDS, (100, -8, 10), (2, 12), tuple(_build_effects(count))
        ).scenario
        ours = _build_simulation_job(scenario, "look-ahead", 2 + 400 // (count + 4))
        yield _compare_with_numpy(f"Simulated, {count} covariates", ours, count)
        ours = _build_pricer_job(count, "look-ahead")
        yield _compare_with_numpy(f"Python, {count} covariates", ours, count)
    for curve, slope in (("exponential", -0.3), ("constant-elasticity", -1.6)):
        demand = LOG_DEMAND | {"curve": curve, "slope": slope}
        scenario = override_scenario(
            market, price={"cost": 2}, demand=demand, covariates=LOG_EFFECTS
        )
        for policy in ("look-ahead", "sieved"):
            ours = _build_simulation_job(scenario, policy, 20)
            yield _compare_with_numpy(f"Simulated, {curve}, Poisson, {policy}", ours, 5)
    ours = _build_simulation_job(
        override_scenario(market, rules={"endings": [0.49, 0.99]}), "look-ahead", 50
    )
    yield _compare_with_numpy("Simulated, a ladder of endings", ours, 5)
    ours = _build_pricer_job(5, "look-ahead", rules=[Endings([0.49, 0.99])])
    yield _compare_with_numpy("Python, a ladder of endings", ours, 5)
    for count in (300, 30_000):
        ours = _build_simulation_job(
            build_catalogue_scenario((count, -2.5, 0.35)), "look-ahead", 1, products=count
        )
        yield _compare_with_numpy(f"Simulated, each of {count:,} pooled products", ours, 0)


def _build_effects(count: int) -> FloatArray:
    return np.resize(FIVE_EFFECTS, count) * np.sqrt(5 / max(count, 5))


def _sample_inputs(count: int, rounds: int = ROUNDS) -> tuple[FloatArray, FloatArray]:
    rng = np.random.default_rng(1)
    covariates = rng.standard_normal((rounds, count))
    return covariates, 100 + covariates @ _build_effects(count) + rng.normal(0, 10, rounds)


def _compare_with_numpy(work: str, ours: Job, count: int, target: float | None = None) -> Row:
    covariates, levels = _sample_inputs(count, ROUNDS if count < 100 else 500)
    loop = Job(lambda: run_numpy_lints(covariates, levels, -8, 2, 12), len(levels))
    return build_speedup_row(work, *time_interleaved(ours, loop), "NumPy loop", target)


def _build_simulation_job(scenario: ScenarioDict, policy: str, runs: int, products: int = 1) -> Job:
    rounds = runs * scenario["rounds"] * products
    return Job(lambda: simulate(scenario, [policy], runs=runs, jobs=1), rounds)


def _build_pricer_job(count: int, policy: str, **options: Any) -> Job:
    covariates, levels = _sample_inputs(count)

    def run_pricer() -> None:
        pricer = Pricer(2, 12, count, horizon=ROUNDS, seed=0, policy=policy, **options)
        for x, level in zip(covariates, levels.tolist(), strict=True):
            price = pricer.choose(x)
            pricer.observe(price, level - 8 * price, x)

    return Job(run_pricer, ROUNDS)


def _build_batch_job() -> Job:
    covariates, levels = _sample_inputs(5, 200_000)
    prices = np.random.default_rng(2).uniform(2, 12, len(levels))
    units = levels - 8 * prices
    return Job(lambda: Pricer(2, 12, 5).observe(prices, units, covariates), len(levels))
