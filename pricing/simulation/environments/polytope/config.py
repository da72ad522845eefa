"""The scenario file for a linear bandit on a polytope of features."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from pricing.bandits.policies.linear import POLICIES, Greedy, LinTS
from pricing.simulation.environments.polytope.environment import PolytopeConfig, Vector
from pricing.simulation.environments.polytope.run import PolicyState, PolytopeRun
from pricing.simulation.scenario import (
    Metric,
    NonNegativeFloat,
    PolicyConfig,
    RandomStreams,
    Run,
    Scenario,
)


class PolytopeScenario(Scenario):
    """`kind = "features"`. Without `theta`, each run draws it from N(0, `theta_sd`^2 I)."""

    polytope: PolytopeConfig
    theta: Vector | None = None
    theta_sd: NonNegativeFloat = 1.0
    noise: NonNegativeFloat = 1.0

    REWARD_NAME: ClassVar[str] = "reward"
    POLICIES: ClassVar[Mapping[str, type]] = POLICIES
    DEFAULT_POLICIES: ClassVar[Sequence[Any]] = tuple(POLICIES)
    POLICY_OPTIONS: ClassVar[Sequence[str]] = ("ridge", "noise", "backend")

    def check_policies(self, configs: Sequence[PolicyConfig]) -> None:
        """Check `theta` and each policy's options."""
        size = self.polytope.build_base_polytope().dimension
        if self.theta is not None and len(self.theta) != size:
            raise ValueError(f"theta has {len(self.theta)} numbers, for {size} features.")
        if self.theta is not None and "theta_sd" in self.model_fields_set:
            raise ValueError("give theta, or theta_sd to draw it in each run, but not both.")
        self.create_run(configs, RandomStreams(self.seed, 0))

    def create_run(self, configs: Sequence[PolicyConfig], streams: RandomStreams) -> Run:
        """Implement `Scenario.create_run`."""
        base, rng = self.polytope.build_base_polytope(), streams.create_environment_rng(0)
        theta = np.array(self.theta or rng.normal(0.0, self.theta_sd, base.dimension), dtype=float)
        states = [PolicyState(config, base, self.noise) for config in configs]
        polytopes = self.polytope.generate_polytopes(streams.create_environment_rng(1))
        return PolytopeRun(states, polytopes, theta, self.noise, streams)

    def estimate_seconds_per_round(self) -> float:
        """Scale the cost of one linear program by the number that the policies solve."""
        base = self.polytope.build_base_polytope()
        lp_seconds = 5e-5 + 1e-7 * base.dimension * (len(base.b) + self.polytope.random_rows)
        policies = [config.policy for config in self.build_policy_configs()]
        needs_one_lp = all(isinstance(policy, Greedy | LinTS) for policy in policies)
        return lp_seconds * (2 if needs_one_lp else 50)

    def get_final_metrics(self) -> Sequence[Metric]:
        """Return the estimation error and the largest constraint violation."""
        error = Metric("estimate_error", "error of estimate", ".3g")
        return [error, Metric("violation", "violation", ".0e")]
