"""Assigns the columns of a sales table to roles, by option, vendor layout or heading."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pricing.sales.findings import ImportLog
from pricing.sales.layouts import (
    CURRENCY_CODES,
    EXTRA_PROMOTION_HEADINGS,
    HEADING_ALIASES,
    Layout,
    detect_layout,
)
from pricing.sales.options import ReadOptions, split_names
from pricing.tables.cells import classify_flags, join_columns
from pricing.tables.dates import is_date
from pricing.tables.headers import find_matching_columns, get_column_index, normalize_heading
from pricing.tables.numbers import NULL_TEXTS
from pricing.tables.table import Column, RawTable
from solvers.arrays import BoolArray

CANCELLED_PATTERN = r"(wc-)?(cancell?ed|void(ed)?|failed|declined|trash|checkout-draft|storniert)"
REFUNDED_PATTERN = r"(wc-)?(refunded|returned)"
RETURN_PATTERN = r"refund|return|credit[ _-]?(note|memo)|retoure"

MONEY_ROLES = ("price", "revenue", "cost", "current_price", "competitor")
NUMERIC_ROLES = (*MONEY_ROLES, "units", "stock", "size")

_MULTIPLE_COLUMN_ROLES = ("product", "store", "date", "promo")
_SHARED_ROLES = ("group", "zone", "family", "brand", "size", "name")
_COVARIATE_ROLES = ("promo", "price", "units", "year", "month", "group")
_PIVOT_PREFIX = re.compile(r"^(sum|average|avg|mean|max|min) of ", re.IGNORECASE)


@dataclass
class SalesTable:
    """A raw table with the column indices of each role. Columns are encoded once, on first use.

    Attributes:
        cache: The encoded columns, by index.
        unmatched_filters: The conditions of `where` that no row meets, each with a suggestion.
        context: For a partition, the distinct values that a column has in the whole file.
    """

    raw: RawTable
    layout: Layout | None
    roles: dict[str, list[int]] = field(default_factory=dict)
    covariate_indices: list[int] = field(default_factory=list)
    cache: dict[int, Column] = field(default_factory=dict)
    unmatched_filters: dict[str, str] = field(default_factory=dict)
    context: dict[int, pd.Series] = field(default_factory=dict)

    def get_column(self, index: int, role: str = "") -> Column:
        """Return a column, with any repairs that checks have stored in `cache`."""
        if index not in self.cache:
            self.cache[index] = self.raw.get_column(index, encode_numbers=role not in NUMERIC_ROLES)
        return self.cache[index]

    def get_role(self, role: str) -> Column:
        """Return the column of a role. Several columns are joined into one label."""
        return join_columns([self.get_column(index, role) for index in self.roles[role]])

    def select_with_context(self, index: int, row_mask: BoolArray) -> Column:
        """Return rows of a column, with extra values so that all partitions parse it alike."""
        column = self.get_column(index).select(row_mask)
        if index not in self.context:
            return column
        values = pd.concat([column.values, self.context[index]], ignore_index=True)
        return column._replace(values=values)

    def list_unused_indices(self) -> list[int]:
        """Return the columns that fill no role, other than that of the product's name."""
        used = {i for role, indices in self.roles.items() if role != "name" for i in indices}
        return [index for index in range(len(self.raw.headings)) if index not in used]


def is_header(cells: Sequence[str], options: ReadOptions) -> bool:
    """Return whether a row names both the units and the price or revenue."""
    layout = detect_layout(cells)
    units, price, revenue = (
        any(find_candidates(role, cells, options, layout)) for role in ("units", "price", "revenue")
    )
    return units and (price or revenue)


def find_candidates(
    role: str, headings: Sequence[str], options: ReadOptions, layout: Layout | None
) -> Iterator[str]:
    """Yield the headings that could fill `role`, best first, judging by their text alone."""
    if (option := getattr(options, role, None)) is not None:
        names = [str(option)]
    elif layout and role in layout.headings:
        names = list(layout.headings[role])
    else:
        present = {normalize_heading(_PIVOT_PREFIX.sub("", text)): text for text in headings}
        names = [
            alias if normalize_heading(present[alias]) == alias else present[alias]
            for alias in HEADING_ALIASES.get(role, ())
            if alias in present
        ]
    keys = set(map(normalize_heading, headings)) if names else set()
    return (name for name in names if name and normalize_heading(name) in keys)


