"""The pricing engine for a season of limited stock."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from pricing.bandits.policies.linear import Policy
from pricing.common.covariates import CovariateReader
from pricing.common.validation import MAX_MAGNITUDE, check_array, check_integer
from pricing.demand.curves import get_curve_code
from pricing.demand.online import OnlineDemandModel, get_model_view, insert_covariates
from pricing.demand.summary import summarize_model
from pricing.pricers.base import BasePricer, broadcast_covariates
from pricing.pricers.observations import (
    EXAMPLE_BATCH,
    check_batch,
    update_in_chunks,
)
from pricing.pricers.stock.config import (
    DEFAULT_CURVE,
    MAX_ROUNDS,
    continue_season,
    create_models,
    create_reader,
    create_season,
)
from pricing.pricers.stock.observations import check_stock, read_sales
from pricing.pricers.stock.planning import count_available, sum_remaining_traffic
from pricing.pricers.stock.state import (
    DRAWS_PER_PRODUCT,
    STOCK_POLICIES,
    StockState,
    choose_prices,
    observe_batch,
)
from solvers.arrays import FloatArray
from solvers.jit import bind_kernel, compile_kernel, jit_kernel

Amounts = float | Mapping[str, float]


class StockPricer(BasePricer):
    """Prices limited stock over a season, and learns demand from the sales.

    Threads may share a pricer. A call that raises an error changes nothing.

    Args:
        prices: The allowed prices. For several products, a mapping from each name to its prices;
            the methods then take and return mappings by name.
        stock: The units in stock, or a mapping from each resource to its amount.
        horizon: The number of rounds in the season.
        cost: The opportunity cost of a unit. For stock already paid for, its salvage value.
        seed: Makes the prices reproducible.
        uses: The amount of each resource that a unit of each product consumes. The default is
            one of the resource with the product's name, or of the only resource.
        markdown: Whether prices may only fall.
        traffic: The relative demand of each round, on any scale. A short pattern repeats.
        start: The first price. The default is the middle one, or the highest in a markdown.
        demand: "exponential", "linear", "constant-elasticity" or "logit".
        covariates: The names, or the number, of other inputs to demand that are known in advance.
        policy: "lints", "greedy" or a policy object.

    Raises:
        ValueError: An argument is invalid.
    """

    _KIND = "StockPricer"
    _POLICIES = STOCK_POLICIES

    def __init__(
        self,
        prices: ArrayLike | Mapping[str, ArrayLike],
        stock: Amounts,
        horizon: int,
        cost: Amounts = 0.0,
        seed: int | None = None,
        *,
        uses: Amounts | Mapping[str, Amounts] | None = None,
        markdown: bool = False,
        traffic: ArrayLike = (1.0,),
        start: Amounts | None = None,
        demand: str = DEFAULT_CURVE,
        policy: Policy | str = "lints",
        covariates: Iterable[str] | int = (),
    ) -> None:
        season = create_season(prices, stock, horizon, cost, uses, markdown, traffic, start)
        super().__init__(policy, seed, len(season.products) * DRAWS_PER_PRODUCT)
        self._covariates = CovariateReader(covariates)
        self._state = state = StockState(
            create_models(season, demand, len(self.covariates)), season
        )
        self._demand, self._curve = demand, get_curve_code(demand)
        self._traffic: FloatArray = np.array(traffic, float)
        self._products = create_reader("product", prices)
        self._resources = create_reader("resource", stock)
        self._price_lists = self._read_price_lists(prices)
        self._prices = row = np.zeros(len(self._products))
        self._choose = bind_kernel(_choose_prices, self._policy, state, row, season.prices, row)
        self._observe = compile_kernel(observe_batch, state, EXAMPLE_BATCH, False)

    @overload
    def choose(self, covariates: Any = None, *, count: None = None) -> Any: ...
    @overload
    def choose(self, covariates: Any = None, *, count: int) -> list[Any]: ...
    def choose(self, covariates: Any = None, *, count: int | None = None) -> Any:
        """Return the next round's price, or None if the product is sold out or withheld.

        Args:
            covariates: This round's, in order or by name. Several rows give a list of prices.
            count: Return a list of this many prices, which equals that many separate calls.
        """
        with self._lock:
            rows = self._covariates.read_values(covariates)
            if count is None and rows.ndim == 1:
                return self._choose_round(rows)
            with self._rollback_decisions([self._state.season.products]):
                return [self._choose_round(row) for row in broadcast_covariates(rows, count)]

    def observe(
        self,
        price: Any,
        units: Any,
        covariates: Any = None,
        *,
        sold_out: Any = False,
        exposure: ArrayLike | None = None,
        past: bool = False,
    ) -> None:
        """End a round: learn from its sales and subtract them from the stock. Arrays are a batch.

        Args:
            price: Any price, chosen here or not. None means that the product was off sale.
            units: The units sold.
            covariates: One row for each round.
            sold_out: Whether demand was at least `units`. Assumed whenever the stock runs out.
            exposure: The round's actual traffic, on the scale of `traffic`.
            past: Whether the sales are from another season, and so use neither stock nor time.

        Raises:
            ValueError: A value is invalid, or the sales exceed the stock.
        """
        with self._lock:
            reader, season = self._covariates.fit_categories(covariates), self._state.season
            rows = reader.read_values(covariates)
            batch = read_sales(self._products, price, units, rows, exposure, sold_out)
            if exposure is None:
                batch.exposures[:] = self._get_expected_traffic(len(batch.times), past)
            check_batch(batch, self._products, self._curve, is_inventory=True)
            if not past:
                check_stock(season, self._resources, batch.units)
            if reader is not self._covariates:
                self._set_covariates(reader)
            models = self._state.models
            update_in_chunks(
                lambda chunk: self._observe(self._state, chunk, bool(past)),
                batch,
                (season.products, season.stock, season.clock, *models),
                100 * len(self._products) + models.factor.size,
            )

    def update(
        self,
        *,
        prices: ArrayLike | Mapping[str, ArrayLike] | None = None,
        cost: Amounts | None = None,
        horizon: int | None = None,
        traffic: ArrayLike | None = None,
        markdown: bool | None = None,
    ) -> None:
        """Change these settings from now on, keeping the stock, the round and what was learned.

        The arguments are those of the constructor. None, or a product left out, is unchanged.

        Raises:
            ValueError: An argument is invalid.
        """
        with self._lock:
            old, names = self._state.season, self._products.names
            price_lists = (
                self._price_lists
                if prices is None
                else self._read_price_lists(prices, self._price_lists)
            )
            costs = self._products.read_amounts("cost", cost, old.products["cost"])
            traffic = self._traffic if traffic is None else traffic
            season = create_season(
                dict(zip(names, price_lists, strict=True)),
                dict(zip(self._resources.names, old.stock, strict=True)),
                old.clock["horizon"][0] if horizon is None else horizon,
                costs,
                dict(zip(names, old.uses, strict=True)),
                old.clock["is_markdown"][0] if markdown is None else markdown,
                traffic,
            )
            continue_season(season, old)
            self._state = self._state._replace(season=season)
            self._price_lists, self._traffic = price_lists, np.array(traffic, float)

    def set_stock(self, stock: Amounts) -> None:
        """Replace the amount of some or all resources, after a delivery, returns or a count."""
        with self._lock:
            season = self._state.season
            season.stock[:] = self._resources.read_amounts("stock", stock, season.stock)

    def new_season(self, stock: Amounts, horizon: int) -> None:
        """Start a season of `horizon` rounds with `stock` at any price, keeping the models."""
        amounts = self._resources.read_amounts("stock", stock)
        horizon = check_integer("horizon", horizon, 1, MAX_ROUNDS)
        with self._lock:
            season = self._state.season
            season.stock[:], season.products["ceiling"] = amounts, math.inf
            season.clock["round_index"], season.clock["horizon"] = 0, horizon

    @property
    def stock(self) -> Any:
        """The remaining amount of each resource."""
        with self._lock:
            return self._resources.label_values(self._state.season.stock.tolist())

    @property
    def available(self) -> Any:
        """The whole units of each product that the stock can supply if nothing else sells."""
        with self._lock:
            units = [count_available(self._state.season, i) for i in range(len(self._products))]
        return self._products.label_values([int(min(count, MAX_MAGNITUDE)) for count in units])

    @property
    def rounds_left(self) -> int:
        """The rounds until the horizon. At 0, each further round is priced as the last."""
        clock = self._state.season.clock[0]
        return max(int(clock["horizon"] - clock["round_index"]), 0)

    def estimates(self, confidence: float = 0.95) -> Any:
        """Return each product's `Estimates` for a traffic of 1, with `confidence` intervals.

        Raises:
            ValueError: A product has no observations yet.
        """
        with self._lock:
            names = self._covariates.feature_names
            estimates = [summarize_model(model, names, confidence) for model in self._get_models()]
        return self._products.label_values(estimates)

    def __repr__(self) -> str:
        return f"<StockPricer: stock {self.stock!r}, {self.rounds_left:,} rounds left>"

    def _choose_round(self, covariates: FloatArray) -> Any:
        normals = self._normals.peek_draws().reshape(-1, DRAWS_PER_PRODUCT)
        self._choose(self._state, covariates, normals, self._prices)
        self._normals.advance_round()
        prices = [None if math.isnan(price) else price for price in self._prices.tolist()]
        return self._products.label_values(prices)

    def _read_price_lists(self, prices: Any, defaults: Any = None) -> list[list[float]]:
        """Return each product's prices, including any below a cost that `update` may lower."""
        entries = self._products.select_values("prices", prices, defaults)
        return [check_array("prices", entry, (None,)).tolist() for entry in entries]

    def _get_expected_traffic(self, round_count: int, is_past: bool) -> FloatArray | float:
        season = self._state.season
        totals, period = season.cumulative_traffic, len(self._traffic)
        if is_past or period == 1:
            return float(totals[-1] / period)
        indices = (season.clock["round_index"] + np.arange(round_count)[:, None]) % period
        return np.asarray(totals[indices + 1] - totals[indices])

    def _insert_features(self, index: int, sources: Sequence[int]) -> None:
        models = insert_covariates(self._state.models, index, [False] * len(sources))
        self._state = self._state._replace(models=models)

    def _get_models(self) -> list[OnlineDemandModel]:
        return [get_model_view(self._state.models, index) for index in range(len(self._products))]

    def _export_fields(self) -> dict[str, Any]:
        season, clock = self._state.season, self._state.season.clock[0]
        products = zip(
            self._products.names, season.products, self._price_lists, season.uses, strict=True
        )
        resources = zip(self._resources.names, season.stock.tolist(), strict=True)
        return {
            "settings": {
                "horizon": clock["horizon"].item(),
                "markdown": clock["is_markdown"].item(),
                "traffic": self._traffic.tolist(),
                "demand": self._demand,
                "covariates": self.covariates,
            },
            "products": [
                {
                    "name": name,
                    "prices": prices,
                    "cost": settings["cost"].item(),
                    "start": settings["start"].item(),
                    "uses": uses.tolist(),
                    "price_ceiling": settings["ceiling"].item(),
                }
                for name, settings, prices, uses in products
            ],
            "resources": [{"name": name, "stock": stock} for name, stock in resources],
            "round_index": clock["round_index"].item(),
        }

    @classmethod
    def _restore_fields(cls, saved: Any) -> Self:
        stock = {resource.name: resource.stock for resource in saved.resources}
        products = {product.name: product for product in saved.products}
        arguments: dict[str, Any] = {
            key: {name: getattr(product, key) for name, product in products.items()}
            for key in ("prices", "cost", "start", "uses")
        }
        pricer = cls(stock=stock, policy=saved.policy, **arguments, **dict(saved.settings))
        season = pricer._state.season
        season.products["ceiling"] = [product.price_ceiling for product in saved.products]
        season.clock["round_index"] = saved.round_index
        return pricer


@jit_kernel
def _choose_prices(
    policy: Policy,
    state: StockState,
    covariates: FloatArray,
    normals: FloatArray,
    prices: FloatArray,
) -> None:
    stock, traffic = state.season.stock, sum_remaining_traffic(state.season)
    choose_prices(policy, state, stock, traffic, covariates, normals, prices)
