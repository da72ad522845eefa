"""Parses the cells of a sales table into typed rows."""

import re

import numpy as np

from pricing.numerics.segments import Segments
from pricing.sales.checks.structure import check_incomplete_share, find_return_rows
from pricing.sales.columns import MONEY_ROLES, NUMERIC_ROLES, SalesTable
from pricing.sales.findings import ROWS, ImportLog
from pricing.sales.history import Covariate
from pricing.sales.options import ReadOptions
from pricing.sales.rows import RowFormat, SalesRows
from pricing.sales.times import infer_period_unit, read_times
from pricing.tables.cells import (
    ERROR_PATTERN,
    Labels,
    classify_flags,
    parse_booleans,
    parse_labels,
)
from pricing.tables.dates import Times
from pricing.tables.numbers import (
    NULL_TEXTS,
    ParsedNumberColumn,
    infer_decimal_mark,
    parse_number_column,
)
from pricing.tables.table import Column
from solvers.arrays import BoolArray, FloatArray

MAX_CATEGORIES = 60
MAX_PROMOTION_NAME_SHARE, MIN_REGULAR_SHARE = 0.5, 0.1

_RETURN_ROLES = ("status", "is_return", "billing_type")
_IN_STOCK = r"in[ _-]?stock|available|ok|low([ _-]?stock)?"
_SOLD_OUT = r"sold[ _-]?out|out([ _-]?of[ _-]?stock)?|oos|stock[ _-]?out|unavailable"


def parse_rows(
    table: SalesTable, row_mask: BoolArray, options: ReadOptions, log: ImportLog
) -> SalesRows:
    """Return the usable rows among `row_mask`, sorted by series and time.

    Raises:
        ValueError: A cell is invalid or ambiguous, currencies are mixed, or no row is usable.
    """
    if not row_mask.any():
        raise log.build_empty_error()
    parsed = {
        role: parse_number_column(table.get_role(role).select(row_mask))
        for role in NUMERIC_ROLES
        if role in table.roles
    }
    file_mark = infer_decimal_mark(parsed.values(), table.raw.separator)
    values = {role: x.resolve_numbers(options.decimal, file_mark) for role, x in parsed.items()}
    if "size" in values and (values["size"] <= 0).any():
        size = parsed["size"]
        raise size.column.build_error(size.with_point <= 0, "must be above zero. Correct the cell.")
    if log.is_enabled("mixed_currency"):
        _check_one_currency(table, row_mask, parsed, log)
    if "price" not in values:
        price = values["revenue"] / np.where(values["units"] == 0, np.nan, values["units"])
        # A line total is rounded, so 22.08 / 3 and 2.41 / 0.753 are both whole cents.
        is_rounded = np.abs(price.round(2) * values["units"] - values["revenue"]) <= 0.005
        values["price"] = np.where(is_rounded & (price >= 0.1), price.round(2), price.round(10))
    is_usable = _select_usable_rows(table, row_mask, values, log)
    if not is_usable.all():
        values = {role: column[is_usable] for role, column in values.items()}
        row_mask = row_mask.copy()
        row_mask[row_mask] = is_usable
    values["price"] = np.where(values["price"] > 0, values["price"], np.nan)
    if "sold_out" in table.roles:
        values["sold_out"] = _parse_sold_out(table.get_role("sold_out").select(row_mask))

    covariates = [
        _parse_promotion(table.get_column(index).select(row_mask), log)
        for index in table.roles.get("promo", ())
    ]
    for index in table.covariate_indices:
        if index not in table.roles.get("promo", ()):
            column = table.select_with_context(index, row_mask)
            covariates += _encode_covariate(column, options.decimal, file_mark)
    indices = np.flatnonzero(row_mask)
    labels = dict.fromkeys(("product", "store"), Labels([""], np.zeros_like(indices)))
    for role in ("product", "store", "group", "zone", "family", "brand"):
        if role in table.roles:
            labels[role] = parse_labels(table.get_role(role).select(row_mask))
    if has_times := "date" in table.roles:
        series = labels["product"].codes * len(labels["store"].labels) + labels["store"].codes
        times = read_times(table, row_mask, series, options, log)
    else:
        times = Times(np.zeros_like(indices), np.zeros_like(indices), False)
    stock_heading = table.get_role("stock").heading if "stock" in table.roles else ""
    row_format = RowFormat(
        has_times=has_times,
        dated=times.dated,
        period_unit=infer_period_unit(table, options),
        has_invoices="invoice" in table.roles,
        is_price_derived="price" not in table.roles,
        is_stock_closing=bool(re.search(r"clos|end|left|remain", stock_heading, re.IGNORECASE)),
    )
    rows = SalesRows(
        row_format,
        Segments(np.zeros_like(indices), 1),
        indices,
        table.raw.row_numbers[row_mask],
        times.day,
        times.minute,
        labels,
        values,
        covariates,
    ).sort()
    if not has_times:
        rows = rows._replace(day=rows.series.compute_positions() + 1)
    if np.isnan(rows.price).any():
        has_price = (rows.series.sum(rows.price > 0) > 0)[rows.series.segment_ids]
        log.record_skipped("the series has no price in any row", rows.row_numbers[~has_price])
        if not has_price.any():
            raise log.build_empty_error()
        rows = rows.select(has_price)
    return rows


