"""Joins a table that a user typed, such as a plan or a price list, to the series of a history."""

from collections.abc import Sequence
from itertools import product as cartesian_product

import numpy as np

from pricing.common.validation import format_suggestion
from pricing.sales.history import SalesHistory
from pricing.tables import cells
from pricing.tables.headers import find_matching_columns, get_column_index, normalize_label
from pricing.tables.sources import Column, RawTable
from solvers.arrays import BoolArray, FloatArray, IntArray

# A row names products by the first role that it fills in one pair, and stores likewise.
PRODUCT_ROLES, STORE_ROLES = ("product", "group"), ("store", "zone")
_EMPTY_PATTERN = r"|-+|none|null|n/?a"
_WILDCARD = ("", "")

Selector = tuple[str, str]


def list_headings(history: SalesHistory, role: str) -> list[str]:
    """Return the accepted headings for `role`: that of a price sheet, and that of the history."""
    return [role, history.import_summary.columns.get(role, role)]


def find_column(table: RawTable, headings: Sequence[str]) -> Column | None:
    """Return the column under the first of `headings` that the table has, or None."""
    for heading in headings:
        if find_matching_columns(heading, table.headings):
            return table.get_column(get_column_index(heading, table.headings, table.source))
    return None


def find_data_rows(table: RawTable, history: SalesHistory) -> BoolArray:
    """Return a mask that excludes empty rows, totals and repeated headings."""
    columns = [table.get_column(index) for index in range(len(table.headings))]
    is_data = ~np.all([column.match_rows("") for column in columns], axis=0)
    is_data &= ~np.all(
        [(column.get_texts() == column.heading).to_numpy()[column.codes] for column in columns],
        axis=0,
    )
    labels = set(map(normalize_label, {*history.catalogue.product, *history.catalogue.store}))
    for column in columns[:2]:
        is_label = column.get_texts().map(normalize_label).isin(labels).to_numpy()[column.codes]
        is_data &= is_label | ~column.match_rows(cells.TOTAL_PATTERN)
    return np.asarray(is_data)


def match_rows_to_series(table: RawTable, is_data: BoolArray, history: SalesHistory) -> IntArray:
    """Return, for each series, the index of the data row that names it most exactly, or -1.

    An empty name is a wildcard. Indices count the rows where `is_data` is true.

    Raises:
        ValueError: A row names no series of the history, or the same series as another row.
    """
    _check_store_heading(table, history)
    row_numbers = table.row_numbers[is_data]
    row_keys = zip(
        *(
            _read_selectors(table, is_data, history, roles)
            for roles in (PRODUCT_ROLES, STORE_ROLES)
        ),
        strict=True,
    )
    row_by_key: dict[tuple[Selector, Selector], int] = {}
    for row, key in enumerate(row_keys):
        if (first := row_by_key.setdefault(key, row)) != row:
            raise ValueError(
                f"{table.source}: rows {row_numbers[first]} and {row_numbers[row]} name the same "
                'series. Keep one, or tell them apart in a "product" or "store" column.'
            )
    rows = np.full(len(history.catalogue.product), -1)
    is_matched = np.zeros(len(row_numbers) + 1, dtype=bool)
    used_roles = {(product[0], store[0]) for product, store in row_by_key}
    for roles in cartesian_product((*PRODUCT_ROLES, ""), (*STORE_ROLES, "")):
        if roles in used_roles:
            keys = zip(*(_list_series_selectors(history, role) for role in roles), strict=True)
            matches = np.array([row_by_key.get(key, -1) for key in keys])
            is_matched[matches] = True
            rows = np.where(rows < 0, matches, rows)
    for (product, store), row in row_by_key.items():
        if not is_matched[row]:
            raise ValueError(
                f'{table.source}, row {row_numbers[row]}: {product[0]} "{product[1]}" has no sales '
                f'in {store[0]} "{store[1]}". Correct the row, or delete it.'
            )
    return rows


