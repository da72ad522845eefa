"""The calendar of a sales history, and the assignment of days to its periods."""

from typing import NamedTuple

import numpy as np

from pricing.tables.dates import format_day
from solvers.arrays import IntArray

MAX_WEEKLY_STEP = 21
MAX_GRID_EXPANSION = 50


class Calendar(NamedTuple):
    """The periods of a history, in order.

    Attributes:
        starts: Each period's first day since 1970 or, if not `dated`, its number.
        summed_by: The unit into which finer rows were summed, or None.
        number_unit: The unit of period numbers, if the file or the user states it.
    """

    starts: IntArray
    dated: bool
    summed_by: str | None = None
    number_unit: str | None = None

    @property
    def step(self) -> int:
        """The median distance between consecutive periods."""
        return int(np.median(np.diff(self.starts))) if len(self.starts) > 1 else 1

    @property
    def unit(self) -> str:
        """The name of one period: "day", "week", "month" or "period"."""
        if not self.dated:
            return self.number_unit or "period"
        names = {1: "day", 7: "week", 29: "month", 30: "month", 31: "month"}
        return self.summed_by or names.get(self.step, "period")

    def format_period(self, period: int) -> str:
        """Return the date or number of the period with index `period`."""
        return format_day(self.starts[period], self.dated)


def compute_weekday(days: IntArray) -> IntArray:
    """Return the day of the week of days since 1970, with 0 for Monday."""
    return (days + 3) % 7


def compute_period_starts(days: IntArray, period: str) -> IntArray:
    """Return the first day of the day, week (from Monday) or month that contains each day."""
    if period == "month":
        months = days.astype("datetime64[D]").astype("datetime64[M]")
        return months.astype("datetime64[D]").astype(np.int64)
    return days - compute_weekday(days) if period == "week" else days


def complete_calendar(calendar: Calendar, is_sparse: bool) -> Calendar:
    """Add the periods in which no series has a row: any weeks, and others if `is_sparse`."""
    starts = calendar.starts
    step = int(np.gcd.reduce(np.diff(starts))) if len(starts) > 1 else 1
    grid_size = (starts[-1] - starts[0]) // step + 1
    is_weekly = calendar.dated and step == 7 and calendar.step <= MAX_WEEKLY_STEP
    # Period numbers such as 202452 and 202501 are not evenly spaced, and nor are months.
    is_regular = calendar.step < 28 if calendar.dated else starts[0] < 190_000
    if not is_weekly and not (
        is_sparse and is_regular and grid_size <= MAX_GRID_EXPANSION * len(starts)
    ):
        return calendar
    grid = np.arange(starts[0], starts[-1] + 1, step)
    if calendar.dated:
        grid = grid[np.isin(compute_weekday(grid), compute_weekday(starts))]
    return calendar._replace(starts=grid)


def find_complete_periods(days: IntArray, last_minutes: IntArray, period: str) -> IntArray:
    """Return the starts of the periods that have no trading day outside the sorted `days`.

    `last_minutes` is the time of each day's last sale. The last day is incomplete if its sales
    end over an hour before those of every other day.
    """
    candidates = np.arange(days[0] - 31, days[-1] + 32)
    if days[-1] - days[0] >= 14:
        candidates = candidates[np.isin(compute_weekday(candidates), compute_weekday(days))]
    ends_early = len(days) > 5 and last_minutes[-1] < last_minutes[:-1].min() - 60
    is_covered = (candidates >= days[0]) & (candidates <= days[-1] - ends_early)
    starts = compute_period_starts(candidates, period)
    return np.setdiff1d(starts[is_covered], starts[~is_covered])
