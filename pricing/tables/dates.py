"""Parsing of dates, times of day and period numbers in the formats that exports use."""

import re
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pricing.tables.table import Column, match_texts
from solvers.arrays import FloatArray, IntArray

EPOCH = date(1970, 1, 1)
MINUTES_PER_DAY = 1440
SPREADSHEET_EPOCH = 25_569
SERIAL_DATE_RANGE = (30_000, 60_000)
"""Numbers in this range are spreadsheet dates, from 1982 to 2064, and not period numbers."""
SPAN_RATIO = 4
"""A field order is preferred if it makes the dates span this many times fewer days."""

_MONTH_PREFIXES = [
    "jan|ene|gen", "feb|f[eé]v", "mar|mär|mrz|mrt", "apr|avr|abr", "ma[yig]|mei", "jun|juin|giu",
    "jul|juil|lug", "aug|ao[uû]|ago", "se[pt]", "o[ckt]t", "nov", "d[eéi][cz]",
]  # fmt: skip
_PREFIX = r"^((mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?|w/?[ce]\b\.?|week (of|ending|starting)) *"
_ISO_TIMESTAMP = r"(19|20)\d\d-\d\d-\d\d([t ]\d\d:\d\d[:.\d]*(z| ?[+-][\d:]+)?)?"
TIME_SUFFIX = r"[t ,]+\d{1,2}:\d\d.*$"
_NUMERIC_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_DATE_RANGE = f"^({_NUMERIC_DATE}) ?(?:[-/\u2013]|to) ?{_NUMERIC_DATE}$"
_PERIOD_NUMBER = r"(?:(?:week|wk|w|kw|period|p|day|month|m|q|t|fy)[ ._-]*)?(-?\d{1,9})(?:\.0*)?"
_YEAR_AND_NUMBER = r"((?:19|20)\d\d)(?:[ /._-](\d\d?)|(\d\d))|(\d\d?)[ /._-]((?:19|20)\d\d)"


class Times(NamedTuple):
    """The time of each row.

    Attributes:
        day: Days since 1970 or, if not `dated`, period numbers.
        minute: Minutes since midnight. Time zones are ignored, because a shop's day is local.
        is_month_assumed: Whether values such as "2025-03" were read as months but could be weeks.
    """

    day: IntArray
    minute: IntArray
    dated: bool
    is_month_assumed: bool = False


def parse_times(column: Column, order: str | None, unit: str | None = None) -> Times:
    """Parse a column with no empty cells.

    Args:
        column: Dates, date ranges (read as their start), timestamps, spreadsheet serial dates,
            Unix times or period numbers.
        order: "dmy", "mdy" or "ymd", or None to infer it.
        unit: "week" or "month" if known, which decides the meaning of "2025-03".

    Raises:
        ValueError: A cell is not a date, or the order of day and month is ambiguous.
    """
    if (minutes := _parse_timestamps(column)) is not None:
        days, minutes = np.divmod(minutes, MINUTES_PER_DAY)
        return Times(days[column.codes], minutes[column.codes], True)
    texts = column.get_texts().str.lower()
    if texts.str.fullmatch(r"\d{8}[t ]?\d{4}(\d\d)?z?").all():
        texts = texts.str.replace(r"^(\d{8})[t ]?(\d\d)(\d\d).*", r"\1 \2:\3", regex=True)
    minute = _parse_minutes(texts)[column.codes]
    # Even millions of timestamps hold few distinct days.
    day_codes, day_texts = pd.factorize(texts.str.replace(TIME_SUFFIX, "", regex=True))
    texts = pd.Series(day_texts).str.replace(_DATE_RANGE, r"\1", regex=True)
    column = column._replace(values=texts, codes=day_codes[column.codes])
    if texts.str.fullmatch(_YEAR_AND_NUMBER).all() and not order:
        times = _parse_year_and_number(texts.tolist(), unit)
        if times is not None:
            return times._replace(day=times.day[column.codes], minute=minute)
    is_compact = texts.str.fullmatch(r"\d{7,8}").all() or texts.str.fullmatch(r"\d{5,6}").all()
    if is_compact:
        try:
            return Times(_parse_dates(column, order, is_compact=True)[column.codes], minute, True)
        except ValueError:
            if order or texts.str.len().max() == 8:
                raise
    if texts.str.fullmatch(_PERIOD_NUMBER).all():
        numbers = texts.str.replace(f"^{_PERIOD_NUMBER}$", r"\1", regex=True).astype(np.int64)
        return Times(numbers.to_numpy()[column.codes], minute, False)
    if all(months := [text.isalpha() and _find_month(text) for text in texts]):
        return Times(np.array(months, dtype=np.int64)[column.codes], minute, False)
    return Times(_parse_dates(column, order, is_compact=False)[column.codes], minute, True)


