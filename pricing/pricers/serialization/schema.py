"""The saved state of each pricer: the constructor's arguments, and what has changed since.

The field names of these classes are the saved format. Changing one needs a higher `FORMAT` and a
step in `migrations`. This module imports pydantic, so import it only to save or load.
"""

from typing import Any

from pydantic import Field, NonNegativeInt

from pricing.common.state_schema import RandomState, StateModel
from pricing.pricers.serialization.model_schema import OnlineModelState


class BasePricerState(StateModel):
    """The fields of every pricer. `models` has one entry per product."""

    policy: Any
    random: RandomState
    models: list[OnlineModelState]
    categories: list[tuple[NonNegativeInt, str]] = Field(default_factory=list)
    """The covariate index and the label of each category, in order of appearance."""


class PricerSettings(StateModel):
    """The arguments of `Pricer`."""

    low: float
    high: float
    cost: float
    covariates: list[str]
    horizon: int | None
    start: float | None
    demand: str
    half_life: float | None
    interactions: tuple[str, ...] = ()


class PricerState(BasePricerState):
    """A `Pricer`. `current_price` is NaN until a price is given or chosen."""

    settings: PricerSettings
    rules: list[dict[str, Any]]
    start_price: float
    current_price: float
    decision_count: NonNegativeInt


class AssortmentSettings(StateModel):
    """The arguments of `AssortmentPricer`. Prices and costs are in the order of `products`."""

    products: list[str]
    low: list[float]
    high: list[float]
    cost: list[float]
    covariates: list[str]
    horizon: int | None
    start: list[float | None]
    half_life: float | None


class AssortmentPricerState(BasePricerState):
    """An `AssortmentPricer`. A current price is NaN until one is given or chosen."""

    settings: AssortmentSettings
    rules: list[dict[str, Any]]
    current_prices: list[float]
    decision_count: NonNegativeInt


class StockProductState(StateModel):
    """One product of a `StockPricer`. `uses` is in the order of the resources."""

    name: str
    prices: list[float]
    cost: float
    start: float
    uses: list[float]
    price_ceiling: float


class ResourceState(StateModel):
    """One resource of a `StockPricer`, with the amount that remains."""

    name: str
    stock: float


class StockSettings(StateModel):
    """The arguments of `StockPricer` that apply to all products."""

    horizon: int
    markdown: bool
    traffic: list[float]
    covariates: list[str] = Field(default_factory=list)
    demand: str


class StockPricerState(BasePricerState):
    """A `StockPricer`. Lists keep the order of names, even if another JSON tool sorts keys."""

    settings: StockSettings
    products: list[StockProductState]
    resources: list[ResourceState]
    round_index: NonNegativeInt


SCHEMAS: dict[str, type[BasePricerState]] = {
    "Pricer": PricerState,
    "AssortmentPricer": AssortmentPricerState,
    "StockPricer": StockPricerState,
}
