"""Exhaustive search over the grid prices of small blocks, which proves their optimum."""

import math

from pricing.rules.grids import TOLERANCE
from pricing.rules.kernels import find_next_grid_price
from pricing.rules.sparse import SparseConstraints
from pricing.rules.sparse_search import MIN_COMPOUND_GAIN, Neighborhoods, Objective
from solvers.arrays import FloatArray, IntArray
from solvers.jit import jit_allocating, jit_kernel

MAX_BLOCK_COMBINATIONS, MAX_TOTAL_COMBINATIONS = 50_000, 200_000


@jit_allocating
def enumerate_small_blocks(
    constraints: SparseConstraints, objective: Objective, blocks: Neighborhoods, start: FloatArray
) -> FloatArray:
    """Return `start`, at which `objective` stands, with the optimum of each small block.

    Blocks are taken in order until `MAX_TOTAL_COMBINATIONS` is spent. `objective` is then stale.
    """
    best, prices, budget = start.copy(), start.copy(), MAX_TOTAL_COMBINATIONS
    for block in range(len(blocks.starts) - 1):
        variables = blocks.order[blocks.starts[block] : blocks.starts[block + 1]]
        count = _count_combinations(constraints, variables)
        if len(variables) < 2 or count > min(budget, MAX_BLOCK_COMBINATIONS):
            continue
        budget -= count
        best_gain, best_violation, gain = 0.0, objective.get_violation(), 0.0
        min_gain = MIN_COMPOUND_GAIN * objective.get_scale(variables[0])
        for j in variables:
            prices[j] = constraints.lower[j]
            gain += objective.commit_move(j, prices[j])
        for _ in range(count):
            violation = objective.get_violation()
            is_better = violation < best_violation * (1 - 1e-6)
            is_better |= violation <= best_violation and gain > best_gain + min_gain
            if is_better and _satisfies_rows(constraints, variables, prices):
                best_gain, best_violation = gain, violation
                for j in variables:
                    best[j] = prices[j]
            for j in variables:  # Advance like an odometer.
                price = find_next_grid_price(constraints, j, prices[j], 1)
                prices[j] = constraints.lower[j] if math.isnan(price) else price
                gain += objective.commit_move(j, prices[j])
                if not math.isnan(price):
                    break
    return best


@jit_kernel
def _count_combinations(constraints: SparseConstraints, variables: IntArray) -> int:
    """Return the number of grid points, or any number above the limit if there are more."""
    total = 1
    for j in variables:
        count, price = 0, constraints.lower[j]
        while not math.isnan(price) and total * count <= MAX_BLOCK_COMBINATIONS:
            count, price = count + 1, find_next_grid_price(constraints, j, price, 1)
        total *= count
        if total > MAX_BLOCK_COMBINATIONS:
            break
    return total


@jit_kernel
def _satisfies_rows(
    constraints: SparseConstraints, variables: IntArray, prices: FloatArray
) -> bool:
    rows, columns = constraints.rows, constraints.columns
    for j in variables:
        for row in columns.indices[columns.starts[j] : columns.starts[j + 1]]:
            slack = constraints.rhs[row]
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                term = rows.values[entry] * prices[rows.indices[entry]]
                slack += TOLERANCE / 2 * abs(term) - term
            if slack < 0:
                return False
    return True
