"""The stock pricer's speed. The baseline only solves each round's program, with `linprog`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linprog

from benchmarks.measure import Row, build_speedup_row, format_duration, time_best_of
from pricing import StockPricer, simulate

SEED = 2718


def measure_rows() -> Iterator[Row]:
    for size in ((1, 4, 1), (10, 8, 3), (100, 10, 20)):
        yield from _measure_speed(*size)


def _measure_speed(count: int, price_count: int, resources: int) -> Iterator[Row]:
    rng, rounds = np.random.default_rng(SEED), 100_000 // count**2 + 50
    prices = np.outer(rng.uniform(10, 50, count), np.linspace(1, 2, price_count))
    units = np.outer(rng.uniform(5, 20, count), np.geomspace(1, 0.2, price_count))
    uses = 1.0 * (rng.random((count, resources)) < 0.2)
    uses[range(count), np.arange(count) % resources] = 1
    rates = 0.4 * units[:, 0] @ uses
    matrix = np.vstack([np.eye(count), uses.T]).repeat(price_count, axis=1)
    matrix[count:] *= units.ravel()
    limits = np.append(np.ones(count), rates)
    baseline = time_best_of(lambda: linprog(-(prices * units).ravel(), matrix, limits), repeats=9)

    def label_by_index(values: Any) -> dict[str, Any]:
        return {str(index): value for index, value in enumerate(values)}

    stock, uses_by_product = (
        label_by_index((rates * rounds).tolist()),
        [label_by_index(row) for row in uses.tolist()],
    )
    products = [
        {
            "name": str(i),
            "prices": prices[i].tolist(),
            "units": units[i].tolist(),
            "uses": uses_by_product[i],
        }
        for i in range(count)
    ]
    scenario = {"kind": "stock", "rounds": rounds, "runs": 2, "stock": stock, "products": products}
    size = f"{count} x {price_count} prices, {resources} resource{'s' * (resources > 1)}"
    simulated = time_best_of(lambda: simulate(scenario, ["lints"], jobs=1)) / (2 * rounds)
    yield build_speedup_row(f"A simulated round, {size}", simulated, baseline, "linprog", None)

    pricer, call_count = (
        StockPricer(label_by_index(prices), stock, rounds, uses=label_by_index(uses_by_product)),
        rounds // 20 + 9,
    )

    units_by_price = label_by_index(
        dict(zip(*pair, strict=True))
        for pair in zip(prices.tolist(), units.round().tolist(), strict=True)
    )

    def run_season() -> None:
        pricer.new_season(stock, rounds)
        for _ in range(call_count):
            chosen = pricer.choose()
            pricer.observe(
                chosen, {name: units_by_price[name].get(price, 0) for name, price in chosen.items()}
            )

    history = label_by_index(
        rng.poisson(units, (20, count, price_count)).swapaxes(0, 1).reshape(count, -1)
    )
    pricer.observe(label_by_index(np.tile(prices, 20)), history, past=True)
    yield build_speedup_row(
        f"choose and observe, {size}",
        time_best_of(run_season) / call_count,
        baseline,
        "linprog",
        None,
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "state.json")
        elapsed = time_best_of(lambda: (pricer.save(path), StockPricer.load(path)))
    yield Row(f"Save and load, {size}", format_duration(elapsed))
