"""Checks that rows are combined only if they belong to the same product and store."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from pricing.numerics.segments import Segments
from pricing.sales.checks.robust import compute_step_ratios
from pricing.sales.checks.structure import SUBTOTAL_PATTERN
from pricing.sales.columns import SalesTable
from pricing.sales.findings import ROWS, ImportLog
from pricing.sales.layouts import HEADING_ALIASES, VARIANT_HEADINGS
from pricing.sales.options import ReadOptions
from pricing.sales.rows import SalesRows, group_rows
from pricing.tables.cells import TOTAL_PATTERN, Labels, parse_labels
from pricing.tables.headers import normalize_heading
from pricing.tables.table import FILE_STRIDE, match_texts
from solvers.arrays import BoolArray, IntArray

MIN_SEPARATED_SHARE = 0.9
MIN_REPEATS = 4
MAX_LINE_LABELS = 500
MIN_SUBTOTAL_SHARE = 0.8

_STORE_HEADING = (
    r".*(store|shop|site|branch|outlet|location|channel|market|warehouse|depot|plant).*"
    r"|city|town|country"
)


def remove_subtotals(rows: SalesRows, log: ImportLog) -> SalesRows:
    """Skip series with a label such as "Total" whose units are the sum of the other series'."""
    if not rows.format.has_times:
        return rows
    for role, other_role in (("product", "store"), ("store", "product")):
        labels = rows.labels[role].labels
        for pattern in (TOTAL_PATTERN, SUBTOTAL_PATTERN):
            is_suspect = match_texts(pa.array(labels, pa.string()), pattern)
            if is_suspect.any() and not is_suspect.all():
                is_total = _find_subtotal_rows(rows, is_suspect, role, other_role)
                log.record_skipped("subtotals", rows.row_numbers[is_total], "subtotals")
                rows = rows.select(~is_total)
    return rows


def _find_subtotal_rows(
    rows: SalesRows, is_suspect: BoolArray, role: str, other_role: str
) -> BoolArray:
    codes = rows.labels[role].codes
    row_is_suspect = is_suspect[codes]
    cells = group_rows(rows.day, rows.labels[other_role].codes)
    detail, subtotals = (
        cells.sum(rows.units * mask)[cells.segment_ids]
        for mask in (~row_is_suspect, row_is_suspect)
    )
    matches = np.isclose(rows.units, detail, rtol=0.005) | np.isclose(subtotals, detail, rtol=0.005)
    share = Segments(codes, len(is_suspect)).mean(matches.astype(float))
    is_total = row_is_suspect & (share >= MIN_SUBTOTAL_SHARE)[codes]
    return np.asarray(is_total & ~is_total.all())


def separate_letter_cases(rows: SalesRows, table: SalesTable, log: ImportLog) -> SalesRows:
    """Keep apart labels that differ only in case, if both sell on the same day.

    In invoice lines that is also how one name is typed twice, so there they must be codes (no
    spaces, and a digit) or differ in price.
    """
    for role, other_role in (("product", "store"), ("store", "product")):
        merged = rows.labels[role]
        if role not in table.roles or len(table.get_role(role).values) == len(merged.labels):
            continue
        exact = parse_labels(table.get_role(role), ignore_case=False)
        exact = exact._replace(codes=exact.codes[rows.table_indices])
        if not rows.format.has_times or not (repeats := rows.find_repeats()).any():
            continue
        collides = repeats & np.r_[False, np.diff(exact.codes) != 0]
        key_count = group_rows(exact.codes, rows.labels[other_role].codes, rows.day).size
        if rows.has_receipts or key_count < 0.98 * len(rows.day):
            is_code = np.array([bool(re.fullmatch(r"\S*\d\S*", label)) for label in merged.labels])
            differs = np.r_[False, np.abs(np.diff(rows.price)) > 0]
            by_label = Segments(merged.codes, len(merged.labels)).select(collides)
            is_code |= by_label.mean(differs[collides].astype(float)) > MIN_SEPARATED_SHARE
            collides &= is_code[merged.codes]
        if not collides.any():
            continue
        is_split = np.isin(merged.codes, merged.codes[collides])
        first = np.argmax(collides)
        names = " and ".join(
            f'"{exact.labels[code]}"' for code in exact.codes[first - 1 : first + 1]
        )
        message = (
            f"{role.title()}s that differ only in case sell at once, so they stay apart ({ROWS})."
        )
        log.record(
            "letter_case", "repaired", message, rows.row_numbers[collides], detail=f"See {names}."
        )
        codes = np.where(is_split, exact.codes + len(merged.labels), merged.codes)
        rows = _replace_labels(rows, role, Labels(merged.labels + exact.labels, codes))
    return rows


