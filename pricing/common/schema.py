"""TOML files checked against a schema, with errors that name the key."""

import tomllib
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from pricing.common.files import PathLike, read_text
from pricing.common.validation import ensure_list, format_suggestion

MAX_FILE_BYTES = 50_000_000
ONE_OR_MORE = BeforeValidator(ensure_list)
# TOML's names for the types in pydantic's errors.
_EXPECTED_TYPES = {
    "model_type": "a table of keys and values",
    "dict_type": "a table of keys and values",
    "list_type": "a list in [brackets]",
    "tuple_type": "a list in [brackets]",
    "string_type": "text in quotes",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


class ConfigModel(BaseModel):
    """One table of a configuration file. It rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(
                        f'unknown key "{key}". {format_suggestion(key, cls.model_fields)}'
                    )
        return data


Schema = TypeVar("Schema", bound=BaseModel)


def read_toml(path: PathLike) -> dict[str, Any]:
    """Parse a TOML file, or raise a ValueError that names the line."""
    try:
        return tomllib.loads(read_text(path, limit=MAX_FILE_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and write "
            "numbers like 1234.5, with no commas, currency or percent signs."
        ) from None


def validate_config(
    schema: type[Schema], data: Any, source: object, context: dict[str, Any] | None = None
) -> Schema:
    """Return `data` as a `schema`, or raise a ValueError naming `source` and the first bad key."""
    try:
        return schema.model_validate(data, context=context)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    key = "".join(parts).lstrip(".")
    if error["type"] == "missing":
        raise ValueError(f'{source}: the key "{key}" is missing.')
    if error["type"] == "value_error":
        cause = error["msg"].removeprefix("Value error, ")
    elif error["type"] in _EXPECTED_TYPES:
        cause = f"should be {_EXPECTED_TYPES[error['type']]}, not {error['input']!r:.60}."
    else:
        cause = f"{error['msg'].replace('Input should', 'should')}, not {error['input']!r:.60}."
    raise ValueError(f"{source}{', ' if key else ''}{key}: {cause}")
