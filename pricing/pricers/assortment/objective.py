"""Linear demand for several products, and the quadratic profit that it implies."""

from typing import NamedTuple

import numpy as np

from pricing.rules.kernels import ConstraintArrays, is_in_polytope
from solvers.arrays import FloatArray
from solvers.jit import jit_allocating


class LinearDemand(NamedTuple):
    """Expected units of product i are coefficients[i] . (1, prices), at one round's covariates."""

    coefficients: FloatArray

    def compute_profit_terms(self, cost: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return Q and c such that the profit at prices p is p'Qp + c.p plus a constant."""
        slopes = np.ascontiguousarray(self.coefficients[:, 1:])
        return slopes, self.coefficients[:, 0] - cost.dot(slopes)


@jit_allocating
def solve_interior_optimum(
    constraints: ConstraintArrays, coefficients: FloatArray, cost: FloatArray
) -> FloatArray | None:
    """Solve the first-order conditions by Gaussian elimination, far faster than a QP solver.

    Returns None if the profit is not strictly concave or its maximum is outside the polytope.
    """
    count = len(cost)
    system, prices = np.empty((count, count)), np.empty(count)
    for i in range(count):
        prices[i] = coefficients[i, 0]
        for j in range(count):
            system[i, j] = -coefficients[i, 1 + j] - coefficients[j, 1 + i]
            prices[i] -= cost[j] * coefficients[j, 1 + i]
    for i in range(count):
        if not system[i, i] > 0:
            return None
        for j in range(i + 1, count):
            ratio = system[i, j] / system[i, i]
            prices[j] -= ratio * prices[i]
            for k in range(j, count):
                system[j, k] -= ratio * system[i, k]
    for i in range(count - 1, -1, -1):
        for j in range(i + 1, count):
            prices[i] -= system[i, j] * prices[j]
        prices[i] /= system[i, i]
    return prices if is_in_polytope(constraints, prices) else None
