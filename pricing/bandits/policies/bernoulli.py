"""Thompson sampling, Hoeffding UCB and the Gittins index policy, for Bernoulli arms."""

import math
from dataclasses import dataclass

from pricing.bandits.action_sets import UnitArms
from pricing.bandits.policies.baselines import BASELINES
from pricing.bandits.policies.linear import Greedy, Policy
from pricing.bandits.policies.radius import check_failure_probability
from pricing.bandits.posteriors.beta import SUCCESSES, BetaPosterior
from pricing.bandits.posteriors.gaussian import Theta
from pricing.bandits.posteriors.gittins import check_discount
from pricing.common.validation import check_float, check_integer
from solvers.arrays import FloatArray
from solvers.jit import Compilable


@dataclass(frozen=True)
class Thompson(Compilable):
    """Beta Thompson sampling: pulls each arm with its posterior probability of being optimal.

    Attributes:
        epsilon: Each outcome adds 1 + `epsilon` to a Beta parameter. Higher is greedier.
        draws: The policy pulls the arm that is best in most of this many samples; in a tie, the
            first to reach that count. Higher is greedier.
    """

    epsilon: float = 0.0
    draws: int = 1

    def __post_init__(self) -> None:
        epsilon = check_float("epsilon", self.epsilon, 0, 1e6)
        vars(self).update(epsilon=epsilon, draws=check_integer("draws", self.draws, 1, 10_000))

    def choose(self, actions: UnitArms, posterior: BetaPosterior, normals: FloatArray) -> int:
        """Implement `Policy.choose`."""
        counts, mode = posterior.workspace[1], 0
        counts[: posterior.dimension()] = 0.0
        for _ in range(self.draws):
            arm = actions.best(posterior.beta_draw(1 + self.epsilon))
            counts[arm] += 1
            if counts[arm] > counts[mode]:
                mode = arm
        return mode


@dataclass(frozen=True)
class UCB(Compilable):
    """Pulls the highest sample mean + sqrt(ln(2 T K C / failure) / 2N), ignoring the prior.

    There are K arms and C contexts, the horizon is T, and N counts an arm's pulls in this context.

    Attributes:
        failure: A bound on the probability that any interval excludes its rate, in (0, 1].
    """

    failure: float = 0.05

    def __post_init__(self) -> None:
        vars(self).update(failure=check_failure_probability(self.failure))

    def choose(self, actions: UnitArms, posterior: BetaPosterior, normals: FloatArray) -> int:
        """Implement `Policy.choose`."""
        interval_count = float(posterior.horizon) * posterior.dimension() * len(posterior.table)
        log_term = math.log(2 * interval_count / self.failure) / 2
        upper, successes = posterior.workspace[0], posterior.table[posterior.context, SUCCESSES]
        for arm in range(posterior.dimension()):
            pulls = posterior.count_pulls(arm)
            upper[arm] = successes[arm] / pulls + math.sqrt(log_term / pulls) if pulls else math.inf
        return actions.best(Theta(upper))


@dataclass(frozen=True)
class Gittins(Compilable):
    """Pulls the highest Gittins index, which maximizes the expected discounted reward.

    Attributes:
        discount: The discount factor per round, from 0 to 0.999.
    """

    discount: float = 0.99

    def __post_init__(self) -> None:
        vars(self).update(discount=check_discount(self.discount))

    def choose(self, actions: UnitArms, posterior: BetaPosterior, normals: FloatArray) -> int:
        """Implement `Policy.choose`, skipping the index of an arm whose lower bound is highest."""
        indices = posterior.workspace[0]
        for arm in range(posterior.dimension()):
            indices[arm] = posterior.get_index_lower_bound(arm)
        incumbent = actions.best(Theta(indices))
        for arm in range(posterior.dimension()):
            if arm != incumbent and posterior.is_index_stale(arm):
                indices[arm] = posterior.refresh_index(arm, self.discount)
        if actions.best(Theta(indices)) != incumbent and posterior.is_index_stale(incumbent):
            indices[incumbent] = posterior.refresh_index(incumbent, self.discount)
        return actions.best(Theta(indices))


BERNOULLI_POLICIES: dict[str, type[Policy]] = {
    "thompson": Thompson,
    "ucb": UCB,
    "gittins": Gittins,
    "greedy": Greedy,
    **BASELINES,
}
