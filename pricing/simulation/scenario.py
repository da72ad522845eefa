"""The base classes of scenarios and their runs: the interface that the runner calls."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from pricing.bandits.policies.linear import resolve_policy
from pricing.common.schema import ONE_OR_MORE, ConfigModel
from pricing.common.validation import check_integer, format_suggestion
from pricing.numerics.rng import create_generator
from pricing.simulation.plots import FigureSection
from solvers.arrays import FloatArray, IntArray

MAX_ROUNDS = 10**10
MAX_RUNS = 1_000_000
MAX_POLICIES = 64
MAX_BYTES = 4e9


def _build_integer_validator(minimum: int, maximum: float) -> BeforeValidator:
    def check_value(value: Any) -> int:
        if isinstance(value, bool):
            raise ValueError(f"it must be a whole number, not {str(value).lower()}.")
        return check_integer("it", value, minimum, maximum)

    return BeforeValidator(check_value)


BoundedFloat = Annotated[float, Field(strict=True, ge=-1e30, le=1e30)]
NonNegativeFloat = Annotated[float, Field(strict=True, ge=0, le=1e30)]
UnitIntervalFloat = Annotated[float, Field(strict=True, ge=0, le=1)]
PositiveInt = Annotated[int, _build_integer_validator(1, MAX_ROUNDS)]


class PolicyConfig(NamedTuple):
    """A policy in a scenario. `options` holds its entry's keys from `Scenario.POLICY_OPTIONS`."""

    label: str
    policy: Any
    options: Mapping[str, Any]

    def get_flag(self, key: str) -> bool:
        """Return a boolean option, which is true by default."""
        value = self.options.get(key, True)
        if not isinstance(value, bool):
            raise ValueError(f"{key} must be true or false, not {value!r}.")
        return value


class Metric(NamedTuple):
    """An additional result for each policy and run, whose mean is a column of the summary.

    Attributes:
        key: The column's name in CSV files, JSON and DataFrames.
        heading: Its name in printed tables.
        format: A format specification such as ".1%". The default suits monetary amounts.
        per_round: Whether to divide the total by the number of rounds.
    """

    key: str
    heading: str
    format: str = ""
    per_round: bool = False


SHARE_OF_BEST = Metric("share_of_best", "share of best", ".1%")


class RandomStreams(NamedTuple):
    """The common random numbers of one run, which are identical for every policy."""

    seed: int
    run: int

    def create_environment_rng(self, *stream: int) -> np.random.Generator:
        """Return an independent generator for each `stream`."""
        return create_generator(self.seed, self.run, 1, *stream)

    def create_policy_rng(self) -> np.random.Generator:
        """Return the policies' generator. In run 0 it matches a pricer with the same seed."""
        return create_generator(self.seed, self.run, 0) if self.run else create_generator(self.seed)


class Run(ABC):
    """The state of all policies in one Monte Carlo replication."""

    @abstractmethod
    def simulate_rounds(self, first_round: int, round_count: int, /) -> FloatArray:
        """Simulate the next `round_count` rounds, of which the first has index `first_round`.

        Returns:
            An array (policy, metric, round). The metrics are expected regret, expected reward,
            and then the scenario's `get_round_metrics`.
        """

    def compute_final_metrics(self, totals: FloatArray) -> FloatArray:
        """Return `get_final_metrics` as (policy, metric), given the sums of `simulate_rounds`."""
        return np.empty((len(totals), 0))

    def build_figures(self) -> Sequence[FigureSection]:
        """Return sections for the report. It is called on the first run only."""
        return ()

    def build_trace(self) -> Mapping[str, Any]:
        """Return the columns of `trace.csv`. It is called on the first run only."""
        return {}


