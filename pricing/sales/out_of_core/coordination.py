"""Merges the summaries of batches into the decisions that all partitions must share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.sales.checks.structure import check_filters_matched
from pricing.sales.columns import find_candidates
from pricing.sales.findings import ImportLog
from pricing.sales.layouts import Layout
from pricing.sales.loading import REQUIRED_ROLES
from pricing.sales.options import ReadOptions
from pricing.sales.out_of_core.shuffling import BatchSummary
from pricing.sales.parsing import check_currency_column
from pricing.tables.dates import parse_times
from pricing.tables.headers import find_matching_columns, normalize_heading, normalize_label
from pricing.tables.table import Column
from solvers.arrays import IntArray

PINNED_ROLES = (*REQUIRED_ROLES, "group")


class FileFormat(NamedTuple):
    """How to parse every partition.

    Attributes:
        headings: The distinct headings of all batches.
        roles: The indices into `headings` of each role.
        covariate_indices, layout, context: As in `SalesTable`.
        options: The user's options, with the decimal mark if the file shows exactly one.
        subtotal_products: Normalized product names whose rows are the sum of all other rows.
    """

    headings: list[str]
    roles: dict[str, list[int]]
    covariate_indices: list[int]
    layout: Layout | None
    context: dict[int, pd.Series]
    separator: str
    options: ReadOptions
    subtotal_products: frozenset[str] = frozenset()


def merge_roles(summaries: Sequence[BatchSummary], options: ReadOptions) -> dict[str, list[str]]:
    """Return the headings of each role. Where batches differ, the best candidate wins."""
    roles = {}
    for role in dict.fromkeys(role for summary in summaries for role in summary.roles):
        choices = [summary.roles[role] for summary in summaries if role in summary.roles]
        headings = list({normalize_heading(x): x for choice in choices for x in choice}.values())
        best = next(find_candidates(role, headings, options, summaries[0].layout), headings[0])
        roles[role] = next((x for x in choices if find_matching_columns(best, x)), choices[0])
        if role == "status":
            roles[role] = headings
    if "price" in roles and not options.revenue:
        roles.pop("revenue", None)
    return roles


def pin_roles(summary: BatchSummary, roles: dict[str, list[str]]) -> dict[str, str | list[str]]:
    """Return the options with which to scan a batch again, if it passed over a better column."""
    pins: dict[str, str | list[str]] = {}
    for role in roles.keys() & PINNED_ROLES:
        is_present = all(find_matching_columns(name, summary.headings) for name in roles[role])
        keys = (list(map(normalize_heading, x.get(role, ()))) for x in (roles, summary.roles))
        if is_present and len(set(map(tuple, keys))) > 1:
            pins[role] = roles[role][0] if len(roles[role]) == 1 else roles[role]
        elif role in REQUIRED_ROLES and role not in summary.roles:
            raise ValueError(
                f"{summary.log.source} has no {role} column, but other files have "
                f'"{roles[role][0]}". Add the column, or leave those rows out.'
            )
    return pins


def build_file_format(
    summaries: Sequence[BatchSummary],
    roles: dict[str, list[str]],
    options: ReadOptions,
    log: ImportLog,
) -> tuple[FileFormat, list[dict[str, str]]]:
    """Run the checks that compare batches. Return the format, and each batch's new headings."""
    unmatched = set.intersection(*(set(summary.unmatched_filters) for summary in summaries))
    check_filters_matched({x: summaries[0].unmatched_filters[x] for x in unmatched}, log.source)
    spellings, renamings = _unify_headings(summaries, roles)
    headings = list(dict.fromkeys(spellings.values()))
    indices = {name: headings.index(spelling) for name, spelling in spellings.items()}
    samples: dict[int, list[Column]] = {}
    for summary, renaming in zip(summaries, renamings, strict=True):
        for name, column in summary.samples.items():
            samples.setdefault(indices[renaming[name]], []).append(column)
    columns = {index: _merge_samples(parts, log) for index, parts in samples.items()}
    role_indices = {role: [indices[name] for name in names] for role, names in roles.items()}
    if (date := columns.get(role_indices.get("date", [-1])[0])) and len(date.values):
        parse_times(date, options.date_order)
    if log.is_enabled("mixed_currency"):
        _check_currencies(summaries, columns.get(role_indices.get("currency", [-1])[0]), log)
    marks = set().union(*(summary.decimal_marks for summary in summaries))
    separators = {summary.separator for summary in summaries}
    file_format = FileFormat(
        headings,
        role_indices,
        [indices[name] for name in summaries[0].covariates],
        summaries[0].layout,
        {index: column.values for index, column in columns.items()},
        separators.pop() if len(separators) == 1 else "",
        options._replace(decimal=options.decimal or (marks.pop() if len(marks) == 1 else None)),
    )
    return file_format, renamings


