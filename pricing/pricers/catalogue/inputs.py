"""Validation of a catalogue's arguments: names, times, product tables and covariate rows."""

import json
import re
import time
from collections.abc import Hashable, Iterable, Mapping
from datetime import date, datetime
from functools import cache
from typing import Any
from uuid import UUID

import numpy as np

from pricing.common.labeled_inputs import convert_to_array
from pricing.common.text import escape_control_characters
from pricing.common.validation import MAX_MAGNITUDE, check_float, format_suggestion
from pricing.pricers.catalogue.settings import MAX_SECONDS, serialize_rules
from pricing.pricers.single.state import check_bounds_and_cost
from solvers.arrays import FloatArray

MAX_NAME_LENGTH = 500
NUMERIC_FIELDS = ("low", "high", "cost", "start")
PRODUCT_FIELDS = (*NUMERIC_FIELDS, "group", "rules")

Time = float | date | None


def check_time(name: str, value: Time) -> float:
    """Return seconds since the Unix epoch. None is now, and a date or naive datetime is local."""
    if value is None:
        return time.time()
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if type(value) is date:
        value = datetime(value.year, value.month, value.day)
    # A pandas Timestamp's own method would take a naive value as UTC. NaT is unequal to itself.
    is_datetime = isinstance(value, datetime) and value == value
    seconds = check_float(name, datetime.timestamp(value) if is_datetime else value)  # type: ignore[arg-type]
    if abs(seconds) > MAX_SECONDS:
        raise ValueError(
            f"`{name}` must be in seconds or a datetime, but {seconds:g} is too large."
        )
    return seconds


def check_name(parameter: str, value: Any) -> str:
    """Return text, an integer or a UUID as a string that every database can store and index."""
    name = str(value) if isinstance(value, (str, int, np.integer, UUID)) else ""
    is_storable = name.isprintable() or not any(
        c == "\0" or "\ud800" <= c <= "\udfff" for c in name
    )
    if not (0 < len(name) <= MAX_NAME_LENGTH and is_storable):
        raise ValueError(
            f"`{parameter}` must be an integer or text of 1 to {MAX_NAME_LENGTH} valid characters, "
            f"not {value!r:.60}."
        )
    return name


def list_names(products: Any) -> list[Any]:
    """Return one product name, or an iterable of them, as a list."""
    if isinstance(products, str) or not isinstance(products, Iterable):
        return [products]
    if hasattr(products, "columns"):
        raise ValueError('`product` must be names, such as table["product"], not a whole table.')
    return list(products.tolist() if hasattr(products, "tolist") else products)


def format_product(name: str) -> str:
    """Return the subject of an error message."""
    return f'The product "{escape_control_characters(name)}"'


def read_product_table(products: Any, **values: Any) -> tuple[list[str], dict[str, Any]]:
    """Return distinct product names, and an array for each of `PRODUCT_FIELDS` that is given.

    `products` is a name, a list of names, or a table that has a column "product" or is indexed by
    product. `values` holds a scalar or a column for other fields. Missing entries are NaN or None.
    """
    values = {field: value for field, value in values.items() if value is not None}
    if "rules" in values:
        values["rules"] = _serialize_own_rules(values["rules"])
    if hasattr(products, "columns") or isinstance(products, Mapping):
        products, values = _split_table(products, values)
    names = _check_names(list_names(products))
    if len(set(names)) < len(names):
        distinct, counts = np.unique(np.array(names, object), return_counts=True)
        raise ValueError(f"{format_product(distinct[counts.argmax()])} is listed more than once.")
    columns = {}
    for field, value in values.items():
        is_numeric = field in NUMERIC_FIELDS
        column = _read_numbers(field, value, names) if is_numeric else np.array(value, object)
        if column.shape not in ((), (len(names),)):
            raise ValueError(
                f"`{field}` needs one value, or one for each of {len(names)} products."
            )
        if field == "group":
            groups = column.ravel().tolist()
            if not all(issubclass(type_, Hashable) for type_ in set(map(type, groups))):
                raise ValueError("`group` must be one name, or one name for each product.")
            column = np.array(list(map(cache(_check_group), groups)), object)
        columns[field] = np.broadcast_to(column, len(names))
    return names, columns


