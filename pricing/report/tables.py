"""Tables for the terminal and for spreadsheets, with users' text escaped."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pricing.common.text import escape_control_characters, format_parameters

if TYPE_CHECKING:
    import pandas as pd


class Table(NamedTuple):
    """Formatted cells. Columns hold numbers, and align right, unless listed in `text_columns`."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Sequence[int] = (0,)


def print_table(table: Table) -> None:
    """Print a table on standard output."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable

    grid = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(table.headings):
        is_text = index in table.text_columns
        grid.add_column(
            escape_control_characters(heading),
            justify="left" if is_text else "right",
            overflow="fold",
        )
    for row in table.rows:
        grid.add_row(*map(_format_text, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(grid)


def print_lines(lines: Iterable[str]) -> None:
    """Print messages on standard output."""
    for line in lines:
        print(_format_text(line))


def _format_text(text: str) -> str:
    return escape_control_characters(format_parameters(text))


def format_csv(frame: pd.DataFrame) -> bytes:
    """Return CSV that Excel decodes correctly, with all text escaped against formula injection."""
    formula_start = r"^(\s*[=+\-@]|[\t\r])"
    headings = frame.columns.astype("string").str.replace(formula_start, r"'\1", regex=True)
    guarded = {
        name: column.astype("string").str.replace(formula_start, r"'\1", regex=True)
        for name, column in frame.select_dtypes(exclude=["number", "bool", "datetime"]).items()
    }
    text: str = frame.assign(**guarded).to_csv(
        index=False, header=list(headings), lineterminator="\n"
    )
    return text.encode("utf-8-sig" if not text.isascii() else "ascii")


def format_json(frame: pd.DataFrame, rows_key: str) -> str:
    """Return a JSON object with the frame's `attrs`, and its rows as records under `rows_key`."""
    return json.dumps({**frame.attrs, rows_key: json.loads(frame.to_json(orient="records"))})
