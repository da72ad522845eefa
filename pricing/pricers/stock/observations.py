"""Conversion of the arguments of `StockPricer.observe` to a batch, and its check against stock."""

from typing import Any

import numpy as np

from pricing.common.labeled_inputs import LabeledReader
from pricing.pricers.observations import ObservationBatch, build_batch
from pricing.pricers.stock.planning import TOLERANCE, Season
from solvers.arrays import FloatArray


def read_sales(
    products: LabeledReader,
    price: Any,
    units: Any,
    covariates: FloatArray,
    exposure: Any,
    sold_out: Any,
) -> ObservationBatch:
    """Return an unchecked batch. None becomes NaN, and a scalar applies to every round."""
    count = len(products)
    if count > 1 and not (hasattr(price, "keys") and hasattr(units, "keys")):
        raise ValueError("With several products, price and units are mappings by product name.")
    columns = [
        *products.select_values("price", price),
        *products.select_values("units", units),
        *[exposure] * count,
        *(
            [0] * count
            if sold_out is False
            else products.select_values("sold_out", sold_out, [0] * count)
        ),
    ]
    table = products.stack_columns("price, units, exposure and sold_out", columns)
    if table.ndim > 2:
        raise ValueError("price, units, exposure and sold_out must be numbers or flat lists.")
    prices, sold, exposures, flags = table.reshape(-1, 4, count).swapaxes(0, 1).copy()
    return build_batch(prices, covariates, sold, exposures, flags)


def check_stock(season: Season, resources: LabeledReader, units: FloatArray) -> None:
    """Raise a ValueError if `units`, of shape (round, product), need more than the stock."""
    required = np.dot(units.sum(axis=0), season.uses).tolist()
    for index, (amount, stock) in enumerate(zip(required, season.stock.tolist(), strict=True)):
        if amount > stock + TOLERANCE * amount:
            label = resources.format_label("stock", index)
            raise ValueError(
                f"These sales take {amount:,.12g}, but the {label} "
                f"is {stock:,.12g}. If that count is wrong, call set_stock first."
            )
