"""Reference optima that are independent of `solvers`: by vertex enumeration, or from SCIP."""

from itertools import combinations, permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linprog
from scipy.spatial import HalfspaceIntersection

from solvers import Polytope
from solvers.arrays import FloatArray
from solvers.problems import QuadraticProblem, QuarticReward


class VertexGraph(NamedTuple):
    """Vertices, and pairs of them among which are all the edges."""

    vertices: FloatArray
    edges: Any

    @classmethod
    def from_polytope(cls, polytope: Polytope) -> "VertexGraph":
        """Enumerate by Qhull, for a polytope that has finite bounds and is not flat."""
        identity = np.eye(polytope.dimension)
        A = np.vstack([polytope.A, identity, -identity])
        b = np.concatenate([polytope.b, polytope.upper, -polytope.lower])
        ball = np.column_stack([A, np.linalg.norm(A, axis=1)])
        interior_point = linprog(-np.eye(len(ball.T))[-1], ball, b, bounds=(None, None)).x[:-1]
        hull = HalfspaceIntersection(np.column_stack([A, -b]), interior_point)
        vertices_by_line: dict[tuple[int, ...], list[int]] = {}
        for vertex, facets in enumerate(hull.dual_facets):
            for line in combinations(sorted(facets), polytope.dimension - 1):
                vertices_by_line.setdefault(line, []).append(vertex)
        edges = [pair for pairs in vertices_by_line.values() for pair in combinations(pairs, 2)]
        return cls(hull.intersections, np.array(edges))

    @classmethod
    def from_vertices(cls, vertices: FloatArray) -> "VertexGraph":
        return cls(vertices, np.transpose(np.triu_indices(len(vertices))))

    def maximize_upper_bound(
        self, mean: FloatArray, covariance: FloatArray, radius: float
    ) -> float:
        return float(compute_upper_bounds(self.vertices, mean, covariance, radius).max())

    def maximize_sieved_mean(
        self, mean: FloatArray, covariance: FloatArray, radius: float, level: float
    ) -> float:
        """The optimum is a vertex above the level, or a point on an edge with U at the level."""
        uppers = compute_upper_bounds(self.vertices, mean, covariance, radius)
        is_feasible = uppers >= min(level, uppers.max())
        crossing = self.edges[is_feasible[self.edges].sum(axis=1) == 1]
        crossing = np.where(is_feasible[crossing[:, :1]], crossing, crossing[:, ::-1])
        above, below = self.vertices[crossing.T]
        for _ in range(50):
            middle = (above + below) / 2
            is_above = (compute_upper_bounds(middle, mean, covariance, radius) >= level)[:, None]
            above, below = np.where(is_above, middle, above), np.where(is_above, below, middle)
        return float((np.vstack([self.vertices[is_feasible], above]) @ mean).max())


def compute_upper_bounds(
    points: FloatArray, mean: FloatArray, covariance: FloatArray, radius: float
) -> FloatArray:
    variances = ((points @ covariance) * points).sum(axis=-1)
    return points @ mean + radius * np.sqrt(np.maximum(variances, 0.0))


def compute_profit_moments(
    prices: FloatArray, reward: QuarticReward
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and standard std of profit at each row of prices, from the definition."""
    terms, margins = np.insert(prices, 0, 1.0, axis=-1), prices - reward.offsets
    variances = np.square(np.einsum("irk,...k->...ir", reward.roots, terms)).sum(axis=-1)
    mean = (margins * (terms @ reward.means.T)).sum(axis=-1)
    return mean, np.sqrt((margins**2 * variances).sum(axis=-1))


def solve_quadratic_by_scip(polytope: Polytope, Q: FloatArray, c: FloatArray) -> FloatArray:
    model, x = _build_scip_model(polytope)
    epigraph = model.addVar(lb=None)
    model.addCons(epigraph <= x @ Q @ x + c @ x)
    return _solve_model(model, x, epigraph)


def solve_optimistic_by_scip(
    polytope: Polytope, mean: FloatArray, covariance: FloatArray, radius: float
) -> FloatArray:
    model, x = _build_scip_model(polytope)
    std = model.addVar()
    model.addCons(std * std <= x @ covariance @ x)
    return _solve_model(model, x, mean @ x + radius * std)


def _build_scip_model(polytope: Polytope) -> tuple[Any, Any]:
    import pyscipopt

    model = pyscipopt.Model()
    model.hideOutput()
    # These settings make SCIP several times faster on problems this small.
    model.setHeuristics(pyscipopt.SCIP_PARAMSETTING.FAST)
    model.setSeparating(pyscipopt.SCIP_PARAMSETTING.FAST)
    pairs = zip(polytope.lower.tolist(), polytope.upper.tolist(), strict=True)
    x = np.array([model.addVar(lb=lower, ub=upper) for lower, upper in pairs], dtype=object)
    for row, limit in zip(polytope.A, polytope.b, strict=True):
        model.addCons(row @ x <= limit)
    return model, x


def _solve_model(model: Any, x: Any, objective: Any) -> FloatArray:
    model.setParams({"limits/gap": 1e-7, "numerics/feastol": 1e-7})
    model.setObjective(objective, "maximize")
    model.optimize()
    return np.array([model.getVal(variable) for variable in x])


def list_assignments(order: int) -> FloatArray:
    """Return the vertices of the Birkhoff polytope: every permutation matrix, flattened."""
    return np.eye(order)[list(permutations(range(order)))].reshape(-1, order**2)


def read_box_qp(path: Path) -> QuadraticProblem:
    """Read a published box QP, which holds n, c and then Q of the objective x'Qx / 2 + c.x."""
    numbers = np.array(path.read_text().split(), dtype=float)
    size = int(numbers[0])
    Q, c = numbers[size + 1 :].reshape(size, size) / 2, numbers[1 : size + 1]
    return QuadraticProblem(Polytope(lower=np.zeros(size), upper=1), Q, c)
