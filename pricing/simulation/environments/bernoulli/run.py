"""One run of a Bernoulli bandit, with batched feedback and optional Bayesian early stopping."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from pricing.bandits.action_sets import UnitArms
from pricing.bandits.policies.bernoulli import Gittins
from pricing.bandits.policies.linear import Policy
from pricing.bandits.posteriors import best_arm
from pricing.bandits.posteriors.beta import BetaPosterior
from pricing.common.schema import ConfigModel
from pricing.simulation.environments import bandit_run
from pricing.simulation.environments.bandit_run import ARM, REGRET, REWARD, BanditRun, log_round
from pricing.simulation.plots import FigureSection, Plot, Series
from pricing.simulation.scenario import (
    Metric,
    NonNegativeFloat,
    PolicyConfig,
    PositiveInt,
    RandomStreams,
    UnitIntervalFloat,
)
from solvers.arrays import FloatArray, IntArray
from solvers.jit import call_kernel, jit_allocating, jit_kernel, jit_when_called

TEST_METRICS = (
    Metric("test_rounds", "test length", ",.0f"),
    Metric("test_regret", "regret in test"),
    Metric("right_winner", "right winner", ".1%"),
)
TEST_DEFINITIONS = (
    "A test ends when its stopping rule is met, or else with the run, and its winner takes all "
    "later rounds. So regret, unlike regret in test, includes the cost of keeping a wrong winner."
)
MAX_PLOTTED_ARMS, MAX_PLOTTED_POINTS = 8, 40


class StoppingRule(ConfigModel):
    """Ends a test, after which the arm with the highest posterior mean is always pulled.

    Attributes:
        every: The number of rounds between interim analyses.
        least: The minimum number of rounds.
        confidence: The required probability that no other arm is better by more than `tolerance`.
        tolerance: A fraction of the selected arm's rate.
    """

    every: PositiveInt = 100
    least: PositiveInt = 1
    confidence: Annotated[UnitIntervalFloat, Field(gt=0.5)] = 0.95
    tolerance: NonNegativeFloat = 0.0

    def get_next_analysis(self, round_count: int) -> int:
        """Return the round count of the first interim analysis after `round_count` rounds."""
        return -(-max(round_count + 1, self.least) // self.every) * self.every

    def is_met(self, posterior: BetaPosterior) -> bool:
        """Return whether the test should stop."""
        arguments = *posterior.compute_beta_parameters(), _find_greedy_arm(posterior)
        return best_arm.compute_probability_near_best(*arguments, self.tolerance) >= self.confidence


class PolicyState(NamedTuple):
    """One policy's state. `pending` has a row (context, arm, outcome) per round of a batch."""

    posterior: BetaPosterior
    actions: UnitArms
    normals: FloatArray
    pending: IntArray


class RoundBatch(NamedTuple):
    """The inputs of consecutive rounds. A pull succeeds if its uniform draw is below its rate."""

    first_round: int
    rates: FloatArray
    contexts: IntArray
    uniforms: FloatArray