def assign_roles(
    raw: RawTable, options: ReadOptions, log: ImportLog, *, is_batch: bool = False
) -> SalesTable:
    """Return the table with its roles. An empty column or a line number is never recognised.

    If `is_batch`, the table is part of a larger one, and may hold a single date.

    Raises:
        ValueError: A named column is absent or ambiguous, or the units or price are not found.
    """
    table = SalesTable(raw, detect_layout(raw.headings))
    if table.layout:
        log.record("layout", "noted", f"Recognised layout: {table.layout.name}.")
    covariates = [get_column_index(name, raw.headings, raw.source) for name in options.covariates]
    _assign_named_roles(table, options)
    for role in dict.fromkeys([*HEADING_ALIASES, *(table.layout.headings if table.layout else ())]):
        is_replaced = (role == "price" and options.revenue) or (
            role == "revenue" and "price" in table.roles
        )
        if getattr(options, role, None) is None and role not in table.roles and not is_replaced:
            _recognize_role(table, role, options, [] if role in _COVARIATE_ROLES else covariates)
    if options.date is None and "date" not in table.roles:
        _find_date_by_content(table, covariates, is_batch)
    if "currency" not in table.roles:
        _find_currency_by_content(table)
    if options.promo is None:
        add_promotion_columns(table)
    if (variant := table.roles.pop("variant", None)) and not options.product:
        table.roles["product"] = table.roles.get("product", []) + variant
    if "date" not in table.roles and not options.group:
        table.roles.pop("group", None)
    _check_required_roles(table, covariates)
    table.covariate_indices = list(dict.fromkeys(covariates))
    return table


def _assign_named_roles(table: SalesTable, options: ReadOptions) -> None:
    headings, source = table.raw.headings, table.raw.source
    for role in HEADING_ALIASES:
        if not (option := getattr(options, role, None)):
            continue
        is_list = role in _MULTIPLE_COLUMN_ROLES and not (
            isinstance(option, str) and find_matching_columns(option, headings)
        )
        names = (is_list and split_names(option)) or [str(option)]
        table.roles[role] = [get_column_index(name, headings, source) for name in names]
    if len(parts := table.roles.get("date", [])) > 1:
        # The parts of a date are identified by heading, or else taken as year, month and day.
        for role, min_parts in (("time", 9), ("year", 2), ("month", 3)):
            matches = [i for i in parts if normalize_heading(headings[i]) in HEADING_ALIASES[role]]
            if len(parts) > 1 and (matches or len(parts) + (role == "month") >= min_parts):
                table.roles[role] = [(matches or parts)[0]]
                parts.remove(table.roles[role][0])
        if len(parts) > 1:
            raise ValueError(f"{source}: `date` takes at most a year, month, day and time.")


def _recognize_role(
    table: SalesTable, role: str, options: ReadOptions, covariates: list[int]
) -> None:
    raw = table.raw
    taken = {i for other in table.roles.keys() - _SHARED_ROLES for i in table.roles[other]}
    taken.update(covariates)
    names = [
        name
        for name in find_candidates(role, raw.headings, options, table.layout)
        if not taken.issuperset(find_matching_columns(name, raw.headings))
    ]
    for position, name in enumerate(names):
        is_optional = role in ("name", "status", "month", "time", "group")
        if is_optional and len(find_matching_columns(name, raw.headings)) > 1:
            continue
        column = table.get_column(index := get_column_index(name, raw.headings, raw.source), role)
        if role == "status":
            pattern = f"{CANCELLED_PATTERN}|{REFUNDED_PATTERN}|{RETURN_PATTERN}"
            if column.is_text and column.match_rows(pattern).any():
                table.roles.setdefault(role, []).append(index)
        elif not _is_empty(column) and not (
            role == "product" and position + 1 < len(names) and _is_line_number(table, column)
        ):
            table.roles[role] = [index]
            return


