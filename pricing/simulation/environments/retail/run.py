"""One run of a retail scenario: each policy prices its own copy of the same market."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from pricing.simulation.environments.retail.closed_loop import run_closed_loop
from pricing.simulation.environments.retail.market import RetailMarket
from pricing.simulation.environments.retail.oracle import compute_oracle_prices
from pricing.simulation.plots import FigureSection, Plot, Series
from pricing.simulation.scenario import PolicyConfig, Run
from solvers.arrays import FloatArray

HELD, ORACLE = "held", "oracle"
MAX_TRACE_ROWS = 200_000
MAX_PLOTTED_SERIES = 1000


class RetailRun(Run):
    """Runs `recommend` weekly for each policy, beside held prices and the oracle.

    Args:
        market: The market of this run.
        policy_configs: Policies of `recommend` with its options, or the baselines.
        rules: The rules of `recommend`, laid out as in a rules file.
        max_change: The oracle's largest weekly step. It obeys no other rule.
    """

    def __init__(
        self,
        market: RetailMarket,
        policy_configs: Sequence[PolicyConfig],
        rules: Mapping[str, Any] | None,
        max_change: float,
    ) -> None:
        self._market, self._rules = market, rules
        self._labels = [config.label for config in policy_configs]
        self._baselines = {
            HELD: market.compute_outcome(market.compute_held_prices()),
            ORACLE: market.compute_outcome(compute_oracle_prices(market, max_change)),
        }
        self._price_streams = list(map(self._generate_prices, policy_configs))
        self._prices = np.zeros((len(policy_configs), *self._baselines[HELD].profit.shape))

    def simulate_rounds(self, first_round: int, round_count: int) -> FloatArray:
        stop = first_round + round_count
        for prices, stream in zip(self._prices, self._price_streams, strict=True):
            prices[first_round:stop] = [next(stream) for _ in range(round_count)]
        profit = self._compute_weekly_profit(stop)[:, first_round:]
        oracle_profit = self._baselines[ORACLE].profit[first_round:stop].sum(axis=1)
        return np.stack([oracle_profit - profit, profit], axis=1)

    def compute_final_metrics(self, totals: FloatArray) -> FloatArray:
        held, oracle = (self._baselines[name].profit.sum() for name in (HELD, ORACLE))
        scales = np.array([held, oracle - held])
        return np.asarray((totals[:, 1:2] - held) / np.where(scales > 0, scales, np.nan))

    def build_figures(self) -> Sequence[FigureSection]:
        held, oracle = self._baselines[HELD], self._baselines[ORACLE]
        weeks = np.arange(1, self._market.week_count + 1)
        gains = self._compute_weekly_profit(len(weeks)) / held.profit.sum(axis=1) - 1
        price_index = (self._prices * held.units).sum(axis=2)
        price_index /= (held.regular_prices * held.units).sum(axis=1)
        plots = [
            Plot(
                title,
                "week",
                "% over held prices",
                [Series(*line) for line in zip(self._labels, repeat(weeks), 100 * values)],
            )
            for title, values in (("Profit", gains), ("Price level", price_index - 1))
        ]
        shown = np.argsort(-held.revenue.sum(axis=0))[:MAX_PLOTTED_SERIES]
        oracle_change, *changes = (
            100 * (prices[-1] / held.regular_prices[-1] - 1)[shown]
            for prices in (oracle.regular_prices, *self._prices)
        )
        span = [oracle_change.min(), oracle_change.max()]
        points = [
            Series(label, oracle_change, change, "dots")
            for label, change in zip(self._labels, changes, strict=True)
            if label not in self._baselines
        ]
        points.append(Series("equal", span, span, "reference"))
        return [
            FigureSection(
                "Against held prices",
                "Expected profit and the regular price level in the first run. Held prices follow "
                "inflation. The oracle knows true demand, and takes the same weekly step.",
                plots,
            ),
            FigureSection(
                "Where prices ended",
                "Each series' last price in the first run, as a change from its held price.",
                [Plot("", "the oracle's change, %", "the policy's change, %", points)],
            ),
        ]

    def build_trace(self) -> Mapping[str, Any]:
        assortment = self._market.assortment
        week_count = max(MAX_TRACE_ROWS // self._prices[:, 0].size, 1)
        prices = self._prices[:, :week_count]
        outcomes = list(map(self._market.compute_outcome, prices))
        policy_index, week_index, series_index = np.indices(prices.shape).reshape(3, -1)
        return {
            "policy": np.array(self._labels)[policy_index],
            "round": week_index + 1,
            "product": np.array(assortment.product)[series_index],
            "store": np.array(assortment.store)[series_index],
            "price": prices.ravel(),
            "expected_units": np.ravel([outcome.units for outcome in outcomes]),
            "expected_profit": np.ravel([outcome.profit for outcome in outcomes]),
        }

    def _generate_prices(self, config: PolicyConfig) -> Iterator[FloatArray]:
        if config.policy in (HELD, ORACLE):
            return iter(self._baselines[config.policy].regular_prices)
        options = {"policy": config.policy, "rules": self._rules, **config.options}
        return (week.prices[-1] for week in run_closed_loop(self._market, **options))

    def _compute_weekly_profit(self, week_count: int) -> FloatArray:
        """Return the expected profit of the first weeks, with shape (policy, week)."""
        outcomes = map(self._market.compute_outcome, self._prices[:, :week_count])
        return np.array([outcome.profit.sum(axis=1) for outcome in outcomes])
