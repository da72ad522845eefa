"""The map and shuffle steps that regroup the rows of large files by product.

`scan_batch` resolves the columns of about a million consecutive rows, repairs what depends on
their order, and stores them. `shuffle_batch` sorts them by partition, and `gather_table` collects
one partition's rows from every batch, in their original order.
"""

import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pricing.sales.checks.structure import select_sales_rows
from pricing.sales.columns import NUMERIC_ROLES, SalesTable, is_header
from pricing.sales.findings import ImportLog
from pricing.sales.layouts import EXTRA_PROMOTION_HEADINGS, VARIANT_HEADINGS, Layout
from pricing.sales.loading import NEW_HEADER, combine_tables
from pricing.sales.options import ReadOptions
from pricing.sales.rows import group_rows
from pricing.tables.chunks import Chunk, read_chunk
from pricing.tables.dates import TIME_SUFFIX
from pricing.tables.headers import normalize_heading
from pricing.tables.numbers import parse_number_column
from pricing.tables.table import FILE_STRIDE, Column, RawTable
from solvers.arrays import BoolArray, IntArray

MAX_CONTEXT_VALUES = 20_000
_ROW_NUMBER, _LINK = "\0row", "\0link"


class Batch(NamedTuple):
    """Chunks to read together, with the index of each chunk's file and the options to use."""

    chunks: Sequence[Chunk]
    file_indices: Sequence[int]
    options: ReadOptions


class BatchSummary(NamedTuple):
    """What the whole-file decisions need from one batch.

    Attributes:
        path: The stored rows, in Arrow's IPC format.
        headings: All headings of the batch.
        roles: The headings of each role.
        covariates: The headings of the requested covariates.
        links: The distinct (product, group, family) labels, with their "rows".
        samples: For the date, the currency and text covariates, a row for each distinct value.
        decimal_marks: The marks that some number requires.
        units: The currency sign or unit of each numeric column that has one.
    """

    path: Path
    headings: list[str]
    roles: dict[str, list[str]]
    covariates: list[str]
    layout: Layout | None
    separator: str
    links: pd.DataFrame
    samples: dict[str, Column]
    decimal_marks: set[str]
    units: dict[str, str]
    unmatched_filters: dict[str, str]
    log: ImportLog


def scan_batch(directory: Path, file_names: tuple[str, ...], batch: Batch) -> BatchSummary:
    """Store the sales rows of `batch` in `directory`, and summarize them."""
    options, files = batch.options, []
    for chunk, file_index in zip(batch.chunks, batch.file_indices, strict=True):
        raw = read_chunk(chunk, partial(is_header, options=options), options.sheet)
        row_numbers = raw.row_numbers + file_index * FILE_STRIDE
        files.append(raw._replace(row_numbers=row_numbers, file_names=file_names))
    table, log = combine_tables(files, options, is_batch=True)
    is_split = any(
        chunk.row_offset or chunk.stop < chunk.file.path.stat().st_size
        for chunk in batch.chunks
        if chunk.header_bytes
    )
    for note in table.raw.notes:
        if is_split and note.endswith(NEW_HEADER):
            raise ValueError(f"{note} In so large a file, save each export as a file of its own.")
    row_mask = select_sales_rows(table, options, log)
    headings = table.raw.headings
    columns = {i: table.get_column(i).select(row_mask) for i in _list_stored_indices(table)}
    links, link_codes = _summarize_links(table, row_mask)
    arrays = {headings[index]: _encode_column(column) for index, column in columns.items()}
    arrays |= {_ROW_NUMBER: table.raw.row_numbers[row_mask], _LINK: link_codes.astype(np.int32)}
    numbers = [
        parse_number_column(columns[index])
        for role in NUMERIC_ROLES
        for index in table.roles.get(role, ())
    ]
    sampled = {*table.roles.get("date", ()), *table.roles.get("currency", ())}
    samples = {
        headings[index]: _sample_values(columns[index], index in table.roles.get("date", ()))
        for index in sampled.union(table.covariate_indices)
        if columns[index].is_text or (index in sampled and columns[index].values.dtype.kind != "M")
    }
    stored = pa.table(arrays)
    return BatchSummary(
        _write_batches(directory, stored.schema, stored.to_batches()),
        headings,
        {role: [headings[index] for index in indices] for role, indices in table.roles.items()},
        [headings[index] for index in table.covariate_indices],
        table.layout,
        table.raw.separator,
        links,
        samples,
        set().union(*(column.decimal_marks for column in numbers)),
        {column.column.heading: column.unit for column in numbers if column.unit},
        table.unmatched_filters,
        log,
    )


