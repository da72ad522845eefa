"""Pricing policies: a one-step knowledge gradient, and two semi-myopic baselines."""

import math
from dataclasses import dataclass
from types import MappingProxyType

from pricing.bandits.policies import linear
from pricing.bandits.policies.baselines import BASELINES
from pricing.bandits.policies.linear import Policy
from pricing.common.validation import check_float, check_positive
from pricing.demand.curves import (
    LINEAR,
    DemandCurve,
    DemandPosterior,
    invert_price_transform,
    transform_price,
)
from pricing.pricers.single.price_range import PriceRange
from solvers.arrays import FloatArray
from solvers.jit import Compilable, jit_when_called

# The expected regret is a two-point quadrature at this many standard deviations of the slope.
QUADRATURE_Z_SCORE = 1.5
# Rare sales carry little information, so the step grows with their rarity, up to this factor.
MAX_SPARSE_STEP_FACTOR = 2.0
# Their true curve is convex, so a straight line understates the regret, by up to this factor.
MAX_SPARSE_REGRET_FACTOR = 1.7
# With carryover, tests keep their direction with probability Phi(this), to reach the steady state.
PERSISTENCE_Z_SCORE = 1.5
# An unknown horizon is taken as this many rounds with sales, plus a multiple of those observed.
MIN_ASSUMED_HORIZON, HORIZON_PER_OBSERVATION = 400.0, 0.6


@dataclass(frozen=True)
class LookAhead(Compilable):
    """The default policy: maximize immediate profit plus the value of information.

    It is a one-step knowledge gradient. An exploratory price is charged if `curiosity` * remaining
    rounds * regret per round * the fraction of slope variance that it removes exceeds its cost.

    Args:
        curiosity: The multiplier of the value of information. 0 never explores.
        step: The distance of an exploratory price from the greedy one, as a fraction of the
            margin. Prices stay in a trust region of two such steps around those observed.

    Raises:
        ValueError: `curiosity` is negative, or `step` is not positive or exceeds 10.
    """

    curiosity: float = 0.9
    step: float = 0.2

    # A narrow prior is safe because this policy explores deliberately.
    MODEL_OPTIONS = MappingProxyType({"slope_prior_relative_std": 0.28})

    def __post_init__(self) -> None:
        curiosity = check_float("curiosity", self.curiosity, 0, 1e6)
        step = check_float("step", check_positive("step", self.step), 0, 10)
        vars(self).update(curiosity=curiosity, step=step)

    def choose(self, prices: PriceRange, posterior: DemandPosterior, normals: FloatArray) -> float:
        """Return the greedy price, or an exploratory price one step from it."""
        lower, upper, threshold = self.find_candidates(prices, posterior)
        return upper if normals[0] >= threshold else lower

    def find_candidates(
        self, prices: PriceRange, posterior: DemandPosterior
    ) -> tuple[float, float, float]:
        """Return two prices, and the standard normal draw from which the second is charged.

        A random direction keeps exploration independent of covariates and seasons.
        """
        curve, sparsity = posterior.mean_curve, posterior.observations_per_sale
        fraction = self.step * min(math.sqrt(sparsity), MAX_SPARSE_STEP_FACTOR)
        trust_region = prices.restrict_range(
            posterior.min_price - _compute_step(prices, posterior.min_price, 2 * fraction),
            posterior.max_price + _compute_step(prices, posterior.max_price, 2 * fraction),
        )
        greedy = optimum = prices.best(curve)
        if not trust_region.low <= optimum <= trust_region.high:
            greedy = trust_region.best(curve)
        horizon = posterior.remaining_rounds
        if horizon < 0:
            sale_count = posterior.effective_count / sparsity
            horizon = sparsity * estimate_remaining_rounds(horizon, sale_count)
        regret = self.curiosity * horizon * _estimate_regret_per_round(prices, posterior, optimum)
        if curve.curve == LINEAR:
            regret *= min(sparsity, MAX_SPARSE_REGRET_FACTOR)
        greedy_value = _compute_action_value(prices, posterior, greedy, regret)
        step = _compute_step(prices, greedy, fraction)
        lower = trust_region.offset_price(greedy, -step)
        upper = trust_region.offset_price(greedy, step)
        explores_lower = _compute_action_value(prices, posterior, lower, regret) > greedy_value
        if not _compute_action_value(prices, posterior, upper, regret) > greedy_value:
            return (lower, lower, 0.0) if explores_lower else (greedy, greedy, 0.0)
        if not explores_lower:
            return upper, upper, 0.0
        if posterior.is_sequential and abs(posterior.latest_price - greedy) > step / 2:
            return lower, upper, math.copysign(PERSISTENCE_Z_SCORE, greedy - posterior.latest_price)
        return lower, upper, 0.0


