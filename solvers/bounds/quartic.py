"""OFUL and Sieved-Greedy for a quartic reward, by sequential quadratic programming (SQP)."""

import heapq
import math
import time
from collections.abc import Iterator
from functools import partial
from itertools import count, islice
from operator import attrgetter

import numpy as np

from solvers.arrays import FloatArray
from solvers.backends import Backend, resolve_backend
from solvers.bounds.base import Bounds
from solvers.bounds.quartic_model import QuarticModel, RewardEvaluation
from solvers.bounds.relaxation import SocpRelaxation
from solvers.coordinates import compute_box_ranges
from solvers.errors import InfeasibleError, create_timeout_error
from solvers.feasible_region import FeasibleRegion
from solvers.problems import QuarticReward, SearchOptions
from solvers.quadratic import MIN_CURVATURE, Quadratic
from solvers.quadratic_program import solve_quadratic_program
from solvers.solution import Solution

_MAX_ITERATIONS = 200
_MAX_RESTARTS = 4
# Relative to the bonus. Every start is iterated to the first, and the best one to the second.
_COARSE_TOLERANCE, _FINE_TOLERANCE = 1e-4, 1e-9
_MAX_SCALED_GRADIENT = 100.0
# Branching helps only in few variables: this allows 16 branches in two, and none above 20.
_BRANCHING_WORK = 600

_get_upper = attrgetter("upper")


class QuadraticSubproblem:
    """A concave model of the reward with a fixed curvature, for any point and gradient."""

    def __init__(self, backend: Backend, curvature: FloatArray, current: RewardEvaluation) -> None:
        model = Quadratic(curvature, abs(current.mean_gradient) + abs(current.bonus_gradient))
        model, self._scale = model.substitute_fixed_variables(backend.polytope).normalize()
        concave = model.split_curvature(MIN_CURVATURE)[0]
        self._curvature, self._solve = concave * self._scale, backend.concave(concave)
        self._is_free = backend.polytope.lower < backend.polytope.upper

    def maximize(self, z: FloatArray, gradient: FloatArray) -> FloatArray:
        """Return the maximizer of the model that has this gradient at z."""
        gradient = gradient * self._is_free
        # A gradient that is far larger than the curvature is clipped, for numerical stability.
        gradient /= max(1.0, abs(gradient).max() / (_MAX_SCALED_GRADIENT * self._scale))
        return self._solve((self._curvature.dot(z) + gradient) / self._scale)

    def predict_gain(self, step: FloatArray, gradient: FloatArray) -> float:
        """Return the increase of the model over a step."""
        return float((gradient - 0.5 * self._curvature.dot(step)).dot(step))

    def maximize_sieved_mean(
        self, current: RewardEvaluation, level: float, tolerance: float
    ) -> FloatArray:
        """Maximize the model of the mean subject to that of U >= `level`, or U if infeasible.

        Brent's method finds the weight of the bonus, which is a scaled Lagrange multiplier.
        """
        from scipy.optimize import brentq

        gradient, shortfall = current.compute_gradient(), level - current.upper
        bracket: dict[bool, tuple[FloatArray, float]] = {}

        def compute_excess(bonus_weight: float) -> float:
            z = self.maximize(current.z, current.compute_gradient(bonus_weight))
            excess = self.predict_gain(z - current.z, gradient) - shortfall
            bracket[excess >= 0] = z, excess
            return excess

        if compute_excess(1.0) < 0:
            return bracket[False][0]
        if compute_excess(0.0) >= 0:
            return bracket[True][0]
        brentq(compute_excess, 0.0, 1.0, xtol=math.sqrt(tolerance))
        (above, excess), (below, deficit) = bracket[True], bracket[False]
        # The model is concave, so it reaches the level wherever its chord does.
        return above + (below - above) * excess / (excess - deficit)


