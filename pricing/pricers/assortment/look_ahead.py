"""One-step look-ahead (a knowledge-gradient approximation) on a polytope of prices.

Along each test direction, it compares the immediate loss from a step with the value of information:
the regret per round that the step's observation removes, times the remaining rounds.
"""

import math
from typing import NamedTuple

import numpy as np

from pricing.bandits.posteriors.gaussian import compute_dot_product
from pricing.demand.online import OnlineDemandModel, get_model_view
from pricing.demand.online.forgetting import compute_effective_horizon
from pricing.pricers.assortment.action_set import PricePolytope
from pricing.pricers.assortment.directions import compute_directions, compute_max_step
from pricing.pricers.assortment.posterior import AssortmentPosterior
from pricing.pricers.single.policies import LookAhead, estimate_remaining_rounds
from pricing.rules.kernels import ConstraintArrays, find_next_grid_price, has_grid
from solvers.arrays import FloatArray
from solvers.jit import bind_kernel, jit_allocating, jit_inline, jit_kernel

# The bias of a test's random sign toward the larger gain, in standard deviations.
SIGN_BIAS = 3.0
# With cross effects to identify, longer steps than for one product have lower regret.
STEP_MULTIPLIER = 1.25
# Gauss-Hermite quadrature over the error in the gradient of profit. The outer nodes matter at an
# active constraint: only they move the optimum off it, so without them it is never tested again.
QUADRATURE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(8)
QUADRATURE_WEIGHTS = _HERMITE_WEIGHTS / _HERMITE_WEIGHTS.sum()
# Rows of `CovarianceWorkspace.covariances`. OBSERVATION is the variance of UNITS plus the noise.
OBSERVATION, UNITS_STEP, STEP_STEP, GRADIENT_UNITS, GRADIENT_STEP = range(5)


class LookAheadContext(NamedTuple):
    """Arrays that are updated in place between rounds. See `PricePolytope`."""

    models: OnlineDemandModel
    constraints: ConstraintArrays
    long_run: ConstraintArrays
    cost: FloatArray


class DirectionalQuadratic(NamedTuple):
    """The estimated change in profit from t steps along a direction: t (slope + t curvature)."""

    slope: float
    curvature: float


class CovarianceWorkspace(NamedTuple):
    """Posterior covariances, per product, between three quantities.

    UNITS is its sales at the greedy prices, STEP their change in one step, and GRADIENT its term
    of the directional derivative of profit.
    """

    units_loadings: FloatArray
    covariances: FloatArray
    scratch: FloatArray


class PolytopeLookAhead:
    """The `LookAhead` policy, bound to one assortment's polytope and posterior."""

    def __init__(
        self, policy: LookAhead, polytope: PricePolytope, posterior: AssortmentPosterior
    ) -> None:
        self._curiosity, self._step = policy.curiosity, STEP_MULTIPLIER * policy.step
        vector, matrix, loadings = polytope.cost, np.empty((1, 1)), np.empty((1, 1, 1))
        context = LookAheadContext(
            posterior.models, polytope.constraints, polytope.long_run, polytope.cost
        )
        self._clip_prices = bind_kernel(_clip_to_trust_region, context, vector, 0.0)
        self._add_tests = bind_kernel(
            _add_test_steps, context, matrix, loadings, vector, 0.0, 0.0, 0.0, vector
        )

    def choose(
        self, polytope: PricePolytope, posterior: AssortmentPosterior, normals: FloatArray
    ) -> FloatArray:
        """Return the greedy prices within the trust region, plus every worthwhile test step."""
        demand = posterior.estimate()
        greedy = polytope.solve_relaxation(demand)
        clipped = self._clip_prices(greedy, self._step)
        if clipped is not None:
            greedy = polytope.project_to_polytope(clipped)
        settings = posterior.rounds_left, self._curiosity, self._step
        loadings = posterior.compute_loadings()
        tested = self._add_tests(demand.coefficients, loadings, greedy, *settings, normals)
        if tested is None and clipped is None:
            return polytope.round_for_profit(greedy, demand)
        return polytope.project_to_feasible(greedy if tested is None else tested)


@jit_kernel
def _compute_step(context: LookAheadContext, product: int, price: float, fraction: float) -> float:
    """Return `fraction` of the margin, but at least the distance to each adjacent grid price."""
    span = context.models.state[product, 0].price_span
    step = fraction * max(price - context.cost[product], 0.1 * price, 0.01 * span)
    if has_grid(context.constraints, product):
        for sign in (-1, 1):
            gap = abs(find_next_grid_price(context.long_run, product, price, sign) - price)
            step = gap if gap > step else step
    return float(step)


