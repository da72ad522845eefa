"""The regret of the default policy for one product, with standard errors.

The [yardstick](mathematics.md#the-yardstick) is noise sd x best margin x sqrt(rounds). The markets
are in `tests/support/markets.py`. Defaults were chosen on other seeds and other random markets.
Policies are told the horizon unless stated.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.measure import Row
from pricing import simulate
from solvers.arrays import FloatArray
from tests.support import markets
from tests.support.markets import FIXED_MARKETS, Market, ScenarioDict, override_scenario

SEED = 9000
DEFAULT = "look-ahead"
UNKNOWN_HORIZON = {"name": DEFAULT, "knows_horizon": False}
BASELINES = ("lints", "sieved", "oful", "cils", "greedy")
BESBES_ZEEVI = {"clipped-linear": 0.95, "exponential": 0.96, "logit": 0.95}


def measure_rows() -> Iterator[Row]:
    fixed_results = [
        _compute_relative_regret(market, number, 2000)
        for number, market in enumerate(FIXED_MARKETS)
    ]
    for market, (default, _, lints, *_) in zip(FIXED_MARKETS, fixed_results, strict=True):
        work, baseline = f"Regret / yardstick, {market.name}", f"LinTS {_format_mean(lints)}"
        yield Row(work, _format_mean(default), baseline, "", "at most 1.3", default.mean() <= 1.3)
    yield from _summarize_geometric_means("the six", fixed_results)
    for name, sample_markets in (
        ("150 random markets", markets.sample_linear_markets),
        ("150 with constant elasticity", markets.sample_constant_elasticity_markets),
    ):
        sampled = enumerate(sample_markets(150, SEED))
        yield from _summarize_geometric_means(
            name, [_compute_relative_regret(m, n, 20) for n, m in sampled]
        )
    yield from _measure_catalogues()
    yield from _measure_demand_changes()
    yield from _measure_misspecification()


def _summarize_geometric_means(name: str, results: Sequence[FloatArray]) -> Iterator[Row]:
    means = np.array([runs.mean(axis=1) for runs in results])
    errors = np.array([runs.std(axis=1) / math.sqrt(runs.shape[1]) for runs in results]) / means
    overall = np.exp(np.log(means).mean(axis=0))
    errors = overall * np.linalg.norm(errors, axis=0) / len(results)
    cells = [f"{mean:.3f} ± {error:.3f}" for mean, error in zip(overall, errors, strict=True)]
    others = ", ".join(
        f"{policy} {mean:.2f}" for policy, mean in zip(BASELINES, overall[2:], strict=True)
    )
    yield Row(f"Geometric mean of {name}", cells[0], others, "", "at most 1.0", overall[0] <= 1)
    yield Row(
        "The same, not told the horizon", cells[1], "", "", "at most 1.25", overall[1] <= 1.25
    )


def _measure_catalogues() -> Iterator[Row]:
    policies = [DEFAULT, {"name": "lints", "pooled": False}]
    clusters = markets.build_catalogue_scenario((145, -1.8, 0.15), (145, -4, 0.3), (10, -6, 2))
    for name, scenario, limit in (
        ("300 products", markets.build_catalogue_scenario((300, -2.5, 0.35)), 0.5),
        ("two clusters and 10 odd products", clusters, 1.0),
    ):
        ours, unpooled = 100 * (1 - _simulate_runs(scenario, policies, 40, "share_of_best"))
        yield _build_ratio_row(f"% of profit lost, {name}", ours, unpooled, "separate LinTS", limit)


def _measure_demand_changes() -> Iterator[Row]:
    stationary = {"name": DEFAULT, "half_life": math.inf}
    discounted = {"name": DEFAULT, "half_life": 300}
    rotation = {"intercept_change": -25, "slope_change": 4}
    with_covariates, plain = FIXED_MARKETS[:2]
    for name, market, shift, policy, limit in (
        ("demand falls by 20", with_covariates, {"intercept_change": -20}, DEFAULT, 0.5),
        ("demand rises by 30", with_covariates, {"intercept_change": 30}, DEFAULT, 0.5),
        ("the slope steepens by 3", with_covariates, {"slope_change": -3}, DEFAULT, 0.5),
        (
            "a slow rise of 40",
            with_covariates,
            {"intercept_change": 40, "over": 2500},
            DEFAULT,
            None,
        ),
        ("the curve turns about the best price", with_covariates, rotation, DEFAULT, 0.5),
        ("the same, with no covariate to move the price", plain, rotation, DEFAULT, 0.5),
        ("that again, with a half-life of 300", plain, rotation, discounted, None),
    ):
        scenario = override_scenario(market, shifts=[{"round": 2500} | shift])
        ours, baseline = _simulate_runs(scenario, [policy, stationary], 100)
        yield _build_ratio_row(
            f"Regret after a change halfway: {name}", ours, baseline, "never forgets", limit
        )


def _measure_misspecification() -> Iterator[Row]:
    for curve, published in BESBES_ZEEVI.items():
        (ours,) = _simulate_runs(
            markets.build_besbes_zeevi_scenario(curve), [DEFAULT], 500, "share_of_best"
        )
        work, minimum = f"Share of best revenue, Besbes-Zeevi {curve}", published - 0.02
        yield Row(
            work,
            _format_mean(ours),
            f"published {published}",
            "",
            f"{minimum:.2f}",
            ours.mean() >= minimum,
        )
    (ours,) = _simulate_runs("nambiar", [DEFAULT], 200, "profit") / (
        5000 * markets.compute_nambiar_linear_revenue()
    )
    yield Row(
        "Share of the best linear policy, Nambiar",
        _format_mean(ours),
        "",
        "",
        "0.90",
        ours.mean() >= 0.9,
    )
    wide_range, clipped = {"high": 100}, {"curve": "clipped-linear"}
    for name, tables in {
        "2% of sales recorded ten times over": {"demand": {"outliers": 0.02}},
        "range to 8 times zero demand, Poisson": {
            "price": wide_range,
            "demand": clipped | {"sales": "poisson", "noise": 0},
        },
        "the same, with normal noise where nothing sells": {"price": wide_range, "demand": clipped},
    }.items():
        ours, lints = _simulate_runs(
            override_scenario(FIXED_MARKETS[1], rounds=1000, **tables),
            [DEFAULT, "lints"],
            200,
            "share_of_best",
        )
        yield Row(
            f"Share of best revenue, {name}", _format_mean(ours), f"LinTS {_format_mean(lints)}"
        )


def _compute_relative_regret(market: Market, number: int, runs: int) -> FloatArray:
    runs = min(runs, 4_000_000 // market.scenario["rounds"])
    policies = [DEFAULT, UNKNOWN_HORIZON, *BASELINES]
    return (
        _simulate_runs(market.scenario, policies, runs, seed=SEED + number)
        / market.reference_regret
    )


def _simulate_runs(
    scenario: ScenarioDict | str,
    policies: Sequence[Any],
    runs: int,
    measure: str = "regret",
    seed: int = SEED,
) -> FloatArray:
    """Return the column `measure`, with shape (policy, run)."""
    table = simulate(scenario, policies, runs=runs, seed=seed).runs
    return np.asarray(table[measure]).reshape(len(policies), runs)


def _build_ratio_row(
    work: str, ours: FloatArray, baseline: FloatArray, baseline_name: str, limit: float | None
) -> Row:
    ratio = ours.mean() / baseline.mean()
    target, met = ("", None) if limit is None else (f"at most {limit:g}", ratio <= limit)
    return Row(
        work,
        _format_mean(ours),
        f"{baseline_name} {_format_mean(baseline)}",
        f"{ratio:.2f}",
        target,
        met,
    )


def _format_mean(values: FloatArray) -> str:
    style = ",.0f" if values.mean() > 100 else ".3f"
    return f"{values.mean():{style}} ± {values.std(ddof=1) / math.sqrt(len(values)):{style}}"
