"""Objectives and targets on nested demand, for the continuous solve and for the local search."""

import math
from typing import NamedTuple

import numpy as np

from pricing.demand.curves import CONSTANT_ELASTICITY, EXPONENTIAL
from pricing.demand.nested import MAX_LOG_ATTRACTION, MIN_ATTRACTION, NestedDemand
from solvers.arrays import FloatArray, IntArray
from solvers.jit import jit_inline, jit_kernel, jit_methods

# An objective is an array of shape (4, series) with these rows. Its term for one series is
# (PER_REVENUE * price + PER_UNIT) * units + PER_PRICE * price + CONSTANT.
PER_REVENUE, PER_UNIT, PER_PRICE, CONSTANT = range(4)
QUADRATURE_NODES = 8


def build_profit_objective(costs: FloatArray) -> FloatArray:
    """Return total profit as an objective. A series with a NaN cost does not count."""
    zeros = np.zeros(len(costs))
    return np.array([~np.isnan(costs), -np.nan_to_num(costs), zeros, zeros])


def evaluate_terms(objective: FloatArray, prices: FloatArray, units: FloatArray) -> FloatArray:
    """Return each series' term. `objective` may have leading axes."""
    per_revenue, per_unit, per_price, constant = np.moveaxis(objective, -2, 0)
    return np.asarray((per_revenue * prices + per_unit) * units + per_price * prices + constant)


class Derivatives(NamedTuple):
    """For each series: the gradient, its part through substitutes, and the Hessian's diagonal."""

    gradient: FloatArray
    substitution: FloatArray
    curvature: FloatArray


def compute_derivatives(
    demand: NestedDemand, objective: FloatArray, prices: FloatArray, units: FloatArray
) -> Derivatives:
    """Return the derivatives of `objective` at `prices`, where demand is `units`."""
    margins = objective[PER_REVENUE] * prices + objective[PER_UNIT]
    profit = demand.compute_profit_derivatives(prices, prices - margins)
    # `profit` assumes that each margin rises one for one with its price.
    excess = (objective[PER_REVENUE] - 1) * units
    terms = margins * units
    return Derivatives(
        gradient=profit.gradient + excess + objective[PER_PRICE],
        substitution=-demand.nesting * profit.left * (demand.sum_by_nest(terms) - terms),
        curvature=profit.diagonal
        + 2 * profit.left * profit.right
        + 2 * excess * (demand.slopes / prices - demand.nesting * profit.left),
    )


class Gains(NamedTuple):
    """Each price change's share of the total gain, and the part that falls on its substitutes."""

    total: FloatArray
    substitution: FloatArray


def attribute_gains(
    demand: NestedDemand, objective: FloatArray, current: FloatArray, prices: FloatArray
) -> Gains:
    """Split the gain in `objective` among the changed prices, by their Aumann-Shapley values.

    Those are the integrals of the gradient along the straight path, so they add up to the gain.
    """
    nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODES)
    change, integrals = prices - current, np.zeros((2, len(prices)))
    for node, weight in zip(nodes, weights, strict=True):
        point = current + (node + 1) / 2 * change
        derivatives = compute_derivatives(demand, objective, point, demand.predict_units(point))
        integrals += weight / 2 * change * np.array(derivatives[:2])
    return Gains(*integrals)


