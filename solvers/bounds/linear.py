"""OFUL and Sieved-Greedy for a linear reward, by vertex search and successive linear programming.

U(x) = mean.x + radius |root @ x| is convex, so its maximum is at a vertex, and the maximum of the
mean subject to U >= level is on an edge. Candidates come from enumeration where the vertices are
few, and otherwise from local search along edges. The back end refines them by LPs over tangents of
U, each of which underestimates U everywhere.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from solvers.arrays import FloatArray, IntArray
from solvers.bounds.base import Bounds
from solvers.bounds.linear_model import LinearModel
from solvers.bounds.relaxation import SocpRelaxation
from solvers.coordinates import compute_box_ranges, sum_active_normals
from solvers.feasible_region import FeasibleRegion
from solvers.problems import (
    BOUND_ENUMERATION_WORK,
    SEARCH_ENUMERATION_WORK,
    LinearReward,
    SearchOptions,
)
from solvers.solution import Solution

_REFINED_CANDIDATES = 6
_MAX_ITERATIONS = 100
_MIN_RELATIVE_GAIN = 1e-11


class LinearBounds(Bounds):
    """The confidence bounds of the reward theta.x."""

    _model: LinearModel

    def __init__(
        self, region: FeasibleRegion, reward: LinearReward, options: SearchOptions
    ) -> None:
        super().__init__(region, reward, options)
        self._model = LinearModel(reward, region)

    def _maximize_mean(self) -> Solution:
        return self._region.solve_linear(self._model.mean)

    def _search_upper_bound(self, start: FloatArray | None) -> None:
        if start is None and self._options.initial_point is not None:
            self._ascend(self._options.initial_point)
        if start is not None:
            self._ascend(start)
        elif graph := self._enumerate_for_search():
            self._ascend(graph[0][self._model.compute_upper_bounds(graph[0]).argmax()])
        else:
            for x in self._search_vertices(self._radius)[:1]:
                self._ascend(x)

    def _maximize_lower_bound(self) -> FloatArray:
        if not self._options.vertices_only:
            y = self._region.backend.cone(self._model.build_lower_bound_program())
            return self._region.uncenter_point(y[:-1])
        graph = self._enumerate_for_search()
        points = (
            graph[0]
            if graph
            else np.array([self._greedy.point, *self._search_vertices(-self._radius)])
        )
        return self._snap_to_vertex(points[self._model.compute_upper_bounds(points, -1.0).argmax()])

    def _search_sieved_mean(self, level: float, start: FloatArray | None) -> None:
        model, initial_point = self._model, self._options.initial_point
        if start is not None:
            self._follow_tangent_cuts(start, level)
            return
        starts, graph = (
            [] if initial_point is None else [initial_point],
            self._enumerate_for_search(),
        )
        if self._options.vertices_only:
            points = (
                graph[0]
                if graph
                else np.array([*self._search_vertices(self._radius, level), self._optimistic.point])
            )
            above = points[model.compute_upper_bounds(points) >= level - 1e-9 * abs(level)]
            for x in (*starts, *above[np.argsort(-above @ model.mean)[:_REFINED_CANDIDATES]]):
                self._snap_to_vertex(x)
            return
        if graph is None:
            candidates = self._search_vertices(self._radius, level)
            starts += [
                model.find_best_crossing(np.array(self._points + candidates), level),
                *candidates,
            ]
        elif self._region.polytope.vertices is None:
            starts.append(model.find_best_crossing(graph[0], level, graph[1]))
        else:
            self._points.append(model.find_best_crossing(graph[0], level))
        for x in starts:
            self._follow_tangent_cuts(x, level)

    def _is_exhaustive(self) -> bool:
        return self._region.polytope.vertices is not None

    def _build_relaxation(self, is_tight: bool) -> SocpRelaxation:
        box_ranges = partial(compute_box_ranges, self._region.centered.polytope)
        return self._model.build_relaxation(
            self._region.compute_lp_ranges if is_tight else box_ranges
        )

    def _generate_bounds(self, level: float | None, value: float) -> Iterator[float]:
        model = self._model
        graph = self._enumerate_for_search() or self._enumerate(BOUND_ENUMERATION_WORK)
        if graph is None:
            yield from model.generate_lagrangian_bounds(self._optimistic.point, level, value)
            if self._region.centered.polytope.A.size <= 5_000:  # It takes two LPs per axis.
                yield self._tight_relaxation.compute_bound(level)
            return
        points, edges = graph
        uppers = model.compute_upper_bounds(points)
        if level is None:
            yield float(uppers.max())
        elif self._options.vertices_only:
            is_above = uppers >= min(level, uppers.max()) - 1e-12 * abs(uppers).max()
            yield float((points[is_above] @ model.mean).max())
        else:
            level = min(level, uppers.max()) - 1e-13 * abs(uppers).max()
            yield float(model.mean @ model.find_best_crossing(points, level, edges))

    def _enumerate_for_search(self) -> tuple[FloatArray, IntArray | None] | None:
        if self._options.starts and not self._is_exhaustive() and self._region.reduced.dimension:
            return None
        return self._enumerate(SEARCH_ENUMERATION_WORK)

    def _enumerate(self, max_work: float) -> tuple[FloatArray, IntArray | None] | None:
        """Return all vertices, and the edges (None for every pair), unless there are too many."""
        if (vertices := self._region.polytope.vertices) is not None:
            return vertices, None
        graph = self._region.enumerate_vertices(max_work)
        return graph and (graph.points * self._region.scaling.matrices.column_scales, graph.edges)

    def _search_vertices(self, radius: float, level: float = math.inf) -> list[FloatArray]:
        """Return the best distinct local maxima of a `SearchObjective`, in decreasing order."""
        from solvers.vertex_search import RewardTerms, search_locally

        region, (mean, root) = self._region, self._model.compute_reduced_forms()
        points, timeout = search_locally(
            region.reduced,
            root.T @ root,
            min(len(root), region.reduced.dimension),
            self._options.count_random_starts(),
            region.time_limit if self._timeout is None else 0.0,
            RewardTerms(mean, root, radius, level),
        )
        self._timeout = self._timeout or timeout
        if (
            radius > 0 and not self._options.vertices_only
        ):  # An LP may time out before it refines them.
            self._points += map(
                region.scaling.unscale_point, filter(region.scaling.is_feasible, points)
            )
        return list(points * region.scaling.matrices.column_scales)

    def _visit_vertex(self, c: FloatArray) -> FloatArray:
        self._points.append(self._region.find_vertex(c))
        return self._points[-1]

    def _snap_to_vertex(self, x: FloatArray) -> FloatArray:
        """Return a vertex of the smallest face that contains x, from the back end."""
        if (vertices := self._region.polytope.vertices) is not None:
            self._points.append(vertices[np.square(vertices - x).sum(axis=1).argmin()])
            return self._points[-1]
        centered = self._region.centered
        widths = np.where(centered.half_widths > 0, centered.basis.diagonal(), 1.0)
        normal = sum_active_normals(centered.polytope, (x - centered.center) / widths)
        return self._visit_vertex(normal / widths * (centered.half_widths > 0))

    def _ascend(self, x: FloatArray) -> None:
        """Maximize the tangent of U at x, and repeat from that vertex until U stops increasing."""
        for _ in range(_MAX_ITERATIONS):
            gradient = self._model.compute_gradient(x)
            x, previous = self._visit_vertex(gradient), x
            if abs(gradient.dot(x - previous)) <= _MIN_RELATIVE_GAIN * abs(gradient).dot(abs(x)):
                break

    def _follow_tangent_cuts(self, x: FloatArray, level: float) -> None:
        """Replace U by its tangent at x, maximize the mean subject to that cut, and repeat."""
        model, best_mean = self._model, -math.inf
        for _ in range(_MAX_ITERATIONS):
            edge = self._find_edge(model.compute_gradient(x), level)
            if edge is None:
                break
            x = model.find_best_crossing(edge, level)
            self._points.append(x)
            if model.mean.dot(x) - best_mean <= _MIN_RELATIVE_GAIN * abs(level):
                break
            best_mean = model.mean.dot(x)

    def _find_edge(self, cut: FloatArray, level: float) -> FloatArray | None:
        """Return two points whose segment maximizes the mean subject to cut.x >= `level`.

        This is the dichotomic search of Aneja and Nair (1979) on the objectives cut.x and mean.x.
        It adds no row to the LP, so the back end keeps its warm start.
        """
        points = np.array(self._points)
        excess, means = points @ cut - level, points @ self._model.mean
        if excess.max() < 0:
            points = np.array([self._greedy.point, self._visit_vertex(cut)])
            excess, means = points @ cut - level, points @ self._model.mean
        if excess.max() < 0 or excess.min() >= 0:
            return None
        # Start from the best chord between known points. The greedy point is below every cut.
        i, j = np.meshgrid(np.flatnonzero(excess < 0), np.flatnonzero(excess >= 0))
        best = ((means[i] * excess[j] - means[j] * excess[i]) / (excess[j] - excess[i])).argmax()
        below, above = points[i.flat[best]], points[j.flat[best]]
        for _ in range(_MAX_ITERATIONS):
            chord = above - below
            normal = cut.dot(chord) * self._model.mean - self._model.mean.dot(chord) * cut
            vertex = self._visit_vertex(normal)
            if normal.dot(vertex - below) <= _MIN_RELATIVE_GAIN * abs(normal).dot(abs(chord)):
                break
            below, above = (below, vertex) if cut.dot(vertex) >= level else (vertex, above)
        return np.array([below, above])
