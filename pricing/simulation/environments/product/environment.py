"""The environment of a product scenario: its configuration as arrays, indexed by product."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pricing.common.validation import format_suggestion
from pricing.demand.curves import get_curve_code
from pricing.numerics.rng import create_generator
from pricing.rules import Rule
from pricing.rules.product import build_independent_constraints
from pricing.simulation.covariates import CovariateGenerator
from pricing.simulation.environments.product.demand import SALES_DISTRIBUTIONS
from pricing.simulation.environments.product.sections import (
    DemandConfig,
    EffectConfig,
    PriceConfig,
    ProductConfig,
    ShiftConfig,
)
from pricing.simulation.scenario import RandomStreams
from solvers.arrays import FloatArray, IntArray, create_record_dtype

_CONFIG_FIELDS = ("low", "high", "cost", "noise", "shoppers")
TRUE_PARAMETERS = create_record_dtype(
    [("curve", "i8"), ("is_clipped", "i8"), ("distribution", "i8")]
    + [(name, "f8") for name in (*_CONFIG_FIELDS, "intercept", "slope", "best_fixed_price")]
)
# The best fixed price is optimized over the means of this many strata of sampled rounds.
STRATUM_COUNT, MAX_SAMPLED_ROUNDS = 32, 4096
PARAMETER_STREAM, NOISE_STREAM, OUTLIER_STREAM, COVARIATE_STREAM = range(4)


class DemandOffsets(NamedTuple):
    """What covariates and shifts add to the curve, as (round, product), and its scale by round."""

    intercept: FloatArray
    slope: FloatArray
    scale: FloatArray


class Carryover(NamedTuple):
    """The effects of past prices: those of `ReferencePriceConfig` and `RivalConfig`."""

    reference_effect: float
    reference_memory: float
    rival_effect: float
    rival_delay: int


class ProductEnvironment:
    """The true demand of every product.

    Attributes:
        products: Each `[[products]]` table, with the defaults of `[price]` and `[demand]`.
        constraints: The rules of each table.
        counts: The number of products in each table.
        stratum_offsets: Offsets that represent the whole horizon, with a row for each stratum.
    """

    def __init__(
        self,
        price: PriceConfig,
        demand: DemandConfig,
        covariates: Sequence[EffectConfig],
        shifts: Sequence[ShiftConfig],
        products: Sequence[ProductConfig],
        carryover: Carryover,
        rules: Sequence[Rule],
        round_count: int,
        seed: int,
    ) -> None:
        self.demand, self.covariates, self.round_count = demand, covariates, round_count
        self.carryover = carryover
        self.products = [_apply_defaults(x, price, demand) for x in products or [ProductConfig()]]
        self.counts = [product.count for product in self.products]
        self.product_count, self._shifts = sum(self.counts), shifts
        effects = [_list_effects(product, covariates) for product in self.products]
        self._effects = np.array(effects).T.repeat(self.counts, axis=1)
        self.constraints = build_independent_constraints(rules, [x.name for x in self.products])
        self._parameters = np.zeros(self.product_count, TRUE_PARAMETERS)
        self._parameters["curve"] = get_curve_code(demand.curve.removeprefix("clipped-"))
        self._parameters["is_clipped"] = demand.curve == "clipped-linear"
        self._parameters["distribution"] = SALES_DISTRIBUTIONS.index(demand.sales)
        for name in _CONFIG_FIELDS:
            values = [getattr(product, name) for product in self.products]
            self._parameters[name] = np.repeat(values, self.counts)
        if demand.curve != "logit":
            self._parameters["shoppers"] = 1.0
        distributions = [
            [list(dict(getattr(product, name)).values()) for name in ("intercept", "slope")]
            for product in self.products
        ]
        self._distributions = np.array(distributions).T.repeat(self.counts, axis=2)
        self.stratum_offsets = self._compute_stratum_offsets(seed)

    def sample_parameters(self, streams: RandomStreams) -> Any:
        """Return one run's `TRUE_PARAMETERS` records, without `best_fixed_price`."""
        parameters, (low, high, mean, std) = self._parameters.copy(), self._distributions
        coefficients: Any = low + mean
        if std.any() or (high > low).any():
            rng = streams.create_environment_rng(PARAMETER_STREAM)
            coefficients = rng.uniform(low, high) + rng.normal(mean, std)
            if (mask := (std > 0) & (high > low)).any():
                from scipy.stats import truncnorm

                limits = (np.array([low, high]) - mean)[:, mask] / std[mask]
                coefficients[mask] = truncnorm.rvs(*limits, mean[mask], std[mask], random_state=rng)
        parameters["intercept"], parameters["slope"] = coefficients
        return parameters

    def create_covariate_generators(self, streams: RandomStreams) -> list[CovariateGenerator]:
        """Return one run's generator for each covariate."""
        return [
            CovariateGenerator(
                config, streams.create_environment_rng(COVARIATE_STREAM, index), self.product_count
            )
            for index, config in enumerate(self.covariates)
        ]

    def sample_covariates(
        self, generators: Sequence[CovariateGenerator], rounds: IntArray
    ) -> FloatArray:
        """Return the covariates of `rounds`, with shape (covariate, round, product)."""
        covariates = np.empty((len(generators), len(rounds), self.product_count))
        for generator, values in zip(generators, covariates, strict=True):
            generator.fill_values(rounds, values)
        return covariates

    def compute_offsets(self, covariates: FloatArray, rounds: IntArray) -> DemandOffsets:
        """Return the offsets in `rounds`, which are counted from 0, for these `covariates`."""
        intercept, slope = np.zeros((2, len(rounds), self.product_count))
        for config, values, effect in zip(self.covariates, covariates, self._effects, strict=True):
            values = _transform_covariate(config, values)
            intercept += effect * values
            if config.slope_effect:
                slope += config.slope_effect * values
        for shift in self._shifts:
            progress = ((rounds[:, None] + 2 - shift.round) / shift.over).clip(0, 1)
            intercept += shift.intercept_change * progress
            slope += shift.slope_change * progress
        demand, scale = self.demand, np.ones(len(rounds))
        if demand.growth != 1 or demand.season_amplitude:
            season = 1 + demand.season_amplitude * np.sin(2 * np.pi * rounds / demand.season_period)
            scale = season * demand.growth ** (rounds / self.round_count)
        return DemandOffsets(intercept, slope, scale)

    def _compute_stratum_offsets(self, seed: int) -> DemandOffsets:
        """Sample rounds independently of every run, sort them by intercept, and average strata."""
        count = self.product_count
        if not self.covariates and not self._shifts:
            return DemandOffsets(np.zeros((1, count)), np.zeros((1, count)), np.ones(1))
        max_size = min(MAX_SAMPLED_ROUNDS, 2_000_000 // (count * (1 + len(self.covariates))))
        size = max(2, max_size // STRATUM_COUNT) * STRATUM_COUNT
        # Jittered sampling covers the horizon evenly without aliasing a season.
        positions = (np.arange(size) + create_generator(seed).random(size)) / size
        rounds = (positions * self.round_count).astype(np.int64)
        generators = self.create_covariate_generators(RandomStreams(seed, 2**32))
        offsets = self.compute_offsets(self.sample_covariates(generators, rounds), rounds)
        order = offsets.intercept.argsort(axis=0)
        intercept, slope = (
            np.take_along_axis(values, order, 0).reshape(STRATUM_COUNT, -1, count).mean(axis=1)
            for values in offsets[:2]
        )
        return DemandOffsets(intercept, slope, np.ones(STRATUM_COUNT))


def _apply_defaults(
    product: ProductConfig, price: PriceConfig, demand: DemandConfig
) -> ProductConfig:
    unset = ProductConfig.model_fields.keys() - product.model_fields_set
    product = product.model_copy(update={key: x for key, x in (*price, *demand) if key in unset})
    for key in ("price.low", "price.high", "demand.intercept", "demand.slope"):
        if getattr(product, key.partition(".")[2]) is None:
            suffix = f' for the product "{product.name}"' if product.name else ""
            raise ValueError(f'the key "{key}" is missing{suffix}.')
    if demand.curve == "constant-elasticity" and product.low == 0:
        raise ValueError("price.low must be above 0 for constant-elasticity demand.")
    if demand.sales in ("poisson", "binomial") and product.noise:
        raise ValueError(
            f'{demand.sales.title()} sales set their own noise. Remove the key "noise".'
        )
    if demand.sales == "binomial" and (demand.curve != "logit" or product.shoppers % 1):
        raise ValueError('Binomial sales need curve = "logit" and a whole number of shoppers.')
    if demand.sales == "binomial" and (demand.growth != 1 or demand.season_amplitude):
        raise ValueError(
            "Binomial sales have a fixed number of shoppers, with no growth or season."
        )
    return product


def _list_effects(product: ProductConfig, covariates: Sequence[EffectConfig]) -> list[float]:
    effects = {covariate.name: covariate.effect for covariate in covariates}
    for name in product.effects.keys() - effects.keys():
        raise ValueError(f'there is no covariate "{name}". {format_suggestion(name, effects)}')
    return list((effects | product.effects).values())


def _transform_covariate(config: EffectConfig, values: FloatArray) -> FloatArray:
    if (config.offset, config.power) == (0, 1):
        return values
    with np.errstate(all="ignore"):
        values = (values + config.offset) ** config.power
    if not np.isfinite(values).all():
        raise ValueError(f'"{config.name}" takes values that its offset and power make undefined.')
    return values
