"""A closed loop of `recommend(clear_by=...)` on products whose demand is known."""

from typing import Any

import numpy as np
import pandas as pd

from pricing import recommend

HISTORY_WEEKS, FIRST_WEEK = 40, pd.Timestamp("2025-01-06")


class MarkdownMarket:
    """Products with logit demand, which the fit does not assume, and 1 to 4 seasons of stock."""

    def __init__(self, product_count: int, week_count: int, seed: int) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.week_count, self.names = week_count, [f"p{i:03}" for i in range(product_count)]
        self.list_prices = rng.uniform(20, 120, product_count).round()
        self.levels = rng.uniform(15, 60, product_count)
        self.steepness = rng.uniform(2.2, 3.8, product_count)
        self.stock = (self.levels * week_count * rng.uniform(0.8, 3.5, product_count)).round()

    def compute_units(self, prices: Any) -> Any:
        """Return the expected units in a week."""
        return 6 * self.levels / (1 + 5 * np.exp(self.steepness * (prices / self.list_prices - 1)))

    def simulate_path(self, ratios: Any) -> float:
        """Return the revenue of expected sales at these fractions of the list prices."""
        prices = np.reshape(ratios, (self.week_count, -1)) * self.list_prices
        sold = np.minimum(self.compute_units(prices).cumsum(axis=0), self.stock)
        return float((np.diff(sold, axis=0, prepend=0) * prices).sum())

    def compute_bound(self) -> float:
        """Return the revenue of each product's best constant price, with no noise."""
        prices = np.linspace(0.2, 1, 400)[:, None] * self.list_prices
        sold = np.minimum(self.week_count * self.compute_units(prices), self.stock)
        return float((prices * sold).max(axis=0).sum())

    def run_loop(self, **options: Any) -> tuple[float, Any, Any]:
        """Return the revenue, the prices by week and product, and the stock left at the end."""
        rng, weeks, ratios = self.rng, [], np.ones(len(self.names))
        for week in range(HISTORY_WEEKS):
            is_changed = (rng.random(len(ratios)) < 0.2) & (week < HISTORY_WEEKS - 8)
            ratios = np.where(is_changed, rng.uniform(0.9, 1.1, len(ratios)), ratios)
            prices = (self.list_prices * (ratios if week < HISTORY_WEEKS - 8 else 1)).round(2)
            weeks.append(self._build_week(week, prices, self._sample_units(prices), self.stock))
        deadline = FIRST_WEEK + pd.Timedelta(days=7 * (HISTORY_WEEKS + self.week_count) - 1)
        stock, revenue, path = self.stock, 0.0, []
        for week in range(HISTORY_WEEKS, HISTORY_WEEKS + self.week_count):
            sheet = recommend(pd.concat(weeks), clear_by=deadline, jobs=1, **options)
            prices = sheet.set_index("product")["price"][self.names].to_numpy()
            units = np.minimum(self._sample_units(prices), stock)
            stock, revenue = stock - units, revenue + prices @ units
            weeks.append(self._build_week(week, prices, units, stock))
            path.append(prices)
        return revenue, np.array(path), stock

    def _sample_units(self, prices: Any) -> Any:
        return self.rng.poisson(self.compute_units(prices) * self.rng.gamma(50, 0.02, len(prices)))

    def _build_week(self, week: int, prices: Any, units: Any, stock: Any) -> pd.DataFrame:
        date, cost = FIRST_WEEK + pd.Timedelta(weeks=week), 0.6 * self.list_prices
        columns = {"price": prices, "units": units, "cost": cost, "closing_stock": stock}
        return pd.DataFrame({"date": date, "product": self.names, **columns})
