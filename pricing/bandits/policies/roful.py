"""Randomized OFUL, and the registry of policies for linear bandits with finite arms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pricing.bandits.action_sets import Arms, UnitArms
from pricing.bandits.policies.baselines import BASELINES
from pricing.bandits.policies.linear import POLICIES, Policy, Posterior
from pricing.bandits.policies.radius import Radius, compute_radius, resolve_radius
from pricing.common.validation import check_array
from solvers.arrays import FloatArray


@dataclass(frozen=True)
class ROFUL:
    """Pulls the arm that maximizes a user-defined worth function (Hamidi and Bayati, 2020).

    The regret bound requires values that lie within one width of the means with high probability,
    and are optimistic with a constant probability. Neither condition is checked.

    Attributes:
        worth: `worth(means, widths, generator)` returns one number per arm.
        radius: A width is this many posterior standard deviations: a number or a `Schedule`.
    """

    worth: Callable[[FloatArray, FloatArray, np.random.Generator], ArrayLike]
    radius: Radius | str = 3.0

    def __post_init__(self) -> None:
        if not callable(self.worth):
            raise ValueError(f"worth must be a Python function, not {self.worth!r}.")
        vars(self).update(radius=resolve_radius("radius", self.radius))

    def choose(self, actions: Arms | UnitArms, posterior: Posterior, normals: FloatArray) -> int:
        """Implement `Policy.choose`."""
        means, widths = actions.bounds(posterior, compute_radius(self.radius, posterior))
        generator = np.random.default_rng(normals[:1].view(np.uint32))
        scores = self.worth(means.copy(), widths.copy(), generator)
        means[:], widths[:] = check_array("worth", scores, means.shape), 0.0
        return int(means.argmax())


ARM_POLICIES: dict[str, type[Policy]] = {**POLICIES, **BASELINES, "roful": ROFUL}
