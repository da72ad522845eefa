"""Maximization of x'Qx + c.x over a region, by the method that suits Q and the region.

A concave QP is one solve. A non-concave QP is a multi-start local search whose best results are
refined by the convex-concave procedure, and its bound is a Lagrangian relaxation.
"""

import itertools
import math
from contextlib import suppress
from functools import partial

import numpy as np

from solvers.arrays import FloatArray
from solvers.backends import Backend, create_highs_backend
from solvers.coordinates import ReducedPolytope, compute_box_ranges
from solvers.errors import SolverError, TimeLimitError, UnboundedError
from solvers.feasible_region import FeasibleRegion
from solvers.lagrangian import compute_lagrangian_bound
from solvers.polytope import MAX_DENSE_VARIABLES, Matrix, Polytope
from solvers.problems import BOUND_ENUMERATION_WORK, SearchOptions
from solvers.quadratic import ConvexConcaveProcedure, Quadratic, compute_tangent_bound, is_concave
from solvers.solution import Solution, is_gap_closed
from solvers.validation import is_sparse

# A larger concave QP that is sparse or lacks bounds is solved by an interior-point method.
_MAX_ACTIVE_SET_VARIABLES = 200
# So is the first one with more missing bounds than this, as a bounding box pays only if reused.
_MAX_OPEN_VARIABLES = 20
_REFINED_CANDIDATES = 3
# With this few convex directions, a grid of starts along them replaces the local search.
_MAX_GRID_DIRECTIONS = 2


def solve_quadratic_program(
    region: FeasibleRegion, Q: Matrix, c: FloatArray, options: SearchOptions, constant: float = 0.0
) -> Solution:
    """Maximize x'Qx + c.x + constant. Q may be sparse."""
    if not region.is_dense_box or is_sparse(Q):
        polytope, is_first, region.has_solved_qp = region.polytope, not region.has_solved_qp, True
        open_count = np.count_nonzero(np.isinf(polytope.upper - polytope.lower))
        is_large = len(c) > _MAX_ACTIVE_SET_VARIABLES and polytope.vertices is None
        is_large |= is_first and int(open_count) > _MAX_OPEN_VARIABLES
        is_default = region.backend_type.concave is Backend.concave or len(c) > MAX_DENSE_VARIABLES
        if is_large and is_default and is_concave(Q):
            return _solve_by_interior_point(region, Q, c, constant)
        try:
            region = region.convert_for_search()
        except UnboundedError:
            if not is_concave(Q):
                raise
            region = region.truncate(_solve_by_interior_point(region, Q, c, 0.0).point, dense=True)
        Q = Q.toarray() if is_sparse(Q) else Q
    return _DenseProgram(region, Q, c, constant).solve(options)


def _solve_by_interior_point(
    region: FeasibleRegion, Q: Matrix, c: FloatArray, constant: float
) -> Solution:
    """Solve a concave QP without dense matrices or a bounding box."""
    from scipy.sparse import csr_array, diags_array

    from solvers.backends.clarabel import solve_concave_program

    scaling, Q, c = region.scaling, csr_array(Q), c.copy()
    basis, hessian = diags_array(scaling.matrices.column_scales), Q + Q.T
    curvature, gradient = -(basis @ hessian @ basis), scaling.scale_gradient(c)
    scale = max(abs(curvature).max(), abs(gradient).max()) or 1.0

    def build_solution(x: FloatArray) -> Solution:
        value, slope = float((Q @ x + c) @ x) + constant, hessian @ x + c

        def compute_bound() -> float:
            with suppress(SolverError):
                boxed = region if scaling.is_boxed else region.truncate(x, dense=False)
                return value + boxed.compute_linear_bound(slope) - float(slope @ x)
            return math.inf

        return Solution(x, value, compute_bound)

    try:
        z = solve_concave_program(
            scaling.scaled, curvature / scale, region.time_limit, gradient / scale
        )
        return build_solution(region.unscale_point(z))
    except TimeLimitError as error:
        error.solution = build_solution(scaling.unscale_point(region.origin))
        if not scaling.is_boxed:  # The truncated region need not contain a maximizer.
            error.solution.bound = math.inf
        raise


def _create_start_grid(polytope: Polytope, directions: FloatArray) -> FloatArray:
    """Return a point for each combination of the ends and the middle of the directions' ranges."""
    lower, upper = compute_box_ranges(polytope, directions)
    grid = np.array(list(itertools.product(*np.column_stack([lower, (lower + upper) / 2, upper]))))
    return np.asarray(np.linalg.solve(directions @ directions.T, grid.T).T @ directions)


