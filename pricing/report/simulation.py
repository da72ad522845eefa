"""A simulation's results as a table, JSON, CSV files and an HTML page."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from pricing.common.files import PathLike, write_files
from pricing.report.tables import Table, format_csv
from pricing.simulation.results import Results

REPORT_FILES = ("report.html", "summary.csv", "regret.csv", "runs.csv", "trace.csv")


def format_heading(results: Results) -> str:
    """Return a sentence that states the run count, round count and seed."""
    scenario = results.scenario
    runs = "One run" if scenario.runs == 1 else f"Means of {scenario.runs:,} runs"
    return (
        f"{runs} of {scenario.rounds:,} round{'s' * (scenario.rounds > 1)}, seed {scenario.seed}."
    )


def build_summary_table(results: Results) -> Table:
    """Return one formatted row per policy."""
    means = list(results.compute_means().values())

    def format_column(key: str, format_spec: str = "") -> list[str]:
        values = [row[key] for row in means]
        reference = [row["regret"] for row in means] if "regret" in key else values
        format_spec = format_spec or _select_amount_format(reference)
        return ["" if math.isnan(value) else f"{value:z{format_spec}}" for value in values]

    regret = format_column("regret")
    if results.scenario.runs > 1:
        regret = list(map("{} ± {}".format, regret, format_column("regret_se")))
    columns = {
        "policy": results.labels,
        results.scenario.REWARD_NAME: format_column("profit"),
        "regret": regret,
        "worst decile": format_column("worst_decile_regret"),
    } | {metric.heading: format_column(metric.key, metric.format) for metric in results.metrics}
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def format_json(results: Results) -> str:
    """Return the settings and each policy's means as JSON. Non-finite means are null."""
    scenario = results.scenario
    policies = {
        label: {key: value if math.isfinite(value) else None for key, value in means.items()}
        for label, means in results.compute_means().items()
    }
    settings = {key: getattr(scenario, key) for key in ("title", "rounds", "runs", "seed")}
    return json.dumps(settings | {"policies": policies}, indent=2)


def write_report(results: Results, directory: PathLike) -> Path:
    """Write a simulation's CSV files and HTML page, and return the page's path.

    Args:
        results: The return value of `simulate`.
        directory: The output directory, which is created if needed.

    Raises:
        OSError: A file cannot be written.
    """
    from pricing.report.simulation_page import render_simulation_page

    tables = (results.summary, results.curves, results.runs, results.trace)
    page = render_simulation_page(results, format_heading(results), build_summary_table(results))
    paths = [Path(directory, name) for name in REPORT_FILES]
    pairs = zip(paths[1:], tables, strict=True)
    files = {path: format_csv(table) for path, table in pairs if len(table)}
    write_files({paths[0]: page, **files})
    return paths[0]


def _select_amount_format(values: Sequence[float]) -> str:
    """Return a format with three significant digits for the smallest non-negligible value."""
    magnitudes = [abs(value) for value in values if value and math.isfinite(value)] or [1.0]
    smallest = max(min(magnitudes), max(magnitudes) / 1000)
    return f",.{min(max(2 - math.floor(math.log10(smallest)), 0), 8)}f"
