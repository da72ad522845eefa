"""From a fitted history, or one partition of it, to a price and a reason for every series."""

from functools import partial

import numpy as np

from pricing.bandits.policies.linear import Greedy
from pricing.estimation.fitting import DemandFit
from pricing.numerics.hashing import draw_normal
from pricing.numerics.segments import fill_nan
from pricing.recommendation.conflicts import fix_conflicting_series
from pricing.recommendation.coordination import Allocation
from pricing.recommendation.decision import Decision, PriceTests, decide_prices
from pricing.recommendation.eligibility import (
    PricingEligibility,
    compute_test_anchors,
    get_allowed_moves,
)
from pricing.recommendation.experiment import design_price_tests
from pricing.recommendation.inputs import PricingInputs
from pricing.recommendation.objective import Gains, attribute_gains, evaluate_terms
from pricing.recommendation.options import RecommendationOptions
from pricing.recommendation.policy_prices import compute_policy_offsets
from pricing.recommendation.reasons import Explainer, append_warnings
from pricing.recommendation.result import Recommendations
from pricing.recommendation.solution import Solution
from pricing.tables.headers import normalize_label
from solvers.arrays import FloatArray, IntArray

# A policy's price nearer than this fraction to the optimum is not worth a test.
MIN_POLICY_OFFSET = 0.005
# With any policy that explores, a price whose effect is unknown is tested by this fraction.
UNKNOWN_SLOPE_OFFSET = 0.05


def decide_catalogue(
    fit: DemandFit,
    inputs: PricingInputs,
    options: RecommendationOptions,
    allocation: Allocation | None = None,
) -> tuple[Decision, dict[int, str]]:
    """Return the decision, and a sentence for each series that is held for a conflict."""
    problem = inputs.problem
    satisfiable, conflicts = fix_conflicting_series(problem.constraints, problem.evidence.weights)
    problem = problem._replace(constraints=satisfiable)
    decision = decide_prices(
        problem if allocation is None else allocation.apply(problem),
        partial(_design_tests, fit, inputs, options),
        options.min_change,
        options.max_changes,
    )
    return decision, conflicts


def price_catalogue(
    fit: DemandFit,
    inputs: PricingInputs,
    options: RecommendationOptions,
    allocation: Allocation | None = None,
    withheld: dict[int, str] | None = None,
) -> Recommendations:
    """Price and explain every series of `fit`.

    Args:
        options: Validated options.
        allocation, withheld: For one of several partitions, its share of the targets, and the
            cause of each change that was withheld across partitions.
    """
    decision, conflicts = decide_catalogue(fit, inputs, options, allocation)
    decision.withheld.update(withheld or {})
    prices, constraints = decision.prices, inputs.problem.constraints
    gains = _compute_gains(inputs, prices)
    explainer = Explainer(inputs, decision, gains.total, options.objective, conflicts)
    reasons = list(explainer.iterate_reasons())
    append_warnings(reasons, constraints, prices, inputs.costs)
    return Recommendations(
        fit=fit,
        inputs=inputs,
        objective=options.objective,
        costs=inputs.costs,
        current=constraints.current,
        prices=prices,
        gains=gains,
        statuses=[reason.status for reason in reasons],
        reasons=[reason.text for reason in reasons],
        solution=decision.solution,
    )


def _compute_gains(inputs: PricingInputs, prices: FloatArray) -> Gains:
    """Return the gains in the coming period, without tax, and without demand beyond the stock."""
    demand, objective = inputs.problem.demand, inputs.period_objective
    current, limits = inputs.problem.constraints.current, inputs.clearance.unit_limits
    total, substitution = attribute_gains(demand, objective, current, prices)
    for sign, point in ((-1, prices), (1, current)):
        unmet_units = np.maximum(demand.predict_units(point) - limits, 0)
        total += sign * evaluate_terms(objective, point, unmet_units)
    return Gains(total / (1 + inputs.costs.tax), substitution / (1 + inputs.costs.tax))


def _design_tests(
    fit: DemandFit,
    inputs: PricingInputs,
    options: RecommendationOptions,
    solution: Solution,
) -> PriceTests:
    """Return the designed tests of the default policy, or another policy's departures."""
    polytope, constraints = solution.optimizer.polytope, solution.problem.constraints
    index = polytope.variables.series_index
    eligibility = polytope.eligibility[index]
    is_testable = get_allowed_moves(eligibility).testable
    is_testable &= (polytope.test_box.lower < polytope.test_box.upper)[index]
    is_unknown = is_testable & (eligibility == PricingEligibility.TESTED)
    offsets, values = np.zeros((2, len(index)))
    if options.policy is None and options.test_budget > 0:
        offsets, values = design_price_tests(
            fit,
            inputs.posterior,
            solution.prices,
            inputs.objective_costs,
            testable=is_testable,
            budget=options.test_budget,
            variable_index=index,
            same_price=options.same_price,
        )
    elif options.test_budget > 0 and not isinstance(options.policy, Greedy):
        normals = _draw_normals(fit, options.seed, np.unique(index, return_index=True)[1])
        offsets = compute_policy_offsets(options.policy, solution, inputs.posterior, normals)[index]
        offsets = np.where(is_testable & (np.abs(offsets) > MIN_POLICY_OFFSET), offsets, 0.0)
        offsets[is_unknown] = UNKNOWN_SLOPE_OFFSET * np.sign(normals[index, 0])[is_unknown]
    centers = compute_test_anchors(fit) if is_unknown.any() else constraints.current
    return PriceTests(offsets, np.where(is_unknown, centers, np.nan), values)


def _draw_normals(fit: DemandFit, seed: int, series: IntArray) -> FloatArray:
    """Return two draws for each of `series`, fixed by its name and its last period."""
    catalogue, sales, calendar = fit.history[:3]
    last = calendar.starts[fill_nan(sales.series.max(sales.period), 0).astype(int)]
    keys = ((catalogue.product[i], catalogue.store[i], str(last[i])) for i in series.tolist())
    return draw_normal(seed, (map(normalize_label, key) for key in keys))
