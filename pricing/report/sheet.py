"""A price sheet as a file, and its summary for the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from pricing.recommendation.reasons import FLAGGED, STATUSES
from pricing.report.tables import Table, format_csv, print_lines, print_table
from pricing.rules.base import format_money
from pricing.sales.findings import format_count
from pricing.sales.history import format_series_name

MAX_PRINTED_ROWS, MAX_PRINTED_RULE_COSTS = 12, 3
SHEET_SUFFIXES = (".csv", ".xlsx", ".parquet")


def check_sheet_path(path: Path) -> None:
    """Raise ValueError unless `format_sheet` can write the format that `path` names."""
    if path.suffix.lower() not in SHEET_SUFFIXES:
        raise ValueError(
            f"A sheet is CSV, Excel or Parquet, so {path} must end in .csv, .xlsx or .parquet."
        )


def format_sheet(sheet: pd.DataFrame, path: Path, totals: pd.DataFrame | None = None) -> bytes:
    """Return the file's content, in the format of its suffix. Only a workbook shows `totals`."""
    if path.suffix.lower() == ".xlsx":
        from pricing.report.workbook import format_workbook

        return format_workbook(sheet, totals)
    return bytes(sheet.to_parquet()) if path.suffix.lower() == ".parquet" else format_csv(sheet)


def print_sheet(sheet: pd.DataFrame, input_summary: Sequence[str]) -> None:
    """Print what was read, the first rows, the totals, the targets and the costliest rules."""
    print_lines(input_summary)
    rows = [
        [
            format_series_name(row.product, row.store),
            format_money(row.current_price),
            format_money(row.price),
            f"{row.expected_gain:,.2f}",
            row.reason,
        ]
        for row in sheet.head(MAX_PRINTED_ROWS).itertuples()
    ]
    print_table(Table(["Series", "Now", "New", "Gain", "Reason"], rows, (0, 4)))
    print_lines(format_sheet_summary(sheet, shown_count=MAX_PRINTED_ROWS))
    print_lines(note for note in sheet.attrs["notes"] if note not in input_summary)
    for target in sheet.attrs["targets"]:
        verdict = "Met" if target["is_met"] else "Not met"
        print_lines([f"{verdict}, at {target['value']:.4f}: {target['description']}."])
    for rule in sheet.attrs["rule_costs"][:MAX_PRINTED_RULE_COSTS]:
        print_lines([f"Cost of {rule['description']}: {rule['cost']:,.2f}."])


def format_sheet_summary(sheet: pd.DataFrame, shown_count: int | None = None) -> Iterator[str]:
    """Yield sentences on the statuses, any assumed costs and the expected gain."""
    counts = sheet["status"].value_counts()
    parts = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if status in counts)
    is_truncated = shown_count is not None and len(sheet) > shown_count
    suffix = f" The first {shown_count} are shown." if is_truncated else ""
    yield f"{format_count(len(sheet), 'price')}: {parts}.{suffix}"
    if FLAGGED in counts:
        yield 'Read the rows whose status is "flagged" before you use the sheet.'
    if assumed_count := int((sheet["cost_source"] == "assumed").sum()):
        yield f"The cost of {format_count(assumed_count, 'series')} is assumed from `margin`."
    objective = sheet.attrs["objective"]
    total, gain = sheet[f"expected_{objective}"].sum(), sheet["expected_gain"].sum()
    yield (
        f"Expected {objective} in the coming {sheet.attrs['period']}: {total:,.2f}, "
        f"against {total - gain:,.2f} at current prices."
    )
    if len(losses := sheet["expected_gain"][sheet["expected_gain"] <= -0.005]):
        yield (
            f"That is after giving up {-losses.sum():,.2f} on "
            f"{format_count(len(losses), 'price')}, to test them or to meet rules."
        )
