"""The decisions that concern a whole sales file, made from its `RowStatistics` alone."""

from typing import NamedTuple

import numpy as np

from pricing.sales.findings import format_override
from pricing.sales.options import ReadOptions
from pricing.sales.periods import (
    Calendar,
    complete_calendar,
    compute_period_starts,
    compute_weekday,
    find_complete_periods,
)
from pricing.sales.statistics import LINE_TOTAL_ROLES, RowStatistics
from solvers.arrays import BoolArray, IntArray

PARTIAL, STRAY = -1, -2
"""The period of a day in a partial first or last period, and of an implausible date."""

MIN_REPEAT_SHARE_IN_LINES = 0.2
MAX_ZEROS_PER_SMALL_ROW = 0.1
MAX_PARTIAL_VOLUME, MIN_PARTIAL_Z_SCORE, REFERENCE_PERIODS = 0.7, 4.0, 13
MAX_SERIES = 10_000_000


class ImportPlan(NamedTuple):
    """How every partition of one file is checked and aggregated.

    Attributes:
        days: The file's distinct days, sorted.
        day_periods: The calendar index of each day, or PARTIAL or STRAY.
        is_lines: Whether rows are invoice lines, as opposed to totals.
        fills_all_gaps: Whether every period without a row counts as zero.
        fills_small_gaps: Whether such periods count as zero in low-volume series.
        line_total_roles: The roles, of price and cost, whose column holds line totals.
        has_net_refunds: Whether totals are net of refunds from other periods.
        is_stock_closing: Whether the stock is counted after the period's sales.
        is_whole_currency: Whether nearly all prices are large whole numbers, as in yen.
        statistics: The statistics that the plan rests on.
    """

    calendar: Calendar
    days: IntArray
    day_periods: IntArray
    is_lines: bool
    fills_all_gaps: bool
    fills_small_gaps: bool
    line_total_roles: tuple[str, ...]
    has_net_refunds: bool
    is_stock_closing: bool
    is_whole_currency: bool
    statistics: RowStatistics

    def find_periods(self, days: IntArray) -> IntArray:
        """Return the calendar index of each of `days`, or PARTIAL or STRAY."""
        if np.ptp(self.days) > len(days):
            return self.day_periods.take(np.searchsorted(self.days, days))
        lookup = np.zeros(np.ptp(self.days) + 1, dtype=np.int64)
        lookup[self.days - self.days[0]] = self.day_periods
        return np.asarray(lookup[days - self.days[0]])


def plan_import(statistics: RowStatistics, options: ReadOptions, source: str) -> ImportPlan:
    """Return the plan for the file `source`.

    Raises:
        ValueError: The file has too many series, its price and cost seem swapped, or its times
            do not fit `period` or `group`.
    """
    sums, row_format, days = statistics.sums, statistics.format, statistics.days
    if sums["series"] > MAX_SERIES:
        raise ValueError(
            f"{source} has {sums['series']:,} series; the limit is {MAX_SERIES:,}. "
            "Check `product` and `store`, or choose some with `where`."
        )
    if not row_format.has_times and (options.period or options.group):
        parameter = "period" if options.period else "group"
        raise ValueError(f"{source}: `{parameter}` needs dates. Name their column with `date`.")
    is_lines = _has_invoice_lines(statistics)
    is_stray = is_partial = np.zeros(len(days), dtype=bool)
    if row_format.has_times and "stray_dates" not in options.skip_checks:
        is_stray = _find_stray_days(statistics, is_lines)
    if row_format.has_times and "partial_period" not in options.skip_checks and not is_lines:
        is_partial = _find_partial_days(statistics, np.flatnonzero(~is_stray))
    omits_zeros = row_format.has_times and (
        sums["zero_units"] < MAX_ZEROS_PER_SMALL_ROW * sums["small_units"]
    )
    is_used = ~is_stray & ~is_partial
    calendar = _build_calendar(statistics, is_used, is_lines, options, source)
    if not calendar.summed_by:
        is_sparse = omits_zeros and sums["small_units"] > sums["rows"] / 2
        calendar = complete_calendar(calendar, is_sparse or row_format.has_invoices)
    starts = compute_period_starts(days, calendar.summed_by or "day")
    is_used &= np.isin(starts, calendar.starts)
    day_periods = np.where(is_used, np.searchsorted(calendar.starts, starts), PARTIAL)
    line_total_roles = _find_line_totals(statistics, options)
    if not line_total_roles and "swapped_columns" not in options.skip_checks:
        _check_cost_below_price(statistics, source)
    return ImportPlan(
        calendar=calendar,
        days=days,
        day_periods=np.where(is_stray, STRAY, day_periods),
        is_lines=is_lines,
        fills_all_gaps=bool(calendar.summed_by) or (is_lines and row_format.has_invoices),
        fills_small_gaps=omits_zeros,
        line_total_roles=line_total_roles,
        has_net_refunds=not is_lines and sums["net_refunds"] >= max(2, sums["rows"] / 1000),
        is_stock_closing=row_format.is_stock_closing
        or sums["units_above_stock"] > 0.05 * sums["rows"]
        or sums["closing_stock"] > max(3 * sums["opening_stock"], 0.2 * sums["rows"]),
        is_whole_currency=sums["whole_price"] >= 0.9 * sums["priced"]
        and sums["large_price"] >= 0.5 * sums["priced"],
        statistics=statistics,
    )