class _DenseProgram:
    """One QP over a dense box. Points are scaled, and `_points` holds the feasible ones found."""

    def __init__(
        self, region: FeasibleRegion, Q: FloatArray, c: FloatArray, constant: float
    ) -> None:
        self._region, self._Q, self._c, self._constant = region, Q, c, constant
        self._objective = region.scaling.scale_quadratic(Q, c)
        self._points = [region.origin]
        self._exact_bound = math.inf

    def solve(self, options: SearchOptions) -> Solution:
        region, objective = self._region, self._objective
        if region.scaling.has_fixed_variables:
            objective = objective.substitute_fixed_variables(region.scaling.scaled)
        objective = objective.normalize()[0]
        try:
            if objective.is_strictly_concave():
                z = region.backend.concave(objective.curvature)(objective.c)
                return self._build_solution(z, is_concave=True)
            procedure = ConvexConcaveProcedure(region.backend, objective)
            if not len(procedure.convex_directions):
                return self._build_solution(procedure.run(region.origin), is_concave=True)
            self._search(procedure, options)
            if options.exact:
                self._solve_globally(procedure)
        except TimeLimitError as error:
            error.solution = self._build_solution(self._select_best_point(), is_concave=False)
            raise
        return self._build_solution(self._select_best_point(), is_concave=False)

    def _search(self, procedure: ConvexConcaveProcedure, options: SearchOptions) -> None:
        region, directions = self._region, procedure.convex_directions
        if options.initial_point is not None:
            self._points = [region.project_point(options.initial_point)]
            self._points.append(procedure.run(self._points[0]))
        if options.starts is None and len(directions) <= _MAX_GRID_DIRECTIONS:
            starts = _create_start_grid(region.scaling.scaled, directions)
        elif region.reduced.dimension:
            starts = self._search_locally(options, len(directions))
        else:
            return
        if len(starts):
            maxima = [procedure.run(z, is_coarse=True) for z in starts]
            self._points.append(procedure.run(max(maxima, key=self._objective.evaluate)))

    def _search_locally(self, options: SearchOptions, convex_count: int) -> FloatArray:
        from solvers.vertex_search import search_locally

        region, reduced = self._region, self._region.reduced
        form, start_count = self._build_form(reduced), options.count_random_starts()
        points, timeout = search_locally(
            reduced, form, convex_count, start_count, region.time_limit
        )
        self._points += filter(region.scaling.is_feasible, points[:1])
        if timeout:
            raise timeout
        return points[:_REFINED_CANDIDATES]

    def _solve_globally(self, procedure: ConvexConcaveProcedure) -> None:
        from solvers.backends.scip import ScipProgram

        Q, centered = self._Q, self._region.centered
        program = ScipProgram(centered.polytope, self._region.time_limit)
        objective = Quadratic.from_basis(Q, self._c + (Q + Q.T) @ centered.center, centered.basis)
        w, bound, timeout = program.maximize(program.build_quadratic(*objective))
        self._exact_bound = self._evaluate(centered.center) + bound
        if w is not None:
            self._points.append(procedure.run(centered.convert_to_scaled(w)))
        if timeout:
            raise timeout

    def _select_best_point(self) -> FloatArray:
        return max(reversed(self._points), key=self._objective.evaluate)

    def _evaluate(self, x: FloatArray) -> float:
        return float((self._Q.dot(x) + self._c).dot(x)) + self._constant

    def _build_form(self, reduced: ReducedPolytope) -> FloatArray:
        """Return the objective, less its value at the origin, as a form in (1, y)."""
        objective, jacobian = self._objective, reduced.jacobian
        form = np.zeros((reduced.dimension + 1,) * 2)
        form[0, 1:] = form[1:, 0] = objective.compute_gradient(reduced.origin) @ jacobian / 2
        form[1:, 1:] = jacobian.T @ objective.curvature @ jacobian / -2
        return form

    def _build_solution(self, z: FloatArray, is_concave: bool) -> Solution:
        x = self._region.unscale_point(z)
        value = self._evaluate(x)
        return Solution(x, value, partial(self._compute_bound, z, value, is_concave))

    def _compute_bound(self, z: FloatArray, value: float, is_concave: bool) -> float:
        region, objective = self._region, self._objective
        bound = self._exact_bound
        if is_concave:
            with suppress(SolverError):
                highs = create_highs_backend(region.scaling.scaled, region.time_limit)
                return compute_tangent_bound(highs, objective, z) + self._constant
        reduced = region.reduced
        if not reduced.dimension or is_gap_closed(value, bound):
            return bound if reduced.dimension else value
        form, polytope = self._build_form(reduced), reduced.build_polytope()
        eigenvalues = np.linalg.eigvalsh(form[1:, 1:])
        is_convex = eigenvalues[0] >= -1e-14 * eigenvalues[-1]
        if is_convex and (graph := region.enumerate_vertices(BOUND_ENUMERATION_WORK)):
            values = ((objective.c - graph.points @ objective.curvature / 2) * graph.points).sum(
                axis=1
            )
            return float(values.max()) + self._constant
        radii = np.append(1.0, np.maximum(-polytope.lower, polytope.upper))
        increase = min(
            radii @ abs(form) @ radii, compute_lagrangian_bound(polytope, form, region.time_limit)
        )
        return min(bound, objective.evaluate(reduced.origin) + self._constant + float(increase))
