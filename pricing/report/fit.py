"""A fit as text, as a table for the terminal, and as JSON."""

import json

import pandas as pd

from pricing.demand.curves import CURVES
from pricing.estimation.elasticity import estimate_ungrouped_diversion
from pricing.estimation.fitting import DemandFit
from pricing.estimation.terms import TermKind
from pricing.report.tables import Table, print_lines, print_table
from pricing.sales.findings import format_count
from pricing.sales.summary import format_import_summary

MAX_PRINTED_SERIES = 20
MIN_REPORTED_DIVERSION = 0.05


def format_fit_inputs(fit: DemandFit) -> list[str]:
    """Return lines on what was read, and on the terms and the curve that were chosen."""
    return [
        *format_import_summary(fit.history),
        *fit.model.specification.notes,
        f"Demand curve: {CURVES[fit.curve]}, {fit.curve_reason}.",
    ]


def format_fit_results(fit: DemandFit, table: pd.DataFrame) -> list[str]:
    """Return lines on the evidence, substitution, price tests and the backtest."""
    verdicts = table["evidence"].str.partition(":")[0].value_counts()
    lines = [f"Evidence: {', '.join(f'{count:,} {name}' for name, count in verdicts.items())}."]
    if "nesting" in table:
        nesting = table["nesting"].mean()
        lines.append(f"Substitution: about {nesting:.0%} of lost sales stay within the group.")
    if (diversion := estimate_ungrouped_diversion(fit.model)) > MIN_REPORTED_DIVERSION:
        lines.append(
            f"Products without a group seem to take {diversion:.0%} of their extra sales from each "
            "other, which forecasts allow for. A `group` column would show which do."
        )
    if since := table.attrs["tests_since"]:
        lines.append(
            f"Randomised price tests since about {since} carry "
            f"{table['test_weight'].median():.0%} of a typical estimate."
        )
    else:
        lines.append(
            f"No price tests were found for `seed={fit.options.seed}`, so the intervals allow for "
            "past prices having followed demand. The tests that recommend runs narrow them."
        )
    if (backtest := fit.backtest) is None:
        return [*lines, "There are too few periods for a backtest."]
    return [
        *lines,
        f"Backtest on the last fifth of the history ({format_count(backtest.periods, 'period')} of "
        f"{format_count(backtest.series, 'series')}): forecasts miss by {backtest.error:.1%} of "
        f"units, against {backtest.error_without_price:.1%} with no price effect. The 95% "
        f"intervals hold {backtest.coverage:.1%} of the sales.",
    ]


def format_series_columns(fit: DemandFit, table: pd.DataFrame) -> dict[str, list[str]]:
    """Return the cells of the numeric columns that apply to `fit`, by heading."""
    intervals = zip(table["elasticity_low"], table["elasticity_high"], strict=True)
    columns = {
        "Periods": [f"{count:,}" for count in table["rows"]],
        "Elasticity": [f"{value:.2f}" for value in table["elasticity"]],
        "95% interval": [f"{low:.2f} to {high:.2f}" for low, high in intervals],
    }
    if fit.model.specification.find_columns(TermKind.PROMO_SLOPE):
        columns["On promotion"] = [f"{value:.2f}" for value in table["promo_elasticity"]]
    if fit.model.specification.first_stage:
        columns["From tests"] = [f"{value:.0%}" for value in table["test_weight"]]
    return columns


def print_fit(fit: DemandFit, table: pd.DataFrame) -> None:
    """Print the inputs, the first series of `table`, and the results."""
    print_lines(format_fit_inputs(fit))
    head = table.head(MAX_PRINTED_SERIES)
    columns = {
        "Series": fit.history.catalogue.names[: len(head)],
        **format_series_columns(fit, head),
        "Evidence": head["evidence"].tolist(),
    }
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    print_table(Table(list(columns), rows, (0, len(columns) - 1)))
    if len(table) > len(head):
        print(f"{len(table) - len(head):,} more series: --out and --json give them all.")
    print_lines(format_fit_results(fit, table))


def format_fit_json(table: pd.DataFrame) -> str:
    """Return `table` and its `attrs` as one JSON object."""
    return json.dumps({**table.attrs, "series": json.loads(table.to_json(orient="records"))})