def gather_series_values(values: FloatArray, rows: IntArray) -> FloatArray:
    """Return each series' entry of `values`, or NaN where `rows` is -1."""
    return np.append(values, np.nan)[rows]


def parse_amounts(
    column: Column, decimal: str | None, separator: str, *, allow_zero: bool = False
) -> FloatArray:
    """Return each row's price or cost, or NaN for an empty cell."""
    is_filled = ~(column.match_rows("") | column.match_rows(_EMPTY_PATTERN))
    amounts = np.full(len(is_filled), np.nan)
    if not is_filled.any():
        return amounts
    column = column.select(is_filled)
    texts = column.get_texts()
    if (is_invalid := (~texts.str.contains(r"\d") | texts.str.endswith("%")).to_numpy()).any():
        raise column.build_error(is_invalid, "is not an amount. Write it as 2.49.")
    amounts[is_filled] = values = cells.parse_quantities(column, decimal, separator)
    if (is_too_low := values < 0 if allow_zero else values <= 0).any():
        raise column.build_error(
            np.isin(np.arange(len(texts)), column.codes[is_too_low]),
            f"must be {'at least' if allow_zero else 'above'} 0. Correct it, or leave it empty.",
        )
    return amounts


def _check_store_heading(table: RawTable, history: SalesHistory) -> None:
    """Refuse store names under an unknown heading, as their rows would apply to all stores."""
    if any(find_column(table, list_headings(history, role)) for role in STORE_ROLES):
        return
    stores = set(map(normalize_label, set(history.catalogue.store))) - {""}
    stores = {store for store in stores if not store.isdigit()}
    for index, heading in enumerate(table.headings if stores else ()):
        labels = set(map(normalize_label, table.get_column(index).get_texts())) - {""}
        if labels and labels <= stores:
            raise ValueError(f'{table.source}: "{heading}" names stores, so head it "store".')


def _list_series_selectors(history: SalesHistory, role: str) -> list[Selector]:
    if not role:
        return [_WILDCARD] * len(history.catalogue.product)
    return [(role, label) for label in getattr(history.catalogue, role)]


def _read_selectors(
    table: RawTable, is_data: BoolArray, history: SalesHistory, roles: Sequence[str]
) -> list[Selector]:
    """Return each data row's (role, label), with the label spelled as in the history."""
    selectors = [_WILDCARD] * int(is_data.sum())
    for role in roles:
        if (column := find_column(table, list_headings(history, role))) is None:
            continue
        is_open = np.array([selector == _WILDCARD for selector in selectors], dtype=bool)
        column = column.select(is_data).select(is_open)
        labels = _resolve_labels(column, getattr(history.catalogue, role))
        for row, code in zip(np.flatnonzero(is_open).tolist(), column.codes.tolist(), strict=True):
            selectors[row] = (role, labels[code]) if labels[code] else _WILDCARD
    return selectors


def _resolve_labels(column: Column, known_labels: Sequence[str]) -> list[str]:
    """Return the history's spelling of each distinct value of `column`.

    A CSV sheet has an apostrophe before a name that looks like a formula, and a spreadsheet drops
    the leading zeros of a code. Both changes are undone.
    """
    known = dict.fromkeys(known_labels)
    spellings: dict[str, str | None] = {}
    for label in filter(str.isdigit, known):
        unpadded = label.lstrip("0") or "0"
        spellings[unpadded] = None if unpadded in spellings else label
    spellings |= {normalize_label(label): label for label in (*known, "")}
    texts = list(map(normalize_label, column.get_texts()))
    labels = [spellings.get(text, spellings.get(text.removeprefix("'"))) for text in texts]
    if None in labels:
        suggestion = format_suggestion(texts[labels.index(None)], filter(None, known))
        is_unknown = np.arange(len(labels)) == labels.index(None)
        raise column.build_error(is_unknown, f"is not in the sales. {suggestion}")
    return [label or "" for label in labels]
