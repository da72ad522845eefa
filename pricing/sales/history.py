"""The validated sales history: a panel of series by period, and a table of the series."""

from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from pricing.numerics.segments import Segments
from pricing.sales.findings import ImportSummary
from pricing.sales.periods import Calendar
from solvers.arrays import BoolArray, FloatArray, IntArray


class Covariate(NamedTuple):
    """A numeric column, or the 0/1 indicator of one `category` of a text column.

    `is_promotion` marks a promotion column (promo, deal, feature or display), whose `values` are
    flags or depths that are zero outside a promotion.
    """

    column: str
    category: str | None
    values: FloatArray
    is_promotion: bool = False

    @property
    def name(self) -> str:
        """The heading, or "heading=category" for an indicator."""
        return self.column if self.category is None else f"{self.column}={self.category}"


class SeriesTable(NamedTuple):
    """One entry per series (a product in a store). Absent values are "", -1 or NaN.

    Attributes:
        product, store: Labels as the file spells them.
        product_code: Equal for the series of one product.
        group, zone, family, brand: The latest label in each column.
        group_code: Equal for the series that share a store and a group. Not consecutive.
        size: The latest pack size, in the unit of the file.
        current_price: The current regular price.
        price_is_given: Whether `current_price` comes from a current-price column.
        lowest_price, highest_price: The range of the prices charged.
        early_lowest, early_median, early_highest: Statistics of the first regular prices.
        currency_unit: The smallest price step: 1 for large whole prices, as in yen, or else 0.01.
        cost: The current unit cost, without tax.
        competitor_price: The latest competitor price.
        stock_left: The units in stock after the latest period that reports stock.
        in_unflagged_promotion: Whether the latest price is a temporary cut with no flag.
        always_promoted: Whether no regular price was ever observed.
        discontinued: Whether the series has stopped selling.
        hold_reason: Why validation forbids a price change, as a sentence that names the row.
    """

    product: list[str]
    store: list[str]
    product_code: IntArray
    group: list[str]
    group_code: IntArray
    zone: list[str]
    family: list[str]
    brand: list[str]
    size: FloatArray
    current_price: FloatArray
    price_is_given: BoolArray
    lowest_price: FloatArray
    highest_price: FloatArray
    early_lowest: FloatArray
    early_median: FloatArray
    early_highest: FloatArray
    currency_unit: FloatArray
    cost: FloatArray
    competitor_price: FloatArray
    stock_left: FloatArray
    in_unflagged_promotion: BoolArray
    always_promoted: BoolArray
    discontinued: BoolArray
    hold_reason: list[str]

    @property
    def names(self) -> list[str]:
        """The display name of each series, such as "Tea / Leeds"."""
        return list(map(format_series_name, self.product, self.store))


class SalesPanel(NamedTuple):
    """An unbalanced panel: one entry per observed period, sorted by series and then by period.

    Attributes:
        series: The series of each entry.
        period: Indices into the calendar.
        price: The mean price paid or, if nothing sold, the last known price. Never NaN.
        units: Units sold, net of returns and at least zero.
        sold_out: Whether stock ran out, so that `units` is a lower bound on demand.
        promo: Whether any promotion column is nonzero.
        cost: The unit cost reported for the period, or NaN.
        competitor_price: The competitor price reported for the period, or NaN.
        covariates: Each promotion column, followed by the requested covariates. Never NaN.
    """

    series: Segments
    period: IntArray
    price: FloatArray
    units: FloatArray
    sold_out: BoolArray
    promo: BoolArray
    cost: FloatArray
    competitor_price: FloatArray
    covariates: list[Covariate]


class SalesHistory(NamedTuple):
    """The result of `read_history`. Series are sorted by product and then by store."""

    catalogue: SeriesTable
    sales: SalesPanel
    calendar: Calendar
    import_summary: ImportSummary

    def select(self, series_mask: BoolArray) -> "SalesHistory":
        """Return the history of the series where `series_mask` is true."""
        series_ids = self.sales.series.segment_ids
        row_mask = series_mask[series_ids]
        series = Segments(
            (np.cumsum(series_mask) - 1)[series_ids[row_mask]], int(series_mask.sum())
        )
        covariates = [
            covariate._replace(values=covariate.values[row_mask])
            for covariate in self.sales.covariates
        ]
        return self._replace(
            catalogue=SeriesTable(*_mask_fields(self.catalogue, series_mask)),
            sales=SalesPanel._make([series, *_mask_fields(self.sales[1:-1], row_mask), covariates]),
        )


def format_series_name(product: str, store: str) -> str:
    """Return "product / store", or whichever label is present."""
    return f"{product} / {store}" if product and store else product or store or "product"


def _mask_fields(fields: Iterable[Any], mask: BoolArray) -> Iterator[Any]:
    for field in fields:
        yield list(compress(field, mask)) if isinstance(field, list) else field[mask]