@jit_kernel
def _compute_trust_region(
    context: LookAheadContext, product: int, fraction: float
) -> tuple[float, float]:
    """Return the range of the observed prices, extended by one step at each end."""
    state = context.models.state[product, 0]
    return (
        state.min_price - _compute_step(context, product, state.min_price, fraction),
        state.max_price + _compute_step(context, product, state.max_price, fraction),
    )


@jit_allocating
def _clip_to_trust_region(
    context: LookAheadContext, prices: FloatArray, fraction: float
) -> FloatArray | None:
    """Return `prices` clipped to the trust region, or None if they are already in it."""
    clipped, is_changed = prices.copy(), False
    for product in range(len(prices)):
        minimum, maximum = _compute_trust_region(context, product, fraction)
        clipped[product] = min(max(prices[product], minimum), maximum)
        is_changed |= clipped[product] != prices[product]
    return clipped if is_changed else None


@jit_allocating
def _add_test_steps(
    context: LookAheadContext,
    coefficients: FloatArray,
    loadings: FloatArray,
    greedy: FloatArray,
    rounds_left: float,
    curiosity: float,
    fraction: float,
    normals: FloatArray,
) -> FloatArray | None:
    """Return `greedy` plus a step in each direction with a positive gain, or None if none has."""
    count, constraints = len(greedy), context.constraints
    steps, lower, upper = np.empty(count), np.empty(count), np.empty(count)
    for product in range(count):
        steps[product] = _compute_step(context, product, greedy[product], fraction)
        minimum, maximum = _compute_trust_region(context, product, fraction)
        lower[product] = max(constraints.lower[product], min(minimum, greedy[product]))
        upper[product] = min(constraints.upper[product], max(maximum, greedy[product]))
    trust_region = ConstraintArrays(lower, upper, *constraints[2:])
    workspace = CovarianceWorkspace(
        np.zeros((count, count + 1)), np.empty((5, count)), np.empty((2, count + 1))
    )
    _fill_observation_variances(context, loadings, greedy, workspace)
    prices, is_changed = greedy.copy(), False
    horizon = curiosity * _estimate_horizon(context.models, rounds_left)
    directions = compute_directions(context.long_run, greedy, steps)
    for index in range(count):
        direction = directions[index]
        profit = _restrict_profit(coefficients, context.cost, greedy, direction)
        variance = _fill_direction_covariances(context, loadings, greedy, direction, workspace)
        min_step = -compute_max_step(context.long_run, greedy, direction, -1.0)
        max_step = compute_max_step(context.long_run, greedy, direction, 1.0)
        remaining = _compute_remaining_variance_fraction(context, direction, workspace)
        regret = _estimate_regret_per_round(profit, variance * remaining, min_step, max_step)
        value = horizon * remaining * regret / variance
        backward = -min(compute_max_step(trust_region, prices, direction, -1.0), 1.0)
        forward = min(compute_max_step(trust_region, prices, direction, 1.0), 1.0)
        backward_gain = _compute_test_gain(profit, workspace, value, backward)
        forward_gain = _compute_test_gain(profit, workspace, value, forward)
        if max(backward_gain, forward_gain) > 0:
            # A near tie is broken at random, so that tests are uncorrelated with other effects.
            total_gain = abs(forward_gain) + abs(backward_gain)
            score = SIGN_BIAS * (forward_gain - backward_gain) / total_gain + normals[index]
            is_forward = backward_gain <= 0 or (forward_gain > 0 and score > 0)
            _add_scaled(prices, forward if is_forward else backward, direction)
            is_changed = True
    return prices if is_changed else None


@jit_kernel
def _estimate_horizon(models: OnlineDemandModel, rounds_left: float) -> float:
    horizon = compute_effective_horizon(get_model_view(models, 0), rounds_left)
    # The minimum, because a change point in any one product restarts the learning.
    min_count = math.inf
    for product in range(len(models.state)):
        min_count = min(min_count, models.state[product, 0].effective_count)
    return estimate_remaining_rounds(horizon, min_count)


@jit_kernel
def _fill_observation_variances(
    context: LookAheadContext,
    loadings: FloatArray,
    greedy: FloatArray,
    workspace: CovarianceWorkspace,
) -> None:
    for product in range(len(greedy)):
        units, state = workspace.units_loadings[product], context.models.state[product, 0]
        _add_scaled(units, 1.0, loadings[product, 0])
        for other in range(len(greedy)):
            _add_scaled(units, greedy[other], loadings[product, 1 + other])
        noise = state.noise_variance * state.effective_count / state.total_weight
        workspace.covariances[OBSERVATION, product] = noise + compute_dot_product(units, units)


