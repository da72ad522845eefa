"""Published figures beside those of the shipped scenarios, as means with their standard errors.

A figure is met if the two differ by no more than three standard errors plus its rounding. Where
it is the mean of a few runs, its own standard error counts too.
"""

import math
from collections.abc import Iterator

import pandas as pd

from benchmarks.measure import Row
from pricing import simulate

BESBES_ZEEVI = {
    "linear": (0.87, 0.93, 0.95),
    "exponential": (0.93, 0.96, 0.96),
    "logit": (0.87, 0.93, 0.95),
}
REFERENCE_REGRETS = {
    "sieving-rates": {"rate 0 (greedy)": 494, "rate 0.5": 590, "rate 1 (oful)": 1225},
    "inflation": {"lints": 627, "by the radius": 2816},
}


def simulate_runs(name: str, *policies: object, **settings: int) -> dict[str, pd.DataFrame]:
    runs = simulate(name, policies or None, **settings).runs
    return {label: table.reset_index() for label, table in runs.groupby("policy")}


def format_mean(values: pd.Series, format_spec: str) -> str:
    return f"{values.mean():{format_spec}} ± {values.sem():{format_spec}}"


def compare_with_published(
    description: str,
    values: pd.Series,
    published: float,
    format_spec: str = ",.0f",
    rounding: float = 0.0,
    runs: float = math.inf,
) -> Row:
    """Compare the mean of `values` with a published mean of `runs` runs."""
    difference, error = (
        values.mean() - published,
        values.std() * math.sqrt(1 / len(values) + 1 / runs),
    )
    met = bool(abs(difference) <= 3 * error + rounding)
    return Row(
        description,
        format_mean(values, format_spec),
        f"{published:{format_spec}}",
        f"{difference:+z{format_spec}}",
        "agree",
        met,
    )


def measure_contextual() -> Iterator[Row]:
    regret = simulate_runs("contextual-arms", "lints")["lints"].regret
    row = compare_with_published("Contextual arms, LinTS: regret", regret, 742.5, rounding=32.5)
    yield row._replace(baseline="three libraries 710 to 775", result="")
    for name, figures in REFERENCE_REGRETS.items():
        runs = simulate_runs(name)
        for label, figure in figures.items():
            yield compare_with_published(
                f"`{name}`, {label}: regret", runs[label].regret, figure, runs=3
            )


def measure_lints_failures() -> Iterator[Row]:
    runs, description = simulate_runs("wrong-prior"), "Wrong prior mean"
    lints = runs["lints"]
    yield compare_with_published(
        f"{description}, LinTS: runs stuck", lints.stuck, 0.38, ".1%", 0.005
    )
    yield compare_with_published(
        f"{description}, LinTS: late regret", lints.late_regret, 12.6, ".1f", 0.05
    )
    stuck = lints.late_regret[lints.stuck == 1]
    yield compare_with_published(
        f"{description}, LinTS: late regret when stuck", stuck, 31.6, ".2f", 0.05
    )
    for label, claim in (("lints, inflated", "levels off"), ("oful", "loses nothing")):
        yield Row(
            f"{description}, {label}: late regret",
            format_mean(runs[label].late_regret, ".3f"),
            claim,
        )
    for name in ("wrong-noise", "noiseless", "adversary"):
        late = simulate_runs(name, "lints")["lints"].late_regret
        yield Row(f"`{name}`, LinTS: late regret", format_mean(late, ".2f"), "never falls to 0")


def measure_ab_test() -> Iterator[Row]:
    runs = simulate_runs("ab-test")
    bandit, split = runs["thompson"], runs["even split"]
    data, saved = 1 - bandit.test_rounds / split.test_rounds, split.test_regret - bandit.test_regret
    yield compare_with_published("A/B test: less data", data, 0.785, ".1%", runs=500)
    yield compare_with_published("A/B test: conversions saved", saved, 97.5, ".1f", runs=500)


def measure_besbes_zeevi() -> Iterator[Row]:
    policy = {"name": "besbes-zeevi", "demand": "linear", "label": "theirs"}
    for curve, shares in BESBES_ZEEVI.items():
        for rounds, share in zip((100, 500, 1000), shares, strict=True):
            runs = simulate_runs(f"besbes-zeevi-{curve}", policy, rounds=rounds)["theirs"]
            description = f"Besbes and Zeevi, {curve}, {rounds:,} rounds: share of best"
            yield compare_with_published(description, runs.share_of_best, share, ".3f", 0.005)


def measure_keskin_zeevi() -> Iterator[Row]:
    runs = simulate_runs("keskin-zeevi", "greedy", "cils")
    for label, figure in (("greedy", 250), ("cils", 45)):
        yield compare_with_published(
            f"Keskin and Zeevi, {label}: regret", runs[label].regret, figure
        )


def measure_rows() -> Iterator[Row]:
    yield from measure_contextual()
    yield from measure_lints_failures()
    yield from measure_ab_test()
    yield from measure_besbes_zeevi()
    yield from measure_keskin_zeevi()
