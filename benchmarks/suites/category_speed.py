"""The time to price categories jointly, on a generated chain with groups of ten products.

The joint solve has a 10% step, two gaps and the size rule in each group. Ours includes finding a
feasible point and rounding to cents. The baseline is the convex-concave procedure in log prices,
one exponential-cone program for each step in cvxpy with Clarabel, until a step gains under 0.01%.
It does not round, so profits are compared before rounding. `recommend` is timed whole, from a
DataFrame of 26 weeks: a longer history would add the same time to both sides.
"""

import time
from collections.abc import Iterator

import cvxpy as cp
import numpy as np
from scipy.sparse import csr_array

from benchmarks.measure import Row, build_speedup_row, format_duration, time_best_of
from pricing import recommend
from pricing.estimation.fitting import FitOptions
from pricing.recommendation.objective import PER_UNIT, evaluate_terms
from pricing.recommendation.options import RecommendationOptions
from pricing.recommendation.pipeline import compute_recommendations
from pricing.recommendation.solution import Solution, solve_problem
from pricing.sales.options import ReadOptions
from pricing.sales.synthetic_chain import generate_chain

GROUP_SIZE, CCP_TOLERANCE, MAX_CCP_STEPS = 10, 1e-4, 50


def measure_rows() -> Iterator[Row]:
    """Yield the measurements."""
    yield from measure_joint_solve()
    yield measure_whole_job()


def build_gaps(group_count: int) -> list[dict[str, object]]:
    """Return two own-brand gaps for each group."""
    suffixes = ["", *(f" #{number}" for number in range(1, group_count))]
    return [
        {"dearer": f"{brand} 1 l{suffix}", "cheaper": f"Own brand 1 l{suffix}", "ratio": 1.15}
        for suffix in suffixes
        for brand in ("Sunny", "Valley")
    ]


def measure_joint_solve(group_count: int = 256) -> Iterator[Row]:
    """Time the optimizer and the convex-concave procedure on one fitted problem."""
    rng = np.random.default_rng(0)
    history = generate_chain(group_count, 1, rng).simulate_history(104, rng)
    rules = {"max_change": 0.1, "size_discount": 0.02, "gaps": build_gaps(group_count)}
    solution = compute_recommendations(
        history,
        ReadOptions(brand="brand", size="size"),
        FitOptions("constant-elasticity"),
        RecommendationOptions(rules=rules, policy="greedy"),
        summarize=lambda _, result: result.solution,
    ).summaries[0]
    problem, index = solution.problem, solution.optimizer.polytope.variables.series_index
    ours = time_best_of(lambda: solve_problem(problem))
    start = time.perf_counter()
    baseline_profit = run_convex_concave(solution)
    baseline = time.perf_counter() - start
    work = f"Joint prices for {len(index):,} products in groups of {GROUP_SIZE}"
    yield build_speedup_row(work, ours, baseline, "cvxpy", 20)
    profit, rounded_profit = (
        evaluate_terms(problem.objective, prices, problem.demand.predict_units(prices)).sum()
        for prices in (
            solution.optimizer.maximize_continuous(problem.objective)[index],
            solution.prices,
        )
    )
    yield Row(
        "Their profit",
        f"{profit:,.0f} ({rounded_profit:,.0f} in cents)",
        f"cvxpy {baseline_profit:,.0f}",
        f"{profit / baseline_profit - 1:+.4%}",
        "as much",
        bool(profit >= baseline_profit),
    )


def run_convex_concave(solution: Solution) -> float:
    """Return the profit of the convex-concave procedure over the polytope of `solution`."""
    demand, polytope = solution.problem.demand, solution.optimizer.polytope
    order = np.argsort(demand.nest_index, kind="stable")
    index, nests = polytope.variables.series_index[order], demand.nest_index[order]
    current, slopes, nesting = (
        x[order] for x in (demand.reference_prices, demand.slopes, demand.nesting)
    )
    log_shares, units = np.log(demand.compute_shares()[order]), demand.reference_units[order]
    revenues, costs = units * current, -units * solution.problem.objective[PER_UNIT, order]
    # Every row is a ratio of two prices, which is linear in their logarithms.
    matrix = polytope.rows.matrix
    signs = matrix.sign()
    log_weights = csr_array(
        (signs.data * np.log(np.abs(matrix.data)), matrix.indices, matrix.indptr)
    )
    excess = matrix.maximum(0) @ polytope.anchor / -(matrix.minimum(0) @ polytope.anchor)
    log_prices = cp.Variable(len(polytope.anchor), bounds=[np.log(x) for x in polytope.box])
    constraints = [signs @ log_prices + log_weights.sum(axis=1) <= np.log(np.maximum(excess, 1))]
    changes = log_prices[index] - np.log(current)
    log_attractions = cp.multiply(slopes, changes)
    by_nest = cp.reshape(log_shares + log_attractions, (-1, GROUP_SIZE), order="C")
    log_inclusive = cp.log_sum_exp(by_nest, axis=1)[nests]
    log_units = log_attractions - cp.multiply(nesting, log_inclusive)
    log_prices.value, profit = np.log(polytope.anchor), -np.inf
    for _ in range(MAX_CCP_STEPS):
        step_revenues = revenues * np.exp(log_units.value + changes.value)
        previous, profit = profit, step_revenues.sum() - costs @ np.exp(log_units.value)
        if profit - previous < CCP_TOLERANCE * profit:
            break
        shares = np.exp(log_shares + log_attractions.value - log_inclusive.value)
        gradient = csr_array((shares, (nests, np.arange(len(nests)))))
        tangent = (
            log_inclusive.value + (gradient @ (log_attractions - log_attractions.value))[nests]
        )
        cost = costs @ cp.exp(log_attractions - cp.multiply(nesting, tangent))
        surrogate = (step_revenues @ (log_units + changes) - cost) / revenues.mean()
        cp.Problem(cp.Maximize(surrogate), constraints).solve(cp.CLARABEL)
    return float(max(profit, previous))


def measure_whole_job(group_count: int = 200, store_count: int = 50) -> Row:
    """Time `recommend` with and without rules."""
    rng = np.random.default_rng(0)
    history = generate_chain(group_count, store_count, rng).simulate_history(26, rng)
    rules = {
        "endings": [0.09],
        "endings_every": 0.1,
        "gaps": build_gaps(group_count),
        "targets": [{"metric": "price_index", "at_most": 1.0}],
    }
    recommend(history[history["category"] == "orange juice"], jobs=1)
    durations = []
    for options in ({}, {"zone": "zone", "rules": rules}):
        start = time.perf_counter()
        recommend(history, jobs=1, **options)
        durations.append(time.perf_counter() - start)
    plain, ruled = durations
    count = GROUP_SIZE * group_count * store_count
    return Row(
        f"`recommend` with zones, gaps, endings and a target, {count:,} series",
        format_duration(ruled),
        f"no rules {format_duration(plain)}",
        f"{ruled / plain:.2f} times as long",
        "3 times",
        ruled <= 3 * plain,
    )
