"""`python -m benchmarks.charts [SCENARIO]...` redraws the charts of docs/published-results.md.

It needs the `charts` extra.
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from pricing import simulate
from pricing.report.page import TEXT_COLOR, get_series_color
from pricing.report.simulation_page import build_regret_plots

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
SCENARIOS = (
    "contextual-arms",
    "sieving-rates",
    "inflation",
    "wrong-prior",
    "wrong-noise",
    "noiseless",
    "adversary",
    "ab-test",
    "bernoulli-arms",
    "greedier-thompson",
    "greedy-stops-learning",
    "besbes-zeevi-linear",
    "keskin-zeevi",
    "nambiar",
    "limited-stock",
)


def save_regret_chart(name: str) -> None:
    results = simulate(name)
    plot = build_regret_plots(results)[0]
    figure = Figure(figsize=(7.2, 2.8), layout="constrained")
    axes = figure.subplots()
    for index, series in enumerate(plot.series):
        color, line_style = (
            (TEXT_COLOR, "--") if series.style == "reference" else (get_series_color(index), "-")
        )
        axes.plot(series.x, series.y, line_style, color=color, label=series.name)
        if series.band is not None:
            axes.fill_between(series.x, *series.band, color=color, alpha=0.15, linewidth=0)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label, xmargin=0)
    axes.set_title(results.scenario.title, loc="left", fontsize=11)
    axes.locator_params(nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(IMAGE_DIRECTORY / f"{name}.png", dpi=100, pil_kwargs={"optimize": True})


if __name__ == "__main__":
    for scenario in sys.argv[1:] or SCENARIOS:
        save_regret_chart(scenario)