def parse_time_of_day(column: Column) -> IntArray:
    """Return each row's minutes since midnight, or 0 if it holds no time such as "14:05"."""
    return _parse_minutes(column.get_texts().str.lower())[column.codes]


def is_date(text: str) -> bool:
    """Return whether a heading is a date or a numbered week, as in a table of dates by column."""
    text = re.sub(TIME_SUFFIX, "", text.strip().lower())
    if re.fullmatch(r"(week|wk|w|kw)[ ._-]*\d+|(19|20)\d\d[/-]\d\d", text):
        return True
    return not all(np.isnan(_parse_day(text, order)) for order in ("dmy", "mdy"))


def format_day(day: int, dated: bool) -> str:
    """Return a day as an ISO 8601 date, or a period number as itself."""
    return str(np.datetime64(int(day), "D")) if dated else str(day)


def combine_year_and_number(years: IntArray, numbers: IntArray, unit: str) -> Times:
    """Return the first days of months or ISO weeks, or period numbers YYYYNN if any is invalid."""
    codes, keys = pd.factorize(100 * years + numbers)
    template = "{}-w{}" if unit == "week" else "{}-{}"
    days = np.array([_parse_day(template.format(*divmod(key, 100)), "ymd") for key in keys])
    dated = unit in ("week", "month") and not np.isnan(days).any()
    return Times((days if dated else keys).astype(np.int64)[codes], np.zeros_like(codes), dated)


