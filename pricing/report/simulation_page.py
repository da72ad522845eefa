"""The HTML page of a simulation."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pricing.report.page import (
    TEXT_COLOR,
    Chart,
    Section,
    build_chart,
    escape_label,
    get_series_color,
    render_page,
)
from pricing.report.tables import Table
from pricing.simulation.plots import Plot, Series
from pricing.simulation.results import Results

# A second regret plot omits the policies whose regret exceeds this multiple of the lowest.
_MAX_REGRET_RATIO = 8.0


def render_simulation_page(results: Results, heading: str, table: Table) -> str:
    """Return the HTML of the summary `table`, the regret plots and the first run's figures."""
    scenario, labels = results.scenario, results.labels
    definitions = (
        f"Regret is the expected {scenario.REWARD_NAME} lost against always choosing best, with "
        "its standard error. The worst decile is the mean regret of the worst tenth of the runs."
    )
    sections = [
        Section("Results", f"{heading} {definitions}", table),
        Section(
            "Regret",
            "The cumulative regret of each policy, with bands of two standard errors. A curve that "
            "flattens is still learning; a straight one has stopped.",
            charts=[_draw_plot(plot, labels) for plot in build_regret_plots(results)],
        ),
    ]
    for title, caption, plots in results.figures:
        sections.append(
            Section(title, caption, charts=[_draw_plot(plot, labels) for plot in plots])
        )
    return render_page(scenario.title or "Simulation", scenario.description, sections)


def build_regret_plots(results: Results) -> list[Plot]:
    """Return the cumulative regret of all policies, and of the best ones if the scales differ."""
    rounds, final = results.checkpoints, results.regret[:, -1]
    curves = [
        Series(name, rounds, mean, band=(mean - 2 * error, mean + 2 * error))
        for name, mean, error in zip(results.labels, results.regret, results.regret_se, strict=True)
    ]
    lines = results.scenario.compute_reference_curves(rounds).items()
    references = [Series(name, rounds, values, "reference") for name, values in lines]
    plots = [Plot("", "round", "cumulative regret", curves + references)]
    best = [curves[index] for index in np.flatnonzero(final <= _MAX_REGRET_RATIO * final.min())]
    if 1 < len(best) < len(curves):
        plots.append(Plot("Lowest regret", "round", "cumulative regret", best + references))
    return plots


def _draw_plot(plot: Plot, policies: Sequence[str]) -> Chart:
    """Convert `plot` to a Plotly chart. Each of `policies` has the same color in every chart."""
    series_names = [series.name for series in plot.series if series.style != "reference"]
    names = list(
        dict.fromkeys(
            [*policies, *series_names] if set(series_names) & {*policies} else series_names
        )
    )
    traces: list[dict[str, Any]] = []
    for series in plot.series:
        is_dashed = series.style == "reference"
        traces += _build_traces(
            series, TEXT_COLOR if is_dashed else get_series_color(names.index(series.name))
        )
    title = {"text": escape_label(plot.title), "font": {"size": 14}, "x": 0, "xref": "paper"}
    return build_chart(traces, plot.x_label, plot.y_label, title=title, showlegend=True)


def _build_traces(series: Series, color: str) -> Iterator[dict[str, Any]]:
    x, name = _round_values(series.x), escape_label(series.name)
    shared = {"x": x, "legendgroup": name, "mode": "lines"}
    if series.band is not None:
        edge = shared | {"line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
        yield edge | {"y": _round_values(series.band[0])}
        yield edge | {
            "y": _round_values(series.band[1]),
            "fill": "tonexty",
            "fillcolor": f"{color}26",
        }
    trace = shared | {
        "y": _round_values(series.y),
        "name": name,
        "line": {"color": color, "width": 2},
    }
    if series.style == "dots":
        trace |= {"mode": "markers", "marker": {"color": color, "size": 4, "opacity": 0.8}}
    elif series.style == "reference" and _is_noisy(series.y):
        trace |= {"mode": "markers", "marker": {"color": color, "size": 3, "opacity": 0.35}}
    elif series.style == "reference":
        trace |= {"line": {"color": color, "width": 1.5, "dash": "dash"}}
    yield trace


def _is_noisy(values: ArrayLike) -> bool:
    """Return whether the total variation of `values` is too high for a legible line."""
    array = np.asarray(values, dtype=float)
    return len(array) > 120 and bool(np.abs(np.diff(array)).sum() > 25 * np.ptp(array))


def _round_values(values: ArrayLike) -> list[float]:
    return [float(f"{value:.7g}") for value in np.asarray(values, dtype=float).tolist()]
