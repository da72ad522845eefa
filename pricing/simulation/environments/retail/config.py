"""The scenario file of kind "retail"."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, ValidationInfo, field_validator

from pricing.bandits.policies.linear import resolve_policy
from pricing.common.schema import ConfigModel
from pricing.common.validation import check_integer
from pricing.pricers.single.policies import DEFAULT_POLICY, PRICE_POLICIES
from pricing.recommendation.options import RecommendationOptions
from pricing.simulation.environments.retail.demand import Assortment
from pricing.simulation.environments.retail.market import RetailMarket
from pricing.simulation.environments.retail.market_config import MAX_SERIES, MarketConfig
from pricing.simulation.environments.retail.oracle import DEFAULT_MAX_CHANGE
from pricing.simulation.environments.retail.run import HELD, ORACLE, RetailRun
from pricing.simulation.scenario import (
    Metric,
    PolicyConfig,
    RandomStreams,
    Run,
    Scenario,
    check_memory,
)

MAX_WEEKS = 1040
MAX_DRAWN_ELASTICITY = -0.1
HISTORY_COLUMNS = ("date", "product", "price", "units")
BYTES_PER_SALES_ROW = 400
Amount = Annotated[float, Field(gt=0, le=1e15)]


class RetailProduct(ConfigModel):
    """One series of a given catalogue. `units` are weekly sales at `price`."""

    name: str
    store: str = ""
    group: str = ""
    price: Amount
    cost: float = Field(ge=0, le=1e15)
    units: Amount
    elasticity: float = Field(ge=-50, le=50)
    elasticity_std: float = Field(0.0, ge=0, le=50)
    promo_elasticity: float | None = Field(None, ge=-50, le=0)


class RetailScenario(Scenario):
    """The weekly job in a closed loop. A round is a week."""

    rounds: int = Field(52, ge=1, le=MAX_WEEKS, strict=True)
    runs: int = Field(3, ge=1, le=10_000, strict=True)
    market: MarketConfig = MarketConfig()
    products: tuple[RetailProduct, ...] = Field((), max_length=MAX_SERIES)
    history: Path | None = None
    rules: dict[str, Any] | None = None

    DEFAULT_POLICIES: ClassVar[Sequence[Any]] = (DEFAULT_POLICY, HELD, ORACLE)
    POLICY_OPTIONS: ClassVar[Sequence[str]] = (
        "demand",
        "export_weeks",
        "holdout",
        "margin",
        "max_changes",
        "min_change",
        "objective",
        "same_price",
        "test_budget",
    )

    @field_validator("history")
    @classmethod
    def _resolve_history(cls, path: Path, info: ValidationInfo) -> Path:
        return Path((info.context or {}).get("directory", ""), path)

    def parse_policy(self, entry: Any) -> Any:
        """Return a baseline or the default policy by name, and any other policy as an object."""
        if isinstance(entry, dict) and entry.keys() == {"name"}:
            entry = entry["name"]
        name = entry.strip().casefold() if isinstance(entry, str) else None
        if name in (HELD, ORACLE, DEFAULT_POLICY):
            return name
        try:
            return resolve_policy(entry, PRICE_POLICIES)
        except ValueError as error:
            raise ValueError(f'{error} The baselines are "{HELD}" and "{ORACLE}".') from None

    def check_policies(self, policy_configs: Sequence[PolicyConfig]) -> None:
        keys = {(product.name, product.store) for product in self.products}
        if len(keys) < len(self.products):
            raise ValueError('each of the products needs its own "name" or "store".')
        if self.history is not None and not self.products:
            raise ValueError('"history" needs the [[products]] that it describes.')
        row_count = self._count_rows()
        check_memory(BYTES_PER_SALES_ROW * row_count, f"A history of {row_count:,} rows")
        for _, _, options in policy_configs:
            settings = {key: options[key] for key in RecommendationOptions._fields & options.keys()}
            RecommendationOptions(rules=self.rules, **settings).validate()
            if "export_weeks" in options:
                check_integer("export_weeks", options["export_weeks"], 1)

    def create_run(self, policy_configs: Sequence[PolicyConfig], streams: RandomStreams) -> Run:
        rng = streams.create_environment_rng()
        seed = int(rng.integers(2**31))
        assortment = self._draw_assortment(rng) if self.products else None
        market = RetailMarket(self.market, seed, self.rounds, assortment, self._sales_history)
        max_change = (self.rules or {}).get("max_change", DEFAULT_MAX_CHANGE)
        return RetailRun(market, policy_configs, self.rules, min(float(max_change), 0.9))

    def estimate_seconds_per_round(self) -> float:
        return 0.1 + 5e-6 * self._count_rows()

    def get_final_metrics(self) -> Sequence[Metric]:
        return [
            Metric("gain_over_held", "gain over held prices", ".1%"),
            Metric("captured", "share of oracle's gain", ".0%"),
        ]

    def get_input_files(self) -> list[str]:
        return [] if self.history is None else [str(self.history)]

    def _count_rows(self) -> int:
        series_count = len(self.products) or self.market.products * self.market.stores
        if self._sales_history is None:
            return series_count * (self.market.history_weeks + self.rounds)
        return len(self._sales_history) + series_count * self.rounds

    @cached_property
    def _sales_history(self) -> pd.DataFrame | None:
        if self.history is None:
            return None
        try:
            history = pd.read_parquet(self.history)
        except (OSError, ValueError):
            history = pd.DataFrame()
        if history.empty or not set(HISTORY_COLUMNS) <= set(history):
            raise ValueError(
                f"history: {self.history} is missing, or is not the Parquet file that was written "
                "with this scenario. Keep the two files together, or run fit again."
            )
        keys = [(product.name, product.store) for product in self.products]
        stores = history.get("store", [""] * len(history))
        history_keys = pd.MultiIndex.from_arrays([history["product"], stores])
        if not (is_known := pd.MultiIndex.from_tuples(keys).isin(history_keys)).all():
            raise ValueError(f'"{keys[is_known.argmin()][0]}" has no sales in {self.history}.')
        return history[history_keys.isin(keys)]

    def _draw_assortment(self, rng: np.random.Generator) -> Assortment:
        """Return the catalogue, with true elasticities drawn around the given ones.

        Half of each error's variance is common to all series, as confounding is.
        """
        table = pd.DataFrame([product.model_dump() for product in self.products])
        error = (rng.normal() + rng.normal(size=len(table))) / np.sqrt(2)
        elasticity = table["elasticity"] + table["elasticity_std"] * error
        elasticity = elasticity.clip(upper=MAX_DRAWN_ELASTICITY)
        promo_elasticity = table["promo_elasticity"].astype(float)
        promo_elasticity = promo_elasticity.fillna(
            self.market.promotion_elasticity_ratio * elasticity
        )
        ungrouped_index = np.where(table["group"] == "", table.index, -1)
        return Assortment(
            table["name"].tolist(),
            table["store"].tolist(),
            table["group"].tolist(),
            table.groupby(["group", "store", ungrouped_index]).ngroup().to_numpy(),
            table["price"].to_numpy(),
            table["cost"].to_numpy(),
            table["units"].to_numpy(),
            elasticity.to_numpy(),
            promo_elasticity.to_numpy(),
        )
