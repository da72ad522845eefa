"""The reader for Excel and OpenDocument workbooks, built on python-calamine."""

import io
import re
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, CellError

from pricing.common.validation import format_suggestion
from pricing.tables.headers import normalize_label
from pricing.tables.table import (
    MAX_TITLE_ROWS,
    AmbiguousTableError,
    HeaderTest,
    RawTable,
    check_unpacked_size,
    find_header,
    format_cell,
)
from solvers.arrays import BoolArray, IntArray

# calamine allocates every cell of a sheet's bounding box. A box larger than this is sparse if it
# has more cells than the sheet's XML has bytes.
MAX_SPARSE_AREA = 1_000_000
MAX_STRAY_CELLS = 20
MAX_ROW_GAP, MAX_COLUMN_GAP = 1000, 50

_FILLED_CELL = re.compile(rb'<c\b[^>]*?\br="([A-Z]{1,3})(\d+)"[^>]*(?<!/)>.*?</c>', re.DOTALL)
_DIMENSION = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d+)"')


def read_workbook(
    data: bytes, source: str, is_header: HeaderTest, sheet_name: str | None
) -> RawTable:
    """Read the sheet `sheet_name`, or else the only sheet that has a header."""
    try:
        data, stray_cells = _remove_stray_cells(data, source)
        sheets = _load_sheets(data, source, sheet_name)
    except (CalamineError, BadZipFile) as error:
        raise ValueError(
            f"{source} cannot be read as a workbook: {error}. Save it again."
        ) from None
    heads = {
        name: [[format_cell(_unwrap_error(cell)) for cell in row] for row in rows[:MAX_TITLE_ROWS]]
        for name, rows in sheets.items()
    }
    names = [name for name, head in heads.items() if any(map(is_header, head))]
    if len(names) > 1:
        raise AmbiguousTableError(
            f"{source} has tables in {', '.join(names)}.", "Choose one with `sheet`."
        )
    name, header_index = find_header(source, heads, is_header)
    body = sheets[name][header_index + 1 :]

    def load_cells(index: int) -> pd.Series:
        return pd.Series([_unwrap_error(row[index]) for row in body], dtype=object).infer_objects()

    note = f"Cells far outside the table were ignored: {', '.join(stray_cells)}."
    return RawTable(
        source,
        [heading.strip() for heading in heads[name][header_index]],
        load_cells,
        np.arange(len(body)) + header_index + 2,
        title_rows=heads[name][:header_index],
        notes=(note,) if stray_cells else (),
    )


def _unwrap_error(cell: Any) -> Any:
    """Return an error cell as its text, such as "#DIV/0!", which is how CSV would store it."""
    return cell.value if type(cell) is CellError else cell


def _load_sheets(data: bytes, source: str, sheet_name: str | None) -> dict[str, list[list[Any]]]:
    with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
        names = workbook.sheet_names
        if sheet_name:
            names = [name for name in names if normalize_label(name) == normalize_label(sheet_name)]
        if not names:
            suggestion = format_suggestion(str(sheet_name), workbook.sheet_names)
            raise ValueError(f'{source} has no sheet "{sheet_name}". {suggestion}')
        return {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in names
        }


def _remove_stray_cells(data: bytes, source: str) -> tuple[bytes, list[str]]:
    """Return an XLSX file without the few cells that make a sheet sparse, and their addresses."""
    if not is_zipfile(io.BytesIO(data)):
        return data, []
    with ZipFile(io.BytesIO(data)) as archive:
        check_unpacked_size(source, sum(member.file_size for member in archive.infolist()))
        members = {name: archive.read(name) for name in archive.namelist()}
    addresses = []
    for name, xml in members.items():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
            for cell in reversed(_find_stray_cells(xml, source)):
                xml = xml[: cell.start()] + xml[cell.end() :]
                addresses.append((cell[1] + cell[2]).decode())
            members[name] = xml
    if not addresses:
        return data, []
    with ZipFile(output := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return output.getvalue(), addresses


def _find_stray_cells(xml: bytes, source: str) -> list[re.Match[bytes]]:
    max_area = max(MAX_SPARSE_AREA, len(xml))
    corner = _DIMENSION.search(xml, 0, 2000)
    if corner and _parse_column_number(corner[1]) * int(corner[2]) <= max_area:
        return []
    cells = list(_FILLED_CELL.finditer(xml))
    columns = np.array([_parse_column_number(cell[1]) for cell in cells], dtype=np.int64)
    rows = np.array([int(cell[2]) for cell in cells], dtype=np.int64)
    if rows.max(initial=0) * columns.max(initial=0) <= max_area:
        return []
    is_stray = _is_after_gap(rows, MAX_ROW_GAP) | _is_after_gap(columns, MAX_COLUMN_GAP)
    area = rows[~is_stray].max(initial=0) * columns[~is_stray].max(initial=0)
    if is_stray.sum() > MAX_STRAY_CELLS or area > max_area:
        last = cells[np.argmax(rows * columns)]
        raise ValueError(
            f"{source} has cells far outside its table, such as {(last[1] + last[2]).decode()}. "
            "Delete them, or save the table as CSV."
        )
    return [cells[index] for index in np.flatnonzero(is_stray)]


def _is_after_gap(coordinates: IntArray, max_gap: int) -> BoolArray:
    distinct = np.unique(coordinates)
    after_gap = distinct[np.diff(distinct, prepend=0) > max_gap]
    return np.asarray(coordinates >= after_gap.min(initial=distinct[-1] + 1))


def _parse_column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