@jit_methods
class IncrementalObjective(NamedTuple):
    """The `Objective` of the local search: a move costs one update for each series that it moves.

    Layer 0 of `layers` is the objective. Each further layer holds constraints on disjoint nests.

    Attributes:
        member_starts, members: The series of each variable, in compressed form.
        reach_lower, reach_upper: The bounds to which a series clips its variable's price.
        layers: Objectives, of shape (layers, 4, series).
        constraint_index: The constraint of each nest in each layer, of shape (layers, nests).
        nest_sums: Each layer's terms in units, summed by nest, before the nest's `nest_factors`.
        slacks: Each constraint's value, which must not be negative.
        violation: The number of negative slacks, and their total size.
    """

    demand: NestedDemand
    shares: FloatArray
    member_starts: IntArray
    members: IntArray
    reach_lower: FloatArray
    reach_upper: FloatArray
    layers: FloatArray
    constraint_index: IntArray
    scales: FloatArray
    point: FloatArray
    prices: FloatArray
    attractions: FloatArray
    inclusive_values: FloatArray
    nest_factors: FloatArray
    nest_sums: FloatArray
    slacks: FloatArray
    violation: FloatArray

    def evaluate_move(self, variable: int, price: float) -> tuple[float, float]:
        """Return the gain from changing one price, and the total violation after it."""
        previous = self.point[variable]
        gain, violation = _move_variable(self, variable, price), self.get_violation()
        _move_variable(self, variable, previous)
        return gain, violation

    def commit_move(self, variable: int, price: float) -> float:
        """Change one price, and return the gain."""
        return _move_variable(self, variable, price)

    def get_violation(self) -> float:
        """Return the total size of the negative slacks."""
        return float(self.violation[1]) if self.violation[0] else 0.0

    def get_scale(self, variable: int) -> float:
        """Return the revenue that depends on one price."""
        return float(self.scales[variable])


@jit_kernel
def _move_variable(state: IncrementalObjective, variable: int, value: float) -> float:
    gain, demand = 0.0, state.demand
    state.point[variable] = value
    for member in range(state.member_starts[variable], state.member_starts[variable + 1]):
        i = state.members[member]
        price = min(max(value, state.reach_lower[i]), state.reach_upper[i])
        old_price, old_attraction, nest = (
            state.prices[i],
            state.attractions[i],
            demand.nest_index[i],
        )
        if price == old_price:
            continue
        attraction, old_factor = _compute_attraction(demand, i, price), state.nest_factors[nest]
        state.prices[i], state.attractions[i] = price, attraction
        if demand.nesting[i] != 0:
            state.inclusive_values[nest] += state.shares[i] * (attraction - old_attraction)
            inclusive_value = max(state.inclusive_values[nest], MIN_ATTRACTION)
            state.nest_factors[nest] = inclusive_value ** -demand.nesting[i]
        unit_change = demand.reference_units[i] * (attraction - old_attraction)
        revenue_change = demand.reference_units[i] * (
            price * attraction - old_price * old_attraction
        )
        for layer in range(len(state.layers)):
            direct = state.layers[layer, PER_REVENUE, i] * revenue_change
            direct += state.layers[layer, PER_UNIT, i] * unit_change
            change = direct * state.nest_factors[nest]
            change += state.nest_sums[layer, nest] * (state.nest_factors[nest] - old_factor)
            change += state.layers[layer, PER_PRICE, i] * (price - old_price)
            state.nest_sums[layer, nest] += direct
            if layer == 0:
                gain += change
            elif state.constraint_index[layer, nest] >= 0:
                _add_to_slack(state, state.constraint_index[layer, nest], change)
    return gain


@jit_inline
def _add_to_slack(state: IncrementalObjective, constraint: int, change: float) -> None:
    old, new = state.slacks[constraint], state.slacks[constraint] + change
    state.slacks[constraint] = new
    state.violation[0] += int(new < 0) - int(old < 0)
    total = state.violation[1] + min(old, 0.0) - min(new, 0.0)
    state.violation[1] = total if state.violation[0] else 0.0


@jit_inline
def _compute_attraction(demand: NestedDemand, series: int, price: float) -> float:
    """The scalar form of `NestedDemand.compute_attraction`."""
    ratio, slope = price / demand.reference_prices[series], demand.slopes[series]
    if demand.curve == CONSTANT_ELASTICITY:
        return math.exp(min(slope * math.log(ratio), MAX_LOG_ATTRACTION))
    if demand.curve == EXPONENTIAL:
        return math.exp(min(slope * (ratio - 1), MAX_LOG_ATTRACTION))
    return float(max(1 + slope * (ratio - 1), MIN_ATTRACTION))
