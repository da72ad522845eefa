"""Making and logging decisions, with optimistic concurrency control and idempotency keys.

A decision's only randomness is the draw of one PCG64 stream at the position of its id. Processes
reserve disjoint ids, so their random streams are disjoint too.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pricing.common.covariates import CovariateReader
from pricing.numerics.rng import create_generator
from pricing.pricers.catalogue import kernels
from pricing.pricers.catalogue.distributions import create_distribution
from pricing.pricers.catalogue.replica import STALE, Replica
from pricing.pricers.catalogue.stack import ProductStack
from pricing.storage.base import DecisionBatch, StorageError
from solvers.arrays import FloatArray, IntArray
from solvers.jit import bind_kernel

_HASH_RANGE = 2**63 - 1


class DecisionSampler:
    """Prices products from the local replica, and logs the decisions if that is still current."""

    def __init__(self, replica: Replica, seed: int) -> None:
        self._replica, self._store = replica, replica.store
        self._rng, self._rng_position = create_generator(seed), 0
        self._bound_stack: ProductStack | None = None

    def make_decisions(
        self,
        names: Sequence[Any],
        covariates: Any,
        time: float,
        visitor: str | None,
        key: str | None,
    ) -> Any:
        """Return one committed `DECISION` record for each of `names`."""
        replica, store = self._replica, self._store
        if replica.version == STALE:
            replica.synchronize()
        if key is not None and (logged := self._find_logged(names, key)) is not None:
            return logged
        ids = replica.find_ids(names, must_be_active=True)
        features = self._read_features(covariates, len(ids))
        first_id = store.reserve_ids(len(ids))
        arguments = self._draw_uniforms(first_id, len(ids)), first_id, time, visitor, key
        if (records := self._try_insert(ids, features, *arguments)) is not None:
            return records
        # Another process has changed the catalogue. Holding the lock guarantees progress.
        with store.begin_transaction("exclusive"):
            stack = replica.synchronize()
            ids, features = stack.find_ids(names, True), stack.reader.read_values(covariates)
            records = self._try_insert(ids, np.atleast_2d(features), *arguments)
        if records is None and key is not None:
            records = self._find_logged(names, key)
        if records is None:
            store.close()
            raise StorageError("The decision's id is in use. Repeat the call to get another.")
        return records

    def _find_logged(self, names: Sequence[Any], key: str) -> Any:
        """Return the decisions of an earlier call with `key`, or None."""
        if (first_id := self._store.find_first_id(key)) is None:
            return None
        records = self._store.get_decisions(first_id + np.arange(len(names))).records
        if not np.array_equal(records["product_id"], self._replica.find_ids(names)):
            raise ValueError(f"`key` {key!r:.60} was already used for other products.")
        return records

    def _read_features(self, covariates: Any, count: int) -> FloatArray:
        """Validate the covariates, and first register any new category with all processes."""
        replica = self._replica
        reader = replica.stack.reader
        fitted = reader.fit_categories(covariates) if len(reader) else reader
        features = np.atleast_2d(fitted.read_values(covariates))
        if len(features) not in (1, count):
            raise ValueError(
                f"`covariates` needs one row, or one for each of {count} products, "
                f"not {len(features)}."
            )
        if fitted is reader:
            return features
        replica.replace_settings(
            lambda stack: {"categories": stack.reader.fit_categories(covariates).categories}
        )
        return np.atleast_2d(replica.stack.reader.read_values(covariates))

    def _draw_uniforms(self, first_id: int, count: int) -> FloatArray:
        if first_id != self._rng_position:
            self._rng.bit_generator.advance((first_id - self._rng_position) % 2**128)  # type: ignore[attr-defined]
        self._rng_position = first_id + count
        return self._rng.random(count)

    def _try_insert(
        self,
        ids: IntArray,
        features: FloatArray,
        uniforms: FloatArray,
        first_id: int,
        time: float,
        visitor: str | None,
        key: str | None,
    ) -> Any:
        """Return the logged records, or None if the store rejected them."""
        stack = self._replica.stack
        settings, visitor_hash = stack.settings, 0
        holdout_probability = settings.holdout
        if visitor is not None:
            visitor_hash = compute_visitor_hash(settings.seed, visitor)
            holdout_probability = float(visitor_hash <= settings.holdout * _HASH_RANGE)
        if stack.has_change_limit[ids].any():
            self._load_reference_prices(ids, math.floor(time / settings.period) * settings.period)
        shares = settings.holdout, holdout_probability, settings.exploration
        request = kernels.DecisionRequest(
            ids, features, uniforms, first_id, time, visitor_hash, *shares
        )
        records = self._store.allocate_decisions(first_id, len(ids))
        arguments = stack.states, stack.terms, request, records
        if stack is not self._bound_stack:
            distribution = create_distribution(stack.policy)
            self._sample_prices = bind_kernel(kernels.sample_prices, distribution, *arguments)
            self._bound_stack = stack
        self._sample_prices(*arguments)
        batch = DecisionBatch(records, _decode_features(stack.reader, features))
        return records if self._store.insert_decisions(batch, key, self._replica.version) else None

    def _load_reference_prices(self, ids: IntArray, period_start: float) -> None:
        stack = self._replica.stack
        ids = ids[stack.has_change_limit[ids] & (stack.reference_periods[ids] != period_start)]
        if len(ids):
            prices = self._store.resolve_reference_prices(ids, period_start)
            starts = stack.terms[ids, kernels.START]
            stack.terms[ids, kernels.REFERENCE] = np.where(np.isnan(prices), starts, prices)
            stack.reference_periods[ids] = period_start


def compute_visitor_hash(seed: int, visitor: str) -> int:
    """Return a salted hash that is uniform from 1 to 2^63 - 1. The log stores only this."""
    digest = hashlib.blake2b(f"{seed}:{visitor}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) % _HASH_RANGE + 1


def _decode_features(reader: CovariateReader, features: FloatArray) -> Any:
    """Return the covariates as an object array of floats and category names."""
    table = features[:, : len(reader)].astype(object)
    for index in {index for index, _ in reader.categories}:
        labels = np.array([label for source, label in reader.categories if source == index], object)
        table[:, index] = labels[
            features[:, np.equal(reader.feature_sources, index)].argmax(axis=1)
        ]
    return table
