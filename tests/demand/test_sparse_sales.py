"""Rare and 0/1 sales, interactions and categories, against batch maximum likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from pricing import Pricer
from tests.support.markets import SHOP_PRICES

CURVES = ["linear", "exponential", "constant-elasticity", "logit"]


def fit_glm(design, units, demand, exposure=1.0):
    """Return the Poisson or binomial maximum likelihood estimate and its standard errors."""

    def compute_loss(coefficients):
        predictor = design @ coefficients
        cumulant = np.logaddexp(0, predictor) if demand == "logit" else np.exp(predictor)
        mean = expit(predictor) if demand == "logit" else cumulant
        return (exposure * cumulant - units * predictor).sum(), (exposure * mean - units) @ design

    estimate = minimize(compute_loss, np.zeros(design.shape[1]), jac=True).x
    mean = expit(design @ estimate) if demand == "logit" else np.exp(design @ estimate)
    weights = exposure * (mean * (1 - mean) if demand == "logit" else mean)
    return estimate, np.sqrt(np.linalg.inv(design.T * weights @ design).diagonal())


@pytest.mark.parametrize("demand", CURVES)
@pytest.mark.parametrize("first_sale", [0, 300])
def test_sparse_fit_matches_the_sample_rate_with_no_shift(demand, first_sale):
    for seed in range(5):
        units = (np.random.default_rng(seed).random(30_000) < 0.02).astype(float)
        units[: first_sale + 1] = [0] * first_sale + [1]
        pricer = Pricer(**SHOP_PRICES, demand=demand)
        pricer.observe(20.0, units)
        value, low, high = pricer.predict(20.0)
        assert value == pytest.approx(units.mean(), rel=0.03)
        assert high - low == pytest.approx(2 * 1.96 * units.std() / np.sqrt(30_000), rel=0.1)
        assert pricer.estimates().shifts == 0


@pytest.mark.parametrize("demand", CURVES[1:])
def test_sparse_coefficients_match_maximum_likelihood(demand):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        prices, mobile = rng.uniform(14, 28, 30_000), rng.integers(0, 2, 30_000)
        feature = np.log(prices / 20) if demand == "constant-elasticity" else prices - 20
        predictor = -3.8 - 0.3 * mobile - 0.4 * feature / feature.std()
        units = (
            rng.binomial(1, expit(predictor))
            if demand == "logit"
            else rng.poisson(np.exp(predictor))
        )
        pricer = Pricer(**SHOP_PRICES, covariates=["mobile"], demand=demand)
        pricer.observe(prices, units, mobile[:, None])
        estimates = pricer.estimates()
        expected, errors = fit_glm(np.column_stack([prices**0, mobile, feature]), units, demand)
        for index, actual in ((1, estimates.effects["mobile"]), (2, estimates.slope)):
            assert actual.value == pytest.approx(expected[index], abs=0.8 * errors[index])
            assert actual.high - actual.low == pytest.approx(3.92 * errors[index], rel=0.15)


def test_interactions_match_logistic_regression_on_aggregated_visitors():
    rng = np.random.default_rng(0)
    prices, heat = rng.uniform(14, 28, 2000), rng.normal(20, 5, 2000)
    design = np.column_stack([prices**0, heat, heat * prices, prices])
    units = rng.binomial(500, expit(design @ [1.0, -0.05, 0.003, -0.2]))
    pricer = Pricer(**SHOP_PRICES, covariates=["heat"], interactions=["heat"], demand="logit")
    pricer.observe(prices, units, heat[:, None], exposure=500)
    fit, scale = pricer.estimates(), np.abs(design).max(axis=0)
    expected, errors = np.divide(fit_glm(design / scale, units, "logit", 500), scale)
    actual = np.array([fit.intercept, fit.effects["heat"], fit.interactions["heat"], fit.slope])
    assert (np.abs(actual[:, 0] - expected) < 0.3 * errors).all()
    np.testing.assert_allclose(actual[:, 2] - actual[:, 1], 3.92 * errors, rtol=0.1)
    row = np.array([1, 30, 30 * 15, 15])
    assert pricer.predict(15, [30]).value == pytest.approx(expit(row @ expected), rel=0.005)
    assert "slope x heat" in str(fit)


def test_each_category_gets_its_own_price_including_a_new_one(tmp_path):
    rng, slopes = np.random.default_rng(0), {"ios": -0.07, "android": -0.14, "tv": -0.2}
    pricer = Pricer(
        **SHOP_PRICES,
        covariates=["device"],
        interactions="device",
        demand="exponential",
        policy="greedy",
    )
    for devices in (["ios", "android"], list(slopes)):
        assert 12 <= pricer.choose({"device": "tv"}) <= 32
        table = pd.DataFrame(
            {"device": rng.choice(devices, 1500), "price": rng.uniform(13, 27, 1500)}
        )
        units = rng.poisson(100 * np.exp(table.device.map(slopes) * (table.price - 20)))
        pricer.observe(table.price, units, table)
        pricer.save(tmp_path / "state.json")
        pricer = Pricer.load(tmp_path / "state.json")
    for device, slope in slopes.items():
        assert pricer.choose([device]) == pytest.approx(10 - 1 / slope, rel=0.02)


@pytest.mark.parametrize("demand", CURVES)
def test_a_few_visitors_who_do_not_buy_barely_move_the_price(demand):
    pricer, prices = Pricer(**SHOP_PRICES, demand=demand, seed=0), []
    for _ in range(600):
        prices.append(pricer.choose())
        pricer.observe(prices[-1], 0)
    assert 17.5 < min(prices[:20]) <= max(prices[:20]) <= 20
    assert prices[-1] == 12


@pytest.mark.parametrize("demand", ["exponential", "logit"])
def test_sales_only_at_the_lowest_price_keep_the_slope_finite(demand):
    pricer = Pricer(**SHOP_PRICES, demand=demand)
    pricer.observe(np.tile([14.0, 20.0, 26.0], 150), np.arange(450) % 90 == 0)
    slope = pricer.estimates().slope
    assert -0.6 < slope.value < -0.1 < slope.high + 0.1


@pytest.mark.parametrize(
    "arguments", [(20, 2), (20.0, 501, 500), ([20, 21], [0, 3]), ([20, 21], [5, 3], [5, 2])]
)
def test_more_purchases_than_visitors_is_rejected(arguments):
    pricer = Pricer(**SHOP_PRICES, demand="logit")
    before = pricer.to_state()
    with pytest.raises(ValueError, match="exceeds exposure"):
        pricer.observe(*arguments[:2], exposure=arguments[2] if len(arguments) > 2 else 1)
    assert pricer.to_state() == before
