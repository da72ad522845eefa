"""The regret of the default policy for several products, with its standard error."""

import math
import tomllib
from collections.abc import Iterator

from benchmarks.measure import Row
from pricing import simulate
from pricing.simulation.shipped import get_shipped_path
from tests.support.rule_audit import find_violations

SEED = 31415
KESKIN_ZEEVI_TARGET = 45.0
# Regret like the square root of the rounds has the power 0.5, and a policy that stops learning 1.
MAX_EXPONENT = 0.65


def measure_rows() -> Iterator[Row]:
    yield _measure_keskin_zeevi()
    yield _measure_regret_growth("keskin-zeevi", 1000, 30)
    yield _measure_regret_growth("good-better-best", 500, 8)
    yield _measure_regret_growth("substitutes", 1000, 4)


def _measure_keskin_zeevi() -> Row:
    ours, baseline = (
        simulate("keskin-zeevi", [policy], runs=runs, seed=SEED, jobs=1).compute_means()[policy]
        for policy, runs in (("look-ahead", 100), ("cils", 20))
    )
    return Row(
        "Regret of the default on Keskin and Zeevi's two products, 100 runs",
        f"{ours['regret']:.1f} ± {ours['regret_se']:.1f}",
        f"their policy, 20 runs {baseline['regret']:.1f} ± {baseline['regret_se']:.1f}",
        f"worst decile {ours['worst_decile_regret']:.0f}",
        f"at most {KESKIN_ZEEVI_TARGET:g}",
        ours["regret"] <= KESKIN_ZEEVI_TARGET,
    )


def _measure_regret_growth(name: str, rounds: int, runs: int) -> Row:
    """Estimate the exponent of regret in the horizon, and audit each first run's trace."""
    scenario = tomllib.loads(get_shipped_path(name).read_text(encoding="utf-8"))
    names = [product["name"] for product in scenario["products"]]
    cost = [product.get("cost", 0) for product in scenario["products"]]
    regrets, violation_count = [], 0
    for horizon in (rounds, 10 * rounds):
        results = simulate(name, ["look-ahead"], rounds=horizon, runs=runs, seed=SEED, jobs=1)
        prices = results.trace["price"].to_numpy().reshape(-1, len(names))
        violation_count += find_violations(scenario.get("rules", {}), names, prices, cost).sum()
        regrets.append((results.regret[0, -1], results.regret_se[0, -1]))
    exponent = math.log10(regrets[1][0] / regrets[0][0])
    return Row(
        f"Regret on {name}, {rounds:,} and {10 * rounds:,} rounds",
        ", then ".join(f"{mean:,.0f} ± {error:,.0f}" for mean, error in regrets),
        f"{violation_count} rounds break a rule",
        f"rounds^{exponent:.2f}",
        f"power under {MAX_EXPONENT}, no breach",
        bool(exponent < MAX_EXPONENT and not violation_count),
    )
