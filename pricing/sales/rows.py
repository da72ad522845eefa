"""The parsed rows of a sales file, sorted by series and time."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from pricing.numerics.segments import Segments
from pricing.sales.history import Covariate, format_series_name
from pricing.tables.cells import Labels
from pricing.tables.dates import MINUTES_PER_DAY
from solvers.arrays import BoolArray, FloatArray, IntArray


class RowFormat(NamedTuple):
    """What the columns of a file say about all its rows.

    Attributes:
        has_times: Whether there is a date column. If not, `day` counts each series' rows.
        dated: Whether `day` is a date, as opposed to a period number.
        period_unit: The unit of period numbers, if known.
        has_invoices: Whether there is an invoice column.
        is_price_derived: Whether the price is the revenue divided by the units.
        is_stock_closing: Whether the stock's heading says that it is the stock after sales.
    """

    has_times: bool
    dated: bool
    period_unit: str | None
    has_invoices: bool
    is_price_derived: bool
    is_stock_closing: bool


class SalesRows(NamedTuple):
    """One entry per usable row.

    Attributes:
        series: The series of each row. Valid only after `sort`.
        table_indices: Each row's index in the raw table.
        row_numbers: Each row's number in messages.
        day, minute: The time, as in `Times`.
        labels: "product" and "store" always, and any of "group", "zone", "family" and "brand".
        values: "price" (NaN if not positive) and "units" always, and any of "revenue", "cost",
            "stock", "sold_out", "current_price", "size" and "competitor".
        covariates: The promotion columns, followed by the requested covariates.
    """

    format: RowFormat
    series: Segments
    table_indices: IntArray
    row_numbers: IntArray
    day: IntArray
    minute: IntArray
    labels: dict[str, Labels]
    values: dict[str, FloatArray]
    covariates: list[Covariate]

    @property
    def price(self) -> FloatArray:
        """The unit price of each row, or NaN."""
        return self.values["price"]

    @property
    def units(self) -> FloatArray:
        """The units of each row, negative for a return."""
        return self.values["units"]

    @property
    def has_receipts(self) -> bool:
        """Whether invoice numbers or times of day show that the rows are lines, not totals."""
        return self.format.has_invoices or bool(np.ptp(self.minute) > 60)

    def sort(self) -> Self:
        """Return the rows stably sorted by product, store, day and minute."""
        product, store = self.labels["product"], self.labels["store"]
        keys = product.codes * len(store.labels) + store.codes
        # A stable sort of 16-bit keys is a radix sort.
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        rows = self._take_rows(order, keys)
        time, series_ids = rows.day * MINUTES_PER_DAY + rows.minute, rows.series.segment_ids
        if ((time[1:] < time[:-1]) & (series_ids[1:] == series_ids[:-1])).any():
            time -= time.min()
            return rows._take_rows(
                np.argsort(series_ids * (time.max() + 1) + time, kind="stable"), series_ids
            )
        return rows

    def select(self, row_mask: BoolArray) -> Self:
        """Return the rows of `row_mask`. A series that has none left is removed."""
        return (
            self
            if row_mask.all()
            else self._take_rows(np.flatnonzero(row_mask), self.series.segment_ids)
        )

    def replace_values(self, role: str, values: FloatArray) -> Self:
        """Return the rows with new values for one role."""
        return self._replace(values=self.values | {role: values})

    def find_promotions(self) -> BoolArray:
        """Return the mask of rows in which any promotion column is nonzero."""
        mask = np.zeros(len(self.day), dtype=bool)
        for covariate in self.covariates:
            if covariate.is_promotion:
                mask |= covariate.values > 0
        return mask

    def find_sold_out(self, *, is_stock_closing: bool) -> BoolArray:
        """Return the mask of rows that are flagged as sold out, or that leave no stock."""
        mask = self.values.get("sold_out", np.zeros(len(self.day))) > 0
        if (stock := self.values.get("stock")) is not None:
            mask |= stock <= (0 if is_stock_closing else np.maximum(self.units, 0))
        return mask

    def find_repeats(self) -> BoolArray:
        """Return the mask of rows with the series and day of the previous row."""
        day, series_ids = self.day, self.series.segment_ids
        return np.append(False, (day[1:] == day[:-1]) & (series_ids[1:] == series_ids[:-1]))

    def find_latest_rows(self, row_mask: BoolArray, day_count: int = 1) -> IntArray:
        """Return the rows of `row_mask` in the last `day_count` days that their series has one."""
        day = self.day if row_mask.all() else np.where(row_mask, self.day, self.day.min())
        first_days = self.series.max(day).astype(np.int64) - day_count + 1
        return np.flatnonzero(row_mask & (day >= first_days[self.series.segment_ids]))

    def format_series(self, row_index: int) -> str:
        """Return the display name of a row's series."""
        product, store = self.labels["product"], self.labels["store"]
        return format_series_name(
            product.labels[product.codes[row_index]], store.labels[store.codes[row_index]]
        )

    def _take_rows(self, indices: IntArray, series_keys: IntArray) -> Self:
        return self._replace(
            series=Segments.from_sorted_keys(series_keys[indices]),
            table_indices=self.table_indices[indices],
            row_numbers=self.row_numbers[indices],
            day=self.day[indices],
            minute=self.minute[indices],
            labels={role: x._replace(codes=x.codes[indices]) for role, x in self.labels.items()},
            values={role: values[indices] for role, values in self.values.items()},
            covariates=[x._replace(values=x.values[indices]) for x in self.covariates],
        )


def group_rows(*keys: IntArray | FloatArray) -> Segments:
    """Return a segment for each distinct combination of `keys`, in order of first occurrence."""
    segments = Segments(np.zeros(len(keys[0]), dtype=np.int64), 1)
    for key in keys:
        key_codes, values = pd.factorize(key, use_na_sentinel=False)
        if segments.size == 1:
            segments = Segments(key_codes, len(values))
            continue
        codes, combinations = pd.factorize(segments.segment_ids * len(values) + key_codes)
        segments = Segments(codes, len(combinations))
    return segments
