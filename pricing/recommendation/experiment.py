"""Randomised price tests, sized by their expected value of information within a budget.

Near the optimum, an offset d in log price costs `curvature * d ** 2 / 2` once, and an error e in
the slope costs `(profit * e) ** 2 / (2 * curvature)` in every later period. Tests buy precision
until the two are equal at the margin. A Lagrange multiplier on their cost enforces the budget.
"""

from typing import NamedTuple

import numpy as np

from pricing.demand.nested import NestedDemandPosterior
from pricing.estimation.elasticity import compute_shared_variance
from pricing.estimation.fitting import DemandFit
from pricing.estimation.instrument import compute_next_signs
from pricing.numerics.segments import Segments, fill_nan
from solvers.arrays import BoolArray, FloatArray, IntArray

DEFAULT_TEST_BUDGET = 0.005
# A change from one extreme to the other stays within the default step.
MIN_TEST_SIZE, MAX_TEST_SIZE = 0.015, 0.04
# The periods over which a test must repay its cost, and over which tests are spread.
PAYBACK_PERIODS, TESTING_PERIODS = 26.0, 10.0
MIN_CURVATURE_TO_REVENUE = 0.3
# About this many series without a cost are always tested. From those tests a later fit recognises
# recommended prices, from which a margin must not be taken again.
MARKER_SERIES = 30
COST_MULTIPLIERS = np.geomspace(1, 1e6, 41)


class PriceTestCandidates(NamedTuple):
    """The economics of testing each price variable, a set of series that share one price.

    Attributes:
        variable_index: Each series' variable.
        signs: The sign of each variable's test.
        curvature: Minus the second derivative of profit in the log price.
        information: The precision that a test adds to a slope, per unit of squared offset.
        loss_per_variance: The profit lost over the payback periods, per unit of slope variance.
        own_variance: The variance of the variable's slope that no other shares.
        shared_variance: The variance that the catalogue shares.
        series_count: The number of series that share it.
        min_size: The size below which a test is not reduced, budget permitting.
        profit: The expected profit of all series, tested or not.
    """

    variable_index: IntArray
    signs: FloatArray
    curvature: FloatArray
    information: FloatArray
    loss_per_variance: FloatArray
    own_variance: FloatArray
    shared_variance: float
    series_count: int
    min_size: FloatArray
    profit: float

    def compute_sizes(self, multiplier: float) -> FloatArray:
        """Return the best size of each test when its cost counts `multiplier` times."""
        target = np.sqrt(
            2 * self.loss_per_variance * self.information / (multiplier * self.curvature)
        )
        count = max(self.series_count, 1)
        precision = np.maximum(target - 1 / self.own_variance, 0)
        precision += np.maximum(target * np.sqrt(count) - 1 / self.shared_variance, 0) / count
        sizes = np.sqrt(precision / (self.information * TESTING_PERIODS))
        return np.asarray(np.clip(sizes * (sizes >= MIN_TEST_SIZE), self.min_size, MAX_TEST_SIZE))

    def summarize_costs(self) -> FloatArray:
        """Return the tests' cost at each of `COST_MULTIPLIERS`, and then `profit`.

        The result is additive across partitions.
        """
        costs = [
            self.curvature @ self.compute_sizes(factor) ** 2 / 2 for factor in COST_MULTIPLIERS
        ]
        return np.array([*costs, self.profit])

    def select_tests(self, summary: FloatArray, budget: float) -> tuple[FloatArray, FloatArray]:
        """Return the result of `design_price_tests`, given the catalogue's `summarize_costs`."""
        costs, limit = summary[:-1], budget * max(summary[-1], 0)
        index = max(int(np.count_nonzero(costs > limit)) - 1, 0)
        sizes = self.compute_sizes(COST_MULTIPLIERS[index])
        sizes *= min(np.sqrt(limit / (costs[index] + 1e-300)), 1)
        sizes[sizes < MIN_TEST_SIZE / 3] = 0
        added = self.information * sizes**2
        reduction = self.own_variance - 1 / (1 / self.own_variance + added)
        reduction += self.series_count * (
            self.shared_variance - 1 / (1 / self.shared_variance + added)
        )
        values = np.maximum(self.loss_per_variance * reduction - self.curvature * sizes**2 / 2, 0)
        values /= np.maximum(np.bincount(self.variable_index), 1)
        return (self.signs * sizes)[self.variable_index], values[self.variable_index]


def design_price_tests(
    fit: DemandFit,
    posterior: NestedDemandPosterior,
    prices: FloatArray,
    costs: FloatArray,
    *,
    testable: BoolArray,
    budget: float = DEFAULT_TEST_BUDGET,
    variable_index: IntArray | None = None,
    same_price: bool = False,
) -> tuple[FloatArray, FloatArray]:
    """Return each series' signed relative test offset, and the expected net value of its test.

    Args:
        fit: The fit, whose seed fixes the signs.
        posterior: The demand in the coming period.
        prices: The prices that would be charged without tests.
        costs: The unit costs of the objective. NaN counts as 0.
        testable: The series whose price a test may change.
        budget: The most that tests may be expected to cost, as a share of the objective.
        variable_index: Equal for series that must share one price. By default none do.
        same_price: Whether each product has one price in all stores.
    """
    candidates = evaluate_price_tests(
        fit, posterior, prices, costs, testable, variable_index, same_price
    )
    return candidates.select_tests(candidates.summarize_costs(), budget)


def evaluate_price_tests(
    fit: DemandFit,
    posterior: NestedDemandPosterior,
    prices: FloatArray,
    costs: FloatArray,
    testable: BoolArray,
    variable_index: IntArray | None,
    same_price: bool,
) -> PriceTestCandidates:
    """Return the candidates of one partition. The arguments are those of `design_price_tests`."""
    if variable_index is None:
        variable_index = np.arange(len(prices))
    variables = Segments(variable_index, int(variable_index.max()) + 1)
    demand, history, hashes = posterior.demand, fit.history, fit.design.sign_hashes[int(same_price)]
    units = demand.predict_units(prices)
    profits = fill_nan((prices - costs) * units, 0)
    hessian = demand.compute_profit_derivatives(prices, fill_nan(costs, 0))
    curvatures = -(prices**2) * (hessian.diagonal + 2 * hessian.left * hessian.right)
    curvature = variables.sum(np.maximum(curvatures, MIN_CURVATURE_TO_REVENUE * prices * units))
    curvature += 1e-300
    shared_variance = compute_shared_variance(fit.model)
    own_variances = np.maximum(posterior.slope_variance - shared_variance, 1e-6)
    is_testable = variables.sum(testable) > 0
    series_count = fit.model.parameters.series_count
    is_marker = testable & np.isnan(history.catalogue.cost) & (costs > 0)
    is_marker &= hashes / 2.0**64 * series_count < MARKER_SERIES
    loss_per_variance = (
        PAYBACK_PERIODS * variables.sum(np.maximum(profits, 0)) ** 2 / (2 * curvature)
    )
    return PriceTestCandidates(
        variable_index=variable_index,
        signs=fill_nan(variables.max(compute_next_signs(history, hashes)), 0),
        curvature=curvature,
        information=variables.sum(1 / posterior.noise_variance) + 1e-300,
        loss_per_variance=loss_per_variance * is_testable,
        own_variance=fill_nan(variables.mean(own_variances), 1),
        shared_variance=shared_variance,
        series_count=series_count,
        min_size=np.where(variables.sum(is_marker) > 0, MIN_TEST_SIZE, 0.0),
        profit=float(np.maximum(profits, 0).sum()),
    )
