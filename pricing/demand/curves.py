"""The demand curves, as generalized linear models, and the normal posterior of one curve.

Each curve is link(mean units) = intercept + slope * feature, where the feature is the price or its
logarithm. The functions of a curve code accept scalars in kernels, and scalars or arrays in Python.
"""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from pricing.common.validation import format_suggestion
from solvers.arrays import FloatArray
from solvers.jit import jit_kernel, jit_methods, jit_when_called

Values = TypeVar("Values", float, FloatArray)

IDENTITY_LINK, LOG_LINK, LOGIT_LINK = range(3)
# Counts have variance proportional to mean * (1 + mean / NEGATIVE_BINOMIAL_SIZE).
NEGATIVE_BINOMIAL_SIZE = 10.0


class CurveFamily(NamedTuple):
    """A row of the table of curves. The link also selects the likelihood."""

    link: int
    log_price: bool


CURVE_FAMILIES = {
    "linear": CurveFamily(IDENTITY_LINK, log_price=False),
    "exponential": CurveFamily(LOG_LINK, log_price=False),
    "constant-elasticity": CurveFamily(LOG_LINK, log_price=True),
    "logit": CurveFamily(LOGIT_LINK, log_price=False),
}
CURVES = tuple(CURVE_FAMILIES)
LINEAR, EXPONENTIAL, CONSTANT_ELASTICITY, LOGIT = range(len(CURVES))
_LINKS, _LOG_PRICES = np.array(list(CURVE_FAMILIES.values())).T.copy()


def get_curve_code(name: str) -> int:
    """Return the index in `CURVES` by which kernels identify the curve `name`."""
    if name not in CURVES:
        raise ValueError(f'"{name}" is not a demand curve. {format_suggestion(name, CURVES)}')
    return CURVES.index(name)


@jit_when_called
def get_link(curve: int) -> int:
    """Return the link code of `curve`."""
    return int(_LINKS[curve])


@jit_when_called
def has_log_price(curve: int) -> bool:
    """Return whether the price feature of `curve` is the logarithm of the price."""
    return bool(_LOG_PRICES[curve])


@jit_when_called
def transform_price(curve: int, price: Values) -> Values:
    """Return the price feature of `price`."""
    return np.log(price) if has_log_price(curve) else price


@jit_when_called
def invert_price_transform(curve: int, feature: Values) -> Values:
    """Return the price whose price feature is `feature`."""
    return np.exp(feature) if has_log_price(curve) else feature


@jit_when_called
def invert_link(curve: int, predictor: Values) -> Values:
    """Return the mean units for a linear `predictor`. A linear curve's may be negative."""
    if get_link(curve) == LOGIT_LINK:
        probability: Values = 1 / (1 + np.exp(np.minimum(-predictor, 700.0)))
        return probability
    return np.exp(predictor) if get_link(curve) == LOG_LINK else predictor


@jit_when_called
def compute_mean_derivative(curve: int, mean: Values) -> Values:
    """Return the derivative of the mean units with respect to the linear predictor."""
    if get_link(curve) == LOGIT_LINK:
        return mean * (1 - mean)
    return mean if get_link(curve) == LOG_LINK else mean**0


@jit_kernel
def compute_wright_omega(x: float) -> float:
    """Return the w that solves w + log(w) = x, by Halley's method. It is Lambert's W(exp(x))."""
    if x < -30:
        return math.exp(x)
    w = x - math.log(x) if x > 1 else 1 / (1 + math.exp(-x))
    for _ in range(10):
        residual = x - w - math.log(w)
        step = residual / (1 + w - residual / (2 * (1 + w)))
        w *= 1 + step
        if abs(step) < 1e-3:
            break
    return w


@jit_methods
class DemandCurve(NamedTuple):
    """One demand curve, whose linear predictor is level + slope * (price feature - pivot)."""

    curve: int
    pivot: float
    level: float
    slope: float

    def predict_units(self, price: float) -> float:
        """Return the mean units at `price`, for an exposure of 1."""
        offset = transform_price(self.curve, price) - self.pivot
        return invert_link(self.curve, self.level + self.slope * offset)

    def compute_optimal_price(self, cost: float, low: float, high: float) -> float:
        """Return the most profitable price from `low` to `high`, where `low` >= `cost`."""
        if self.curve == CONSTANT_ELASTICITY:
            price = cost * self.slope / (1 + self.slope) if self.slope < -1 else high
        elif self.curve == EXPONENTIAL:
            price = cost - 1 / self.slope if self.slope < 0 else high
        elif self.curve == LOGIT:
            odds = compute_wright_omega(self.level + self.slope * (cost - self.pivot) - 1)
            price = cost - (1 + odds) / self.slope if self.slope < 0 else high
        elif self.slope < 0:
            price = (cost + self.pivot - self.level / self.slope) / 2
        else:
            low_profit = (low - cost) * self.predict_units(low)
            price = low if low_profit > (high - cost) * self.predict_units(high) else high
        return min(max(price, low), high)


@jit_methods
class DemandPosterior(NamedTuple):
    """The normal posterior of the demand curve at one round's covariates.

    Attributes:
        mean_curve: The posterior mean. At its pivot, the level and the slope are uncorrelated.
        level_variance: The posterior variance of the level.
        slope_variance: The posterior variance of the slope.
        noise_variance: The variance of one more observation's working response.
        effective_count: The number of observations, less those discounted or excluded.
        remaining_rounds: The rounds that benefit from this one's information. Negative if unknown.
        feature_count: The number of regression coefficients.
        log_determinant_ratio: The log determinant of the posterior precision over the prior's.
        pending_sum_of_squares: The sum of (price feature - pivot)^2 over the prices chosen since
            the latest observation.
        min_price: The lowest observed price.
        max_price: The highest observed price.
        latest_price: The price of the latest observation, or NaN.
        exploration_slope_variance: The part of the slope's variance that later rounds share, plus
            that of a possible undetected change. NaN stands for `slope_variance`.
        observations_per_sale: The observation count over the count of those with sales.
        is_sequential: Whether past prices affect demand, and this price directly follows
            `latest_price`. `mean_curve` is the steady state in any case.
    """

    mean_curve: DemandCurve
    level_variance: float
    slope_variance: float
    noise_variance: float
    effective_count: float
    remaining_rounds: float
    feature_count: int = 2
    log_determinant_ratio: float = 0.0
    pending_sum_of_squares: float = 0.0
    min_price: float = 0.0
    max_price: float = math.inf
    latest_price: float = math.nan
    exploration_slope_variance: float = math.nan
    observations_per_sale: float = 1.0
    is_sequential: bool = False

    def estimate(self) -> DemandCurve:
        """Return the posterior mean curve."""
        return self.mean_curve

    def draw(self, normals: FloatArray, inflation: float) -> DemandCurve:
        """Return a posterior sample, with its standard deviations multiplied by `inflation`."""
        mean = self.mean_curve
        level = mean.level + inflation * math.sqrt(self.level_variance) * normals[0]
        slope = mean.slope + inflation * math.sqrt(self.slope_variance) * normals[1]
        return DemandCurve(mean.curve, mean.pivot, level, slope)

    def dimension(self) -> int:
        """Return the number of regression coefficients."""
        return self.feature_count

    def rounds(self) -> float:
        """Return the effective number of observations."""
        return self.effective_count

    def get_log_det_ratio(self) -> float:
        """Return the log determinant of the posterior precision over the prior's."""
        return self.log_determinant_ratio
