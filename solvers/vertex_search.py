"""Multi-start local search and vertex enumeration, on the kernels of `solvers.pivoting`.

Import this module lazily, because it loads numba. Its random numbers have a fixed seed, so results
are reproducible. Its points are candidates, which callers refine and check through a back end.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from solvers.arrays import FloatArray, IntArray
from solvers.coordinates import ReducedPolytope
from solvers.errors import TimeLimitError, create_timeout_error
from solvers.pivoting import SearchObjective, Tableau, enumerate_bases, run_local_search

_PERTURBATION = 1e-8
_MIN_STARTS, _MAX_STARTS = 8, 64
# In multiplications: the work of the default starts, and of one call between checks of the clock.
_SEARCH_WORK, _BATCH_WORK = 1.2e8, 5e7
_MAX_BATCH_SIZE = 32
_RESTARTS_PER_START, _PARENT_COUNT, _RESTART_STRENGTHS = 2, 4, (0.7, 2.5)
_MAX_CANDIDATES = 6


class RewardTerms(NamedTuple):
    """A reward's mean and covariance root, which multiply (1, y). See `SearchObjective`."""

    mean: FloatArray
    root: FloatArray
    radius: float
    level: float


class VertexGraph(NamedTuple):
    """The vertices of a polytope in scaled coordinates, and its edges as pairs of indices.

    A degenerate vertex appears once for each of its bases. The convex hull of the points contains
    the polytope, because the points include an optimal basic solution of every LP.
    """

    points: FloatArray
    edges: IntArray


def enumerate_vertices(reduced: ReducedPolytope, max_work: float) -> VertexGraph | None:
    """Return the vertex graph, or None if it takes more than about `max_work` multiplications."""
    size = reduced.dimension
    if not size:
        return VertexGraph(reduced.origin[None], np.empty((0, 2), np.int64))
    capacity = int(max_work / ((len(reduced.rows) + 4) * (size + 4)))
    if capacity <= size:
        return None
    rng = np.random.default_rng(0)
    tableau = _create_tableau(reduced, reduced.rows, rng)
    keys = rng.integers(2**62, size=reduced.limits.shape)
    table = np.full((2 << capacity.bit_length(), 2), -1)
    points, neighbors = np.empty((capacity, size)), np.empty((capacity, size), np.int64)
    count = enumerate_bases(
        tableau, keys, table, np.empty((capacity, 4), np.int64), points, neighbors
    )
    if not count or not _is_accurate(reduced, tableau):
        return None
    vertices, columns = (neighbors[:count] > np.arange(count)[:, None]).nonzero()
    edges = np.column_stack([vertices, neighbors[vertices, columns]])
    return VertexGraph(reduced.convert_to_scaled(points[:count]), edges)


def search_locally(
    reduced: ReducedPolytope,
    form: FloatArray,
    convex_count: int,
    start_count: int | None,
    time_limit: float,
    reward: RewardTerms | None = None,
) -> tuple[FloatArray, TimeLimitError | None]:
    """Run iterated local search from random vertices.

    Args:
        reduced: The polytope, with at least one variable.
        form: The symmetric matrix of a quadratic form in (1, y): the objective or, with a
            `reward`, its variance.
        convex_count: The number of its positive eigenvalues, or an upper limit.
        start_count: The default grows with `convex_count`, within a limit on the work.
        time_limit: Seconds, counted from the end of the first batch, which may compile.
        reward: The rest of a bandit objective.

    Returns:
        The best few distinct local maxima in scaled coordinates, in decreasing order, and the
        error to raise if the time ran out before the last start.
    """
    search, work = _IteratedSearch(reduced, form, reward), _estimate_work_per_start(reduced)
    if start_count is None:
        start_count = max(_MIN_STARTS, min(int(_SEARCH_WORK / work), 4 * convex_count, _MAX_STARTS))
    batch_size, deadline = min(1 + int(_BATCH_WORK / work), _MAX_BATCH_SIZE), math.inf
    for count, draw in (
        (start_count, search.draw_starts),
        (_RESTARTS_PER_START * start_count, search.draw_restarts),
    ):
        for first in range(0, count, batch_size):
            if time.perf_counter() > deadline:
                return search.get_candidates(), create_timeout_error("The local search", time_limit)
            search.run(draw(min(batch_size, count - first)))
            deadline = min(deadline, time.perf_counter() + time_limit)
    return search.get_candidates(), None


