"""Upper bounds on a non-concave quadratic over a polytope, by Lagrangian relaxation.

The product of two constraints' slacks is non-negative on the polytope, so adding products with
non-negative multipliers gives an overestimator. The bound is valid for any multipliers: secants
remove the remaining convexity, and LP duality bounds the concave result. Two methods approximate
the multipliers that make it tight:

- A diagonal shift uses each variable's two bounds. Its multipliers come from low-rank ascent on
  Shor's semidefinite relaxation (Burer and Monteiro, 2003).
- The reformulation-linearization technique (RLT) uses all pairs of constraints. Its multipliers
  come from ADMM on the doubly nonnegative relaxation.

A quadratic is a symmetric `form` M, with the value (1, y)' M (1, y).
"""

import math
import time
from contextlib import suppress

import numpy as np

from solvers.arrays import FloatArray
from solvers.backends import create_highs_backend
from solvers.coordinates import compute_box_ranges
from solvers.errors import InfeasibleError, SolverError
from solvers.polytope import Polytope, append_rows
from solvers.quadratic import MIN_CURVATURE, Quadratic, compute_tangent_bound

_LOW_RANK_ITERATIONS = 120
MAX_RLT_VARIABLES, _MAX_RLT_CONSTRAINTS = 200, 600
# The multiplications that ADMM, and the LPs for the ranges of convex directions, may take.
_ADMM_WORK, _RANGE_WORK = 8e9, 2e5
_MIN_ADMM_ITERATIONS, _MAX_ADMM_ITERATIONS = 60, 500
_OVER_RELAXATION = 1.6


class RltRelaxation:
    """ADMM on the matrix Z of all products of slacks, warm-started from one form to the next.

    Z is positive semidefinite with a known range, and also non-negative with a known Z[0, 0]. Each
    iteration projects onto these two sets in turn.
    """

    def __init__(self, polytope: Polytope, time_limit: float) -> None:
        self._polytope, self._time_limit = polytope, time_limit
        size, center = polytope.dimension, (polytope.lower + polytope.upper) / 2
        rows = np.vstack([np.eye(size), -np.eye(size), polytope.A])
        limits = np.concatenate([polytope.upper, -polytope.lower, polytope.b])
        half_ranges = np.linalg.norm(rows * (polytope.upper - center), axis=1)
        # Any subset of the rows gives a valid bound. Those that cut deepest into the box are kept.
        distances = (limits - rows @ center) / (half_ranges + 1e-12)
        distances[: 2 * size] = -np.inf
        kept = np.argsort(distances, kind="stable")[:_MAX_RLT_CONSTRAINTS]
        scales = np.maximum(np.hypot(limits, 0.3 * half_ranges), 1e-6)
        slacks = (np.column_stack([limits, -rows]) / scales[:, None])[kept]
        # Z[0, 0] alone fixes the scale of Z. Without this weight, ADMM oscillates for long.
        self._slacks = np.vstack([1.5 * math.sqrt(len(kept)) * np.eye(1, size + 1), slacks])
        self._basis, triangular = np.linalg.qr(self._slacks)
        self._inverse = np.linalg.inv(triangular)
        count = len(self._slacks)
        self._products, self._duals = np.zeros((2, count, count))
        affordable = int(_ADMM_WORK / (count * (size + 20) * (2 * count + 10 * size)))
        self.iteration_count = min(max(affordable, _MIN_ADMM_ITERATIONS), _MAX_ADMM_ITERATIONS)

    def compute_bound(self, form: FloatArray, iteration_count: int) -> tuple[float, FloatArray]:
        """Return a proven upper bound, and the relaxation's estimate of (1, y)(1, y)'."""
        basis, products, duals = self._basis, self._products, self._duals
        objective = self._inverse.T @ form @ self._inverse
        constant = basis[0] / np.linalg.norm(basis[0])
        objective -= (constant @ objective @ constant) * np.outer(constant, constant)
        penalty = (float(np.linalg.norm(objective)) or 1.0) / len(basis)
        deadline = time.perf_counter() + self._time_limit
        for _ in range(iteration_count):
            values, vectors = np.linalg.eigh(
                basis.T @ (products - duals) @ basis + objective / penalty
            )
            root = vectors[:, values > 0] * np.sqrt(values[values > 0])
            factor = basis @ root
            duals += _OVER_RELAXATION * (factor @ factor.T) + (1 - _OVER_RELAXATION) * products
            np.maximum(duals, 0.0, out=products)
            products[0, 0] = self._slacks[0, 0] ** 2
            duals -= products
            if time.perf_counter() > deadline:
                break
        multipliers = np.maximum(-duals, 0.0) * penalty
        multipliers[0, 0] = 0.0
        overestimator = form + self._slacks.T @ multipliers @ self._slacks
        root = self._inverse @ root
        moments = root @ root.T / (root[0] @ root[0] or 1.0)
        return compute_secant_bound(self._polytope, overestimator, self._time_limit), moments