class QuarticBounds(Bounds):
    """Multi-start minorization-maximization.

    The reward for the optimistic theta at a point is a quadratic that equals U there and
    underestimates it elsewhere, so maximizing a concave minorant of it never decreases U. The
    curvature changes slowly, and is recomputed only when a step gains less than predicted.
    """

    _model: QuarticModel
    _reward: QuarticReward

    def __init__(
        self, region: FeasibleRegion, reward: QuarticReward, options: SearchOptions
    ) -> None:
        super().__init__(region, reward, options)
        self._model = QuarticModel(reward, region)
        self._local_maxima: list[RewardEvaluation] = []

    def _build_relaxation(self, is_tight: bool) -> SocpRelaxation:
        box_ranges = partial(compute_box_ranges, self._region.centered.polytope)
        return self._model.build_relaxation(
            self._region.compute_lp_ranges if is_tight else box_ranges
        )

    def _generate_bounds(self, level: float | None, value: float) -> Iterator[float]:
        """Yield the SOCP's bound, and then those of a few steps of spatial branch and bound."""
        region, counter = self._region, count()
        queue = [(-self._tight_relaxation.compute_bound(level), next(counter), region)]
        node_count = _BRANCHING_WORK // (region.polytope.dimension + 4) ** 2
        for _ in range(node_count if region.polytope.vertices is None else 0):
            yield -queue[0][0]
            parent_bound, _, parent = heapq.heappop(queue)
            for child in _bisect_region(parent, region):
                relaxation = QuarticModel(self._reward, child).build_relaxation(
                    child.compute_lp_ranges
                )
                if level is None or relaxation.compute_bound(None) >= level:
                    bound = max(-relaxation.compute_bound(level), parent_bound)
                    heapq.heappush(queue, (bound, next(counter), child))
            if not queue:
                return
        yield -queue[0][0]

    def _maximize_mean(self) -> Solution:
        model, Q = self._model, self._model.means[:, 1:]
        intercepts = model.means[:, 0] - Q @ model.center
        c, constant = intercepts - model.offsets @ Q, -float(model.offsets @ intercepts)
        return solve_quadratic_program(self._region, Q, c, self._options, constant)

    def _generate_starts(self, level: float | None) -> Iterator[FloatArray]:
        """Yield `initial_point`, the relaxation's solution, fixed starts, and random ones."""
        model, centered, options = self._model, self._region.centered, self._options
        if options.initial_point is not None:
            yield options.initial_point
        w = self._loose_relaxation.solve(level)[: centered.polytope.dimension]
        relaxed = centered.center + centered.basis @ w
        yield from (relaxed, self._greedy.point)
        if level is None:
            yield from (2 * model.center - relaxed, *model.corners)
            rng, deadline = np.random.default_rng(0), time.perf_counter() + self._region.time_limit
            while options.starts:
                if time.perf_counter() > deadline:
                    raise create_timeout_error("The local search", self._region.time_limit)
                yield np.asarray(rng.uniform(*model.corners))

    def _search_upper_bound(self, start: FloatArray | None) -> None:
        model, maxima, start_count = self._model, self._local_maxima, self._options.starts
        with self._defer_timeout():
            for x in islice(self._generate_starts(None), start_count) if start is None else [start]:
                maxima.append(self._ascend(model.evaluate_unscaled(x)))
            for _ in range(_MAX_RESTARTS if start is None and start_count != 1 else 0):
                best = max(maxima, key=_get_upper)
                maxima += map(self._ascend, model.find_coordinate_moves(best))
                if max(map(_get_upper, maxima)) <= best.upper + 10 * _COARSE_TOLERANCE * best.bonus:
                    break
            maxima.sort(key=_get_upper, reverse=True)
            maxima[0] = self._ascend(maxima[0], _FINE_TOLERANCE)
        if maxima:
            self._points.append(self._region.unscale_point(max(maxima, key=_get_upper).z))

    def _ascend(
        self, current: RewardEvaluation, tolerance: float = _COARSE_TOLERANCE
    ) -> RewardEvaluation:
        """Return a local maximum of U. The first step makes an infeasible start feasible."""
        model, backend, is_new = self._model, self._region.backend, False
        subproblem = QuadraticSubproblem(backend, model.compute_upper_curvature(current), current)
        current = model.evaluate(subproblem.maximize(current.z, current.compute_gradient()))
        for _ in range(_MAX_ITERATIONS):
            gradient = current.compute_gradient()
            candidate = model.evaluate(subproblem.maximize(current.z, gradient))
            predicted = subproblem.predict_gain(candidate.z - current.z, gradient)
            gain = candidate.upper - current.upper
            current = candidate if gain > 0 else current
            if max(predicted, gain) <= tolerance * current.bonus or (is_new and gain <= 0):
                break
            if is_new := gain < predicted / 2:
                curvature = model.compute_upper_curvature(current)
                subproblem = QuadraticSubproblem(backend, curvature, current)
        return current

    def _maximize_lower_bound(self) -> FloatArray:
        """Take Gauss-Newton steps on L from the greedy point, with a backtracking line search."""
        model, region = self._model, self._region
        start = self._solve_globally(-1.0, None)[0] if self._options.exact else None
        current = model.evaluate_unscaled(self._greedy.point if start is None else start)
        is_feasible = region.scaling.is_feasible(current.z)
        for _ in range(_MAX_ITERATIONS):
            curvature = model.compute_lower_curvature(current)
            subproblem = QuadraticSubproblem(region.backend, curvature, current)
            step = subproblem.maximize(current.z, current.compute_gradient(-1.0)) - current.z
            if not is_feasible:
                current, is_feasible = model.evaluate(current.z + step), True
                continue
            previous = current
            candidates = (model.evaluate(previous.z + step / 4**power) for power in range(6))
            current = next((each for each in candidates if each.lower > previous.lower), previous)
            if current.lower - previous.lower <= _COARSE_TOLERANCE * current.bonus:
                break
        return region.unscale_point(current.z)

    def _search_sieved_mean(self, level: float, start: FloatArray | None) -> None:
        points = islice(self._generate_starts(level), self._options.starts)
        starts = [*map(self._model.evaluate_unscaled, points if start is None else [start])]
        if start is None and self._local_maxima:
            # Ascents that reached the same local maximum have nearly the same U.
            scale = self._local_maxima[0].bonus or 1.0
            distinct = {round(each.upper / scale, 3): each for each in self._local_maxima[::-1]}
            starts += [maximum for maximum in distinct.values() if maximum.upper >= level]
        results = (self._run_sieved_sqp(each, level, _COARSE_TOLERANCE) for each in starts)
        if best := max(filter(None, results), key=attrgetter("mean"), default=None):
            best = self._run_sieved_sqp(best, level, _FINE_TOLERANCE) or best
            self._points.append(self._region.unscale_point(best.z))

    def _run_sieved_sqp(
        self, current: RewardEvaluation, level: float, tolerance: float
    ) -> RewardEvaluation | None:
        """Increase the mean subject to U >= `level`. Return None if U never reaches the level."""
        model, backend = self._model, self._region.backend
        best, subproblem = None, None
        for _ in range(_MAX_ITERATIONS):
            is_new = subproblem is None
            if subproblem is None:
                curvature = model.compute_sieve_curvature(current)
                subproblem = QuadraticSubproblem(backend, curvature, current)
            candidate = model.evaluate(subproblem.maximize_sieved_mean(current, level, tolerance))
            # The level includes a margin, of which rounding error may use a part.
            if candidate.upper >= level - 1e-13 * (abs(level) + candidate.bonus):
                gain = candidate.mean - best.mean if best else math.inf
                best = candidate if gain > 0 else best
                if gain <= tolerance * candidate.bonus:
                    break
            elif best:
                if is_new:
                    break
                candidate, subproblem = best, None
            elif (
                not is_new
                and candidate.upper - current.upper <= _COARSE_TOLERANCE * candidate.bonus
            ):
                break
            current = candidate
        return best


def _bisect_region(region: FeasibleRegion, root: FeasibleRegion) -> Iterator[FeasibleRegion]:
    """Yield the non-empty halves along the variable that is widest relative to `root`."""
    lower, upper = region.polytope.lower, region.polytope.upper
    index = ((upper - lower) / (root.polytope.upper - root.polytope.lower + 1e-300)).argmax()
    for name, limits in ("lower", lower.copy()), ("upper", upper.copy()):
        limits[index] = (lower[index] + upper[index]) / 2
        half = region.polytope.replace_unchecked(**{name: limits})
        try:
            yield FeasibleRegion(half, resolve_backend("highs"), region.time_limit, is_tight=True)
        except InfeasibleError:
            continue
