"""The parameters of a retail market: the `[market]` table of a retail scenario."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pricing.common.schema import ConfigModel

MAX_SERIES = 50_000
DemandForm = Literal["constant-elasticity", "exponential", "linear", "logit"]
Share = Annotated[float, Field(ge=0, lt=1)]


class MarketConfig(ConfigModel):
    """A catalogue, its true demand and its price history. Every effect is off by default.

    Spreads, shocks and noise are standard deviations on the log scale. docs/evaluation.md
    describes each key.
    """

    products: int = Field(default=150, ge=1)
    groups: int = Field(default=25, ge=1)
    stores: int = Field(default=1, ge=1)
    units: float = Field(default=55.0, gt=0, le=1e9)
    elasticity: float = Field(default=-2.6, lt=-1, ge=-10)
    elasticity_spread: Share = 0.35
    price_error: Share = 0.15
    price_bias: float = Field(default=0.0, ge=-0.5, le=0.5)
    margin: float | None = Field(default=None, gt=0, lt=1)

    history_weeks: int = Field(default=104, ge=1, le=1040)
    price_changes_per_year: float = Field(default=4.0, ge=0, le=52)
    price_change_size: Share = 0.04
    price_endings: tuple[Share, ...] = ()
    endogeneity: float = Field(default=0.0, ge=-1, le=1)

    noise: Share = 0.2
    drift: Share = 0.0
    group_shock: Share = 0.0
    seasonality: Share = 0.0
    inflation: float = Field(default=0.0, ge=-0.5, le=1)
    stockout_rate: Share = 0.0

    promotion_rate: Share = 0.0
    promotion_depth: tuple[Share, Share] = (0.1, 0.3)
    promotion_elasticity_ratio: float = Field(default=2.0, ge=0, le=5)
    promotion_dip: float = Field(default=1.0, ge=0, le=5)
    promotion_column: bool = True

    demand: DemandForm = "constant-elasticity"
    substitution: float = Field(default=0.0, ge=0, le=0.9)
    group_column: bool = True
    reference_effect: float = Field(default=0.0, ge=-5, le=5)
    loss_aversion: float = Field(default=1.0, ge=1, le=5)
    reference_memory: Share = 0.7
    left_digit_bias: Share = 0.0

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.products * self.stores > MAX_SERIES:
            raise ValueError(f"products times stores must be at most {MAX_SERIES:,}.")
        if self.promotion_depth[0] > self.promotion_depth[1]:
            raise ValueError("promotion_depth must be [smallest, largest], such as [0.1, 0.3].")
        return self
