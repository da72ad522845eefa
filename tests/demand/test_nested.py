"""Nested demand, against finite differences and its defining properties."""

import numpy as np
import pytest

from pricing.demand.curves import CONSTANT_ELASTICITY, EXPONENTIAL, LINEAR
from pricing.demand.nested import NestedDemand

NEST_INDEX = np.array([0, 1, 0, 1, 1, 2])
pytestmark = pytest.mark.parametrize("curve", [LINEAR, EXPONENTIAL, CONSTANT_ELASTICITY])


def build_demand(curve):
    rng = np.random.default_rng(1)
    prices, units, slopes = rng.uniform([2, 10, -3], [6, 90, -1.5], (6, 3)).T
    nesting = np.array([0.4, 1.0, 0.0])[NEST_INDEX]
    demand = NestedDemand(curve, prices, units, slopes, NEST_INDEX, nesting)
    return demand, prices * rng.uniform(0.9, 1.1, 6)


def differentiate(function, point):
    steps = 1e-5 * np.eye(len(point))
    return np.array([(function(point + step) - function(point - step)) / 2e-5 for step in steps])


def test_profit_derivatives_match_finite_differences(curve):
    demand, prices = build_demand(curve)
    costs = 0.6 * demand.reference_prices
    derivatives = demand.compute_profit_derivatives(prices, costs)
    gradient = differentiate(lambda p: demand.compute_profits(p, costs).sum(), prices)
    hessian = differentiate(lambda p: demand.compute_profit_derivatives(p, costs).gradient, prices)
    assert derivatives.gradient == pytest.approx(gradient, abs=1e-5)
    assert derivatives.build_hessian() == pytest.approx(hessian, abs=1e-5)


def test_own_elasticities_match_finite_differences(curve):
    demand, _ = build_demand(curve)
    log_prices = np.log(demand.reference_prices)
    jacobian = differentiate(lambda x: np.log(demand.predict_units(np.exp(x))), log_prices)
    assert demand.compute_own_elasticities() == pytest.approx(np.diag(jacobian))


def test_price_rise_never_increases_total_units(curve):
    demand, prices = build_demand(curve)
    assert (differentiate(lambda p: demand.predict_units(p).sum(), prices) < 1e-6).all()


def test_selected_nests_keep_their_demand(curve):
    demand, prices = build_demand(curve)
    mask = NEST_INDEX > 0
    expected = demand.predict_units(prices)[mask]
    assert demand.select(mask).predict_units(prices[mask]) == pytest.approx(expected)
