"""The recommended prices, and the analyses of them that a review needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pricing.estimation.fitting import DemandFit
from pricing.recommendation.constraints import list_zones
from pricing.recommendation.inputs import PricingInputs
from pricing.recommendation.objective import PER_REVENUE, PER_UNIT, Gains
from pricing.recommendation.rule_costs import RuleCost, compute_rule_costs
from pricing.recommendation.solution import Solution
from pricing.sales.costs import Costs
from solvers.arrays import FloatArray

FRONTIER_POINTS = 11


class Outcome(NamedTuple):
    """Each series' expected units, revenue and profit. Profit is NaN where the cost is unknown."""

    units: FloatArray
    revenue: FloatArray
    profit: FloatArray


@dataclass(frozen=True)
class Recommendations:
    """Arrays and lists have one entry for each series of `fit.history.catalogue`.

    Prices include tax. Revenue, profit, gains and the costs of rules do not.

    Attributes:
        objective: "profit" or "revenue".
        gains: Each price change's share of the gain in the objective. They add up to the total.
        solution: The optimum before price tests.
    """

    fit: DemandFit
    inputs: PricingInputs
    objective: str
    costs: Costs
    current: FloatArray
    prices: FloatArray
    gains: Gains
    statuses: list[str]
    reasons: list[str]
    solution: Solution

    @property
    def groups(self) -> list[str]:
        """Each series' group, or "" without groups."""
        return self.fit.history.catalogue.group

    @property
    def zones(self) -> list[str]:
        """Each series' zone or, without zones, its store."""
        return list_zones(self.fit.history.catalogue)

    @cached_property
    def before(self) -> Outcome:
        """The outcome at current prices."""
        return self.compute_outcome(self.current)

    @cached_property
    def after(self) -> Outcome:
        """The outcome at the recommended prices."""
        return self.compute_outcome(self.prices)

    def compute_outcome(self, prices: FloatArray) -> Outcome:
        """Return the outcome at any `prices`."""
        units = self.solution.problem.demand.predict_units(prices)
        units = np.minimum(units, self.inputs.clearance.unit_limits)
        net_prices = prices / (1 + self.costs.tax)
        return Outcome(units, net_prices * units, (net_prices - self.costs.net) * units)

    def compute_legal_ranges(self) -> tuple[FloatArray, FloatArray]:
        """Return the lowest and highest price that the rules and defaults allow in this period."""
        optimizer = self.solution.optimizer
        lower, upper = map(optimizer.polytope.get_series_prices, optimizer.compute_implied_box())
        return np.minimum(lower, self.prices), np.maximum(upper, self.prices)

    def compute_rule_costs(self, include_defaults: bool = False) -> list[RuleCost]:
        """Return the cost of each rule that binds, largest first."""
        costs = compute_rule_costs(self.solution, include_defaults)
        return [entry._replace(cost=entry.cost / (1 + self.costs.tax)) for entry in costs]

    def compute_frontier(self) -> tuple[FloatArray, FloatArray]:
        """Return the total revenue and profit along the frontier, from most profit to most revenue.

        Each point maximizes a weighted sum of the two under all the rules but the targets.
        """
        optimizer, costs, totals = self.solution.optimizer, self.costs.gross, []
        objective = np.zeros_like(self.solution.problem.objective)
        for weight in np.linspace(0, 1, FRONTIER_POINTS):
            objective[PER_REVENUE] = np.where(np.isnan(costs), weight, 1.0)
            objective[PER_UNIT] = (weight - 1) * np.nan_to_num(costs)
            point = optimizer.improve(optimizer.maximize(objective), objective, None)
            outcome = self.compute_outcome(optimizer.polytope.get_series_prices(point))
            totals.append((outcome.revenue.sum(), np.nansum(outcome.profit)))
        revenues, profits = np.array(totals).T
        return revenues, profits

    def compute_profit_curves(self, prices: FloatArray) -> FloatArray:
        """Return each series' profit at other prices, plus the change in its substitutes' profit.

        Args:
            prices: Of shape (series, points). Each entry is tried with all other series at their
                recommended prices. With the objective "revenue", so is the result.
        """
        demand, objective = self.inputs.problem.demand, self.inputs.period_objective
        shares, attractions = demand.compute_shares(), demand.compute_attraction(self.prices).value
        inclusive_values = demand.sum_by_nest(shares * attractions)
        profits = (objective[PER_REVENUE] * self.prices + objective[PER_UNIT]) * self.after.units
        trial_attractions = demand.compute_attraction(prices.T).value
        trial_values = inclusive_values + shares * (trial_attractions - attractions)
        units = demand.reference_units * trial_attractions * trial_values**-demand.nesting
        diversion = (trial_values / inclusive_values) ** -demand.nesting - 1
        curves = (objective[PER_REVENUE] * prices.T + objective[PER_UNIT]) * units
        curves += (demand.sum_by_nest(profits) - profits) * diversion
        return np.asarray(curves.T / (1 + self.costs.tax))
