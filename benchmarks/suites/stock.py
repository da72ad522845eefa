"""Seasons of limited stock. A share is of the LP bound, which no policy can expect to beat, with
its standard error. `recommend --clear-by` runs weekly on a growing sales history, with logit
demand that its model does not assume; the calendar cuts evenly to half price."""

import math
import tomllib
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.measure import Row
from pricing import simulate
from pricing.simulation.shipped import get_shipped_path
from tests.support.markdown_market import MarkdownMarket
from tests.support.markets import ScenarioDict

SEED = 2718
TARGET = 0.97
UNPACED = {"name": "lints", "pacing": "none"}


def measure_rows() -> Iterator[Row]:
    for rate in (0.25, 0.5):
        scenario = _load_shipped("limited-stock") | {"stock_per_round": rate}
        yield _measure_bound_share(
            f"The paper's market, stock of {rate} a round", [scenario], UNPACED, TARGET
        )
    hotel = _load_shipped("shared-stock")
    rates = {name: stock / hotel["rounds"] for name, stock in hotel["stock"].items()}
    long = hotel | {"rounds": 10_000, "runs": 30, "stock": None, "stock_per_round": rates}
    yield _measure_bound_share("Shared resources", [long], UNPACED, TARGET)
    yield _measure_bound_share("Shared resources", [hotel], UNPACED)
    yield _measure_bound_share("200 random markets", _generate_markets(10_000), UNPACED, TARGET)
    yield _measure_bound_share("200 random markets", _generate_markets(14), UNPACED)
    yield _measure_bound_share("The coat's markdown", [_load_shipped("markdown")], "calendar")
    yield _measure_bound_share(
        "200 random markdowns", _generate_markets(14, markdown=True), "calendar"
    )
    yield from map(_measure_weekly_markdowns, (4, 12))


def _load_shipped(name: str) -> ScenarioDict:
    return tomllib.loads(get_shipped_path(name).read_text(encoding="utf-8"))


def _measure_bound_share(
    work: str, scenarios: list[ScenarioDict], baseline_policy: Any, target: float | None = None
) -> Row:
    runs = [
        simulate(scenario, ["lints", baseline_policy], seed=SEED + index, jobs=1).runs
        for index, scenario in enumerate(scenarios)
    ]
    shares, baseline_shares = np.hstack(
        [run["share_of_bound"].to_numpy().reshape(2, -1) for run in runs]
    )
    baseline_name = "no pacing" if baseline_policy == UNPACED else baseline_policy
    return Row(
        f"{work}, {scenarios[0]['rounds']:,} rounds",
        f"{shares.mean():.2%} ± {shares.std(ddof=1) / math.sqrt(len(shares)):.2%}",
        f"{baseline_name} {baseline_shares.mean():.1%}",
        f"worst run {shares.min():.0%}",
        "" if target is None else f"mean {target:.0%}",
        None if target is None else bool(shares.mean() >= target),
    )


def _generate_markets(rounds: int, markdown: bool = False) -> list[ScenarioDict]:
    """Exponential, linear, logit and irregular demand, with stock from scarce to plentiful."""
    rng, markets = np.random.default_rng(SEED), []
    for index in range(200):
        steps, decay = np.linspace(0, 1, rng.integers(3, 9)), rng.uniform(1, 3.5)
        prices = 10 ** rng.uniform(0, 3) * (1 + steps * rng.uniform(0.4, 2))
        shapes = (
            np.exp(-decay * steps),
            1 - steps * (1 - math.exp(-decay)),
            1 / (1 + np.exp(2 * decay * (steps - rng.uniform(0.2, 0.7)))),
            np.sort(rng.random(len(steps)))[::-1],
        )
        units = shapes[index % 4] * 10 ** rng.uniform(0, 2) * max(1, 100 / rounds)
        rate = math.exp(rng.uniform(math.log(0.7 * units[-1]), math.log(1.3 * units[0])))
        product = {"prices": prices.tolist(), "units": units.tolist()}
        product["cost"] = float(prices[0]) * rng.uniform(0, 0.6)
        settings = {"kind": "stock", "rounds": rounds, "runs": 1, "markdown": markdown}
        markets.append(settings | {"stock": math.ceil(rate * rounds), "products": [product]})
    return markets


def _measure_weekly_markdowns(week_count: int) -> Row:
    shares = []
    for seed in range(SEED, SEED + 5):
        market = MarkdownMarket(40, week_count, seed)
        paths = np.linspace(1, 0.5, week_count), np.ones(week_count)
        revenues = [market.run_loop()[0], *map(market.simulate_path, paths)]
        shares.append(np.divide(revenues, market.compute_bound()))
    ours, calendar, held = np.transpose(shares)
    return Row(
        f"`recommend --clear-by`, 40 products, {week_count} weeks",
        f"{ours.mean():.2%} ± {ours.std(ddof=1) / math.sqrt(len(ours)):.2%}",
        f"calendar {calendar.mean():.1%}, no cut {held.mean():.1%}",
        f"worst run {ours.min():.0%}",
    )
