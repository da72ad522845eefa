"""The markets of the closed-loop benchmark, and the scores of one trial.

To tune the weekly job, run this module, which uses seeds that the benchmark does not report:

    python -m benchmarks.retail_markets [MARKET or FAMILY ...] [--seeds 2] [--weeks 52]
"""

import argparse
import ast
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import pricing
from pricing.common.parallel import run_tasks
from pricing.simulation.environments.retail.closed_loop import (
    align_rows,
    compute_first_week_gains,
    run_closed_loop,
)
from pricing.simulation.environments.retail.market import RetailMarket
from pricing.simulation.environments.retail.market_config import MarketConfig
from pricing.simulation.environments.retail.oracle import compute_oracle_prices

FIRST_TUNING_SEED = 0
FIRST_REPORTING_SEED = 1000

MARKETS: dict[str, dict[str, Any]] = {
    "clean": {},
    "promotions": {"promotion_rate": 0.15},
    "unflagged": {"promotion_rate": 0.15, "promotion_column": False},
    "drift": {"drift": 0.04, "group_shock": 0.1},
    "endogenous": {"drift": 0.025, "endogeneity": 0.35},
    "inflation": {"inflation": 0.08},
    "substitution": {"substitution": 0.35},
    "all": {
        "promotion_rate": 0.1,
        "promotion_elasticity_ratio": 1.5,
        "promotion_column": False,
        "drift": 0.03,
        "group_shock": 0.07,
        "endogeneity": 0.15,
        "inflation": 0.05,
        "substitution": 0.35,
    },
}

# Each family adds its keys to a market whose other effects have random sizes.
FAMILIES: dict[str, Callable[[np.random.Generator], dict[str, Any]]] = {
    "mixed": lambda rng: {},
    "logit": lambda rng: {"demand": "logit", "substitution": rng.uniform(0.1, 0.6)},
    "linear": lambda rng: {"demand": "linear"},
    "reference": lambda rng: {
        "reference_effect": rng.uniform(0.3, 1.2),
        "loss_aversion": rng.uniform(1, 2),
        "reference_memory": rng.uniform(0.5, 0.9),
    },
    "kinks": lambda rng: {"left_digit_bias": rng.uniform(0.1, 0.4)},
    "slow": lambda rng: {"units": rng.uniform(1, 6), "stockout_rate": rng.uniform(0, 0.1)},
    "small": lambda rng: {
        "products": int(rng.integers(8, 25)),
        "groups": 3,
        "history_weeks": int(rng.integers(26, 80)),
    },
    "delayed": lambda rng: {
        "reference_effect": -rng.uniform(0.3, 0.9),
        "reference_memory": rng.uniform(0.6, 0.9),
    },
    "ungrouped": lambda rng: {"group_column": False, "substitution": rng.uniform(0.1, 0.4)},
    "chain": lambda rng: {"products": 24, "groups": 5, "stores": 4},
    "endings": lambda rng: {"left_digit_bias": rng.uniform(0, 0.3), "price_endings": (0.49, 0.99)},
}


def build_market_config(name: str, seed: int, *, assumed_margin: bool = False) -> MarketConfig:
    """Return one of `MARKETS`, or a random member of one of `FAMILIES`.

    With `assumed_margin`, the export has no costs, and all list prices have the same margin.
    """
    if name in MARKETS:
        keys = MARKETS[name]
    else:
        rng = np.random.default_rng([seed, list(FAMILIES).index(name)])
        keys = _draw_effect_sizes(rng) | FAMILIES[name](rng)
    config = MarketConfig(**keys)
    if not assumed_margin:
        return config
    optimal_margin = min(-1 / (config.elasticity * (1 - config.substitution)), 0.7)
    margin = 1 - (1 - optimal_margin) * np.exp(-config.price_bias - config.promotion_rate / 2)
    return MarketConfig(**keys, margin=round(margin, 2))


def _draw_effect_sizes(rng: np.random.Generator) -> dict[str, Any]:
    def draw_size(largest: float) -> float:
        """Return 0 with probability 0.3, and otherwise a uniform draw up to `largest`."""
        return rng.uniform(0, largest) * (rng.random() > 0.3)

    return {
        "products": 90,
        "groups": int(rng.integers(8, 20)),
        "units": np.exp(rng.uniform(np.log(20), np.log(150))),
        "elasticity": rng.uniform(-3.4, -2),
        "price_error": rng.uniform(0.1, 0.2),
        "price_bias": rng.uniform(-0.08, 0.08),
        "price_changes_per_year": rng.uniform(2, 6),
        "price_change_size": rng.uniform(0.02, 0.06),
        "noise": rng.uniform(0.1, 0.3),
        "drift": draw_size(0.05),
        "group_shock": draw_size(0.12),
        "seasonality": draw_size(0.25),
        "endogeneity": draw_size(0.25),
        "inflation": draw_size(0.1),
        "substitution": draw_size(0.5),
        "promotion_rate": draw_size(0.2),
        "promotion_elasticity_ratio": rng.uniform(1.2, 2.2),
        "promotion_dip": draw_size(1.5),
        "promotion_column": bool(rng.random() < 0.5),
    }


