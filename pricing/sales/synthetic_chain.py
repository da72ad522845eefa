"""A synthetic chain with zones, brands, sizes and a competitor, for trying the category rules."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.common.validation import check_integer
from pricing.sales.synthetic import FIRST_WEEK, MAX_ROWS
from solvers.arrays import FloatArray

# The products of each group: name, brand, family, size in litres and list price.
PRODUCTS = (
    ("Grove smooth 1 l", "Grove", "Grove 1 l", 1.0, 3.40),
    ("Grove with pulp 1 l", "Grove", "Grove 1 l", 1.0, 3.40),
    ("Grove 2 l", "Grove", "", 2.0, 6.80),
    ("Sunny 1 l", "Sunny", "", 1.0, 2.60),
    ("Sunny 1.5 l", "Sunny", "", 1.5, 3.70),
    ("Sunny 2 l", "Sunny", "", 2.0, 5.00),
    ("Valley 1 l", "Valley", "", 1.0, 2.90),
    ("Valley 2 l", "Valley", "", 2.0, 5.30),
    ("Own brand 1 l", "Own brand", "", 1.0, 2.40),
    ("Own brand 2 l", "Own brand", "", 2.0, 4.40),
)
ZONE_PRICE_FACTORS = {"city": 1.06, "suburb": 1.0, "rural": 0.95}
NESTING, NOISE_STD = 0.3, 0.12
DEMAND_COLUMNS = ["list_price", "list_units", "slope", "nest"]


class SyntheticChain(NamedTuple):
    """Nested constant-elasticity demand. `series` has a row for each product in each store."""

    series: pd.DataFrame

    def simulate_sales(
        self, prices: FloatArray, first_week: int, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Return sales rows, given prices of shape (weeks, series)."""
        list_price, list_units, slope, nest = (self.series[x].to_numpy() for x in DEMAND_COLUMNS)
        attraction = list_units * (prices / list_price) ** slope
        index = np.array([np.bincount(nest, row) for row in attraction]) / np.bincount(
            nest, list_units
        )
        rates = attraction * index[:, nest] ** -NESTING * rng.lognormal(0, NOISE_STD, prices.shape)
        rows = self.series.drop(columns=DEMAND_COLUMNS).take(np.arange(prices.size) % len(nest))
        weeks = FIRST_WEEK + 7 * (first_week + np.arange(len(prices)))
        rows.insert(0, "date", np.repeat(weeks, len(nest)))
        competitor = (list_price * rng.uniform(0.98, 1.02, prices.shape)).round(2)
        return rows.reset_index(drop=True).assign(
            price=prices.ravel(), units=rng.poisson(rates).ravel(), competitor=competitor.ravel()
        )

    def simulate_history(self, weeks: int, rng: np.random.Generator) -> pd.DataFrame:
        """Return sales in which each store changes each price about every five weeks."""
        shape = (weeks, len(self.series))
        change_weeks = np.where(rng.random(shape) < 0.2, np.arange(weeks)[:, None], 0)
        factors = np.take_along_axis(
            rng.uniform(0.93, 1.07, shape), np.maximum.accumulate(change_weeks), axis=0
        )
        return self.simulate_sales(
            (self.series["list_price"].to_numpy() * factors).round(2), 0, rng
        )


def generate_chain(group_count: int, store_count: int, rng: np.random.Generator) -> SyntheticChain:
    """Return a chain of ten products in each group, whose stores' price levels differ."""
    template = pd.DataFrame(PRODUCTS, columns=["product", "brand", "family", "size", "list_price"])
    products = pd.DataFrame({"number": np.arange(group_count)}).merge(template, how="cross")
    suffix = (" #" + products["number"].astype(str)).where(products["number"] > 0, "")
    products["category"] = "orange juice" + suffix
    products["product"] += suffix
    products["family"] += suffix.where(products["family"] != "", "")
    products["cost"] = (products["list_price"] * rng.uniform(0.5, 0.65, len(products))).round(2)
    products["slope"] = rng.normal(-3.4, 0.3, len(products))
    zones = np.resize(list(ZONE_PRICE_FACTORS), store_count)
    stores = pd.DataFrame({"store": [f"store {k + 1}" for k in range(store_count)], "zone": zones})
    stores["level"] = stores["zone"].map(ZONE_PRICE_FACTORS) * rng.uniform(0.92, 1.08, store_count)
    series = products.merge(stores, how="cross")
    series["list_price"] *= series.pop("level")
    series["list_units"] = rng.lognormal(4.5, 0.5, len(series))
    series["nest"] = series.pop("number") * store_count + np.arange(len(series)) % store_count
    return SyntheticChain(series)


def generate_chain_history(stores: int, weeks: int = 104, seed: int = 0) -> pd.DataFrame:
    """Return the weekly sales of one category, whose `source` column says "generated"."""
    stores = check_integer("stores", stores, 1, 10_000)
    weeks = check_integer("weeks", weeks, 1, min(MAX_ROWS // (stores * len(PRODUCTS)), 5000))
    rng = np.random.default_rng(check_integer("seed", seed))
    return generate_chain(1, stores, rng).simulate_history(weeks, rng).assign(source="generated")