def separate_repeated_rows(
    rows: SalesRows, table: SalesTable, options: ReadOptions, log: ImportLog
) -> SalesRows:
    """Use, or name, an unused column that tells apart the rows of one series and day.

    A variant or a description extends the product, and a site becomes the store. Any other such
    column is named in a note or, if it separates totals at different prices, refuses the file.
    """
    repeats = rows.find_repeats()
    for index in table.list_unused_indices():
        if not repeats.any():
            break
        heading = table.raw.headings[index]
        key = normalize_heading(heading)
        is_variant = key in VARIANT_HEADINGS and options.product is None and not table.layout
        labels = _find_separating_labels(rows, repeats, table, index, is_variant)
        if labels is None:
            continue
        is_name = key in HEADING_ALIASES["name"] or key in HEADING_ALIASES["product"]
        is_site = re.fullmatch(_STORE_HEADING, key) or key in HEADING_ALIASES["store"]
        role = "product" if is_variant or is_name else "store" if is_site else ""
        option = getattr(options, role) if role else None
        if role and option is None and not table.layout:
            table.roles.setdefault(role, []).append(index)
            rows = _extend_key(rows, role, labels, f'"{heading}"', repeats, log)
            repeats = rows.find_repeats()
        elif option != "":
            _name_separator(rows, table, heading, repeats, log)
            break
    return rows


def check_repeated_prices(rows: SalesRows, options: ReadOptions, log: ImportLog) -> None:
    """Refuse a file in which the rows of a series and day often have unrelated prices."""
    repeats = rows.find_repeats()
    if repeats.sum() < max(MIN_REPEATS, 0.2 * len(repeats)):
        return
    lacks_product = options.product is None and rows.labels["product"].labels == [""]
    ratios = compute_step_ratios(rows.price, rows.series.segment_ids)
    differs = repeats & np.append(False, ratios > (1.4 if lacks_product else 3))
    if differs.sum() > 0.3 * repeats.sum():
        raise log.build_error(
            "repeated_rows",
            "rows of one series and date have very different prices "
            f"({log.format_rows(rows.row_numbers[differs])}), like several products or currencies. "
            "Name the column that tells them apart with `product` or `store`.",
        )


def separate_files(rows: SalesRows, options: ReadOptions, log: ImportLog) -> SalesRows:
    """Take each file as a store, if most rows repeat a product and day of another file."""
    if not log.file_names or options.store is not None or rows.labels["store"].labels != [""]:
        return rows
    repeats, files = rows.find_repeats(), rows.row_numbers // FILE_STRIDE
    if repeats.mean() < 0.3 or not _is_separator(rows, repeats, files):
        return rows
    names = [re.sub(r"^.*[/\\]|(\.\w{2,7})+$", "", name) for name in log.file_names]
    labels = Labels(names if len(set(names)) == len(names) else list(log.file_names), files)
    return _extend_key(rows, "store", labels, "The file name", repeats, log)


