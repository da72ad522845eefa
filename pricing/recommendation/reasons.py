"""The status of each price, and the reason for it."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from pricing.recommendation.binding import BindingConstraints
from pricing.recommendation.constraints import SeriesConstraints
from pricing.recommendation.decision import Decision
from pricing.recommendation.eligibility import PricingEligibility
from pricing.recommendation.inputs import PricingInputs
from pricing.recommendation.objective import PER_UNIT
from pricing.recommendation.violations import (
    ViolationKind,
    find_violations,
    format_distance,
)
from pricing.rules.base import format_money
from pricing.rules.single import CompetitorRatio
from pricing.sales.costs import Costs
from solvers.arrays import FloatArray

CHANGED, TEST, HELD, FLAGGED = STATUSES = ("changed", "test", "held", "flagged")
# A price within this fraction of the best one is called the best.
BEST_PRICE_TOLERANCE = 0.01
MIN_NOTED_COST_FACTOR = 1.005
MAX_LISTED_VIOLATIONS = 5


class Reason(NamedTuple):
    """`status` is one of `STATUSES`. A flagged price needs a person's attention."""

    status: str
    text: str


HOLD_REASONS = {
    PricingEligibility.UNCLEAR: Reason(
        HELD, "Held for lack of evidence: the data cannot tell how price affects its sales."
    ),
    PricingEligibility.INELASTIC: Reason(
        FLAGGED,
        "Held: demand looks inelastic, so every rise would seem to pay. "
        "Give it a max in the rules to let it rise.",
    ),
    PricingEligibility.WRONG_SIGNED: Reason(
        FLAGGED,
        "Held for lack of evidence: sales rose with the price, so the data cannot tell its effect. "
        "A promotion or season may be missing from the covariates.",
    ),
    PricingEligibility.NO_SALES: Reason(
        HELD, "Held for lack of evidence: no sales in a whole period yet."
    ),
    PricingEligibility.NO_COST: Reason(FLAGGED, "Held: it has no cost. Add one, or give `margin`."),
    PricingEligibility.NO_REGULAR_PRICE: Reason(
        FLAGGED, "Held: it has only sold on promotion. Give its regular price with `current_price`."
    ),
    PricingEligibility.HOLDOUT: Reason(HELD, "Held: in the holdout group."),
    PricingEligibility.DISCONTINUED: Reason(
        HELD, "Held: no recent sales, so it looks discontinued."
    ),
}


