"""The weekly job in a closed loop on eight generated markets, with default options.

Each market has 150 products in 25 groups and 104 weeks of history, followed by 52 weeks of
recommend, sell, append. Gains are in true expected profit over held prices, which follow inflation.
Captured is our gain over that of an oracle that knows demand and obeys the 10% step. Coverage is
that of the 95% elasticity intervals on the history alone. Figures are means of 3 seeds that were
not used for tuning, with standard errors.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.measure import Row
from benchmarks.retail_markets import (
    FIRST_REPORTING_SEED,
    MARKETS,
    build_market_config,
    format_mean,
    run_trial,
    run_trials,
)
from pricing.simulation.environments.retail.market_config import MarketConfig

SEEDS = range(FIRST_REPORTING_SEED, FIRST_REPORTING_SEED + 3)


def measure_rows() -> Iterator[Row]:
    captured_by_market = []
    trials = [
        partial(run_trial, build_market_config(name, seed), seed)
        for name in MARKETS
        for seed in SEEDS
    ]
    for name, scores in zip(MARKETS, run_trials(trials, len(SEEDS)), strict=True):
        title = name.capitalize()
        captured_by_market.append(captured := scores.gain / scores.oracle_gain)
        yield Row(
            f"{title}: profit over held prices",
            format_mean(scores.gain, "+.1%"),
            f"oracle {scores.oracle_gain.mean():+.1%}",
            f"captured {format_mean(captured, '.0%')}",
            "40%",
            captured.mean() >= 0.4,
        )
        yield Row(
            f"{title}: elasticity intervals cover",
            f"{format_mean(scores.coverage, '.0%')}, {scores.width.mean():.1f} wide",
            "",
            f"after the year {scores.final_coverage.mean():.0%}, "
            f"{scores.final_width.mean():.1f} wide",
            "90%, at most 3.5 wide",
            scores.coverage.mean() >= 0.9 and scores.width.mean() <= 3.5,
        )
        error = scores.claimed_first_gain - scores.real_first_gain
        yield Row(
            f"{title}: first week's gain, claimed",
            f"{scores.claimed_first_gain.mean():+.1%}",
            f"real {scores.real_first_gain.mean():+.1%}",
            f"error {format_mean(error, '+.1%')}",
            "within 1.5 points",
            abs(error.mean()) <= 0.015,
        )
    captured = np.mean(captured_by_market, axis=0)
    work = "Mean of the eight markets: captured"
    yield Row(work, format_mean(captured, ".0%"), "", "", "70%", captured.mean() >= 0.7)

    config = MarketConfig(price_error=0.03)
    (scores,) = run_trials([partial(run_trial, config, seed) for seed in SEEDS], len(SEEDS))
    yield Row(
        "Clean, with prices already within about 3% of the best: profit over held prices",
        format_mean(scores.gain, "+.1%"),
        f"oracle {scores.oracle_gain.mean():+.1%}",
    )
