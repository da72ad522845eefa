"""A one-product pricer's policy, applied to each price variable around the joint optimum."""

import numpy as np

from pricing.bandits.policies.linear import Policy
from pricing.demand.curves import CONSTANT_ELASTICITY, LINEAR, DemandCurve, DemandPosterior
from pricing.demand.nested import NestedDemandPosterior
from pricing.pricers.single.price_range import NO_GRID, build_price_range
from pricing.recommendation.objective import compute_derivatives
from pricing.recommendation.solution import Solution
from solvers.arrays import FloatArray
from solvers.jit import call_kernel, jit_kernel

# The periods over which a test price must repay its cost.
HORIZON = 52.0
MAX_ELASTICITY = -1e-3
# Compiled code does not fill in a named tuple's defaults.
_DEFAULTS = tuple(DemandPosterior._field_defaults.values())


def compute_policy_offsets(
    policy: Policy, solution: Solution, posterior: NestedDemandPosterior, normals: FloatArray
) -> FloatArray:
    """Return, for each variable, the policy's price relative to the greedy one, minus 1.

    Each variable's series are summed into one demand curve. Its cost is the one at which that
    curve has the gradient of the Lagrangian, so it includes what substitutes and targets lose.

    Args:
        normals: Two standard normal draws for each variable.
    """
    polytope, demand, point = solution.optimizer.polytope, posterior.demand, solution.point
    members = polytope.variables.members
    prices = point[members.segment_ids]
    units = demand.predict_units(prices) + 1e-300
    total_units, attraction = members.sum(units), demand.compute_attraction(prices)
    shares = units / total_units[members.segment_ids]
    elasticities = prices * attraction.first_derivative / attraction.value
    elasticity = np.minimum(members.sum(shares * elasticities), MAX_ELASTICITY)
    gradient = compute_derivatives(demand, solution.build_lagrangian(), prices, units).gradient
    cost = point + (1 - members.sum(gradient) / total_units) * point / elasticity
    # These convert from log units and log price to the curve's own response and feature.
    is_linear, is_log_price = demand.curve == LINEAR, demand.curve == CONSTANT_ELASTICITY
    response_scale = total_units if is_linear else 1.0
    slope_scale = response_scale / (1.0 if is_log_price else point)
    table = np.column_stack(
        [
            np.log(point) if is_log_price else point,
            total_units if is_linear else np.log(total_units),
            elasticity * slope_scale,
            members.sum(shares**2 * posterior.level_variance) * response_scale**2,
            members.sum(shares * np.sqrt(posterior.slope_variance)) ** 2 * slope_scale**2,
            members.sum(shares**2 * posterior.noise_variance) * response_scale**2,
            members.mean(posterior.observation_count),
            cost,
            *polytope.test_box,
            normals,
        ]
    )
    chosen, greedy = np.empty((2, members.size))
    call_kernel(_choose_prices, policy, demand.curve, table, NO_GRID, chosen)
    for variable, (pivot, level, slope, *_, cost, low, high) in enumerate(table[:, :10].tolist()):
        curve = DemandCurve(demand.curve, pivot, level, slope)
        greedy[variable] = curve.compute_optimal_price(cost, min(max(low, cost), high), high)
    return np.asarray(chosen / greedy - 1)


@jit_kernel
def _choose_prices(
    policy: Policy, curve: int, table: FloatArray, grid: FloatArray, prices: FloatArray
) -> None:
    for row in range(len(table)):
        pivot, level, slope, level_variance, slope_variance, noise, observations = table[row, :7]
        cost, low, high = table[row, 7:10]
        mean_curve = DemandCurve(curve, pivot, level, slope)
        posterior = DemandPosterior(
            mean_curve, level_variance, slope_variance, noise, observations, HORIZON, *_DEFAULTS
        )
        price_range = build_price_range(low, high, cost, grid)
        prices[row] = policy.choose(price_range, posterior, table[row, 10:])
