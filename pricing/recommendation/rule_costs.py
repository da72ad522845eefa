"""What each rule costs: the gain from solving again without it, with the other rules in place.

Blocks are independent, so one solve drops a different rule in each. Targets keep their
multipliers, which price the change in their slack.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from pricing.numerics.segments import Segments
from pricing.recommendation import constraints as sources
from pricing.recommendation.constraints import SeriesConstraints
from pricing.recommendation.objective import evaluate_terms
from pricing.recommendation.solution import Solution, solve_problem
from pricing.rules import CurrencyUnit, PriceBound
from pricing.rules.grids import build_grid
from solvers.arrays import FloatArray, IntArray

# In one block, only this many of the rules that bind are costed, those on the most series first.
MAX_RULES_PER_BLOCK = 12
DESCRIPTIONS = {
    sources.ZONE: "one price in each zone",
    sources.FAMILY: "one price for each family",
    sources.COST: "the default floor at cost",
    sources.DEFAULT_STEP: "the default step",
    sources.OBSERVED_RANGE: "the default reach of one step outside the prices seen",
    sources.DRIFT: "the default limit on drift from early prices",
}


class RuleCost(NamedTuple):
    """The objective that a rule gives up in the coming period, and the prices that it changes."""

    description: str
    cost: float
    series_count: int


def compute_rule_costs(solution: Solution, include_defaults: bool = False) -> list[RuleCost]:
    """Return the cost of each rule that binds, largest first, in the units of the objective."""
    problem, optimizer = solution.problem, solution.optimizer
    blocks = optimizer.blocks._replace(
        segment_ids=optimizer.blocks.segment_ids[optimizer.polytope.variables.series_index]
    )
    lagrangian, rules = solution.build_lagrangian(), problem.constraints.rule_set.rules

    def evaluate_prices(prices: FloatArray, objective: FloatArray) -> FloatArray:
        return evaluate_terms(objective, prices, problem.demand.predict_units(prices))

    def solve_blocks(constraints: SeriesConstraints) -> FloatArray:
        relaxed = problem._replace(constraints=constraints).build_optimizer()
        point = relaxed.improve(relaxed.maximize(lagrangian), lagrangian, None)
        return relaxed.polytope.get_series_prices(point)

    schedule = _schedule_rules(solution, blocks, include_defaults)
    has_multipliers = len(schedule) and solution.multipliers.any()
    base = solve_blocks(problem.constraints) if has_multipliers else solution.prices
    totals: dict[str, FloatArray] = defaultdict(lambda: np.zeros(2))
    for dropped in schedule:
        prices = solve_blocks(_drop_rules(problem.constraints, dropped[blocks.segment_ids]))
        gains = blocks.sum(evaluate_prices(prices, lagrangian) - evaluate_prices(base, lagrangian))
        results = np.c_[gains, blocks.sum(prices != base)]
        for index in np.unique(dropped[dropped != sources.NO_RULE]).tolist():
            description = str(rules[index]) if index >= 0 else DESCRIPTIONS[index]
            totals[description] += results[dropped == index].sum(axis=0)
    targets = problem.targets
    for layer in np.unique(targets.layer_index[solution.multipliers > 0]):
        is_dropped = targets.layer_index == layer
        prices = solve_problem(problem._replace(targets=targets.remove_layer(layer))).prices
        gains = evaluate_prices(prices, problem.objective)
        gains -= evaluate_prices(solution.prices, problem.objective)
        for index in np.flatnonzero(is_dropped & (solution.multipliers > 0)):
            metric = targets.metrics[index]
            affected = np.isin(blocks.segment_ids, blocks.segment_ids[metric.series])
            totals[str(metric.rule)] += (
                gains[affected].sum(),
                (prices != solution.prices)[affected].sum(),
            )
    costs = [RuleCost(name, float(x[0]), int(x[1])) for name, x in totals.items()]
    # While prices converge, a rule can delay the losses that others force, and so seem to pay.
    costs = [entry for entry in costs if entry.cost > 0 and entry.series_count]
    return sorted(costs, key=lambda entry: -entry.cost)


def _schedule_rules(solution: Solution, blocks: Segments, include_defaults: bool) -> IntArray:
    """Return the rule to drop in each block, of shape (solves, blocks)."""
    series, rule_index = _find_binding_rules(solution)
    is_costed = (rule_index >= 0) | np.isin(rule_index, [sources.ZONE, sources.FAMILY])
    is_costed |= include_defaults & (rule_index != sources.NO_RULE)
    is_costed &= ~solution.problem.constraints.is_fixed[series]
    if not is_costed.any():
        return np.zeros((0, blocks.size), dtype=np.int64)
    width = rule_index.max() - sources.DRIFT + 1
    keys = blocks.segment_ids[series] * width + rule_index - sources.DRIFT
    keys, counts = np.unique(keys[is_costed], return_counts=True)
    block, code = np.divmod(keys[np.lexsort((-counts, keys // width))], width)
    positions = Segments(block, blocks.size).compute_positions()
    schedule = np.full(
        (min(positions.max() + 1, MAX_RULES_PER_BLOCK), blocks.size), sources.NO_RULE
    )
    is_scheduled = positions < MAX_RULES_PER_BLOCK
    schedule[positions[is_scheduled], block[is_scheduled]] = code[is_scheduled] + sources.DRIFT
    return schedule


def _find_binding_rules(solution: Solution) -> tuple[IntArray, IntArray]:
    """Return pairs of a series and a rule that one step along its grid could violate."""
    constraints, prices = solution.problem.constraints, solution.prices
    rule_set, rows, count = constraints.rule_set, constraints.rows, len(prices)
    above, below = rule_set.snap_up(prices * (1 + 1e-9)), rule_set.snap_down(prices * (1 - 1e-9))
    variables = solution.optimizer.polytope.variables
    index, members = variables.series_index, variables.members
    stores = sources.encode_labels(constraints.catalogue.store)
    products = constraints.catalogue.product_code
    bounds = constraints.list_bounds()
    masks = [
        *((np.greater(above, x.upper) | np.less(below, x.lower), x.rule_index) for x in bounds),
        (constraints.grid_index >= 0, rule_set.grid_rule_index),
        ((members.max(stores) > members.min(stores))[index], sources.ZONE),
        ((members.max(products) > members.min(products))[index], sources.FAMILY),
    ]
    pairs = [(np.flatnonzero(mask), np.broadcast_to(rule, count)[mask]) for mask, rule in masks]
    if len(rows.rhs):
        steps = np.nan_to_num([above - prices, prices - below], posinf=0).max(axis=0)
        is_tight = rows.matrix @ prices + abs(rows.matrix) @ steps > rows.rhs
        entries = rows.matrix[np.flatnonzero(is_tight)].tocoo()
        pairs.append((entries.col, rows.rule_index[is_tight][entries.row]))
    return np.concatenate([x[0] for x in pairs]), np.concatenate([x[1] for x in pairs])


def _drop_rules(constraints: SeriesConstraints, dropped: IntArray) -> SeriesConstraints:
    """Return `constraints` without the rule that `dropped` names for each series."""

    def drop_bound(bound: PriceBound) -> PriceBound:
        mask = np.where(bound.rule_index == dropped, np.nan, 1.0)
        return bound._replace(
            lower=np.multiply(bound.lower, mask), upper=np.multiply(bound.upper, mask)
        )

    catalogue, rule_set, rows = constraints.catalogue, constraints.rule_set, constraints.rows
    units, unit_index = np.unique(catalogue.currency_unit, return_inverse=True)
    grid_rules = np.where(
        rule_set.frozen.is_set, rule_set.frozen.rule_index, rule_set.grid_rule_index
    )
    loses_grid = (dropped >= 0) & (grid_rules == dropped)
    own_zones = constraints.zone_index.max() + 2 + sources.encode_labels(catalogue.store)
    is_row_dropped = rows.rule_index == dropped[rows.get_first_columns()]
    return constraints.map_bounds(drop_bound)._replace(
        rows=rows._replace(rhs=np.where(is_row_dropped, np.inf, rows.rhs)),
        family_index=np.where(
            dropped == sources.FAMILY, catalogue.product_code, constraints.family_index
        ),
        zone_index=np.where(dropped == sources.ZONE, own_zones, constraints.zone_index),
        grids=[*constraints.grids, *(build_grid([CurrencyUnit(unit)]) for unit in units)],
        grid_index=np.where(
            loses_grid, len(constraints.grids) + unit_index, constraints.grid_index
        ),
    )