class TrialScores(NamedTuple):
    """The scores of one closed-loop trial. Gains are shares of the profit at held prices.

    Coverage and width are those of the 95% elasticity intervals, before and after the loop.
    `price_bias` and `price_error` are the mean and root mean square of log(price / the oracle's)
    in the last 13 weeks, and `held_error` is `price_error` for held prices.
    """

    gain: float
    first_year_gain: float
    oracle_gain: float
    claimed_first_gain: float
    real_first_gain: float
    coverage: float
    width: float
    final_coverage: float
    final_width: float
    price_bias: float
    price_error: float
    held_error: float


def run_trial(config: MarketConfig, seed: int, week_count: int = 52, **options: Any) -> TrialScores:
    """Run the weekly job for `week_count` weeks, with `options` as for `run_closed_loop`."""
    market = RetailMarket(config, seed, week_count)
    loop = run_closed_loop(market, **options)
    first = next(loop)
    (last,) = deque(chain([first], loop), maxlen=1)
    held, oracle = market.compute_held_prices(), compute_oracle_prices(market)
    profit, held_profit, oracle_profit = (
        market.compute_outcome(prices).profit for prices in (last.prices, held, oracle)
    )
    error, held_error = (np.log(prices / oracle)[-13:] for prices in (last.prices, held))
    last_week = market.first_week + week_count - 1
    return TrialScores(
        profit.sum() / held_profit.sum() - 1,
        profit[:52].sum() / held_profit[:52].sum() - 1,
        oracle_profit.sum() / held_profit.sum() - 1,
        *compute_first_week_gains(market, first.sheet),
        *_score_intervals(market, market.history, market.start_prices, market.first_week - 1),
        *_score_intervals(market, last.history, last.prices[-1], last_week),
        error.mean(),
        np.sqrt(np.mean(error**2)),
        np.sqrt(np.mean(held_error**2)),
    )


def run_trials(
    trials: Sequence[Callable[[], TrialScores]], batch_size: int
) -> Iterator[TrialScores]:
    """Run the trials on all cores, and yield each batch's scores as arrays, in order."""
    results = run_tasks(operator.call, trials, jobs=None, cluster=None, seconds=np.inf)
    while batch := list(islice(results, batch_size)):
        yield TrialScores(*np.transpose(batch))


def _score_intervals(
    market: RetailMarket, history: pd.DataFrame, prices: np.ndarray, week: int
) -> tuple[float, float]:
    """Return the coverage and the median width of the elasticity intervals."""
    fit = align_rows(market, pricing.fit(history, jobs=1))
    low, high = fit["elasticity_low"], fit["elasticity_high"]
    truth = market.compute_elasticities(prices, week)
    return ((low <= truth) & (truth <= high)).mean(), (high - low).median()


def format_mean(values: np.ndarray, style: str) -> str:
    """Return the mean of independent `values` and its standard error, in the format `style`."""
    standard_error = np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):{style}} ± {standard_error:{style.lstrip('+')}}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MARKETS))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--weeks", type=int, default=52)
    parser.add_argument("--margin", action="store_true", help="export no costs")
    parser.add_argument("--options", type=ast.literal_eval, default={}, help="a dict for recommend")
    arguments = parser.parse_args()
    print(f"{'':13}captured", *(f"{field:>8}" for field in TrialScores._fields))
    for name in arguments.names:
        trials = [
            run_trial(
                build_market_config(name, seed, assumed_margin=arguments.margin),
                seed,
                arguments.weeks,
                **arguments.options,
            )
            for seed in range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + arguments.seeds)
        ]
        mean = TrialScores(*np.mean(trials, axis=0))
        cells = (f"{value:{max(8, len(field))}.3f}" for field, value in mean._asdict().items())
        print(f"{name:13}{mean.gain / mean.oracle_gain:8.0%}", *cells, flush=True)


if __name__ == "__main__":
    main()
