"""Checks on unparsed cells: rows that are not sales, and labels that were left out."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import pandas as pd

from pricing.common.validation import format_suggestion
from pricing.sales.columns import CANCELLED_PATTERN, REFUNDED_PATTERN, RETURN_PATTERN, SalesTable
from pricing.sales.findings import ROWS, ImportLog
from pricing.sales.options import ReadOptions
from pricing.tables.cells import (
    ERROR_PATTERN,
    FALSE_TEXTS,
    TOTAL_PATTERN,
    TRUE_TEXTS,
    join_columns,
    parse_labels,
)
from pricing.tables.headers import get_column_index, normalize_heading, normalize_label
from pricing.tables.table import Column
from solvers.arrays import BoolArray, IntArray

SUBTOTAL_PATTERN = rf"{TOTAL_PATTERN}|.*\b(sub)?totals?\b.*|all( .*)?|.* ergebnis|\(all\)"
MIN_PIVOT_BLANK_SHARE = 0.25
MAX_INCOMPLETE_SHARE = 0.5

_NO_CATEGORY_LABELS = ("None", "Uncategorized", "Uncategorised", "NA", "NULL")
_KEY_ROLES = ("product", "store", "date")
_ORDER_ROLES = ("date", "time", "store", "currency", "status", "cancelled")
_LABEL_ROLES = ("product", "store", "group", "zone", "family", "brand")


def select_sales_rows(table: SalesTable, options: ReadOptions, log: ImportLog) -> BoolArray:
    """Repair the labels of `table` in place, and return the mask of rows that record sales."""
    row_numbers = table.raw.row_numbers
    row_mask = np.ones(len(row_numbers), dtype=bool)

    def skip_rows(reason: str, mask: BoolArray, check: str = "unusable_rows") -> None:
        if (mask := mask & row_mask).any():
            log.record_skipped(reason, row_numbers[mask], check)
            row_mask[mask] = False

    for reason, mask in _find_non_data_rows(table):
        skip_rows(reason, mask)
    _blank_default_labels(table)
    _fill_order_fields(table, options, row_mask)
    if log.is_enabled("pivot_labels"):
        _fill_pivot_labels(table, row_mask, log)
    _fill_codes_from_names(table, row_mask, log)
    for name in dict(options.where):
        skip_rows(f"left out by `where` on {name}", ~_match_filter(table, name, options))
    if log.is_enabled("order_status"):
        skip_rows("cancelled, or not a sale", _find_cancelled_rows(table), "order_status")
    skip_rows("no units", table.get_role("units").match_rows(""))
    for role in (role for role in _KEY_ROLES if role in table.roles):
        is_empty = table.get_role(role).match_rows("") & row_mask
        check_incomplete_share(role, row_numbers[is_empty], int(row_mask.sum()), log)
        skip_rows(f"no {role}", is_empty)
    _check_error_cells(table, row_mask)
    return row_mask


def check_filters_matched(unmatched_filters: dict[str, str], source: str) -> None:
    """Refuse a value of `where` that no row holds, which is probably mistyped."""
    for condition, suggestion in unmatched_filters.items():
        raise ValueError(f"{source} has no row where {condition}. {suggestion}")


def check_incomplete_share(
    role: str, row_numbers: IntArray, row_count: int, log: ImportLog
) -> None:
    """Refuse a file in which most rows of sales lack `role`: the rest would misrepresent it."""
    if row_count > len(row_numbers) > max(MAX_INCOMPLETE_SHARE * row_count, 5):
        raise ValueError(
            f"{log.source}: most rows have no {role} ({log.format_rows(row_numbers)}). Fill those "
            f"cells, name another column with `{role}`, or choose rows with `where`."
        )


def find_return_rows(table: SalesTable) -> tuple[BoolArray, BoolArray]:
    """Return the rows that record a return, and the rows of orders that were later refunded."""
    is_return = (
        _match_role(table, "status", RETURN_PATTERN)
        | _match_role(table, "is_return", "|".join((*TRUE_TEXTS, "1")))
        | _match_role(table, "billing_type", r"(re|s1)\b.*|returns?\b.*|credit for returns")
    )
    return is_return, _match_role(table, "status", REFUNDED_PATTERN)


def _match_role(table: SalesTable, role: str, pattern: str) -> BoolArray:
    mask = np.zeros(len(table.raw.row_numbers), dtype=bool)
    for column in map(table.get_column, table.roles.get(role, ())):
        mask |= column.get_texts().str.fullmatch(pattern, case=False).to_numpy()[column.codes]
    return mask


def _find_cancelled_rows(table: SalesTable) -> BoolArray:
    # SAP's credit and debit memos adjust a value, and a pro forma invoice is not a sale.
    pattern = r"(g2|l2|f5|f8|s2)\b.*|(credit|debit) memo.*|pro forma.*"
    mask = _match_role(table, "status", CANCELLED_PATTERN)
    if "cancelled" in table.roles:
        pattern += r"|s1\b.*"  # The invoice that this cancellation reverses is skipped too.
        mask |= ~_match_role(table, "cancelled", "|".join((*FALSE_TEXTS, "0", "NA", "NULL", "")))
    if table.layout and table.layout.non_products and "product" in table.roles:
        for role in ("product", "name"):
            mask |= _match_role(table, role, "|".join(table.layout.non_products))
    return mask | _match_role(table, "billing_type", pattern)


def _find_non_data_rows(table: SalesTable) -> Iterator[tuple[str, BoolArray]]:
    """Yield blank rows, repeated headers, and totals. A product named "Total" has every key."""
    units = table.get_role("units")
    money = table.get_role("price" if "price" in table.roles else "revenue")
    keys = {role: table.get_role(role) for role in _KEY_ROLES if role in table.roles}
    empty_masks = [column.match_rows("") for column in (units, *keys.values())]
    yield "blank", reduce(np.logical_and, empty_masks, money.match_rows(""))
    if units.is_text:
        texts = units.get_texts().where(lambda texts: texts.str.contains("[^0-9.,-]"), "")
        is_heading = texts.map(normalize_heading) == (normalize_heading(units.heading) or None)
        yield "repeated headings", is_heading.to_numpy()[units.codes]
    is_total = money.match_rows(TOTAL_PATTERN)
    if "date" in keys:
        is_total |= keys.pop("date").match_rows(SUBTOTAL_PATTERN)
    for column in keys.values() or [table.get_column(0)]:
        if (is_labelled := column.match_rows(rf"{TOTAL_PATTERN}|.* (total|ergebnis)")).any():
            is_total |= is_labelled & reduce(np.logical_or, empty_masks)
            is_exact, last_row = (
                column.match_rows(TOTAL_PATTERN),
                np.flatnonzero(~empty_masks[0])[-1:],
            )
            is_total[last_row] |= is_exact[last_row] & (is_exact.sum() == 1)
    yield "totals", is_total


def _blank_default_labels(table: SalesTable) -> None:
    """Empty the placeholders for no variant and no category, which label nothing."""
    for indices, defaults in (
        (table.roles.get("product", [])[1:], table.layout.default_labels if table.layout else ()),
        (table.roles.get("group", []), _NO_CATEGORY_LABELS),
    ):
        for index in indices:
            if (texts := table.get_column(index).get_texts()).isin(defaults).any():
                texts = texts.mask(texts.isin(defaults), "")
                table.cache[index] = table.get_column(index)._replace(values=texts)


def _fill_down(column: Column, row_mask: BoolArray, block_starts: IntArray | int = 0) -> Column:
    """Copy the last value into each empty cell of `row_mask`, from no earlier than its block."""
    is_empty, indices = column.match_rows(""), np.arange(len(column.codes))
    sources = np.maximum.accumulate(np.where(row_mask & ~is_empty, indices, -1))
    is_filled = row_mask & is_empty & (sources >= block_starts)
    return column.replace_codes(np.where(is_filled, column.codes[sources], column.codes))


def _fill_order_fields(table: SalesTable, options: ReadOptions, row_mask: BoolArray) -> None:
    """Copy the fields that only an order's first line has, such as its date, to its other lines."""
    if "invoice" not in table.roles:
        return
    invoice = table.get_role("invoice")
    if "date" in table.roles:
        continues = table.get_role("date").match_rows("") | ~invoice.match_rows("")
        invoice = _fill_down(invoice, row_mask & continues)
        table.cache[table.roles["invoice"][0]] = invoice
    is_start = np.r_[True, np.diff(invoice.codes) != 0] | invoice.match_rows("")
    starts = np.maximum.accumulate(np.where(is_start, np.arange(len(is_start)), 0))
    indices = {index for role in _ORDER_ROLES for index in table.roles.get(role, ())}
    if table.layout:
        raw = table.raw
        filters = {get_column_index(name, raw.headings, raw.source) for name, _ in options.where}
        indices |= filters.difference(table.roles.get("product", ()))
    for index in indices:
        table.cache[index] = _fill_down(table.get_column(index), row_mask, starts)


