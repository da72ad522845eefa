"""The assortment and stock pricers with default settings, in markets that break their assumptions.

An assortment has three substitutes, and its loss is against the best steady-state prices. A stock
pricer has 80% or 300% of the stock that it could sell, and its loss is against the best fixed
price in hindsight. The baseline holds the starting prices. Each mean is of 8 seeds, with its
standard error.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.measure import Row
from tests.support.fault_markets import FAULT_MARKETS, simulate_assortment, simulate_stock

SEEDS = range(7000, 7008)
MAX_TYPO_LOSS, MAX_GROWTH_LOSS = 0.02, 0.03


def measure_rows() -> Iterator[Row]:
    for kind, simulate in (
        ("Assortment", simulate_assortment),
        ("Scarce stock", simulate_stock),
        ("Ample stock", partial(simulate_stock, stock_ratio=3)),
    ):
        means: dict[str, float] = {}
        for name, market in FAULT_MARKETS.items():
            losses, held = np.array([simulate(market, seed)[:2] for seed in SEEDS]).T
            means[name], target, limit = losses.mean(), "", None
            if market.typo != 1:
                target, limit = (
                    f"steady + {MAX_TYPO_LOSS:.0%}",
                    means["steady demand"] + MAX_TYPO_LOSS,
                )
            elif name == "fourfold growth":
                target, limit = f"{MAX_GROWTH_LOSS:.0%}", MAX_GROWTH_LOSS
            elif market.carryover:
                target, limit = "holding", held.mean()
            yield Row(
                f"{kind}, {name}, {market.rounds:,} rounds",
                f"loses {losses.mean():.1%} ± {losses.std(ddof=1) / len(losses) ** 0.5:.1%}",
                f"holding {held.mean():.1%}",
                f"worst run {losses.max():.1%}",
                target,
                None if limit is None else bool(losses.mean() <= limit),
            )
