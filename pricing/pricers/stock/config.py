"""Validation of the arguments of `StockPricer`, and the season and models that they define."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pricing.common.labeled_inputs import UNNAMED, LabeledReader
from pricing.common.validation import (
    check_array,
    check_float,
    check_integer,
    check_positive,
    format_suggestion,
)
from pricing.demand.curves import get_curve_code
from pricing.demand.online import (
    SLOW_SEARCH_EXPOSURE,
    OnlineDemandModel,
    create_demand_model,
    stack_models,
)
from pricing.pricers.stock.planning import (
    CLOCK_DTYPE,
    PRODUCT_DTYPE,
    Season,
    count_available,
    sum_remaining_traffic,
)
from solvers.arrays import FloatArray
from solvers.simplex import create_packing_program

MAX_TABLEAU_ENTRIES = 500_000
MAX_ROUNDS = 10**15
DEFAULT_CURVE = "exponential"


def create_reader(noun: str, values: Any) -> LabeledReader:
    """Return a reader for the keys of `values`, or for one unnamed entry if it has none."""
    names = tuple(values.keys()) if hasattr(values, "keys") else ()
    if names and all(isinstance(name, str) for name in names):
        return LabeledReader(noun, names)
    if isinstance(values, Mapping):
        raise ValueError(f"Give at least one {noun}, and name each with text.")
    return LabeledReader(noun, UNNAMED)


def create_season(
    prices: Any,
    stock: Any,
    horizon: int,
    cost: Any = 0.0,
    uses: Any = None,
    markdown: bool = False,
    traffic: Any = (1.0,),
    start: Any = None,
) -> Season:
    """Return a season at its first round. The arguments are those of `StockPricer`."""
    products, resources = create_reader("product", prices), create_reader("resource", stock)
    if markdown not in (True, False):
        raise ValueError(f"markdown must be True or False, not {markdown!r}.")
    costs = products.read_amounts("cost", cost, 0.0)
    grids = [
        _read_price_grid(products.format_label("prices", index), grid, costs[index])
        for index, grid in enumerate(products.select_values("prices", prices))
    ]
    price_count, row_count = max(map(len, grids)), len(products) + len(resources)
    entry_count = row_count * len(products) * price_count
    check_integer("(products + resources) x products x prices", entry_count, 1, MAX_TABLEAU_ENTRIES)
    default_starts = [grid[0 if markdown else len(grid) // 2] for grid in grids]
    starts = products.read_amounts("start", start, default_starts)
    for index, (grid, price) in enumerate(zip(grids, starts, strict=True)):
        if price not in grid:
            label = products.format_label("start", index)
            raise ValueError(f"{label} ({price:g}) is not one of its prices above the cost.")
    settings = np.zeros(len(products), PRODUCT_DTYPE)
    settings["cost"], settings["start"], settings["ceiling"] = costs, starts, math.inf
    settings["price_count"] = [len(grid) for grid in grids]
    uses = uses if uses is None or products.is_labeled(prices) else {"": uses}
    return Season(
        settings,
        np.array([np.pad(grid, (0, price_count - len(grid)), "edge") for grid in grids]),
        _read_resource_uses(products, resources, uses),
        resources.read_amounts("stock", stock),
        np.array([(0, check_integer("horizon", horizon, 1, MAX_ROUNDS), markdown)], CLOCK_DTYPE),
        _accumulate_traffic(traffic),
        np.zeros((len(products), price_count)),
        create_packing_program(row_count, len(products) * price_count),
    )


def continue_season(season: Season, previous: Season) -> None:
    """Copy the progress of `previous` into `season`, which has the same products."""
    season.clock["round_index"] = previous.clock["round_index"]
    if season.clock["is_markdown"][0]:
        season.products["ceiling"] = previous.products["ceiling"]
    nearest = np.abs(season.prices - previous.products["start"][:, None]).argmin(axis=1)
    season.products["start"] = season.prices[range(len(nearest)), nearest]


def create_models(season: Season, demand: str, covariate_count: int = 0) -> OnlineDemandModel:
    """Return stacked models whose prior makes each lowest price optimal under ample stock."""
    curve, models = get_curve_code(demand), []
    for product, (settings, prices) in enumerate(zip(season.products, season.prices, strict=True)):
        start, span = settings["start"], prices[0] - prices[-1]
        # A model's prior makes `start` optimal, so its cost is shifted by the same distance.
        shifted_cost = settings["cost"] + start - prices[-1]
        # Rounds without a sale are no sign of too high a price until the stock should have moved.
        exposure = max(sum_remaining_traffic(season) / max(count_available(season, product), 1), 1)
        models.append(
            create_demand_model(
                curve,
                covariate_count,
                start,
                span or start,
                shifted_cost,
                search_exposure=min(exposure, SLOW_SEARCH_EXPOSURE),
            )
        )
    return stack_models(models)


def _read_price_grid(label: str, prices: Any, cost: float) -> FloatArray:
    """Return the distinct prices above `cost`, in descending order."""
    grid = np.unique(check_array(label, prices, (None,)))[::-1]
    if len(grid) == 0 or grid[-1] <= 0 or grid[0] <= cost:
        raise ValueError(f"{label} must all be above 0, and one above the cost ({cost:g}).")
    return grid.compress(grid > cost)


def _read_resource_uses(products: LabeledReader, resources: LabeledReader, uses: Any) -> FloatArray:
    """By default a unit uses one of the resource of its own name, or of the only resource."""
    fallback = int(len(resources) == 1)
    defaults = [{name: 1} if name in resources.names else fallback for name in products.names]
    rows = []
    for index, entry in enumerate(
        products.select_values("uses", {} if uses is None else uses, defaults)
    ):
        label = products.format_label("uses", index)
        rows.append(resources.read_amounts(label, entry, 0.0))
        if not rows[-1].any():
            hint = format_suggestion("", filter(None, resources.names))
            raise ValueError(f"{label} must say what stock a unit takes. {hint}")
    return np.array(rows)


def _accumulate_traffic(traffic: Any) -> FloatArray:
    pattern = check_array("traffic", traffic, (None,))
    check_positive("traffic", pattern.min() if len(pattern) else 0)
    check_float(
        "The smallest traffic as a fraction of its sum", pattern.min() / pattern.sum(), 1e-12
    )
    return np.append(0.0, pattern.cumsum())
