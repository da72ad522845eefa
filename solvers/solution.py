"""The results of a solve, whose bounds are computed lazily."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from solvers.arrays import FloatArray

OPTIMALITY_TOLERANCE = 1e-6


def is_gap_closed(value: float, bound: float) -> bool:
    """Return whether a bound is so close to a value that no tighter one is worth computing."""
    return bound - value <= OPTIMALITY_TOLERANCE * abs(value)


class Solution:
    """A feasible point, with a proven upper bound on the optimum.

    Attributes:
        point: Shape (n,). It violates no constraint by more than 1e-6.
        value: The objective at `point`.
    """

    def __init__(self, point: FloatArray, value: float, compute_bound: Callable[[], float]) -> None:
        self.point = point
        self.value = value
        self._compute_bound = compute_bound

    @cached_property
    def bound(self) -> float:
        """An upper bound on the optimum, computed on first access for the polytope as solved."""
        return max(self.value, float(self._compute_bound()))

    @property
    def optimal(self) -> bool:
        """Whether `bound` proves `value` optimal, to 1e-6. If False, it may still be optimal."""
        return self.bound - self.value <= OPTIMALITY_TOLERANCE * max(1.0, abs(self.value))

    def __getstate__(self) -> dict[str, Any]:
        """Evaluate the lazy attributes, because their callbacks cannot be pickled."""
        fields = ("point", "value", "bound", "level", "proven_rate")
        return {name: getattr(self, name) for name in fields if hasattr(self, name)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(point={self.point!r}, value={self.value!r})"


class SievedSolution(Solution):
    """A point with U >= `level`. `value` is its mean, and `bound` holds for every such point."""

    def __init__(
        self,
        point: FloatArray,
        value: float,
        compute_bound: Callable[[], float],
        level: float,
        compute_rate: Callable[[], float],
    ) -> None:
        super().__init__(point, value, compute_bound)
        self.level = level
        self._compute_rate = compute_rate

    @cached_property
    def proven_rate(self) -> float:
        """A lower bound on (U(point) - baseline) / (max U - baseline)."""
        return self._compute_rate()
