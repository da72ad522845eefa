"""The true demand curves of a simulation, and inverse transform sampling of sales."""

import math
from typing import NamedTuple

from pricing.demand.curves import CURVES, DemandCurve
from pricing.numerics.rng import convert_normal_to_uniform
from pricing.pricers.single.price_range import PriceRange
from solvers.jit import jit_kernel, jit_methods, jit_when_called

TRUE_CURVES = (*CURVES, "clipped-linear")
CLIPPED_LINEAR = len(CURVES)
SALES_DISTRIBUTIONS = ("normal", "lognormal", "poisson", "binomial")
NORMAL, LOGNORMAL, POISSON, BINOMIAL = range(4)
# Above this mean, a Cornish-Fisher expansion is within 0.02% of the distribution function.
MAX_EXACT_MEAN = 100.0


@jit_methods
class TrueDemand(NamedTuple):
    """One round's demand: `curve` for each of `shoppers`, truncated at 0 if `is_clipped`."""

    curve: DemandCurve
    is_clipped: bool
    shoppers: float
    cost: float

    def predict_units(self, price: float) -> float:
        """Return the expected units at `price`."""
        units = self.shoppers * self.curve.predict_units(price)
        return max(units, 0.0) if self.is_clipped else units

    def evaluate_at(self, price: float) -> float:
        """Return the expected profit at `price`."""
        return (price - self.cost) * self.predict_units(price)


@jit_when_called
def find_oracle_price(demand: TrueDemand, prices: PriceRange) -> float:
    """Return the feasible price with the highest expected profit."""
    price = demand.curve.compute_optimal_price(prices.cost, prices.low, prices.high)
    return prices.select_best_neighbor(price, demand)


@jit_when_called
def sample_units(
    distribution: int, mean: float, noise: float, trials: float, normal: float
) -> float:
    """Return units that increase with the standard `normal` draw, for common random numbers."""
    if distribution == NORMAL:
        return mean + noise * normal
    if distribution == LOGNORMAL:
        return mean * math.exp(noise * (normal - noise / 2))
    if distribution == BINOMIAL:
        return sample_binomial(trials, mean / trials, normal)
    return sample_poisson(mean, normal)


@jit_kernel
def sample_binomial(trials: float, probability: float, normal: float) -> float:
    """Return the binomial quantile that corresponds to the standard `normal` draw."""
    is_mirrored = probability > 0.5
    probability, normal = (1 - probability, -normal) if is_mirrored else (probability, normal)
    mean, count = trials * probability, 0.0
    if mean > MAX_EXACT_MEAN:
        skew = (1 - 2 * probability) * (normal**2 - 1) / 6
        count = max(mean + math.sqrt(mean * (1 - probability)) * normal + skew + 0.5, 0.0) // 1
    else:
        remaining, mass = convert_normal_to_uniform(normal), (1 - probability) ** trials
        while remaining > mass > 0:
            remaining -= mass
            mass *= (trials - count) / (count + 1) * probability / (1 - probability)
            count += 1
    count = min(count, trials)
    return trials - count if is_mirrored else count


@jit_kernel
def sample_poisson(mean: float, normal: float) -> float:
    """Return the Poisson quantile that corresponds to the standard `normal` draw."""
    if mean > MAX_EXACT_MEAN:
        quantile = mean + math.sqrt(mean) * normal + (normal**2 - 1) / 6
        return max(quantile + 0.5, 0.0) // 1
    remaining = convert_normal_to_uniform(normal)
    count, probability = 0.0, math.exp(-max(mean, 0.0))
    while remaining > probability > 0:
        remaining -= probability
        count += 1
        probability *= mean / count
    return count