class _IteratedSearch:
    """The best local maxima so far, and the random directions that lead to further ones."""

    def __init__(
        self, reduced: ReducedPolytope, form: FloatArray, reward: RewardTerms | None
    ) -> None:
        size = reduced.dimension
        self._reduced, self._form, self._reward = reduced, form, reward
        self._rng = np.random.default_rng(0)
        self._points, self._scores = np.empty((0, size)), np.empty(0)
        mean, _, radius, level = reward or (np.zeros(size + 1), None, math.nan, math.inf)
        # The kernel's tolerances assume an objective of magnitude about 1.
        form_scale = float(abs(form[1:]).sum() / size) or 1.0
        scale = float(abs(mean[1:]).sum() + abs(radius) * form_scale**0.5) or 1.0
        form, slope = form / form_scale, mean[1:] / (scale if reward else 1.0)
        matrix = np.vstack([reduced.rows, slope, 2 * form[0, 1:], slope, form[1:, 1:]])
        self._tableau = _create_tableau(reduced, matrix, self._rng)
        terms = form[0, 0], radius * form_scale**0.5 / scale, (level - mean[0]) / scale
        self._objective = SearchObjective(*map(float, terms))

    def get_candidates(self) -> FloatArray:
        return self._reduced.convert_to_scaled(self._points)

    def draw_starts(self, count: int) -> FloatArray:
        """Draw isotropic directions or, for a reward, thetas on the confidence ellipsoid."""
        if self._reward is None:
            return self._rng.normal(size=(count, self._reduced.dimension))
        return self._draw_thetas(self._reward, np.zeros((count, len(self._reward.root))))

    def draw_restarts(self, count: int) -> FloatArray:
        """Perturb the gradients at the best points, since good local maxima tend to cluster."""
        parents = np.sort(self._rng.integers(min(len(self._points), _PARENT_COUNT), size=count))
        points = np.column_stack([np.ones(count), self._points[parents]])
        strengths = self._rng.uniform(*_RESTART_STRENGTHS, (count, 1))
        if self._reward is not None:
            return self._draw_thetas(
                self._reward, _normalize_rows(points @ self._reward.root.T) / strengths
            )
        gradients = _normalize_rows(points @ self._form[:, 1:])
        return np.asarray(gradients + strengths * _normalize_rows(self.draw_starts(count)))

    def run(self, directions: FloatArray) -> None:
        """Ascend from the vertex of each direction, and keep the best distinct results."""
        tableau = Tableau._make(array.copy() for array in self._tableau)
        points, scores = np.zeros(directions.shape), np.empty(len(directions))
        run_local_search(tableau, self._objective, _normalize_rows(directions), points, scores)
        points, scores = np.vstack([self._points, points]), np.append(self._scores, scores)
        kept = np.unique(-scores.round(5), return_index=True)[1][:_MAX_CANDIDATES]
        kept[0] = scores.argmax()
        self._points, self._scores = points[kept], scores[kept]

    def _draw_thetas(self, reward: RewardTerms, centers: FloatArray) -> FloatArray:
        rng, axes, count = self._rng, reward.root[:, 1:], len(centers)
        noise = _normalize_rows(rng.normal(size=centers.shape) * np.linalg.norm(axes, axis=1))
        # Under a level, the best vertices lie between the greedy and the optimistic ones.
        radii = reward.radius * (
            1.0 if math.isinf(reward.level) else rng.uniform(0.1, 1, (count, 1))
        )
        thetas = _normalize_rows(reward.mean[1:] + radii * _normalize_rows(centers + noise) @ axes)
        return np.asarray(thetas + 1e-4 * rng.normal(size=thetas.shape))  # This breaks ties.


def _normalize_rows(rows: FloatArray) -> FloatArray:
    return np.asarray(
        rows / np.maximum(np.sqrt(np.square(rows).sum(axis=1, keepdims=True)), 1e-300)
    )


def _estimate_work_per_start(reduced: ReducedPolytope) -> float:
    size, row_count = reduced.dimension, len(reduced.rows)
    return size**2 * (20.0 + 3 * row_count + 2 * min(size, 4 * row_count))


def _create_tableau(
    reduced: ReducedPolytope, matrix: FloatArray, rng: np.random.Generator
) -> Tableau:
    size, count = reduced.dimension, reduced.limits.shape[1]
    margins = _PERTURBATION * (1 + rng.random((2, count)))
    # An upper bound that the lower bounds imply, as on a simplex, must stay redundant.
    margins[1, np.isfinite(reduced.limits[0])] *= 4 * count
    limits = reduced.limits + margins * [[-1], [1]]
    indices, values, workspace = np.arange(count), np.zeros(count), np.zeros((2, size))
    return Tableau(matrix.copy(), indices, values, limits, reduced.limits, workspace)


def _is_accurate(reduced: ReducedPolytope, tableau: Tableau) -> bool:
    """Return whether the rounding error of all pivots is well below the perturbation."""
    size = reduced.dimension
    derivatives = np.empty((len(tableau.indices), size))
    derivatives[tableau.indices] = np.vstack([np.eye(size), tableau.matrix])
    state = np.column_stack([tableau.values, derivatives / abs(derivatives).max()])
    return bool(abs(reduced.rows @ state[:size] - state[size:]).max(initial=0) < _PERTURBATION / 10)
