"""The optimization problems of OFUL and Sieved-Greedy over a polytope, for any reward model."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from numpy.typing import ArrayLike

from solvers.arrays import FloatArray
from solvers.bounds.relaxation import SocpRelaxation
from solvers.errors import InfeasibleError, SolverError, TimeLimitError
from solvers.feasible_region import FeasibleRegion
from solvers.problems import BanditProblem, Reward, SearchOptions, log_problem
from solvers.solution import SievedSolution, Solution, is_gap_closed
from solvers.validation import check_finite, check_range

if TYPE_CHECKING:
    from solvers.backends.scip import ScipProgram

Result = TypeVar("Result", bound=Solution)

# Searches target a level that is higher by this relative margin, to absorb rounding error.
_LEVEL_MARGIN = 1e-12


class RewardModel(Protocol):
    """The distribution of the reward at each point of one region."""

    def compute_moments(self, x: FloatArray) -> tuple[float, float]:
        """Return the mean and the standard deviation at x."""

    def build_expressions(self, program: ScipProgram) -> tuple[Any, Any]:
        """Return SCIP expressions: the mean, and terms whose squares sum to the variance."""


class Bounds(ABC):
    """The confidence bounds U(x), L(x) = mean(x) +- radius * std(x) over one polytope.

    Each problem is solved by a multi-start local search and, with `exact`, then by SCIP. A `point`
    has shape (n,). After a timeout, each method that returns a solution raises `TimeLimitError`
    with the best solution found.
    """

    _model: RewardModel

    def __init__(self, region: FeasibleRegion, reward: Reward, options: SearchOptions) -> None:
        self._region, self._reward, self._options = region, reward, options
        self._radius = reward.radius
        self._points: list[FloatArray] = []  # The feasible points that the searches have found.
        self._exact_bounds: dict[float | None, float] = {}
        self._timeout: TimeLimitError | None = None

    def mean(self, point: ArrayLike) -> float:
        """Return the expected reward at `point`."""
        return self._evaluate(self._check_point(point), 0.0)

    def upper(self, point: ArrayLike) -> float:
        """Return U at `point`."""
        return self._evaluate(self._check_point(point))

    def lower(self, point: ArrayLike) -> float:
        """Return L at `point`."""
        return self._evaluate(self._check_point(point), -1.0)

    def most_optimistic(self) -> Solution:
        """Maximize U."""
        log_problem(BanditProblem, self._region.polytope, self._reward)
        return self._raise_on_timeout(self._optimistic)

    def relaxed(self) -> Solution:
        """Return the maximizer of the SOCP relaxation of U, without ascent. Its value is its U."""
        relaxation, size = self._tight_relaxation, self._region.centered.polytope.dimension
        point = self._region.uncenter_point(relaxation.solve(None)[:size])
        return Solution(point, self._evaluate(point), partial(relaxation.compute_bound, None))

    def highest_upper(self) -> float:
        """Return the highest U found."""
        return self._raise_on_timeout(self._optimistic).value

    def highest_lower(self) -> float:
        """Return the baseline: the highest L found, which is never above the true maximum."""
        baseline = self._baseline
        self._raise_on_timeout(self._optimistic)
        return baseline

    def best_above(self, level: float) -> SievedSolution:
        """Maximize the mean subject to U >= `level`, which is capped at the highest U found."""
        level = min(check_range("level", level, -1e300, 1e300), self._optimistic.value)
        log_problem(BanditProblem, self._region.polytope, self._reward, level)
        return self._build_solution(self._find_sieved_point(level), level)

    def sieved(self, rate: float) -> SievedSolution:
        """Call `best_above` with the level max L + rate * (max U - max L), for a rate in [0, 1]."""
        rate = check_range("rate", rate, 0.0, 1.0)
        if rate == 1:
            return self._build_solution(self._optimistic.point, self._optimistic.value)
        if rate == 0:
            level = min(self._baseline, self._evaluate(self._greedy.point))
            return self._build_solution(self._greedy.point, level)
        return self.best_above(self._baseline + rate * (self._optimistic.value - self._baseline))

    @abstractmethod
    def _maximize_mean(self) -> Solution: ...

    @abstractmethod
    def _search_upper_bound(self, start: FloatArray | None) -> None:
        """Append local maxima of U to `_points`: the one from `start`, or those of all starts."""

    @abstractmethod
    def _search_sieved_mean(self, level: float, start: FloatArray | None) -> None:
        """Do likewise for the mean, given that U(greedy point) < `level` < U(optimistic point)."""

    @abstractmethod
    def _maximize_lower_bound(self) -> FloatArray: ...

    @abstractmethod
    def _build_relaxation(self, is_tight: bool) -> SocpRelaxation:
        """Build the SOCP from ranges by LPs or, unless `is_tight`, by interval arithmetic."""

    @abstractmethod
    def _generate_bounds(self, level: float | None, value: float) -> Iterator[float]:
        """Yield upper bounds, cheapest first, for a problem whose best known value is `value`."""

    @cached_property
    def _greedy(self) -> Solution:
        try:
            return self._maximize_mean()
        except TimeLimitError as error:
            assert error.solution is not None
            self._timeout = error
            return error.solution

    @cached_property
    def _optimistic(self) -> Solution:
        if self._radius == 0:
            return self._greedy
        self._points.append(self._greedy.point)
        if self._options.initial_point is not None and not self._options.vertices_only:
            with self._defer_timeout():
                z = self._region.project_point(self._options.initial_point)
                self._points.append(self._region.unscale_point(z))
        self._run_search(self._search_upper_bound, None)
        point = max(reversed(self._points), key=self._evaluate)
        value = self._evaluate(point)
        return Solution(point.copy(), value, partial(self._compute_bound, None, value))

    @cached_property
    def _baseline(self) -> float:
        highest_upper, point = self._optimistic.value, self._greedy.point
        if self._radius == 0:
            return highest_upper
        with self._defer_timeout():
            point = self._maximize_lower_bound()
        return min(self._evaluate(point, -1.0), highest_upper)

    @cached_property
    def _loose_relaxation(self) -> SocpRelaxation:
        return self._build_relaxation(is_tight=False)

    @cached_property
    def _tight_relaxation(self) -> SocpRelaxation:
        return self._build_relaxation(is_tight=True)

    def _find_sieved_point(self, level: float) -> FloatArray:
        optimistic, greedy = self._optimistic, self._greedy.point
        if self._radius == 0 or self._evaluate(greedy) >= level:
            return greedy
        target = level + _LEVEL_MARGIN * (
            abs(level) + optimistic.value - self.mean(optimistic.point)
        )
        if target < optimistic.value:
            self._run_search(partial(self._search_sieved_mean, target), level)
        points = [optimistic.point, *self._points]
        if not self._options.vertices_only:
            # Projection onto the polytope can leave U slightly below the level.
            tolerance = 1e-6 * (abs(level) + optimistic.value - self._evaluate(greedy))
            for x in filter(lambda x: 0 < level - self._evaluate(x) < tolerance, self._points):
                points += [
                    x + step * (optimistic.point - x) for step in (1e-10, 1e-8, 1e-6, 1e-4, 1e-2)
                ]
        return max((x for x in points if self._evaluate(x) >= level), key=self.mean)

    def _run_search(self, search: Callable[[FloatArray | None], None], level: float | None) -> None:
        with self._defer_timeout():
            search(None)
        if self._options.exact and not self._is_exhaustive():
            with self._defer_timeout():
                start, self._exact_bounds[level] = self._solve_globally(1.0, level)
                if start is not None:
                    search(start)

    def _is_exhaustive(self) -> bool:
        """Return whether the search is exact by itself, so that SCIP is not needed."""
        return False

    @contextmanager
    def _defer_timeout(self) -> Iterator[None]:
        """Record a timeout, so that the caller can go on to build the best solution so far."""
        try:
            yield
        except TimeLimitError as error:
            self._timeout = self._timeout or error

    def _raise_on_timeout(self, solution: Result) -> Result:
        if self._timeout is None:
            return solution
        error = TimeLimitError(*self._timeout.args)
        error.solution = solution
        raise error

    def _compute_bound(self, level: float | None, value: float) -> float:
        """Return the lowest bound. A relaxation that fails or times out ends the sequence."""
        bound = self._exact_bounds.get(level, math.inf)
        if level is not None:
            bound = min(bound, self._greedy.bound)
        bounds = self._generate_bounds(level, value)
        with suppress(SolverError, InfeasibleError, StopIteration):
            while not is_gap_closed(value, bound):
                bound = min(bound, next(bounds))
        if math.isinf(bound):
            return self._loose_relaxation.interval_bound
        if (
            self._options.exact
            and level not in self._exact_bounds
            and not is_gap_closed(value, bound)
        ):
            with suppress(SolverError):
                bound = min(bound, self._solve_globally(1.0, level, is_search=False)[1])
        return bound

    def _solve_globally(
        self, sign: float, level: float | None, is_search: bool = True
    ) -> tuple[FloatArray | None, float]:
        """Return SCIP's best point and dual bound, for U (`sign` 1) or L (`sign` -1)."""
        from solvers.backends.scip import ScipProgram

        if self._timeout:
            return None, math.inf
        program = ScipProgram(self._region.centered.polytope, self._region.time_limit)
        mean, terms = self._model.build_expressions(program)
        confidence_bound = mean + sign * self._radius * program.add_norm(terms, sign)
        if level is not None:
            program.add_lower_limit(confidence_bound, level)
        w, bound, timeout = program.maximize(confidence_bound if level is None else mean)
        self._timeout = timeout if is_search else None
        return None if w is None else self._region.uncenter_point(w), bound

    def _build_solution(self, point: FloatArray, level: float) -> SievedSolution:
        def compute_rate() -> float:
            span = self._optimistic.bound - self._baseline
            gain = self._evaluate(point) - self._baseline
            return 1.0 if gain >= span - _LEVEL_MARGIN * abs(level) else max(gain / span, 0.0)

        mean = self._evaluate(point, 0.0)
        compute_bound = partial(self._compute_bound, level, mean)
        return self._raise_on_timeout(
            SievedSolution(point.copy(), mean, compute_bound, level, compute_rate)
        )

    def _evaluate(self, x: FloatArray, sign: float = 1.0) -> float:
        """Return U (`sign` 1), the mean (0) or L (-1) at x."""
        mean, std = self._model.compute_moments(x)
        return mean + sign * self._radius * std

    def _check_point(self, point: ArrayLike) -> FloatArray:
        return check_finite("point", point, self._region.polytope.dimension)
