"""Several products under joint rules. A round is one `choose` and one `observe`. cvxpy solves one
concave QP of the same size, compiled once."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np

from benchmarks.measure import Row, build_speedup_row, format_duration, time_best_of
from pricing import AssortmentPricer, LinTS
from solvers.arrays import FloatArray
from tests.support.markets import ScenarioDict

SEED = 31415


def measure_rows() -> Iterator[Row]:
    yield from _compare_with_cvxpy()
    yield from _measure_sizes()


class SubstituteMarket:
    """Substitutes in pairs with a gap, and a cap on them all that binds."""

    def __init__(self, count: int) -> None:
        self.rng, self.names = np.random.default_rng(SEED), [f"p{i}" for i in range(count)]
        own, best = self.rng.uniform(5, 10, count), self.rng.uniform(4.5, 6.5, count)
        self.slopes = np.tile(0.3 * own / max(count - 1, 1), (count, 1))
        np.fill_diagonal(self.slopes, -own)
        self.levels = 2 * self.slopes.sum(axis=0) - (self.slopes + self.slopes.T) @ best
        pairs = zip(self.names[1::2], self.names[::2], strict=False)
        self.rules = {
            "gaps": [{"dearer": one, "cheaper": other, "ratio": 1.05} for one, other in pairs],
            "baskets": [{"weights": self.names, "cap": 0.97 * best.sum()}],
        }

    def create_pricer(self, policy: Any, seed: int = 0, **rules: Any) -> AssortmentPricer:
        start = np.resize([4.49, 4.99], len(self.names))
        settings = {"policy": policy, "start": start, "rules": self.rules | rules}
        return AssortmentPricer(self.names, 3, 8, cost=2, horizon=2000, seed=seed, **settings)

    def time_rounds(self, pricer: AssortmentPricer, rounds: int) -> FloatArray:
        """Return the duration of each round in seconds."""
        shocks = np.random.default_rng(SEED).normal(self.levels, 2, (rounds, len(self.names)))
        timestamps = [time.perf_counter()]
        for shock in shocks:
            prices = pricer.choose()
            pricer.observe(prices, shock + self.slopes @ prices)
            timestamps.append(time.perf_counter())
        return np.diff(timestamps)

    def time_cvxpy(self) -> float:
        count, prices = len(self.names), cp.Variable(len(self.names))
        root, linear = cp.Parameter((count, count)), cp.Parameter(count)
        rules = [prices >= 3, prices <= 8, prices[1::2] >= 1.05 * prices[::2]]
        rules.append(cp.sum(prices) <= self.rules["baskets"][0]["cap"])
        problem = cp.Problem(cp.Maximize(linear @ prices - cp.sum_squares(root @ prices)), rules)
        draws = self.slopes + self.rng.normal(0, 0.1, (40, count, count))
        roots = np.linalg.cholesky(-(draws + draws.swapaxes(1, 2)) / 2).swapaxes(1, 2)

        def solve_all() -> None:
            for slopes, factor in zip(draws, roots, strict=True):
                root.value, linear.value = factor, self.levels - 2 * slopes.sum(axis=0)
                problem.solve()

        return time_best_of(solve_all) / len(draws)


class ConcavityRecorder:
    """LinTS that records whether the profit of each draw is concave."""

    def __init__(self, inflation: float) -> None:
        self.inflation = inflation
        self.concave = [True]  # The first round charges the starting prices.

    def choose(self, prices: Any, posterior: Any, normals: FloatArray) -> Any:
        demand = posterior.draw(normals, self.inflation)
        slopes = demand.coefficients[:, 1:]
        self.concave.append(np.linalg.eigvalsh(slopes + slopes.T).max() < 0)
        return prices.best(demand)


def _compare_with_cvxpy() -> Iterator[Row]:
    market = SubstituteMarket(20)
    plain, inflated = _time_by_concavity(market, 1.0), _time_by_concavity(market, 10.0)
    baseline = market.time_cvxpy()
    for description, times, target in (
        ("concave", plain[True], 10),
        ("not concave: a new pricer's first few, with its set-up", plain[False], 2),
        ("not concave: inflated 10 times", inflated[False], 2),
    ):
        work = f"LinTS round, 20 products, {len(times):,} draws that are {description}"
        yield build_speedup_row(work, times.mean(), baseline, "cvxpy", target)


def _time_by_concavity(market: SubstituteMarket, inflation: float) -> dict[bool, FloatArray]:
    """Return the durations of four pricers' first 500 rounds, by whether the draw was concave."""
    times, concave = [], []
    for seed in range(4):
        market.time_rounds(
            market.create_pricer(recorder := ConcavityRecorder(inflation), seed), 500
        )
        concave += recorder.concave
        repeats = [
            market.time_rounds(market.create_pricer(LinTS(inflation), seed), 500) for _ in range(3)
        ]
        times.append(np.min(repeats, axis=0))
    return {kind: np.concatenate(times)[np.equal(concave, kind)] for kind in (True, False)}


def _measure_sizes() -> Iterator[Row]:
    extras: dict[str, ScenarioDict] = {
        "": {},
        ", .49 or .99": {"endings": [0.49, 0.99]},
        ", a ladder of 26": {"ladder": np.linspace(3, 8, 26).round(2).tolist()},
        ", whole cents and a maximum change": {"currency_unit": 0.01, "max_change": 0.1},
    }
    for count, rounds in ((1, 1000), (3, 500), (20, 300), (100, 60)):
        market = SubstituteMarket(count)
        for description, rules in extras.items() if count in (3, 20) else list(extras.items())[:2]:
            ours, lints = (_time_round(market, p, rounds, **rules) for p in ("look-ahead", "lints"))
            work = f"Round of the default, {count} product{'s' * (count > 1)}{description}"
            runs = ("runs", True) if count == 100 else ("", None)
            yield Row(work, ours, f"LinTS {lints}", "", *runs)
    for count in (3, 20):
        oful, sieved = (
            _time_round(SubstituteMarket(count), policy, 20) for policy in ("oful", "sieved")
        )
        yield Row(f"Round of OFUL, {count} products", oful, f"Sieved-Greedy {sieved}")
    for count in (3, 50):
        yield _measure_persistence(SubstituteMarket(count))


def _time_round(market: SubstituteMarket, policy: str, rounds: int, **rules: Any) -> str:
    market.time_rounds(market.create_pricer(policy, **rules), 3)
    return format_duration(market.time_rounds(market.create_pricer(policy, **rules), rounds).mean())


def _measure_persistence(market: SubstituteMarket) -> Row:
    pricer = market.create_pricer("lints")
    market.time_rounds(pricer, 3)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "state.json")
        saving = time_best_of(lambda: pricer.save(path), repeats=1)
        loading = time_best_of(lambda: AssortmentPricer.load(path), repeats=1)
        size = f"{path.stat().st_size / 1e6:.2g} MB"
    work = f"Save, {len(market.names)} products"
    return Row(work, format_duration(saving), f"load {format_duration(loading)}", size)
