"""Splits tables that may exceed memory into chunks of rows, which can be read independently."""

import codecs
import gzip
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from pricing.common.files import check_file_size
from pricing.tables.delimited import HEADER_SEARCH_BYTES, read_delimited
from pricing.tables.sources import (
    MAX_WORKBOOK_BYTES,
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Source,
    add_partition_columns,
    is_table_name,
    list_files,
    parse_bytes,
    wrap_frame,
)
from pricing.tables.table import MAX_TITLE_ROWS, HeaderTest, RawTable
from solvers.arrays import IntArray

MIN_ROW_BYTES, MAX_COMPRESSION_RATIO = 8, 50
MAX_SHEET_ROWS = 2**20
MAX_CHUNK_BYTES = 100_000_000
MAX_EXPANSION_RATIO = 200
"""An archive that unpacks to more than this multiple of its size is not a sales export."""


class TableFile(NamedTuple):
    """A file, with its name in messages and its path below the directory that the user gave."""

    path: Path
    name: str
    relative_path: Path


class Chunk(NamedTuple):
    """Consecutive rows of a file, which has `row_offset` rows before them.

    `start` and `stop` are byte offsets in a text file, and row groups in a Parquet file.
    `header_bytes` is the length of a text file's title rows and header.
    """

    file: TableFile
    row_count: int
    row_offset: int = 0
    start: int = 0
    stop: int = 0
    header_bytes: int = 0
    encoding: str | None = None


def list_table_files(source: Source) -> list[TableFile | pd.DataFrame]:
    """Return the files and DataFrames of `source`, leaving out anything that is neither."""
    items: list[TableFile | pd.DataFrame] = []
    for part in source if isinstance(source, list | tuple) else [source]:
        if isinstance(part, pd.DataFrame):
            items.append(part)
        elif isinstance(part, str | os.PathLike):
            paths = list_files(part)
            items += [TableFile(Path(x), str(x), Path(x).relative_to(part)) for x in paths]
    return items


