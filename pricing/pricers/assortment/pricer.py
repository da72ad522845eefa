"""The pricing engine for several products whose prices affect each other's sales."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from pricing.bandits.policies.linear import Policy
from pricing.common.covariates import CovariateReader
from pricing.common.validation import check_integer, format_suggestion
from pricing.demand.curves import LINEAR
from pricing.demand.online import OnlineDemandModel, get_model_view, insert_covariates
from pricing.demand.summary import Estimate, predict_units
from pricing.pricers.assortment.constraints import AssortmentConstraints, BoundsAndCosts
from pricing.pricers.assortment.policies import ASSORTMENT_POLICIES
from pricing.pricers.assortment.posterior import count_normal_draws
from pricing.pricers.assortment.state import AssortmentState
from pricing.pricers.assortment.summary import AssortmentEstimates, summarize_assortment
from pricing.pricers.base import ConstrainedPricer, broadcast_covariates
from pricing.pricers.observations import build_batch, check_batch
from pricing.pricers.single.policies import DEFAULT_POLICY
from pricing.rules import Rules
from pricing.rules.base import quote_name
from solvers.arrays import FloatArray

PRODUCT_SETTINGS = ("low", "high", "cost", "start")


class AssortmentPricer(ConstrainedPricer):
    """Prices several products jointly, and learns demand that is linear in all the prices.

    Threads may share a pricer. A call that raises an error changes nothing.

    Args:
        products: Their names, or a dict such as `{"cola": {"low": 1, "high": 3, "cost": 0.5}}`.
        low: The minimum prices. Like `high`, `cost` and `start`, it is one number for all
            products, one for each in order, or a dict by name. An entry in `products` overrides it.
        high: The maximum prices.
        covariates: The names, or the number, of other inputs to demand that are known in advance.
        cost: The unit costs. The objective is total profit, which is revenue if the costs are 0.
        horizon: The number of rounds that will be priced, if known.
        seed: Makes the prices reproducible.
        policy: A policy's name, or a policy object.
        start: The first prices, ideally today's. The default is the middle of each range.
        rules: Rules such as `Gap("large", "small", 1.2)`, or the path of a rules file.
        half_life: The time in which an observation loses half its weight. By default old
            observations are discounted only after a change point; with `math.inf`, never.

    Raises:
        ValueError: An argument is invalid. `RuleClash`, a subclass, if the rules conflict.
    """

    _KIND = "AssortmentPricer"
    _POLICIES = ASSORTMENT_POLICIES

    def __init__(
        self,
        products: Iterable[Any] | Mapping[Any, Any],
        low: Any = None,
        high: Any = None,
        covariates: Iterable[str] | int = (),
        cost: Any = 0.0,
        horizon: int | None = None,
        seed: int | None = None,
        *,
        policy: Policy | str = DEFAULT_POLICY,
        start: Any = None,
        rules: Rules = None,
        half_life: float | None = None,
    ) -> None:
        constraints = AssortmentConstraints(rules, products)
        self._products = constraints.products
        super().__init__(policy, seed, count_normal_draws(len(self._products)))
        self._covariates = CovariateReader(covariates)
        overrides = _read_product_settings(products)

        def read_setting(name: str, values: Any, defaults: FloatArray | float) -> FloatArray:
            shared = self._products.read_amounts(name, values, defaults)
            return self._products.read_amounts(name, overrides[name], shared)

        bounds = BoundsAndCosts(
            read_setting("low", low, constraints.floors),
            read_setting("high", high, constraints.ceilings),
            read_setting("cost", cost, 0.0),
        )
        start = read_setting("start", start, math.nan)
        horizon = None if horizon is None else check_integer("horizon", horizon, 1, 10**15)
        self._state = AssortmentState(
            constraints, bounds, len(self.covariates), self.policy, start, horizon, half_life
        )
        self._settings = {
            "products": self.products,
            "covariates": self.covariates,
            "horizon": horizon,
            "half_life": None if half_life is None else float(half_life),
        }
        self._store_settings(constraints, bounds, start)

    @property
    def products(self) -> tuple[str, ...]:
        """The names of the products, in the order of the prices."""
        return self._products.names

    def choose(
        self,
        covariates: Any = None,
        *,
        cost: Any = None,
        low: Any = None,
        high: Any = None,
        current: Any = None,
        count: int | None = None,
    ) -> FloatArray:
        """Return the next prices, of shape (products,), or (rounds, products) for a batch.

        Args:
            covariates: One row, in order or by name, or one row for each round of a batch.
            cost: Overrides the unit costs for this call.
            low: Overrides the minimum prices for this call. The rules still hold.
            high: Overrides the maximum prices for this call.
            current: The prices from which rules measure a change. The default is the last chosen.
            count: The number of rounds in a batch, which equals that many separate calls.

        Raises:
            ValueError: An argument is invalid, or no prices satisfy the rules.
        """
        with self._lock:
            rows, bounds, state = (
                self._covariates.read_values(covariates),
                self._bounds,
                self._state,
            )
            if not (cost is None and low is None and high is None):
                bounds = self._override_bounds(low, high, cost)
            if current is not None:
                current = self._products.read_amounts(
                    "current", current, state.get_reference_prices()
                )
            if rows.ndim == 1 and count is None:
                return self._choose_round(bounds, rows, current)
            pending = state.models.state["pending_sum_of_squares"]
            with self._rollback_decisions([state.current_prices, state.decision_count, pending]):
                prices = [
                    self._choose_round(bounds, row, None if index else current)
                    for index, row in enumerate(broadcast_covariates(rows, count))
                ]
        return np.array(prices).reshape(len(prices), len(self._products))

    def observe(
        self,
        prices: Any,
        units: Any,
        covariates: Any = None,
        *,
        exposure: Any = 1.0,
        sold_out: Any = False,
        time: Any = None,
    ) -> None:
        """Learn from one round's sales at any prices, or from a batch of shape (rounds, products).

        Args:
            prices: The price of each product, in order or by name.
            units: The units sold of each product.
            covariates: One row for each round.
            exposure: The opportunity to sell, such as visitors or days, for all or per product.
            sold_out: Whether stock ran out, so that demand was at least `units`.
            time: The time of the round, in the unit of `half_life`. The default is one unit
                after the latest.

        Raises:
            ValueError: A value is invalid, or the lengths differ.
        """
        products = self._products
        prices, units = products.read_rows("prices", prices), products.read_rows("units", units)
        is_default = (
            type(exposure) is float and exposure == 1 and sold_out is False and time is None
        )
        with self._lock:
            reader = self._covariates.fit_categories(covariates)
            rows = reader.read_values(covariates)
            if is_default and prices.ndim == units.ndim == rows.ndim == 1:
                batch = self._state.build_round(prices, rows, units)
            else:
                exposures = products.read_rows("exposure", exposure, allow_scalar=True)
                flags = products.read_rows("sold_out", sold_out, allow_scalar=True)
                batch = build_batch(prices, rows, units, exposures, flags, time)
            check_batch(batch, products, LINEAR)
            if reader is not self._covariates:
                self._set_covariates(reader)
            self._state.observe_batch(batch)

    def update(
        self, *, low: Any = None, high: Any = None, cost: Any = None, rules: Rules = None
    ) -> None:
        """Change these settings from now on, keeping the current prices and what was learned.

        The arguments are those of the constructor. None, or a product left out, is unchanged.
        `rules` replaces all the rules, so `[]` removes them.

        Raises:
            ValueError: An argument is invalid, or no prices would satisfy the rules.
        """
        with self._lock:
            bounds, start = self._override_bounds(low, high, cost), self._start
            constraints = AssortmentConstraints(
                self._rules if rules is None else rules, self.products
            )
            static_set = constraints.build_static_set(bounds)
            if not np.isnan(current := self._state.get_reference_prices()).any():
                constraints.build_round_set(bounds, current)
            feasible = static_set.project(np.where(np.isnan(start), static_set.lower, start))
            start = np.where(np.isnan(start), start, np.clip(feasible, bounds.low, bounds.high))
            self._rebuild_state(constraints, bounds, start, self._state.models.copy())

    def estimates(self, confidence: float = 0.95) -> AssortmentEstimates:
        """Return each product's fitted demand and cross effects, with `confidence` intervals.

        Raises:
            ValueError: Nothing has been observed yet.
        """
        with self._lock:
            models, names = self._get_models(), self._covariates.feature_names
            return summarize_assortment(models, self.products, names, confidence)

    def predict(
        self, prices: Any, covariates: Any = None, confidence: float = 0.95
    ) -> dict[str, Estimate]:
        """Return each product's expected units at `prices`, with a `confidence` interval.

        Raises:
            ValueError: An argument is invalid, or nothing has been observed yet.
        """
        prices, predictions = self._products.read_row("prices", prices, 0.0), {}
        with self._lock:
            row = self._read_covariate_row(covariates)
            for product, model in enumerate(self._get_models()):
                features = np.concatenate([row, np.delete(prices, product)])
                units = predict_units(model, prices[product : product + 1], features, confidence)
                predictions[self.products[product]] = Estimate(*units[:, 0].tolist())
        return predictions

    def __repr__(self) -> str:
        counts = f"{len(self.products)} products, {len(self._rules)} rules"
        return f"<AssortmentPricer: {counts}, {self._policy!r}>"

    def _override_bounds(self, *values: Any) -> BoundsAndCosts:
        bounds = self._bounds
        return BoundsAndCosts(*map(self._products.read_amounts, bounds._fields, values, bounds))

    def _store_settings(
        self, constraints: AssortmentConstraints, bounds: BoundsAndCosts, start: FloatArray
    ) -> None:
        self._constraints, self._bounds, self._start = constraints, bounds, start
        self._rules = constraints.rule_set.rules
        self._settings |= {name: amounts.tolist() for name, amounts in bounds._asdict().items()}
        self._settings["start"] = [None if math.isnan(price) else price for price in start.tolist()]

    def _rebuild_state(
        self,
        constraints: AssortmentConstraints,
        bounds: BoundsAndCosts,
        start: FloatArray,
        models: OnlineDemandModel,
    ) -> None:
        feature_count = models.columns.shape[1] - len(start) - 1
        horizon = self._settings["horizon"]
        state = AssortmentState(
            constraints, bounds, feature_count, self.policy, start, horizon, None, models
        )
        state.current_prices, state.decision_count = (
            self._state.current_prices,
            self._state.decision_count,
        )
        self._state = state
        self._store_settings(constraints, bounds, start)

    def _insert_features(self, index: int, sources: Sequence[int]) -> None:
        models = insert_covariates(self._state.models, index, [False] * len(sources))
        self._rebuild_state(self._constraints, self._bounds, self._start, models)

    def _choose_round(
        self, bounds: BoundsAndCosts, row: FloatArray, current: FloatArray | None
    ) -> FloatArray:
        prices = self._state.choose_prices(bounds, row, self._normals.peek_draws(), current)
        self._normals.advance_round()
        return prices

    def _get_models(self) -> list[OnlineDemandModel]:
        return [get_model_view(self._state.models, index) for index in range(len(self._products))]

    def _export_fields(self) -> dict[str, Any]:
        return super()._export_fields() | {
            "current_prices": self._state.current_prices.tolist(),
            "decision_count": self._state.decision_count.item(),
        }

    @classmethod
    def _restore_fields(cls, saved: Any) -> Self:
        pricer = super()._restore_fields(saved)
        pricer._state.current_prices[:] = saved.current_prices
        pricer._state.decision_count[0] = saved.decision_count
        return pricer


def _read_product_settings(products: Any) -> dict[str, dict[str, Any]]:
    """Return the values in a dict of products, keyed by setting and then by product."""
    settings: dict[str, dict[str, Any]] = {setting: {} for setting in PRODUCT_SETTINGS}
    for name, entry in products.items() if isinstance(products, Mapping) else ():
        if isinstance(entry, tuple | list) and 2 <= len(entry) <= len(PRODUCT_SETTINGS):
            entry = dict(zip(PRODUCT_SETTINGS, entry, strict=False))
        if not isinstance(entry, Mapping):
            raise ValueError(
                f'The product {quote_name(str(name))} needs a dict like {{"low": 1, "high": 3}}, '
                f"not {entry!r:.60}."
            )
        for key, value in entry.items():
            if key not in PRODUCT_SETTINGS:
                hint = format_suggestion(key, PRODUCT_SETTINGS)
                raise ValueError(f'unknown key "{key}" for {quote_name(str(name))}. {hint}')
            settings[key][name] = value
    return settings