def _has_invoice_lines(statistics: RowStatistics) -> bool:
    days, row_format = statistics.days, statistics.format
    # Totals may carry a time too, which moves by an hour with daylight saving.
    if row_format.has_times and (row_format.has_invoices or len(statistics.minutes) > 2):
        return True
    if row_format.dated and (Calendar(days, True).step >= 7 or np.ptp(days) < 14):
        return False
    return statistics.sums["repeats"] > MIN_REPEAT_SHARE_IN_LINES * statistics.sums["rows"]


def _build_calendar(
    statistics: RowStatistics, is_used: BoolArray, is_lines: bool, options: ReadOptions, source: str
) -> Calendar:
    days, row_format = statistics.days[is_used], statistics.format
    if not row_format.dated:
        return Calendar(days, False, number_unit=row_format.period_unit)
    calendar = Calendar(days, True)
    period = options.period or ("week" if is_lines else None)
    if period is None:
        return calendar
    if calendar.step >= 7 and not is_lines:
        if calendar.unit == period:
            return calendar
        raise ValueError(
            f"{source}: the rows are totals, {calendar.step} days apart, which do not add up to "
            f"whole {period}s. Leave out `period`."
        )
    if "partial_period" in options.skip_checks:
        starts = np.unique(compute_period_starts(np.arange(days[0], days[-1] + 1), period))
    else:
        starts = find_complete_periods(days, statistics.last_minutes[is_used], period)
    if not len(starts):
        raise ValueError(f"{source}: the sales cover no whole {period}. Give a shorter `period`.")
    return Calendar(starts, True, period)


def _find_stray_days(statistics: RowStatistics, is_lines: bool) -> BoolArray:
    """Find days with few rows that lie far outside the rest, or off the weekday of weekly rows."""
    days, counts, dated = statistics.days, statistics.daily["rows"], statistics.format.dated
    is_stray = np.zeros(len(days), dtype=bool)
    if len(days) < 5:
        return is_stray
    typical, cumulative = np.median(counts), np.cumsum(counts)
    has_few_rows = counts <= max(1, typical / 2)
    tail_rows = max(2, typical, 0.02 * cumulative[-1])
    core = np.flatnonzero(
        (cumulative > tail_rows) & (cumulative[-1] - cumulative + counts > tail_rows)
    )
    if len(core) >= 3:
        # Period numbers such as 202452 and 202501 jump at each new year.
        max_gap = max(3 * np.diff(days[core]).max(), 14 if dated else 100 * (days[0] > 190_000))
        is_weekly = dated and np.median(np.diff(days[core])) == 7
        for outward in (np.arange(core[-1], len(days)), np.arange(core[0], -1, -1)):
            gaps = np.abs(np.diff(days[outward]))
            is_after_gap = (gaps > max_gap) & (has_few_rows[outward[1:]] | (gaps > 180))
            # A mistyped year changes the weekday, but a seasonal closure of weekly rows does not.
            is_closure = (gaps % 7 == 0) & (gaps < 365) & (counts[outward[1:]] > typical / 2)
            is_after_gap &= ~(is_closure & is_weekly)
            is_stray[outward[1:]] = np.logical_or.accumulate(is_after_gap)
    if dated and not is_lines:
        weekdays = compute_weekday(days)
        is_off_grid = weekdays != np.bincount(weekdays, counts).argmax()
        if is_off_grid.sum() <= max(1, 0.1 * len(days)):
            is_stray |= is_off_grid & has_few_rows
    return is_stray


