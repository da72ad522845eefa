"""A catalogue store in one process's memory. A decision's id is its row index, from 1."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from pricing.storage.base import (
    DECISION,
    FIRST_ID,
    LEARNED,
    PENDING,
    PRODUCT,
    REVISED,
    CatalogueStore,
    DecisionBatch,
    Header,
    LockMode,
    grow_array,
)
from solvers.arrays import FloatArray, IntArray


class MemoryStore(CatalogueStore):
    """Implements `CatalogueStore` with growable arrays. Each write is atomic by itself."""

    IS_SHARED = False

    def __init__(self, covariate_count: int) -> None:
        self._header = Header(0, "")
        self._products, self._product_count = np.zeros(0, PRODUCT), 0
        self._log = DecisionBatch(np.zeros(0, DECISION), np.zeros((0, covariate_count), object))
        self._next_id = FIRST_ID
        self._first_unlearned = FIRST_ID  # Every decision before this index is LEARNED.
        self._first_ids: dict[str, int] = {}
        self._reference_prices: dict[float, FloatArray] = {}

    def begin_transaction(self, mode: LockMode) -> AbstractContextManager[None]:
        """Do nothing: the catalogue's own lock serializes its threads."""
        return nullcontext()

    def initialize_catalogue(self, settings: str | None) -> None:
        """Store `settings`."""
        self._header = Header(0, settings or "")

    def read_header(self) -> Header:
        """Implement `CatalogueStore.read_header`."""
        return self._header

    def read_products(self, after_version: int) -> Any:
        """Return all products: the only reader calls this when it has discarded its state."""
        return self._products[: self._product_count].copy()

    def write_state(self, header: Header, products: Any) -> None:
        """Implement `CatalogueStore.write_state`."""
        count = max(self._product_count, int(products["id"].max(initial=-1)) + 1)
        self._products = grow_array(self._products, count)
        self._products[products["id"]] = products
        self._header, self._product_count = header, count

    def reserve_ids(self, count: int) -> int:
        """Return the next row index. No other process needs ids."""
        return self._next_id

    def allocate_decisions(self, first_id: int, count: int) -> Any:
        """Return a view of the log's unused rows, which saves a copy."""
        end = first_id + count
        if end > len(self._log.covariates):
            self._log = DecisionBatch(*(grow_array(array, end) for array in self._log))
        return self._log.records[first_id:end]

    def insert_decisions(self, batch: DecisionBatch, key: str | None, version: int) -> bool:
        """Append `batch`, whose records are already in the rows from `allocate_decisions`."""
        start, end = self._next_id, self._next_id + len(batch.records)
        self._log.covariates[start:end] = batch.covariates
        self._next_id = end
        if key is not None:
            self._first_ids[key] = start
        return True

    def find_first_id(self, key: str) -> int | None:
        """Implement `CatalogueStore.find_first_id`."""
        return self._first_ids.get(key)

    def get_decisions(self, ids: IntArray) -> DecisionBatch:
        """Implement `CatalogueStore.get_decisions`."""
        return self._log.select_rows(ids[(ids >= FIRST_ID) & (ids < self._next_id)])

    def update_outcomes(self, records: Any) -> None:
        """Implement `CatalogueStore.update_outcomes`."""
        self._first_unlearned = int(records["id"].min(initial=self._first_unlearned))
        self._log.records[records["id"]] = records

    def claim_pending(self, latest_time: float, max_count: int) -> DecisionBatch:
        """Claim all that are due, ignoring `max_count`: no other process waits for a lock."""
        records = self._get_unlearned_records()
        ids = records["id"][(records["status"] == PENDING) & (records["time"] <= latest_time)]
        self._log.records["status"][ids] = LEARNED
        return self._log.select_rows(ids).sort_by_time()

    def claim_revised(self) -> IntArray:
        """Implement `CatalogueStore.claim_revised`."""
        records = self._get_unlearned_records()
        is_revised = records["status"] == REVISED
        records["status"][is_revised] = LEARNED
        return np.unique(records["product_id"][is_revised])

    def read_decisions(
        self, product_ids: IntArray | None, since: float = -np.inf, until: float = np.inf
    ) -> DecisionBatch:
        """Implement `CatalogueStore.read_decisions`."""
        records = self._log.records[FIRST_ID : self._next_id]
        mask = (records["time"] >= since) & (records["time"] < until)
        if product_ids is not None:
            mask &= np.isin(records["product_id"], product_ids)
        return self._log.select_rows(records["id"][mask]).sort_by_time()

    def resolve_reference_prices(self, product_ids: IntArray, period_start: float) -> FloatArray:
        """Resolve all products at once, so that each period scans the log once."""
        known = self._reference_prices.get(period_start, np.empty(0))
        if len(known) < self._product_count:
            records = self._log.records[FIRST_ID : self._next_id]
            ids = np.flatnonzero((records["time"] < period_start) & ~records["is_holdout"])
            ids = ids[np.argsort(records["time"][ids], kind="stable")]
            prices = np.full(self._product_count, np.nan)
            prices[records["product_id"][ids]] = records["price"][ids]  # The last one is kept.
            prices[: len(known)] = known
            known = self._reference_prices[period_start] = prices
        return known[product_ids]

    def _get_unlearned_records(self) -> Any:
        """Return a view of the log from the first decision that is not LEARNED."""
        statuses = self._log.records["status"][self._first_unlearned : self._next_id]
        self._first_unlearned += int(np.append(statuses != LEARNED, True).argmax())
        return self._log.records[self._first_unlearned : self._next_id]
