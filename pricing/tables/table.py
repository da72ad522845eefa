"""The unparsed table that every reader returns, and its dictionary-encoded columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from solvers.arrays import BoolArray, IntArray

MAX_FILE_BYTES = 2_000_000_000
MAX_ROWS = 50_000_000
MAX_TITLE_ROWS = 50
MAX_LISTED_ROWS = 5
FILE_STRIDE = 2**32
"""In a table of several files, row r of file f has the number f * FILE_STRIDE + r."""

HeaderTest = Callable[[Sequence[str]], bool]


class AmbiguousTableError(ValueError):
    """An error whose remedy, such as a parameter, a caller may need to replace with its own."""

    def __init__(self, cause: object, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause


class Column(NamedTuple):
    """A dictionary-encoded column, so that each distinct value is parsed once.

    Attributes:
        values: The distinct values.
        codes: Each row's index into `values`.
        source, row_numbers, file_names: As in `RawTable`.
    """

    source: str
    heading: str
    values: pd.Series
    codes: IntArray
    row_numbers: IntArray
    file_names: tuple[str, ...] = ()

    @property
    def is_text(self) -> bool:
        """Whether the values may be text, as opposed to all numbers, booleans or timestamps."""
        return self.values.dtype.kind not in "biufM"

    def get_texts(self) -> pd.Series:
        """Return the distinct values as trimmed text, with "" for an empty cell."""
        return pd.Series(self._get_arrow_texts(), dtype="str")

    def match_rows(self, pattern: str) -> BoolArray:
        """Return the mask of rows whose whole text matches `pattern`, ignoring case.

        In a column that is not text, only the empty pattern matches, and it finds empty cells.
        """
        if self.is_text:
            matches = match_texts(self._get_arrow_texts(), pattern)
        else:
            matches = pd.isna(self.values.array) & (pattern == "")
        return matches[self.codes] if matches.any() else np.zeros(len(self.codes), dtype=bool)

    def select(self, row_mask: BoolArray) -> "Column":
        """Return the rows of `row_mask`, without the values that only other rows hold."""
        if row_mask.all():
            return self
        return self._replace(row_numbers=self.row_numbers[row_mask]).replace_codes(
            self.codes[row_mask]
        )

    def replace_codes(self, codes: IntArray) -> "Column":
        """Return the column with new `codes`, without the values that no row holds any more."""
        is_used = np.bincount(codes, minlength=len(self.values)) > 0
        return self._replace(
            values=self.values[is_used].reset_index(drop=True),
            codes=(np.cumsum(is_used) - 1)[codes],
        )

    def build_error(self, value_mask: BoolArray, problem: str) -> ValueError:
        """Return an error that quotes the first cell whose distinct value is in `value_mask`."""
        index = np.argmax(np.asarray(value_mask)[self.codes])
        cell = self.get_texts().iloc[self.codes[index]][:60]
        file_index, row = divmod(int(self.row_numbers[index]), FILE_STRIDE)
        source = self.file_names[file_index] if self.file_names else self.source
        return ValueError(f'{source}, row {row}: {self.heading} "{cell}" {problem}')

    def _get_arrow_texts(self) -> pa.Array:
        values = self.values
        if not isinstance(values.dtype, pd.StringDtype):
            values = values.astype(object).map(format_cell, na_action="ignore").astype("str")
        texts = pa.array(values.array, pa.large_string()).fill_null("")
        return compute.utf8_trim(compute.utf8_trim_whitespace(texts), "\0")


class RawTable(NamedTuple):
    """A table whose cells are as the file stores them, loaded a column at a time.

    Attributes:
        source: The name of the table in messages.
        load_cells: Returns the cells of the column with a given index.
        row_numbers: The number that a spreadsheet would show for each row.
        separator: The delimiter of a text file, or "".
        title_rows: The rows above the headings.
        file_names: The files of a concatenated table (see `FILE_STRIDE`), or empty.
        notes: Remarks of the reader, for the user.
    """

    source: str
    headings: list[str]
    load_cells: Callable[[int], pd.Series]
    row_numbers: IntArray
    separator: str = ""
    title_rows: Sequence[Sequence[str]] = ()
    file_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def get_column(self, index: int, *, encode_numbers: bool = True) -> Column:
        """Load and encode a column. Raises ValueError if its cells hold lists or records.

        Without `encode_numbers`, stored numbers keep a value per row, as they need no parsing.
        """
        heading, cells = self.headings[index], self.load_cells(index)
        try:
            if encode_numbers or cells.dtype not in (np.float64, np.int64):
                codes, values = pd.factorize(cells, use_na_sentinel=False)
            else:
                codes, values = np.arange(len(cells)), cells.to_numpy()
        except (TypeError, pa.ArrowException):
            raise ValueError(
                f'{self.source}: "{heading}" must hold one value in each cell.'
            ) from None
        if isinstance(values, pd.CategoricalIndex):
            values = values.astype(object)
        return Column(
            self.source,
            heading,
            pd.Series(values, copy=False),
            codes,
            self.row_numbers,
            self.file_names,
        )

    def slice_rows(self, start: int, stop: int | None = None) -> "RawTable":
        """Return the rows with indices from `start` up to `stop`."""
        return self._replace(
            load_cells=lambda index: self.load_cells(index).iloc[start:stop],
            row_numbers=self.row_numbers[start:stop],
        )

    def read_rows(self, indices: Sequence[int]) -> list[list[str]]:
        """Return the rows with the given indices as trimmed text."""
        columns = (self.load_cells(index).take(indices) for index in range(len(self.headings)))
        return [
            ["" if pd.isna(cell) is True else format_cell(cell).strip() for cell in row]
            for row in zip(*columns, strict=True)
        ]


def find_header(
    source: str, candidates: Mapping[str, Sequence[Sequence[str]]], is_header: HeaderTest
) -> tuple[str, int]:
    """Return the key and row index of the header among `candidates` (separators or sheets).

    It is the first row that passes `is_header` or, failing that, the one with most text cells.
    """
    scores = {
        (key, index): (True, -index)
        if is_header(row)
        else (False, sum(any(map(str.isalpha, cell)) for cell in row))
        for key, rows in candidates.items()
        for index, row in enumerate(rows)
        if any(row)
    }
    if not scores:
        raise ValueError(f"{source} is empty.")
    return max(scores, key=scores.__getitem__)


def check_row_count(source: object, row_count: int) -> None:
    """Raise ValueError if a table has more than MAX_ROWS rows."""
    if row_count > MAX_ROWS:
        raise ValueError(f"{source} has {row_count:,} rows; the limit is {MAX_ROWS:,}. Split it.")


def check_unpacked_size(source: object, byte_count: int) -> None:
    """Raise ValueError if an archive unpacks to more than MAX_FILE_BYTES."""
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(
            f"{source} unpacks to more than the limit of {MAX_FILE_BYTES / 1e6:,.0f} MB. Split it."
        )


def match_texts(texts: pa.Array, pattern: str) -> BoolArray:
    """Return which `texts` wholly match the RE2 `pattern`, ignoring case."""
    matches = compute.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True)
    return np.asarray(matches, dtype=bool)


def format_cell(value: object) -> str:
    """Return a cell as text. A workbook stores the product code 1042 as 1042.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def format_rows(row_numbers: Iterable[int], row_count: int, file_names: Sequence[str] = ()) -> str:
    """Return a list such as "rows 4, 9 and 20 more", given the first of `row_count` rows."""
    labels = []
    for number in list(row_numbers)[:MAX_LISTED_ROWS]:
        file_index, row = divmod(int(number), FILE_STRIDE)
        labels.append(f"{row} of {file_names[file_index]}" if file_names else str(row))
    remainder = f" and {row_count - len(labels):,} more" if row_count > len(labels) else ""
    return f"{'row' if row_count == 1 else 'rows'} {', '.join(labels)}{remainder}"