def shuffle_batch(
    directory: Path, partition_count: int, task: tuple[Path, IntArray, dict[str, str]]
) -> Path:
    """Rewrite a stored batch with one record batch per partition, and return the new path.

    `task` holds the stored batch, the partition of each of its links, and headings to rename.
    """
    path, link_partitions, new_headings = task
    table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    partitions = link_partitions[table[_LINK].to_numpy()].astype(
        np.min_scalar_type(partition_count)
    )
    table = table.drop_columns(_LINK).take(np.argsort(partitions, kind="stable"))
    # A dictionary would be stored, and decoded, once for every partition.
    arrays = [column.combine_chunks() for column in table.columns]
    arrays = [x.dictionary_decode() if pa.types.is_dictionary(x.type) else x for x in arrays]
    rows = pa.record_batch(arrays, [new_headings.get(name, name) for name in table.column_names])
    counts = np.bincount(partitions, minlength=partition_count)
    slices = map(rows.slice, np.cumsum(counts) - counts, counts)
    return _write_batches(directory, rows.schema, list(slices))


def gather_table(paths: Sequence[Path], partition: int, template: RawTable) -> RawTable:
    """Return the rows of one partition, under the headings and names of `template`."""
    batches = [pa.ipc.open_file(pa.memory_map(str(path))).get_batch(partition) for path in paths]
    batches = [batch for batch in batches if len(batch)]

    def load_cells(index: int) -> pd.Series:
        heading = template.headings[index]
        arrays = [x[heading] if heading in x.schema.names else pa.nulls(len(x)) for x in batches]
        if len(types := {array.type for array in arrays} - {pa.null()}) != 1:
            return pd.concat([array.to_pandas() for array in arrays], ignore_index=True)
        (common,) = types
        return pa.chunked_array(
            [x if x.type == common else x.cast(common) for x in arrays]
        ).to_pandas()

    row_numbers = np.concatenate([batch[_ROW_NUMBER].to_numpy() for batch in batches])
    return template._replace(load_cells=load_cells, row_numbers=row_numbers)


def _list_stored_indices(table: SalesTable) -> list[int]:
    """Return the columns with a role, and those that a later check could give one."""
    indices = {index for role in table.roles.values() for index in role}
    indices.update(table.covariate_indices)
    head = table.raw.slice_rows(0, 10_000)
    for index in table.list_unused_indices():
        heading = table.raw.headings[index]
        if table.raw.headings.index(heading) != index:
            continue
        cells = head.load_cells(index)
        is_known = normalize_heading(heading) in (*EXTRA_PROMOTION_HEADINGS, *VARIANT_HEADINGS)
        is_label = cells.dtype.kind not in "fM" and 3 * cells.astype("str").nunique() <= len(cells)
        if is_known or is_label:
            indices.add(index)
    return sorted(indices)


def _summarize_links(table: SalesTable, row_mask: BoolArray) -> tuple[pd.DataFrame, IntArray]:
    """Return the distinct labels that tie rows to a partition, and each row's index among them."""
    key_role = "product" if "product" in table.roles else "store"
    roles = {"product": key_role, "group": "group", "family": "family"}
    columns = {name: table.get_role(role) for name, role in roles.items() if role in table.roles}
    codes = [column.codes[row_mask] for column in columns.values()]
    links = group_rows(*codes or [np.zeros(row_mask.sum(), dtype=np.int64)])
    examples = np.zeros(links.size, dtype=np.int64)
    examples[links.segment_ids] = np.flatnonzero(row_mask)
    labels = dict.fromkeys(roles, "") | {
        name: column.get_texts().array.take(column.codes[examples])
        for name, column in columns.items()
    }
    return pd.DataFrame({**labels, "rows": links.count_rows()}), links.segment_ids


def _encode_column(column: Column) -> pa.Array:
    if not column.is_text:
        return pa.array(column.values).take(column.codes)
    texts = pa.array(column.get_texts().tolist(), pa.string())
    return pa.DictionaryArray.from_arrays(column.codes.astype(np.int32), texts)


def _sample_values(column: Column, is_date: bool) -> Column:
    """Return the first row of each distinct text, ignoring the time of day in dates."""
    texts = column.get_texts()
    if is_date:
        texts = texts.str.replace(TIME_SUFFIX, "", regex=True, case=False)
    first_rows = np.zeros(len(texts), dtype=np.int64)
    first_rows[column.codes[::-1]] = column.row_numbers[::-1]
    texts = texts.drop_duplicates().iloc[:MAX_CONTEXT_VALUES]
    return column._replace(
        values=texts.reset_index(drop=True),
        codes=np.arange(len(texts)),
        row_numbers=first_rows[texts.index],
    )


def _write_batches(directory: Path, schema: pa.Schema, batches: list[pa.RecordBatch]) -> Path:
    path = directory / uuid.uuid4().hex
    with pa.ipc.new_file(str(path), schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return path
