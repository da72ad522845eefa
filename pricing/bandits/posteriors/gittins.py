"""The Gittins index of a Bernoulli arm, by Dinkelbach's method and backward induction."""

import math
from typing import Any

import numpy as np

from pricing.common.validation import check_float, check_scale
from solvers.arrays import FloatArray
from solvers.jit import jit_kernel

MAX_DISCOUNT = 0.999
# Backward induction is truncated at this multiple of the effective horizon, 1 / (1 - discount).
_HORIZON_MULTIPLE = 8
MAX_DEPTH = math.ceil(_HORIZON_MULTIPLE / (1 - MAX_DISCOUNT))


def gittins_index(alpha: float, beta: float, discount: float) -> float:
    """Return the constant reward per round that has the same discounted value as a Beta arm.

    Args:
        alpha: The first parameter of the arm's Beta posterior, above 0.
        beta: The second parameter, above 0.
        discount: The discount factor per round, from 0 to 0.999.

    Raises:
        ValueError: An argument is out of range.
    """
    alpha, beta = check_scale("alpha", alpha), check_scale("beta", beta)
    return compute_gittins_index(
        alpha, beta, check_discount(discount), np.zeros((4, MAX_DEPTH + 1))
    )


def check_discount(value: Any) -> float:
    """Return `value` as a discount factor from 0 to `MAX_DISCOUNT`."""
    return check_float("discount", value, 0, MAX_DISCOUNT)


@jit_kernel
def compute_gittins_index(
    alpha: float, beta: float, discount: float, workspace: FloatArray
) -> float:
    """Maximize the ratio of discounted reward to discounted time over all stopping times.

    `workspace` has 4 rows of at least `MAX_DEPTH` + 1 entries.
    """
    index = alpha / (alpha + beta)
    while True:
        gain, time = _solve_stopping(index, alpha, beta, discount, workspace)
        index += gain / time
        if not gain / time > 1e-7:
            return index


@jit_kernel
def _solve_stopping(
    retirement: float, alpha: float, beta: float, discount: float, workspace: FloatArray
) -> tuple[float, float]:
    """Return the optimal policy's discounted reward net of `retirement`, and its duration.

    `retirement` is the reward per round after stopping. The arm is pulled at least once, and its
    mean is treated as known at the truncation depth. A state is a number of successes, and
    stopping is optimal in states below `boundary`.
    """
    depth = math.ceil(_HORIZON_MULTIPLE / (1 - discount))
    gains, times, next_gains, next_times = workspace[0], workspace[1], workspace[2], workspace[3]
    for successes in range(depth + 1):
        advantage = (alpha + successes) / (alpha + beta + depth) - retirement
        gains[successes] = max(advantage, 0.0) / (1 - discount)
        times[successes] = (advantage > 0) / (1 - discount)
    boundary = 0
    for pulls in range(depth - 1, -1, -1):
        gains, times, next_gains, next_times = next_gains, next_times, gains, times
        boundary = min(max(boundary - 1, 0), pulls)
        _apply_bellman_step(
            gains[boundary : pulls + 1],
            times[boundary : pulls + 1],
            next_gains[boundary:],
            next_times[boundary:],
            alpha + boundary,
            1 / (alpha + beta + pulls),
            retirement,
            discount,
        )
        if boundary > 0:
            gains[boundary - 1] = times[boundary - 1] = 0.0
        while pulls > 0 and boundary <= pulls and gains[boundary] <= 0:
            gains[boundary] = times[boundary] = 0.0
            boundary += 1
    return gains[0], times[0]


@jit_kernel
def _apply_bellman_step(
    gains: FloatArray,
    times: FloatArray,
    next_gains: FloatArray,
    next_times: FloatArray,
    alpha: float,
    inverse_total: float,
    retirement: float,
    discount: float,
) -> None:
    for successes in range(len(gains)):
        mean = (alpha + successes) * inverse_total
        continuation = mean * next_gains[successes + 1] + (1 - mean) * next_gains[successes]
        gains[successes] = mean - retirement + discount * continuation
        times[successes] = 1 + discount * (
            mean * next_times[successes + 1] + (1 - mean) * next_times[successes]
        )
