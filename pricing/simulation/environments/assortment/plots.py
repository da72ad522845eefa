"""The figures of an assortment scenario's first run."""

from collections.abc import Sequence

import numpy as np

from pricing.simulation.environments.assortment.environment import AssortmentMarket
from pricing.simulation.plots import FigureSection, Plot, Series
from pricing.simulation.trace import TraceRecorder, compute_projection_outline
from solvers.arrays import FloatArray

MAX_PLOTTED_POINTS, MAX_PLOTTED_PRODUCTS = 400, 3


def plot_price_paths(market: AssortmentMarket, recorder: TraceRecorder) -> FigureSection:
    """Plot each policy's prices by round, beside the optimal prices."""
    trace, all_names = recorder.get_plotted(), market.constraints.products.names
    names, rounds = all_names[:MAX_PLOTTED_PRODUCTS], trace["round"]
    optimal = [
        Series(f"best for {name}", rounds, trace["optimal"][:, index], "reference")
        for index, name in enumerate(names)
    ]
    plots = []
    for label, prices in zip(recorder.labels, trace["prices"].swapaxes(0, 1), strict=True):
        chosen = [Series(name, rounds, prices[:, i], "dots") for i, name in enumerate(names)]
        plots.append(Plot(label, "round", "price", chosen + optimal))
    subset = f" for the first {len(names)} products" if len(names) < len(all_names) else ""
    caption = (
        f"What each policy charged{subset} in the first run{recorder.describe_sampling()}, beside "
        "the prices that knowing demand would give."
    )
    return FigureSection("Prices", caption, plots)


def plot_polytope(market: AssortmentMarket, recorder: TraceRecorder) -> FigureSection:
    """Plot the prices of the first two products inside the projection of the polytope."""
    trace, polytope = recorder.get_plotted(), market.build_static_polytope()
    vertices = compute_projection_outline(polytope.get_solver(), polytope.upper[:2])
    outline = _project_prices("allowed", vertices)._replace(style="reference")
    optimal = _project_prices("best prices", trace["optimal"])
    x_name, y_name = market.constraints.products.names[:2]
    plots = [
        Plot(label, x_name, y_name, [outline, _project_prices(label, prices), optimal])
        for label, prices in zip(recorder.labels, trace["prices"].swapaxes(0, 1), strict=True)
    ]
    caption = "The same rounds' prices of the first two products, within what the rules allow."
    return FigureSection("The polytope", caption, plots)


def plot_estimated_slopes(
    slopes: FloatArray, labels: Sequence[str], estimates: Sequence[FloatArray]
) -> FigureSection:
    """Plot each policy's estimated price effects against the true `slopes`."""
    # With many products, only a band around the diagonal is plotted.
    bandwidth = MAX_PLOTTED_POINTS // len(slopes) // 2
    mask = np.abs(np.subtract(*np.indices(slopes.shape))) <= bandwidth
    extremes = [slopes.min(), slopes.max()]
    series = [
        Series(label, slopes[mask], estimate[mask], "dots")
        for label, estimate in zip(labels, estimates, strict=True)
    ]
    caption = (
        "The change in one product's units when one price rises by 1, as each policy estimated it "
        "at the end of that run. Effects that do not move the best prices need not be learned."
    )
    plot = Plot("", "true", "learned", [Series("exact", extremes, extremes, "reference"), *series])
    return FigureSection("Learned effects", caption, [plot])


def _project_prices(name: str, prices: FloatArray) -> Series:
    return Series(name, prices[:, 0], prices[:, 1], "dots")
