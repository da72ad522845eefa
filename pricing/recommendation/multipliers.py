"""Lagrange multipliers for constraints that span blocks, by nested regula falsi.

The search sees only each constraint's slack, which is a sum over series. So the blocks may be
solved in separate partitions, with only multipliers and partial sums passing between them.
"""

from collections.abc import Callable

import numpy as np

from solvers.arrays import FloatArray, IntArray

MAX_EVALUATIONS = 24
INITIAL_MULTIPLIER, GROWTH_FACTOR = 0.1, 6.0
# At this multiplier the objective no longer matters. Each inner layer's limit is larger still.
MAX_MULTIPLIER, LAYER_FACTOR = 1e3, 30.0
# The search ends at this duality gap, as a fraction of revenue, or this relative bracket width.
GAP_TOLERANCE, BRACKET_TOLERANCE = 2e-5, 0.02


def search_multipliers(
    evaluate_slacks: Callable[[FloatArray], FloatArray], layer_index: IntArray
) -> FloatArray:
    """Return about the smallest multipliers at which no slack is negative.

    A constraint that cannot hold together with those of lower layers gets the largest multiplier,
    which makes its violation as small as possible.

    Args:
        evaluate_slacks: Maximizes the Lagrangian for the given multipliers, and returns each
            constraint's slack as a fraction of the revenue that it covers.
        layer_index: Each constraint's layer. Those of one layer are searched simultaneously, so
            they should cover disjoint blocks.
    """
    layer_count = int(layer_index.max(initial=-1)) + 1
    guesses = np.full(len(layer_index), INITIAL_MULTIPLIER)

    def search_layer(layer: int, outer: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return all multipliers and slacks, given the multipliers of the layers above `layer`."""
        if layer < 0:
            return outer, evaluate_slacks(outer)
        mask = layer_index == layer
        limit = MAX_MULTIPLIER * LAYER_FACTOR ** (layer_count - 1 - layer)
        low, low_slack, high_slack, trial = np.zeros((4, mask.sum()))
        high, multipliers = np.full(len(low), np.inf), outer.copy()
        for evaluation in range(MAX_EVALUATIONS + 1):
            multipliers[mask] = trial
            result = search_layer(layer - 1, multipliers.copy())
            slack = result[1][mask]
            is_high = (slack >= 0) | (trial >= limit)
            high, high_slack = np.where(is_high, [trial, slack], [high, high_slack])
            low, low_slack = np.where(is_high, [low, low_slack], [trial, slack])
            has_bracket = high < np.inf
            upper = np.where(has_bracket, high, limit)
            is_done = (upper * high_slack <= GAP_TOLERANCE) | (
                low >= (1 - BRACKET_TOLERANCE) * upper
            )
            is_done = (is_done & has_bracket) | (evaluation >= MAX_EVALUATIONS - 1)
            if is_done.all() and (trial == upper).all():
                break
            fraction = np.clip(low_slack / np.minimum(low_slack - high_slack, -1e-300), 0.1, 0.9)
            # Aiming a little high keeps the feasible end of the bracket moving.
            inside = low + (fraction + 0.02) * (upper - low)
            beyond = np.minimum(np.maximum(GROWTH_FACTOR * low, guesses[mask]), limit)
            trial = np.where(is_done, upper, np.where(has_bracket, inside, beyond))
        guesses[mask] = np.where((trial > 0) & (trial < limit), trial, INITIAL_MULTIPLIER)
        return result

    return search_layer(layer_count - 1, np.zeros(len(layer_index)))[0]
