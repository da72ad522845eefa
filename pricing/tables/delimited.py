"""The reader for delimited text (CSV and TSV). pyarrow parses both the header and the rows."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from pricing.common.files import decode_text
from pricing.tables.table import (
    MAX_TITLE_ROWS,
    AmbiguousTableError,
    HeaderTest,
    RawTable,
    find_header,
)
from solvers.arrays import IntArray

SEPARATORS = ",;\t|"
HEADER_SEARCH_BYTES = 1_000_000
BLOCK_BYTES = 4_000_000


def read_delimited(
    data: bytes, source: str, is_header: HeaderTest, encoding: str | None, row_offset: int = 0
) -> RawTable:
    """Read delimited text, detecting its separator and its header row.

    `row_offset` is the number of rows that the file has between the header and these rows.
    """
    try:
        content = decode_text(data, source, encoding).encode()
    except ValueError as error:
        raise AmbiguousTableError(error, "Name its encoding with `encoding`.") from None
    head = b"\n".join(content[:HEADER_SEARCH_BYTES].splitlines()[:MAX_TITLE_ROWS])
    head = head.decode(errors="ignore").encode()
    separators = [separator for separator in SEPARATORS if separator.encode() in head] or [","]
    heads = {separator: _split_rows(head, separator) for separator in separators}
    separator, header_index = find_header(source, heads, is_header)
    headings = [heading.strip() for heading in heads[separator][header_index]]
    cells, row_numbers = _read_body(
        content, source, separator, header_index + 1, len(headings), row_offset
    )
    return RawTable(
        source,
        headings,
        lambda index: cells.column(index).to_pandas(),
        row_numbers,
        separator,
        title_rows=heads[separator][:header_index],
    )


def _parse_csv(
    content: bytes, separator: str, width: int, skipped_rows: int = 0
) -> list[tuple[pa.Table, IntArray]]:
    """Return the rows as text, grouped by their number of cells, each group with its row numbers.

    The first group holds the rows of `width` cells, and is the only one that is parsed at speed.
    """
    ragged: dict[int, list[Any]] = defaultdict(list)

    def collect_row(row: Any) -> str:
        ragged[row.actual_columns].append(row)
        return "skip"

    names = [str(index) for index in range(width)]
    table = csv.read_csv(
        pa.BufferReader(content if content.endswith((b"\n", b"\r")) else content + b"\n"),
        csv.ReadOptions(
            use_threads=False,
            block_size=BLOCK_BYTES,
            skip_rows_after_names=skipped_rows,
            column_names=names,
        ),
        csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=collect_row,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    groups = [
        (
            _parse_csv("\n".join(row.text for row in rows).encode(), separator, cell_count)[0][0],
            np.array([row.number for row in rows]),
        )
        for cell_count, rows in ragged.items()
    ]
    ragged_numbers = [row.number for rows in ragged.values() for row in rows]
    numbers = np.arange(len(table) + len(ragged_numbers)) + skipped_rows + 1
    return [(table, np.delete(numbers, np.array(ragged_numbers, int) - skipped_rows - 1)), *groups]


def _remove_spaces_before_quotes(content: bytes, separator: str) -> bytes:
    """pyarrow treats a quotation mark as text unless it directly follows the separator."""
    if b' "' not in content:
        return content
    return re.sub(re.escape(separator).encode() + b' +"', separator.encode() + b'"', content)


def _split_rows(content: bytes, separator: str) -> list[list[str]]:
    """Return the rows of a short text, each with as many cells as it has."""
    rows: dict[int, list[str]] = {}
    for table, numbers in _parse_csv(
        _remove_spaces_before_quotes(content, separator), separator, 1
    ):
        cells = zip(*(column.to_pylist() for column in table.columns), strict=True)
        rows.update(zip(numbers.tolist(), map(list, cells), strict=False))
    return [rows[number] for number in sorted(rows)]


def _read_body(
    content: bytes, source: str, separator: str, skipped_rows: int, width: int, row_offset: int
) -> tuple[pa.Table, IntArray]:
    """Return the rows below the header, with short rows (such as footers) padded to `width`."""
    has_quotes = b'"' in content
    if has_quotes:
        content = _remove_spaces_before_quotes(content, separator)
    try:
        groups = _parse_csv(content, separator, width, skipped_rows)
    except pa.ArrowInvalid:  # A quoted cell is longer than a block.
        lines = enumerate(content.splitlines(), 1)
        if row := next((number for number, line in lines if line.count(b'"') % 2), None):
            raise _build_quote_error(source, row + row_offset) from None
        raise ValueError(f"{source} cannot be read as delimited text.") from None
    groups = [(table, numbers + row_offset) for table, numbers in groups]
    if has_quotes:
        row_count = skipped_rows + sum(len(table) for table, _ in groups)
        line_count = max(content.count(b"\n", 0, -1), content.count(b"\r", 0, -2)) + 1
        _check_quotes(groups if line_count > row_count else groups[1:], source, separator, width)
    if len(groups) == 1:
        return groups[0]
    tables = [_resize_rows(*group, source, separator, width) for group in groups]
    numbers = np.concatenate([group[1] for group in groups])
    return pa.concat_tables(tables).take(np.argsort(numbers)), np.sort(numbers)


def _check_quotes(
    groups: list[tuple[pa.Table, IntArray]], source: str, separator: str, width: int
) -> None:
    """Refuse a multi-line cell that holds as many separators as a row: it absorbed other rows."""
    separator_pattern = rf"{re.escape(separator)}|^$" if separator != "," else r", ?[\d,]|,\S"
    rows: list[int] = []
    for table, numbers in groups:
        for column in table.columns:
            indices = np.flatnonzero(compute.match_substring_regex(column, r"[\r\n]").to_numpy())
            cells = column.take(indices)
            counts = compute.count_substring_regex(cells, separator_pattern).to_numpy()
            rows += numbers[indices[counts >= max(width - 2, 2)]].tolist()
            if table.num_columns < width:
                rows += numbers[indices].tolist()
    if rows:
        raise _build_quote_error(source, min(rows))


def _build_quote_error(source: str, row: int) -> ValueError:
    return ValueError(f"{source}, row {row}: a quotation mark is never closed. Close or remove it.")


def _resize_rows(
    table: pa.Table, numbers: IntArray, source: str, separator: str, width: int
) -> pa.Table:
    """Pad short rows with empty cells, and drop the empty cells that end long rows."""
    for column in table.columns[width:]:
        if (is_filled := compute.match_substring_regex(column, r"\S").to_numpy()).any():
            raise ValueError(
                f"{source}, row {numbers[is_filled][0]} has {table.num_columns} cells under "
                f"{width} headings. Put quotation marks around any cell that holds {separator!r}. "
                "If it is the header of another export, save that as a file of its own."
            )
    columns = table.columns + [pa.repeat("", len(table))] * width
    return pa.table(columns[:width], names=[str(index) for index in range(width)])
