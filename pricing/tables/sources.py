"""Opens DataFrames, files, archives and directories as `RawTable` objects."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from pricing.common.files import PathLike, check_file_size
from pricing.tables.headers import find_matching_columns, normalize_heading, normalize_label
from pricing.tables.table import (
    FILE_STRIDE,
    MAX_FILE_BYTES,
    AmbiguousTableError,
    Column,
    HeaderTest,
    RawTable,
    check_row_count,
    check_unpacked_size,
)

__all__ = ["AmbiguousTableError", "Column", "RawTable", "Source", "open_table"]

MAX_WORKBOOK_BYTES = 200_000_000
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".zip", *WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES)

Source: TypeAlias = PathLike | pd.DataFrame | Sequence[PathLike | pd.DataFrame]


def open_table(
    source: Source,
    is_header: HeaderTest,
    encoding: str | None = None,
    sheet_name: str | None = None,
) -> RawTable:
    """Open `source` as one table.

    Args:
        source: A DataFrame, a file (delimited text, workbook or Parquet, possibly in gzip or zip),
            a directory of files, or a list of these.
        is_header: Tests a row of text. The table starts at the first row that passes.
        encoding: The encoding of text files, if it is not UTF-8, UTF-16 or Windows-1252.
        sheet_name: The sheet of a workbook, if several have a header.

    Raises:
        ValueError: A file is empty, malformed, ambiguous or beyond a size limit.
        OSError: A file cannot be opened.
    """
    return concatenate_tables(open_tables(source, is_header, encoding, sheet_name))


def open_tables(
    source: Source, is_header: HeaderTest, encoding: str | None, sheet_name: str | None
) -> list[RawTable]:
    """Open each file of `source` as a table of its own. The arguments are those of `open_table`."""
    parts = source if isinstance(source, list | tuple) else [source]
    tables = []
    for number, part in enumerate(parts, 1):
        if isinstance(part, pd.DataFrame):
            tables.append(wrap_frame(part, f"Table {number}" if len(parts) > 1 else "The table"))
            continue
        if not isinstance(part, str | os.PathLike):
            raise ValueError(f"Give a file name or a DataFrame, not a {type(part).__name__}.")
        for path in list_files(part):
            is_workbook = Path(path).suffix.lower() in WORKBOOK_SUFFIXES
            check_file_size(path, MAX_WORKBOOK_BYTES if is_workbook else MAX_FILE_BYTES)
            for name, suffix, data in _unpack_file(path):
                table = parse_bytes(data, name, suffix, is_header, encoding, sheet_name)
                tables.append(add_partition_columns(table, Path(path).relative_to(part)))
                check_row_count(part, sum(len(table.row_numbers) for table in tables))
    if not tables:
        raise ValueError("The list of files is empty.")
    return tables


def list_files(path: PathLike) -> list[PathLike]:
    """Return `[path]` for a file, and for a directory the table files under it, sorted by name."""
    if not Path(path).is_dir():
        return [path]
    files: list[PathLike] = [
        file
        for file in sorted(Path(path).rglob("*"))
        if file.is_file() and is_table_name(file.relative_to(path))
    ]
    if not files:
        raise ValueError(f"{path} holds no CSV, TSV, Excel or Parquet file.")
    return files


def concatenate_tables(tables: Sequence[RawTable]) -> RawTable:
    """Stack tables, aligning their columns by heading. A column that one lacks is empty there."""
    if len(tables) == 1:
        return tables[0]
    headings = list(tables[0].headings)
    for table in tables[1:]:
        known = set(map(normalize_heading, headings))
        headings += [
            heading for heading in table.headings if normalize_heading(heading) not in known
        ]

    def load_part(table: RawTable, heading: str) -> pd.Series:
        if indices := find_matching_columns(heading, table.headings):
            return table.load_cells(indices[0])
        return pd.Series("", index=range(len(table.row_numbers)), dtype="str")

    def load_cells(index: int) -> pd.Series:
        return pd.concat([load_part(table, headings[index]) for table in tables], ignore_index=True)

    names = tables[0].file_names or tuple(dict.fromkeys(table.source for table in tables))
    # The row numbers of a table that has file names already encode the file index.
    stride = 0 if tables[0].file_names else FILE_STRIDE
    offsets = {name: index * stride for index, name in enumerate(names)}
    separators = {table.separator for table in tables}
    return RawTable(
        format_source(names),
        headings,
        load_cells,
        np.concatenate([table.row_numbers + offsets[table.source] for table in tables]),
        separators.pop() if len(separators) == 1 else "",
        file_names=names if len(names) > 1 else (),
        notes=tuple(dict.fromkeys(note for table in tables for note in table.notes)),
    )


def format_source(file_names: Sequence[str]) -> str:
    """Return the name of a table that is made of `file_names`."""
    return file_names[0] + f" and {len(file_names) - 1:,} more" * (len(file_names) > 1)


def is_table_name(path: Path) -> bool:
    """Hidden files, lock files and metadata such as "_SUCCESS" or "__MACOSX" are not tables."""
    is_hidden = any(part.startswith((".", "_", "~$")) for part in path.parts)
    return path.suffix.lower() in TABLE_SUFFIXES and not is_hidden


def _unpack_file(path: PathLike) -> Iterator[tuple[str, str, bytes]]:
    """Yield the name, suffix and content of a file, or of each table in an archive."""
    file = Path(path)
    try:
        if file.suffix.lower() == ".gz":
            with gzip.open(file) as stream:
                # Counting first bounds the memory that an oversized archive takes.
                while stream.read(2**24):
                    check_unpacked_size(path, stream.tell())
                stream.seek(0)
                yield str(path), Path(file.stem).suffix, stream.read()
        elif file.suffix.lower() == ".zip":
            with ZipFile(file) as archive:
                check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
                names = sorted(name for name in archive.namelist() if is_table_name(Path(name)))
                if not names:
                    raise ValueError(f"{path} holds no CSV, TSV, Excel or Parquet file.")
                for name in names:
                    yield f"{path}/{name}", Path(name).suffix, archive.read(name)
        else:
            yield str(path), file.suffix, file.read_bytes()
    except (BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{path} cannot be unpacked: {error}.") from None


def parse_bytes(
    data: bytes,
    source: str,
    suffix: str,
    is_header: HeaderTest,
    encoding: str | None,
    sheet_name: str | None,
) -> RawTable:
    """Read the content of a file in the format that its `suffix` names."""
    if suffix.lower() in WORKBOOK_SUFFIXES:
        from pricing.tables.workbooks import read_workbook

        return read_workbook(data, source, is_header, sheet_name)
    if suffix.lower() in PARQUET_SUFFIXES:
        from pyarrow import parquet

        try:
            check_row_count(source, parquet.read_metadata(pa.BufferReader(data)).num_rows)
            return wrap_frame(pd.read_parquet(io.BytesIO(data)), source)
        except pa.ArrowException as error:
            raise ValueError(f"{source} cannot be read as Parquet: {error}") from None
    from pricing.tables.delimited import read_delimited

    return read_delimited(data, source, is_header, encoding)


def wrap_frame(frame: pd.DataFrame, source: str) -> RawTable:
    """Named index levels become columns, and the upper levels of the columns become title rows."""
    check_row_count(source, len(frame))
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    elif isinstance(frame.index, pd.DatetimeIndex) and "date" not in map(
        normalize_label, frame.columns
    ):
        frame = frame.reset_index(names="date")
    *title_rows, headings = (
        [
            "" if pd.isna(x) is True else str(x).strip()
            for x in frame.columns.get_level_values(level)
        ]
        for level in range(frame.columns.nlevels)
    )
    row_numbers = np.arange(len(frame)) + 1
    return RawTable(source, headings, lambda i: frame.iloc[:, i], row_numbers, "", title_rows)


def add_partition_columns(table: RawTable, relative_path: Path) -> RawTable:
    """Add a constant column for each Hive-style directory, such as "store=Leeds"."""
    pairs = [unquote(part).split("=", 1) for part in relative_path.parent.parts if "=" in part]
    pairs = [pair for pair in pairs if not find_matching_columns(pair[0], table.headings)]
    width = len(table.headings)

    def load_cells(index: int) -> pd.Series:
        if index < width:
            return table.load_cells(index)
        return pd.Series(pairs[index - width][1], index=range(len(table.row_numbers)), dtype="str")

    headings = table.headings + [name for name, _ in pairs]
    return table._replace(headings=headings, load_cells=load_cells)