def _find_partial_days(statistics: RowStatistics, indices: IntArray) -> BoolArray:
    """Find a first or last total, among `indices`, that falls far short of its neighbours."""
    is_partial = np.zeros(len(statistics.days), dtype=bool)
    if len(indices) < 6:
        return is_partial
    rows, price_change = statistics.daily["rows"], statistics.daily["price_change"]
    first, following = indices[0], indices[1 : REFERENCE_PERIODS + 1]
    last, preceding = indices[-1], indices[-REFERENCE_PERIODS - 1 : -1]
    # A shortfall of units is real if prices were over 10% higher.
    if price_change[following[0]] > -0.1 * rows[following[0]]:
        is_partial[first] = _has_low_volume(statistics, first, following)
    if price_change[last] < 0.1 * rows[last]:
        is_partial[last] = _has_low_volume(statistics, last, preceding)
    # Weekly totals that are dated by their last day end with a shorter step if they are cut off.
    steps = np.diff(statistics.days[np.r_[preceding, last]])
    is_partial[last] |= statistics.format.dated and (steps[:-1] == 7).all() and steps[-1] < 7
    typical_rows = np.median(rows[preceding])
    is_partial[last] |= (
        rows[last] < typical_rows / 2 and rows[preceding].min() >= 0.6 * typical_rows
    )
    return is_partial


def _has_low_volume(statistics: RowStatistics, index: int, neighbors: IntArray) -> bool:
    """Test the day's log units by a robust z-score, unless stock-outs or new series explain it."""
    rows, units, sold_out = (statistics.daily[name] for name in ("rows", "units", "sold_out"))
    if units[neighbors].min() < 20 or sold_out[index] > rows[index] / 2:
        return False
    logs = np.log(units[neighbors])
    median = np.median(logs)
    scale = np.hypot(1.48 * np.median(np.abs(logs - median)), np.exp(-median / 2))
    shortfall = max(-np.log(MAX_PARTIAL_VOLUME), MIN_PARTIAL_Z_SCORE * scale)
    limit = min(np.exp(median - shortfall), 0.8 * units[neighbors].min())
    return bool(units[index] < limit * min(1, rows[index] / np.median(rows[neighbors])))


def _find_line_totals(statistics: RowStatistics, options: ReadOptions) -> tuple[str, ...]:
    sums = statistics.sums
    return tuple(
        role
        for role in LINE_TOTAL_ROLES
        if "line_totals" not in options.skip_checks
        and not (role == "price" and statistics.format.is_price_derived)
        and sums[f"{role}_pairs"] >= 8
        and sums[f"{role}_covariance"] > 0.4 * sums[f"{role}_variance"]
        and sums[f"{role}_exact"] > 0.6 * sums[f"{role}_pairs"]
    )


def _check_cost_below_price(statistics: RowStatistics, source: str) -> None:
    sums = statistics.sums
    if sums["series"] > 1 and sums["cost_above_price"] > max(0.9 * sums["costed"], 10):
        raise ValueError(
            f"{source}: the cost exceeds the price in nearly every row, so the columns may be "
            "swapped, or the cost may be for a case. Check `price` and `cost`. "
            f"{format_override('swapped_columns')}"
        )
