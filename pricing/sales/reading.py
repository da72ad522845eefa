"""Turns a sales export into a `SalesHistory`, in three stages that can also be run apart.

1. `load_rows` opens the files, resolves columns and formats, and settles each row's series.
2. `plan_import` makes the decisions that concern the whole file, from `compute_statistics`.
   The statistics of partitions that share no series combine with `merge_statistics`.
3. `build_history` checks and aggregates each series under that plan.
"""

import numpy as np

from pricing.numerics.segments import fill_nan
from pricing.sales.aggregation import aggregate_rows
from pricing.sales.catalogue import build_series_table
from pricing.sales.checks import keys, values
from pricing.sales.checks.duplicates import remove_overlap
from pricing.sales.checks.outliers import SeriesAudit
from pricing.sales.checks.structure import check_filters_matched, select_sales_rows
from pricing.sales.columns import SalesTable
from pricing.sales.findings import ImportLog
from pricing.sales.history import SalesHistory
from pricing.sales.layouts import HEADING_ALIASES
from pricing.sales.loading import open_sales_table
from pricing.sales.options import ReadOptions
from pricing.sales.parsing import parse_rows
from pricing.sales.planning import PARTIAL, STRAY, ImportPlan, plan_import
from pricing.sales.rows import SalesRows
from pricing.sales.statistics import compute_statistics
from pricing.tables.dates import format_day
from pricing.tables.sources import Source
from solvers.arrays import BoolArray


def read_history(source: Source, options: ReadOptions) -> SalesHistory:
    """Read, validate and aggregate a sales export.

    Args:
        source: A DataFrame, a file, a directory of files, or a list of these.
        options: The result of `ReadOptions.from_keywords`.

    Raises:
        ValueError: The input is malformed or ambiguous. The message names the rows, and the
            parameter that settles it.
        OSError: A file cannot be opened.
    """
    rows, log = load_rows(source, options)
    return build_history(rows, plan_import(compute_statistics(rows), options, log.source), log)


def load_rows(source: Source, options: ReadOptions) -> tuple[SalesRows, ImportLog]:
    """Return the usable rows of `source`, and the log of the checks that ran on them."""
    table, log = open_sales_table(source, options)
    row_mask = select_sales_rows(table, options, log)
    check_filters_matched(table.unmatched_filters, log.source)
    return resolve_rows(table, row_mask, options, log), log


def resolve_rows(
    table: SalesTable, row_mask: BoolArray, options: ReadOptions, log: ImportLog
) -> SalesRows:
    """Parse the rows of `row_mask` and settle their series, which may extend `table.roles`."""
    rows = parse_rows(table, row_mask, options, log)
    if log.is_enabled("subtotals"):
        rows = keys.remove_subtotals(rows, log)
    if log.is_enabled("letter_case"):
        rows = keys.separate_letter_cases(rows, table, log)
    if log.is_enabled("repeated_rows"):
        rows = keys.separate_repeated_rows(rows, table, options, log)
    if log.is_enabled("overlap"):
        rows = remove_overlap(rows, table, log)
    if log.is_enabled("repeated_rows"):
        rows = keys.separate_files(rows, options, log)
        keys.check_repeated_prices(rows, options, log)
    for role in HEADING_ALIASES:
        if role in table.roles and role != "name":
            log.columns[role] = ", ".join(table.raw.headings[i] for i in table.roles[role])
    if not rows.format.has_times:
        message = "There are no dates, so each series' rows are taken as oldest first."
        log.record("row_order", "noted", message, option="date")
    return rows


def build_history(rows: SalesRows, plan: ImportPlan, log: ImportLog) -> SalesHistory:
    """Return the history of `rows`, which are whole series of the file that `plan` describes."""
    rows = values.divide_line_totals(
        _remove_stray_rows(rows, plan, log), plan.line_total_roles, log
    )
    if log.is_enabled("untracked_stock"):
        rows = values.ignore_untracked_stock(rows, log)
    if plan.is_stock_closing and not rows.format.is_stock_closing:
        message = f'"{log.columns["stock"]}" is taken as the stock left after sales: 0 is sold out.'
        log.record("closing_stock", "noted", message, option="stock")
    audit = SeriesAudit(rows, plan, log)
    audit.run_checks()
    periods = plan.find_periods(rows.day)
    if (is_partial := periods == PARTIAL).any():
        reason = f"in a partial first or last {plan.calendar.unit}"
        days = np.unique(rows.day[is_partial])
        ends = dict.fromkeys(format_day(day, rows.format.dated) for day in days[[0, -1]])
        detail = f"They include {' and '.join(ends)}."
        log.record_skipped(reason, rows.row_numbers[is_partial], "partial_period", detail)
    sales = aggregate_rows(audit.rows, periods, audit.is_excluded, plan, log)
    catalogue = build_series_table(audit.rows, sales, audit.hold_reasons, plan)
    price = fill_nan(sales.price, catalogue.current_price[sales.series.segment_ids])
    return SalesHistory(catalogue, sales._replace(price=price), plan.calendar, log.build_summary())


def _remove_stray_rows(rows: SalesRows, plan: ImportPlan, log: ImportLog) -> SalesRows:
    if not (plan.day_periods == STRAY).any():
        return rows
    is_stray = plan.find_periods(rows.day) == STRAY
    if is_stray.any():
        day = format_day(rows.day[is_stray][0], rows.format.dated)
        detail = f"{day} does not fit the other dates."
        log.record_skipped("stray dates", rows.row_numbers[is_stray], "stray_dates", detail)
    rows = rows.select(~is_stray)
    return rows.select((rows.series.sum(rows.price > 0) > 0)[rows.series.segment_ids])
