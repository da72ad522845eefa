"""Reads one column of a file as a time series, in the order of its rows."""

import numpy as np

from pricing.common.files import PathLike
from pricing.tables.cells import TOTAL_PATTERN, parse_quantities
from pricing.tables.headers import find_matching_columns, get_column_index
from pricing.tables.numbers import parse_number_column
from pricing.tables.sources import open_table
from solvers.arrays import FloatArray


def read_series(path: PathLike, name: str) -> FloatArray:
    """Return the column `name`, skipping blank rows, repeated headings and totals.

    Raises:
        ValueError: The column is absent or has a gap, which would shift the later values.
    """
    table = open_table(path, lambda row: bool(find_matching_columns(name, row)))
    columns = [table.get_column(index) for index in range(len(table.headings))]
    column = columns[get_column_index(name, table.headings, table.source)]
    is_blank = np.all([other.match_rows("") for other in columns], axis=0)
    is_total = np.any([other.match_rows(TOTAL_PATTERN) for other in columns], axis=0)
    is_heading = (column.get_texts() == column.heading).to_numpy()[column.codes]
    row_mask = ~(is_blank | is_total | is_heading)
    # The rows below the last value belong to a footer or to longer columns.
    row_mask &= np.logical_or.accumulate((row_mask & ~column.match_rows(""))[::-1])[::-1]
    if not row_mask.any():
        raise ValueError(f'{path} has no values under "{column.heading}".')
    column = column.select(row_mask)
    values = parse_quantities(column, None, table.separator)
    if np.isnan(values).any():
        is_empty = parse_number_column(column).is_empty
        raise column.build_error(is_empty, "is missing. Fill it, or delete the row.")
    return values
