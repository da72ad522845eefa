"""The figures of a product scenario's first run."""

from collections.abc import Mapping

import numpy as np

from pricing.demand.online import OnlineDemandModel
from pricing.demand.summary import predict_units
from pricing.simulation.environments.product.demand import TrueDemand
from pricing.simulation.plots import FigureSection, Plot, Series
from pricing.simulation.trace import TraceRecorder
from solvers.arrays import FloatArray


def build_price_figure(recorder: TraceRecorder, product_count: int) -> FigureSection:
    """Return a plot of each policy's prices beside the oracle's."""
    trace = recorder.get_plotted()
    oracle = Series("best price", trace["round"], trace["best_price"], "reference")
    plots = [
        Plot(label, "round", "price", [oracle, Series(label, trace["round"], prices, "dots")])
        for label, prices in zip(recorder.labels, trace["price"].T, strict=True)
    ]
    subject = " for the first product" if product_count > 1 else ""
    caption = (
        f"What each policy charged{subject} in the first run{recorder.describe_sampling()}, "
        "beside the price that knowing demand would give."
    )
    return FigureSection("Prices", caption, plots)


def build_demand_figure(
    demand: TrueDemand,
    models: Mapping[str, OnlineDemandModel],
    prices: FloatArray,
    covariates: FloatArray,
) -> FigureSection:
    """Return a plot of the true `demand` and of each policy's fit, at one row of `covariates`."""
    true_units = np.maximum([demand.predict_units(price) for price in prices], 0)
    series = [Series("true demand", prices, true_units, "reference")]
    for label, model in models.items():
        predicted = predict_units(model, prices, covariates, 0.95)
        units, low, high = np.minimum(predicted, 2 * true_units.max() or np.inf)
        series.append(Series(label, prices, units, band=(low, high)))
    caption = (
        "Each policy's estimate at the end of that run, with 95% bands"
        f"{', at average covariates' if len(covariates) else ''}. A band is narrow only near the "
        "prices that were tried."
    )
    return FigureSection("Learned demand", caption, [Plot("", "price", "expected units", series)])
