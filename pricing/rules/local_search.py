"""Local search with greedy repair over grid prices, for a quadratic objective p'Qp + c.p.

The nearest grid prices are often not the most profitable ones, above all where a joint rule binds.
Every price may respond to every move, which is both better and faster for an assortment of up to
about 20 products. `sparse_search` limits the neighborhoods, and so scales to a catalogue.
"""

import math
from typing import NamedTuple

import numpy as np

from pricing.rules.kernels import (
    ConstraintArrays,
    compute_slack,
    find_nearest_grid_price,
    find_next_grid_price,
    has_grid,
)
from solvers.arrays import FloatArray
from solvers.jit import jit_allocating, jit_inline, jit_kernel

MAX_PASSES = 30
# Along a binding row, the next good pair of grid prices may be several grid steps away.
MAX_TRIAL_STEPS = 3
# A repair makes at most one move per product, plus this many.
EXTRA_REPAIR_MOVES = 16
# Rows of `SearchState.table`.
PRICE, GRADIENT, DOWN, UP, LAST_STEP = range(5)


class SearchState(NamedTuple):
    """Each product's price, gradient, adjacent grid prices and last step, and each row's slack."""

    table: FloatArray
    slacks: FloatArray


@jit_allocating
def search_grid_prices(
    constraints: ConstraintArrays, Q: FloatArray, c: FloatArray, start: FloatArray
) -> FloatArray | None:
    """Return a feasible local maximum near `start`, or None if the repair of `start` fails.

    Each trial moves one price along its grid, and lets the others repair any violated row and then
    improve. It is accepted if the objective rises. Prices with no grid do not move.
    """
    count = len(start)
    best = SearchState(np.zeros((5, count)), np.empty(len(constraints.rhs)))
    trial = SearchState(np.zeros((5, count)), np.empty(len(constraints.rhs)))
    min_gain = _initialize_state(constraints, Q, c, start, best)
    _repair_and_improve(constraints, Q, best, -1, min_gain)
    if _compute_total_violation(constraints, best, 0, 0.0) > 0:
        return None
    for _ in range(MAX_PASSES):
        has_improved = False
        for move in range(2 * count):
            has_improved |= _try_move(constraints, Q, best, trial, move, min_gain)
        if not has_improved:
            break
    prices: FloatArray = best.table[PRICE].copy()
    return prices