@jit_kernel
def _fill_direction_covariances(
    context: LookAheadContext,
    loadings: FloatArray,
    greedy: FloatArray,
    direction: FloatArray,
    workspace: CovarianceWorkspace,
) -> float:
    """Fill `workspace` for `direction`, and return the variance of the derivative of profit."""
    variance, step, gradient = 0.0, workspace.scratch[0], workspace.scratch[1]
    for product in range(len(greedy)):
        units, margin = workspace.units_loadings[product], greedy[product] - context.cost[product]
        for i in range(len(step)):
            step[i] = 0.0
        for other in range(len(greedy)):
            if direction[other] != 0:
                _add_scaled(step, direction[other], loadings[product, 1 + other])
        for i in range(len(step)):
            gradient[i] = margin * step[i] + direction[product] * units[i]
        variance += compute_dot_product(gradient, gradient)
        workspace.covariances[UNITS_STEP, product] = compute_dot_product(units, step)
        workspace.covariances[STEP_STEP, product] = compute_dot_product(step, step)
        workspace.covariances[GRADIENT_UNITS, product] = compute_dot_product(gradient, units)
        workspace.covariances[GRADIENT_STEP, product] = compute_dot_product(gradient, step)
    return variance


@jit_kernel
def _compute_test_gain(
    profit: DirectionalQuadratic, workspace: CovarianceWorkspace, value: float, length: float
) -> float:
    """Return the net gain of a test of `length` steps, at `value` per unit of variance removed."""
    if abs(length) < 1e-6:
        return 0.0
    baseline = _compute_variance_reduction(workspace, 0.0)
    reduction = _compute_variance_reduction(workspace, length) - baseline
    return length * (profit.slope + length * profit.curvature) + value * reduction


@jit_kernel
def _compute_variance_reduction(workspace: CovarianceWorkspace, length: float) -> float:
    """Return the variance of the derivative that one observation at `length` steps removes."""
    reduction, terms = 0.0, workspace.covariances
    for i in range(terms.shape[1]):
        covariance = terms[GRADIENT_UNITS, i] + length * terms[GRADIENT_STEP, i]
        step_variance = length * (2 * terms[UNITS_STEP, i] + length * terms[STEP_STEP, i])
        reduction += covariance**2 / (terms[OBSERVATION, i] + step_variance)
    return reduction


@jit_kernel
def _compute_remaining_variance_fraction(
    context: LookAheadContext, direction: FloatArray, workspace: CovarianceWorkspace
) -> float:
    """Return the fraction of the variance that remains once the pending prices are observed."""
    pending = normalizer = signal_to_noise = 0.0
    for product in range(len(direction)):
        state = context.models.state[product, 0]
        weight = (direction[product] / state.price_span) ** 2
        pending += weight * state.pending_sum_of_squares / state.price_span**2
        normalizer += weight**2
        signal = workspace.covariances[STEP_STEP, product] * state.total_weight
        signal_to_noise += signal / (state.noise_variance * state.effective_count)
    return 1 / (1 + signal_to_noise / len(direction) * pending / normalizer)


@jit_kernel
def _restrict_profit(
    coefficients: FloatArray, cost: FloatArray, greedy: FloatArray, direction: FloatArray
) -> DirectionalQuadratic:
    slope = curvature = 0.0
    for product in range(len(greedy)):
        intercept, slopes = coefficients[product, 0], coefficients[product, 1:]
        units_change = compute_dot_product(slopes, direction)
        slope += (greedy[product] - cost[product]) * units_change
        if direction[product] != 0:
            slope += direction[product] * (intercept + compute_dot_product(slopes, greedy))
            curvature += direction[product] * units_change
    return DirectionalQuadratic(slope, curvature)


@jit_kernel
def _estimate_regret_per_round(
    profit: DirectionalQuadratic, variance: float, min_step: float, max_step: float
) -> float:
    """Return the expected regret of the greedy step, if `profit.slope` has this `variance`."""
    greedy, regret = _maximize_quadratic(profit, min_step, max_step), 0.0
    for node in range(len(QUADRATURE_NODES)):
        slope = profit.slope + QUADRATURE_NODES[node] * math.sqrt(variance)
        best = _maximize_quadratic(
            DirectionalQuadratic(slope, profit.curvature), min_step, max_step
        )
        mean_slope = slope + (best + greedy) * profit.curvature
        regret += QUADRATURE_WEIGHTS[node] * (best - greedy) * mean_slope
    return regret


@jit_inline
def _maximize_quadratic(profit: DirectionalQuadratic, min_step: float, max_step: float) -> float:
    if profit.curvature < 0:
        return min(max(-profit.slope / (2 * profit.curvature), min_step), max_step)
    return max_step if profit.slope + (min_step + max_step) * profit.curvature > 0 else min_step


@jit_inline
def _add_scaled(target: FloatArray, scale: float, source: FloatArray) -> None:
    for i in range(len(target)):
        target[i] += scale * source[i]
