"""Unpivots wide tables and pivot tables into one row per series and period."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.sales.columns import find_candidates, is_header
from pricing.sales.options import ReadOptions
from pricing.tables.cells import TOTAL_PATTERN
from pricing.tables.dates import is_date
from pricing.tables.headers import normalize_heading
from pricing.tables.table import RawTable, check_row_count
from solvers.arrays import IntArray

MEASURE_ROLES = ("price", "units", "revenue", "cost", "stock", "sold_out", "promo", "competitor")


class WideHeader(NamedTuple):
    """An interpretation of a header in which columns hold a measure for one label each.

    Attributes:
        measures, labels: Of each column, such as "price" and "Cola". A key column has no label.
        header_rows: The number of rows at the top of the body that belong to the header.
    """

    measures: Sequence[str]
    labels: Sequence[str]
    header_rows: int = 0


def unpivot_table(table: RawTable, options: ReadOptions) -> RawTable:
    """Return `table` in long form, or unchanged if it is neither wide nor a compact pivot table."""
    if not len(table.row_numbers):
        return table
    if normalize_heading(table.headings[0]) == "rowlabels":
        return _split_row_labels(table)
    roles = [_find_role(heading, options) for heading in table.headings]
    is_merged = ("units", "") in zip(roles, table.headings[1:], strict=False)
    if roles.count("units") == 1 and not is_merged:
        return table
    for header in _list_wide_headers(table, options):
        columns: dict[str, dict[str, int]] = defaultdict(dict)
        for index, (measure, label) in enumerate(zip(header.measures, header.labels, strict=True)):
            if label and (role := _find_role(measure, options)):
                columns[role].setdefault(label, index)
        money = {*columns.get("price", ()), *columns.get("revenue", ())}
        if len(money.intersection(columns.get("units", ()))) >= 2:
            return _melt_columns(table, header, columns, options)
    if sum(map(is_date, table.headings)) >= 3 and not is_header(table.headings, options):
        return _melt_dates(table, options)
    return table


def _find_role(text: str, options: ReadOptions) -> str | None:
    roles = (role for role in MEASURE_ROLES if any(find_candidates(role, [text], options, None)))
    return next(roles, None)


def _list_wide_headers(table: RawTable, options: ReadOptions) -> Iterator[WideHeader]:
    """Yield two-row headers in either order, and then headings such as "Cola price"."""
    width = len(table.headings)
    above = [*(table.title_rows[-1] if table.title_rows else ()), *[""] * width][:width]
    for upper, lower, header_rows in (
        (above, table.headings, 0),
        (table.headings, table.read_rows([0])[0], 1),
    ):
        # A merged cell has its text only in its first column.
        merged = pd.Series([text.strip() or None for text in upper]).ffill().fillna("").tolist()
        yield WideHeader(merged, lower, header_rows)
        yield WideHeader(lower, merged, header_rows)
    measures, labels = zip(*(_split_heading(h, options) for h in table.headings), strict=True)
    yield WideHeader(measures, labels)


def _split_heading(heading: str, options: ReadOptions) -> tuple[str, str]:
    """Return the longest measure at either end of a heading, and the remaining label."""
    pairs = []
    for separator in re.finditer(r"[ _:|/.(-]+", heading[:200]):
        left, right = heading[: separator.start()], heading[separator.end() :].rstrip(")")
        pairs += [pair for pair in ((left, right), (right, left)) if _find_role(pair[0], options)]
    return max(pairs, key=lambda pair: len(pair[0]), default=(heading, ""))


def _melt_columns(
    table: RawTable, header: WideHeader, columns: dict[str, dict[str, int]], options: ReadOptions
) -> RawTable:
    """Stack the columns of each measure. `columns` maps a role and a label to a column index."""
    body = table.slice_rows(header.header_rows)
    value_indices = {index for by_label in columns.values() for index in by_label.values()}
    names = [label or name for name, label in zip(header.measures, header.labels, strict=True)]
    if len(body.row_numbers) > 1:
        first_row = body.read_rows([0])[0]
        if not any(first_row[index] for index in value_indices):  # pandas' row of index names.
            names, body = first_row, body.slice_rows(1)
    labels = [x for x in columns["units"] if not re.fullmatch(TOTAL_PATTERN, x, re.IGNORECASE)]
    check_row_count(table.source, len(labels) * len(body.row_numbers))
    cells = {}
    for index in sorted(set(range(len(names))) - value_indices):
        values = body.load_cells(index)
        holds_dates = len(values) and is_date(str(values.iloc[0]))
        name = "date" if holds_dates and not options.date and "date" not in cells else names[index]
        cells[name] = pd.concat([values] * len(labels))
    has_product = any(find_candidates("product", list(cells), options, None))
    key = "date" if all(map(is_date, labels)) else "store" if has_product else "product"
    cells[key] = pd.Series(labels).repeat(len(body.row_numbers))
    empty = pd.Series([None] * len(body.row_numbers), dtype=object)
    for by_label in columns.values():
        parts = [body.load_cells(by_label[x]) if x in by_label else empty for x in labels]
        cells[header.measures[min(by_label.values())]] = pd.concat(parts)
    return _replace_cells(table, cells, np.tile(body.row_numbers, len(labels)), key)


def _melt_dates(table: RawTable, options: ReadOptions) -> RawTable:
    """Stack a column per date. A key column names each row's measure, or else all are units."""
    date_indices = [index for index, heading in enumerate(table.headings) if is_date(heading)]
    keys = {
        heading or "product": table.get_column(index)
        for index, heading in enumerate(table.headings)
        if index not in date_indices and not re.fullmatch(TOTAL_PATTERN, heading, re.IGNORECASE)
    }
    texts = pd.DataFrame(
        {name: key.get_texts().to_numpy()[key.codes] for name, key in keys.items()}
    )
    rows_by_measure = {"units": np.arange(len(table.row_numbers))}
    for name, column in keys.items():
        if len(column.values) < 20 and is_header(column.get_texts().tolist(), options):
            measures = texts.pop(name)
            series = texts.where(texts != "").ffill().fillna("").assign(_=0)
            texts, series_ids = (
                series.iloc[:, :-1],
                series.groupby(list(series), sort=False).ngroup(),
            )
            if pd.MultiIndex.from_arrays([series_ids, measures])[measures != ""].has_duplicates:
                raise ValueError(f'{table.source}: a series has two rows with the same "{name}".')
            rows_by_measure = {}
            for measure in filter(None, measures.unique()):
                rows_by_measure[measure] = np.full(series_ids.max() + 1, -1)
                rows = np.flatnonzero(measures == measure)
                rows_by_measure[measure][series_ids.to_numpy()[rows]] = rows
            break
    key_rows = np.max(list(rows_by_measure.values()), axis=0)
    check_row_count(table.source, len(date_indices) * len(key_rows))
    cells = {name: pd.concat([texts[name].take(key_rows)] * len(date_indices)) for name in texts}
    cells["date"] = pd.Series([table.headings[i] for i in date_indices]).repeat(len(key_rows))
    for measure, rows in rows_by_measure.items():
        parts = (table.load_cells(i).reset_index(drop=True).reindex(rows) for i in date_indices)
        cells[measure] = pd.concat(parts)
    return _replace_cells(
        table, cells, np.tile(table.row_numbers[key_rows], len(date_indices)), "date"
    )


