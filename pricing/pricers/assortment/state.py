"""The decision and update steps of an assortment, shared by its pricer and its simulator."""

import math

import numpy as np

from pricing.bandits.policies.linear import Policy
from pricing.common.validation import MAX_MAGNITUDE, check_float
from pricing.demand.online import (
    SLOW_SEARCH_EXPOSURE,
    OnlineDemandModel,
    get_model_view,
    set_model_range,
)
from pricing.pricers.assortment.action_set import PricePolytope
from pricing.pricers.assortment.constraints import AssortmentConstraints, BoundsAndCosts
from pricing.pricers.assortment.policies import (
    ASSORTMENT_POLICIES,
    bind_policy,
    get_slope_prior_std,
)
from pricing.pricers.assortment.posterior import (
    AssortmentPosterior,
    cap_at_choke_prices,
    compute_typical_margins,
    create_models,
    record_pending_prices,
    update_models,
)
from pricing.pricers.observations import EXAMPLE_BATCH, ObservationBatch, update_in_chunks
from solvers.arrays import FloatArray
from solvers.jit import bind_kernel

MAX_MODEL_VALUES = 50_000_000


class AssortmentState:
    """The demand models, the feasible prices and the policy. An unknown `start` is NaN.

    New models are created unless `models` is given.

    Attributes:
        current_prices: The prices last chosen, or else `start`.
        decision_count: The number of rounds priced, as an array of one element.
    """

    def __init__(
        self,
        constraints: AssortmentConstraints,
        bounds: BoundsAndCosts,
        covariate_count: int,
        policy: Policy,
        start: FloatArray,
        horizon: int | None,
        half_life: float | None,
        models: OnlineDemandModel | None = None,
    ) -> None:
        count = len(start)
        if count * (count + covariate_count) ** 2 > MAX_MODEL_VALUES:
            raise ValueError(f"{count} products with {covariate_count} covariates are too many.")
        self._constraints, self._bounds, self._horizon = constraints, bounds, horizon or 0
        static_set = constraints.build_static_set(bounds)
        for product in np.flatnonzero(~np.isnan(start)).tolist():
            label = constraints.products.format_label("start", product)
            check_float(label, start[product], bounds.low[product], bounds.high[product])
        if not np.isnan(start).any():
            constraints.build_round_set(bounds, start)
        self._start = np.where(np.isnan(start), (static_set.lower + static_set.upper) / 2, start)
        self.current_prices, self.decision_count = start.copy(), np.zeros(1, np.int64)
        span = np.maximum(bounds.high - bounds.low, 1e-3 * bounds.high)
        search_exposures = np.where(np.isnan(start), 1.0, SLOW_SEARCH_EXPOSURE)
        self.models = models or create_models(
            covariate_count,
            self._start,
            span,
            bounds.cost,
            half_life,
            get_slope_prior_std(policy),
            search_exposures,
        )
        for product, (width, cost) in enumerate(zip(span, bounds.cost, strict=True)):
            set_model_range(get_model_view(self.models, product), width, cost)
        self.posterior = AssortmentPosterior(self.models, covariate_count)
        self._polytope = PricePolytope(constraints.rule_set, static_set, bounds.cost)
        self._is_user_policy = type(policy) not in ASSORTMENT_POLICIES.values()
        self._policy = bind_policy(policy, self._polytope, self.posterior)
        self._margins = compute_typical_margins(self._start, span, bounds.cost)
        self._features = np.empty(covariate_count + count)
        self._cap_prices = bind_kernel(cap_at_choke_prices, self.models, start)
        self._record_pending = bind_kernel(record_pending_prices, self.models, start)
        self._update_models = bind_kernel(update_models, self.models, start, EXAMPLE_BATCH, start)
        self._defaults = np.ones((1, count)), np.zeros((1, count)), np.array([math.nan])

    def choose_prices(
        self,
        bounds: BoundsAndCosts,
        covariates: FloatArray,
        normals: FloatArray,
        current: FloatArray | None = None,
    ) -> FloatArray:
        """Return the next prices and record them as current. An error changes nothing."""
        self._update_polytope(bounds, current)
        posterior, decision_count = self.posterior, self.decision_count.item()
        posterior.covariates[:] = covariates
        posterior.rounds_left = float(self._horizon - decision_count - 1)
        posterior.decision_count = decision_count
        if decision_count == 0 and not self.models.state["observation_count"].any():
            target = self._start.copy()
        else:
            target = self._policy.choose(self._polytope, posterior, normals)
        if self._is_user_policy:
            target = self._constraints.products.read_row(
                "The policy's price", target, -MAX_MAGNITUDE
            )
        else:
            self._cap_prices(target)
        prices = self._polytope.project_to_feasible(target)
        self.current_prices[:], self.decision_count[0] = prices, decision_count + 1
        self._record_pending(prices)
        return prices

    def build_round(
        self, prices: FloatArray, covariates: FloatArray, units: FloatArray
    ) -> ObservationBatch:
        """Return a batch of one round with the default exposure, stock and time."""
        return ObservationBatch(prices[None], covariates[None], units[None], *self._defaults)

    def observe_batch(self, batch: ObservationBatch) -> None:
        """Update the models from every round of a valid `batch`, or from none if interrupted."""
        update_in_chunks(self._observe_chunk, batch, self.models, 300 + 3 * self.models.factor.size)

    def get_reference_prices(self) -> FloatArray:
        """Return the prices from which a change is measured: current, or else last observed."""
        observed = self.models.state["latest_price"][:, 0]
        return np.where(np.isnan(self.current_prices), observed, self.current_prices)

    def _observe_chunk(self, batch: ObservationBatch) -> None:
        self._update_models(self._margins, batch, self._features)

    def _update_polytope(self, bounds: BoundsAndCosts, current: FloatArray | None) -> None:
        constraints, polytope = self._constraints, self._polytope
        if bounds is not self._bounds:
            polytope.set_static_constraints(constraints.build_static_set(bounds), bounds.cost)
            self._bounds = bounds
        if constraints.is_dynamic:
            current = self.get_reference_prices() if current is None else current
            # Feasible current prices cannot conflict with a maximum change, which saves a search.
            max_changes = constraints.max_changes
            if max_changes is None or not polytope.apply_max_changes(current, max_changes):
                polytope.set_round_constraints(constraints.build_round_set(bounds, current))
