"""The public `Catalogue`: online pricing of many products, from any number of processes."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self, overload
from uuid import UUID

import numpy as np
from numpy.typing import ArrayLike

from pricing.bandits.policies.linear import Policy
from pricing.common.files import PathLike
from pricing.common.validation import check_float
from pricing.pricers.catalogue.guard import ReplicaGuard
from pricing.pricers.catalogue.inputs import (
    Time,
    check_name,
    check_time,
    list_names,
    read_product_table,
)
from pricing.pricers.catalogue.outcomes import record_outcomes
from pricing.pricers.catalogue.replica import Replica
from pricing.pricers.catalogue.sampler import DecisionSampler
from pricing.pricers.catalogue.settings import (
    CatalogueSettings,
    build_settings,
    check_settings,
    check_stored_settings,
)
from pricing.pricers.catalogue.stack import ProductStack
from pricing.rules import Rules
from pricing.storage.base import DECISION, CatalogueStore, DecisionBatch
from pricing.storage.memory import MemoryStore

if TYPE_CHECKING:
    import pandas as pd

Duration = float | timedelta | None
Identifier = str | int | UUID | None


class Decision(NamedTuple):
    """A logged price.

    Attributes:
        id: What to pass to `Catalogue.observe`.
        price: The price to show.
        propensity: The probability with which this price was drawn, given `is_holdout`.
        is_holdout: Whether the visitor is in the holdout, and so got the product's `start`.
    """

    id: int
    price: float
    propensity: float
    is_holdout: bool


class Catalogue:
    """Prices many products independently, and pools what it learns within each group.

    It is thread-safe, and with a `url` any number of processes share it. A call that returns has
    been committed. Invalid arguments raise `ValueError` and change nothing. A database that is
    missing, locked, unreachable or of a newer schema raises `StorageError`.

    Settings that are None take their stored values, or in a new catalogue their defaults.
    A duration is in seconds, or a timedelta.

    Args:
        url: "sqlite:///shop.db", a file path, or "postgresql://user@host/database". Alone, it opens
            an existing catalogue; with any setting, it creates one if needed. None uses memory.
        demand: The demand curve, as for `Pricer`. Use "logit" if each visitor buys or does not.
        covariates: The names of numbers or categories that are known when a price is chosen.
        interactions: Those covariates that also change the price slope.
        policy: The name or object of a built-in policy.
        rules: Single-product rules, which may name a product or a group. `MaxChange` limits the
            change per `period`.
        half_life: The seconds in which an observation loses half its weight.
        attribution_window: The seconds after which an unreported decision is no sale. Default 3600.
        period: The length in seconds of the periods of `MaxChange`. Default 86400, a UTC day.
        holdout: The share of visitors who always get each product's `start`. Default 0.
        exploration: The probability of a uniformly random price from the grid. Default 0.
        seed: The seed of the random draws and of the holdout.
        timeout: The seconds to wait for a lock or for the database server.
    """

    def __init__(
        self,
        url: PathLike | None = None,
        *,
        demand: str | None = None,
        covariates: Iterable[str] | int | None = None,
        interactions: Iterable[str] | None = None,
        policy: Policy | str | None = None,
        rules: Rules = None,
        half_life: Duration = None,
        attribution_window: Duration = None,
        period: Duration = None,
        holdout: float | None = None,
        exploration: float | None = None,
        seed: int | None = None,
        timeout: float = 30.0,
    ) -> None:
        given = check_settings(
            demand=demand,
            covariates=covariates,
            interactions=interactions,
            policy=policy,
            rules=rules,
            half_life=half_life,
            attribution_window=attribution_window,
            period=period,
            holdout=holdout,
            exploration=exploration,
            seed=seed,
        )
        settings = build_settings({"seed": secrets.randbits(63)} | given)
        self._store = _create_store(url, check_float("timeout", timeout, 1e-3, 1e6), settings)
        try:
            self._store.initialize_catalogue(settings.to_json() if given or url is None else None)
            self._replica = Replica(self._store)
            check_stored_settings(stored := self._replica.stack.settings, given)
        except BaseException:
            self._store.close()
            raise
        self._guard = ReplicaGuard(self._replica)
        self._sampler = DecisionSampler(self._replica, given.get("seed", stored.seed))

    def add(
        self,
        product: Any,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        cost: ArrayLike | None = None,
        start: ArrayLike | None = None,
        group: Any = None,
        rules: Rules = None,
    ) -> None:
        """Add products, or bring back retired ones with what they learned. A repeat does nothing.

        Args:
            product: A name, a list of names, or a DataFrame with a column "product" and columns
                named like the other arguments, each of which is one value or one per product.
            low: The lowest price.
            high: The highest price.
            cost: The cost of one unit. Default 0, which maximizes revenue.
            start: Today's price, which the holdout keeps. Default: the middle of the range.
            group: Products of one group share a prior. Those with none form one group.
            rules: Rules for these products. They override the catalogue's of the same kind.

        Raises:
            ValueError: An active product was added with other values, or the rules allow no price.
        """
        table = read_product_table(
            product, low=low, high=high, cost=cost, start=start, group=group, rules=rules
        )
        with self._guard:
            self._replica.add_products(*table)

    def update(
        self,
        product: Any,
        *,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        cost: ArrayLike | None = None,
        start: ArrayLike | None = None,
        group: Any = None,
        rules: Rules = None,
    ) -> None:
        """Change products, keeping what they learned. The arguments are those of `add`.

        None and empty cells keep the current value. Every process uses the new values at once.
        """
        table = read_product_table(
            product, low=low, high=high, cost=cost, start=start, group=group, rules=rules
        )
        with self._guard:
            self._replica.update_products(*table)

    def retire(self, product: Any) -> None:
        """Stop pricing one product or several. Their open decisions are still learned."""
        names, _ = read_product_table(product)
        with self._guard:
            self._replica.update_products(names, {"is_active": np.zeros(len(names), bool)})

    def configure(
        self,
        *,
        policy: Policy | str | None = None,
        rules: Rules = None,
        attribution_window: Duration = None,
        period: Duration = None,
        holdout: float | None = None,
        exploration: float | None = None,
    ) -> None:
        """Change these settings for every process, keeping what was learned. None keeps one."""
        changes = check_settings(
            policy=policy,
            rules=rules,
            attribution_window=attribution_window,
            period=period,
            holdout=holdout,
            exploration=exploration,
        )
        with self._guard:
            self._replica.replace_settings(lambda _: changes)

    @overload
    def decide(
        self,
        product: str | int,
        covariates: Any = None,
        *,
        time: Time = None,
        visitor: Identifier = None,
        key: Identifier = None,
    ) -> Decision: ...
    @overload
    def decide(
        self,
        product: Iterable[Any],
        covariates: Any = None,
        *,
        time: Time = None,
        visitor: Identifier = None,
        key: Identifier = None,
    ) -> pd.DataFrame: ...
    def decide(
        self,
        product: Any,
        covariates: Any = None,
        *,
        time: Time = None,
        visitor: Identifier = None,
        key: Identifier = None,
    ) -> Any:
        """Choose and log a price.

        Args:
            product: A name, or a list of names.
            covariates: One row, by name or in order. With a list, also one row per product.
            time: Seconds since the Unix epoch, or a datetime. Default: now.
            visitor: An identifier that keeps one visitor in or out of the holdout. Without it,
                each decision is assigned separately.
            key: An idempotency key. A later call with the same key returns the same decisions.

        Returns:
            A `Decision`, or for a list a DataFrame of its fields and "product", in that order.
        """
        names, seconds = list_names(product), check_time("time", time)
        visitor = None if visitor is None else check_name("visitor", visitor)
        key = None if key is None else check_name("key", key)
        with self._guard:
            records = np.zeros(0, DECISION)
            if names:
                records = self._sampler.make_decisions(names, covariates, seconds, visitor, key)
            if names and names[0] is product:
                return Decision._make(records[name].item() for name in Decision._fields)
            from pricing.pricers.catalogue.analysis import build_price_frame

            return build_price_frame(self._replica.stack, records)

    def observe(
        self,
        decision: Any,
        units: ArrayLike,
        *,
        exposure: ArrayLike = 1.0,
        sold_out: ArrayLike = False,
        replace: bool = False,
    ) -> None:
        """Report the total sales of one decision or several. A repeat does nothing.

        A report that arrives after its decision was learned is applied by the next `learn`.

        Args:
            decision: An id from `decide`, or a list of ids.
            units: The units sold so far. A higher total replaces a lower one.
            exposure: The number of visitors who saw the price.
            sold_out: Whether stock ran out, so that demand was at least `units`.
            replace: Whether a lower total may replace a higher one, as after a cancellation.

        Raises:
            ValueError: A decision is unknown, a total is lower than before, or for logit demand
                `units` exceeds `exposure`.
        """
        with self._guard:
            curve = self._replica.stack.curve
            record_outcomes(self._store, curve, decision, (units, exposure, sold_out), replace)

    def learn(self, time: Time = None) -> int:
        """Update the models from each decision whose window has closed by `time`, exactly once.

        Call it regularly, from any process. It returns the number of new decisions learned.
        """
        seconds = check_time("time", time)
        with self._guard:
            return self._replica.learn_decisions(seconds)

    def decisions(
        self, product: Any = None, since: Time = None, until: Time = None
    ) -> pd.DataFrame:
        """Return the log by time, optionally for some products or `since` <= time < `until`.

        The columns are id, time, product, price, propensity, units, exposure, sold_out, cost,
        is_holdout, is_learned, and one for each covariate. Units are NaN while unknown.
        """
        from pricing.pricers.catalogue.analysis import build_decision_frame

        with self._guard:
            return build_decision_frame(*self._read_log(product, since, until))

    def estimates(self, confidence: float = 0.95) -> pd.DataFrame:
        """Return a row per product: its settings, what was learned, and the fit at mean covariates.

        The columns are product, group, low, high, cost, start, is_active, observations, units,
        elasticity, elasticity_low, elasticity_high, and best_price, which ignores the rules.
        """
        from pricing.pricers.catalogue.analysis import build_estimate_frame

        with self._guard:
            return build_estimate_frame(self._replica.synchronize(), confidence)

    def evaluate(
        self, product: Any = None, since: Time = None, until: Time = None, confidence: float = 0.95
    ) -> pd.DataFrame:
        """Return the lift per visitor over the holdout, from the learned decisions.

        The first arguments are those of `decisions`. There is a row for each metric, "profit",
        "revenue" and "units", with lift, lift_low and lift_high as shares.

        Raises:
            ValueError: No learned decision was made with a holdout.
        """
        from pricing.pricers.catalogue.analysis import estimate_holdout_lift

        with self._guard:
            _, batch = self._read_log(product, since, until)
        return estimate_holdout_lift(batch, confidence)

    def evaluate_policy(
        self,
        policy: float | Mapping[Any, float] | Callable[[pd.DataFrame], ArrayLike],
        since: Time = None,
        until: Time = None,
        metric: str = "profit",
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """Estimate what other prices would have earned per decision, outside the holdout.

        Args:
            policy: One price, a dict of prices for the products to include, or a function from a
                DataFrame of time, cost, product and covariates to prices. NaN omits a row.
            since: The start of the decisions to use.
            until: Their end, which is excluded.
            metric: "profit", "revenue" or "units".
            confidence: The coverage of the intervals.

        Returns:
            A row for each estimator, "logged" (the prices that were shown), "self-normalised" and
            "doubly robust", with value, value_low, value_high and effective_decisions.

        Raises:
            ValueError: The logged prices overlap too little with those of `policy`.
        """
        from pricing.pricers.catalogue.analysis import estimate_policy_value

        products = list(policy) if isinstance(policy, Mapping) else None
        with self._guard:
            stack, batch = self._read_log(products, since, until)
            return estimate_policy_value(stack, batch, policy, metric, confidence)

    def close(self) -> None:
        """Close the database connection. A later call opens another."""
        with self._guard:
            self._store.close()

    def __contains__(self, product: object) -> bool:
        """Return whether `product` has been added and is not retired."""
        with self._guard:
            stack = self._replica.synchronize()
            index = stack.ids_by_name.get(str(product))
            return index is not None and bool(stack.is_active[index])

    def __repr__(self) -> str:
        stack = self._replica.stack
        return f"<Catalogue: {stack.is_active.sum():,} products, {stack.settings.demand} demand>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Catalogue cannot be pickled. Open Catalogue(url) in each process.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in CatalogueSettings._fields:
            raise AttributeError(
                f"`{name}` cannot be assigned. Use `configure` to change settings."
            )
        super().__setattr__(name, value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_log(
        self, product: Any, since: Time, until: Time
    ) -> tuple[ProductStack, DecisionBatch]:
        start = -np.inf if since is None else check_time("since", since)
        end = np.inf if until is None else check_time("until", until)
        with self._store.begin_transaction("read"):
            stack = self._replica.synchronize()
            ids = None if product is None else np.unique(stack.find_ids(list_names(product)))
            return stack, self._store.read_decisions(ids, start, end)


def _create_store(url: PathLike | None, timeout: float, settings: Any) -> CatalogueStore:
    if url is None:
        return MemoryStore(len(settings.covariates))
    from pricing.storage.sql import SqlStore

    return SqlStore(url, timeout)
