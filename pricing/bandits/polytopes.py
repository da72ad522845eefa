"""A polytope as an action set. An action is a `Solution`, which includes a certified bound."""

from pricing.bandits.posteriors.gaussian import GaussianPosterior, Theta, compute_covariance_root
from solvers import PolytopeSolver, Solution
from solvers.bounds import Bounds


class PolytopeActions:
    """The `ActionSet` of the polytope that `solver` currently holds."""

    def __init__(self, solver: PolytopeSolver) -> None:
        self.solver = solver

    def best(self, parameter: Theta) -> Solution:
        """Solve the linear program whose objective is `parameter`."""
        return self.solver.linear(parameter.values)

    def bounds(self, posterior: GaussianPosterior, radius: float) -> Bounds:
        """Return the bounds from an ellipsoid of `radius` posterior standard deviations."""
        root = compute_covariance_root(posterior.factor, posterior.noise)
        return self.solver.linear_bounds(posterior.estimate().values, root, radius)
