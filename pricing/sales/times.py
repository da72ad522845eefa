"""Combines a sales table's date columns into times, and orders weeks across a new year."""

import re

import numpy as np
import pandas as pd

from pricing.sales.columns import SalesTable
from pricing.sales.findings import ROWS, ImportLog
from pricing.sales.options import ReadOptions
from pricing.tables.cells import join_columns
from pricing.tables.dates import Times, combine_year_and_number, parse_time_of_day, parse_times
from pricing.tables.headers import normalize_heading
from pricing.tables.table import Column
from solvers.arrays import BoolArray, IntArray

_UNIT_PATTERNS = {
    "week": r".*(week|woche|semaine).*|wk|kw",
    "day": r"day|dayofmonth|tag|jour|d",
    "month": r".*(month|monat).*|mois|mes",
}


def infer_period_unit(table: SalesTable, options: ReadOptions) -> str | None:
    """Return the unit of period numbers, from `period` or from the date column's heading."""
    heading = normalize_heading(table.get_role("date").heading) if "date" in table.roles else ""
    units = (unit for unit, pattern in _UNIT_PATTERNS.items() if re.fullmatch(pattern, heading))
    return options.period or next(units, None)


def read_times(
    table: SalesTable, row_mask: BoolArray, series: IntArray, options: ReadOptions, log: ImportLog
) -> Times:
    """Return the times of the rows in `row_mask`, and drop the date roles that add nothing.

    `series` identifies the series of each selected row, in file order.
    """
    column = table.select_with_context(table.roles["date"][0], row_mask)
    parts: dict[str, Column] = {
        role: table.get_role(role).select(row_mask)
        for role in ("year", "month", "time")
        if role in table.roles
    }
    unit = infer_period_unit(table, options)
    times = parse_times(column, options.date_order, unit)
    used_roles = []
    if times.is_month_assumed:
        message = (
            f'"{column.heading}" is read as years and months. If it numbers weeks, give '
            '`period="week"`.'
        )
        log.record("period_unit", "noted", message, option="period")
    if not times.dated and times.day.max() <= 53:
        heading_unit = infer_period_unit(table, options._replace(period=None))
        is_day = heading_unit == "day" or (bool(options.date) and heading_unit is None)
        if is_day and "month" in parts and times.day.max() <= 31:
            times, used_roles = _combine_day_month_year(column, parts), ["year", "month"]
        else:
            unit = unit or ("month" if column.match_rows(r"\D{3,}").all() else None)
            years = _parse_years(parts["year"]) if "year" in parts else None
            times = _order_period_numbers(column, times, years, series, unit, log)
            used_roles = ["year"]
    if times.dated and "time" in parts and not times.minute.any():
        times = times._replace(minute=parse_time_of_day(parts["time"]))
        used_roles += ["time"] * bool(times.minute.any())
    for role in parts.keys() - used_roles:
        del table.roles[role]
    return times


def _parse_years(column: Column) -> IntArray:
    digits = column.get_texts().str.extract(r"^\D*(\d{4}|\d\d)(?:\D|$)")[0]
    if digits.isna().any():
        raise column.build_error(digits.isna().to_numpy(), "is not a year. Correct the cell.")
    years = digits.astype(np.int64).to_numpy()
    return np.asarray(np.where(years < 100, years + 2000, years)[column.codes])


def _combine_day_month_year(day: Column, parts: dict[str, Column]) -> Times:
    if "year" not in parts:
        raise ValueError(
            f'{day.source}: "{day.heading}" and "{parts["month"].heading}" need a year. Add a '
            'column for it, and name all three as in `date="year,month,day"`.'
        )
    codes, years = pd.factorize(_parse_years(parts["year"]))
    year = parts["year"]._replace(values=pd.Series(years), codes=codes)
    return parse_times(join_columns([year, parts["month"], day]), "ymd")


def _order_period_numbers(
    column: Column,
    times: Times,
    years: IntArray | None,
    series: IntArray,
    unit: str | None,
    log: ImportLog,
) -> Times:
    """Order week or month numbers that restart each year, by their year or else by row order."""
    numbers, highest = times.day, int(times.day.max())
    cycle = max(highest, 52) if highest >= 44 else highest if highest in (12, 13) else 0
    if unit == "week" and cycle < 52:
        cycle = 0
    rollovers = None
    if cycle and log.is_enabled("week_order"):
        rollovers = _count_rollovers(numbers, series, cycle, years)
    if rollovers is not None:
        rows = column.row_numbers[rollovers > 0]
        message = (
            f'"{column.heading}" restarts after {cycle}, so the order of the rows is taken to '
            f"cross a new year ({ROWS})."
        )
        log.record("week_order", "repaired", message, rows)
        return times._replace(day=numbers + cycle * rollovers)
    if years is not None:
        return combine_year_and_number(years, numbers, unit or ("week" if highest > 13 else ""))
    if (cycle >= 52 or (cycle and unit == "month")) and log.is_enabled("week_order"):
        distinct = np.unique(numbers)
        gaps, gap_at_new_year = np.diff(distinct), distinct[0] + cycle - highest
        if gap_at_new_year <= 2 and gaps.max(initial=0) > max(cycle // 12, 3 * np.median(gaps)):
            raise log.build_error(
                "week_order",
                f'"{column.heading}" jumps from {distinct[gaps.argmax()]} to '
                f"{distinct[gaps.argmax() + 1]}, so it may cross a new year. Add a year column, "
                f'and name both as in `date="year,{column.heading}"`.',
            )
    return times


def _count_rollovers(
    numbers: IntArray, series: IntArray, cycle: int, years: IntArray | None
) -> IntArray | None:
    """Return the number of new years before each row, if the file is in time order and has any.

    This is phase unwrapping: within a series, a step of nearly a whole `cycle` against the
    direction of the other steps is a new year. A year column that changes there takes precedence.
    """
    order = np.argsort(series, kind="stable")
    same_series = np.diff(series[order]) == 0
    steps = np.diff(numbers[order]) * same_series
    direction = 1 if (steps > 0).sum() >= (steps < 0).sum() else -1
    is_rollover = steps * direction < 0
    is_large = np.abs(steps[is_rollover]) >= 0.75 * cycle
    if not is_rollover.any() or is_large.mean() < 0.8 or is_rollover.sum() > 0.25 * len(steps):
        return None
    if years is not None and (np.diff(years[order])[is_rollover] != 0).mean() > 0.5:
        return None
    is_rollover &= np.abs(steps) > cycle / 2
    series_counts = np.bincount(series[order][1:], is_rollover)
    file_steps = np.diff(numbers) * direction
    if (file_steps < 0).sum() == series_counts.max():  # The file is sorted by time.
        counts = np.r_[0, np.cumsum(file_steps < 0)] * direction
        return np.asarray(counts - counts.min())
    # The file is sorted by series. Those with fewer new years are taken to end in the last year,
    # unless their last number is beyond the last of the longest series.
    sorted_series, sorted_numbers = series[order][::direction], numbers[order][::direction]
    counts = np.r_[0, np.cumsum(is_rollover[::direction])]
    is_last = np.r_[np.diff(sorted_series) != 0, True]
    series_index = np.cumsum(is_last) - is_last
    years_to_end = counts[is_last][series_index] - counts
    is_longest = np.isin(series_index, series_index[years_to_end == years_to_end.max()])
    ends_earlier = sorted_numbers[is_last] > sorted_numbers[is_last & is_longest].max()
    years_to_end += ends_earlier[series_index]
    result = np.empty_like(numbers)
    result[order[::direction]] = years_to_end.max() - years_to_end
    return result
