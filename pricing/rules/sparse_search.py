"""Local search with ejection chains over grid prices, for any objective.

A trial moves one price along its grid, repairs the rows that this violates by moving other prices,
lets neighboring prices improve, and is undone unless the objective has risen. The nearest grid
prices are often not the most profitable ones, above all where a joint rule binds.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from pricing.rules.grids import TOLERANCE
from pricing.rules.kernels import find_next_grid_price, snap_price
from pricing.rules.sparse import SparseConstraints
from solvers.arrays import FloatArray, IntArray
from solvers.jit import jit_allocating, jit_inline, jit_kernel

MAX_PASSES = 50
# Along a binding row, the next good combination of grid prices may be several steps away.
MAX_TRIAL_STEPS = 3
MAX_TRIAL_MOVES = 64
MAX_REPAIR_CANDIDATES = 64
# On a finer grid than this fraction of the price, neighbors have too little to gain from a step.
MIN_COARSE_STEP = 0.01
# Gains as fractions of the objective's scale: above rounding error, and worth several moves.
MIN_GAIN, MIN_COMPOUND_GAIN = 1e-12, 1e-6


class Objective(Protocol):
    """A function to maximize, with optional nonlinear constraints, at a point that it tracks."""

    def evaluate_move(self, variable: int, price: float) -> tuple[float, float]:
        """Return the gain from changing one price, and the total violation after it."""

    def commit_move(self, variable: int, price: float) -> float:
        """Change one price, and return the gain."""

    def get_violation(self) -> float:
        """Return the total violation of the nonlinear constraints."""

    def get_scale(self, variable: int) -> float:
        """Return the magnitude of the terms that depend on one price."""


class Neighborhoods(NamedTuple):
    """Independent blocks of variables: block k is `order[starts[k]:starts[k + 1]]`.

    A variable's neighbors are the `width` variables that follow it in its block, cyclically.
    """

    order: IntArray
    starts: IntArray
    width: int


class SearchState(NamedTuple):
    """The prices, each row's slack, and the moves of the current trial."""

    prices: FloatArray
    slacks: FloatArray
    directions: IntArray  # The sign of each variable's move in this trial, or 0.
    moved_variables: IntArray
    previous_prices: FloatArray
    move_count: IntArray
    neighbors: IntArray


@jit_allocating
def search_prices(
    constraints: SparseConstraints,
    objective: Objective,
    neighborhoods: Neighborhoods,
    start: FloatArray,
) -> FloatArray:
    """Return a local maximum, from feasible grid prices `start` at which `objective` stands."""
    state = SearchState(
        start.copy(),
        constraints.rhs.copy(),
        np.zeros(len(start), dtype=np.int64),
        np.empty(MAX_TRIAL_MOVES, dtype=np.int64),
        np.empty(MAX_TRIAL_MOVES),
        np.zeros(1, dtype=np.int64),
        np.empty(neighborhoods.width, dtype=np.int64),
    )
    rows, order = constraints.rows, neighborhoods.order
    for row in range(len(state.slacks)):
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            term = rows.values[entry] * start[rows.indices[entry]]
            state.slacks[row] += TOLERANCE / 2 * abs(term) - term
    # A variable is tried again only after a price at or beside it has changed.
    is_stale = np.ones(len(start), dtype=np.bool_)
    for block in range(len(neighborhoods.starts) - 1):
        first = neighborhoods.starts[block]
        size = neighborhoods.starts[block + 1] - first
        width = min(neighborhoods.width, size - 1)
        for _ in range(MAX_PASSES):
            has_improved = False
            for offset in range(size):
                variable = order[first + offset]
                if not is_stale[variable]:
                    continue
                is_stale[variable] = False
                for k in range(width):
                    state.neighbors[k] = order[first + (offset + k + 1) % size]
                for direction in (-1, 1):
                    while _run_trial(constraints, objective, state, variable, direction, width):
                        has_improved = True
                        for k in range(-min(size, 16), min(size, 16)):
                            is_stale[order[first + (offset + k) % size]] = True
            if not has_improved:
                break
    prices: FloatArray = state.prices
    return prices


@jit_kernel
def _run_trial(
    constraints: SparseConstraints,
    objective: Objective,
    state: SearchState,
    variable: int,
    direction: int,
    width: int,
) -> bool:
    """Move `variable` in `direction`, let other prices respond, and keep the result if it gains."""
    gain, is_accepted, violation = 0.0, False, objective.get_violation()
    for _ in range(MAX_TRIAL_STEPS):
        previous = state.prices[variable]
        price = find_next_grid_price(constraints, variable, previous, direction)
        if math.isnan(price) or state.move_count[0] == MAX_TRIAL_MOVES:
            break
        gain += _record_move(constraints, objective, state, variable, price)
        is_blocked = _find_violated_row(constraints, state) >= 0
        is_blocked |= objective.get_violation() > violation
        gain += _repair_rows(constraints, objective, state)
        if _find_violated_row(constraints, state) >= 0:
            break
        is_coarse = abs(price - previous) > MIN_COARSE_STEP * previous
        if is_coarse or is_blocked:
            gain += _move_neighbors(constraints, objective, state, violation, width)
        threshold = MIN_GAIN if state.move_count[0] == 1 else MIN_COMPOUND_GAIN
        is_gain = gain > threshold * objective.get_scale(variable)
        remaining = objective.get_violation()
        is_accepted = remaining < violation * (1 - 1e-6) or (remaining <= violation and is_gain)
        if is_accepted or not is_blocked:
            break
    for index in range(state.move_count[0] - 1, -1, -1):
        moved = state.moved_variables[index]
        state.directions[moved] = 0
        if not is_accepted:
            _set_price(constraints, objective, state, moved, state.previous_prices[index])
    state.move_count[0] = 0
    return is_accepted


