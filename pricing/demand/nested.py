"""Nested demand for one period, vectorised over series.

    units_i = reference_units_i * A_i(p_i) * (sum_j share_j * A_j(p_j)) ** -nesting

The sum runs over the series of one nest: a group in a store. The attraction A_i is the demand
curve divided by its value at the reference price, and share_j is series j's share of the nest's
reference units. With exponential attractions this is the nested logit with a large outside
option. For `nesting` in [0, 1], a price rise never increases the total units of a nest.
"""

from typing import NamedTuple, Self

import numpy as np

from pricing.demand.curves import CONSTANT_ELASTICITY, EXPONENTIAL
from solvers.arrays import BoolArray, FloatArray, IntArray

MIN_ATTRACTION = 1e-9
MAX_LOG_ATTRACTION = 30.0


class Attraction(NamedTuple):
    """An attraction, with its first and second derivatives in the price."""

    value: FloatArray
    first_derivative: FloatArray
    second_derivative: FloatArray


class ProfitDerivatives(NamedTuple):
    """The gradient and Hessian of total profit in the prices. Every array has shape (series,).

    The Hessian is diagonal plus rank two in each nest. For series i and j of one nest it is
    `diagonal[i] * (i == j) + left[i] * right[j] + right[i] * left[j]`, and across nests it is 0.
    """

    gradient: FloatArray
    diagonal: FloatArray
    left: FloatArray
    right: FloatArray
    nest_index: IntArray

    def build_hessian(self, indices: IntArray | slice = slice(None)) -> FloatArray:
        """Return the dense Hessian of the series at `indices`."""
        nests = self.nest_index[indices]
        outer = np.outer(self.left[indices], self.right[indices]) * (nests[:, None] == nests)
        return np.asarray(np.diag(self.diagonal[indices]) + outer + outer.T)


class NestedDemand(NamedTuple):
    """Expected units as a function of all prices. Every array has shape (series,).

    Attributes:
        curve: A curve code of `pricing.demand.curves`.
        reference_prices: The prices at which every attraction is 1.
        reference_units: Expected units at the reference prices.
        slopes: The elasticity of each attraction at its reference price.
        nest_index: Each series' nest, from 0. Nests need not be contiguous.
        nesting: The fraction, from 0 to 1, of a small series' lost units that its nest keeps.
            It is 0 for a series that is alone in its nest, and equal within a nest.
    """

    curve: int
    reference_prices: FloatArray
    reference_units: FloatArray
    slopes: FloatArray
    nest_index: IntArray
    nesting: FloatArray

    def select(self, indices: IntArray | BoolArray | slice) -> Self:
        """Return the demand of a subset of series, which must consist of whole nests."""
        return self._replace(
            reference_prices=self.reference_prices[indices],
            reference_units=self.reference_units[indices],
            slopes=self.slopes[indices],
            nest_index=np.unique(self.nest_index[indices], return_inverse=True)[1],
            nesting=self.nesting[indices],
        )

    def sum_by_nest(self, values: FloatArray) -> FloatArray:
        """Return, for each series, the sum of `values` over its nest."""
        return np.asarray(np.bincount(self.nest_index, values)[self.nest_index], dtype=float)

    def compute_shares(self) -> FloatArray:
        """Return each series' share of its nest's reference units."""
        units = np.maximum(self.reference_units, 1e-300)
        return units / self.sum_by_nest(units)

    def compute_attraction(self, prices: FloatArray) -> Attraction:
        """Return each series' attraction at `prices`, and its derivatives."""
        ratio, rate = prices / self.reference_prices, self.slopes / self.reference_prices
        if self.curve == CONSTANT_ELASTICITY:
            value = np.exp(np.minimum(self.slopes * np.log(ratio), MAX_LOG_ATTRACTION))
            first = value * self.slopes / prices
            return Attraction(value, first, first * (self.slopes - 1) / prices)
        if self.curve == EXPONENTIAL:
            value = np.exp(np.minimum(self.slopes * (ratio - 1), MAX_LOG_ATTRACTION))
            return Attraction(value, value * rate, value * rate**2)
        value = np.maximum(1 + self.slopes * (ratio - 1), MIN_ATTRACTION)
        return Attraction(value, rate * (value > MIN_ATTRACTION), np.zeros_like(value))

    def predict_units(self, prices: FloatArray) -> FloatArray:
        """Return each series' expected units at `prices`."""
        attraction = self.compute_attraction(prices).value
        inclusive_value = self.sum_by_nest(self.compute_shares() * attraction)
        return np.asarray(self.reference_units * attraction * inclusive_value**-self.nesting)

    def compute_profits(self, prices: FloatArray, costs: FloatArray) -> FloatArray:
        """Return each series' expected profit at `prices`, given its unit `costs`."""
        return np.asarray((prices - costs) * self.predict_units(prices))

    def compute_own_elasticities(self) -> FloatArray:
        """Return the elasticity of units to the own price at the reference prices, others held."""
        return np.asarray(self.slopes * (1 - self.nesting * self.compute_shares()))

    def compute_profit_derivatives(
        self, prices: FloatArray, costs: FloatArray
    ) -> ProfitDerivatives:
        """Return the gradient and Hessian of total profit at `prices`. `costs` must be finite."""
        value, first, second = self.compute_attraction(prices)
        shares, margins = self.compute_shares(), prices - costs
        inclusive_value = self.sum_by_nest(shares * value)
        scale = self.reference_units * inclusive_value**-self.nesting
        nest_profit = self.sum_by_nest(scale * margins * value)
        direct_gradient = scale * (value + margins * first)
        weights = shares / inclusive_value
        index_gradient, diverted_profit = weights * first, self.nesting * nest_profit
        return ProfitDerivatives(
            gradient=direct_gradient - diverted_profit * index_gradient,
            diagonal=scale * (2 * first + margins * second) - diverted_profit * weights * second,
            left=index_gradient,
            right=diverted_profit * (1 + self.nesting) / 2 * index_gradient
            - self.nesting * direct_gradient,
            nest_index=self.nest_index,
        )


class NestedDemandPosterior(NamedTuple):
    """A posterior mean demand, and its uncertainty. Every array has shape (series,).

    Attributes:
        demand: The demand at the posterior mean.
        slope_variance: The posterior variance of `demand.slopes`.
        level_variance: The posterior variance of the log of `demand.reference_units`.
        noise_variance: The squared coefficient of variation of one period's units.
        observation_count: The number of periods in each series' history.
    """

    demand: NestedDemand
    slope_variance: FloatArray
    level_variance: FloatArray
    noise_variance: FloatArray
    observation_count: FloatArray
