"""Opens the files of a sales history as one long table with aligned columns."""

from itertools import pairwise

import numpy as np

from pricing.sales.columns import SalesTable, assign_roles, find_candidates, is_header
from pricing.sales.findings import ImportLog
from pricing.sales.layouts import HEADING_ALIASES, detect_layout
from pricing.sales.options import ReadOptions
from pricing.sales.reshaping import unpivot_table
from pricing.tables.headers import find_matching_columns, normalize_heading
from pricing.tables.sources import Source, concatenate_tables, open_tables
from pricing.tables.table import FILE_STRIDE, RawTable, check_row_count

NEW_HEADER = "is a new header for later rows."

_ALIGNED_ROLES = ("units", "price", "revenue", "product", "store", "date", "cost", "promo", "stock")
REQUIRED_ROLES = ("units", "price", "revenue", "product", "store", "date")


def open_sales_table(source: Source, options: ReadOptions) -> tuple[SalesTable, ImportLog]:
    """Open, unpivot and concatenate `source`, and assign its columns to roles."""
    files = open_tables(
        source, lambda row: is_header(row, options), options.encoding, options.sheet
    )
    return combine_tables(files, options)


def combine_tables(
    files: list[RawTable], options: ReadOptions, *, is_batch: bool = False
) -> tuple[SalesTable, ImportLog]:
    """Do the work of `open_sales_table` on open tables, which may be one batch of many."""
    parts = [
        part
        for file in files
        for part in _split_at_new_headers(unpivot_table(file, options), options)
    ]
    raw = concatenate_tables(_align_headings(parts, options))
    check_row_count(raw.source, len(raw.row_numbers))
    log = ImportLog(raw.source, len(raw.row_numbers), options.skip_checks, raw.file_names)
    if not len(raw.row_numbers):
        raise ValueError(f"{raw.source} has no rows under its headings.")
    for note in raw.notes:
        log.record("layout", "repaired", note)
    return assign_roles(raw, options, log, is_batch=is_batch), log


def _find_role_index(table: RawTable, role: str, options: ReadOptions) -> int | None:
    names = find_candidates(role, table.headings, options, detect_layout(table.headings))
    return next((i for name in names for i in find_matching_columns(name, table.headings)), None)


def _split_at_new_headers(table: RawTable, options: ReadOptions) -> list[RawTable]:
    """Split exports that were pasted together wherever a later header differs from the last."""
    units_index = _find_role_index(table, "units", options)
    if units_index is None or table.load_cells(units_index).dtype.kind in "biuf":
        return [table]
    known = {*map(normalize_heading, table.headings)}.union(*HEADING_ALIASES.values()) - {""}
    column = table.get_column(units_index)
    texts = column.get_texts()
    has_letters = texts.str.contains(r"[A-Za-z]{2}")
    codes = [code for code, text in texts[has_letters].items() if normalize_heading(text) in known]
    if not codes:
        return [table]
    indices = np.flatnonzero(np.isin(column.codes, codes)).tolist()
    headers = [(-1, table.headings)]
    for index, row in zip(indices, table.read_rows(indices), strict=True):
        is_new = list(map(normalize_heading, row)) != list(map(normalize_heading, headers[-1][1]))
        if is_new and is_header(row, options):
            headers.append((index, row))
    parts = []
    for (start, headings), (stop, _) in pairwise([*headers, (len(table.row_numbers), [])]):
        note = f"Row {table.row_numbers[start] % FILE_STRIDE} of {table.source} {NEW_HEADER}"
        notes = (note,) if start >= 0 else table.notes
        parts.append(table.slice_rows(start + 1, stop)._replace(headings=headings, notes=notes))
    return parts


def _align_headings(tables: list[RawTable], options: ReadOptions) -> list[RawTable]:
    """Give each role one heading in all tables, and refuse a table that lacks a required role."""
    if len(tables) == 1:
        return tables
    tables = [table for table in tables if len(table.row_numbers)] or tables
    for role in _ALIGNED_ROLES:
        indices = [_find_role_index(table, role, options) for table in tables]
        pairs = list(zip(tables, indices, strict=True))
        found = [(table.source, table.headings[i]) for table, i in pairs if i is not None]
        if not found:
            continue
        source, heading = found[0]
        for position, (table, index) in enumerate(pairs):
            is_unused = role == "revenue" and _find_role_index(table, "price", options) is not None
            if index is None and role in REQUIRED_ROLES and not is_unused:
                raise ValueError(
                    f"{table.source} has no {role} column in the header above row "
                    f'{table.row_numbers[0] % FILE_STRIDE}, but {source} has "{heading}". '
                    "Add the column, or leave those rows out."
                )
            if index is not None and not find_matching_columns(heading, table.headings):
                headings = [*table.headings[:index], heading, *table.headings[index + 1 :]]
                tables[position] = table._replace(headings=headings)
    return tables
