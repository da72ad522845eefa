"""The schema of each TOML table in a product scenario."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pricing.common.schema import ConfigModel
from pricing.common.validation import MAX_MAGNITUDE, check_float
from pricing.simulation.covariates import CovariateConfig
from pricing.simulation.environments.product.demand import SALES_DISTRIBUTIONS, TRUE_CURVES
from pricing.simulation.scenario import (
    BoundedFloat,
    NonNegativeFloat,
    PositiveInt,
    UnitIntervalFloat,
)


class ParameterDistribution(ConfigModel):
    """A number drawn for each run and product: uniform, normal, or normal truncated to a range."""

    low: BoundedFloat = 0.0
    high: BoundedFloat = 0.0
    mean: BoundedFloat = 0.0
    sd: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _check_distribution(self) -> Self:
        if self.model_fields_set not in ({"low", "high"}, {"mean", "sd"}, set(dict(self))):
            raise ValueError('give a number, or "low" and "high", or "mean" and "sd", or all four.')
        if len(self.model_fields_set) == 4 and not (self.low < self.high and self.sd > 0):
            raise ValueError("a truncated normal needs low below high, and sd above 0.")
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g}).")
        return self


def _parse_distribution(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    if isinstance(value, str | bool):
        raise ValueError(f"it must be a number, not {value!r}.")
    return {"mean": check_float("it", value, -MAX_MAGNITUDE, MAX_MAGNITUDE), "sd": 0.0}


Parameter = Annotated[ParameterDistribution, BeforeValidator(_parse_distribution)]


class PriceConfig(ConfigModel):
    """The `[price]` table: the price range, the unit cost and the first price."""

    low: NonNegativeFloat | None = None
    high: NonNegativeFloat | None = None
    cost: NonNegativeFloat = 0.0
    start: NonNegativeFloat | None = None


class _CurveConfig(ConfigModel):
    intercept: Parameter | None = None
    slope: Parameter | None = None
    noise: NonNegativeFloat = 0.0
    shoppers: Annotated[NonNegativeFloat, Field(gt=0)] = 1.0


class DemandConfig(_CurveConfig):
    """The `[demand]` table: the true curve and the distribution of sales."""

    curve: Literal[TRUE_CURVES] = "linear"  # type: ignore[valid-type]
    sales: Literal[SALES_DISTRIBUTIONS] = "normal"  # type: ignore[valid-type]
    outliers: UnitIntervalFloat = 0.0
    outlier_size: NonNegativeFloat = 10.0
    growth: Annotated[NonNegativeFloat, Field(gt=0)] = 1.0
    season_amplitude: Annotated[NonNegativeFloat, Field(lt=1)] = 0.0
    season_period: Annotated[NonNegativeFloat, Field(gt=0)] = 52.0


class ReferencePriceConfig(ConfigModel):
    """Adds effect x (reference price - price) to the linear predictor.

    After each round the reference price becomes memory x itself + (1 - memory) x the price.
    """

    effect: NonNegativeFloat = 0.0
    memory: Annotated[NonNegativeFloat, Field(lt=1)] = 0.0


class RivalConfig(ConfigModel):
    """Adds effect x (rival's price - price). The rival charges our price of `delay` rounds ago."""

    effect: NonNegativeFloat = 0.0
    delay: Annotated[PositiveInt, Field(le=1000)] = 1


class ProductConfig(PriceConfig, _CurveConfig):
    """`count` products. Their keys replace those of `[price]` and `[demand]`."""

    name: str = ""
    count: PositiveInt = 1
    effects: dict[str, BoundedFloat] = Field(default_factory=dict)


class EffectConfig(CovariateConfig):
    """Adds effect x (covariate + offset)^power to the intercept, and likewise for the slope."""

    effect: BoundedFloat = 0.0
    slope_effect: BoundedFloat = 0.0
    offset: BoundedFloat = 0.0
    power: BoundedFloat = 1.0


class ShiftConfig(ConfigModel):
    """Changes demand from `round` on, as a step, or as a linear ramp `over` some rounds."""

    round: PositiveInt
    over: PositiveInt = 1
    intercept_change: BoundedFloat = 0.0
    slope_change: BoundedFloat = 0.0