def _fill_pivot_labels(table: SalesTable, row_mask: BoolArray, log: ImportLog) -> None:
    """Fill keys that are named only on the first row of a block, if every key becomes unique."""
    if "invoice" in table.roles:
        return
    keys = [i for role in (*_KEY_ROLES, "year", "month") for i in table.roles.get(role, ())]
    labels = [i for role in _LABEL_ROLES[2:] for i in table.roles.get(role, ()) if i not in keys]
    filled = {}
    for index in keys + labels:
        column = table.get_column(index)
        is_empty = column.match_rows("")[row_mask]
        if is_empty.sum() > MIN_PIVOT_BLANK_SHARE * len(is_empty) and not is_empty[0]:
            named = column.codes[row_mask][~is_empty]
            if (np.diff(named) == 0).sum() <= 0.1 * len(named):
                filled[index] = _fill_down(column, row_mask)
    if not filled.keys() & keys:
        return
    columns = [filled.get(index) or table.get_column(index) for index in keys]
    is_data = row_mask & ~table.get_role("units").match_rows("")
    repeats = (
        pd.DataFrame(np.column_stack([column.codes[is_data] for column in columns]))
        .duplicated()
        .mean()
    )
    if "date" in table.roles and repeats > 0.02:
        return
    for index, column in filled.items():
        rows = column.row_numbers[table.get_column(index).match_rows("") & ~column.match_rows("")]
        message = (
            f'"{column.heading}" is named only on the first row of each block, as in a pivot '
            f"table, and was copied down to {ROWS}."
        )
        log.record("pivot_labels", "repaired", message, rows)
    table.cache.update(filled)