def _select_usable_rows(
    table: SalesTable, row_mask: BoolArray, values: dict[str, FloatArray], log: ImportLog
) -> BoolArray:
    """Make the units of returns negative in `values`, and return which rows can be used."""
    price, units = values["price"], values["units"]
    row_numbers = table.raw.row_numbers[row_mask]
    is_usable = np.ones(len(units), dtype=bool)
    if log.is_enabled("order_status") and table.roles.keys() & _RETURN_ROLES:
        is_return, is_refunded = (mask[row_mask] & (units > 0) for mask in find_return_rows(table))
        if is_return.any():
            units = values["units"] = np.where(is_return, -units, units)
            rows = row_numbers[is_return]
            message = f"Returns with positive units were subtracted ({ROWS})."
            log.record("order_status", "repaired", message, rows)
        log.record_skipped("refunded in full", row_numbers[is_refunded], "order_status")
        is_usable = ~is_refunded
    has_no_price = np.isnan(price) & (units > 0)
    check_incomplete_share("price", row_numbers[has_no_price], len(units), log)
    for reason, mask in (
        ("no units", np.isnan(units)),
        ("no price", has_no_price),
        # A return may carry its sign on the price too.
        ("price is zero or negative", ((price == 0) & (units != 0)) | ((price < 0) & (units > 0))),
    ):
        log.record_skipped(reason, row_numbers[mask & is_usable])
        is_usable &= ~mask
    if not is_usable.any():
        raise log.build_empty_error()
    return is_usable


def _check_one_currency(
    table: SalesTable, row_mask: BoolArray, parsed: dict[str, ParsedNumberColumn], log: ImportLog
) -> None:
    signs = {x.unit: x.column.heading for role, x in parsed.items() if role in MONEY_ROLES}
    if len(signs := {sign: name for sign, name in signs.items() if sign in set("€$£¥")}) > 1:
        columns = " and ".join(f'"{name}" is in {sign}' for sign, name in signs.items())
        raise log.build_error("mixed_currency", f"{columns}. Convert them to one currency.")
    if "currency" in table.roles:
        check_currency_column(table.get_role("currency").select(row_mask), log)


def check_currency_column(column: Column, log: ImportLog) -> None:
    """Refuse a column that names more than one currency."""
    labels, codes = parse_labels(column)
    counts = np.bincount(codes) * np.array([label not in ("", *NULL_TEXTS) for label in labels])
    if np.count_nonzero(counts) > 1:
        other, main = np.argsort(counts, kind="stable")[-2:]
        raise log.build_error(
            "mixed_currency",
            f'"{column.heading}" is {labels[other]} in '
            f"{log.format_rows(column.row_numbers[codes == other])}, and {labels[main]} in others. "
            f'Price one currency at a time, with `where="{column.heading}={labels[main]}"`.',
        )


def _parse_sold_out(column: Column) -> FloatArray:
    flags, is_word = classify_flags(column)
    if column.is_text:
        texts = column.get_texts().str.lower()
        flags[texts.str.fullmatch(_IN_STOCK).to_numpy()] = 0
        flags[texts.str.fullmatch(f"{_SOLD_OUT}|no[ _-]stock|not[ _-](in.stock|available)")] = 1
    if (is_word := is_word & np.isnan(flags)).any():
        raise column.build_error(
            is_word,
            "is neither yes nor no. Correct the cell, or name another column with `sold_out`.",
        )
    return flags[column.codes]


def _parse_promotion(column: Column, log: ImportLog) -> Covariate:
    """Any other word is the name of a promotion, unless it may be the word for no promotion."""
    flags, is_name = classify_flags(column)
    if is_name.any():
        shares = np.bincount(column.codes, minlength=len(flags)) / len(column.codes)
        is_common = (shares * is_name).max() > MAX_PROMOTION_NAME_SHARE
        if shares[flags == 0].sum() <= MIN_REGULAR_SHARE * is_common:
            raise column.build_error(
                is_name & (shares == shares[is_name].max()),
                "is neither yes nor no, and too common to be one promotion. Leave the cells of "
                "regular sales empty, or name another column with `promo`.",
            )
        names = ", ".join(f'"{name[:40]}"' for name in sorted(column.get_texts()[is_name])[:5])
        rows = column.row_numbers[is_name[column.codes]]
        message = (
            f'Other words in "{column.heading}" are taken as the names of promotions ({ROWS}). '
            "Empty those that are not, or name another column with `promo`."
        )
        log.record(
            "promotion_names", "noted", message, rows, "promo", detail=f"They include {names}."
        )
    return Covariate(column.heading, None, np.where(is_name, 1.0, flags)[column.codes], True)


def _encode_covariate(
    column: Column, decimal: str | None, file_mark: str | None
) -> list[Covariate]:
    """Return a column as one number, or one-hot encoded if most of its cells are text."""
    parsed = parse_number_column(column)
    if 2 * parsed.is_invalid[column.codes].sum() < (~parsed.is_empty[column.codes]).sum():
        return [Covariate(column.heading, None, parsed.resolve_numbers(decimal, file_mark))]
    if not np.isnan(booleans := parse_booleans(column)).any():
        return [Covariate(column.heading, None, booleans[column.codes])]
    texts = column.get_texts()
    if (is_error := texts.str.fullmatch(ERROR_PATTERN, case=False).to_numpy()).any():
        raise column.build_error(is_error, "is a spreadsheet error. Correct the cell.")
    labels, codes = parse_labels(column)
    if len(labels) > MAX_CATEGORIES:
        raise ValueError(
            f'{column.source}: the covariate "{column.heading}" has {len(labels):,} categories; '
            f"the limit is {MAX_CATEGORIES}. Merge some, or leave it out."
        )
    return [
        Covariate(column.heading, label, (codes == index).astype(np.float32))
        for index, label in enumerate(labels)
    ]