def check_product_values(products: Any, curve: int) -> None:
    """Raise a ValueError that names the first `PRODUCT` record with an invalid range or cost."""
    low, high, cost = (products[field] for field in ("low", "high", "cost"))
    is_valid = (low >= 0) & (low < high) & (high <= MAX_MAGNITUDE) & (cost >= 0) & (cost < high)
    is_valid &= ~((products["start"] < low) | (products["start"] > high))
    # The product with the lowest `low` is checked too, because some curves exclude a price of 0.
    for product in products[np.append(np.flatnonzero(~is_valid)[:1], np.argsort(low)[:1])]:
        try:
            if np.isnan([product["low"], product["high"]]).any():
                raise ValueError("both low and high are required.")
            bounds = check_bounds_and_cost(product["low"], product["high"], product["cost"], curve)
            if bounds.high <= max(bounds.low, bounds.cost):
                raise ValueError("high must be above both low and cost.")
            if not np.isnan(product["start"]):
                check_float("start", product["start"], bounds.low, bounds.high)
        except ValueError as error:
            raise ValueError(f"{format_product(product['name'])}: {error}") from None


def _check_names(names: list[Any]) -> list[str]:
    """Apply `check_name` to each, unless a test of all together shows that they are valid."""
    is_text = set(map(type, names)) == {str} and "".join(names).isprintable()
    if is_text and all(names) and max(map(len, names)) <= MAX_NAME_LENGTH:
        return names
    return [check_name("product", name) for name in names]


def _read_numbers(field: str, values: Any, names: list[str]) -> FloatArray:
    try:
        return convert_to_array(f"`{field}`", values)
    except ValueError:
        for name, value in zip(names, np.array(values, object).ravel(), strict=False):
            if not _is_missing(value):
                check_float(f"{format_product(name)}: {field}", value)
        raise


def _split_table(table: Any, values: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    if "product" in table:
        names = table["product"]
    elif type(getattr(table, "index", range(0))).__name__ not in ("range", "RangeIndex"):
        names = table.index
    else:
        raise ValueError('The table needs a column "product", or product names as its index.')
    columns = {field: table[field] for field in PRODUCT_FIELDS if field in table}
    omitted = set(PRODUCT_FIELDS) - columns.keys() - values.keys()
    for name in set(table) - {*columns, "product"}:
        # A DataFrame may have other columns, but ignoring "Unit cost" would give wrong prices.
        tokens = {token.removesuffix("s") for token in re.findall("[a-z]+", str(name).casefold())}
        if similar := sorted(field for field in omitted if field.removesuffix("s") in tokens):
            raise ValueError(f'Rename the column "{name}" to "{similar[0]}", or drop it.')
        if isinstance(table, Mapping):
            hint = format_suggestion(str(name), PRODUCT_FIELDS)
            raise ValueError(f'The table has an unknown column "{name}". {hint}')
    if repeated := columns.keys() & values.keys():
        raise ValueError(f"`{min(repeated)}` is both a column of the table and an argument.")
    if "rules" in columns:
        columns["rules"] = list(map(_serialize_own_rules, columns["rules"]))
    return names, columns | dict(values)


def _serialize_own_rules(rules: Any) -> str | None:
    if _is_missing(rules):
        return None
    serialized = serialize_rules(rules)
    if any(rule.get("product") or rule.get("group") for rule in serialized):
        raise ValueError(
            "A product's own `rules` cannot name a product or a group. Give those to the catalogue."
        )
    return json.dumps(serialized)


def _check_group(group: Any) -> str | None:
    if _is_missing(group):
        return None
    if isinstance(group, float) and group.is_integer():  # A column of integers with gaps.
        group = int(group)
    return "" if group == "" else check_name("group", group)


def _is_missing(value: Any) -> bool:
    return (
        value is None
        or type(value).__name__ == "NAType"
        or (isinstance(value, float) and value != value)
    )
