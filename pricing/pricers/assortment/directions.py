"""Test directions that conform to the nearly active constraints, as in generating set search."""

import math

import numpy as np

from pricing.bandits.posteriors.gaussian import compute_dot_product
from pricing.rules.kernels import ConstraintArrays, compute_slack
from solvers.arrays import BoolArray, FloatArray
from solvers.jit import jit_allocating, jit_kernel

# A constraint within this many steps of the prices counts as active.
ACTIVE_DISTANCE = 0.3


@jit_allocating
def compute_directions(
    constraints: ConstraintArrays, prices: FloatArray, steps: FloatArray
) -> FloatArray:
    """Return one direction per row, as the change of the prices in one step along it.

    With no active constraint these are the coordinate axes. Otherwise each active constraint has
    one direction that changes its slack alone, and the rest span the null space of them all. Two
    prices that a gap links are then tested together, and apart only while the gap is uncertain.
    """
    count = len(prices)
    normals, distances = _compute_normals_and_distances(constraints, prices, steps)
    axes, is_assigned = np.zeros((count, count)), np.zeros(count, np.bool_)
    for product in range(count):
        axes[product, product] = 1.0
    projections, reflector = np.empty(count), np.empty(count)
    while True:
        nearest = 0
        for index in range(len(distances)):
            nearest = index if distances[index] < distances[nearest] else nearest
        if distances[nearest] >= ACTIVE_DISTANCE:
            break
        distances[nearest] = math.inf
        _align_axes(normals[nearest], axes, is_assigned, projections, reflector)
    for axis in axes:
        max_norm = 0.0
        for product in range(count):
            max_norm = max(max_norm, abs(axis[product]))
        for product in range(count):
            component = axis[product] / max_norm
            axis[product] = component * steps[product] if abs(component) > 1e-10 else 0.0
    return axes


@jit_kernel
def compute_max_step(
    constraints: ConstraintArrays, prices: FloatArray, direction: FloatArray, sign: float
) -> float:
    """Return the largest t that keeps prices + t sign direction in the polytope (ratio test)."""
    max_step = math.inf
    for product in range(len(prices)):
        change = sign * direction[product]
        if change != 0:
            bound = constraints.upper[product] if change > 0 else constraints.lower[product]
            max_step = min(max_step, (bound - prices[product]) / change)
    for row in range(len(constraints.rhs)):
        weights, rhs = constraints.matrix[row], constraints.rhs[row]
        change = sign * compute_dot_product(weights, direction)
        if change > 1e-13 * abs(rhs) and change > 1e-13 * _sum_magnitudes(weights, prices):
            max_step = min(max_step, (rhs - compute_dot_product(weights, prices)) / change)
    return max(max_step, 0.0)


@jit_kernel
def _sum_magnitudes(weights: FloatArray, prices: FloatArray) -> float:
    total = 0.0
    for product in range(len(prices)):
        total += abs(weights[product] * prices[product])
    return total


@jit_allocating
def _compute_normals_and_distances(
    constraints: ConstraintArrays, prices: FloatArray, steps: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the unit normal and the distance, in steps, of each bound and then of each row."""
    count, row_count = len(prices), len(constraints.rhs)
    normals, distances = np.zeros((count + row_count, count)), np.empty(count + row_count)
    for product in range(count):
        normals[product, product] = 1.0
        lower, upper, price = (
            constraints.lower[product],
            constraints.upper[product],
            prices[product],
        )
        distances[product] = min(price - lower, upper - price) / steps[product] - (lower == upper)
    for row in range(row_count):
        normal = normals[count + row]
        for product in range(count):
            normal[product] = constraints.matrix[row, product] * steps[product]
        norm = math.sqrt(compute_dot_product(normal, normal)) or 1.0
        for product in range(count):
            normal[product] /= norm
        distances[count + row] = max(compute_slack(constraints, row, prices), 0.0) / norm
    return normals, distances


@jit_kernel
def _align_axes(
    normal: FloatArray,
    axes: FloatArray,
    is_assigned: BoolArray,
    projections: FloatArray,
    reflector: FloatArray,
) -> None:
    """Assign one free axis to a constraint, and make all the others orthogonal to its `normal`.

    A Householder reflection keeps the free axes orthonormal. A normal that depends linearly on
    earlier ones changes nothing. `projections` and `reflector` are workspace.
    """
    count, pivot, norm = len(normal), -1, 0.0
    for i in range(count):
        projections[i] = compute_dot_product(axes[i], normal)
        if not is_assigned[i]:
            norm += projections[i] ** 2
            pivot = i if pivot < 0 or abs(projections[i]) > abs(projections[pivot]) else pivot
    if norm < 1e-12:
        return
    norm = math.copysign(math.sqrt(norm), projections[pivot])
    for j in range(count):
        component = 0.0
        for i in range(count):
            component += 0.0 if is_assigned[i] else projections[i] * axes[i, j] / norm
        reflector[j], axes[pivot, j] = axes[pivot, j] + component, component
    for i in range(count):
        if i != pivot and projections[i] != 0:
            source = axes[pivot] if is_assigned[i] else reflector
            ratio = projections[i] / (norm if is_assigned[i] else norm + projections[pivot])
            for j in range(count):
                axes[i, j] -= ratio * source[j]
    is_assigned[pivot] = True