def compute_lagrangian_bound(polytope: Polytope, form: FloatArray, time_limit: float) -> float:
    """Return the best bound of secants, a diagonal shift and RLT, on a polytope of inequalities."""
    bound = compute_shifted_bound(polytope, form, time_limit)
    has_rows = len(polytope.b) > 0
    # On a large box, RLT takes over ten times as long as the search, for a few percent.
    if polytope.dimension <= (MAX_RLT_VARIABLES if has_rows else 12):
        relaxation = RltRelaxation(append_range_rows(polytope, form, time_limit), time_limit)
        bound = min(bound, relaxation.compute_bound(form, relaxation.iteration_count)[0])
    return min(bound, compute_secant_bound(polytope, form, time_limit, use_lp_ranges=True))


def append_range_rows(polytope: Polytope, form: FloatArray, time_limit: float) -> Polytope:
    """Add the range of each convex direction as two rows, whose product is its secant."""
    directions = Quadratic.from_form(form).split_curvature()[1]
    if len(polytope.b) and 0 < len(directions) * polytope.A.size <= _RANGE_WORK:
        directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        with suppress(SolverError, InfeasibleError):
            lower, upper = create_highs_backend(polytope, time_limit).compute_ranges(directions)
            rows, limits = np.vstack([directions, -directions]), np.append(upper, -lower)
            return append_rows(polytope, rows, limits + 1e-9)
    return polytope


def compute_shifted_bound(polytope: Polytope, form: FloatArray, time_limit: float) -> float:
    """Return the bound of the diagonal shift that is tightest on the polytope's box."""
    center, radii = (polytope.lower + polytope.upper) / 2, (polytope.upper - polytope.lower) / 2
    to_box = np.diag(np.append(1.0, radii))
    to_box[1:, 0] = center
    shifts = _find_diagonal_shift(to_box.T @ form @ to_box) / radii**2
    # Add shifts[i] (y[i] - lower[i]) (upper[i] - y[i]).
    products = np.diag(np.append(-shifts @ (polytope.lower * polytope.upper), -shifts))
    products[0, 1:] = products[1:, 0] = shifts * center
    return compute_secant_bound(polytope, form + products, time_limit)


def compute_secant_bound(
    polytope: Polytope, form: FloatArray, time_limit: float, use_lp_ranges: bool = False
) -> float:
    """Replace each convex square by its secant, and bound the result. A failure gives infinity."""
    objective, scale = Quadratic.from_form(form).normalize()
    highs = create_highs_backend(polytope, time_limit)

    def compute_ranges(rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        if use_lp_ranges and 0 < len(rows) * polytope.A.size <= _RANGE_WORK:
            return highs.compute_ranges(rows)
        return compute_box_ranges(polytope, rows)

    try:
        concave, constant = objective.overestimate_by_secants(compute_ranges, MIN_CURVATURE / 100)
        point = highs.concave(concave.curvature)(concave.c)
        return float(form[0, 0] + scale * (constant + compute_tangent_bound(highs, concave, point)))
    except (SolverError, InfeasibleError):
        return math.inf


def _find_diagonal_shift(form: FloatArray) -> FloatArray:
    """Return multipliers of 1 - w[i]^2 >= 0 that make a form on [-1, 1]^n concave.

    Accelerated projected gradient ascent maximizes <form, V V'> over matrices V whose first row
    is a unit vector and whose other rows have a norm of at most 1.
    """
    size = len(form)
    form = form - np.diag(np.eye(1, size)[0] * form[0, 0])
    steps = 1 / np.maximum(np.linalg.norm(form, axis=1, keepdims=True) * 1.5, 1e-300)
    factor = previous = np.random.default_rng(0).normal(size=(size, 2 + math.isqrt(size))) / size
    for iteration in range(_LOW_RANK_ITERATIONS):
        extrapolated = factor + min(iteration / (iteration + 3), 0.8) * (factor - previous)
        previous, factor = factor, extrapolated + steps * form.dot(extrapolated)
        norms = np.sqrt(np.einsum("ij,ij->i", factor, factor))
        norms[1:] = np.maximum(norms[1:], 1.0)
        factor /= norms[:, None]
    shifts = np.maximum(np.einsum("ij,ij->i", form @ factor, factor)[1:], 0.0)
    return np.asarray(shifts + max(np.linalg.eigvalsh(form[1:, 1:] - np.diag(shifts))[-1], 0.0))
