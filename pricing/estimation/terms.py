"""The terms of the demand model, and the prior of each one's coefficient."""

from enum import Enum, unique
from typing import NamedTuple

import numpy as np

from pricing.sales.periods import Calendar, compute_weekday
from solvers.arrays import FloatArray

DAYS_PER_YEAR = 365.25
# With less history, a yearly pattern cannot be distinguished from a trend.
MIN_SEASON_DAYS = 1.5 * DAYS_PER_YEAR
MIN_WEEKDAY_PERIODS = 14
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# How far the slope on price changes that were not randomised may be from the causal slope.
CONFOUNDING_STD = 0.4
MAX_NESTING = 0.9


class Prior(NamedTuple):
    """A normal prior on the catalogue's mean coefficient, and the typical deviations from it.

    `deviation_stds` are those of a series from its product, a product from its group, and a group
    from the catalogue. They are re-estimated from the data, except that 0 stays 0.
    """

    mean: float
    std: float
    deviation_stds: tuple[float, float, float] = (0.0, 0.0, 0.0)


@unique
class TermKind(Enum):
    """What a column measures. docs/demand-model.md defines each."""

    SLOPE = Prior(-1.5, 2.0, (0.25, 0.6, 0.35))
    PROMO_SLOPE = Prior(-3.0, 3.0, (0.3, 0.8, 0.5))
    PROMOTION = Prior(0.1, 0.4, (0.05, 0.15, 0.1))
    DIP = Prior(0.2, 0.7, (0.05, 0.15, 0.1))
    NESTING = Prior(0.2, 0.3, (0.0, 0.0, 0.08))
    COMPETITOR = Prior(0.4, 1.0, (0.1, 0.3, 0.2))
    TESTED_SLOPE_SHIFT = Prior(0.0, CONFOUNDING_STD)
    UNRANDOMIZED_SLOPE = Prior(0.0, 0.3)
    PRICE_LEVEL = Prior(0.3, 0.6)
    CURVATURE = Prior(0.0, 1e-4)
    INDICATOR = Prior(0.0, 1.0, (0.08, 0.2, 0.1))
    COVARIATE = Prior(0.0, 0.4, (0.03, 0.08, 0.05))
    SEASON = Prior(0.0, 0.25, (0.02, 0.05, 0.05))
    DEFAULT_TREND = Prior(0.0, 0.15, (0.01, 0.02, 0.02))
    TREND = Prior(0.0, 1.0, (0.1, 0.3, 0.2))


class Term(NamedTuple):
    """One column of the design matrix. A covariate's values are divided by `scale`."""

    kind: TermKind
    name: str = ""
    scale: float = 1.0


def compute_period_days(calendar: Calendar) -> float:
    """Return the length of a period in days. Periods without dates are taken to be weeks."""
    return float(calendar.step) if calendar.dated else 7.0


def build_calendar_columns(
    calendar: Calendar, season: bool | None, trend: bool
) -> dict[Term, FloatArray]:
    """Return each seasonal or trend term's value in every period, followed by the coming one.

    Raises:
        ValueError: `season` is true, and the calendar has no dates.
    """
    if season and not calendar.dated:
        raise ValueError("`season` needs dates. Name their column with `date`.")
    days = np.append(calendar.starts, _compute_next_start(calendar))
    columns: dict[Term, FloatArray] = {}
    if season or (season is None and calendar.dated and np.ptp(days) >= MIN_SEASON_DAYS):
        for name, frequency in (("yearly", 1), ("half-yearly", 2)):
            angle = 2 * np.pi * frequency * days / DAYS_PER_YEAR
            columns[Term(TermKind.SEASON, f"{name} sine")] = np.sin(angle)
            columns[Term(TermKind.SEASON, f"{name} cosine")] = np.cos(angle)
    if season is not False and calendar.unit == "day" and len(days) > MIN_WEEKDAY_PERIODS:
        weekdays = compute_weekday(days)
        for weekday in np.unique(weekdays)[1:]:
            columns[Term(TermKind.INDICATOR, WEEKDAYS[weekday])] = 1.0 * (weekdays == weekday)
    periods = np.arange(len(days)) - len(calendar.starts)
    years_per_period = compute_period_days(calendar) / DAYS_PER_YEAR
    # A requested trend may be steep within a history of any length.
    scale = min(len(days) * years_per_period, 1.0) if trend else 1.0
    kind = TermKind.TREND if trend else TermKind.DEFAULT_TREND
    columns[Term(kind, "trend", scale)] = periods * years_per_period / scale
    return columns


def _compute_next_start(calendar: Calendar) -> int:
    last_start = int(calendar.starts[-1])
    if calendar.unit != "day":
        return last_start + calendar.step
    next_week = last_start + np.arange(1, 8)
    return int(next_week[np.isin(compute_weekday(next_week), compute_weekday(calendar.starts))][0])
