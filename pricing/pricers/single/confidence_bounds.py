"""The upper and lower confidence bounds on profit, U(price) and L(price), and their maxima."""

import math
from typing import NamedTuple

from pricing.demand.curves import (
    LINEAR,
    LOGIT,
    DemandCurve,
    compute_mean_derivative,
    has_log_price,
    transform_price,
)
from solvers.jit import jit_kernel, jit_methods, jit_when_called
from solvers.root_finding import TOLERANCE, find_bracketed_root, find_first_root

MAX_ASCENT_ITERATIONS = 2000


@jit_methods
class ProfitBound(NamedTuple):
    """Profit with the linear predictor `radius` standard deviations above its mean.

    A positive `radius` gives U, a negative one L, and 0 the estimated profit.
    """

    mean_curve: DemandCurve
    level_variance: float
    slope_variance: float
    radius: float
    cost: float

    def compute_tangent_curve(self, price: float) -> DemandCurve:
        """Return the curve in the confidence ellipse that attains the bound at `price`."""
        curve, pivot, level, slope = self.mean_curve
        offset = transform_price(curve, price) - pivot
        std = math.sqrt(self.level_variance + self.slope_variance * offset**2)
        scale = self.radius / std if std > 0 else 0.0
        level += scale * self.level_variance
        return DemandCurve(curve, pivot, level, slope + scale * self.slope_variance * offset)

    def evaluate_at(self, price: float) -> float:
        """Return the bound at `price`."""
        return (price - self.cost) * self.compute_tangent_curve(price).predict_units(price)

    def evaluate_with_derivative(self, price: float) -> tuple[float, float]:
        """Return the bound at `price`, and its derivative there."""
        tangent = self.compute_tangent_curve(price)
        units = tangent.predict_units(price)
        derivative = tangent.slope * compute_mean_derivative(tangent.curve, units)
        if has_log_price(tangent.curve):
            derivative /= price
        return (price - self.cost) * units, units + (price - self.cost) * derivative


@jit_methods
class FirstOrderCondition(NamedTuple):
    """A positive multiple of the derivative of `bound`, as a function of price."""

    bound: ProfitBound

    def evaluate_with_derivative(self, price: float) -> tuple[float, float]:
        """Return the function at `price`, and its derivative there."""
        bound = self.bound
        tangent, margin = bound.compute_tangent_curve(price), price - bound.cost
        offset = transform_price(tangent.curve, price) - tangent.pivot
        variance = bound.level_variance + bound.slope_variance * offset**2
        slope, curvature = tangent.slope, 0.0
        if variance > 0:
            determinant = bound.level_variance * bound.slope_variance
            curvature = bound.radius * determinant / (variance * math.sqrt(variance))
        if tangent.curve == LINEAR:
            return tangent.predict_units(price) + margin * slope, 2 * slope + margin * curvature
        if has_log_price(tangent.curve):
            return price + margin * slope, 1 + slope + margin * curvature / price
        if tangent.curve == LOGIT:
            probability = tangent.predict_units(price)
            derivative = slope + margin * (curvature - slope**2 * probability)
            return 1 + margin * slope * (1 - probability), derivative * (1 - probability)
        return 1 + margin * slope, slope + margin * curvature


@jit_kernel
def find_upper_bound_maxima(upper: ProfitBound, low: float, high: float) -> tuple[float, float]:
    """Return two prices that include every local maximum of U from `low` to `high`."""
    if upper.mean_curve.curve != LINEAR:
        return _ascend_bound(upper, low, low, high), _ascend_bound(upper, high, low, high)
    inflection, condition = _find_inflection(upper, low, high), FirstOrderCondition(upper)
    left = find_first_root(condition, low, inflection) if inflection > low else low
    right = find_first_root(condition, high, inflection) if inflection < high else high
    return left, right


@jit_kernel
def find_lower_bound_maximum(lower: ProfitBound, low: float, high: float) -> float:
    """Return the only interior local maximum of L, or `low` or `high` if there is none."""
    condition = FirstOrderCondition(lower)
    if lower.mean_curve.curve == LINEAR:
        inflection = _find_inflection(lower, low, high)
        is_increasing = condition.evaluate_with_derivative(inflection)[0] > 0
        return find_first_root(condition, inflection, high if is_increasing else low)
    # log L is concave in the price feature.
    if condition.evaluate_with_derivative(low)[0] <= 0:
        return low
    if condition.evaluate_with_derivative(high)[0] >= 0:
        return high
    return find_bracketed_root(condition, 0.0, low, high)


@jit_when_called
def _find_inflection(bound: ProfitBound, low: float, high: float) -> float:
    """Return the price below which U' is convex and L' concave, for linear demand.

    It is the only root of the third derivative, so Newton's method from each side of it converges
    monotonically. Squaring U' = 0 into a quartic would add spurious and double roots.
    """
    pivot = bound.mean_curve.pivot
    denominator = (pivot - bound.cost) * bound.slope_variance
    if denominator <= 0:
        return high
    return min(max(pivot + bound.level_variance / denominator, low), high)


@jit_kernel
def _ascend_bound(upper: ProfitBound, price: float, low: float, high: float) -> float:
    """Return the local maximum of U reached from `price` by minorization-maximization."""
    for _ in range(MAX_ASCENT_ITERATIONS):
        previous = price
        price = upper.compute_tangent_curve(price).compute_optimal_price(upper.cost, low, high)
        if abs(price - previous) <= TOLERANCE * price:
            break
    return price
