"""Synthetic sales histories with known constant-elasticity demand, for trying the commands."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.common.validation import check_integer
from solvers.arrays import FloatArray

FIRST_WEEK = np.datetime64("2024-01-01")
PRODUCT_NAMES = (
    "cola", "own-brand cola", "orange juice", "coffee", "tea", "biscuits", "crisps", "cheddar",
    "butter", "pasta", "olive oil", "washing-up liquid",
)  # fmt: skip
PROMOTION_LOG_LIFT = 0.3
MAX_ROWS = 20_000_000


class SyntheticShop(NamedTuple):
    """Products that sell `units` a week at `price`, with Poisson-lognormal sales.

    `noise` is the standard deviation of the log of the Poisson rate.
    """

    names: list[str]
    price: FloatArray
    cost: FloatArray
    units: FloatArray
    elasticity: FloatArray
    noise: float

    def compute_demand(self, prices: FloatArray) -> FloatArray:
        """Return the expected weekly units at `prices`, whose last axis is the products."""
        return np.asarray(self.units * (prices / self.price) ** self.elasticity)

    def simulate_sales(
        self, prices: FloatArray, promo: FloatArray, first_week: int, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Return sales rows, given prices and promotion flags of shape (weeks, products)."""
        noise_draws = rng.normal(-(self.noise**2) / 2, self.noise, prices.shape)
        rates = self.compute_demand(prices) * np.exp(PROMOTION_LOG_LIFT * promo + noise_draws)
        weeks = FIRST_WEEK + 7 * (first_week + np.arange(len(prices)))
        return pd.DataFrame(
            {
                "date": np.repeat(weeks, len(self.names)),
                "product": pd.Index(self.names).take(np.arange(prices.size) % len(self.names)),
                "price": prices.ravel(),
                "units": rng.poisson(rates).ravel(),
                "cost": np.tile(self.cost, len(prices)),
                "promo": promo.ravel().astype(int),
            }
        )

    def simulate_history(self, weeks: int, rng: np.random.Generator) -> pd.DataFrame:
        """Return sales with a price change about every six weeks and promotions in 10% of weeks."""
        shape = (weeks, len(self.names))
        change_weeks = np.where(rng.random(shape) < 1 / 6, np.arange(weeks)[:, None], 0)
        factors = np.take_along_axis(
            rng.uniform(0.88, 1.12, shape), np.maximum.accumulate(change_weeks), axis=0
        )
        promo = (rng.random(shape) < 0.1).astype(float)
        prices = self.price * factors * (1 - promo * rng.uniform(0.1, 0.3, shape))
        return self.simulate_sales(prices.round(2), promo, 0, rng)


def generate_shop(products: int, rng: np.random.Generator, units: float = 80.0) -> SyntheticShop:
    """Return a shop whose median product sells `units` a week, at margins of 25% to 45%."""
    price = np.exp(rng.uniform(0.2, 2.2, products)).round(2)
    numbered = (f"item {number}" for number in range(len(PRODUCT_NAMES), products))
    return SyntheticShop(
        names=[*PRODUCT_NAMES, *numbered][:products],
        price=price,
        cost=(price * rng.uniform(0.55, 0.75, products)).round(2),
        units=units * np.exp(rng.normal(0, 0.7, products)),
        elasticity=rng.normal(-2.6, 0.6, products),
        noise=0.15,
    )


def generate_history(
    products: int = len(PRODUCT_NAMES), weeks: int = 104, seed: int = 0
) -> pd.DataFrame:
    """Return a synthetic weekly sales history, whose `source` column says "generated"."""
    products = check_integer("products", products, 1, 100_000)
    weeks = check_integer("weeks", weeks, 1, min(MAX_ROWS // products, 5000))
    rng = np.random.default_rng(check_integer("seed", seed))
    return generate_shop(products, rng).simulate_history(weeks, rng).assign(source="generated")
