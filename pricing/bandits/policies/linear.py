"""Greedy, linear Thompson sampling, OFUL and Sieved-Greedy, over any action set.

With posterior mean m and covariance S, an action's bounds are U(a), L(a) = m.a +- radius
sqrt(a'Sa). The same source runs compiled on arms and price ranges, and interpreted on polytopes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from pricing.bandits.policies.radius import Radius, compute_radius, resolve_radius
from pricing.common.registry import build_from_config
from pricing.common.validation import check_float
from solvers.arrays import FloatArray
from solvers.jit import Compilable


class Posterior(Protocol):
    """A distribution over parameters, which have the type that the action set expects."""

    def estimate(self) -> Any:
        """Return the mean parameter."""

    def draw(self, normals: FloatArray, inflation: float) -> Any:
        """Return a sample whose standard deviations are `inflation` times the posterior's."""

    def dimension(self) -> int:
        """Return the number of unknown coefficients."""

    def rounds(self) -> float:
        """Return the number of observations."""

    def get_log_det_ratio(self) -> float:
        """Return the log determinant of the posterior precision minus that of the prior's."""


class ConfidenceBounds(Protocol):
    """U and L over one action set, for one posterior and radius."""

    def most_optimistic(self) -> Any:
        """Return the action with the highest U."""

    def highest_upper(self) -> float:
        """Return the maximum of U."""

    def highest_lower(self) -> float:
        """Return the maximum of L."""

    def best_above(self, level: float) -> Any:
        """Return the action with the highest mean among those with U >= `level`."""


class ActionSet(Protocol):
    """The feasible actions of one round."""

    def best(self, parameter: Any) -> Any:
        """Return the action with the highest reward under `parameter`."""

    def bounds(self, posterior: Any, radius: float, /) -> ConfidenceBounds:
        """Return the bounds at `radius` posterior standard deviations."""


@runtime_checkable
class Policy(Protocol):
    """A decision rule. Any object with this method is one."""

    def choose(self, actions: Any, posterior: Any, normals: FloatArray, /) -> Any:
        """Return one of `actions`. `normals` holds this round's standard normal draws."""


@dataclass(frozen=True)
class Greedy(Compilable):
    """Certainty equivalence: the best action for the posterior mean. It may stop learning."""

    def choose(self, actions: ActionSet, posterior: Posterior, normals: FloatArray) -> Any:
        """Implement `Policy.choose`."""
        return actions.best(posterior.estimate())


@dataclass(frozen=True)
class LinTS(Compilable):
    """Linear Thompson sampling: the best action for one sample from the posterior.

    Attributes:
        inflation: The multiplier of the sample's standard deviation: a number or a `Schedule`.
    """

    inflation: Radius | str = 1.0

    def __post_init__(self) -> None:
        vars(self).update(inflation=resolve_radius("inflation", self.inflation))

    def choose(self, actions: ActionSet, posterior: Posterior, normals: FloatArray) -> Any:
        """Implement `Policy.choose`."""
        return actions.best(posterior.draw(normals, compute_radius(self.inflation, posterior)))


@dataclass(frozen=True)
class OFUL(Compilable):
    """Optimism in the face of uncertainty: the action with the highest upper confidence bound.

    Attributes:
        radius: The bound's distance from the mean, in standard deviations, or a `Schedule`.
    """

    radius: Radius | str = 2.0

    def __post_init__(self) -> None:
        vars(self).update(radius=resolve_radius("radius", self.radius))

    def choose(self, actions: ActionSet, posterior: Posterior, normals: FloatArray) -> Any:
        """Implement `Policy.choose`."""
        return actions.bounds(posterior, compute_radius(self.radius, posterior)).most_optimistic()


@dataclass(frozen=True)
class SievedGreedy(Compilable):
    """The greedy action among those with a high enough upper bound (Hamidi and Bayati, 2020).

    Attributes:
        rate: An action qualifies if U >= max L + `rate` (max U - max L). 0 is Greedy, 1 is OFUL.
        radius: The bounds' distance from the mean, in standard deviations, or a `Schedule`.
    """

    rate: float = 0.4
    radius: Radius | str = 8.0

    def __post_init__(self) -> None:
        rate = check_float("rate", self.rate, 0, 1)
        vars(self).update(rate=rate, radius=resolve_radius("radius", self.radius))

    def choose(self, actions: ActionSet, posterior: Posterior, normals: FloatArray) -> Any:
        """Implement `Policy.choose`. Rates 0 and 1 are special cases, exact despite rounding."""
        if self.rate == 0:
            return actions.best(posterior.estimate())
        bounds = actions.bounds(posterior, compute_radius(self.radius, posterior))
        if self.rate == 1:
            return bounds.most_optimistic()
        baseline = bounds.highest_lower()
        return bounds.best_above(baseline + self.rate * (bounds.highest_upper() - baseline))


POLICIES: dict[str, type[Policy]] = {
    "greedy": Greedy,
    "lints": LinTS,
    "oful": OFUL,
    "sieved": SievedGreedy,
}


def resolve_policy(policy: Any, supported: Mapping[str, type[Policy]] = POLICIES) -> Policy:
    """Return a policy from a name, a mapping, a `supported` built-in or a user-defined object."""
    if isinstance(policy, str | Mapping):
        return build_from_config(policy, supported, "policy")
    if isinstance(policy, type) or not isinstance(policy, Policy):
        raise ValueError(
            f'policy must be a name such as "lints" or an object such as LinTS(), not {policy!r}.'
        )
    is_built_in = isinstance(policy, Compilable) or type(policy).__module__.startswith("pricing.")
    if is_built_in and type(policy) not in supported.values():
        name, choices = type(policy).__name__, ", ".join(supported)
        raise ValueError(f"{name} does not support this action set. Use one of: {choices}.")
    return policy