def bound_row_count(item: TableFile | pd.DataFrame) -> int:
    """Return a cheap upper bound on the number of rows, without unpacking or parsing."""
    if not isinstance(item, TableFile):
        return len(item)
    suffix = item.path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        return sum(_count_row_groups(item))
    if suffix in WORKBOOK_SUFFIXES:
        return min(MAX_SHEET_ROWS, item.path.stat().st_size // MIN_ROW_BYTES)
    ratio = MAX_COMPRESSION_RATIO if suffix in (".gz", ".zip") else 1
    return item.path.stat().st_size * ratio // MIN_ROW_BYTES


def store_frame(frame: pd.DataFrame, name: str, directory: Path, chunk_rows: int) -> TableFile:
    """Write a DataFrame to `directory` as Parquet, so that tasks can read it in chunks."""
    table, path = wrap_frame(frame, name), directory / f"{uuid.uuid4().hex}.parquet"
    columns = {heading: table.load_cells(i) for i, heading in enumerate(table.headings)}
    columns = {
        x: cells.astype("str") if cells.dtype == object else cells for x, cells in columns.items()
    }
    pd.DataFrame(columns, copy=False).to_parquet(path, index=False, row_group_size=chunk_rows)
    return TableFile(path, name, Path())


def split_file(
    file: TableFile,
    directory: Path,
    chunk_rows: int,
    is_header: HeaderTest,
    encoding: str | None,
    sheet_name: str | None,
) -> list[Chunk]:
    """Return chunks of about `chunk_rows` rows. Archives are unpacked into `directory`."""
    chunks: list[Chunk] = []
    for member in _unpack_archive(file, directory):
        suffix = member.path.suffix.lower()
        if suffix in PARQUET_SUFFIXES:
            chunks += _split_parquet(member, chunk_rows)
        elif suffix in WORKBOOK_SUFFIXES:
            table = read_chunk(Chunk(member, 0), is_header, sheet_name)
            chunks.append(Chunk(member, len(table.row_numbers)))
        else:
            chunks += _split_text(member, directory, chunk_rows, is_header, encoding)
    return chunks


def read_chunk(chunk: Chunk, is_header: HeaderTest, sheet_name: str | None) -> RawTable:
    """Return the rows of a chunk, numbered as in the whole file."""
    path, name, relative_path = chunk.file
    if path.suffix.lower() in PARQUET_SUFFIXES:
        from pyarrow import parquet

        with parquet.ParquetFile(path) as file:
            cells = file.read_row_groups(range(chunk.start, chunk.stop), use_threads=False)
        table = wrap_frame(cells.to_pandas(use_threads=False, date_as_object=False), name)
        table = table._replace(row_numbers=table.row_numbers + chunk.row_offset)
    elif path.suffix.lower() in WORKBOOK_SUFFIXES:
        check_file_size(path, MAX_WORKBOOK_BYTES)
        table = parse_bytes(path.read_bytes(), name, path.suffix, is_header, None, sheet_name)
    else:
        with path.open("rb") as stream:
            header = stream.read(chunk.header_bytes)
            stream.seek(chunk.start)
            data = header + stream.read(chunk.stop - chunk.start)
        table = read_delimited(data, name, is_header, chunk.encoding, chunk.row_offset)
    return add_partition_columns(table, relative_path)


def _count_row_groups(file: TableFile) -> list[int]:
    from pyarrow import parquet

    try:
        metadata = parquet.read_metadata(file.path)
    except pa.ArrowException as error:
        raise ValueError(f"{file.name} cannot be read as Parquet: {error}") from None
    return [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]


def _split_parquet(file: TableFile, chunk_rows: int) -> Iterator[Chunk]:
    counts, start, row_offset, row_count = _count_row_groups(file), 0, 0, 0
    for stop, count in enumerate(counts, 1):
        row_count += count
        if row_count >= chunk_rows or stop == len(counts):
            yield Chunk(file, row_count, row_offset, start, stop)
            start, row_offset, row_count = stop, row_offset + row_count, 0


def _split_text(
    file: TableFile, directory: Path, chunk_rows: int, is_header: HeaderTest, encoding: str | None
) -> Iterator[Chunk]:
    with file.path.open("rb") as stream:
        is_utf16 = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if is_utf16:  # Its line breaks cannot be found without decoding it.
        path = directory / uuid.uuid4().hex
        with file.path.open(encoding="utf-16") as text, path.open("w", encoding="utf-8") as copy:
            shutil.copyfileobj(text, copy)
        file, encoding = file._replace(path=path), "utf-8"
    with file.path.open("rb") as stream:
        ends = _find_row_ends(head := stream.read(HEADER_SEARCH_BYTES))
        top = head[: ends[:MAX_TITLE_ROWS][-1]]
        header_rows = len(read_delimited(top, file.name, is_header, encoding).title_rows) + 1
        start = header_bytes = int(ends[header_rows - 1])
        block_bytes = min(MAX_CHUNK_BYTES, chunk_rows * len(head) // len(ends)) + 10_000
        row_offset, size = 0, file.path.stat().st_size
        while start < size:
            stream.seek(start)
            is_last = size - start < 1.5 * block_bytes
            ends = _find_row_ends(stream.read(-1 if is_last else block_bytes))
            stop = size if is_last else start + int(ends[-1])
            yield Chunk(file, len(ends), row_offset, start, stop, header_bytes, encoding)
            start, row_offset = stop, row_offset + len(ends)


def _find_row_ends(data: bytes) -> IntArray:
    """Return the offset after each line break outside quotes, or else the end of `data`."""
    array = np.frombuffer(data, dtype=np.uint8)
    ends = np.flatnonzero(array == ord("\n" if b"\n" in data else "\r")) + 1
    if b'"' in data:
        is_outside = np.searchsorted(np.flatnonzero(array == ord('"')), ends) % 2 == 0
        # A quotation mark that is text, as in 12" pizza, seems to quote all the lines after it.
        if np.diff(np.flatnonzero(is_outside), prepend=0, append=len(ends)).max() < MAX_TITLE_ROWS:
            ends = ends[is_outside]
    return ends if len(ends) else np.array([len(data)])


def _unpack_archive(file: TableFile, directory: Path) -> Iterator[TableFile]:
    def copy_member(stream: IO[bytes] | gzip.GzipFile, name: str, suffix: str) -> TableFile:
        path, limit = directory / (uuid.uuid4().hex + suffix), MAX_EXPANSION_RATIO * size + 10**8
        with stream, path.open("wb") as copy:
            while block := stream.read(2**24):
                if copy.write(block) and copy.tell() > limit:
                    raise ValueError(
                        f"{file.name} unpacks to over {MAX_EXPANSION_RATIO} times its size."
                    )
        return file._replace(path=path, name=name)

    size = file.path.stat().st_size
    try:
        if file.path.suffix.lower() == ".gz":
            yield copy_member(gzip.GzipFile(file.path), file.name, Path(file.path.stem).suffix)
        elif file.path.suffix.lower() == ".zip":
            with ZipFile(file.path) as archive:
                for name in sorted(x for x in archive.namelist() if is_table_name(Path(x))):
                    yield copy_member(archive.open(name), f"{file.name}/{name}", Path(name).suffix)
        else:
            yield file
    except (BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{file.name} cannot be unpacked: {error}.") from None
