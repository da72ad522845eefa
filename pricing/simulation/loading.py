"""Loading and validation of a scenario from a file, a shipped name or a mapping."""

import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from pricing.common.files import PathLike
from pricing.common.schema import read_toml, validate_config
from pricing.common.validation import format_suggestion
from pricing.simulation.scenario import Scenario
from pricing.simulation.shipped import get_shipped_path

# The class of each kind, relative to `environments`. It is imported on first use.
KINDS = {
    "features": "polytope.config:PolytopeScenario",
    "product": "product.config:ProductScenario",
    "assortment": "assortment.config:AssortmentScenario",
    "contextual": "linear_bandit.config:ContextualScenario",
    "fixed-arms": "linear_bandit.config:FixedArmsScenario",
    "random-arms": "linear_bandit.config:RandomArmsScenario",
    "price-menu": "linear_bandit.config:MenuScenario",
    "adversary": "linear_bandit.config:AdversaryScenario",
    "noise-trap": "linear_bandit.config:NoiseMismatchScenario",
    "bernoulli": "bernoulli.config:BernoulliScenario",
    "retail": "retail.config:RetailScenario",
    "stock": "stock.config:StockScenario",
}

Source = PathLike | Mapping[str, Any]


def resolve_scenario_path(source: PathLike) -> Path:
    """Return the path `source` if it is a file, or else the shipped scenario of that name."""
    path = Path(source)
    is_name = isinstance(source, str) and path.name == source and not path.suffix
    return get_shipped_path(os.fspath(source)) if is_name and not path.is_file() else path


def load_scenario(source: Source, **overrides: Any) -> Scenario:
    """Return the validated scenario. `overrides` that are not None replace its top-level keys."""
    if isinstance(source, Mapping):
        name, directory, entries = "scenario", Path(), dict(source)
    else:
        path = resolve_scenario_path(source)
        name, directory = os.fspath(source), path.parent
        entries = {"title": path.stem, **read_toml(path)}
    entries |= {key: value for key, value in overrides.items() if value is not None}
    kind = str(entries.get("kind", "product"))
    if kind not in KINDS:
        raise ValueError(
            f'{name}, kind: "{kind}" is not a kind of scenario. {format_suggestion(kind, KINDS)}'
        )
    module_name, _, class_name = KINDS[kind].partition(":")
    module = import_module(f"pricing.simulation.environments.{module_name}")
    schema: type[Scenario] = getattr(module, class_name)
    scenario = validate_config(schema, entries, name, context={"directory": directory})
    try:
        scenario.check_policies(scenario.build_policy_configs())
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return scenario
