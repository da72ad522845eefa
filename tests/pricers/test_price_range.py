"""The maximizers of a price range, compared with brute force on a grid."""

import numpy as np
import pytest
from scipy.special import expit

from pricing import OFUL, Greedy, SievedGreedy
from pricing.demand.curves import (
    CONSTANT_ELASTICITY,
    CURVES,
    LINEAR,
    LOGIT,
    DemandCurve,
    DemandPosterior,
)
from pricing.pricers.single.price_range import NO_GRID, build_price_range

NORMALS = np.zeros(2)


def sample_problems(curve, count, is_discrete=False):
    """Yield posteriors from nearly certain to diffuse, with slopes of either sign."""
    rng = np.random.default_rng([curve, is_discrete])
    for _ in range(count):
        low = rng.uniform(0.5, 5)
        high = low * rng.uniform(1.1, 8)
        cost = rng.choice([0, rng.uniform(0, high)])
        pivot = rng.uniform(0.5 * low, 1.2 * high)
        if curve == LINEAR:
            level, slope = rng.uniform(-10, 100), rng.uniform(-100, 30) / pivot
            stds = 30, 30 / pivot
        else:
            unit = 1 if curve == CONSTANT_ELASTICITY else 1 / high
            pivot = np.log(pivot) if curve == CONSTANT_ELASTICITY else pivot
            level, slope, stds = rng.normal(), rng.uniform(-5, 1) * unit, (0.5, unit)
        variances = (np.array(stds) * 10 ** rng.uniform(-3, 0.3, 2)) ** 2
        posterior = DemandPosterior(
            DemandCurve(curve, pivot, level, slope), *variances, 1.0, 10.0, -1.0
        )
        price_grid = np.sort(rng.uniform(low, high, rng.integers(1, 30)))
        prices = build_price_range(low, high, cost, price_grid if is_discrete else NO_GRID)
        grid = (
            price_grid[price_grid >= prices.low]
            if is_discrete
            else np.linspace(prices.low, high, 20_001)
        )
        yield prices, posterior, rng.uniform(0.2, 6), grid


def compute_profit_bound(posterior, cost, radius, price):
    mean_curve = posterior.mean_curve
    offset = (
        np.log(price) if mean_curve.curve == CONSTANT_ELASTICITY else price
    ) - mean_curve.pivot
    std = np.sqrt(posterior.level_variance + posterior.slope_variance * offset**2)
    response = mean_curve.level + mean_curve.slope * offset + radius * np.sign(price - cost) * std
    if mean_curve.curve == LOGIT:
        return (price - cost) * expit(response)
    return (price - cost) * (response if mean_curve.curve == LINEAR else np.exp(response))


parametrize_curves = pytest.mark.parametrize(
    ("curve", "is_discrete"),
    [(curve, flag) for curve in range(len(CURVES)) for flag in (False, True)],
)


@parametrize_curves
def test_greedy_and_oful_beat_every_price_on_the_grid(curve, is_discrete):
    for prices, posterior, radius, grid in sample_problems(curve, 400, is_discrete):
        for policy, policy_radius in ((Greedy(), 0), (OFUL(radius), radius)):
            price = policy.choose(prices, posterior, NORMALS)
            values = compute_profit_bound(posterior, prices.cost, policy_radius, grid)
            assert price in grid if is_discrete else prices.low <= price <= prices.high
            assert compute_profit_bound(
                posterior, prices.cost, policy_radius, price
            ) >= values.max() - 1e-9 * np.ptp(values)


@parametrize_curves
def test_sieved_greedy_beats_every_price_on_the_grid_that_passes(curve, is_discrete):
    rates = np.random.default_rng(1).uniform(0, 1, 400)
    for rate, (prices, posterior, radius, grid) in zip(
        rates, sample_problems(curve, len(rates), is_discrete), strict=True
    ):
        lower, mean, upper = (
            compute_profit_bound(posterior, prices.cost, r, grid) for r in (-radius, 0, radius)
        )
        level = lower.max() + rate * (upper.max() - lower.max())
        tolerance = 1e-6 * max(np.abs(upper).max(), np.abs(lower).max())
        price = SievedGreedy(rate, radius).choose(prices, posterior, NORMALS)
        assert price in grid if is_discrete else prices.low <= price <= prices.high
        assert compute_profit_bound(posterior, prices.cost, radius, price) >= level - tolerance
        feasible_profits = mean[upper >= level + tolerance]
        assert (
            compute_profit_bound(posterior, prices.cost, 0, price)
            >= feasible_profits.max(initial=-np.inf) - tolerance
        )


@parametrize_curves
def test_sieve_rates_0_and_1_equal_greedy_and_oful(curve, is_discrete):
    for prices, posterior, radius, _ in sample_problems(curve, 50, is_discrete):
        for rate, equivalent in ((0, Greedy()), (1, OFUL(radius))):
            expected = equivalent.choose(prices, posterior, NORMALS)
            assert SievedGreedy(rate, radius).choose(prices, posterior, NORMALS) == expected
            nearly = SievedGreedy(abs(rate - 1e-13), radius).choose(prices, posterior, NORMALS)
            assert nearly == pytest.approx(expected, rel=1e-3)
