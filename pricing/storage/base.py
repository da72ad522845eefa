"""The interface of a catalogue's store, and the records that it exchanges."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from solvers.arrays import FloatArray, IntArray, create_record_dtype

# "read" sees one snapshot, "rows" locks the decisions that it reads, and "exclusive" also excludes
# other exclusive transactions. Only an exclusive transaction writes the header or the products.
LockMode = Literal["read", "rows", "exclusive"]

# A decision's status. It is REVISED if its outcome changed after it was LEARNED.
PENDING, LEARNED, REVISED = range(3)
FIRST_ID = 1  # No decision id is falsy.

PRODUCT = np.dtype(
    [
        ("id", "i8"),  # Consecutive from 0.
        ("name", "O"),
        ("group", "O"),
        ("low", "f8"),
        ("high", "f8"),
        ("cost", "f8"),
        ("start", "f8"),
        ("rules", "O"),  # A JSON list.
        ("is_active", "?"),
        ("has_start", "?"),  # Whether the user gave `start`, which narrows the prior.
        ("add_checksum", "i8"),  # Of the values that it was added with, to recognize a retry.
        ("learned_units", "f8"),
        ("snapshot", "O"),  # The model as bytes, or None while it equals the prior.
    ]
)

DECISION = create_record_dtype(
    [
        ("id", "i8"),
        ("time", "f8"),
        ("product_id", "i8"),
        ("price", "f8"),
        ("cost", "f8"),
        ("propensity", "f8"),
        ("min_price", "f8"),  # The lowest and highest prices that had a positive probability.
        ("max_price", "f8"),
        ("holdout_share", "f8"),
        ("visitor_hash", "i8"),  # 0 if the visitor is unknown.
        ("units", "f8"),
        ("exposure", "f8"),
        ("sold_out", "?"),
        ("is_reported", "?"),
        ("is_holdout", "?"),
        ("status", "i1"),
    ]
)


class StorageError(OSError):
    """A catalogue's database is missing, locked, unreachable, damaged or of a newer schema."""


class Header(NamedTuple):
    """A catalogue's settings as JSON text, and a version that each change of state increments."""

    version: int
    settings: str


class DecisionBatch(NamedTuple):
    """`DECISION` records, and an object array (decision, covariate) of floats and strings."""

    records: Any
    covariates: Any

    def select_rows(self, index: Any) -> "DecisionBatch":
        """Return the decisions that a NumPy `index` selects."""
        return DecisionBatch(self.records[index], self.covariates[index])

    def sort_by_time(self) -> "DecisionBatch":
        """Return the decisions in order of time, and then of id."""
        return self.select_rows(np.lexsort((self.records["id"], self.records["time"])))


class CatalogueStore(ABC):
    """Persistent state. Methods run inside `begin_transaction`, unless they say otherwise."""

    IS_SHARED: ClassVar[bool]
    """Whether other processes may use the store. If not, it needs no model snapshots."""

    @abstractmethod
    def begin_transaction(self, mode: LockMode) -> AbstractContextManager[None]:
        """Return a context that commits on exit. Inside another one, it joins that one."""

    @abstractmethod
    def initialize_catalogue(self, settings: str | None) -> None:
        """Create the catalogue if there is none and `settings` is given. Needs no transaction."""

    @abstractmethod
    def read_header(self) -> Header:
        """Return the current version and settings."""

    @abstractmethod
    def read_products(self, after_version: int) -> Any:
        """Return the `PRODUCT` records written after `after_version`, in order of id."""

    @abstractmethod
    def write_state(self, header: Header, products: Any) -> None:
        """Replace the header, and insert or replace `PRODUCT` records under its version."""

    @abstractmethod
    def reserve_ids(self, count: int) -> int:
        """Return the first of `count` decision ids for this process. Needs no transaction."""

    def allocate_decisions(self, first_id: int, count: int) -> Any:
        """Return a buffer of `DECISION` records to fill and pass to `insert_decisions`."""
        return np.zeros(count, DECISION)

    @abstractmethod
    def insert_decisions(self, batch: DecisionBatch, key: str | None, version: int) -> bool:
        """Log all of `batch`, whose ids are consecutive, or none. Needs no transaction.

        A single row of covariates applies to every decision.

        Returns:
            False if `version` is no longer the header's, or if `key` is already in use.
        """

    @abstractmethod
    def find_first_id(self, key: str) -> int | None:
        """Return the id of the first decision that was inserted with `key`, if any."""

    @abstractmethod
    def get_decisions(self, ids: IntArray) -> DecisionBatch:
        """Return those of the sorted, distinct `ids` that exist, in the same order."""

    @abstractmethod
    def update_outcomes(self, records: Any) -> None:
        """Write the outcome fields and the status of `DECISION` records."""

    @abstractmethod
    def claim_pending(self, latest_time: float, max_count: int) -> DecisionBatch:
        """Mark the oldest PENDING decisions up to `latest_time` as LEARNED, and return them."""

    @abstractmethod
    def claim_revised(self) -> IntArray:
        """Mark all REVISED decisions as LEARNED, and return their distinct product ids."""

    @abstractmethod
    def read_decisions(
        self, product_ids: IntArray | None, since: float = -np.inf, until: float = np.inf
    ) -> DecisionBatch:
        """Return the decisions with `since` <= time < `until`, sorted by time. None selects all."""

    @abstractmethod
    def resolve_reference_prices(self, product_ids: IntArray, period_start: float) -> FloatArray:
        """Return each product's last price before `period_start`, outside the holdout, or NaN.

        The first answer for a product and period is stored, so all processes get the same one.
        """

    def close(self) -> None:  # noqa: B027
        """Release any connection. The next call opens another."""


def grow_array(array: Any, length: int) -> Any:
    """Return `array` if it has `length` rows, or else a zero-padded copy with spare capacity."""
    if length <= len(array):
        return array
    grown = np.zeros((max(length, 2 * len(array)), *array.shape[1:]), array.dtype)
    dtype = array.dtype if array.dtype.hasobject else np.uint8  # Bytes copy faster than records.
    grown[: len(array)].view(dtype)[:] = array.view(dtype)
    return grown
