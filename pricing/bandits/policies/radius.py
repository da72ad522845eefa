"""Confidence radii, in posterior standard deviations: constants, and schedules."""

import math
from dataclasses import dataclass
from typing import Any

from pricing.common.registry import build_from_config
from pricing.common.validation import check_float, check_positive
from solvers.jit import Compilable, jit_by_argument_type

MAX_RADIUS = 1e6


class Schedule(Compilable):
    """A radius that depends on the posterior. Subclasses implement `evaluate_radius`."""

    def __post_init__(self) -> None:
        vars(self).update(scale=check_float("scale", vars(self)["scale"], 0, MAX_RADIUS))


@dataclass(frozen=True)
class SelfNormalised(Schedule):
    """The self-normalized martingale bound of Abbasi-Yadkori, Pal and Szepesvari (2011).

    It assumes that the noise is no larger than specified. A pricer estimates its noise and its
    prior, so there the guarantee is approximate.

    Attributes:
        failure: A bound on the probability that the confidence set ever excludes theta.
        norm: A bound on theta's distance from the prior mean, in prior standard deviations.
            0 selects sqrt(dimension).
    """

    failure: float = 0.05
    norm: float = 0.0

    def __post_init__(self) -> None:
        failure = check_failure_probability(self.failure)
        vars(self).update(failure=failure, norm=check_float("norm", self.norm, 0))

    def evaluate_radius(self, posterior: Any) -> float:
        """Return sqrt(log det ratio - 2 ln failure) + norm."""
        norm = self.norm if self.norm > 0 else math.sqrt(posterior.dimension())
        return math.sqrt(posterior.get_log_det_ratio() - 2 * math.log(self.failure)) + norm


@dataclass(frozen=True)
class WorstCase(Schedule):
    """The radius of Hamidi and Bayati's experiments, for unit-length actions, times `scale`."""

    scale: float = 1.0

    def evaluate_radius(self, posterior: Any) -> float:
        """Return scale (sqrt(d ln(1 + t^2)) + sqrt(d)) after t rounds."""
        growth = math.sqrt(math.log1p(posterior.rounds() ** 2))
        return self.scale * math.sqrt(posterior.dimension()) * (1 + growth)


@dataclass(frozen=True)
class RootDimension(Schedule):
    """The inflation under which LinTS has a worst-case regret bound, times `scale`."""

    scale: float = 1.0

    def evaluate_radius(self, posterior: Any) -> float:
        """Return scale sqrt(d)."""
        return self.scale * math.sqrt(posterior.dimension())


@dataclass(frozen=True)
class Logarithmic(Schedule):
    """A radius whose square grows with the logarithm of the round count, times `scale`."""

    scale: float = 1.0

    def evaluate_radius(self, posterior: Any) -> float:
        """Return scale sqrt(1 + ln(1 + t)) after t rounds."""
        return self.scale * math.sqrt(1 + math.log1p(posterior.rounds()))


Radius = float | Schedule
SCHEDULES: dict[str, type[Schedule]] = {
    "self-normalised": SelfNormalised,
    "worst-case": WorstCase,
    "root-dimension": RootDimension,
    "logarithmic": Logarithmic,
}


def check_failure_probability(value: Any) -> float:
    """Return the parameter `failure` as a float in (0, 1]."""
    return check_float("failure", check_positive("failure", value), 0, 1)


def resolve_radius(name: str, value: Any) -> Radius:
    """Return a radius from a number, a schedule, its name, or a dict of its name and settings."""
    if isinstance(value, Schedule):
        return value
    if isinstance(value, str | dict):
        return build_from_config(value, SCHEDULES, name)
    return check_float(name, value, 0, MAX_RADIUS)


@jit_by_argument_type(
    lambda radius, posterior: radius, lambda radius, posterior: radius.evaluate_radius(posterior)
)
def compute_radius(radius: Any, posterior: Any) -> float:
    """Return a constant `radius`, or the value of a schedule for `posterior`."""
    return radius if isinstance(radius, float) else float(radius.evaluate_radius(posterior))
