"""`PolytopeSolver`, the public interface: it validates arguments and dispatches to the methods."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.arrays import FloatArray
from solvers.backends import Backend, resolve_backend
from solvers.bounds import Bounds
from solvers.bounds.linear import LinearBounds
from solvers.bounds.quartic import QuarticBounds
from solvers.feasible_region import FeasibleRegion
from solvers.polytope import Matrix, Polytope, check_dense_size
from solvers.problems import (
    DEFAULT_OPTIONS,
    LinearProblem,
    LinearReward,
    QuadraticProblem,
    QuarticReward,
    SearchOptions,
    log_problem,
)
from solvers.quadratic_program import solve_quadratic_program
from solvers.solution import SievedSolution, Solution
from solvers.validation import (
    check_count,
    check_finite,
    check_range,
    check_sparse,
    convert_to_floats,
    factorize_covariance,
    is_sparse,
)

MAX_RADIUS = 1e12
MAX_STARTS = 10**9


class PolytopeSolver:
    """Maximizes objectives over a polytope of n variables, with warm starts between calls.

    The methods for non-convex problems share these keywords:

    - `exact`: prove the global optimum with SCIP.
    - `starts`: the number of starting points of the local search, including `initial_point`. By
      default it depends on the size, and a polytope with few vertices is enumerated.
    - `initial_point`: the first starting point, of shape (n,). If it is feasible, the result is
      at least as good.

    Every method returns a `Solution`. It raises `ValueError` for an invalid argument,
    `UnboundedError` if the objective has no maximum or a non-convex problem has an unbounded
    polytope, and `TimeLimitError`, with the best solution so far, after a timeout.

    Args:
        polytope: The feasible set.
        backend: "highs", "scipy", "pulp", "cvxpy", "scip" or a subclass of `Backend`.
        time_limit: The maximum duration of one solve by a library, or of one search, in seconds.
        vertices_only: The default of this keyword in `sieved` and `linear_bounds`.

    Raises:
        InfeasibleError: The polytope is empty.
    """

    def __init__(
        self,
        polytope: Polytope,
        backend: str | type[Backend] = "highs",
        *,
        time_limit: float = 60.0,
        vertices_only: bool = False,
    ) -> None:
        self._time_limit = check_range("time_limit", time_limit, 1e-9, 1e9)
        self._backend_type, self._vertices_only = resolve_backend(backend), vertices_only
        self._region = self._create_region(polytope, None)

    @property
    def polytope(self) -> Polytope:
        """The current feasible set."""
        return self._region.polytope

    def update(self, polytope: Polytope) -> None:
        """Replace the polytope, unless the new one raises an error.

        The warm start is kept when only the limits differ, as after `Polytope.with_limits`.
        """
        if polytope is not self.polytope:
            self._region = self._create_region(polytope, self._region)

    def check_bounded(self) -> None:
        """Raise `UnboundedError` unless the polytope is bounded, by two LPs per open variable."""
        self._region.convert(dense=False)

    def linear(self, c: ArrayLike, *, exact: bool = False) -> Solution:
        """Maximize c.x. An LP is always solved exactly, so `exact` has no effect."""
        polytope = self.polytope
        c = check_finite("c", c, polytope.dimension)
        log_problem(LinearProblem, polytope, c)
        return self._region.solve_linear(c)

    def quadratic(
        self,
        Q: Matrix,
        c: ArrayLike,
        *,
        exact: bool = False,
        starts: int | None = None,
        initial_point: ArrayLike | None = None,
    ) -> Solution:
        """Maximize x'Qx + c.x, for a dense or sparse Q of shape (n, n), which may be asymmetric.

        If it is not concave, the result is the best of several local maxima, unless `exact`.
        """
        region, size = self._region, self._region.polytope.dimension
        Q = (check_sparse if is_sparse(Q) else check_finite)("Q", Q, size, size)
        c, options = check_finite("c", c, size), self._check_options(exact, starts, initial_point)
        log_problem(QuadraticProblem, region.polytope, Q, c)
        return solve_quadratic_program(region, Q, c, options)

    def optimistic(
        self,
        mean: ArrayLike,
        covariance: ArrayLike,
        radius: float,
        *,
        exact: bool = False,
        starts: int | None = None,
        initial_point: ArrayLike | None = None,
    ) -> Solution:
        """Maximize U(x) = mean.x + radius * sqrt(x' covariance x), as OFUL does.

        This is NP-hard. The result is the best of several local maxima, unless `exact`.
        """
        root = self._factorize_covariance(covariance)
        options = self._check_options(exact, starts, initial_point)
        return self._create_linear_bounds(mean, root, radius, options).most_optimistic()

    def box_optimistic(self, mean: ArrayLike, covariance: ArrayLike, radius: float) -> Solution:
        """Maximize the reward over the L1 confidence set of Dani, Hayes and Kakade (2008).

        It takes 2n LPs. The set contains OFUL's ellipsoid, so its optimum is the `bound`, while
        `value` is U(point).
        """
        size, radius = self.polytope.dimension, _check_radius(radius)
        mean, root = check_finite("mean", mean, size), self._factorize_covariance(covariance)
        _, stds, axes = np.linalg.svd(root)
        offsets = radius * math.sqrt(size) * (axes.T * stds) @ axes
        solutions = [self._region.solve_linear(mean + offset) for offset in (*offsets, *-offsets)]
        point = max(solutions, key=lambda solution: solution.value).point
        value = float(mean @ point + radius * np.linalg.norm(root @ point))
        return Solution(point, value, lambda: max(solution.bound for solution in solutions))

    def sieved(
        self,
        mean: ArrayLike,
        covariance: ArrayLike,
        radius: float,
        rate: float,
        *,
        exact: bool = False,
        starts: int | None = None,
        initial_point: ArrayLike | None = None,
        vertices_only: bool | None = None,
    ) -> SievedSolution:
        """Maximize mean.x subject to U(x) >= level, as Sieved-Greedy does.

        The level is max L + rate * (max U - max L), where L is the lower confidence bound. The
        point always satisfies the constraint, but is a local maximum unless `exact`. With
        `vertices_only`, the point and both maxima are over vertices, such as paths or assignments.
        """
        root = self._factorize_covariance(covariance)
        options = self._check_options(exact, starts, initial_point, vertices_only)
        return self._create_linear_bounds(mean, root, radius, options).sieved(rate)

    def linear_bounds(
        self,
        mean: ArrayLike,
        root: ArrayLike,
        radius: float,
        *,
        exact: bool = False,
        starts: int | None = None,
        initial_point: ArrayLike | None = None,
        vertices_only: bool | None = None,
    ) -> Bounds:
        """Return U and L for the reward theta.x, where theta has the covariance root' root."""
        options = self._check_options(exact, starts, initial_point, vertices_only)
        return self._create_linear_bounds(mean, root, radius, options)

    def quartic_bounds(
        self,
        offsets: ArrayLike,
        means: ArrayLike,
        roots: ArrayLike,
        radius: float,
        *,
        exact: bool = False,
        starts: int | None = None,
        initial_point: ArrayLike | None = None,
    ) -> Bounds:
        """Return U and L for the reward sum_i (x_i - offsets[i]) theta_i.(1, x).

        The theta_i are independent, with mean `means[i]` and covariance `roots[i]' roots[i]`.
        The shapes are (n,), (n, n + 1) and (n, rank, n + 1).
        """
        size, roots = self.polytope.dimension, convert_to_floats("roots", roots)
        rank = roots.shape[1] if roots.ndim == 3 and roots.size else size + 1
        reward = QuarticReward(
            check_finite("offsets", offsets, size).copy(),
            check_finite("means", means, size, size + 1).copy(),
            check_finite("roots", roots, size, rank, size + 1).copy(),
            _check_radius(radius),
        )
        options = self._check_options(exact, starts, initial_point)
        return QuarticBounds(self._region.convert_for_search(), reward, options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the arguments, because the libraries' models cannot be copied."""
        create = partial(type(self), time_limit=self._time_limit, vertices_only=self._vertices_only)
        return create, (self.polytope, self._backend_type)

    def _create_linear_bounds(
        self, mean: ArrayLike, root: ArrayLike, radius: float, options: SearchOptions
    ) -> Bounds:
        size = self.polytope.dimension
        mean, root = check_finite("mean", mean, size).copy(), convert_to_floats("root", root)
        root = check_finite("root", root, len(root) if root.ndim == 2 and len(root) else size, size)
        reward = LinearReward(mean, root, _check_radius(radius))
        return LinearBounds(self._region.convert_for_search(), reward, options)

    def _factorize_covariance(self, covariance: ArrayLike) -> FloatArray:
        check_dense_size(self.polytope)
        return factorize_covariance(covariance, self.polytope.dimension)

    def _check_options(
        self,
        exact: bool,
        starts: int | None,
        initial_point: ArrayLike | None,
        vertices_only: bool | None = False,
    ) -> SearchOptions:
        if vertices_only is None:
            vertices_only = self._vertices_only
        if not (exact or vertices_only) and starts is None and initial_point is None:
            return DEFAULT_OPTIONS
        if exact and vertices_only and self.polytope.vertices is None:
            raise ValueError(
                "SCIP cannot restrict a point to vertices. Omit `exact` or `vertices_only`."
            )
        if starts is not None:
            starts = check_count("starts", starts, MAX_STARTS)
        if initial_point is not None:
            initial_point = check_finite(
                "initial_point", initial_point, self.polytope.dimension
            ).copy()
        return SearchOptions(exact, starts, initial_point, vertices_only)

    def _create_region(self, polytope: object, previous: FeasibleRegion | None) -> FeasibleRegion:
        if not isinstance(polytope, Polytope):
            raise ValueError(f"polytope must be a Polytope, not {type(polytope).__name__}.")
        return FeasibleRegion(polytope, self._backend_type, self._time_limit, previous)


def _check_radius(radius: float) -> float:
    return check_range("radius", radius, 0.0, MAX_RADIUS)
