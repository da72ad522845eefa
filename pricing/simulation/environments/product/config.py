"""The scenario file for one product or a catalogue."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar

from pydantic import Field

from pricing.common.covariates import CovariateReader
from pricing.common.schema import ONE_OR_MORE
from pricing.common.validation import check_integer
from pricing.pricers.single.policies import PRICE_POLICIES
from pricing.rules.config import RulesConfig
from pricing.simulation.covariates import list_replay_files
from pricing.simulation.environments.product.environment import Carryover, ProductEnvironment
from pricing.simulation.environments.product.run import Agent, ProductRun, create_agent
from pricing.simulation.environments.product.sections import (
    DemandConfig,
    EffectConfig,
    PriceConfig,
    ProductConfig,
    ReferencePriceConfig,
    RivalConfig,
    ShiftConfig,
)
from pricing.simulation.scenario import (
    SHARE_OF_BEST,
    Metric,
    PolicyConfig,
    RandomStreams,
    Run,
    Scenario,
    check_memory,
)

MAX_PRODUCTS = 100_000


class ProductScenario(Scenario):
    """A scenario of independent products, each with its own price range and demand curve."""

    price: PriceConfig = Field(default_factory=PriceConfig)
    demand: DemandConfig = Field(default_factory=DemandConfig)
    covariates: Annotated[tuple[EffectConfig, ...], ONE_OR_MORE] = ()
    shifts: Annotated[tuple[ShiftConfig, ...], ONE_OR_MORE] = ()
    products: Annotated[tuple[ProductConfig, ...], ONE_OR_MORE] = ()
    reference_price: ReferencePriceConfig = Field(default_factory=ReferencePriceConfig)
    rival: RivalConfig = Field(default_factory=RivalConfig)
    rules: RulesConfig | None = None

    POLICIES: ClassVar[Mapping[str, type]] = PRICE_POLICIES
    DEFAULT_POLICIES: ClassVar[Sequence[Any]] = ("look-ahead", "greedy", "lints", "oful", "sieved")
    POLICY_OPTIONS: ClassVar[Sequence[str]] = (
        "demand",
        "half_life",
        "interactions",
        "knows_horizon",
        "pooled",
    )

    def check_policies(self, policy_configs: Sequence[PolicyConfig]) -> None:
        CovariateReader([covariate.name for covariate in self.covariates])
        check_integer("The number of products", self._product_count, 1, MAX_PRODUCTS)
        size = 2 * len(self.covariates) + 3
        product_bytes = 16 * size**2 + 64 * (8 * size + 64) + 8 * self.rival.delay
        total_bytes = 2.0 * self._product_count * len(policy_configs) * product_bytes
        check_memory(total_bytes, "So many products and covariates")
        _ = self._agents  # Building them validates each product.

    def create_run(self, policy_configs: Sequence[PolicyConfig], streams: RandomStreams) -> Run:
        return ProductRun(self._environment, self._agents, streams)

    def estimate_seconds_per_round(self) -> float:
        return self._product_count * (3e-7 + 1.5e-9 * (len(self.covariates) + 3) ** 2)

    def get_round_metrics(self) -> Sequence[Metric]:
        return [Metric("gain_over_fixed", "gain over best fixed price")]

    def get_final_metrics(self) -> Sequence[Metric]:
        return [SHARE_OF_BEST]

    def get_input_files(self) -> list[str]:
        return list_replay_files(self.covariates)

    @cached_property
    def _product_count(self) -> int:
        return sum(product.count for product in self.products) or 1

    @cached_property
    def _environment(self) -> ProductEnvironment:
        tables = (self.price, self.demand, self.covariates, self.shifts, self.products)
        rules = self.rules.build_rules() if self.rules else ()
        reference, rival = self.reference_price, self.rival
        carryover = Carryover(reference.effect, reference.memory, rival.effect, rival.delay)
        return ProductEnvironment(*tables, carryover, rules, self.rounds, self.seed)

    @cached_property
    def _agents(self) -> list[Agent]:
        return [create_agent(self._environment, config) for config in self.build_policy_configs()]
