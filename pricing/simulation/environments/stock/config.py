"""The schema of a scenario with limited stock."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from pricing.common.schema import ONE_OR_MORE, ConfigModel
from pricing.common.validation import format_suggestion
from pricing.pricers.stock.config import DEFAULT_CURVE, create_models, create_season
from pricing.pricers.stock.state import STOCK_POLICIES
from pricing.simulation.environments.stock.run import (
    PACINGS,
    Calendar,
    PacedPolicy,
    StockMarket,
    StockRun,
)
from pricing.simulation.scenario import (
    Metric,
    NonNegativeFloat,
    PolicyConfig,
    RandomStreams,
    Run,
    Scenario,
)

Amounts = Annotated[tuple[NonNegativeFloat, ...], ONE_OR_MORE]
AmountsByResource = Annotated[
    dict[str, NonNegativeFloat], BeforeValidator(lambda x: x if isinstance(x, dict) else {"": x})
]


class StockProductConfig(ConfigModel):
    """One `[[products]]` table. `units` is the demand at each price for a traffic of 1."""

    name: str = ""
    prices: Amounts
    units: Amounts
    spread: Annotated[NonNegativeFloat, Field(le=10)] = 0.0
    cost: NonNegativeFloat = 0.0
    start: NonNegativeFloat | None = None
    uses: dict[str, NonNegativeFloat] | None = None

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.units) == len(self.prices) == len(set(self.prices)):
            raise ValueError('give each price once, and one entry of "units" for each.')
        return self


class StockScenario(Scenario):
    """A scenario of `kind = "stock"`: a season of products that consume limited resources."""

    products: Annotated[tuple[StockProductConfig, ...], ONE_OR_MORE]
    stock: AmountsByResource | None = None
    stock_per_round: AmountsByResource | None = None
    markdown: bool = False
    traffic: Amounts = (1.0,)
    sales: Literal["poisson", "bernoulli"] = "poisson"

    POLICIES: ClassVar[Mapping[str, type]] = STOCK_POLICIES | {"calendar": Calendar}
    DEFAULT_POLICIES: ClassVar[Sequence[Any]] = ("lints", "greedy")
    POLICY_OPTIONS: ClassVar[Sequence[str]] = ("demand", "pacing")

    def check_policies(self, policy_configs: Sequence[PolicyConfig]) -> None:
        if (self.stock is None) == (self.stock_per_round is None):
            raise ValueError('give either "stock" or "stock_per_round".')
        names = [product.name for product in self.products]
        if len(set(names)) < len(names) or (len(names) > 1 and "" in names):
            raise ValueError('each product needs a "name" of its own.')
        _ = self._paced_policies
        if self.sales == "bernoulli" and (
            self._market.demand.max() * max(self.traffic) > 1 or self._market.log_stds.any()
        ):
            raise ValueError('Bernoulli sales need units x traffic of at most 1, and no "spread".')

    def create_run(self, policy_configs: Sequence[PolicyConfig], streams: RandomStreams) -> Run:
        return StockRun(self._market, self._paced_policies, streams)

    def estimate_seconds_per_round(self) -> float:
        return len(self.products) * (4e-7 + 6e-10 * self._market.season.program.tableau.size)

    def get_final_metrics(self) -> Sequence[Metric]:
        return [
            Metric("share_of_bound", "share of LP bound", ".1%"),
            Metric("stock_sold", "stock sold", ".1%"),
        ]

    @cached_property
    def _market(self) -> StockMarket:
        rates = self.stock_per_round or {}
        stock = self.stock or {name: rate * self.rounds for name, rate in rates.items()}
        prices, cost, uses, start = (
            {product.name: getattr(product, key) for product in self.products}
            for key in ("prices", "cost", "uses", "start")
        )
        uses = {name: amounts for name, amounts in uses.items() if amounts is not None}
        season = create_season(
            prices, stock, self.rounds, cost, uses or None, self.markdown, self.traffic, start
        )
        demand = [
            [product.units[product.prices.index(price)] for price in grid]
            for product, grid in zip(self.products, season.prices, strict=True)
        ]
        log_stds = np.array([product.spread for product in self.products])
        is_bernoulli = self.sales == "bernoulli"
        return StockMarket([*prices], [*stock], season, np.array(demand), log_stds, is_bernoulli)

    @cached_property
    def _paced_policies(self) -> list[PacedPolicy]:
        policies = []
        for label, policy, options in self.build_policy_configs():
            pacing = str(options.get("pacing", PACINGS[0]))
            if pacing not in PACINGS:
                hint = format_suggestion(pacing, PACINGS)
                raise ValueError(f'"{pacing}" is not a pacing. {hint}')
            models = create_models(self._market.season, options.get("demand", DEFAULT_CURVE))
            policies.append(PacedPolicy(label, policy, PACINGS.index(pacing), models))
        return policies