@jit_kernel
def _repair_rows(constraints: SparseConstraints, objective: Objective, state: SearchState) -> float:
    """Repair each violated row by the move with the best gain per unit. Return the total gain."""
    total_gain, rows = 0.0, constraints.rows
    while state.move_count[0] < MAX_TRIAL_MOVES:
        row = _find_violated_row(constraints, state)
        if row < 0:
            break
        first, size = rows.starts[row], rows.starts[row + 1] - rows.starts[row]
        best_variable, best_price, best_score = -1, 0.0, -math.inf
        for k in range(min(size, MAX_REPAIR_CANDIDATES)):
            entry = first + (state.moved_variables[0] + k) % size
            j, weight = rows.indices[entry], rows.values[entry]
            direction = -1 if weight > 0 else 1
            bound = constraints.lower[j] if weight > 0 else constraints.upper[j]
            if state.directions[j] == -direction or state.prices[j] == bound:
                continue
            price = snap_price(
                constraints, j, state.prices[j] + state.slacks[row] / weight, direction
            )
            price = bound if math.isnan(price) else price
            reduction = min(weight * (state.prices[j] - price), -state.slacks[row])
            if reduction > 0:
                score = objective.evaluate_move(j, price)[0] / reduction
                if score > best_score:
                    best_variable, best_price, best_score = j, price, score
        if best_variable < 0:
            break
        total_gain += _record_move(constraints, objective, state, best_variable, best_price)
    return total_gain


@jit_kernel
def _move_neighbors(
    constraints: SparseConstraints,
    objective: Objective,
    state: SearchState,
    max_violation: float,
    width: int,
) -> float:
    """Take the best single steps that restore the nonlinear constraints, and then that gain."""
    total_gain = 0.0
    while state.move_count[0] < MAX_TRIAL_MOVES:
        violation = objective.get_violation()
        is_repair = violation > max_violation
        best_variable, best_price, best_score = -1, 0.0, -math.inf if is_repair else 0.0
        for move in range(2 * width):
            j, direction = state.neighbors[move // 2], 2 * (move % 2) - 1
            price = find_next_grid_price(constraints, j, state.prices[j], direction)
            if math.isnan(price) or state.directions[j] == -direction:
                continue
            if not _satisfies_rows(constraints, state, j, price):
                continue
            gain, remaining = objective.evaluate_move(j, price)
            if remaining <= max_violation or (is_repair and remaining < violation):
                score = gain / (violation - remaining) if is_repair else gain
                if score > best_score:
                    best_variable, best_price, best_score = j, price, score
        if best_variable < 0:
            break
        total_gain += _record_move(constraints, objective, state, best_variable, best_price)
    return total_gain


@jit_inline
def _satisfies_rows(
    constraints: SparseConstraints, state: SearchState, variable: int, price: float
) -> bool:
    columns, step = constraints.columns, price - state.prices[variable]
    for entry in range(columns.starts[variable], columns.starts[variable + 1]):
        if columns.values[entry] * step > state.slacks[columns.indices[entry]]:
            return False
    return True


@jit_kernel
def _find_violated_row(constraints: SparseConstraints, state: SearchState) -> int:
    """Return a violated row of a variable that this trial has moved, or -1."""
    columns = constraints.columns
    for index in range(state.move_count[0]):
        variable = state.moved_variables[index]
        for entry in range(columns.starts[variable], columns.starts[variable + 1]):
            if state.slacks[columns.indices[entry]] < 0:
                return int(columns.indices[entry])
    return -1


@jit_kernel
def _record_move(
    constraints: SparseConstraints,
    objective: Objective,
    state: SearchState,
    variable: int,
    price: float,
) -> float:
    index = state.move_count[0]
    state.moved_variables[index], state.previous_prices[index] = variable, state.prices[variable]
    state.directions[variable] = 1 if price > state.prices[variable] else -1
    state.move_count[0] += 1
    return _set_price(constraints, objective, state, variable, price)


@jit_kernel
def _set_price(
    constraints: SparseConstraints,
    objective: Objective,
    state: SearchState,
    variable: int,
    price: float,
) -> float:
    columns, step = constraints.columns, price - state.prices[variable]
    for entry in range(columns.starts[variable], columns.starts[variable + 1]):
        state.slacks[columns.indices[entry]] -= columns.values[entry] * step
    state.prices[variable] = price
    return objective.commit_move(variable, price)
