"""The weekly job on families of random markets, some with demand that the fit does not assume.

A market has about 90 series (8 to 24 in the small family), and random sizes of promotions, drift,
seasons, inflation, substitution and confounding. Each family adds one feature, listed in
`benchmarks/retail_markets.py`. The job reads a rolling export of 104 weeks. With `--margin`, the
export has no costs, and the given margin is that of every list price. A year's gain is the mean of
3 markets, with its standard error. One of them runs for three years, and its last 13 weeks' prices
are compared with the oracle's. No seed was used for tuning, but one market of the small family was
used to diagnose a fault in the assumed cost.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

from benchmarks.measure import Row
from benchmarks.retail_markets import (
    FAMILIES,
    FIRST_REPORTING_SEED,
    TrialScores,
    build_market_config,
    format_mean,
    run_trial,
    run_trials,
)

WEEK_COUNTS = (156, 52, 52)
COST_SOURCES = {"true costs": False, "--margin": True}
MAX_PRICE_BIAS = 0.15


def measure_rows() -> Iterator[Row]:
    cases = list(product(FAMILIES, COST_SOURCES))
    trials = [
        partial(
            run_trial,
            build_market_config(name, seed, assumed_margin=COST_SOURCES[source]),
            seed,
            week_count,
            export_weeks=104,
        )
        for name, source in cases
        for seed, week_count in enumerate(WEEK_COUNTS, FIRST_REPORTING_SEED)
    ]
    for (name, source), scores in zip(cases, run_trials(trials, len(WEEK_COUNTS)), strict=True):
        title, gains = f"{name.capitalize()}, {source}", scores.first_year_gain
        yield Row(
            f"{title}: a year's profit over held prices",
            format_mean(gains, "+.1%"),
            f"oracle {scores.oracle_gain.mean():+.1%}",
            f"worst market {gains.min():+.1%}",
            "above 0",
            gains.mean() > 0,
        )
        long_run = TrialScores(*(values[0] for values in scores))
        yield Row(
            f"{title}: prices after three years, over the oracle's",
            f"mean {long_run.price_bias:+.1%}, RMS {long_run.price_error:.1%}",
            f"held RMS {long_run.held_error:.1%}",
            f"profit {long_run.gain:+.1%}",
            f"mean within {MAX_PRICE_BIAS:.0%}, no loss",
            abs(long_run.price_bias) <= MAX_PRICE_BIAS and long_run.gain > 0,
        )
