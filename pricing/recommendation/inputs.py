"""The optimization problem of one period, assembled from a fit, rules, a plan and options."""

from typing import NamedTuple

import numpy as np

from pricing.bandits.policies.linear import Greedy
from pricing.demand.nested import NestedDemandPosterior
from pricing.estimation.assumed_costs import compute_costs
from pricing.estimation.fitting import DemandFit
from pricing.estimation.plans import Plan
from pricing.estimation.prediction import PeriodPlan, compute_promotion_cost_factors, predict_demand
from pricing.numerics.segments import fill_nan
from pricing.recommendation.clearance import (
    Clearance,
    plan_clearance,
    select_clearance,
    use_last_prices,
)
from pricing.recommendation.constraints import add_default_bounds, build_constraints
from pricing.recommendation.eligibility import PricingEligibility, classify_eligibility
from pricing.recommendation.guardrails import build_default_bounds, round_current_prices
from pricing.recommendation.objective import build_profit_objective
from pricing.recommendation.options import RecommendationOptions
from pricing.recommendation.polytope import Evidence
from pricing.recommendation.solution import CategoryProblem
from pricing.recommendation.targets import build_target_system
from pricing.rules import RuleSet
from pricing.sales.costs import Costs
from solvers.arrays import BoolArray, FloatArray

UNUSED_PROMO_PRICE = "The plan's promo_price is not used: the sheet is for regular prices."


class PricingInputs(NamedTuple):
    """A problem as stated, and what it was built from.

    Attributes:
        objective_costs: The unit costs of `problem.objective`. A regular price is also the base of
            later discounts, so they exceed the true costs where promotions are usual.
        period_objective: The objective of the coming period alone, at the true costs.
    """

    problem: CategoryProblem
    posterior: NestedDemandPosterior
    period: PeriodPlan
    costs: Costs
    objective_costs: FloatArray
    period_objective: FloatArray
    clearance: Clearance
    is_holdout: BoolArray
    notes: list[str]


def build_inputs(
    fit: DemandFit,
    rule_set: RuleSet,
    plan: Plan,
    is_holdout: BoolArray,
    options: RecommendationOptions,
) -> PricingInputs:
    """Return the problem of pricing every series of `fit`."""
    is_cleared = select_clearance(fit.history, rule_set, is_holdout, options.clear_by)
    catalogue = use_last_prices(fit.history, is_cleared)
    period = plan.period._replace(promo_prices=None)
    if period.competitor_prices is not None:
        competitor_price = fill_nan(period.competitor_prices, catalogue.competitor_price)
        catalogue = catalogue._replace(competitor_price=competitor_price)
    costs = compute_costs(fit, options.margin, options.tax)
    costs = costs._replace(
        net=fill_nan(plan.cost, costs.net), assumed=costs.assumed & np.isnan(plan.cost)
    )
    current = round_current_prices(catalogue, rule_set)
    posterior = predict_demand(fit, current, period)
    demand = posterior.demand
    period_costs = np.zeros(len(current)) if options.objective == "revenue" else costs.gross
    objective_costs = period_costs * compute_promotion_cost_factors(fit)

    constraints = build_constraints(catalogue, rule_set, current, costs.gross, options.same_price)
    clearance = plan_clearance(fit, demand, constraints, is_cleared, options.clear_by)
    has_markdown = ~np.isnan(clearance.prices)
    eligibility = classify_eligibility(
        fit,
        has_cost=~np.isnan(period_costs),
        has_ceiling=rule_set.ceiling.is_set,
        in_holdout=is_holdout,
        explores=options.test_budget > 0 and not isinstance(options.policy, Greedy),
    )
    eligibility[has_markdown] = PricingEligibility.MEASURED
    defaults = build_default_bounds(catalogue, rule_set, current, costs)
    constraints = add_default_bounds(constraints, defaults, has_markdown)
    constraints = constraints._replace(is_fixed=eligibility >= PricingEligibility.NO_REGULAR_PRICE)

    weights, all_false = current * demand.reference_units + 1e-9, np.zeros(len(current), dtype=bool)
    problem = CategoryProblem(
        demand,
        build_profit_objective(objective_costs),
        constraints,
        Evidence(
            eligibility,
            weights,
            clearance.prices,
            requires_increase=all_false,
            requires_decrease=all_false,
        ),
        build_target_system(fit, rule_set, demand, current, costs.gross),
    )
    period_objective = build_profit_objective(period_costs)
    notes = [] if plan.period.promo_prices is None else [UNUSED_PROMO_PRICE]
    return PricingInputs(
        problem,
        posterior,
        period,
        costs,
        objective_costs,
        period_objective,
        clearance,
        is_holdout,
        notes,
    )
