"""Reads a sales history of any size as partitions that can be fitted and priced apart.

A large source is shuffled by product through a scratch directory. The stages of `read_history`
then run in each partition's task, and only small summaries return to the calling process.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pricing.common.partitions import Partitions, Workspace, open_workspace
from pricing.sales.columns import is_header
from pricing.sales.findings import ImportLog
from pricing.sales.history import SalesHistory, SeriesTable
from pricing.sales.options import ReadOptions
from pricing.sales.out_of_core.coordination import (
    FileFormat,
    assign_partitions,
    build_file_format,
    merge_roles,
    pin_roles,
)
from pricing.sales.out_of_core.resolution import resolve_partitions
from pricing.sales.out_of_core.shuffling import Batch, scan_batch, shuffle_batch
from pricing.sales.planning import ImportPlan, plan_import
from pricing.sales.reading import build_history, read_history
from pricing.sales.rows import SalesRows
from pricing.sales.statistics import merge_statistics
from pricing.tables import chunks
from pricing.tables.headers import normalize_label
from pricing.tables.sources import Source, format_source
from solvers.arrays import IntArray

MAX_IN_MEMORY_ROWS = 3_000_000
PARTITION_ROWS = 1_000_000
MAX_TOTAL_ROWS = 2_000_000_000


class PartitionedHistory(NamedTuple):
    """A history in partitions of whole products, groups and families.

    Attributes:
        partitions: Histories with the same calendar and covariates. Their `product_code` and
            `group_code` are comparable only within a partition.
        overview: The whole catalogue, the calendar and the merged import summary. Its panel has
            no rows, unless there is one partition, in which case it is that partition.
        series_indices: For each partition, the indices of its series in `overview.catalogue`.
    """

    partitions: Partitions[SalesHistory]
    overview: SalesHistory
    series_indices: list[IntArray]


@contextmanager
def open_history(
    source: Source,
    read_options: ReadOptions,
    jobs: int | None = None,
    cluster: str | None = None,
    linked_products: Iterable[Sequence[str]] = (),
) -> Iterator[PartitionedHistory]:
    """Yield the history of `source`, whose partitions are valid until the block ends.

    Args:
        source, read_options: As for `read_history`.
        jobs: The number of processes, or None for all cores.
        cluster: The address of a Dask scheduler whose workers share the files and TMPDIR.
        linked_products: Sets of product names that must share a partition.

    Raises:
        ValueError, OSError: As for `read_history`.
    """
    items = chunks.list_table_files(source)
    if sum(map(chunks.bound_row_count, items)) > MAX_IN_MEMORY_ROWS:
        with open_workspace(jobs, cluster) as workspace:
            parts = _split_items(items, read_options, workspace)
            if sum(chunk.row_count for chunk in parts) > MAX_IN_MEMORY_ROWS:
                yield _read_chunks(parts, read_options, linked_products, workspace)
                return
    history = read_history(source, read_options)
    yield PartitionedHistory(Partitions([history]), history, [np.arange(history.sales.series.size)])


def _split_items(
    items: list[chunks.TableFile | pd.DataFrame], options: ReadOptions, workspace: Workspace
) -> list[chunks.Chunk]:
    files = [
        item
        if isinstance(item, chunks.TableFile)
        else chunks.store_frame(
            item,
            f"Table {number}" if len(items) > 1 else "The table",
            workspace.directory,
            PARTITION_ROWS,
        )
        for number, item in enumerate(items, 1)
    ]
    split = partial(
        chunks.split_file,
        directory=workspace.directory,
        chunk_rows=PARTITION_ROWS,
        is_header=partial(is_header, options=options),
        encoding=options.encoding,
        sheet_name=options.sheet,
    )
    # Starting workers would take longer than splitting a few small files.
    is_small = sum(file.path.stat().st_size for file in files) < 200 * MAX_IN_MEMORY_ROWS
    results = map(split, files) if is_small else workspace.run_tasks(split, files)
    return [chunk for chunk in chain.from_iterable(results) if chunk.row_count]


def _read_chunks(
    parts: list[chunks.Chunk],
    options: ReadOptions,
    linked_products: Iterable[Sequence[str]],
    workspace: Workspace,
) -> PartitionedHistory:
    names = tuple(dict.fromkeys(chunk.file.name for chunk in parts))
    row_count = sum(chunk.row_count for chunk in parts)
    log = ImportLog(format_source(names), 0, options.skip_checks, names if len(names) > 1 else ())
    if row_count > MAX_TOTAL_ROWS:
        raise ValueError(f"{log.source} has {row_count:,} rows; the limit is {MAX_TOTAL_ROWS:,}.")
    empty_log = replace(log, entries={})
    paths, partition_count, file_format = _shuffle_rows(
        parts, options, linked_products, log, workspace
    )
    resolved = resolve_partitions(paths, partition_count, file_format, empty_log, workspace)
    Partitions(paths, workspace).delete_files()
    plan = plan_import(
        merge_statistics([part.statistics for part in resolved]), options, log.source
    )
    empty_log.columns = log.columns = resolved[0].log.columns
    rows: Partitions[SalesRows] = Partitions([part.path for part in resolved], workspace)
    histories, results = rows.transform(partial(_build_partition, plan, empty_log))
    rows.delete_files()
    for other in [*(part.log for part in resolved), *(result[2] for result in results)]:
        log.merge(other)
    catalogue, series_indices = _merge_catalogues([result[0] for result in results])
    overview = results[0][1]._replace(catalogue=catalogue, import_summary=log.build_summary())
    series = overview.sales.series._replace(size=len(catalogue.product))
    overview = overview._replace(sales=overview.sales._replace(series=series))
    return PartitionedHistory(histories, overview, series_indices)


def _shuffle_rows(
    parts: list[chunks.Chunk],
    options: ReadOptions,
    linked_products: Iterable[Sequence[str]],
    log: ImportLog,
    workspace: Workspace,
) -> tuple[list[Path], int, FileFormat]:
    """Return the shuffled batches, the number of partitions, and how to parse them."""
    file_indices = {name: index for index, name in enumerate(log.file_names)}
    groups: list[list[chunks.Chunk]] = []
    row_count = PARTITION_ROWS
    for chunk in parts:
        if row_count + chunk.row_count / 2 > PARTITION_ROWS:
            groups.append([])
            row_count = 0
        groups[-1].append(chunk)
        row_count += chunk.row_count
    batches = [
        Batch(group, [file_indices.get(chunk.file.name, 0) for chunk in group], options)
        for group in groups
    ]
    scan = partial(scan_batch, workspace.directory, tuple(log.file_names))
    summaries = workspace.run_tasks(scan, batches)
    roles = merge_roles(summaries, options)
    pins: dict[int, dict[str, Any]] = {i: pin_roles(x, roles) for i, x in enumerate(summaries)}
    repeated = {i: batches[i]._replace(options=options._replace(**x)) for i, x in pins.items() if x}
    if repeated:
        for index, summary in zip(
            repeated, workspace.run_tasks(scan, list(repeated.values())), strict=True
        ):
            summaries[index] = summary
    for summary in summaries:
        log.merge(summary.log)
        log.row_count += summary.log.row_count
    file_format, renamings = build_file_format(summaries, roles, options, log)
    if not any(len(summary.links) for summary in summaries):
        raise log.build_empty_error()
    assignments = assign_partitions([x.links for x in summaries], linked_products, PARTITION_ROWS)
    partition_count = int(np.concatenate(assignments).max()) + 1
    scanned = [summary.path for summary in summaries]
    tasks = [task for task in zip(scanned, assignments, renamings, strict=True) if len(task[1])]
    paths = workspace.run_tasks(partial(shuffle_batch, workspace.directory, partition_count), tasks)
    Partitions(scanned, workspace).delete_files()
    return paths, partition_count, file_format


def _build_partition(
    plan: ImportPlan, log: ImportLog, rows: SalesRows
) -> tuple[SalesHistory, tuple[SeriesTable, SalesHistory, ImportLog]]:
    """Return the history, and as its summary the catalogue, an empty history and the log."""
    history = build_history(rows, plan, log := replace(log, entries={}))
    empty = history.select(np.zeros(history.sales.series.size, dtype=bool))
    return history, (history.catalogue, empty, log)


def _merge_catalogues(parts: list[SeriesTable]) -> tuple[SeriesTable, list[IntArray]]:
    """Return one table in the order of product and store, and the new indices of each part."""
    product_offsets = np.cumsum([0, *(part.product_code.max() + 1 for part in parts)])
    group_offsets = np.cumsum([0, *(part.group_code.max() + 1 for part in parts)])
    parts = [
        part._replace(
            product_code=part.product_code + product_offset,
            group_code=np.where(part.group_code < 0, -1, part.group_code + group_offset),
        )
        for part, product_offset, group_offset in zip(
            parts, product_offsets, group_offsets, strict=False
        )
    ]
    fields = [
        np.array(list(chain(*values)), dtype=object)
        if isinstance(values[0], list)
        else np.concatenate(values)
        for values in zip(*parts, strict=True)
    ]
    merged = SeriesTable._make(fields)
    codes, names = pd.factorize(merged.product)
    order = np.argsort(
        pd.factorize(pd.Index(names).map(normalize_label), sort=True)[0][codes], kind="stable"
    )
    merged = SeriesTable._make(x[order].tolist() if x.dtype == object else x[order] for x in fields)
    merged = merged._replace(product_code=pd.factorize(merged.product_code)[0])
    return merged, np.split(np.argsort(order), np.cumsum([len(x.product) for x in parts])[:-1])
