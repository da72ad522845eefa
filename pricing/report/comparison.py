"""A comparison of solvers as tables, JSON, CSV files and a page."""

import json
import math
from pathlib import Path
from typing import Any

import pandas as pd

from pricing.common.files import PathLike, write_files
from pricing.comparison.results import TIME_SHIFT, Comparison
from pricing.report.tables import Table, format_csv

FILES = ("solvers.html", "solvers.csv", "solves.csv", "ranking.csv", "profiles.csv")
HEADINGS = "size", "method", "back end", "ms", "value", "gap", "worst gap", "bound", "violation"
RANKING_TITLE = "Ranking"
RANKING_HEADINGS = "problem", "method", "back end", "problems", "success", "mean ms", "relative"
LEGEND = (
    "ms is the median time of a solve. Gaps are shortfalls from the proven optimum, and bound is "
    "how far above it the method's own bound lies. ≤ marks a gap to the lowest bound, where no "
    "method proved the optimum. highs leaves QPs to DAQP and SOCPs to Clarabel."
)
MAX_NOTES_PER_METHOD = 10


def format_legend(comparison: Comparison) -> str:
    """Return the explanation of the tables' columns."""
    legend = LEGEND
    if comparison.solves["instance"].any():
        legend += " Values are maxima, so those of a minimization are negated."
    return legend + (
        "" if comparison.exact else ' SCIP did not take part; it comes with the "exact" extra.'
    )


def build_tables(comparison: Comparison) -> dict[str, tuple[Table, list[str]]]:
    """Return a table and its notes for each class of problem, and then for the ranking."""
    summary, tables = comparison.summary, {}
    labels = [name for name in ("family", "instance") if set(summary[name]) - {"", "random"}]
    text_columns = (*range(len(labels)), len(labels) + 1, len(labels) + 2)
    for problem, rows in summary.groupby("problem", sort=False):
        solved = rows[rows["solved"] > 0].itertuples()
        cells = [[*(getattr(row, name) for name in labels), *_format_row(row)] for row in solved]
        tables[problem] = Table((*labels, *HEADINGS), cells, text_columns), _describe_failures(rows)
    cells = [
        [
            *row[:3],
            f"{row.problems:,}",
            f"{row.success_rate:.0%}",
            _format_milliseconds(row.shifted_geomean_seconds),
            f"{row.relative_time:,.2f}",
        ]
        for row in comparison.ranking.itertuples(index=False)
    ]
    note = (
        f"A success is a feasible point within {comparison.time_limit:g} s, whose value is within "
        f"1e-6 of the best found. The mean is geometric, shifted by {1000 * TIME_SHIFT:g} ms, and "
        "counts a failure as the time limit."
    )
    return tables | {RANKING_TITLE: (Table(RANKING_HEADINGS, cells, (0, 1, 2)), [note])}


def format_json(comparison: Comparison) -> str:
    """Return the summary, the ranking and the performance profiles as a JSON document."""
    content: dict[str, Any] = {"source": comparison.source, "exact": comparison.exact}
    frames = comparison.summary, comparison.ranking, comparison.profiles
    for name, frame in zip(("results", "ranking", "profiles"), frames, strict=True):
        content[name] = json.loads(frame.to_json(orient="records", double_precision=15))
    return json.dumps(content, indent=2)


def write_comparison(comparison: Comparison, output_directory: PathLike) -> Path:
    """Write the result of `compare_solvers` as an HTML page and four CSV files.

    Args:
        comparison: The results.
        output_directory: Created if it is missing. Files of the same names are replaced.

    Returns:
        The path of the page.
    """
    from pricing.report.comparison_page import render_comparison_page

    page = render_comparison_page(comparison, format_legend(comparison), build_tables(comparison))
    frames = comparison.summary, comparison.solves, comparison.ranking, comparison.profiles
    paths = [Path(output_directory, name) for name in FILES]
    write_files(dict(zip(paths, (page, *map(format_csv, frames)), strict=True)))
    return paths[0]


def _format_row(row: Any) -> list[str]:
    prefix = "" if row.proven else "≤"
    return [
        str(row.variables),
        row.method,
        row.backend + "*" * (row.solved < row.problems),
        _format_milliseconds(row.seconds),
        "" if math.isnan(row.value) else f"{row.value:.6g}",
        *("" if math.isnan(gap) else prefix + _format_gap(gap) for gap in (row.gap, row.worst_gap)),
        _format_gap(row.bound_gap) if row.proven else "",
        f"{row.violation:.0e}" if row.violation else "0",
    ]


def _format_milliseconds(seconds: float) -> str:
    """Format a duration with at least two significant digits."""
    return f"{1000 * seconds:,.{max(1 - math.floor(math.log10(1000 * seconds)), 0)}f}"


def _format_gap(gap: float) -> str:
    """Format a relative gap as a percentage, and one below the solvers' tolerance as 0."""
    if abs(gap) < 1e-6:
        return "0"
    return f"{100 * gap:.2g}%" if abs(gap) < 0.1 else f"{gap:,.0%}"


def _describe_failures(rows: pd.DataFrame) -> list[str]:
    notes = []
    for (method, backend), group in rows.groupby(["method", "backend"], sort=False):
        failed = group[group["error"] != ""]
        # Each instance can fail for its own reason. Generated sizes usually share one.
        causes = []
        for row in failed.drop_duplicates("instance").head(MAX_NOTES_PER_METHOD).itertuples():
            location = f"On {row.instance}" if row.instance else f"At size {row.variables}"
            causes.append(f"{location}: {row.error.rstrip('.')}.")
        if causes:
            counts = f"{group.solved.sum()} of {group.problems.sum()}"
            notes.append(" ".join([f"* {backend} ({method}) solved {counts}.", *causes]))
    return notes
