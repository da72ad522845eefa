"""The online pricer for one product."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from pricing.bandits.policies.linear import Policy
from pricing.common.covariates import CovariateReader
from pricing.common.validation import MAX_MAGNITUDE, check_float, check_positive
from pricing.demand.curves import LOGIT, get_curve_code
from pricing.demand.online import (
    OnlineDemandModel,
    insert_covariates,
    refit_model,
)
from pricing.demand.online.pooled_prior import (
    compute_shared_priors,
    compute_unpooled_estimate,
    set_pooled_prior,
)
from pricing.demand.summary import Estimate, Estimates, predict_units, summarize_model
from pricing.pricers.base import ConstrainedPricer, broadcast_covariates
from pricing.pricers.observations import check_observation, read_observations, update_from_batch
from pricing.pricers.single.kernels import choose_for_covariates, update_from_scalars
from pricing.pricers.single.policies import DEFAULT_POLICY, PRICE_POLICIES
from pricing.pricers.single.state import (
    NORMAL_DRAW_COUNT,
    PriceBoundsAndCost,
    ProductState,
    check_bounds_and_cost,
    create_product_state,
    get_current_price,
    index_interactions,
    update_product_state,
)
from pricing.rules import Rules
from pricing.rules.product import build_product_constraints
from solvers.arrays import FloatArray
from solvers.jit import bind_kernel, compile_kernel

CovariateRow = Sequence[float | str] | Mapping[str, float | str] | None
_LOGGER = logging.getLogger(__name__)
_SCALAR_TYPES = (float, int, np.floating, np.integer)
_STATE_FIELDS = ("start_price", "current_price", "decision_count")


class _Overrides(TypedDict, total=False):
    cost: float | None
    low: float | None
    high: float | None
    current: float | None


class Pricer(ConstrainedPricer):
    """Chooses one product's price, and learns its demand curve from the observed sales.

    It is thread-safe, and a call that raises an error changes nothing.

    Args:
        low: The lowest price.
        high: The highest price.
        covariates: The names, or the number, of other demand drivers known at pricing time.
            One whose values are text is categorical.
        cost: The cost of one unit. The objective is profit, which is revenue if `cost` is 0.
        horizon: The total number of prices to be chosen, if known. Exploration falls near its end.
        seed: The seed of the policy's random draws.
        policy: A policy's name or object.
        start: The first price, preferably the current one. Defaults to the middle of the range.
        demand: "linear", "exponential", "constant-elasticity", or "logit" for visitors who buy
            or do not.
        interactions: The names of the covariates that also change the price slope.
        rules: Single-product rules such as `MaxChange(0.1)`, or the path of a rules file.
        half_life: The time in which an observation loses half its weight. By default observations
            are discounted only after a detected change in demand, and with `math.inf` never.

    Raises:
        ValueError: An argument is invalid, or no price satisfies the rules.
    """

    _KIND = "Pricer"
    _POLICIES = PRICE_POLICIES

    def __init__(
        self,
        low: float,
        high: float,
        covariates: Iterable[str] | int = (),
        cost: float = 0.0,
        horizon: int | None = None,
        seed: int | None = None,
        *,
        policy: Policy | str = DEFAULT_POLICY,
        start: float | None = None,
        demand: str = "linear",
        interactions: Iterable[str] = (),
        rules: Rules = None,
        half_life: float | None = None,
    ) -> None:
        super().__init__(policy, seed, NORMAL_DRAW_COUNT)
        self._covariates = CovariateReader(covariates)
        self._curve = get_curve_code(demand)
        self._bounds = bounds = check_bounds_and_cost(low, high, cost, self._curve)
        self._constraints = build_product_constraints(rules)
        self._rules = self._constraints.rules
        names = self._covariates.names
        self._interactions = index_interactions(interactions, names)
        options = demand, start, horizon, half_life, self._policy, self._interactions
        self._product = create_product_state(bounds, self._constraints, len(names), *options)
        self._settings = bounds._asdict() | {
            "covariates": self._covariates.names,
            "horizon": None if horizon is None else int(horizon),
            "start": None if start is None else float(start),
            "demand": demand,
            "interactions": tuple(names[index] for index in self._interactions),
            "half_life": None if half_life is None else float(half_life),
        }
        row = np.zeros(len(names))
        self._choose_kernel = bind_kernel(
            choose_for_covariates, self._policy, self._product, bounds, row, row
        )

    @property
    def low(self) -> float:
        """The lowest price. `update` changes it."""
        return self._bounds.low

    @property
    def high(self) -> float:
        """The highest price. `update` changes it."""
        return self._bounds.high

    @property
    def cost(self) -> float:
        """The cost of one unit. `update` changes it."""
        return self._bounds.cost

    @overload
    def choose(
        self, covariates: CovariateRow = None, *, count: None = None, **kwargs: Unpack[_Overrides]
    ) -> float: ...
    @overload
    def choose(
        self, covariates: Any = None, *, count: int, **kwargs: Unpack[_Overrides]
    ) -> FloatArray: ...
    @overload
    def choose(
        self, covariates: Any, *, count: int | None = None, **kwargs: Unpack[_Overrides]
    ) -> Any: ...
    def choose(
        self,
        covariates: Any = None,
        *,
        cost: float | None = None,
        low: float | None = None,
        high: float | None = None,
        current: float | None = None,
        count: int | None = None,
    ) -> Any:
        """Return the next price, or an array that equals the results of consecutive calls.

        Args:
            covariates: One row, in order or by name. Several rows or a DataFrame give an array.
            cost: Replaces the pricer's cost for this call.
            low: Replaces the lowest price for this call. Rules still apply.
            high: Replaces the highest price for this call. Rules still apply.
            current: The price from which rules measure a change. Defaults to the last chosen.
            count: The number of prices to choose for one row of covariates. Gives an array.

        Raises:
            ValueError: An argument is invalid, or no price satisfies the rules.
        """
        with self._lock:
            rows = self._covariates.read_values(covariates)
            product, bounds = self._product, self._bounds
            if not (cost is None and low is None and high is None):
                product, bounds = self._override_bounds(low, high, cost)
            if current is None and count is None and rows.ndim == 1:
                return self._choose_one(product, bounds, rows)
            with self._rollback_decisions([product.settings, product.model.state]):
                if current is not None:
                    current = check_positive("current", current)
                    self._constraints.check_feasible(bounds.low, bounds.high, current, bounds.cost)
                    product.settings["current_price"] = current
                batch = broadcast_covariates(rows, count)
                prices = [self._choose_one(product, bounds, row) for row in batch]
        return prices[0] if count is None and rows.ndim == 1 else np.array(prices)

    def observe(
        self,
        price: ArrayLike,
        units: ArrayLike,
        covariates: Any = None,
        *,
        exposure: ArrayLike = 1.0,
        sold_out: ArrayLike = False,
        time: ArrayLike | None = None,
    ) -> None:
        """Update the demand model from one observation, or from arrays of shape (observations,).

        Args:
            price: The price that was charged, whether or not this pricer chose it.
            units: The units sold. Linear demand accepts negative values, for returns. For logit
                demand, the number of the `exposure` visitors who bought.
            covariates: A row for each observation, in order or by name.
            exposure: The opportunity to sell, such as visitors or days on sale.
            sold_out: Whether stock ran out, so that demand was at least `units`.
            time: In the unit of `half_life`. Defaults to the latest time plus 1.

        Raises:
            ValueError: A value is invalid, or the lengths differ.
        """
        with self._lock:
            reader = self._covariates.fit_categories(covariates)
            rows = reader.read_values(covariates)
            if not (
                isinstance(price, _SCALAR_TYPES)
                and isinstance(units, _SCALAR_TYPES)
                and isinstance(exposure, _SCALAR_TYPES)
                and isinstance(sold_out, bool)
                and rows.ndim == 1
            ):
                batch = read_observations(self._curve, price, units, rows, exposure, sold_out, time)
                self._set_covariates(reader)
                update_from_batch(self._product.model, batch)
                return
            max_units = 1 if self._curve == LOGIT else MAX_MAGNITUDE
            if not (0 < price <= MAX_MAGNITUDE and 0 <= units <= max_units and exposure == 1):
                check_observation(self._curve, price, units, exposure, sold_out)
            if time is not None:
                time = check_float("time", time, -MAX_MAGNITUDE, MAX_MAGNITUDE)
            if reader is not self._covariates:
                self._set_covariates(reader)
            model, time = self._product.model, math.nan if time is None else time
            if self._update_kernel(model, price, rows, units, exposure, sold_out, time):
                self._refit_kernel(model)

    def update(
        self,
        *,
        low: float | None = None,
        high: float | None = None,
        cost: float | None = None,
        rules: Rules = None,
    ) -> None:
        """Change these settings from now on, keeping the current price and what was learned.

        Args:
            low: The new lowest price. None leaves a setting unchanged.
            high: The new highest price.
            cost: The new cost of one unit.
            rules: Replaces all the rules, so `[]` removes them.

        Raises:
            ValueError: An argument is invalid, or no next price would satisfy the rules.
        """
        with self._lock:
            bounds = self._merge_bounds(low, high, cost)
            constraints = self._constraints if rules is None else build_product_constraints(rules)
            self._product = update_product_state(self._product, bounds, constraints)
            self._bounds, self._constraints, self._rules = bounds, constraints, constraints.rules
            # `start` may now be infeasible. The product's state holds what is still needed of it.
            self._settings = self._settings | bounds._asdict() | {"start": None}
            highest = get_current_price(self._product) * (1 + self._product.settings["max_change"])
            if highest.item() < bounds.cost:
                _LOGGER.warning(
                    "The next price will be below the cost of %g: the rules allow at most %g.",
                    bounds.cost,
                    highest.item(),
                )

    def estimates(self, confidence: float = 0.95) -> Estimates:
        """Return the fitted coefficients and elasticity, which print as a table.

        Args:
            confidence: The coverage probability of each interval.

        Raises:
            ValueError: There are no observations, or `confidence` is not between 0 and 1.
        """
        with self._lock:
            return summarize_model(self._product.model, self._covariates.feature_names, confidence)

    def predict(self, price: float, covariates: Any = None, confidence: float = 0.95) -> Estimate:
        """Return the expected units for an exposure of 1, with an interval for that mean.

        Args:
            price: Any price.
            covariates: One row, in order or by name.
            confidence: The coverage probability of the interval.

        Raises:
            ValueError: There are no observations, or an argument is invalid.
        """
        check_observation(self._curve, price, 0, 1, False)
        with self._lock:
            row = self._read_covariate_row(covariates)
            units = predict_units(self._product.model, np.array([price], float), row, confidence)
        return Estimate(*units[:, 0].tolist())

    def __repr__(self) -> str:
        settings = (
            f"{key}={value!r}" for key, value in self._settings.items() if value is not None
        )
        return f"Pricer({', '.join(settings)}, policy={self._policy!r})"

    @cached_property
    def _update_kernel(self) -> Callable[..., bool]:
        model = self._product.model
        return compile_kernel(update_from_scalars, model, 0.0, model.work_row, 0.0, 0.0, False, 0.0)

    @cached_property
    def _refit_kernel(self) -> Callable[..., None]:
        return compile_kernel(refit_model, self._product.model)

    def _choose_one(
        self, product: ProductState, bounds: PriceBoundsAndCost, row: FloatArray
    ) -> float:
        price: float = self._choose_kernel(product, bounds, row, self._normals.peek_draws())
        if price != price:
            low, high, cost = bounds
            self._constraints.check_feasible(low, high, get_current_price(product), cost)
            raise ValueError(f"No price from {low:g} to {high:g} satisfies the rules.")
        self._normals.advance_round()
        return price

    def _merge_bounds(self, *overrides: float | None) -> PriceBoundsAndCost:
        pairs = zip(self._bounds, overrides, strict=True)
        low, high, cost = (default if value is None else value for default, value in pairs)
        return check_bounds_and_cost(low, high, cost, self._curve)

    def _override_bounds(self, *overrides: float | None) -> tuple[ProductState, PriceBoundsAndCost]:
        product, bounds = self._product, self._merge_bounds(*overrides)
        if bounds.low < self._bounds.low or bounds.high > self._bounds.high:
            product = product._replace(grid=self._constraints.list_grid_prices(*bounds[:2]))
        return product, bounds

    def _insert_features(self, index: int, sources: Sequence[int]) -> None:
        is_interacted = [source in self._interactions for source in sources]
        model = insert_covariates(self._product.model, index, is_interacted)
        self._product = self._product._replace(model=model)

    def _get_models(self) -> list[OnlineDemandModel]:
        return [self._product.model]

    def _export_fields(self) -> dict[str, Any]:
        fields = {name: self._product.settings[name].item() for name in _STATE_FIELDS}
        return super()._export_fields() | fields

    @classmethod
    def _restore_fields(cls, saved: Any) -> Self:
        pricer = super()._restore_fields(saved)
        for name in _STATE_FIELDS:
            pricer._product.settings[name] = getattr(saved, name)
        return pricer


def learn_together(pricers: Iterable[Pricer] | Mapping[Any, Pricer]) -> None:
    """Give each pricer an empirical Bayes prior from the others. Call it after each period.

    The elasticity and the noise are pooled. Each product keeps its own level.

    Args:
        pricers: Pricers with the same `demand`, as a list or as the values of a dict.

    Raises:
        ValueError: `pricers` is empty, holds another type, or mixes demand curves.
    """
    members = list(dict.fromkeys(pricers.values() if isinstance(pricers, Mapping) else pricers))
    if not members or not all(isinstance(pricer, Pricer) for pricer in members):
        raise ValueError("learn_together needs a list or dict of one or more Pricer objects.")
    if len({pricer._curve for pricer in members}) > 1:
        raise ValueError("Pricers that learn together must all have the same demand curve.")
    compute_estimate = compile_kernel(compute_unpooled_estimate, members[0]._product.model)
    set_prior = compile_kernel(set_pooled_prior, members[0]._product.model, 0.0, 0.0, 0.0)
    estimates = []
    for pricer in members:
        with pricer._lock:
            estimates.append(compute_estimate(pricer._product.model))
    priors = compute_shared_priors(np.array(estimates))
    for pricer, prior in zip(members, priors.tolist(), strict=False):
        with pricer._lock:
            set_prior(pricer._product.model, *prior)
