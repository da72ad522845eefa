"""Profit lost by `Pricer` with buy or no-buy feedback, and where demand breaks its usual model.

Figures are means with standard errors, on seeds that were not used to choose the defaults. The
policy is the default, and is told the horizon only in Broder and Rusmevichientong's market. Daily
markets last 365 rounds, with linear demand and lognormal noise. Loss is against the best lasting
price. The markets are in `tests/support/markets.py`.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.measure import Row
from pricing import simulate
from solvers.arrays import FloatArray
from tests.support import markets
from tests.support.markets import ScenarioDict, build_daily_market, override_scenario

SEED = 52_000
DEFAULT = {"name": "look-ahead", "knows_horizon": False}
ZHAO_REGRETS = {1: 1049, 4: 1982, 9: 2898, 16: 3790, 25: 4679}
# At this optimum, holding the starting price loses 3.4%.
CARRYOVER_OPTIMUM = 22.26


def measure_rows() -> Iterator[Row]:
    yield from _measure_published_markets()
    yield from _measure_conversion()
    yield from _measure_misspecification()


def _measure_published_markets() -> Iterator[Row]:
    for round_count, published, limit in ((1000, 6.0, 7.0), (5000, 4.0, 3.0)):
        losses = _simulate_losses("broder-rusmevichientong", "look-ahead", 2000, rounds=round_count)
        work = f"% of revenue lost, Broder and Rusmevichientong, {round_count:,} customers"
        yield _build_row(work, losses, f"published {published}", limit)
    for dimension, published in ZHAO_REGRETS.items():
        runs = simulate(markets.build_zhao_scenario(dimension), [DEFAULT], runs=10, seed=SEED).runs
        work = f"Regret, Zhao, Jiang and Yu, d = {dimension}"
        yield _build_row(work, runs["regret"].to_numpy(), f"published {published:,}", published / 2)


def _measure_conversion() -> Iterator[Row]:
    scenarios = [markets.build_conversion_scenario(optimum) for optimum in (16, 20, 26)]
    for demand, limit in (("logit", 4.2), ("linear", 6.0)):
        policy = DEFAULT | {"demand": demand}
        losses = np.array([_simulate_losses(scenario, policy, 200) for scenario in scenarios])
        means = " / ".join(f"{mean:.1f}" for mean in losses.mean(axis=1))
        work = f"% of profit lost at 2% conversion, {demand} (optimum 16 / 20 / 26: {means})"
        yield _build_row(work, losses.mean(axis=0), "holding 7.6", limit)


def _measure_misspecification() -> Iterator[Row]:
    losses = [markets.measure_typo_loss("linear", 20, 10, SEED + run) for run in range(40)]
    yield _build_row(
        "% of profit lost, one price recorded ten times over", 100 * np.array(losses), "", 2
    )
    for noise in (0.1, 0.2):
        for name, demand in {
            "fourfold growth": {"growth": 4},
            "a yearly season of ±40%": {"season_amplitude": 0.4, "season_period": 365},
        }.items():
            scenario = override_scenario(build_daily_market(noise=noise), demand=demand)
            work = f"% of profit lost, {name}, {noise:.0%} noise"
            yield _build_row(work, _simulate_losses(scenario, DEFAULT, 400), "", 3)
    weekly = override_scenario(build_daily_market(), rounds=52, demand={"growth": 4})
    work = "% of profit lost, fourfold growth in 52 rounds, 10% noise"
    yield _build_row(work, _simulate_losses(weekly, DEFAULT, 400), "", 3)
    market = build_daily_market(CARRYOVER_OPTIMUM)
    holding = 100 * markets.compute_holding_loss(CARRYOVER_OPTIMUM)
    effect = -market.scenario["demand"]["slope"]
    for name, tables in {
        "customers remember the last price": {"reference_price": {"effect": effect}},
        "they remember about five": {"reference_price": {"effect": effect, "memory": 0.8}},
        "a rival matches in one round": {"rival": {"effect": effect}},
        "a rival matches in three": {"rival": {"effect": effect, "delay": 3}},
    }.items():
        losses_by_run = _simulate_losses(override_scenario(market, **tables), DEFAULT, 400)
        work = f"% of profit lost, {name}"
        yield _build_row(work, losses_by_run, f"holding {holding:.1f}", round(holding, 1))


def _simulate_losses(
    scenario: ScenarioDict | str, policy: Any, run_count: int, **options: Any
) -> FloatArray:
    """Return the percentage of the oracle's profit that each run lost."""
    runs = simulate(scenario, [policy], runs=run_count, seed=SEED, **options).runs
    return np.asarray(100 * (1 - runs["share_of_best"]))


def _build_row(work: str, values: FloatArray, baseline: str, limit: float) -> Row:
    mean, error = values.mean(), values.std(ddof=1) / math.sqrt(len(values))
    style = ",.0f" if mean > 100 else ".2f"
    ours = f"{mean:{style}} ± {error:{style}}"
    return Row(work, ours, baseline, "", f"at most {limit:,g}", bool(mean <= limit))