class BernoulliRun(BanditRun):
    """A run on `rates` of shape (context, arm), with one prior and stopping rule per policy."""

    def __init__(
        self,
        configs: Sequence[PolicyConfig],
        priors: Sequence[FloatArray],
        rules: Sequence[StoppingRule | None],
        rates: FloatArray,
        round_count: int,
        batch_size: int,
        streams: RandomStreams,
    ) -> None:
        super().__init__(configs, round_count, streams.run)
        self._priors, self._rules, self._rates = priors, rules, rates
        self._states: list[PolicyState] = []
        for policy, prior in zip(self.policies, priors, strict=True):
            posterior = BetaPosterior.from_prior(prior, round_count, streams.create_policy_rng())
            actions, pending = UnitArms.from_count(rates.shape[1]), np.zeros((batch_size, 3), int)
            self._states.append(PolicyState(posterior, actions, np.zeros(1), pending))
            if isinstance(policy, Gittins) and np.ptp(prior, axis=1).any():
                # Computing many distinct indices inside the first round would delay SIGINT.
                for context, arm in np.ndindex(rates.shape):
                    posterior.select_context(context).refresh_index(arm, policy.discount)
        self._rng = streams.create_environment_rng(1)
        self._winners: dict[int, int] = {}
        self._test_totals = np.zeros((len(configs), 2))  # Rounds and regret until the test stops.

    def simulate_logs(self, first_round: int, round_count: int) -> tuple[FloatArray, FloatArray]:
        """Implement `BanditRun.simulate_logs`."""
        uniforms, context_draws = self._rng.random((round_count, 2)).T.copy()
        contexts = (context_draws * len(self._rates)).astype(np.int64)
        batch = RoundBatch(first_round, self._rates, contexts, uniforms)
        logs = np.empty((len(self.policies), bandit_run.LOG_ROW_COUNT, round_count))
        for index, log in enumerate(logs):
            test_rounds = self._simulate_test(index, batch, log)
            self._test_totals[index] += test_rounds, log[REGRET, :test_rounds].sum()
            if test_rounds < round_count:
                _pull_fixed_arm(self._winners[index], batch, log, test_rounds)
        return logs, contexts[:, None][:, : len(self._rates) - 1].astype(float)

    def compute_final_metrics(self, totals: FloatArray) -> FloatArray:
        """Return `TEST_METRICS` if any policy has a stopping rule, or else `LATE_METRICS`."""
        if not any(self._rules):
            return super().compute_final_metrics(totals)
        winners = [
            self._winners.get(index, _find_greedy_arm(state.posterior))
            for index, state in enumerate(self._states)
        ]
        return np.column_stack([self._test_totals, self._rates[0, winners] == self._rates.max()])

    def build_figures(self) -> Sequence[FigureSection]:
        """Add each arm's probability of being optimal, if there are few arms."""
        definitions = TEST_DEFINITIONS if any(self._rules) else bandit_run.LATE_DEFINITIONS
        sections = [*super().build_figures(), FigureSection("Other metrics", definitions, ())]
        if 1 < self._rates.shape[1] <= MAX_PLOTTED_ARMS:
            plots = [self._plot_probability_best(index) for index in range(len(self.policies))]
            caption = "The posterior probability that each arm is the best, early in the first run"
            caption += ", in the first context." if len(self._rates) > 1 else "."
            sections.insert(0, FigureSection("Which arm is best?", caption, plots))
        return sections

    def _simulate_test(self, index: int, batch: RoundBatch, log: FloatArray) -> int:
        """Simulate one policy until the batch or its test ends. Return the number of rounds."""
        rule, state = self._rules[index], self._states[index]
        start, first, count = 0, batch.first_round, len(batch.uniforms)
        while start < count and index not in self._winners:
            analysis = rule.get_next_analysis(first + start) - first if rule else count
            stop = min(analysis, count)
            call_kernel(_simulate_policy, self.policies[index], state, batch, log, start, stop)
            if rule and stop == analysis and rule.is_met(state.posterior):
                self._winners[index] = _find_greedy_arm(state.posterior)
            start = stop
        return start

    def _plot_probability_best(self, index: int) -> Plot:
        traced, prior = self.recorder.get_traced(), self._priors[index][0]
        log = traced["logs"][: int(self._test_totals[index, 0]), :, index].T
        count = log.shape[1]
        arms, failures = log[ARM].astype(np.int64), (log[REWARD] == 0).astype(np.int64)
        outcomes = np.zeros((count + 1, *prior.shape))
        outcomes[np.arange(1, count + 1), arms, failures] = ~traced["contexts"][:count].any(axis=1)
        rounds = np.unique(np.linspace(0, count, MAX_PLOTTED_POINTS).astype(np.int64))
        posteriors = prior + outcomes.cumsum(axis=0)[rounds]
        curves = np.array([best_arm.compute_probability_best(*pairs.T) for pairs in posteriors])
        series = [
            Series(f"arm {arm} (rate {rate:.3g})", rounds, curves[:, arm])
            for arm, rate in enumerate(self._rates[0])
        ]
        return Plot(self.recorder.labels[index], "round", "probability of being best", series)


def _find_greedy_arm(posterior: BetaPosterior) -> int:
    alpha, beta = posterior.compute_beta_parameters()
    return int(np.argmax(alpha / (alpha + beta)))


@jit_allocating
def _simulate_policy(
    policy: Policy, state: PolicyState, batch: RoundBatch, log: FloatArray, start: int, stop: int
) -> None:
    # Passing a generator needs reference counting, which the inner loop avoids for speed.
    _pull_arms(policy, state, batch, log, start, stop)


@jit_when_called
def _pull_arms(
    policy: Policy, state: PolicyState, batch: RoundBatch, log: FloatArray, start: int, stop: int
) -> None:
    posterior, pending = state.posterior, state.pending
    for index in range(start, stop):
        context, row = batch.contexts[index], (batch.first_round + index) % len(pending)
        state.normals[0] = posterior.generator.standard_normal()
        arm = policy.choose(state.actions, posterior.select_context(context), state.normals)
        is_success = batch.uniforms[index] < batch.rates[context, arm]
        log_round(log, index, batch.rates[context], arm, 1.0 if is_success else 0.0)
        pending[row, 0], pending[row, 1], pending[row, 2] = context, arm, is_success
        if row == len(pending) - 1:
            for i in range(len(pending)):
                posterior.select_context(pending[i, 0]).add_outcome(
                    pending[i, 1], pending[i, 2] > 0
                )


@jit_kernel
def _pull_fixed_arm(arm: int, batch: RoundBatch, log: FloatArray, start: int) -> None:
    rates = batch.rates[0]
    for index in range(start, len(batch.uniforms)):
        log_round(log, index, rates, arm, 1.0 if batch.uniforms[index] < rates[arm] else 0.0)
