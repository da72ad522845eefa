"""The schema of an assortment scenario."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar

from pydantic import Field

from pricing.bandits.policies.linear import OFUL, SievedGreedy
from pricing.common.covariates import CovariateReader
from pricing.common.schema import ONE_OR_MORE
from pricing.pricers.assortment.policies import ASSORTMENT_POLICIES
from pricing.rules.config import RulesConfig
from pricing.simulation.covariates import list_replay_files
from pricing.simulation.environments.assortment.environment import (
    AssortmentMarket,
    DemandConfig,
    EffectConfig,
    ProductConfig,
    build_market,
)
from pricing.simulation.environments.assortment.run import AssortmentRun, create_state
from pricing.simulation.environments.product.sections import PriceConfig
from pricing.simulation.scenario import (
    SHARE_OF_BEST,
    Metric,
    PolicyConfig,
    RandomStreams,
    Run,
    Scenario,
    check_memory,
)


class AssortmentScenario(Scenario):
    """A scenario of `kind = "assortment"`: several products priced jointly under rules."""

    products: Annotated[tuple[ProductConfig, ...], ONE_OR_MORE]
    price: PriceConfig = Field(default_factory=PriceConfig)
    demand: DemandConfig = Field(default_factory=DemandConfig)
    covariates: Annotated[tuple[EffectConfig, ...], ONE_OR_MORE] = ()
    rules: RulesConfig = Field(default_factory=RulesConfig)

    POLICIES: ClassVar[Mapping[str, type]] = ASSORTMENT_POLICIES
    DEFAULT_POLICIES: ClassVar[Sequence[Any]] = ("look-ahead", "greedy", "lints", "cils")
    POLICY_OPTIONS: ClassVar[Sequence[str]] = ("half_life", "knows_horizon")

    def check_policies(self, policy_configs: Sequence[PolicyConfig]) -> None:
        CovariateReader([covariate.name for covariate in self.covariates])
        market = self._market
        value_count = len(self.products) * (len(self.products) + len(self.covariates) + 2) ** 2
        check_memory(32.0 * len(policy_configs) * value_count, "So many products")
        for config in policy_configs:
            create_state(market, config, self.rounds)
        market.constraints.build_round_set(market.bounds, market.start)

    def create_run(self, policy_configs: Sequence[PolicyConfig], streams: RandomStreams) -> Run:
        return AssortmentRun(self._market, policy_configs, self.rounds, streams)

    def estimate_seconds_per_round(self) -> float:
        count = len(self.products)
        seconds = 5e-5 + 1e-5 * count + 2e-8 * count * (count + len(self.covariates)) ** 2
        policies = (config.policy for config in self.build_policy_configs())
        return seconds * (20 if any(isinstance(p, OFUL | SievedGreedy) for p in policies) else 1)

    def get_final_metrics(self) -> Sequence[Metric]:
        return [SHARE_OF_BEST]

    def get_input_files(self) -> list[str]:
        return list_replay_files(self.covariates)

    @cached_property
    def _market(self) -> AssortmentMarket:
        rules = self.rules.build_rules()
        return build_market(self.price, self.demand, self.covariates, self.products, rules)
