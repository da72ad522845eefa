"""The figures of a stock scenario's first run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pricing.simulation.plots import FigureSection, Plot, Series
from pricing.simulation.trace import TraceRecorder

MAX_PLOTS = 4


def plot_season(
    recorder: TraceRecorder, products: Sequence[str], resources: Sequence[str]
) -> list[FigureSection]:
    """Plot each policy's remaining stock and prices by round."""
    trace = recorder.get_plotted()

    def build_plots(names: Sequence[str], y_label: str, key: str, style: Any) -> list[Plot]:
        plots = []
        for index, name in enumerate(names[:MAX_PLOTS]):
            series = [
                Series(label, trace["round"][~np.isnan(path)], path[~np.isnan(path)], style)
                for label, path in zip(recorder.labels, trace[key][:, :, index].T, strict=True)
            ]
            plots.append(Plot(name, "round", y_label, series))
        return plots

    return [
        FigureSection(
            "Stock",
            "What is left after each round of the first run. Running out early gives away "
            "margin, and what remains at the end earns nothing. Regret is against the bound "
            "of the linear program, so a policy that sells too fast seems to lead at first.",
            build_plots(resources, "stock left", "stock", "line"),
        ),
        FigureSection(
            "Prices",
            "The prices of the first run. There are none while a product is off sale.",
            build_plots(
                products, "price", "prices", "dots" if len(trace["round"]) > 60 else "line"
            ),
        ),
    ]