@jit_kernel
def _try_move(
    constraints: ConstraintArrays,
    Q: FloatArray,
    best: SearchState,
    trial: SearchState,
    move: int,
    min_gain: float,
) -> bool:
    """Run one trial, and copy it to `best` if it gains more than `min_gain`."""
    _copy_state(best, trial)
    gain = 0.0
    for _ in range(MAX_TRIAL_STEPS):
        if math.isnan(_get_step(trial, move)):
            break
        gain += _apply_move(constraints, Q, trial, move)
        needed_repair = _compute_total_violation(constraints, trial, 0, 0.0) > 0
        gain += _repair_and_improve(constraints, Q, trial, move // 2, min_gain)
        if gain > min_gain and _compute_total_violation(constraints, trial, 0, 0.0) == 0:
            _copy_state(trial, best)
            return True
        if not needed_repair:
            break
    return False


@jit_kernel
def _initialize_state(
    constraints: ConstraintArrays,
    Q: FloatArray,
    c: FloatArray,
    start: FloatArray,
    state: SearchState,
) -> float:
    """Start at the nearest grid prices, and return the smallest gain above rounding error."""
    prices, magnitude = state.table[PRICE], 0.0
    for i in range(len(start)):
        _set_price(constraints, state, i, find_nearest_grid_price(constraints, i, start[i]))
    for i in range(len(start)):
        state.table[GRADIENT, i] = c[i]
        for j in range(len(start)):
            state.table[GRADIENT, i] += (Q[i, j] + Q[j, i]) * prices[j]
        magnitude += abs(c[i] * prices[i])
    for row in range(len(state.slacks)):
        state.slacks[row] = compute_slack(constraints, row, prices)
    return 1e-14 * magnitude


@jit_kernel
def _repair_and_improve(
    constraints: ConstraintArrays, Q: FloatArray, state: SearchState, fixed: int, min_gain: float
) -> float:
    """Move prices other than `fixed` until they are feasible and no move gains. Return the gain."""
    total_gain = 0.0
    for _ in range(len(Q) + EXTRA_REPAIR_MOVES):
        violation = _compute_total_violation(constraints, state, 0, 0.0)
        best_move, best_score = -1, -math.inf if violation > 0 else min_gain
        for move in range(2 * len(Q)):
            product, step = move // 2, _get_step(state, move)
            gain = _compute_gain(Q, state, product, step)
            if product == fixed or math.isnan(step) or (violation == 0 and gain <= best_score):
                continue
            if violation > 0 and _is_reversal(state, product, step):
                continue
            remaining = _compute_total_violation(constraints, state, product, step)
            if remaining == 0 or remaining < violation:
                score = gain / (violation - remaining) if violation > 0 else gain
                if score > best_score:
                    best_move, best_score = move, score
        if best_move < 0 and violation > 0:
            best_move = _find_chain_move(constraints, Q, state, fixed)
        if best_move < 0:
            break
        total_gain += _apply_move(constraints, Q, state, best_move)
    return total_gain


@jit_kernel
def _find_chain_move(
    constraints: ConstraintArrays, Q: FloatArray, state: SearchState, fixed: int
) -> int:
    """Return the cheapest move that reduces the first violation, even if it violates other rows."""
    row = 0
    while state.slacks[row] >= 0:
        row += 1
    best_move, best_gain = -1, -math.inf
    for move in range(2 * len(Q)):
        product, step = move // 2, _get_step(state, move)
        is_repair = constraints.matrix[row, product] * step < 0 and product != fixed
        gain = _compute_gain(Q, state, product, step)
        if is_repair and not _is_reversal(state, product, step) and gain > best_gain:
            best_move, best_gain = move, gain
    return best_move


@jit_inline
def _get_step(state: SearchState, move: int) -> float:
    """Return the price change of `move`, or NaN. Move 2j lowers price j, and 2j + 1 raises it."""
    return float(state.table[DOWN + move % 2, move // 2] - state.table[PRICE, move // 2])


@jit_inline
def _is_reversal(state: SearchState, product: int, step: float) -> bool:
    """Reversals are tabu during a repair, which could otherwise cycle between two rows."""
    return bool(step * state.table[LAST_STEP, product] < 0)


@jit_inline
def _compute_gain(Q: FloatArray, state: SearchState, product: int, step: float) -> float:
    return float(step * (state.table[GRADIENT, product] + step * Q[product, product]))


@jit_inline
def _compute_total_violation(
    constraints: ConstraintArrays, state: SearchState, product: int, step: float
) -> float:
    """Return the sum of the rows' violations if the price of `product` changed by `step`."""
    total = 0.0
    for row in range(len(state.slacks)):
        total += max(constraints.matrix[row, product] * step - state.slacks[row], 0.0)
    return total


@jit_kernel
def _apply_move(
    constraints: ConstraintArrays, Q: FloatArray, state: SearchState, move: int
) -> float:
    product, step = move // 2, _get_step(state, move)
    gain = _compute_gain(Q, state, product, step)
    for other in range(len(Q)):
        state.table[GRADIENT, other] += (Q[other, product] + Q[product, other]) * step
    for row in range(len(state.slacks)):
        state.slacks[row] -= constraints.matrix[row, product] * step
    _set_price(constraints, state, product, state.table[DOWN + move % 2, product])
    state.table[LAST_STEP, product] = step
    return gain


@jit_kernel
def _set_price(
    constraints: ConstraintArrays, state: SearchState, product: int, price: float
) -> None:
    state.table[PRICE, product] = price
    state.table[DOWN, product] = state.table[UP, product] = math.nan
    if has_grid(constraints, product):
        state.table[DOWN, product] = find_next_grid_price(constraints, product, price, -1)
        state.table[UP, product] = find_next_grid_price(constraints, product, price, 1)


@jit_kernel
def _copy_state(source: SearchState, target: SearchState) -> None:
    for product in range(source.table.shape[1]):
        for field in range(LAST_STEP):
            target.table[field, product] = source.table[field, product]
        target.table[LAST_STEP, product] = 0.0
    for row in range(len(source.slacks)):
        target.slacks[row] = source.slacks[row]
