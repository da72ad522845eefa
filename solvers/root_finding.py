"""Newton's method for the roots of a scalar function, in compiled kernels.

A function is passed as a named tuple with a compiled method, because numba cannot cache a kernel
that takes another kernel as an argument.
"""

import math
from typing import Protocol

from solvers.jit import jit_inline

TOLERANCE = 1e-13
"""The error of a root, relative to the width of the search interval."""
# Newton's method converges quadratically, so the error after a step this short is about TOLERANCE.
_STEP_TOLERANCE = 3e-7
_MAX_ITERATIONS = 200


class DifferentiableFunction(Protocol):
    """A scalar function with a first derivative."""

    def evaluate_with_derivative(self, x: float) -> tuple[float, float]:
        """Return f(x) and f'(x)."""


@jit_inline
def find_first_root(function: DifferentiableFunction, start: float, limit: float) -> float:
    """Return the first root from `start` towards `limit` at which the function is decreasing.

    The function must be convex if `limit > start`, and concave otherwise. Newton's iterates are
    then monotone, so a step that reverses or passes `limit` proves that there is no root, and
    `limit` is returned.
    """
    direction = 1.0 if limit > start else -1.0
    tolerance = _STEP_TOLERANCE * abs(limit - start)
    x = start
    for _ in range(_MAX_ITERATIONS):
        value, derivative = function.evaluate_with_derivative(x)
        if direction * value <= 0:
            break
        if derivative >= 0:
            return limit
        step = -value / derivative
        if direction * (x + step - limit) >= 0:
            return limit
        x += step
        if abs(step) <= tolerance:
            break
    return x


@jit_inline
def find_bracketed_root(
    function: DifferentiableFunction, level: float, x_above: float, x_below: float
) -> float:
    """Solve f(x) = `level` by Newton's method, safeguarded by bisection.

    Args:
        function: The function f.
        level: The target value.
        x_above: One end of the bracket, with f(x_above) >= `level`.
        x_below: The other end, on either side, with f(x_below) < `level`.
    """
    tolerance = TOLERANCE * abs(x_above - x_below)
    x = x_below
    for _ in range(_MAX_ITERATIONS):
        value, derivative = function.evaluate_with_derivative(x)
        if value >= level:
            x_above = x
        else:
            x_below = x
        step = (level - value) / derivative if derivative else math.inf
        if abs(step) <= tolerance or abs(x_above - x_below) <= tolerance:
            break
        is_in_bracket = min(x_above, x_below) < x + step < max(x_above, x_below)
        x = x + step if is_in_bracket else (x_above + x_below) / 2
    return x
