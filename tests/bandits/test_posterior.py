"""Recursive updates against batch least squares, on long and ill-conditioned inputs."""

import math

import numpy as np
import pytest

from pricing import Bandit, ContextualBandit, Pricer, price_features


def test_a_million_updates_equal_a_batch_solve_with_collinear_and_constant_features():
    rng = np.random.default_rng(6)
    independent = rng.normal(size=(1_000_000, 2))
    features = np.column_stack(
        [independent, independent[:, 0], independent @ [2, -3], np.full(len(independent), 9999.99)]
    )
    rewards = features @ [1, -2, 0.5, 0.1, 0.003] + rng.normal(size=len(independent))
    linear, contextual = Bandit(5), ContextualBandit(1, 5)
    for action, reward in zip(features, rewards.tolist(), strict=True):
        linear.observe(action, reward)
        contextual.observe(0, reward, action)
    triangle = np.linalg.qr(np.vstack([np.column_stack([features, rewards]), np.eye(5, 6)]), "r")
    root = np.linalg.inv(triangle[:5, :5])
    for mean, covariance in (
        (linear.mean, linear.covariance),
        (contextual.mean[0], contextual.covariance[0]),
    ):
        assert mean == pytest.approx(root @ triangle[:5, 5], rel=1e-6)
        assert covariance == pytest.approx(root @ root.T, rel=1e-6, abs=1e-15)
        assert np.linalg.eigvalsh(covariance).min() > 0


def test_a_pricer_equals_least_squares_after_a_million_sales():
    rng, row_count = np.random.default_rng(0), 1_000_000
    prices, independent = rng.uniform(2, 12, row_count), rng.normal([20, 0], [5, 1], (row_count, 2))
    covariates = np.column_stack(
        [independent, independent[:, 0], independent @ [2, -3], np.full(row_count, 2026.0)]
    )
    # Bounded noise, so that no sale is treated as an outlier and all have the same weight.
    units = 200 - 8 * prices + independent @ [3, -6] + rng.uniform(-10, 10, row_count)
    pricer = Pricer(2, 12, 5, policy="lints", half_life=math.inf)
    pricer.observe(prices, units, covariates)

    design = np.column_stack([np.ones(row_count), prices, independent])
    fit, (squares,), *_ = np.linalg.lstsq(design, units)
    covariance = squares / row_count * np.linalg.inv(design.T @ design)
    estimates = pricer.estimates()
    assert estimates.slope.value == pytest.approx(fit[1], rel=1e-6)
    # The noise level is revised only when it has moved by 2%.
    assert estimates.noise == pytest.approx(math.sqrt(squares / row_count), rel=0.02)
    for row in range(5):
        mean, low, high = pricer.predict(prices[row], covariates[row])
        deviation = math.sqrt(design[row] @ covariance @ design[row])
        assert mean == pytest.approx(design[row] @ fit, abs=0.05 * deviation)
        assert high - low == pytest.approx(2 * 1.96 * deviation, rel=0.02)


def test_pricer_is_stable_at_one_high_price_with_a_duplicated_covariate():
    rng, pricer = np.random.default_rng(1), Pricer(5000, 15_000, 2, policy="lints", seed=0)
    for temperature, noise in rng.normal(size=(20_000, 2)):
        pricer.observe(9999.99, 50 + 4 * temperature + noise, [temperature, temperature])
    estimates = pricer.estimates()
    for estimate in (estimates.intercept, estimates.slope, *estimates.effects.values()):
        assert -math.inf < estimate.low < estimate.value < estimate.high < math.inf
    assert [effect.value for effect in estimates.effects.values()] == pytest.approx([2, 2], 0.01)
    assert pricer.predict(9999.99, [1, 1]).value == pytest.approx(54, abs=0.05)
    # One price does not identify the slope, so its interval must contain the prior mean.
    assert estimates.elasticity.low < -1 < estimates.elasticity.high
    assert 5000 <= pricer.choose([0, 0]) <= 15_000


def test_unscaled_regression_stays_positive_definite_with_collinear_features():
    rng, bandit = np.random.default_rng(2), Bandit(4)
    temperature = rng.normal(size=20_000)
    features = np.array([price_features(9999.99, [value, value]) for value in temperature])
    revenues = 9999.99 * (50 + 4 * temperature + rng.normal(size=len(temperature)))
    for action, revenue in zip(features, revenues, strict=True):
        bandit.observe(action, revenue)
    line = np.polyval(np.polyfit(temperature, revenues, 1), temperature)
    assert features @ bandit.mean == pytest.approx(line, rel=1e-8)
    # The variances span 20 orders of magnitude, more than an eigenvalue routine can resolve. The
    # two unobserved directions keep the prior variance, and the others are near zero.
    assert np.linalg.eigvalsh(bandit.covariance) == pytest.approx([0, 0, 1, 1], abs=1e-9)
    assert (bandit._posterior.factor.diagonal() > 0).all()