def _is_empty(column: Column) -> bool:
    if not column.is_text or len(column.values) > 10:
        return bool(column.values.isna().all())
    return bool(column.get_texts().isin(("", column.heading, *NULL_TEXTS)).all())


def _is_line_number(table: SalesTable, column: Column) -> bool:
    """Return whether a column counts rows in constant steps, over the file or within invoices."""
    numbers = pd.to_numeric(column.get_texts(), errors="coerce").to_numpy(float, na_value=np.nan)
    numbers = numbers[column.codes]
    if len(numbers) < 5 or np.isnan(numbers).mean() > 0.1:
        return False
    step, restarts = np.nanmin(numbers) or 1, np.zeros(len(numbers) - 1, dtype=bool)
    if "invoice" in table.roles:
        restarts = np.diff(table.get_role("invoice").codes) != 0
    is_counter = np.diff(numbers) == 1
    follows = np.where(restarts, numbers[1:] <= step, np.diff(numbers) == step)
    return bool(max(is_counter.mean(), follows.mean()) > 0.95)


def _find_date_by_content(table: SalesTable, covariates: list[int], is_batch: bool) -> None:
    """Without dates, row order would stand for time, so use the first column that holds dates."""
    for index in table.list_unused_indices():
        cells = table.raw.slice_rows(0, 200).load_cells(index).dropna().astype(str)
        texts = [text for text in cells.unique()[:8] if text.strip()]
        is_match = all(len(text) >= 8 and not text.isdigit() and is_date(text) for text in texts)
        if texts and is_match and index not in covariates:
            column = table.get_column(index)
            varies = len(column.values) > 2 and not _is_constant_by_product(table, column)
            if varies or (is_batch and len(column.values) == 1):
                table.roles["date"] = [index]
                return


def _find_currency_by_content(table: SalesTable) -> None:
    for index in table.list_unused_indices():
        cells = table.raw.slice_rows(0, 20).load_cells(index)
        if cells.dtype.kind not in "biufM" and CURRENCY_CODES.issuperset(map(str, cells)):
            table.roles["currency"] = [index]
            return


def add_promotion_columns(table: SalesTable) -> None:
    """Deal, feature and display columns are promotions if they hold flags that vary over time."""
    for index in table.list_unused_indices():
        if normalize_heading(table.raw.headings[index]) not in EXTRA_PROMOTION_HEADINGS:
            continue
        column = table.get_column(index)
        try:
            flags, _ = classify_flags(column)
        except ValueError:
            continue
        if (
            (flags == 0).any()
            and not (flags > 1).any()
            and not _is_constant_by_product(table, column)
        ):
            table.roles.setdefault("promo", []).append(index)


def _is_constant_by_product(table: SalesTable, column: Column) -> bool:
    if "product" not in table.roles:
        return len(column.values) == 1
    product = table.get_role("product")
    last_codes = np.zeros(len(product.values), dtype=np.int64)
    last_codes[product.codes] = column.codes
    return bool((last_codes[product.codes] == column.codes).all())


def _check_required_roles(table: SalesTable, covariates: list[int]) -> None:
    raw, roles = table.raw, table.roles
    for role in ("units", "price"):
        if role not in roles and (role == "units" or "revenue" not in roles):
            headings = ", ".join(filter(None, raw.headings[:30])) or "none"
            raise ValueError(
                f"{raw.source}: no column with values is recognised as the {role}. Name it with "
                f"`{role}`. The columns are: {headings}."
            )
    if roles["units"] == roles.get("price"):
        raise ValueError(f"{raw.source}: `price` and `units` name the same column.")
    for role in ("price", "units", "revenue"):
        if role in roles and roles[role][0] in covariates:
            heading = raw.headings[roles[role][0]]
            raise ValueError(f'"{heading}" is the {role}, so it cannot be a covariate too.')
