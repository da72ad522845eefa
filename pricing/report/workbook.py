"""A price sheet as an Excel workbook, with a summary tab."""

import io
from datetime import datetime
from typing import Any

import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name

from pricing.recommendation.reasons import FLAGGED
from pricing.report.totals import METRICS, compare_totals, list_levels

MAX_ROWS = 1_048_575  # Excel's limit, less the header row.
MAX_COLUMN_WIDTH = 70
CHANGE_FORMAT = "+0.0%;-0.0%;0%"
NUMBER_FORMATS = {
    "current_price": "0.00###",
    "price": "0.00###",
    "cost": "0.00##",
    "price_index": "0.000",
    "value": "0.0000",
    "change": CHANGE_FORMAT,
    **{f"{metric}_change": CHANGE_FORMAT for metric in METRICS},
}
SUMMARY_COLUMNS = [
    "series_count",
    "change_count",
    "flagged_count",
    *(f"{metric}_{suffix}" for metric in METRICS for suffix in ("before", "after", "change")),
    "price_index",
]


def format_workbook(sheet: pd.DataFrame, totals: pd.DataFrame | None) -> bytes:
    """Return a workbook with the tabs "Prices" and "Summary". Equal input gives equal bytes.

    Args:
        sheet: The price sheet, with its `attrs`. Its text is never written as a formula.
        totals: The result of `compute_totals`, or None for no summary.
    """
    if len(sheet) > MAX_ROWS:
        raise ValueError(f"Excel holds {MAX_ROWS:,} rows, not {len(sheet):,}. Write .parquet.")
    content = io.BytesIO()
    with Workbook(content, {"in_memory": True}) as workbook:
        workbook.set_properties({"created": datetime(2000, 1, 1)})
        _write_prices(workbook, sheet)
        if totals is not None:
            _write_summary(workbook, sheet, totals)
    return content.getvalue()


def _write_prices(workbook: Any, sheet: pd.DataFrame) -> None:
    worksheet = workbook.add_worksheet("Prices")
    _write_table(workbook, worksheet, sheet, 0)
    for index, (name, column) in enumerate(sheet.items()):
        text_width = column.str.len().max() if pd.api.types.is_string_dtype(column) else 0
        worksheet.set_column(index, index, max(len(name), min(text_width, MAX_COLUMN_WIDTH)) + 3)
    last_column = len(sheet.columns) - 1
    worksheet.freeze_panes(1, 1)
    worksheet.autofilter(0, 0, len(sheet), last_column)
    if "status" not in sheet:
        return
    highlight = {
        "type": "formula",
        "criteria": f'=${xl_col_to_name(sheet.columns.get_loc("status"))}2="{FLAGGED}"',
        "format": workbook.add_format({"bg_color": "#FDE3C4"}),
    }
    worksheet.conditional_format(1, 0, len(sheet), last_column, highlight)


def _write_summary(workbook: Any, sheet: pd.DataFrame, totals: pd.DataFrame) -> None:
    def build_totals_table(level: str | None) -> pd.DataFrame:
        return compare_totals(totals, level)[SUMMARY_COLUMNS].reset_index(names=level or "total")

    tables = [
        build_totals_table(None),
        pd.DataFrame(sheet.attrs["targets"]).rename(columns={"description": "target"}),
        pd.DataFrame(sheet.attrs["rule_costs"]).rename(columns={"description": "rule"}),
        *map(build_totals_table, list_levels(totals)),
    ]
    worksheet = workbook.add_worksheet("Summary")
    worksheet.set_column(0, 0, 45)
    worksheet.set_column(1, len(SUMMARY_COLUMNS), 16)
    first_row = 0
    for table in tables:
        if len(table):
            _write_table(workbook, worksheet, table, first_row)
            first_row += len(table) + 2


def _write_table(workbook: Any, worksheet: Any, table: pd.DataFrame, first_row: int) -> None:
    worksheet.write_row(first_row, 0, table.columns, workbook.add_format({"bold": True}))
    for index, (name, column) in enumerate(table.items()):
        write, style = {
            "f": (worksheet.write_number, {"num_format": NUMBER_FORMATS.get(name, "#,##0.00")}),
            "i": (worksheet.write_number, {"num_format": "#,##0"}),
            "b": (worksheet.write_boolean, {}),
        }.get(column.dtype.kind, (worksheet.write_string, {"text_wrap": True}))
        cell_format = workbook.add_format({"valign": "top", **style})
        for row, value in enumerate(column.tolist(), first_row + 1):
            if value == value and value != "":
                write(row, index, value, cell_format)
