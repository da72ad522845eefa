"""A market with linear demand and normal noise, built from the tables of a scenario."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from pricing.common.schema import ConfigModel
from pricing.common.validation import format_suggestion
from pricing.pricers.assortment.action_set import PricePolytope
from pricing.pricers.assortment.constraints import AssortmentConstraints, BoundsAndCosts
from pricing.rules import Rule
from pricing.rules.base import quote_name
from pricing.rules.config import ProductName
from pricing.simulation.covariates import CovariateConfig
from pricing.simulation.environments.product.sections import PriceConfig
from pricing.simulation.scenario import BoundedFloat, NonNegativeFloat, UnitIntervalFloat
from solvers.arrays import FloatArray


class DemandConfig(ConfigModel):
    """The `[demand]` table: defaults for every product."""

    intercept: BoundedFloat | None = None
    slope: BoundedFloat | None = None
    noise: NonNegativeFloat = 0.0
    diversion: UnitIntervalFloat = 0.0
    """The fraction of the sales lost to a price rise that the other products gain, equally."""


class ProductConfig(PriceConfig, DemandConfig):
    """One `[[products]]` table. Its keys override those of `[price]` and `[demand]`."""

    name: ProductName
    cross: dict[ProductName, BoundedFloat] = Field(default_factory=dict)
    """The change in its units when another product's price rises by 1."""
    effects: dict[str, BoundedFloat] = Field(default_factory=dict)


class EffectConfig(CovariateConfig):
    """One `[[covariates]]` table, which adds effect x covariate to every product's units."""

    effect: BoundedFloat = 0.0


class AssortmentMarket(NamedTuple):
    """Expected units are intercepts + slopes @ prices + effects @ covariates."""

    constraints: AssortmentConstraints
    bounds: BoundsAndCosts
    start: FloatArray
    """NaN where the scenario gives none."""
    intercepts: FloatArray
    slopes: FloatArray
    effects: FloatArray
    noise_std: FloatArray
    covariates: Sequence[EffectConfig]

    def build_static_polytope(self) -> PricePolytope:
        """Return the prices that are reachable in any number of rounds."""
        static_set = self.constraints.build_static_set(self.bounds, self.start)
        return PricePolytope(self.constraints.rule_set, static_set, self.bounds.cost)

    def compute_profits(self, prices: FloatArray, levels: FloatArray) -> FloatArray:
        """Return the expected profit of each row of `prices`. `levels` is the units at price 0."""
        units = levels + prices @ self.slopes.T
        return np.asarray(((prices - self.bounds.cost) * units).sum(axis=-1))


def build_market(
    price: PriceConfig,
    demand: DemandConfig,
    covariates: Sequence[EffectConfig],
    products: Sequence[ProductConfig],
    rules: Sequence[Rule],
) -> AssortmentMarket:
    """Return the market that the tables of a scenario describe."""
    constraints = AssortmentConstraints(rules, [product.name for product in products])
    defaults = price.model_dump(exclude_unset=True) | demand.model_dump(exclude_unset=True)
    products = [_apply_defaults(product, defaults) for product in products]
    low, high, cost, start, intercepts, own_slopes, diversions, noise_std = (
        np.array([getattr(product, key) for product in products], dtype=np.float64)
        for key in ("low", "high", "cost", "start", "intercept", "slope", "diversion", "noise")
    )
    low = np.where(np.isnan(low), constraints.floors, low)
    high = np.where(np.isnan(high), constraints.ceilings, high)
    diverted = -own_slopes * diversions / max(len(products) - 1, 1)
    cross = dict(zip(constraints.products.names, diverted.tolist(), strict=True))
    slopes = np.array([_override_values(cross, p.cross, "product", p.name) for p in products])
    np.fill_diagonal(slopes, own_slopes)
    shared = {covariate.name: covariate.effect for covariate in covariates}
    effects = np.array([_override_values(shared, p.effects, "covariate", p.name) for p in products])
    bounds = BoundsAndCosts(low, high, cost)
    return AssortmentMarket(
        constraints, bounds, start, intercepts, slopes, effects, noise_std, covariates
    )


def _apply_defaults(product: ProductConfig, defaults: Mapping[str, float]) -> ProductConfig:
    inherited = {key: defaults[key] for key in defaults.keys() - product.model_fields_set}
    product, name = product.model_copy(update=inherited), quote_name(product.name)
    for key in ("intercept", "slope"):
        if getattr(product, key) is None:
            raise ValueError(f'the key "{key}" is missing for the product {name}.')
    if product.name in product.cross:
        raise ValueError(f'{name} has a cross effect on itself. Use "slope" instead.')
    return product


def _override_values(
    defaults: dict[str, float], overrides: dict[str, float], noun: str, product: str
) -> list[float]:
    for name in overrides:
        if name not in defaults:
            raise ValueError(
                f"there is no {noun} {quote_name(name)}, which {quote_name(product)} names. "
                + format_suggestion(name, defaults)
            )
    return list((defaults | overrides).values())