def _parse_timestamps(column: Column) -> IntArray | None:
    """Return minutes since 1970 for datetime values, serial dates or Unix times, or else None."""
    if column.values.dtype.kind == "M":
        stamps = pd.DatetimeIndex(column.values).tz_localize(None).to_numpy()
        return np.asarray(stamps.astype("datetime64[m]").astype(np.int64))
    texts = column.get_texts()
    if match_texts(pa.array(texts), _ISO_TIMESTAMP).all():
        with suppress(pa.ArrowInvalid):  # The general parser names the invalid cell.
            stamps = pa.array(texts.str.slice(0, 16)).cast(pa.timestamp("s"))
            return np.asarray(stamps.cast(pa.int64()).to_numpy() // 60)
    if not texts.str.fullmatch(r"(\d{5}|\d{10}|\d{13})([.,]\d+)?").all():
        return None
    numbers = texts.str.replace(",", ".").astype(float).to_numpy()
    for (low, high), origin, minutes_per_unit in (
        (SERIAL_DATE_RANGE, SPREADSHEET_EPOCH, MINUTES_PER_DAY),
        ((1e9, 1.99e9), 0, 1 / 60),
        ((1e12, 1.99e12), 0, 1 / 60_000),
    ):
        if low <= numbers.min() and numbers.max() <= high:
            return np.asarray(((numbers - origin) * minutes_per_unit + 0.01).astype(np.int64))
    return None


def _parse_minutes(texts: pd.Series) -> IntArray:
    clocks = texts.str.replace(r"^.*?(\d{1,2}:\d\d)[:.\d ]*([ap]?).*$|^.*$", r"\1\2", regex=True)
    codes, distinct = pd.factorize(clocks)
    minutes = np.array([_parse_minute(clock) for clock in distinct.tolist()], dtype=np.int64)
    return np.asarray(minutes[codes])


def _parse_minute(clock: str) -> int:
    if not (parts := re.fullmatch(r"(\d+):(\d+)([ap]?)", clock)):
        return 0
    hour = int(parts[1]) % 12 + 12 * (parts[3] == "p") if parts[3] else int(parts[1])
    return 60 * hour + int(parts[2])


def _parse_year_and_number(texts: list[str], unit: str | None) -> Times | None:
    """Parse values such as "2025-03" or "202503": weeks if any exceeds 12, or else months."""
    matches = filter(None, (re.fullmatch(_YEAR_AND_NUMBER, text) for text in texts))
    pairs = [(int(m[1] or m[5]), int(m[2] or m[3] or m[4])) for m in matches]
    years, numbers = np.array(pairs).T
    if numbers.max() > 53:
        return None
    if numbers.max() > 12:
        # Thirteen four-week periods a year would otherwise look like weeks with long gaps.
        is_periods = numbers.max() == 13 and np.ptp(years) > 0 and unit != "week"
        return combine_year_and_number(years, numbers, "period" if is_periods else "week")
    times = combine_year_and_number(years, numbers, "week" if unit == "week" else "month")
    return times._replace(is_month_assumed=unit is None and np.ptp(years) == 0)


def _parse_dates(column: Column, order: str | None, *, is_compact: bool) -> IntArray:
    """Return the days under the one field order that is valid for every value."""
    texts = column.values.tolist()
    has_slashes = any("/" in text or "-" in text for text in texts)
    orders = [order] if order else ["dmy", "mdy"] if has_slashes or is_compact else ["dmy"]
    if all(re.match(r"\d{4}\D", text) for text in texts):
        orders = ["ymd"]

    def parse_all(order: str) -> FloatArray:
        width = max(map(len, texts))
        fields = [_split_compact(text, order, width) for text in texts] if is_compact else texts
        return np.array([_parse_day(text, order) for text in fields])

    candidates = sorted(map(parse_all, orders), key=lambda days: np.isnan(days).sum())
    if (
        not order
        and orders != ["ymd"]
        and _is_more_plausible_order(year_first := parse_all("ymd"), candidates[0])
    ):
        candidates = [year_first]
    if np.isnan(candidates[0]).any():
        raise column.build_error(
            np.isnan(candidates[0]),
            "is not a date like the others. Write it as 2025-01-31, give `date_order`, "
            "or name another column with `date`.",
        )
    if not np.isnan(candidates[-1]).any() and (differs := candidates[0] != candidates[-1]).any():
        raise column.build_error(
            differs,
            'could have the day or the month first. Say which with `date_order="dmy"` or '
            '`date_order="mdy"`.',
        )
    return candidates[0].astype(np.int64)


def _is_more_plausible_order(days: FloatArray, other_days: FloatArray) -> bool:
    """Return whether one field order is clearly right, and another wrong, for the same texts."""
    valid, other_valid = days[~np.isnan(days)], other_days[~np.isnan(other_days)]
    if len(valid) < len(other_valid) or not len(valid):
        return False
    return bool(
        2 * len(other_valid) < len(valid) or SPAN_RATIO * np.ptp(valid) < np.ptp(other_valid)
    )


def _split_compact(text: str, order: str, width: int) -> str:
    """Insert separators into digits such as "31012025", whose leading zero may be lost."""
    text = text.zfill(8 if width > 6 else 6)
    first = len(text) - 4 if order == "ymd" else 2
    return f"{text[:first]}/{text[first : first + 2]}/{text[first + 2 :]}"


def _parse_day(text: str, order: str) -> float:
    try:
        day = _parse_date(re.sub(_PREFIX, "", text[:60]), order)
    except (ValueError, OverflowError):
        return np.nan
    return (day - EPOCH).days if 1900 <= day.year <= 2200 else np.nan


def _parse_date(text: str, order: str) -> date:
    if re.fullmatch(r"\d{8}", text):
        return date.fromisoformat(text)
    if week := re.fullmatch(r"(?:fy)?(\d{4})[ /-]*k?w(?:eek|k)? ?(\d\d?)", text):
        return date.fromisocalendar(int(week[1]), int(week[2]), 1)
    if week := re.fullmatch(r"k?w(?:eek|k)? ?(\d\d?)[ ,./-]+(\d{4})", text):
        return date.fromisocalendar(int(week[2]), int(week[1]), 1)
    if quarter := re.fullmatch(r"(\d{4})[ /-]*q([1-4])|q([1-4])[ /-]*(\d{4})", text):
        return date(int(quarter[1] or quarter[4]), 3 * int(quarter[2] or quarter[3]) - 2, 1)
    numbers = re.findall(r"\d+", text)
    is_year_first = bool(numbers) and (len(numbers[0]) == 4 or order == "ymd")
    if month_name := re.search(r"[^\W\d_]{3,}", text):
        year, *days = numbers if is_year_first else numbers[::-1]
        (day,) = days or ["1"]
        return date(_parse_year(year), _find_month(month_name[0]), int(day))
    if len(numbers) == 2 and 4 in map(len, numbers):
        year, month = sorted(numbers, key=len, reverse=True)
        return date(int(year), int(month), 1)
    fields = dict(zip("ymd" if is_year_first else order, numbers, strict=True))
    return date(_parse_year(fields["y"]), int(fields["m"]), int(fields["d"]))


def _find_month(name: str) -> int:
    """Return the number of a month's name in a Western European language, or 0."""
    return next((n for n, prefix in enumerate(_MONTH_PREFIXES, 1) if re.match(prefix, name)), 0)


def _parse_year(digits: str) -> int:
    year = int(digits)
    return year if len(digits) != 2 else year + (2000 if year < 70 else 1900)
