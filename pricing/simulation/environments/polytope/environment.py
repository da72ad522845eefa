"""The `[polytope]` table, and the sequence of polytopes that it generates."""

from collections.abc import Iterator
from itertools import repeat
from typing import Annotated, Self

import numpy as np
from numpy.random import Generator
from pydantic import Field, model_validator

from pricing.common.schema import ONE_OR_MORE, ConfigModel
from pricing.simulation.scenario import BoundedFloat, NonNegativeFloat
from solvers import Polytope, PolytopeSolver

MAX_FEATURES = 1000
MAX_RANDOM_ROWS = 10_000

Vector = Annotated[list[BoundedFloat], ONE_OR_MORE]


class PolytopeConfig(ConfigModel):
    """A polytope, with optional random constraints tangent to the unit ball and random slack."""

    dimension: Annotated[int, Field(strict=True, ge=1, le=MAX_FEATURES)] | None = None
    A: list[Vector] | None = None
    b: Vector | None = None
    A_eq: list[Vector] | None = None
    b_eq: Vector | None = None
    lower: Vector | None = None
    upper: Vector | None = None
    vertices: list[Vector] | None = None
    random_rows: Annotated[int, Field(strict=True, ge=0, le=MAX_RANDOM_ROWS)] = 0
    redraw_every: Annotated[int, Field(strict=True, ge=1)] | None = None
    slack: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.vertices is not None and (other_keys := self.model_fields_set - {"vertices"}):
            raise ValueError(
                f"vertices define the polytope by themselves. Remove {min(other_keys)}."
            )
        if self.redraw_every and not self.random_rows:
            raise ValueError("redraw_every needs random_rows to draw.")
        if self.slack and not (self.A or self.random_rows):
            raise ValueError("slack moves the limits of A and of random_rows, and there are none.")
        base = self.build_base_polytope()
        if base.dimension > MAX_FEATURES:
            raise ValueError(f"it has too many features; the limit is {MAX_FEATURES:,}.")
        solver = PolytopeSolver(base)  # Rejects an empty polytope.
        solver.check_bounded()
        if self.random_rows:
            nearest = solver.quadratic(-np.eye(base.dimension), np.zeros(base.dimension))
            if nearest.value < -1:
                raise ValueError(
                    "random_rows touch the ball of radius 1 around 0, and could cut off the whole "
                    "polytope, which lies outside that ball."
                )
        return self

    def build_base_polytope(self) -> Polytope:
        """Return the polytope without random rows or slack."""
        if self.vertices is not None:
            return Polytope.from_vertices(self.vertices)
        rows, bounds = self.A or self.A_eq, max(self.lower or [], self.upper or [], key=len)
        size = len(rows[0]) if rows else self.dimension or len(bounds)
        if not size:
            raise ValueError("give A and b, lower and upper, or vertices.")
        if self.dimension not in (None, size):
            raise ValueError(f"dimension is {self.dimension}, but the rows have {size} numbers.")

        def broadcast_limits(limits: list[float] | None, length: int) -> list[float] | None:
            return limits * length if limits and len(limits) == 1 else limits

        return Polytope(
            self.A,
            broadcast_limits(self.b, len(self.A or ())),
            A_eq=self.A_eq,
            b_eq=broadcast_limits(self.b_eq, len(self.A_eq or ())),
            lower=broadcast_limits(self.lower or [-np.inf], size),
            upper=broadcast_limits(self.upper, size),
        )

    def generate_polytopes(self, rng: Generator) -> Iterator[Polytope]:
        """Yield each round's polytope, which is the same object while it is unchanged."""
        base = self.build_base_polytope()
        while True:
            polytope = self._add_random_rows(base, rng) if self.random_rows else base
            for _ in range(self.redraw_every) if self.redraw_every else repeat(None):
                if self.slack:
                    slack = rng.uniform(0.0, self.slack, len(polytope.b))
                    yield polytope.with_limits(b=polytope.b + slack)
                else:
                    yield polytope

    def _add_random_rows(self, base: Polytope, rng: Generator) -> Polytope:
        rows = rng.normal(size=(self.random_rows, base.dimension))
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        A, b = np.vstack([base.A, rows]), np.append(base.b, np.ones(len(rows)))
        return base.replace_unchecked(A=A, b=b)