@dataclass(frozen=True)
class ConstrainedLeastSquares(Compilable):
    """Constrained iterated least squares (Keskin and Zeevi, 2014), a baseline.

    Args:
        distance: In round t, the greedy price is moved to at least `distance` * t^(-1/4) * the
            width of the range from the mean price.

    Raises:
        ValueError: `distance` is negative.
    """

    distance: float = 0.2

    def __post_init__(self) -> None:
        vars(self).update(distance=check_float("distance", self.distance, 0, 1e6))

    def choose(self, prices: PriceRange, posterior: DemandPosterior, normals: FloatArray) -> float:
        """Return the greedy price, unless it is too close to the mean price."""
        curve = posterior.mean_curve
        greedy, mean = prices.best(curve), invert_price_transform(curve.curve, curve.pivot)
        gap = self.distance * (prices.high - prices.low) / (posterior.effective_count + 1) ** 0.25
        if abs(greedy - mean) >= gap:
            return greedy
        prefers_higher = greedy > mean + 1e-9 * gap or mean - gap < prices.low
        step = gap if prefers_higher and mean + gap <= prices.high else -gap
        return prices.offset_price(mean, step)


@dataclass(frozen=True)
class BesbesZeevi(Compilable):
    """The semi-myopic policy of Besbes and Zeevi (2015), a baseline.

    It alternates the greedy price with a perturbed one, so it needs each round's observation
    before the next round. As published, it fits ordinary least squares.

    Args:
        step: The perturbation in round t is `step` * t^(-1/4) * the width of the range.

    Raises:
        ValueError: `step` is not between 0 and 1.
    """

    step: float = 0.1

    MODEL_OPTIONS = MappingProxyType({"is_ordinary_least_squares": True, "is_flexible": False})

    def __post_init__(self) -> None:
        vars(self).update(step=check_float("step", self.step, 0, 1))

    def choose(self, prices: PriceRange, posterior: DemandPosterior, normals: FloatArray) -> float:
        """Return the greedy price in even rounds, and the perturbed latest price in odd ones."""
        curve, latest = posterior.mean_curve, posterior.latest_price
        if round(posterior.effective_count) % 2 == 1 and not math.isnan(latest):
            step = self.step * (prices.high - prices.low) / (posterior.effective_count + 1) ** 0.25
            return prices.offset_price(latest, step if latest + step <= prices.high else -step)
        if curve.curve != LINEAR or curve.slope <= 0:
            return prices.best(curve)
        # The stationary point is used even if it is a minimum: at `high` nothing may sell, and the
        # fitted slope would then stay near 0.
        return prices.round_price((prices.cost + curve.pivot - curve.level / curve.slope) / 2)


PRICE_POLICIES: dict[str, type[Policy]] = {
    "look-ahead": LookAhead,
    **linear.POLICIES,
    "cils": ConstrainedLeastSquares,
    "besbes-zeevi": BesbesZeevi,
    **BASELINES,
}
DEFAULT_POLICY = "look-ahead"


@jit_when_called
def estimate_remaining_rounds(remaining_rounds: float, observation_count: float) -> float:
    """Return `remaining_rounds`, or the assumed horizon if it is negative (unknown)."""
    if remaining_rounds >= 0:
        return remaining_rounds
    return MIN_ASSUMED_HORIZON + HORIZON_PER_OBSERVATION * observation_count


@jit_when_called
def _compute_step(prices: PriceRange, price: float, fraction: float) -> float:
    return fraction * max(price - prices.cost, 0.1 * price, 0.01 * (prices.high - prices.low))


@jit_when_called
def _predict_slope_variance(posterior: DemandPosterior) -> float:
    """Return the slope's variance after the pending observations arrive."""
    variance = posterior.exploration_slope_variance
    variance = posterior.slope_variance if math.isnan(variance) else variance
    return variance / (1 + variance * posterior.pending_sum_of_squares / posterior.noise_variance)


@jit_when_called
def _estimate_regret_per_round(
    prices: PriceRange, posterior: DemandPosterior, greedy: float
) -> float:
    """Return the greedy price's expected regret that is due to the slope's variance."""
    mean, regret = posterior.mean_curve, 0.0
    offset = QUADRATURE_Z_SCORE * math.sqrt(_predict_slope_variance(posterior))
    for slope in (mean.slope - offset, mean.slope + offset):
        curve = DemandCurve(mean.curve, mean.pivot, mean.level, slope)
        optimum = prices.best(curve)
        regret += prices.compute_profit(curve, optimum) - prices.compute_profit(curve, greedy)
    return regret / (2 * QUADRATURE_Z_SCORE**2)


@jit_when_called
def _compute_action_value(
    prices: PriceRange, posterior: DemandPosterior, price: float, total_regret: float
) -> float:
    """Return the profit at `price`, plus the part of `total_regret` that its observation saves."""
    curve = posterior.mean_curve
    offset = transform_price(curve.curve, price) - curve.pivot
    signal = _predict_slope_variance(posterior) * offset**2
    variance_reduction = signal / (signal + posterior.level_variance + posterior.noise_variance)
    return prices.compute_profit(curve, price) + total_regret * variance_reduction