def _find_separating_labels(
    rows: SalesRows, repeats: BoolArray, table: SalesTable, index: int, is_variant: bool
) -> Labels | None:
    """Return the labels of the column `index` if they separate the `repeats`, or else None."""
    if not is_variant and repeats.sum() < MIN_REPEATS:
        return None
    is_lines = rows.has_receipts
    if is_lines and not is_variant:
        # Lines repeat anyway, so a column matters only if it explains their different prices.
        changes = repeats & np.append(False, np.abs(np.diff(rows.price)) > 0)
        if changes.sum() < 0.1 * repeats.sum():
            return None
    column = table.get_column(index)
    max_count = len(rows.day) if is_variant else len(rows.day) // 3
    if is_lines and not is_variant and [index] != table.roles.get("name"):
        max_count = min(max_count, MAX_LINE_LABELS)
    if not 1 < len(column.values) <= max_count:
        return None
    labels = parse_labels(column)
    codes = labels.codes[rows.table_indices]
    differs = np.append(False, np.diff(codes) != 0)
    if is_variant:
        is_named = np.array([label != "" for label in labels.labels])[codes]
        separates = (repeats & differs & is_named).any()
    elif is_lines:
        is_text = column.match_rows(r".*[a-z].*").any()
        separates = (
            is_text and differs[changes].mean() > 0.98 and changes[repeats & differs].mean() > 0.5
        )
    else:
        separates = _is_separator(rows, repeats, codes)
    return labels._replace(codes=codes) if separates else None


def _is_separator(rows: SalesRows, repeats: BoolArray, codes: IntArray) -> bool:
    """Return whether `codes` make nearly all keys unique, with values that recur in a series."""
    key_count = group_rows(np.cumsum(~repeats, dtype=np.int64), codes).size
    if len(codes) - key_count > (1 - MIN_SEPARATED_SHARE) * repeats.sum():
        return False
    in_cell = repeats | np.r_[repeats[1:], False]
    series_count = group_rows(rows.series.segment_ids[in_cell], codes[in_cell]).size
    # A counter of lines within a day also separates them, but has a long tail of rare values.
    cell_sizes = np.bincount(np.cumsum(~repeats))[1:]
    is_counter = rows.format.dated and np.median(rows.units) <= 3 and np.std(cell_sizes) > 1
    return bool(in_cell.sum() >= 3 * series_count and not is_counter)


def _extend_key(
    rows: SalesRows, role: str, extra: Labels, origin: str, repeats: BoolArray, log: ImportLog
) -> SalesRows:
    row_numbers = rows.row_numbers[repeats]
    message = (
        f"{origin} separates rows that repeat a series and date ({ROWS}), "
        f"so it is part of the {role}."
    )
    log.record("repeated_rows", "repaired", message, row_numbers)
    base, width = rows.labels[role], len(extra.labels)
    codes, pairs = pd.factorize(base.codes * width + extra.codes)
    parts = ((base.labels[pair // width], extra.labels[pair % width]) for pair in pairs.tolist())
    return _replace_labels(rows, role, Labels([" - ".join(filter(None, p)) for p in parts], codes))


def _name_separator(
    rows: SalesRows, table: SalesTable, heading: str, repeats: BoolArray, log: ImportLog
) -> None:
    row_numbers = rows.row_numbers[repeats]
    product = f"{table.get_role('product').heading}," if "product" in table.roles else ""
    problem = f'"{heading}" separates rows that repeat a series and date'
    remedy = (
        f'If it tells stores apart, give `store="{heading}"`; '
        f'if products, `product="{product.replace(", ", ",")}{heading}"`.'
    )
    differs = np.abs(np.diff(rows.price)) > 0.01 * rows.price[1:]
    if differs[repeats[1:]].mean() > 0.1 and not rows.has_receipts:
        problem += f" at different prices ({log.format_rows(row_numbers)})"
        raise log.build_error("repeated_rows", f"{problem}. {remedy}")
    log.record("repeated_rows", "noted", f"{problem} ({ROWS}). {remedy}", row_numbers, "store")


def _replace_labels(rows: SalesRows, role: str, labels: Labels) -> SalesRows:
    """Replace a key by `labels`, which may be unsorted or unused, and sort the rows again."""
    order = sorted(np.unique(labels.codes).tolist(), key=lambda i: labels.labels[i].casefold())
    ranks = np.zeros(len(labels.labels), dtype=np.int64)
    ranks[order] = np.arange(len(order))
    replacement = Labels([labels.labels[index] for index in order], ranks[labels.codes])
    return rows._replace(labels=rows.labels | {role: replacement}).sort()