def assign_partitions(
    links: Sequence[pd.DataFrame], linked_products: Iterable[Sequence[str]], partition_rows: int
) -> list[IntArray]:
    """Return the partition of each batch's links, by next-fit packing of connected components.

    Components are packed in the order of their first product's name, so the result does not
    depend on how the rows were split into batches.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    table = pd.concat(links, ignore_index=True)
    products, names = _encode_labels(table["product"])
    edges, node_count = [np.empty((2, 0), dtype=np.int64)], len(names)
    for role in ("group", "family"):
        codes, labels = _encode_labels(table[role])
        edges.append(np.stack([products, codes + node_count])[:, (labels != "")[codes]])
        node_count += len(labels)
    for members in linked_products:
        # A check may later extend a product's name by " - " and its variant.
        keys = {normalize_label(x) for name in members for x in (name, name.rpartition(" - ")[0])}
        nodes = np.array([names.get_loc(key) for key in keys if key in names], dtype=np.int64)
        edges.append(np.stack([nodes[1:], nodes[:-1]]))
    pairs = np.concatenate(edges, axis=1)
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(node_count, node_count))
    components = pd.factorize(connected_components(graph, directed=False)[1][: len(names)])[0]
    sizes = np.bincount(components[products], table["rows"])
    target_rows = sizes.sum() / max(1, round(sizes.sum() / partition_rows))
    midpoints = np.cumsum(sizes) - sizes / 2
    partitions = pd.factorize(midpoints // target_rows)[0][components[products]]
    return np.split(partitions, np.cumsum([len(part) for part in links])[:-1])


def _unify_headings(
    summaries: Sequence[BatchSummary], roles: dict[str, list[str]]
) -> tuple[dict[str, str], list[dict[str, str]]]:
    """Return the shared spelling of every heading, and each batch's renaming.

    A renaming also replaces a batch's synonym for a role, such as "Qty" for "units".
    """
    spellings = {name: name for name in summaries[0].headings}
    for summary in summaries:
        for name in (name for name in summary.headings if name not in spellings):
            known = list(spellings.values())
            matches = find_matching_columns(name, known)
            is_same = matches and known[matches[0]] not in summary.headings
            spellings[name] = known[matches[0]] if is_same else name
    renamings = [{name: spellings[name] for name in summary.headings} for summary in summaries]
    for summary, renaming in zip(summaries, renamings, strict=True):
        for role in summary.roles.keys() & roles.keys():
            for own, shared in zip(summary.roles[role], roles[role], strict=False):
                if not find_matching_columns(shared, summary.headings):
                    renaming[own] = spellings[shared]
    return spellings, renamings


def _encode_labels(labels: pd.Series) -> tuple[IntArray, pd.Index]:
    codes, texts = pd.factorize(labels)
    key_codes, keys = pd.factorize(texts.map(normalize_label), sort=True)
    return key_codes[codes], keys


def _merge_samples(columns: list[Column], log: ImportLog) -> Column:
    values = pd.concat([column.values for column in columns], ignore_index=True).drop_duplicates()
    return columns[0]._replace(
        source=log.source,
        values=values.reset_index(drop=True),
        codes=np.arange(len(values)),
        row_numbers=np.concatenate([column.row_numbers for column in columns])[values.index],
    )


def _check_currencies(
    summaries: Sequence[BatchSummary], currency: Column | None, log: ImportLog
) -> None:
    if currency and len(currency.values):
        check_currency_column(currency, log)
    first_units: dict[str, str] = {}
    for heading, unit in (item for summary in summaries for item in summary.units.items()):
        if (first := first_units.setdefault(heading, unit)) != unit:
            message = f'"{heading}" is in both {first} and {unit}. Choose rows with `where`.'
            raise log.build_error("mixed_currency", message)
