"""`Pricer` with its defaults, against the libraries of the `peers` extra on the same draws.

The regressions are told the true noise and have a prior that suits these markets. UCB's radius is
the best of five for each market, and CATS's settings did well in a small search, both on other
seeds. Information-directed sampling (IDS) is too slow to run on the two long markets. `Pricer` is
told the horizon. Regret is in yardsticks, with its standard error. A winner leads by two standard
errors of the difference, or by a tenth of the time.
"""

import math
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.measure import Row, format_duration, time_best_of
from pricing.common.parallel import run_tasks
from tests.support.markets import FIXED_MARKETS, Market

LIBRARIES = ("bayesianbandits", "contextualbandits", "mabwiser", "vowpalwabbit")
SEED = 31_000
# In units of the noise.
RADIUS = {"covariates": 2, "plain": 1, "short": 1, "noisy": 1.5, "off-centre": 2, "quiet": 1}

Engine = Callable[[peers.MarketInfo], Any]


def measure_rows() -> Iterator[Row]:
    if missing := [name for name in LIBRARIES if not find_spec(name)]:
        yield Row(f"Not run: {', '.join(missing)} not installed", "")
        return
    yield from _measure_speeds(FIXED_MARKETS[0])
    for market in FIXED_MARKETS:
        run_multiplier = 8 if market.scenario["rounds"] < 500 else 1
        ours = _measure_regrets(market, peers.create_pricer, 100 * run_multiplier)
        for name, (engine, runs) in _list_peers(market).items():
            if runs:
                yield _compare_regrets(
                    market, ours, name, _measure_regrets(market, engine, runs * run_multiplier)
                )


def _list_peers(market: Market) -> dict[str, tuple[Engine, int]]:
    """Return each peer with its run count, which is limited by its speed."""
    is_long, radius = market.scenario["rounds"] > 1000, RADIUS[market.name]
    # Information-directed sampling takes three times as long as Thompson sampling.
    label = "Thompson" if is_long else "IDS"
    return {
        "contextualbandits UCB": (partial(peers.ContextualBandits, radius=radius), 100),
        "mabwiser UCB": (partial(peers.Mabwiser, radius=radius), 0),
        f"bayesianbandits {label}": (partial(peers.BayesianBandits, directed=not is_long), 25),
        "Vowpal Wabbit CATS": (partial(peers.VowpalWabbit, leaves=8 if is_long else 4), 25),
    }


def _measure_speeds(market: Market) -> Iterator[Row]:
    engines = {"Pricer": peers.create_pricer} | {
        name: pair[0] for name, pair in _list_peers(market).items()
    }
    regrets, times, starts = {}, {}, {}
    for name, engine in engines.items():
        results = [_simulate_run(market, engine, SEED) for _ in range(3)]
        regrets[name], times[name] = np.min(results, axis=0)
        starts[name] = _time_first_price(market, engine)
    for work, elapsed in (
        ("choose and observe, 5 covariates", times),
        ("Start to first price", starts),
    ):
        ours = elapsed.pop("Pricer")
        for name, peer_result in elapsed.items():
            result = f"{peer_result / ours:.1f}x" + ", the peer wins" * int(
                peer_result < 0.9 * ours
            )
            yield Row(work, format_duration(ours), f"{name} {format_duration(peer_result)}", result)
    one, other = regrets["mabwiser UCB"], regrets["contextualbandits UCB"]
    yield Row(
        "Regret of one run, by two libraries' UCB",
        "",
        f"mabwiser {one:.3f}, contextualbandits {other:.3f}",
        "the same, so only the quicker is run below" if math.isclose(one, other) else "they differ",
    )


def _time_first_price(market: Market, engine: Engine) -> float:
    """In a new process, with compiled code already cached."""
    program = (
        "import numpy, pickle, sys; engine, info = pickle.load(sys.stdin.buffer); "
        "engine(info).choose(numpy.zeros(info.covariates))"
    )
    job = pickle.dumps((engine, _build_market_info(market, SEED)))
    return time_best_of(
        lambda: subprocess.run([sys.executable, "-c", program], input=job, check=True), 2
    )


def _compare_regrets(market: Market, ours: np.ndarray, name: str, peer_result: np.ndarray) -> Row:
    def compute_standard_error(values: np.ndarray) -> float:
        return float(values.std(ddof=1)) / math.sqrt(len(values))

    z_score = (peer_result.mean() - ours.mean()) / math.hypot(
        compute_standard_error(ours), compute_standard_error(peer_result)
    )
    verdict = (
        "Pricer wins" if z_score > 2 else "the peer wins" if z_score < -2 else "no clear winner"
    )
    return Row(
        f"Regret, {market.name}",
        f"{ours.mean():.2f} ± {compute_standard_error(ours):.2f}",
        f"{name} {peer_result.mean():.2f} ± {compute_standard_error(peer_result):.2f}",
        verdict,
    )


def _measure_regrets(market: Market, engine: Engine, runs: int) -> np.ndarray:
    results = run_tasks(
        partial(_simulate_run, market, engine), range(SEED, SEED + runs), seconds=math.inf
    )
    return np.array([regret for regret, _ in results])


def _build_market_info(market: Market, seed: int) -> peers.MarketInfo:
    scenario = market.scenario
    intercept, slope, noise = (scenario["demand"][key] for key in ("intercept", "slope", "noise"))
    sizes = (len(scenario["covariates"]), scenario["rounds"])
    low, high = (scenario["price"][key] for key in ("low", "high"))
    return peers.MarketInfo(low, high, *sizes, noise, intercept**2 / (-4 * slope), seed)


def _simulate_run(market: Market, engine: Engine, seed: int) -> tuple[float, float]:
    """Return the relative regret of one run, and its seconds per round."""
    info, rng = _build_market_info(market, seed), np.random.default_rng([seed, 1])
    demand, tables = market.scenario["demand"], market.scenario["covariates"]
    covariates = rng.normal(0, [table["sd"] for table in tables], (info.rounds, len(tables)))
    levels = demand["intercept"] + covariates @ [table["effect"] for table in tables]
    slope, noisy = demand["slope"], rng.normal(levels, info.noise).tolist()
    pricer, prices, started = engine(info), [], time.perf_counter()
    for row, level in zip(covariates, noisy, strict=True):
        prices.append(price := pricer.choose(row))
        pricer.observe(price, level + slope * price, row)
    elapsed = time.perf_counter() - started
    optimal, charged = (levels / (-2 * slope)).clip(info.low, info.high), np.array(prices)
    regret = optimal @ (levels + slope * optimal) - charged @ (levels + slope * charged)
    return regret / market.reference_regret, elapsed / info.rounds