def _fill_codes_from_names(table: SalesTable, row_mask: BoolArray, log: ImportLog) -> None:
    """Identify a product with no code by its name, and one with a rounded barcode by both."""
    if "product" not in table.roles:
        return
    index = table.roles["product"][0]
    code = table.get_column(index)
    has_name = "name" in table.roles and table.roles["name"][0] not in table.roles["product"]
    is_rounded = code.match_rows(r"\d([.,]\d+)?e\+\d\d") & row_mask
    if is_rounded.any() and len(table.roles["product"]) == 1 and log.is_enabled("barcode_notation"):
        rows = code.row_numbers[is_rounded]
        problem = (
            f'"{code.heading}" is in scientific notation ({ROWS}), so products may share a code.'
        )
        if not has_name:
            remedy = "Export the codes as text, or name another column with `product`."
            problem = problem.replace(ROWS, log.format_rows(rows))
            raise log.build_error("barcode_notation", f"{problem} {remedy}")
        name = table.get_role("name")
        message = f'{problem} They are told apart by "{name.heading}".'
        log.record("barcode_notation", "repaired", message, rows)
        code = table.cache[index] = _replace_cells(code, is_rounded, join_columns([code, name]))
    if has_name and (is_empty := code.match_rows("") & row_mask).any():
        name = table.get_role("name")
        is_empty &= ~name.match_rows("")
        coded = ~code.match_rows("") & row_mask
        codes_by_name = pd.Series(code.codes[coded]).groupby(name.codes[coded])
        only_code = codes_by_name.first()[codes_by_name.nunique() == 1]
        known = only_code.reindex(range(len(name.values)), fill_value=-1).to_numpy()[name.codes]
        code = code._replace(codes=np.where(is_empty & (known >= 0), known, code.codes))
        table.cache[index] = _replace_cells(code, is_empty & (known < 0), name)
        if len(rows := code.row_numbers[is_empty]):
            message = (
                f'"{code.heading}" is empty in {ROWS}, so "{name.heading}" '
                "identifies the product there. `product` names another column."
            )
            log.record("missing_code", "repaired", message, rows, "product")


def _replace_cells(column: Column, row_mask: BoolArray, other: Column) -> Column:
    values = pd.concat([column.get_texts(), other.get_texts()], ignore_index=True)
    value_codes, values = pd.factorize(values)
    codes = np.where(row_mask, other.codes + len(column.values), column.codes)
    return column._replace(values=pd.Series(values), codes=value_codes[codes])


def _match_filter(table: SalesTable, name: str, options: ReadOptions) -> BoolArray:
    """Return the rows that hold any of the values that `where` gives for the column `name`."""
    column = table.get_column(get_column_index(name, table.raw.headings, table.raw.source))
    labels, codes = parse_labels(column)
    indices = {normalize_label(label): index for index, label in enumerate(labels)}
    selected = []
    for entry in (value for other, value in options.where if other == name):
        for value in entry if isinstance(entry, list | tuple | set) else [entry]:
            if normalize_label(value) not in indices:
                suggestion = format_suggestion(value, filter(None, labels))
                table.unmatched_filters[f'{column.heading} is "{value}"'] = suggestion
            selected.append(indices.get(normalize_label(value), -1))
    return np.isin(codes, selected)


def _check_error_cells(table: SalesTable, row_mask: BoolArray) -> None:
    for index in (index for role in _LABEL_ROLES for index in table.roles.get(role, ())):
        if ((column := table.get_column(index)).match_rows(ERROR_PATTERN) & row_mask).any():
            column = column.select(row_mask)
            is_error = column.get_texts().str.fullmatch(ERROR_PATTERN, case=False).to_numpy()
            raise column.build_error(is_error, "is a spreadsheet error. Correct the cell.")
