"""Recording of the problems that a scenario's policies solve in the first rounds of a run."""

import math
from contextlib import suppress
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any

from pricing.bandits.policies.linear import POLICIES, Policy
from pricing.demand.curves import LINEAR, DemandCurve, DemandPosterior
from pricing.pricers.single.price_range import PriceRange
from pricing.simulation.environments.product.config import ProductScenario
from pricing.simulation.loading import Source, load_scenario
from pricing.simulation.scenario import RandomStreams, Scenario
from solvers import Polytope, PolytopeSolver, Solution
from solvers.arrays import FloatArray
from solvers.bounds import Bounds
from solvers.problems import Problem, record_problems

# A catalogue makes many decisions in each round, and this many are enough to sample from.
MAX_DECISIONS = 400


def record_scenario_problems(source: Source, round_count: int, **overrides: Any) -> list[Problem]:
    """Simulate up to `round_count` rounds, with `overrides` replacing the scenario's keys."""
    scenario = load_scenario(source, **overrides)
    round_count = min(round_count, scenario.rounds)
    with record_problems() as problems, suppress(_DecisionLimitError):
        if not isinstance(scenario, ProductScenario):
            _simulate_rounds(scenario, round_count)
        elif policies := _wrap_policies(scenario):
            _simulate_rounds(
                load_scenario(source, policies=policies, seed=scenario.seed), round_count
            )
    if not problems:
        raise ValueError(
            f"In its first {round_count:,} rounds this scenario calls no solver, so there is "
            f"nothing to compare. Use one of the policies {', '.join(POLICIES)}, on a polytope or "
            "on a price range with linear demand."
        )
    return problems


class _DecisionLimitError(Exception):
    """Stops a run after `MAX_DECISIONS` decisions."""


class _PriceRangeAdapter:
    """An action set that solves a policy's problems on a price range as a polytope in one price."""

    def __init__(self, prices: PriceRange) -> None:
        self._solver = PolytopeSolver(Polytope(lower=[prices.low], upper=[prices.high]))
        self._cost = prices.cost

    def best(self, curve: DemandCurve) -> Solution:
        linear_term = curve.predict_units(0.0) - self._cost * curve.slope
        return self._solver.quadratic([[curve.slope]], [linear_term])

    def bounds(self, posterior: DemandPosterior, radius: float) -> Bounds:
        curve, slope_std = posterior.mean_curve, math.sqrt(posterior.slope_variance)
        root = [[math.sqrt(posterior.level_variance), 0.0], [-curve.pivot * slope_std, slope_std]]
        means = [[curve.predict_units(0.0), curve.slope]]
        return self._solver.quartic_bounds([self._cost], means, [root], radius)


def _simulate_rounds(scenario: Scenario, round_count: int) -> None:
    run = scenario.create_run(scenario.build_policy_configs(), RandomStreams(scenario.seed, 0))
    for round_index in range(round_count):
        run.simulate_rounds(round_index, 1)


def _wrap_policies(scenario: Scenario) -> list[dict[str, Any]]:
    """Return policy entries that repeat each decision on a polytope, as a range needs no solver."""
    decision_counter = count(1)

    def choose(
        policy: Policy, prices: PriceRange, posterior: DemandPosterior, normals: FloatArray
    ) -> Any:
        if next(decision_counter) > MAX_DECISIONS:
            raise _DecisionLimitError
        if posterior.mean_curve.curve == LINEAR:
            policy.choose(_PriceRangeAdapter(prices), posterior, normals)
        return policy.choose(prices, posterior, normals)

    return [
        {"name": SimpleNamespace(choose=partial(choose, policy)), "label": label, **options}
        for label, policy, options in scenario.build_policy_configs()
        if type(policy) in POLICIES.values()
    ]
