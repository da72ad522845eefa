"""Reads a price list, such as an edited price sheet, onto the series of a history."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pricing.estimation.series_lookup import (
    find_column,
    find_data_rows,
    gather_series_values,
    list_headings,
    match_rows_to_series,
    parse_amounts,
)
from pricing.sales.history import SalesHistory
from pricing.sales.options import ReadOptions
from pricing.tables.headers import find_matching_columns
from pricing.tables.sources import RawTable, Source, open_table
from solvers.arrays import BoolArray, FloatArray, IntArray


class PriceList(NamedTuple):
    """The "price" and "current_price" of each series, or NaN where the list gives none."""

    price: FloatArray
    current_price: FloatArray

    def select(self, indices: IntArray) -> "PriceList":
        """Return the prices of the series at `indices`."""
        return PriceList(self.price[indices], self.current_price[indices])


def read_price_list(source: Source, history: SalesHistory, read_options: ReadOptions) -> PriceList:
    """Return the prices of a table with the columns "product", "price" and optionally "store".

    A row with no store applies to all the stores of its product, or of its "zone".

    Raises:
        ValueError: A column is missing, a price is invalid, or a row names no known series.
    """
    price_headings = ["new price", *list_headings(history, "price")]

    def is_header(row: Sequence[str]) -> bool:
        return any(find_matching_columns(heading, row) for heading in price_headings)

    table = open_table(source, is_header, read_options.encoding)
    if not is_header(table.headings):
        raise ValueError(
            f'{table.source} needs a "price" column. Its columns are: '
            f"{', '.join(filter(None, table.headings[:30])) or 'none'}."
        )
    is_data = _find_product_rows(table, history, price_headings)
    rows = match_rows_to_series(table, is_data, history)

    def read_amounts(headings: Sequence[str]) -> FloatArray:
        if (column := find_column(table, headings)) is None:
            return np.full(len(rows), np.nan)
        amounts = parse_amounts(column.select(is_data), read_options.decimal, table.separator)
        return gather_series_values(amounts, rows)

    prices = read_amounts(price_headings)
    if np.isnan(prices).all():
        raise ValueError(f"{table.source} has no prices under its headings.")
    return PriceList(prices, read_amounts(["current_price"]))


def _find_product_rows(
    table: RawTable, history: SalesHistory, price_headings: Sequence[str]
) -> BoolArray:
    """Return the data rows, after checking that no price would apply to every product."""
    is_data = find_data_rows(table, history)
    if len(set(history.catalogue.product)) == 1:
        return is_data
    products = find_column(table, list_headings(history, "product"))
    prices = find_column(table, price_headings)
    if products is None or prices is None:
        raise ValueError(f'{table.source} needs a "product" column that names each product.')
    is_unnamed = products.match_rows("")
    if (is_invalid := is_data & is_unnamed & ~prices.match_rows("")).any():
        raise ValueError(
            f"{table.source}, row {table.row_numbers[is_invalid][0]}: a price has no product. "
            "Name the product, or delete the row."
        )
    return is_data & ~is_unnamed