def _split_row_labels(table: RawTable) -> RawTable:
    """Split Excel's compact form, whose "Row Labels" nest dates under products or the reverse."""
    column = table.get_column(0)
    texts = column.get_texts()
    holds_date = np.array([is_date(text) for text in texts], dtype=bool)[column.codes]
    labels = pd.Series(texts.to_numpy()[column.codes])
    is_outer = holds_date == holds_date[0]
    if is_outer.all():
        return table._replace(
            headings=["date" if holds_date[0] else "product", *table.headings[1:]]
        )
    is_inner = ~is_outer & ~column.match_rows(f"{TOTAL_PATTERN}|")
    if is_outer[:2].all():
        raise ValueError(
            f"{table.source}: the Row Labels have more levels than product and date. "
            "Show the pivot table in tabular form."
        )
    names = ("date", "product") if holds_date[0] else ("product", "date")
    cells = dict(zip(names, (labels.where(is_outer).ffill(), labels), strict=True))
    cells |= {name: table.load_cells(i) for i, name in enumerate(table.headings) if i}
    inner_cells = {name: values[is_inner] for name, values in cells.items()}
    return _replace_cells(table, inner_cells, table.row_numbers[is_inner], "")


def _replace_cells(
    table: RawTable, cells: dict[str, pd.Series], row_numbers: IntArray, key: str
) -> RawTable:
    columns = list(cells.values())
    form = f"a column for each {key}" if key else "nested row labels"
    return table._replace(
        headings=list(cells),
        load_cells=columns.__getitem__,
        row_numbers=row_numbers,
        notes=(*table.notes, f"The table has {form}, and was unpivoted."),
    )
