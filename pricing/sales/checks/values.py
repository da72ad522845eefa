"""Checks on what a column of numbers means: line totals, untracked stock and discounts."""

import numpy as np

from pricing.numerics.segments import Segments
from pricing.sales.findings import ROWS, ImportLog
from pricing.sales.rows import SalesRows

MIN_BULK_CORRELATION = 0.2
MIN_UNTRACKED_DAYS, MIN_UNTRACKED_RUN = 4, 13


def divide_line_totals(rows: SalesRows, roles: tuple[str, ...], log: ImportLog) -> SalesRows:
    """Convert the line totals of each of `roles` to amounts per unit."""
    for role in roles:
        amounts = np.abs(rows.values[role] / np.where(rows.units == 0, np.nan, rows.units))
        rows = rows.replace_values(role, amounts.round(10))
        row_numbers = rows.row_numbers[rows.units > 1]
        message = (
            f'"{log.columns[role]}" is proportional to the units, so it is a line total and was '
            f"divided by them ({ROWS})."
        )
        log.record("line_totals", "repaired", message, row_numbers)
    return rows


def ignore_untracked_stock(rows: SalesRows, log: ImportLog) -> SalesRows:
    """Blank a stock or sold-out column where it says "no stock" for long, while sales go on."""
    for role in (role for role in ("stock", "sold_out") if role in rows.values):
        values = rows.values[role]
        is_empty = values <= 0 if role == "stock" else values > 0
        if not is_empty.any():
            continue
        series_ids, is_stocked = rows.series.segment_ids, ~is_empty & ~np.isnan(values)
        runs = Segments.from_sorted_keys(2 * series_ids + is_stocked)
        sale_days = runs.sum(is_empty & (rows.units > 0) & ~rows.find_repeats())[runs.segment_ids]
        is_never_stocked = (rows.series.sum(is_stocked) == 0)[series_ids]
        if role == "stock":
            min_days = np.where(is_never_stocked, MIN_UNTRACKED_DAYS, MIN_UNTRACKED_RUN)
            row_mask = sale_days >= min_days
        else:  # A flag is deliberate, unless it is today's status repeated on every row.
            row_mask = is_never_stocked & (sale_days >= MIN_UNTRACKED_RUN)
        if row_mask.any():
            message = f'Ignored "{log.columns[role]}" in {ROWS}: it shows no stock despite sales.'
            log.record("untracked_stock", "repaired", message, rows.row_numbers[row_mask])
            rows = rows.replace_values(role, np.where(row_mask, np.nan, values))
    return rows


def note_quantity_discounts(rows: SalesRows, cells: Segments, unit: str, log: ImportLog) -> None:
    """Note a clearly negative correlation of log price and log units within the `cells`."""
    is_sale = (rows.units > 0) & (rows.price > 0)
    cells = cells.select(is_sale)
    price, units = (
        (logs - cells.mean(logs)[cells.segment_ids]).round(9)
        for logs in (np.log(rows.price[is_sale]), np.log(rows.units[is_sale]))
    )
    threshold = max(MIN_BULK_CORRELATION, 3 / np.sqrt(np.count_nonzero(price) + 1))
    if (price * units).sum() < -threshold * np.sqrt((price**2).sum() * (units**2).sum()):
        message = (
            f"Larger lines pay lower prices in the same {unit}. If those are quantity discounts, "
            "the fit overstates what a price cut would sell."
        )
        log.record("quantity_discounts", "noted", message)
