"""Conversion between registered classes, such as policies, and their plain-data configuration."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from pricing.common.validation import format_suggestion

Instance = TypeVar("Instance")


def build_from_config(config: Any, classes: Mapping[str, type[Instance]], kind: str) -> Instance:
    """Instantiate one of `classes` from `"oful"` or `{"name": "oful", "radius": 2}`.

    Raises:
        ValueError: The name or a key is unknown or missing. `kind` is its noun for the classes.
    """
    settings = dict(config) if isinstance(config, Mapping) else {"name": config}
    name = settings.pop("name", None)
    if not isinstance(name, str):
        raise ValueError(f"the {kind} needs a name. {format_suggestion('', classes)}")
    cls = classes.get(name.strip().casefold())
    if cls is None:
        suggestion = format_suggestion(name, classes)
        raise ValueError(f'"{name}" is not a {kind} that can be used here. {suggestion}')
    parameters = inspect.signature(cls).parameters
    for key in settings:
        if key not in parameters:
            suggestion = format_suggestion(key, parameters)
            raise ValueError(f'unknown key "{key}" for {name}. {suggestion}')
    for key, parameter in parameters.items():
        if key not in settings and parameter.default is parameter.empty:
            raise ValueError(f'{name} needs the key "{key}".')
    return cls(**settings)


def convert_to_config(value: Any, classes: Mapping[str, type]) -> Any:
    """Invert `build_from_config`, for dataclasses whose fields are scalars or other `classes`."""
    if isinstance(value, int | float | str):
        return value
    for name, cls in classes.items():
        if type(value) is cls:
            keys = (field.name for field in dataclasses.fields(cls))
            settings = {key: convert_to_config(getattr(value, key), classes) for key in keys}
            return {"name": name, **settings}
    raise ValueError(f"{type(value).__name__} is your own code, which a saved file cannot hold.")
