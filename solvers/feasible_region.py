"""A scaled polytope together with the back end that optimizes over it.

Four coordinate systems are used: the user's x, the scaled z of `PolytopeScaling`, the w of
`CenteredPolytope` and the y of `ReducedPolytope`.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from solvers.arrays import FloatArray
from solvers.backends import Backend, create_highs_backend, resolve_backend
from solvers.backends.base import create_projector
from solvers.coordinates import CenteredPolytope, ReducedPolytope
from solvers.errors import SolverError, TimeLimitError, UnboundedError, create_unbounded_error
from solvers.polytope import Polytope, check_dense_size, convert_to_dense, find_hull_weights
from solvers.scaling import PolytopeScaling, normalize_vector
from solvers.solution import Solution
from solvers.validation import is_sparse

if TYPE_CHECKING:
    from solvers.backends.highs import Highs
    from solvers.vertex_search import VertexGraph


class FeasibleRegion:
    """One non-empty polytope, which may be sparse or unbounded, and an LP solver for it.

    Methods that need dense matrices or finite bounds use the equivalent region from `convert`.

    Args:
        polytope: The feasible set.
        backend_type: The class of the back end.
        time_limit: The maximum duration of one solve, in seconds.
        previous: A region whose scaling, feasible point and warm back end are reused if they apply.
        is_tight: Whether the bounds are known to be about as wide as the polytope.

    Attributes:
        origin: A feasible z.
        has_solved_qp: Whether a QP has been solved over it, so that more are likely.

    Raises:
        InfeasibleError: The polytope is empty.
    """

    def __init__(
        self,
        polytope: Polytope,
        backend_type: type[Backend],
        time_limit: float,
        previous: FeasibleRegion | None = None,
        is_tight: bool = False,
    ) -> None:
        self.polytope, self.backend_type, self.time_limit = polytope, backend_type, time_limit
        scaling = PolytopeScaling(
            polytope, time_limit, previous.scaling if previous else None, is_tight
        )
        self.scaling: PolytopeScaling = scaling
        self.is_dense_box = scaling.is_boxed and not is_sparse(polytope.A)
        self.origin: FloatArray = self._find_feasible_point(previous)
        self._last_point: FloatArray = self.origin
        has_same_matrices = previous and scaling.matrices is previous.scaling.matrices
        self._backend: Backend | None = (
            previous._backend if previous and has_same_matrices else None
        )
        self._conversions: dict[tuple[bool, bool], FeasibleRegion] = {}
        self._previous_conversions: dict[tuple[bool, bool], FeasibleRegion] = (
            previous._conversions if previous else {}
        )
        self.has_solved_qp = False
        self._graphs: dict[float, VertexGraph | None] = {}

    @property
    def backend(self) -> Backend:
        """The back end, which regions that differ only in limits share, with this one's limits."""
        if self._backend is None:
            self._backend = self.backend_type(self.scaling.scaled, self.time_limit)
        elif self._backend.polytope is not self.scaling.scaled:
            self._backend = self._backend.move(self.scaling.scaled)
        return self._backend

    @cached_property
    def _uses_highs(self) -> bool:
        """Whether the duals of the back end's own solve can prove a bound."""
        return self.backend_type is resolve_backend("highs")

    @cached_property
    def centered(self) -> CenteredPolytope:
        """The polytope in centered coordinates. The region must be a dense box."""
        scaling, is_simplex = self.scaling, self.polytope.vertices is not None
        return CenteredPolytope.from_scaled(scaling.scaled, scaling.basis, self.origin, is_simplex)

    @cached_property
    def reduced(self) -> ReducedPolytope:
        """The polytope in reduced coordinates. The region must be a dense box."""
        return ReducedPolytope.from_scaled(self.scaling.scaled, self.origin)

    def convert(self, *, dense: bool = True, boxed: bool = True) -> FeasibleRegion:
        """Return the same set with dense matrices, and with tight finite bounds, as requested.

        Raises:
            UnboundedError: `boxed` is set, and the polytope is unbounded.
        """
        if self.is_dense_box:
            return self
        key = dense, boxed = (
            dense and is_sparse(self.polytope.A),
            boxed and not self.scaling.is_boxed,
        )
        if any(key) and key not in self._conversions:
            polytope = convert_to_dense(self.polytope) if dense else self.polytope
            if boxed:
                lower, upper = self._compute_bounding_box()
                polytope = polytope.replace_unchecked(lower=lower, upper=upper)
            previous = self._previous_conversions.pop(key, None)
            self._conversions[key] = FeasibleRegion(
                polytope, self.backend_type, self.time_limit, previous, is_tight=boxed
            )
        return self._conversions.get(key, self)

    def convert_for_search(self) -> FeasibleRegion:
        """Return the dense box that the methods with dense square matrices need."""
        check_dense_size(self.polytope)
        return self.convert()

    def truncate(self, point: FloatArray, *, dense: bool) -> FeasibleRegion:
        """Return the region within a box whose new faces are far from `point`.

        A concave objective with a maximizer at `point` has the same maximum there.
        """
        polytope = convert_to_dense(self.polytope) if dense else self.polytope
        radii = 2 * np.maximum(abs(point), self.scaling.matrices.column_scales)
        lower, upper = np.clip([point - radii, point + radii], polytope.lower, polytope.upper)
        polytope = polytope.replace_unchecked(lower=lower, upper=upper)
        return FeasibleRegion(polytope, self.backend_type, self.time_limit, is_tight=True)

    def enumerate_vertices(self, max_work: float) -> VertexGraph | None:
        """Return the cached vertex graph, or None if it takes more than `max_work`."""
        from solvers.vertex_search import enumerate_vertices

        if max_work not in self._graphs:
            self._graphs[max_work] = enumerate_vertices(self.reduced, max_work)
        return self._graphs[max_work]

    def unscale_point(self, z: FloatArray) -> FloatArray:
        """Return the feasible x for a back end's z."""
        z = np.asarray(z, dtype=np.float64)
        x = self.scaling.unscale_point(z)
        self._last_point = z
        return x

    def uncenter_point(self, w: FloatArray) -> FloatArray:
        """Return the feasible x for a w."""
        return self.scaling.unscale_point(self.centered.convert_to_scaled(w))

    def project_point(self, x: FloatArray) -> FloatArray:
        """Return the feasible z that is nearest to any x. The region must be a dense box."""
        scaling = self.scaling
        if self.polytope.vertices is not None:
            return find_hull_weights(self.polytope.vertices, x) / scaling.matrices.column_scales
        z = np.clip(x, self.polytope.lower, self.polytope.upper) / scaling.matrices.column_scales
        return z if scaling.is_feasible(z) else create_projector(scaling.scaled, self.time_limit)(z)

    def find_vertex(self, c: FloatArray) -> FloatArray:
        """Return the x that maximizes c.x. The back end must accept this region."""
        if (vertices := self.polytope.vertices) is not None:
            return np.array(vertices[vertices.dot(c).argmax()])
        gradient = normalize_vector(c * self.scaling.matrices.column_scales)
        return self.unscale_point(self.backend.linear(gradient))

    def solve_linear(self, c: FloatArray) -> Solution:
        """Maximize c.x."""
        c = c.copy()
        try:
            point = self.find_vertex(c) if self.is_dense_box else self._find_vertex_converted(c)
        except TimeLimitError as error:
            point = self.scaling.unscale_point(self._last_point)
            error.solution = Solution(
                point, float(c.dot(point)), lambda: self.compute_linear_bound(c)
            )
            raise
        value = float(c.dot(point))
        if self.polytope.vertices is None and self._uses_highs:
            compute_bound = cast("Highs", self._backend).capture_dual_bound()
            return Solution(point, value, lambda: compute_bound(self.scaling.scale_gradient(c)))
        return Solution(point, value, lambda: self.compute_linear_bound(c))

    def compute_lp_ranges(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return tight bounds on `rows @ w`, by two LPs for each row."""
        return create_highs_backend(self.centered.polytope, self.time_limit).compute_ranges(rows)

    def _find_vertex_converted(self, c: FloatArray) -> FloatArray:
        """Maximize c.x over the form of this region that the back end accepts."""
        backend_type, dense = self.backend_type, not self.backend_type.accepts_sparse
        try:
            region = self.convert(dense=dense, boxed=not backend_type.accepts_infinite_bounds)
        except UnboundedError:
            region = self.truncate(self._solve_by_highs(c), dense=dense)
        try:
            return region.find_vertex(c)
        except SolverError as error:
            if not (region.scaling.is_boxed or isinstance(error, TimeLimitError)):
                self._solve_by_highs(c)  # Raises UnboundedError if that is the cause.
            raise

    def _solve_by_highs(self, c: FloatArray) -> FloatArray:
        highs = create_highs_backend(self.scaling.scaled, self.time_limit)
        gradient = normalize_vector(self.scaling.scale_gradient(c))
        return self.scaling.unscale_point(highs.linear(gradient))

    def compute_linear_bound(self, c: FloatArray) -> float:
        """Return the dual bound of an LP or, if HiGHS fails or times out, that of the box."""
        scaled, gradient = self.scaling.scaled, self.scaling.scale_gradient(c)
        with suppress(SolverError, UnboundedError):
            return create_highs_backend(scaled, self.time_limit).compute_dual_bound(gradient)
        corner = np.where(c > 0, self.polytope.upper, self.polytope.lower)
        return float(c[c != 0] @ corner[c != 0])

    def _compute_bounding_box(self) -> tuple[FloatArray, FloatArray]:
        """Return finite bounds. Missing or loose ones are tightened by two LPs per variable."""
        highs = create_highs_backend(self.scaling.scaled, self.time_limit)
        scales = self.scaling.matrices.column_scales

        def find_extreme(index: int, sign: float) -> float:
            try:
                return float(highs.linear(sign * np.eye(1, len(scales), index)[0])[index])
            except UnboundedError:
                raise create_unbounded_error("The polytope", index, sign) from None

        lower, upper = self.polytope.lower.copy(), self.polytope.upper.copy()
        for i in self.scaling.is_loose.nonzero()[0].tolist():
            minimum, maximum = scales[i] * find_extreme(i, -1.0), scales[i] * find_extreme(i, 1.0)
            margin = 1e-3 * max(-minimum, maximum, 1e-6)
            lower[i], upper[i] = max(lower[i], minimum - margin), min(upper[i], maximum + margin)
        return lower, upper

    def _find_feasible_point(self, previous: FeasibleRegion | None) -> FloatArray:
        scaling, scaled = self.scaling, self.scaling.scaled
        if previous is not None and len(previous._last_point) == scaled.dimension:
            ratios = previous.scaling.matrices.column_scales / scaling.matrices.column_scales
            if scaling.is_feasible(z := previous._last_point * ratios):
                return z
        zeros = np.zeros(scaled.dimension)
        z = (
            (scaled.lower + scaled.upper) / 2
            if scaling.is_boxed
            else zeros.clip(scaled.lower, scaled.upper)
        )
        if not scaling.is_feasible(z):
            z = create_highs_backend(scaled, self.time_limit).linear(zeros)
            scaling.unscale_point(z)
        return z
