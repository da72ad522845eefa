"""Keeps a process's `ProductStack` consistent with the store, and applies changes to both.

Every change runs in an exclusive transaction that starts by reading the latest state and ends by
incrementing the store's version. If it fails part-way, the local state is discarded and reloaded.
"""

import json
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import numpy as np

from pricing.pricers.catalogue.inputs import (
    NUMERIC_FIELDS,
    PRODUCT_FIELDS,
    check_product_values,
    format_product,
)
from pricing.pricers.catalogue.settings import CatalogueSettings
from pricing.pricers.catalogue.stack import ProductStack
from pricing.storage.base import PENDING, PRODUCT, CatalogueStore, Header
from solvers.arrays import IntArray

STALE = -1
MAX_DECISIONS_PER_TRANSACTION = 50_000
MAX_PRODUCTS_PER_REPLAY = 1000
# SQLite's waiting writers poll at most this often, so a long backlog pauses to let them in.
SECONDS_BETWEEN_TRANSACTIONS = 0.1


class Replica:
    """The local copy of a catalogue.

    Attributes:
        version: The store's version that `stack` reflects, or `STALE`.
    """

    stack: ProductStack

    def __init__(self, store: CatalogueStore) -> None:
        self.store, self.version = store, STALE
        self._settings_json = ""
        self._unsaved_ids: list[IntArray] = []
        self.synchronize()

    def synchronize(self) -> ProductStack:
        """Load what other processes have changed, and return the stack."""
        with self.store.begin_transaction("read"):
            header = self.store.read_header()
            if header.version != self.version:
                known_version, self.version = self.version, STALE
                is_continuous = STALE < known_version < header.version
                if not is_continuous or header.settings != self._settings_json:
                    self.stack = ProductStack(CatalogueSettings(**json.loads(header.settings)))
                    self._settings_json, self._unsaved_ids = header.settings, []
                    known_version = STALE
                records = self.store.read_products(known_version)
                self.stack.set_products(records)
                self._replay_log(self.stack.restore_snapshots(records["id"]))
                self.version = header.version
        return self.stack

    def find_ids(self, names: Sequence[Any], must_be_active: bool = False) -> IntArray:
        """Return `ProductStack.find_ids`, reading the store only if the local copy fails."""
        try:
            return self.stack.find_ids(names, must_be_active)
        except ValueError:
            self.synchronize()
        return self.stack.find_ids(names, must_be_active)

    def add_products(self, names: Sequence[str], columns: Mapping[str, Any]) -> None:
        """Add or reactivate products. An active one is skipped if the call is a repeat."""
        records = np.zeros(len(names), PRODUCT)
        defaults = {"low": np.nan, "high": np.nan, "start": np.nan, "group": "", "rules": "[]"}
        for field, value in {
            **defaults,
            "name": names,
            "is_active": True,
            "snapshot": None,
        }.items():
            records[field] = value
        _assign_given_values(records, columns)
        records["add_checksum"] = _compute_checksums(records)
        with self._begin_change() as stack:
            check_product_values(records, stack.curve)
            ids = np.fromiter(map(stack.ids_by_name.get, names, repeat(-1)), np.int64)
            is_known = ids >= 0
            known, is_changed = stack.records[ids[is_known]], ~is_known
            _check_repeated(known[known["is_active"]], records[is_known][known["is_active"]])
            is_changed[is_known] = ~known["is_active"]
            for field in ("learned_units", "snapshot"):
                records[field][is_known] = known[field]
            ids[~is_known] = len(stack.ids_by_name) + np.arange(len(names) - len(known))
            records["id"] = ids
            self._set_products(records if is_changed.all() else records[is_changed])

    def update_products(self, names: Sequence[str], columns: Mapping[str, Any]) -> None:
        """Change the given fields of products. A `start` outside a new range is clipped to it."""
        with self._begin_change() as stack:
            old = stack.records[stack.find_ids(names, must_be_active="is_active" not in columns)]
            records = old.copy()
            records["start"] = np.nan
            _assign_given_values(records, columns)
            check_product_values(records, stack.curve)
            clipped = np.clip(old["start"], records["low"], records["high"])
            records["start"] = np.where(np.isnan(records["start"]), clipped, records["start"])
            self._set_products(records[records != old])

    def replace_settings(self, build_changes: Any) -> None:
        """Apply the dict that `build_changes(stack)` returns for the latest stack."""
        with self._begin_change() as old:
            settings = old.settings._replace(**build_changes(old))
            if settings.to_json() == self._settings_json:
                return
            stack = ProductStack(settings)
            stack.set_products(old.get_records())
            self.stack, ids = stack, stack.select_fitted(old.get_records()["id"])
            if settings.policy != old.settings.policy:  # The prior depends on the policy.
                self._replay_log(ids)
                return
            stack.copy_models_from(old, ids)
            is_widened = len(stack.reader.feature_names) > len(old.reader.feature_names)
            self._unsaved_ids += [ids] if is_widened else []

    def learn_decisions(self, current_time: float) -> int:
        """Apply revised outcomes, then learn the decisions that are due. Return their number."""
        total_count, count = 0, MAX_DECISIONS_PER_TRANSACTION
        while count >= MAX_DECISIONS_PER_TRANSACTION:
            self._pause_for_writers(total_count > 0)
            with self._begin_change() as stack:
                self._replay_log(self.store.claim_revised())
                latest_time = current_time - stack.settings.attribution_window
                batch = self.store.claim_pending(latest_time, MAX_DECISIONS_PER_TRANSACTION)
                chunks = []
                if count := len(ids := batch.records["product_id"]):
                    self._unsaved_ids.append(ids)
                    stack.learn_decisions(batch)
                    chunks = stack.find_due_for_pooling(ids)
                if chunks:
                    self._pool_priors(chunks.pop())
            for members in chunks:  # Pooling is slow, and can safely be cut short.
                self._pause_for_writers()
                with self._begin_change():
                    self._pool_priors(members)
            total_count += count
        return total_count

    def _pause_for_writers(self, is_needed: bool = True) -> None:
        if is_needed and self.store.IS_SHARED:
            time.sleep(SECONDS_BETWEEN_TRANSACTIONS)

    @contextmanager
    def _begin_change(self) -> Iterator[ProductStack]:
        with self.store.begin_transaction("exclusive"):
            stack = self.synchronize()
            version, self.version, unsaved_count = self.version, STALE, len(self._unsaved_ids)
            try:
                yield stack
            except ValueError:
                if self.stack is stack and len(self._unsaved_ids) == unsaved_count:
                    self.version = version  # The input was rejected before anything changed.
                raise
            if self._unsaved_ids or self.stack is not stack:
                version += 1
                self._write_state(version)
        self.version = version

    def _write_state(self, version: int) -> None:
        stack = self.stack
        ids = np.flatnonzero(np.bincount(np.concatenate([np.empty(0, int), *self._unsaved_ids])))
        records = stack.records[ids]
        if self.store.IS_SHARED:
            fitted = stack.select_fitted(ids)
            snapshots = [stack.models.export_snapshot(index) for index in fitted.tolist()]
            records["snapshot"][np.searchsorted(ids, fitted)] = np.array(snapshots, object)
        self._settings_json, self._unsaved_ids = stack.settings.to_json(), []
        self.store.write_state(Header(version, self._settings_json), records)

    def _set_products(self, records: Any) -> None:
        if len(records):
            stack, ids = self.stack, records["id"]
            is_known = ids < len(stack.ids_by_name)
            keeps_group = is_known.copy()
            keeps_group[is_known] = (
                stack.records["group"][ids[is_known]] == records["group"][is_known]
            )
            stack.set_products(records)
            self._unsaved_ids.append(ids)
            self._pool_priors(ids[~keeps_group])

    def _pool_priors(self, ids: IntArray) -> None:
        if len(ids):
            self.stack.pool_priors(ids)
            self._unsaved_ids.append(self.stack.select_fitted(ids))

    def _replay_log(self, ids: IntArray) -> None:
        """Rebuild models from all their learned decisions. They are saved with the next change."""
        if len(ids):
            self._unsaved_ids.append(ids)
            self.stack.reset_models(ids)
            for chunk in np.array_split(ids, len(ids) // MAX_PRODUCTS_PER_REPLAY + 1):
                batch = self.store.read_decisions(chunk)
                self.stack.learn_decisions(batch.select_rows(batch.records["status"] != PENDING))
            self._pool_priors(ids)


def _assign_given_values(records: Any, columns: Mapping[str, Any]) -> None:
    for field, values in columns.items():
        is_missing = np.equal(values, None) if values.dtype == object else np.isnan(values)  # type: ignore[call-overload]
        records[field][~is_missing] = values[~is_missing]
    records["has_start"] |= ~np.isnan(records["start"])


def _compute_checksums(records: Any) -> list[int]:
    numbers = np.nan_to_num(np.column_stack([records[field] for field in NUMERIC_FIELDS]), nan=-1)
    rows = numbers.astype("<f8").view(f"V{8 * len(NUMERIC_FIELDS)}").ravel().tolist()
    texts = map(str.encode, records["group"] + records["rules"])
    return list(map(zlib.crc32, map(bytes.__add__, rows, texts)))


def _check_repeated(existing: Any, added: Any) -> None:
    """Raise a ValueError unless `added` has the original or the current values of `existing`."""
    is_new = existing["add_checksum"] != added["add_checksum"]
    existing, added = existing[is_new], added[is_new]
    added["start"] = np.where(np.isnan(added["start"]), existing["start"], added["start"])
    for field in PRODUCT_FIELDS:
        for index in np.flatnonzero(existing[field] != added[field])[:1]:
            raise ValueError(
                f"{format_product(existing['name'][index])} already exists, with {field}="
                f"{existing[field].tolist()[index]!r}. Change it with `update`."
            )
