"""The closed loop: run `recommend` on the sales export, charge its prices, append the sales."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pricing.recommendation.options import parse_keywords
from pricing.recommendation.pipeline import compute_recommendations
from pricing.simulation.environments.retail.market import RetailMarket
from solvers.arrays import FloatArray


class LoopWeek(NamedTuple):
    """The state of the closed loop after one week.

    Attributes:
        sheet: that week's price sheet, in the order of the market's series.
        prices: all regular prices so far, with shape (weeks, series_count).
        history: the sales export, through that week.
    """

    sheet: pd.DataFrame
    prices: FloatArray
    history: pd.DataFrame


def run_closed_loop(
    market: RetailMarket, *, export_weeks: int | None = None, **options: Any
) -> Iterator[LoopWeek]:
    """Yield each of the market's weeks as the weekly job prices it.

    Args:
        market: the market. Its `margin`, if any, is the default for the option of that name.
        export_weeks: the length of a rolling export. By default the job sees the whole history.
        options: keywords of `pricing.recommend`.
    """
    job_options = parse_keywords({"margin": market.config.margin, "jobs": 1, **options})
    history, prices = market.history, market.past_prices[:0]
    for week in range(market.first_week, market.first_week + market.week_count):
        export = history
        if export_weeks is not None:
            dates = history["date"]
            export = history[dates > dates.max() - export_weeks * market.date_step]
        sheet = align_rows(market, compute_recommendations(export, *job_options).sheet)
        prices = np.vstack([prices, sheet["price"].to_numpy()])
        sales = market.export_sales(prices, range(week, week + 1))
        history = pd.concat(
            [history, sales.reindex(columns=history.columns, fill_value=0)], ignore_index=True
        )
        yield LoopWeek(sheet, prices, history)


def align_rows(market: RetailMarket, table: pd.DataFrame) -> pd.DataFrame:
    """Return a table that has a row for each product and store, in the order of the market."""
    keys = list(zip(market.assortment.product, market.assortment.store, strict=True))
    return table.set_index(["product", "store"]).loc[keys].reset_index()


def compute_first_week_gains(market: RetailMarket, sheet: pd.DataFrame) -> tuple[float, float]:
    """Return the gain that the first `sheet` claims and its true gain, as shares of profit.

    Both are for a week with no promotion, as the sheet assumes by default.
    """
    claimed_gain = sheet["expected_gain"].sum()
    new_profit, old_profit = (
        market.compute_outcome(prices[None], promotions=False).profit.sum()
        for prices in (sheet["price"].to_numpy(), market.start_prices)
    )
    claimed_share = claimed_gain / (sheet["expected_profit"].sum() - claimed_gain)
    return float(claimed_share), float(new_profit / old_profit - 1)
