"""The scenario file for a Bernoulli bandit, and the Lai-Robbins lower bound on its regret."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import rel_entr

from pricing.bandits.limits import MAX_ARMS
from pricing.bandits.policies.bernoulli import BERNOULLI_POLICIES, Gittins, Thompson
from pricing.bandits.posteriors.beta import check_prior
from pricing.common.validation import check_array, check_integer, get_nesting_depth
from pricing.simulation.environments.bandit_run import LATE_METRICS, check_round_duration
from pricing.simulation.environments.bernoulli.run import TEST_METRICS, BernoulliRun, StoppingRule
from pricing.simulation.scenario import (
    Metric,
    PolicyConfig,
    PositiveInt,
    RandomStreams,
    Run,
    Scenario,
    check_memory,
)
from solvers.arrays import FloatArray, IntArray

MAX_TESTED_ARMS = 1000


class BernoulliScenario(Scenario):
    """Without `rates`, each run draws those of `arms` arms in `contexts` contexts from `prior`."""

    rates: Any = None
    arms: PositiveInt | None = None
    contexts: PositiveInt | None = None
    prior: Any = (1.0, 1.0)
    batch: PositiveInt = 1
    stopping: StoppingRule | None = None

    REWARD_NAME: ClassVar[str] = "reward"
    POLICIES: ClassVar[Mapping[str, type]] = BERNOULLI_POLICIES
    DEFAULT_POLICIES: ClassVar[Sequence[Any]] = ("thompson", "ucb", "greedy", "split")
    POLICY_OPTIONS: ClassVar[Sequence[str]] = ("prior", "stops")

    def check_policies(self, configs: Sequence[PolicyConfig]) -> None:
        """Check the rates, the size limits and each policy's options."""
        contexts, arms = self._get_shape()
        check_integer("The number of arms", arms, 1, MAX_ARMS)
        float_count = 6.0 * arms * (contexts + 2) + 3 * min(self.batch, self.rounds)
        check_memory(16 * float_count * len(configs), "So many arms, contexts and pending outcomes")
        check_round_duration(max(_estimate_seconds(config.policy, arms) for config in configs))
        check_prior(self.prior, contexts, arms)
        self._build_priors(configs)
        self._get_stopping_rules(configs)
        if self.stopping:
            if contexts > 1:
                raise ValueError("a test that stops names one winner, so it can have no contexts.")
            check_integer("The number of arms in a test that stops", arms, 2, MAX_TESTED_ARMS)

    def create_run(self, configs: Sequence[PolicyConfig], streams: RandomStreams) -> Run:
        """Implement `Scenario.create_run`."""
        if self.rates is None:
            prior = check_prior(self.prior, *self._get_shape())
            rates = streams.create_environment_rng(0).beta(prior[..., 0], prior[..., 1])
        else:
            rates = self._fixed_rates
        rules = self._get_stopping_rules(configs)
        priors, batch = self._build_priors(configs), min(self.batch, self.rounds)
        return BernoulliRun(configs, priors, rules, rates, self.rounds, batch, streams)

    def estimate_seconds_per_round(self) -> float:
        """Return the mean over the policies."""
        arms, configs = self._get_shape()[1], self.build_policy_configs()
        return float(np.mean([_estimate_seconds(config.policy, arms) for config in configs]))

    def get_final_metrics(self) -> Sequence[Metric]:
        """Return the metrics of a test if any policy stops early."""
        rules = self._get_stopping_rules(self.build_policy_configs())
        return TEST_METRICS if any(rules) else LATE_METRICS

    def compute_reference_curves(self, rounds: IntArray) -> Mapping[str, FloatArray]:
        """Return the Lai-Robbins bound if the rates are fixed."""
        if self.rates is None:
            return {}
        rates = self._fixed_rates
        rounds_per_context = np.maximum(rounds / len(rates), 1.0)
        return {
            "Lai-Robbins bound (asymptotic)": compute_lai_robbins_constant(rates)
            * np.log(rounds_per_context)
        }

    def _get_stopping_rules(self, configs: Sequence[PolicyConfig]) -> list[StoppingRule | None]:
        return [self.stopping if config.get_flag("stops") else None for config in configs]

    def _get_shape(self) -> tuple[int, int]:
        if self.rates is None:
            if self.arms is None:
                raise ValueError('give the arms\' "rates", or a number of "arms" to draw them for.')
            return self.contexts or 1, self.arms
        contexts, arms = self._fixed_rates.shape
        if self.arms not in (None, arms) or self.contexts not in (None, contexts):
            raise ValueError(f"the rates are for arms = {arms} and contexts = {contexts}.")
        return contexts, arms

    @cached_property
    def _fixed_rates(self) -> FloatArray:
        shape = (None, None) if get_nesting_depth(self.rates) > 1 else (None,)
        rates = np.atleast_2d(check_array("rates", self.rates, shape))
        if (invalid := rates[(rates < 0) | (rates > 1)]).size:
            raise ValueError(
                f"rates must be between 0 and 1, not {invalid[0]:g}. Write 4% as 0.04."
            )
        return rates

    def _build_priors(self, configs: Sequence[PolicyConfig]) -> list[FloatArray]:
        shape = self._get_shape()
        return [check_prior(config.options.get("prior", self.prior), *shape) for config in configs]


def compute_lai_robbins_constant(rates: FloatArray) -> float:
    """Return the asymptotic lower bound on regret / ln(rounds), summed over the contexts."""
    best = rates.max(axis=1, keepdims=True)
    divergences = rel_entr(rates, best) + rel_entr(1 - rates, 1 - best)
    is_suboptimal = divergences > 0
    return float(((best - rates)[is_suboptimal] / divergences[is_suboptimal]).sum())


def _estimate_seconds(policy: Any, arms: int) -> float:
    """Return the worst-case duration of one round."""
    if isinstance(policy, Gittins):
        return 1e-8 * arms + 1e-7 / (1 - policy.discount) ** 2
    return 5e-8 + arms * (5e-8 * policy.draws if isinstance(policy, Thompson) else 1e-8)
