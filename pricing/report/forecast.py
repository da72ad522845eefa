"""A forecast in brief, for the terminal."""

import numpy as np
import pandas as pd

from pricing.report.tables import Table, print_lines, print_table
from pricing.rules.base import format_money
from pricing.sales.findings import format_count
from pricing.sales.history import SalesHistory, format_series_name

MAX_PRINTED_SERIES = 12


def print_forecast(table: pd.DataFrame, history: SalesHistory) -> None:
    """Print the leading rows, the totals and the notes. Violations and changes come first."""
    promo_price = table.get("promo_price", np.nan)
    ranked = table.assign(
        promo_price=promo_price,
        has_violation=table["violations"] != "",
        is_changed=(table["price"] != history.catalogue.current_price) | (promo_price > 0),
    ).sort_values(["has_violation", "is_changed", "expected_revenue"], ascending=False)
    rows = [
        [
            format_series_name(row.product, row.store),
            format_money(row.price)
            + (f" (promo {format_money(row.promo_price)})" if row.promo_price > 0 else ""),
            _format_amount(row.expected_units, 1),
            f"{_format_amount(row.units_low, 0)} to {_format_amount(row.units_high, 0)}",
            _format_amount(row.expected_revenue, 2),
            _format_amount(row.expected_profit, 2),
            row.violations,
        ]
        for row in ranked.head(MAX_PRINTED_SERIES).itertuples()
    ]
    headings = ["Series", "Price", "Units", "95% interval", "Revenue", "Profit", "Violations"]
    print_table(Table(headings, rows, (0, 6)))
    lines = [f"{len(rows)} of {len(table):,} series are shown."] * (len(rows) < len(table))
    unit = history.calendar.unit
    for metric, total in table.attrs["totals"].items():
        if total is not None:
            current = table.attrs["totals_at_current_prices"][metric]
            comparison = f", against {current:,.2f} at current prices" * (current != total)
            lines.append(f"Expected {metric} in the coming {unit}: {total:,.2f}{comparison}.")
    if violation_count := int(ranked["has_violation"].sum()):
        lines.append(f"Rules are broken by {format_count(violation_count, 'price')}.")
    notes = [note for note in table.attrs["notes"] if note not in history.import_summary.notes]
    print_lines([*lines, *notes])


def _format_amount(value: float, decimals: int) -> str:
    return "unknown" if pd.isna(value) else f"{value:,.{decimals}f}"
