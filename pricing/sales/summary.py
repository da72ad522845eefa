"""The import summary as text and as JSON, shared by every command and page."""

from typing import Any

from pricing.sales.findings import format_count
from pricing.sales.history import SalesHistory


def format_import_summary(history: SalesHistory) -> list[str]:
    """Return plain-text lines: the size of the file, the column mapping and every finding."""
    summary, calendar = history.import_summary, history.calendar
    span = format_count(len(calendar.starts), calendar.unit)
    if calendar.dated:
        span += f" from {calendar.format_period(0)} to {calendar.format_period(-1)}"
    columns = [f'{role.replace("_", " ")} = "{name}"' for role, name in summary.columns.items()]
    covariates = dict.fromkeys(c.column for c in history.sales.covariates if not c.is_promotion)
    columns += [f'covariate "{name}"' for name in covariates]
    return [
        f"{summary.source}: {format_count(summary.row_count, 'row')}, "
        f"{format_count(history.sales.series.size, 'series')}, "
        f"{'summed into ' if calendar.summed_by else ''}{span}.",
        f"Columns: {', '.join(columns)}.",
        *(finding.message for finding in summary.findings),
    ]


def build_import_attrs(history: SalesHistory) -> dict[str, Any]:
    """Return the JSON-serialisable entries that describe the import in `attrs` and `--json`."""
    summary = history.import_summary
    return {
        "period": history.calendar.unit,
        "columns": dict(summary.columns),
        "rows_read": summary.row_count,
        "skipped": dict(summary.skipped),
        "notes": list(summary.notes),
        "findings": [
            finding._asdict() | {"rows": list(finding.rows)} for finding in summary.findings
        ],
    }
