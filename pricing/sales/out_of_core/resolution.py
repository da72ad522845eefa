"""Parses the shuffled partitions, until they agree on their key and promotion columns."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.common.partitions import Partitions, Workspace
from pricing.sales.checks.structure import SUBTOTAL_PATTERN
from pricing.sales.columns import SalesTable, add_promotion_columns
from pricing.sales.findings import ImportLog
from pricing.sales.out_of_core.coordination import (
    FileFormat,
)
from pricing.sales.out_of_core.shuffling import gather_table
from pricing.sales.reading import resolve_rows
from pricing.sales.statistics import RowStatistics, compute_statistics
from pricing.tables.headers import normalize_label
from pricing.tables.table import RawTable


class ResolvedPartition(NamedTuple):
    """A partition's stored `SalesRows`, and what the other partitions must agree with."""

    path: Path
    statistics: RowStatistics
    roles: dict[str, list[int]]
    covariate_names: list[str]
    subtotal_units: Counter[str]
    log: ImportLog


def resolve_partitions(
    paths: list[Path], count: int, file_format: FileFormat, log: ImportLog, workspace: Workspace
) -> list[ResolvedPartition]:
    """Parse every partition, and again if some found key columns or subtotals that all must use."""

    def resolve_all(file_format: FileFormat) -> list[ResolvedPartition]:
        resolve = partial(_resolve_partition, workspace, paths, file_format, log)
        return list(filter(None, workspace.run_tasks(resolve, range(count))))

    resolved = resolve_all(file_format)
    roles = dict(file_format.roles)
    for role in ("product", "store", "promo"):
        if indices := dict.fromkeys(i for part in resolved for i in part.roles.get(role, ())):
            roles[role] = list(indices)
    subtotals = _find_subtotal_products(resolved) if log.is_enabled("subtotals") else frozenset()
    keys = roles.keys() & {"product", "store", "promo"}
    if subtotals or any(part.roles.get(role) != roles[role] for part in resolved for role in keys):
        Partitions([part.path for part in resolved], workspace).delete_files()
        earlier = resolved
        resolved = resolve_all(file_format._replace(roles=roles, subtotal_products=subtotals))
        # Only the first pass reports the columns that it added to the keys.
        for part in earlier:
            for finding, entry in part.log.entries.items():
                if (finding.check, finding.action) == ("repeated_rows", "repaired"):
                    resolved[0].log.entries.setdefault(finding, entry)
    is_unwrapped = any(key.check == "week_order" for part in resolved for key in part.log.entries)
    if is_unwrapped or len({part.statistics.format for part in resolved}) > 1:
        raise ValueError(f"{log.source} is too large to be ordered by week numbers. Give dates.")
    if len({tuple(map(normalize_label, part.covariate_names)) for part in resolved}) > 1:
        raise ValueError(f"{log.source}: a column in `covariates` mixes numbers and categories.")
    return resolved


def _resolve_partition(
    workspace: Workspace, paths: list[Path], file_format: FileFormat, log: ImportLog, index: int
) -> ResolvedPartition | None:
    log, options = replace(log, columns={}, entries={}), file_format.options
    template = RawTable(
        log.source,
        file_format.headings,
        pd.Series,
        np.arange(0),
        file_format.separator,
        file_names=tuple(log.file_names),
    )
    table = SalesTable(
        gather_table(paths, index, template),
        file_format.layout,
        {role: list(indices) for role, indices in file_format.roles.items()},
        file_format.covariate_indices,
        context=file_format.context,
    )
    if options.promo is None:
        add_promotion_columns(table)
    rows = resolve_rows(table, np.ones(len(table.raw.row_numbers), dtype=bool), options, log)
    labels, codes = rows.labels["product"]
    suspects = {
        code: normalize_label(label)
        for code, label in enumerate(labels)
        if re.fullmatch(SUBTOTAL_PATTERN, label, re.IGNORECASE)
    }
    is_total = np.isin(
        codes, [c for c, x in suspects.items() if x in file_format.subtotal_products]
    )
    log.record_skipped("subtotals", rows.row_numbers[is_total], "subtotals")
    if is_total.all():
        return None
    rows = rows.select(~is_total)
    units = np.bincount(rows.labels["product"].codes, rows.units, len(labels))
    return ResolvedPartition(
        workspace.store_value(rows),
        compute_statistics(rows),
        table.roles,
        [covariate.name for covariate in rows.covariates],
        Counter({name: units[code] for code, name in suspects.items()}),
        log,
    )


def _find_subtotal_products(resolved: list[ResolvedPartition]) -> frozenset[str]:
    """Return the products named like totals that sell as much as the rest, alone or together."""
    units = sum((part.subtotal_units for part in resolved), Counter())
    detail = sum(part.statistics.daily["units"].sum() for part in resolved) - units.total()
    totals = {name for name, value in units.items() if np.isclose(value, detail, rtol=0.005)}
    others = sum(value for name, value in units.items() if name not in totals)
    return frozenset(units if np.isclose(others, detail, rtol=0.005) else totals)
