"""Coverage of the 95% intervals of `pricing evaluate`, in simulated trials.

Each trial draws a market and a 20% holdout. The other series keep their prices, take the oracle's,
or rise by 8%, for 4 to 26 weeks. The true lift is in their expected profit, revenue or units over
held prices. A draw with too few blocks is refused by `recommend`, so it is no trial. Each row has
200 trials, and gives the binomial standard error.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice

import numpy as np
import pandas as pd

import pricing
from benchmarks.measure import Row
from benchmarks.retail_markets import FIRST_REPORTING_SEED, build_market_config, format_mean
from pricing.recommendation.holdout import select_holdout
from pricing.sales.options import ReadOptions
from pricing.sales.reading import read_history
from pricing.simulation.environments.retail.market import RetailMarket
from pricing.simulation.environments.retail.oracle import compute_oracle_prices

TRIAL_COUNT = 200
HOLDOUT = 0.2
# The market or family, and overrides of its keys.
DESIGNS = {
    "25 groups, all effects": ("all", {}),
    "8-19 groups, random effects": ("mixed", {}),
    "slow movers, 5 groups in 20 stores": ("slow", {"products": 15, "groups": 5, "stores": 20}),
}
TREATMENTS = {
    "no change": lambda market, held: held,
    "oracle prices": lambda market, held: compute_oracle_prices(market).round(2),
    "an 8% rise": lambda market, held: (1.08 * held).round(2),
}


def measure_rows() -> Iterator[Row]:
    for design in DESIGNS:
        for treatment in TREATMENTS:
            trials = np.array(list(islice(generate_trials(design, treatment), TRIAL_COUNT)))
            truth, low, high = trials.T
            covers = (low <= truth) & (truth <= high)
            yield Row(
                f"{design.capitalize()}, {treatment}: profit covered",
                format_mean(covers[0], ".1%"),
                f"revenue {covers[1].mean():.1%}, units {covers[2].mean():.1%}",
                f"median interval ±{np.median(high[0] - low[0]) / 2:.1%}",
                "92%",
                covers.mean(axis=1).min() >= 0.92,
            )


def generate_trials(
    design: str, treatment: str, first_seed: int = FIRST_REPORTING_SEED
) -> Iterator[np.ndarray]:
    """Yield each trial's true lift and interval, with shape (metric, 3)."""
    name, overrides = DESIGNS[design]
    for seed in count(first_seed):
        config = build_market_config(name, seed).model_copy(
            update=overrides | {"history_weeks": 52}
        )
        market = RetailMarket(config, seed, week_count=(4, 13, 26)[seed % 3])
        if (is_holdout := draw_holdout(market)) is None:
            continue
        held = market.compute_held_prices()
        prices = np.where(is_holdout, held, TREATMENTS[treatment](market, held))
        sales = market.export_sales(prices, range(52, 52 + market.week_count))
        history, since = pd.concat([market.history, sales]), sales["date"].min()
        lifts = pricing.evaluate(history, since=since, holdout=HOLDOUT, seed=seed)
        new, old = market.compute_outcome(prices), market.compute_outcome(held)
        truth = [
            getattr(new, metric)[:, ~is_holdout].sum() / getattr(old, metric)[:, ~is_holdout].sum()
            for metric in lifts["metric"]
        ]
        yield np.column_stack([np.array(truth) - 1, lifts["lift_low"], lifts["lift_high"]])


def draw_holdout(market: RetailMarket) -> np.ndarray | None:
    """Return the holdout that `recommend` would choose, or None if it has too few blocks."""
    catalogue = read_history(market.history, ReadOptions.from_keywords({})).catalogue
    with suppress(ValueError):
        return select_holdout(catalogue, HOLDOUT, market.seed)
    return None