class Explainer:
    """Explains the price of each series in a decision.

    Args:
        gains: Each series' expected gain.
        conflicts: A sentence for each series in a conflict.
    """

    def __init__(
        self,
        inputs: PricingInputs,
        decision: Decision,
        gains: FloatArray,
        objective_name: str,
        conflicts: Mapping[int, str],
    ) -> None:
        solution, polytope = decision.solution, decision.solution.optimizer.polytope
        self._constraints = constraints = inputs.problem.constraints
        self._withheld, self._gains, self._conflicts = decision.withheld, gains, conflicts
        self._clearance, self._objective_name = inputs.clearance, objective_name
        period_costs = -inputs.period_objective[PER_UNIT]
        self._has_promotions = inputs.objective_costs > MIN_NOTED_COST_FACTOR * period_costs
        self._binding = BindingConstraints(solution)
        self._describe_binding = cache(self._binding.describe)
        self._variable_eligibility = polytope.eligibility.tolist()
        self._is_fixed = solution.problem.constraints.is_fixed
        self._eligibility = solution.problem.evidence.eligibility.tolist()
        self._prices, self._current = decision.prices.tolist(), constraints.current.tolist()
        self._point, self._optimum = decision.point.tolist(), solution.prices.tolist()
        self._nearest = polytope.get_series_prices(polytope.anchor).tolist()
        self._variables = polytope.variables.series_index.tolist()
        self._is_shared = polytope.variables.members.count_rows() > 1
        self._before = find_violations(constraints, constraints.current)
        self._after = find_violations(constraints, decision.prices)

    def iterate_reasons(self) -> Iterator[Reason]:
        """Yield the reason of each series."""
        for series, eligibility in enumerate(self._eligibility):
            if series in self._conflicts:
                yield Reason(FLAGGED, f"Held. {self._conflicts[series]}")
            elif eligibility == PricingEligibility.INVALID_DATA:
                yield Reason(FLAGGED, f"Held. {self._constraints.catalogue.hold_reason[series]}")
            elif eligibility == PricingEligibility.DISCONTINUED:
                yield HOLD_REASONS[eligibility]
            elif self._prices[series] != self._point[self._variables[series]]:
                yield self._explain_partial_move(series)
            else:
                yield self._append_violations(series, self._explain_price(series))

    def _get_verb(self, series: int) -> str:
        change = self._prices[series] - self._current[series]
        return "Held" if change == 0 else "Raised" if change > 0 else "Cut"

    def _explain_partial_move(self, series: int) -> Reason:
        """Explain a price that is on its way to its variable's, which one step cannot reach."""
        variable, price = self._variables[series], self._prices[series]
        goal, remaining = self._point[variable], self._after.get(series, [])
        causes = [x for x in remaining if x.direction * (goal - price) > 0]
        if self._is_shared[variable]:
            causes = [x for x in causes if x.kind is ViolationKind.BOUND]
        causes += [x for x in remaining if x.direction == 0]
        cause = f" to meet {causes[0].describe()}" if causes else ""
        link = "short of" if price == self._current[series] else "toward"
        distance = format_distance(abs(goal / price - 1))
        text = f"{self._get_verb(series)} {link} {format_money(goal)}{cause}: {distance} is left."
        if causes:
            remaining.remove(causes[0])
        return self._append_violations(series, Reason(FLAGGED, text))

    def _explain_price(self, series: int) -> Reason:
        price, current, verb = self._prices[series], self._current[series], self._get_verb(series)
        variable, own_eligibility = self._variables[series], self._eligibility[series]
        eligibility = self._variable_eligibility[variable]
        status = HELD if price == current else CHANGED
        if own_eligibility >= PricingEligibility.NO_REGULAR_PRICE:
            return HOLD_REASONS[own_eligibility]
        if self._constraints.grid_index[series] < 0:
            return Reason(HELD, "Held: the rules freeze its price.")
        if series in self._withheld:
            return Reason(HELD, f"Held: {self._withheld[series]}.")
        if series in self._clearance.descriptions:
            planned = self._clearance.prices[series]
            cause = " to clear its stock" if price < current else ""
            cause = cause if price == planned else " to meet the rules that it shares with others"
            return Reason(status, f"{verb}{cause}. {self._clearance.descriptions[series]}")
        if price != self._optimum[series]:
            if eligibility == PricingEligibility.TESTED:
                return Reason(
                    TEST, "Test price: the data cannot tell yet how price affects its sales."
                )
            best = format_money(self._optimum[series])
            return Reason(TEST, f"Test price, to learn more: the best estimate so far is {best}.")
        if price == self._nearest[series] != current and (forced := self._explain_forced(series)):
            return forced
        if price == current and eligibility >= PricingEligibility.TESTED:
            return HOLD_REASONS[max(eligibility, PricingEligibility.UNCLEAR)]
        if self._is_fixed[series]:  # It was unchanged before the cap on changes was applied.
            return Reason(HELD, "Held: no other price that the rules allow would earn more.")
        return Reason(status, self._describe_optimum(series))

    def _explain_forced(self, series: int) -> Reason | None:
        """Explain a move to the nearest feasible price by a rule that was violated."""
        change, variable = self._prices[series] - self._current[series], self._variables[series]
        causes = [x for x in self._before.get(series, ()) if x.direction * change >= 0]
        has_evidence = self._variable_eligibility[variable] < PricingEligibility.TESTED
        if not causes or (not causes[0].direction and has_evidence and self._gains[series] >= 0):
            return None
        description = causes[0].describe()
        verb, status = self._get_verb(series), FLAGGED if causes[0].direction else CHANGED
        for violation in self._after.get(series, []) if causes[0].direction else ():
            if violation.describe() == description:
                self._after[series].remove(violation)
                distance = format_distance(violation.excess)
                return Reason(status, f"{verb} toward {description}: {distance} is left.")
        return Reason(status, f"{verb} to meet {description}.")

    def _describe_optimum(self, series: int) -> str:
        price, variable, verb = (
            self._prices[series],
            self._variables[series],
            self._get_verb(series),
        )
        change, is_shared = price - self._current[series], self._is_shared[variable]
        sharing = self._constraints.describe_sharing(series) if is_shared else ""
        binding, best = self._describe_binding(variable), self._binding.best_prices[variable]
        is_against = change * self._binding.directions[variable] < 0
        has_evidence = self._variable_eligibility[variable] < PricingEligibility.TESTED
        if is_shared and series in self._before and change:
            verb = f"{verb} to keep {sharing}"
            return f"{verb}, limited by {binding}." if binding else f"{verb}."
        if binding:
            link = " by" if not change else " to meet" if is_against else ", limited by"
            return f"{verb}{link} {binding}."
        if (
            not has_evidence
            and self._variable_eligibility[variable] != PricingEligibility.INELASTIC
        ):
            return f"{verb} so that the prices together meet the rules."
        aim = f"the best price for expected {self._objective_name}"
        aim += ", allowing for its usual promotions" if self._has_promotions[series] else ""
        aim += f", with {sharing}" if is_shared else ""
        if abs(price - best) > BEST_PRICE_TOLERANCE * max(best, 1):
            aim = f"a price that the rules allow near {best:,.2f}, {aim}"
        return f"{verb} {'to' if change else 'at'} {aim}."

    def _append_violations(self, series: int, reason: Reason) -> Reason:
        """Add the violations that remain. A series at its shared price has done its part."""
        status, text = reason
        is_held = series in self._withheld or self._constraints.is_fixed[series]
        for violation in self._after.get(series, [])[:MAX_LISTED_VIOLATIONS]:
            is_sharing = violation.kind is ViolationKind.SHARING
            if is_sharing and not is_held:
                continue
            if violation.kind is ViolationKind.SOFT_ROW:
                text += f" It misses a soft rule: {violation}."
            else:
                status, text = FLAGGED, f"{text} It breaks {violation}."
        return Reason(status, text)


def append_warnings(
    reasons: list[Reason], constraints: SeriesConstraints, prices: FloatArray, costs: Costs
) -> None:
    """Append to `reasons` the warnings that do not depend on the binding constraint."""
    catalogue = constraints.catalogue
    is_below_cost = (prices < costs.gross * (1 - 1e-9)) & ~catalogue.discontinued
    has_band = constraints.rule_set.resolve_scopes(CompetitorRatio)[1] >= 0
    warnings = {
        "It sells below cost.": is_below_cost & ~costs.assumed,
        "It sells below its assumed cost.": is_below_cost & costs.assumed,
        "Its latest price looked like a promotion, so the one before counts as current.": (
            catalogue.in_unflagged_promotion
        ),
        "It has no competitor price, so the competitor band does not apply.": (
            has_band & np.isnan(catalogue.competitor_price)
        ),
    }
    for warning, mask in warnings.items():
        for series in np.flatnonzero(mask).tolist():
            status = FLAGGED if is_below_cost[series] else reasons[series].status
            reasons[series] = Reason(status, f"{reasons[series].text} {warning}")