class Scenario(ConfigModel):
    """The keys common to all scenario files. Each kind subclasses it and creates its own runs."""

    kind: str = "product"
    title: str = ""
    description: str = ""
    rounds: PositiveInt = 1000
    runs: Annotated[int, _build_integer_validator(1, MAX_RUNS)] = 20
    seed: Annotated[int, _build_integer_validator(0, 2**128)] = 0
    policies: Annotated[list[Any], ONE_OR_MORE] | None = None

    REWARD_NAME: ClassVar[str] = "profit"
    POLICIES: ClassVar[Mapping[str, type]] = {}
    DEFAULT_POLICIES: ClassVar[Sequence[Any]] = ()
    POLICY_OPTIONS: ClassVar[Sequence[str]] = ()

    @abstractmethod
    def create_run(self, policy_configs: Sequence[PolicyConfig], streams: RandomStreams, /) -> Run:
        """Return a run in its initial state."""

    @abstractmethod
    def estimate_seconds_per_round(self) -> float:
        """Return the approximate cost for one policy. It sizes the uninterruptible steps."""

    def check_policies(self, policy_configs: Sequence[PolicyConfig], /) -> None:
        """Raise a ValueError if these policies cannot run in this scenario."""

    def get_round_metrics(self) -> Sequence[Metric]:
        """Return the additional metrics of `Run.simulate_rounds`."""
        return ()

    def get_final_metrics(self) -> Sequence[Metric]:
        """Return the metrics of `Run.compute_final_metrics`."""
        return ()

    def compute_reference_curves(self, rounds: IntArray) -> Mapping[str, FloatArray]:
        """Return named curves, evaluated at `rounds`, to plot with the cumulative regret."""
        return {}

    def get_input_files(self) -> list[str]:
        """Return the paths of the other files that the scenario reads."""
        return []

    def parse_policy(self, entry: Any) -> Any:
        """Return the policy for a name, a mapping of settings or a policy object."""
        return resolve_policy(entry, self.POLICIES)

    def build_policy_configs(self) -> list[PolicyConfig]:
        """Parse `policies`, or `DEFAULT_POLICIES`. Raises a ValueError for a duplicate label."""
        entries = self.DEFAULT_POLICIES if self.policies is None else self.policies
        check_integer("The number of policies", len(entries), 1, MAX_POLICIES)
        configs = [self._build_policy_config(entry) for entry in entries]
        labels = [config.label for config in configs]
        for label in labels:
            if labels.count(label) > 1:
                raise ValueError(f'two policies are called "{label}". Give one a "label".')
        return configs

    def __getstate__(self) -> dict[str, Any]:
        # Cached properties can be much larger than the fields, so workers recompute them.
        state = super().__getstate__()
        return state | {"__dict__": {key: vars(self)[key] for key in type(self).model_fields}}

    def _build_policy_config(self, entry: Any) -> PolicyConfig:
        if not isinstance(entry, Mapping):
            return PolicyConfig(self._get_policy_name(entry), self.parse_policy(entry), {})
        reserved_keys = ("label", *self.POLICY_OPTIONS)
        settings = {key: value for key, value in entry.items() if key not in reserved_keys}
        parameters = {key for cls in self.POLICIES.values() for key in signature(cls).parameters}
        for key in sorted(settings.keys() - parameters - {"name"}):
            if (hint := format_suggestion(key, reserved_keys)).startswith("Did"):
                raise ValueError(f'unknown key "{key}" for a policy. {hint}')
        name = settings.get("name")  # From Python, this may be a policy object.
        policy = self.parse_policy(settings if isinstance(name, str | None) else name)
        details = ", ".join(f"{key} {value}" for key, value in entry.items() if key != "name")
        label = self._get_policy_name(name) + (f" ({details})" if details else "")
        options = {key: entry[key] for key in self.POLICY_OPTIONS if key in entry}
        return PolicyConfig(str(entry.get("label", label)), policy, options)

    def _get_policy_name(self, policy: Any) -> str:
        if isinstance(policy, str):
            return policy.strip().casefold()
        return repr(policy) if type(policy) in self.POLICIES.values() else type(policy).__name__


def check_memory(byte_count: float, subject: str) -> None:
    """Raise a ValueError that starts with `subject` if `byte_count` exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise ValueError(
            f"{subject} would need about {byte_count / 1e9:,.0f} GB of memory; "
            f"the limit is {MAX_BYTES / 1e9:g} GB."
        )
