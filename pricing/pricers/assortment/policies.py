"""The policies of an assortment.

Greedy, LinTS, OFUL and Sieved-Greedy work on any action set. The look-ahead and constrained
iterated least squares take steps in price, so each has a multi-product form.
"""

import math
from typing import NamedTuple

from pricing.bandits.policies.linear import POLICIES, Policy
from pricing.demand.online.prior import SLOPE_PRIOR_RELATIVE_STD
from pricing.pricers.assortment.action_set import PricePolytope
from pricing.pricers.assortment.look_ahead import PolytopeLookAhead
from pricing.pricers.assortment.posterior import AssortmentPosterior
from pricing.pricers.single.policies import ConstrainedLeastSquares, LookAhead
from solvers.arrays import FloatArray

ASSORTMENT_POLICIES: dict[str, type[Policy]] = {
    "look-ahead": LookAhead,
    **POLICIES,
    "cils": ConstrainedLeastSquares,
}


class PolytopeLeastSquares(NamedTuple):
    """Constrained iterated least squares (Keskin and Zeevi, 2014), one product per round."""

    distance: float

    def choose(
        self, polytope: PricePolytope, posterior: AssortmentPosterior, normals: FloatArray
    ) -> FloatArray:
        """Return the greedy prices, with one product's kept away from its mean price."""
        greedy, count = polytope.best(posterior.estimate()), len(polytope.cost)
        product = posterior.decision_count % count
        mean_price, price = posterior.models.moments[product, 0, -2], greedy[product]
        low, high = polytope.long_run.lower[product], polytope.long_run.upper[product]
        gap = self.distance * (high - low) * math.sqrt(count) / (posterior.rounds() + 1) ** 0.25
        if abs(price - mean_price) >= gap:
            return greedy
        is_upward = price > mean_price + 1e-9 * gap or mean_price - gap < low
        greedy[product] = mean_price + (gap if is_upward and mean_price + gap <= high else -gap)
        return polytope.project_to_feasible(greedy)


def get_slope_prior_std(policy: Policy) -> float:
    """Return the prior's relative width: narrow only for the look-ahead, which tests anyway."""
    return SLOPE_PRIOR_RELATIVE_STD / (2 if isinstance(policy, LookAhead) else 1)


def bind_policy(policy: Policy, polytope: PricePolytope, posterior: AssortmentPosterior) -> Policy:
    """Return the multi-product form of `policy`."""
    if isinstance(policy, LookAhead):
        return PolytopeLookAhead(policy, polytope, posterior)
    if isinstance(policy, ConstrainedLeastSquares):
        return PolytopeLeastSquares(policy.distance)
    return policy
