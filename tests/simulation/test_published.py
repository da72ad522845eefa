"""Shipped scenarios against published figures, within three standard errors and their rounding."""

import numpy as np
import pytest

from pricing import BesbesZeevi, Pricer, simulate


def is_consistent(values, published, tolerance=0.0):
    return abs(values.mean() - published) <= tolerance + 3 * values.sem()


def test_contextual_lints_regret_matches_other_libraries():
    assert is_consistent(
        simulate("contextual-arms", ["lints"], runs=20).runs.regret, 742.5, tolerance=32.5
    )


def test_lints_with_the_wrong_prior_mean_is_stuck_in_38_percent_of_runs():
    runs = simulate("wrong-prior", ["lints"], rounds=300, runs=600, jobs=1).runs
    assert is_consistent(runs.stuck, 0.38)
    assert is_consistent(runs.late_regret, 12.1)
    assert is_consistent(runs.late_regret[runs.stuck == 1], 31.6)


@pytest.mark.parametrize(("name", "rounds"), [("wrong-noise", 2000), ("noiseless", 120_000)])
def test_lints_with_misspecified_noise_is_stuck_in_half_of_runs(name, rounds):
    runs = simulate(name, ["lints"], rounds=rounds, runs=40, jobs=1).runs
    assert is_consistent(runs.stuck, 0.5)
    # The arm's reward is N(0, 2), whose positive part has this mean.
    assert is_consistent(runs.late_regret, 1 / np.sqrt(np.pi))


@pytest.mark.parametrize(
    ("curve", "shares"),
    [("linear", (0.87, 0.95)), ("exponential", (0.93, 0.96)), ("logit", (0.87, 0.95))],
)
def test_besbes_zeevi_matches_the_published_table(curve, shares):
    policy = {"name": "besbes-zeevi", "demand": "linear"}
    for rounds, share in zip((100, 1000), shares, strict=True):
        results = simulate(f"besbes-zeevi-{curve}", [policy], rounds=rounds, runs=200, jobs=1)
        assert is_consistent(results.runs.share_of_best, share, tolerance=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_besbes_zeevi_matches_the_published_algorithm(seed):
    rng, pricer = np.random.default_rng(seed), Pricer(0, 5, policy=BesbesZeevi(), start=1)
    prices, sales, base = [], [], 1.0
    for period in range(1, 121):
        step = 0.0 if period % 2 else 0.5 * period**-0.25
        prices.append(pricer.choose())
        assert prices[-1] == pytest.approx(base + step if base + step <= 5 else base - step, 1e-4)
        sales.append(max(0.9 - 0.6 * prices[-1], 0) + 0.25 * rng.normal())
        pricer.observe(prices[-1], sales[-1])
        if step:
            slope, intercept = np.polyfit(prices, sales, 1)
            base = np.clip(-intercept / (2 * slope), 0, 5)
