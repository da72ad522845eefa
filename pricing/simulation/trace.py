"""Round-by-round recording of a scenario's first run, for `trace.csv` and the report's plots."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from solvers import PolytopeSolver
from solvers.arrays import FloatArray

MAX_TRACED_ROUNDS = 10_000
MAX_PLOTTED_ROUNDS = 600
OUTLINE_DIRECTIONS = 120


class TraceRecorder:
    """Stores the first rounds of a run in full, and an evenly spaced sample of all its rounds.

    Args:
        labels: The label of each policy.
        round_count: The number of rounds in the run.
        max_traced: The number of initial rounds that `get_traced` returns.
        max_plotted: The maximum number of rounds that `get_plotted` returns.
    """

    def __init__(
        self,
        labels: Sequence[str],
        round_count: int,
        max_traced: int = MAX_TRACED_ROUNDS,
        max_plotted: int = MAX_PLOTTED_ROUNDS,
    ) -> None:
        self.labels = labels
        self._max_traced = max_traced
        self._stride = math.ceil(round_count / max_plotted)
        self._chunks: list[dict[str, Any]] = []

    def record(self, first_round: int, **arrays: Any) -> None:
        """Copy the needed rows of `arrays`, whose first axis is the round from `first_round`."""
        indices = first_round + np.arange(len(next(iter(arrays.values()))))
        mask = (indices < self._max_traced) | (indices % self._stride == 0)
        if mask.any():
            arrays["round"] = indices + 1
            self._chunks.append({name: array[mask] for name, array in arrays.items()})

    def get_traced(self) -> dict[str, Any]:
        """Return each recorded array over the initial rounds, and "round", numbered from 1."""
        arrays = self._concatenate_chunks()
        return {name: array[: self._max_traced] for name, array in arrays.items()}

    def get_plotted(self) -> dict[str, Any]:
        """Return each recorded array over the sampled rounds, and "round", numbered from 1."""
        arrays = self._concatenate_chunks()
        mask = (arrays["round"] - 1) % self._stride == 0
        return {name: array[mask] for name, array in arrays.items()}

    def describe_sampling(self) -> str:
        """Return the caption text that follows "in the first run"."""
        return f", one round in {self._stride:,}" if self._stride > 1 else ""

    def build_table(
        self, columns: Mapping[str, Any], covariates: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Return the flat columns of a trace, sorted by policy, round and any product.

        Args:
            columns: Arrays with axes (round, policy, product). Trailing axes may be omitted, and
                axes of length 1 are broadcast. "policy" and "round" are added before them.
            covariates: More arrays, each renamed if another column already has its name.
        """
        table = {"policy": np.array([self.labels]), "round": self.get_traced()["round"], **columns}
        for name, values in (covariates or {}).items():
            table[f"{name} (covariate)" if name in table else name] = values
        expanded = [np.expand_dims(array, tuple(range(array.ndim, 3))) for array in table.values()]
        flat = [array.swapaxes(0, 1).flatten() for array in np.broadcast_arrays(*expanded)]
        return dict(zip(table, flat, strict=True))

    def _concatenate_chunks(self) -> dict[str, Any]:
        names = self._chunks[0]
        return {name: np.concatenate([chunk[name] for chunk in self._chunks]) for name in names}


def compute_projection_outline(
    solver: PolytopeSolver, scales: FloatArray | float = 1.0
) -> FloatArray:
    """Return the closed polygon of a polytope's projection onto its first two variables."""
    # The offset avoids ties: no direction is normal to an edge of a box.
    angles = np.linspace(0, 2 * math.pi, OUTLINE_DIRECTIONS + 1) + 0.01
    directions = np.zeros((len(angles), solver.polytope.dimension))
    directions[:, :2] = np.column_stack([np.cos(angles), np.sin(angles)]) / scales
    vertices = np.array([solver.linear(direction).point[:2] for direction in directions])
    return vertices.compress(np.append(True, np.diff(vertices, axis=0).any(axis=1)), axis=0)
