"""Detects exports that overlap in time, so that each sale is counted once."""

import numpy as np

from pricing.numerics.segments import Segments, fill_nan
from pricing.sales.columns import SalesTable
from pricing.sales.findings import ImportLog
from pricing.sales.rows import SalesRows, group_rows
from pricing.tables.dates import MINUTES_PER_DAY
from pricing.tables.table import FILE_STRIDE
from solvers.arrays import BoolArray, IntArray

FALSE_POSITIVE_RATE = 1e-4
MAX_COPIES = 4


def remove_overlap(rows: SalesRows, table: SalesTable, log: ImportLog) -> SalesRows:
    """Skip the extra copies of rows that were exported more than once.

    In period totals, any exact duplicate is a copy, and so is the smaller version of a revised
    total. Invoice lines also repeat by chance, so there a runs test looks for more consecutive
    duplicated lines than chance explains.
    """
    repeats = rows.find_repeats()
    if repeats.any() and not rows.has_receipts and _has_revised_totals(rows, repeats):
        return _keep_largest_totals(rows, repeats, log)
    is_simultaneous = repeats & np.append(False, rows.minute[1:] == rows.minute[:-1])
    if not is_simultaneous.any():
        return rows
    receipts = times = rows.day * MINUTES_PER_DAY + rows.minute
    if rows.format.has_invoices:
        receipts = table.get_role("invoice").codes[rows.table_indices]
    indices = np.flatnonzero(is_simultaneous | np.roll(is_simultaneous, -1))
    keys = np.cumsum(~is_simultaneous, dtype=np.int64), receipts, rows.price, rows.units
    identical = group_rows(*(key[indices] for key in keys))
    originals = np.arange(len(times))
    originals[indices] = identical.min(indices)[identical.segment_ids]
    counts = np.bincount(originals, minlength=len(times))
    if not (duplicate_count := np.count_nonzero(counts == 0)):
        return rows
    copies = np.maximum(counts, 1)
    explains_repeats = repeats.sum() <= 1.1 * duplicate_count
    if rows.has_receipts or not explains_repeats or np.median(rows.units) <= 2:
        copies[:] = 1
        in_file_order = np.full(rows.table_indices.max() + 1, -1)
        in_file_order[rows.table_indices[counts > 0]] = np.flatnonzero(counts)
        in_file_order = in_file_order[in_file_order >= 0]
        for order in (
            in_file_order,
            in_file_order[np.argsort(times[in_file_order], kind="stable")],
        ):
            copies[order] = np.maximum(copies[order], _count_copies(counts[order], receipts[order]))
    is_copy = np.zeros(len(times), dtype=bool)
    indices = indices[np.argsort(originals[indices], kind="stable")]
    occurrence = Segments.from_sorted_keys(originals[indices]).compute_positions()
    is_copy[indices] = occurrence >= (counts // copies)[originals[indices]]
    detail = "They duplicate earlier rows, and are counted once."
    log.record_skipped("overlapping exports", rows.row_numbers[is_copy], "overlap", detail)
    overlap_end = rows.day[is_copy].max(initial=rows.day.min())
    rows = rows.select(~is_copy)
    return _remove_superseded_totals(rows, overlap_end, log) if is_copy.sum() > 1 else rows


def _count_copies(counts: IntArray, receipts: IntArray) -> IntArray:
    """Return how many exports hold each distinct row, given the rows' multiplicities in order."""
    copies = np.ones_like(counts)
    for factor in range(2, min(counts.max(), MAX_COPIES) + 1):
        is_multiple = counts % factor == 0
        # A naturally repeated line has an even count at most half of the time.
        chance = np.clip(is_multiple.mean(), 1 / len(counts), 0.5)
        min_length = np.log(FALSE_POSITIVE_RATE / len(counts)) / np.log(chance)
        runs = Segments.from_sorted_keys(is_multiple.astype(np.int64))
        receipt_changes = runs.sum(np.r_[True, np.diff(receipts) != 0])
        is_overlap: BoolArray = (runs.count_rows() >= min_length) & (receipt_changes >= 2)
        copies[is_multiple & is_overlap[runs.segment_ids]] = factor
    return copies


def _remove_superseded_totals(rows: SalesRows, overlap_end: int, log: ImportLog) -> SalesRows:
    """Keep the larger of two totals for the period in which the earlier export was cut off."""
    repeats, later_days = rows.find_repeats(), rows.day[rows.day > overlap_end]
    is_at_cutoff = (rows.day == overlap_end) | (rows.day == later_days.min(initial=2**62))
    if rows.has_receipts or not repeats.any() or not is_at_cutoff[repeats].all():
        return rows
    return _keep_largest_totals(rows, repeats, log)


def _has_revised_totals(rows: SalesRows, repeats: BoolArray) -> bool:
    """Return whether separate exports state the same totals, with some of them changed.

    The evidence is that most repeated totals are identical or that, at equal prices, the largest
    is nearer the series' usual units than their sum is. A period split over two exports fails both.
    """
    second, units = np.flatnonzero(repeats), rows.units
    first, files = second - 1, rows.row_numbers // FILE_STRIDE
    is_appended = rows.table_indices[first].max() < rows.table_indices[second].min()
    if not (is_appended or (files[first] != files[second]).all()) or np.median(units) <= 2:
        return False
    is_identical = (rows.price[first] == rows.price[second]) & (units[first] == units[second])
    if is_identical.all():
        return False
    if is_identical.mean() >= 0.5 and np.ptp(rows.day[second]) > 0:
        return True
    has_same_price = np.isclose(rows.price[first], rows.price[second], rtol=0.02, equal_nan=True)
    is_repeated = repeats | np.roll(repeats, -1)
    covers_periods = is_repeated[np.isin(rows.day, rows.day[second])].mean() > 0.8
    if not covers_periods or has_same_price.mean() < 0.8 or units[is_repeated].min() < 0:
        return False
    price_means, series_means = (
        groups.select(~is_repeated).mean(units[~is_repeated])[groups.segment_ids[second]]
        for groups in (group_rows(rows.series.segment_ids, rows.price), rows.series)
    )
    expected = fill_nan(price_means, series_means)
    pairs = np.stack([units[first], units[second]])[:, ~np.isnan(expected)]
    is_minority = 2 * len(second) < len(units) - len(second)
    return bool(is_minority and pairs.max(axis=0).sum() * pairs.sum() > np.nansum(expected) ** 2)


def _keep_largest_totals(rows: SalesRows, repeats: BoolArray, log: ImportLog) -> SalesRows:
    """Skip all but the row with the most units, among those of one series and day."""
    cell_ids = np.cumsum(~repeats)
    is_superseded = np.zeros_like(repeats)
    is_superseded[np.lexsort((-rows.price, -rows.units, cell_ids))] = repeats
    detail = "Another export has an equal or larger total for the same period."
    log.record_skipped("superseded totals", rows.row_numbers[is_superseded], "overlap", detail)
    return rows.select(~is_superseded)
