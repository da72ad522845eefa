"""The settings that all processes of a catalogue share. Their JSON form is the stored format."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from pricing.bandits.policies.linear import resolve_policy
from pricing.bandits.policies.radius import SCHEDULES
from pricing.common.covariates import CovariateReader
from pricing.common.registry import convert_to_config
from pricing.common.validation import check_float, check_integer, check_positive
from pricing.demand.curves import CURVES, get_curve_code
from pricing.pricers.single.policies import DEFAULT_POLICY, PRICE_POLICIES
from pricing.pricers.single.state import index_interactions
from pricing.rules import Rules, build_product_constraints, resolve_rules
from pricing.rules.joint import JointRule

MAX_SECONDS = 1e11
MUTABLE_SETTINGS = ("policy", "rules", "attribution_window", "period", "holdout", "exploration")


class CatalogueSettings(NamedTuple):
    """The arguments of `Catalogue` as JSON values, and what it has learned about its covariates.

    Attributes:
        categories: Those of the `CovariateReader`. It is None before the first decision.
    """

    demand: str = "linear"
    covariates: Any = ()
    interactions: Any = ()
    policy: Any = DEFAULT_POLICY
    rules: Any = ()
    half_life: float | None = None
    attribution_window: float = 3600.0
    period: float = 86400.0
    holdout: float = 0.0
    exploration: float = 0.0
    seed: int = 0
    categories: Any = None

    def to_json(self) -> str:
        """Return the stored form."""
        return json.dumps(self._asdict())


def check_settings(**values: Any) -> dict[str, Any]:
    """Return those of `values` that are not None, validated and in their JSON form."""
    for name in ("half_life", "attribution_window", "period"):
        if isinstance(values.get(name), timedelta):
            values[name] = values[name].total_seconds()
    checked = {
        name: _VALIDATORS[name](value) for name, value in values.items() if value is not None
    }
    return dict(json.loads(json.dumps(checked)))


def build_settings(values: Mapping[str, Any]) -> CatalogueSettings:
    """Return the defaults, overridden by the result of `check_settings`."""
    defaults = {name: getattr(CatalogueSettings(), name) for name in _VALIDATORS}
    settings = CatalogueSettings(**check_settings(**defaults) | dict(values))
    index_interactions(settings.interactions, settings.covariates)
    return settings


def check_stored_settings(stored: CatalogueSettings, given: Mapping[str, Any]) -> None:
    """Raise a ValueError if a `given` setting, other than the seed, differs from the stored one."""
    for name, value in given.items():
        if name != "seed" and value != getattr(stored, name):
            remedy = (
                "change it with `configure`" if name in MUTABLE_SETTINGS else "use another `url`"
            )
            raise ValueError(
                f"This catalogue has {name}={getattr(stored, name)!r}, not {value!r}. "
                f"Omit `{name}`, or {remedy}."
            )


def serialize_rules(rules: Rules) -> list[Any]:
    """Return the JSON form of single-product `rules`."""
    resolved = resolve_rules(rules)
    for rule in resolved:
        if isinstance(rule, JointRule):
            raise ValueError(f"A catalogue prices products apart, but {rule} needs an assortment.")
        build_product_constraints(replace(rule, group=None))  # Rejects zones and competitors.
    return [rule.to_json() for rule in resolved]


def _serialize_policy(policy: Any) -> Any:
    resolved = resolve_policy(policy, PRICE_POLICIES)
    if type(resolved) not in PRICE_POLICIES.values():
        raise ValueError(f"A catalogue needs a built-in `policy`: {', '.join(PRICE_POLICIES)}.")
    return convert_to_config(resolved, PRICE_POLICIES | SCHEDULES)


_VALIDATORS: dict[str, Callable[[Any], Any]] = {
    "demand": lambda name: CURVES[get_curve_code(name)],
    "covariates": lambda names: CovariateReader(names).names,
    "interactions": lambda names: CovariateReader(names).names,
    "policy": _serialize_policy,
    "rules": serialize_rules,
    "half_life": lambda value: value if value == math.inf else check_positive("half_life", value),
    "attribution_window": partial(
        check_float, "attribution_window", minimum=0, maximum=MAX_SECONDS
    ),
    "period": partial(check_float, "period", minimum=1e-3, maximum=MAX_SECONDS),
    "holdout": partial(check_float, "holdout", minimum=0, maximum=1),
    "exploration": partial(check_float, "exploration", minimum=0, maximum=1),
    "seed": partial(check_integer, "seed"),
}
