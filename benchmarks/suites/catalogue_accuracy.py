"""What a `Catalogue` earns when feedback is delayed, and how often its intervals cover the truth.

Visitors buy one product with logit probability, 2% at the starting price of 20; the cost is 10 and
prices run from 12 to 32. They arrive in 60 batches of 500. Only purchases are reported, and a batch
is learned after the next has been priced. Coverage is measured at ten times that conversion, with a
20% holdout, 30% exploration on a ladder of 6 prices, and a fixed price of 23 as the other policy.
Profit is the mean of 40 runs, and coverage that of 200.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit, logit

from benchmarks.measure import Row
from pricing import Catalogue, Ladder

START, COST, BATCH_SIZE, TARGET_PRICE = 20, 10, 500, 23
REGRET_RUNS, COVERAGE_RUNS, FIRST_SEED = 40, 200, 7000


def compute_conversion(price: Any, optimum: float, start_rate: float) -> Any:
    slopes = np.linspace(0.01, 1, 5000)
    rates = expit(logit(start_rate) - slopes * (optimum - START))
    slope = slopes[np.abs(slopes * (optimum - COST) * (1 - rates) - 1).argmin()]
    return expit(logit(start_rate) - slope * (price - START))


def compute_profit(price: Any, *market: float) -> Any:
    return (price - COST) * compute_conversion(price, *market)


def simulate_shop(seed: int, batch_count: int, *market: float, **settings: Any) -> Catalogue:
    catalogue = Catalogue(demand="logit", attribution_window=1, seed=seed, **settings)
    catalogue.add("tea", 12, 32, cost=COST, start=START)
    rng = np.random.default_rng([seed, 1])
    for time in range(batch_count):
        shown = catalogue.decide(["tea"] * BATCH_SIZE, time=time)
        is_sale = rng.random(BATCH_SIZE) < compute_conversion(shown["price"].to_numpy(), *market)
        catalogue.observe(shown["id"].to_numpy()[is_sale], 1)
        catalogue.learn(time)
    catalogue.learn()
    return catalogue


def measure_regret(optimum: float) -> Row:
    market, losses = (optimum, 0.02), []
    best = compute_profit(optimum, *market)
    for seed in range(FIRST_SEED, FIRST_SEED + REGRET_RUNS):
        prices = simulate_shop(seed, 60, *market).decisions()["price"]
        losses.append(1 - compute_profit(prices, *market).mean() / best)
    ours = f"{np.mean(losses):.1%} ± {np.std(losses, ddof=1) / len(losses) ** 0.5:.1%}"
    holding = f"holding {1 - compute_profit(START, *market) / best:.1%}"
    return Row(f"Profit lost with the optimum at {optimum}", ours, holding)


def measure_coverage() -> Iterator[Row]:
    market, covered = (26, 0.2), []
    settings = {"holdout": 0.2, "exploration": 0.3, "rules": Ladder(range(14, 30, 3))}
    for seed in range(FIRST_SEED, FIRST_SEED + COVERAGE_RUNS):
        catalogue = simulate_shop(seed, 16, *market, **settings)
        log = catalogue.decisions()
        treated, control = compute_profit(log["price"], *market).groupby(log["is_holdout"]).mean()
        truths = [treated / control - 1, *[compute_profit(TARGET_PRICE, *market)] * 2]
        lift = catalogue.evaluate()[["lift_low", "lift_high"]][:1]
        values = catalogue.evaluate_policy(TARGET_PRICE)[["value_low", "value_high"]][1:]
        low, high = np.vstack([lift, values]).T
        covered.append((low <= truths) & (truths <= high))
    names = "Profit lift", "Self-normalised value", "Doubly robust value"
    for name, share in zip(names, np.mean(covered, axis=0), strict=True):
        yield Row(f"{name}: 95% intervals cover", f"{share:.1%}", "", "", "90%", share >= 0.9)


def measure_rows() -> Iterator[Row]:
    yield from map(measure_regret, (16, 20, 26))
    yield from measure_coverage()
