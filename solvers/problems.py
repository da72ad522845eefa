"""Problems as plain records, and a recorder of the problems that a program solves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any, NamedTuple

from solvers.arrays import FloatArray
from solvers.polytope import Matrix, Polytope

# The multiplications that vertex enumeration may take in a search, and for a bound.
SEARCH_ENUMERATION_WORK, BOUND_ENUMERATION_WORK = 5e5, 3e7


class SearchOptions(NamedTuple):
    """The keywords of `PolytopeSolver`'s methods that control a non-convex search."""

    exact: bool = False
    starts: int | None = None
    initial_point: FloatArray | None = None
    vertices_only: bool = False

    def count_random_starts(self) -> int | None:
        """Return the number of starts besides `initial_point`, or None for the default."""
        return self.starts and self.starts - (self.initial_point is not None)


DEFAULT_OPTIONS = SearchOptions()


class LinearReward(NamedTuple):
    """The arguments of `PolytopeSolver.linear_bounds`."""

    mean: FloatArray
    root: FloatArray
    radius: float


class QuarticReward(NamedTuple):
    """The arguments of `PolytopeSolver.quartic_bounds`."""

    offsets: FloatArray
    means: FloatArray
    roots: FloatArray
    radius: float


Reward = LinearReward | QuarticReward


class LinearProblem(NamedTuple):
    """Maximize c.x."""

    polytope: Polytope
    c: FloatArray


class QuadraticProblem(NamedTuple):
    """Maximize x'Qx + c.x."""

    polytope: Polytope
    Q: Matrix
    c: FloatArray


class BanditProblem(NamedTuple):
    """Maximize U (OFUL) or, given a `level`, the mean subject to U >= level (Sieved-Greedy)."""

    polytope: Polytope
    reward: Reward
    level: float | None = None


Problem = LinearProblem | QuadraticProblem | BanditProblem

_RECORDED: ContextVar[list[Problem] | None] = ContextVar("recorded_problems", default=None)


@contextmanager
def record_problems() -> Iterator[list[Problem]]:
    """Yield a list that receives each problem that any `PolytopeSolver` solves in this thread."""
    problems: list[Problem] = []
    token = _RECORDED.set(problems)
    try:
        yield problems
    finally:
        _RECORDED.reset(token)


def log_problem(problem_type: Callable[..., Problem], polytope: Polytope, *fields: Any) -> None:
    """Append a copy of a problem to the list of `record_problems`, if one is active."""
    if (problems := _RECORDED.get()) is not None:
        problems.append(problem_type(polytope, *deepcopy(fields)))
