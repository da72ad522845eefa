"""Solver libraries behind one interface, with one module for each."""

from importlib import import_module
from inspect import isabstract
from typing import TYPE_CHECKING

from solvers.backends.base import Backend
from solvers.polytope import Polytope

if TYPE_CHECKING:
    from solvers.backends.highs import Highs

__all__ = ["BUILT_IN", "Backend", "create_highs_backend", "resolve_backend"]

BUILT_IN = {"highs": "Highs", "scipy": "SciPy", "pulp": "PuLP", "cvxpy": "Cvxpy", "scip": "Scip"}


def resolve_backend(backend: str | type[Backend]) -> type[Backend]:
    """Import the class of a built-in back end by name, or validate a user's subclass."""
    if isinstance(backend, str) and backend in BUILT_IN:
        backend = getattr(import_module(f"{__name__}.{backend}"), BUILT_IN[backend])
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise ValueError(
            f"Unknown backend {backend!r}. Choose from: {', '.join(BUILT_IN)}, "
            "or give a subclass of solvers.Backend."
        )
    if isabstract(backend):
        raise ValueError(f"The back end {backend.__name__} must define linear(self, c).")
    return backend


def create_highs_backend(polytope: Polytope, time_limit: float) -> "Highs":
    """Return a new HiGHS model, for bounds and checks that must not disturb a warm start."""
    from solvers.backends.highs import Highs

    return Highs(polytope, time_limit)
