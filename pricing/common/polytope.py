"""Re-exports `solvers.Polytope`, because a lazy stub can only import from its own package."""

from solvers import Polytope

__all__ = ["Polytope"]
