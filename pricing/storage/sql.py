"""A catalogue store in SQLite or PostgreSQL, which any number of processes can share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import cycle
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from pricing.common.files import PathLike
from pricing.storage import schema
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
    StorageError,
)
from pricing.storage.database import Database
from pricing.storage.schema import DECISIONS, HEADER, ID_COUNTER, PRODUCTS, REFERENCE_PRICES
from solvers.arrays import FloatArray, IntArray

MAX_IDS_PER_QUERY = 10_000
ID_BLOCK_SIZE = 1000
_CREATION_LOCK_ID = 0x70726963  # Any constant: it names a PostgreSQL advisory lock.
_DECISION_COLUMNS = [DECISIONS.c[name] for name in (*(DECISION.names or ()), "covariates")]
_PRODUCT_COLUMNS = [PRODUCTS.c[name] for name in PRODUCT.names or ()]
_OUTCOME_FIELDS = ["units", "exposure", "sold_out", "is_reported", "status"]

_SELECT_HEADER = sa.select(HEADER)
_SELECT_DECISIONS = sa.select(*_DECISION_COLUMNS)
_SELECT_BY_ID = _SELECT_DECISIONS.where(DECISIONS.c.id.in_(sa.bindparam("ids"))).order_by("id")
_LOCK_BY_ID = _SELECT_BY_ID.with_for_update()
_SELECT_BY_KEY = sa.select(DECISIONS.c.id).where(DECISIONS.c.request_key == sa.bindparam("key"))


class _InsertRejected(ValueError):
    """Rolls back an insert whose catalogue version is out of date."""


class SqlStore(CatalogueStore):
    """Implements `CatalogueStore`. The arguments are those of `Database`."""

    IS_SHARED = True

    def __init__(self, url: PathLike, timeout: float) -> None:
        self._database = database = Database(url, timeout)
        self._execute = database.execute_statement
        self._id_block, self._block_connection = range(0), database.connection
        self._insert: Any = sqlite.insert if database.is_sqlite else postgresql.insert
        # These statements run once per row, so they are compiled here and take tuples.
        columns = [*_DECISION_COLUMNS, DECISIONS.c.request_key]
        values = sa.select(*(sa.bindparam(column.name, type_=column.type) for column in columns))
        values = values.where(HEADER.c.version == sa.bindparam("version"))
        self._insert_decision = self._compile_sql(DECISIONS.insert().from_select(columns, values))
        update = DECISIONS.update().where(DECISIONS.c.id == sa.bindparam("decision_id"))
        assignments: Any = [(name, sa.bindparam(name)) for name in _OUTCOME_FIELDS]
        self._update_outcome = self._compile_sql(update.ordered_values(*assignments))

    @contextmanager
    def begin_transaction(self, mode: LockMode) -> Iterator[None]:
        """Lock the header's row for an exclusive transaction. SQLite locks the whole file."""
        with self._database.begin_transaction(mode):
            if mode == "exclusive" and not self._database.is_sqlite:
                self._execute(sa.select(HEADER.c.version).with_for_update())
            yield

    def initialize_catalogue(self, settings: str | None) -> None:
        """Implement `CatalogueStore.initialize_catalogue`."""
        database = self._database
        database.can_create_file = settings is not None
        try:
            if self._has_header_table():
                return
            if settings is None:
                raise StorageError(database.describe_missing_catalogue())
            database.enable_write_ahead_log()
            with database.begin_transaction("exclusive"):
                if not database.is_sqlite:
                    self._execute(sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK_ID)))
                if not self._has_header_table():
                    self._create_tables(settings)
        finally:
            database.can_create_file = False

    def read_header(self) -> Header:
        """Also raise `StorageError` if the schema is from a newer release."""
        name, rows = self._database.name, self._execute(_SELECT_HEADER)
        if len(rows) != 1:
            raise StorageError(f"The database {name} is damaged: {HEADER.name} needs one row.")
        if (version := rows[0].schema_version) > schema.SCHEMA_VERSION:
            raise StorageError(
                f"The database {name} has schema version {version}, from a newer release; this one "
                f"reads up to version {schema.SCHEMA_VERSION}. Upgrade polytope-pricing."
            )
        return Header(rows[0].version, rows[0].settings)

    def read_products(self, after_version: int) -> Any:
        """Implement `CatalogueStore.read_products`."""
        query = sa.select(*_PRODUCT_COLUMNS).where(PRODUCTS.c.version > after_version)
        products = np.fromiter(map(tuple, self._execute(query)), PRODUCT)
        return products[np.argsort(products["id"])]

    def write_state(self, header: Header, products: Any) -> None:
        """Implement `CatalogueStore.write_state`."""
        self._execute(HEADER.update().values(header._asdict()))
        if len(products):
            insert, names = self._insert(PRODUCTS), PRODUCTS.c.keys()
            replaced = {name: insert.excluded[name] for name in names if name != "id"}
            upsert = insert.on_conflict_do_update(index_elements=["id"], set_=replaced)
            columns = [
                [header.version] * len(products) if name == "version" else products[name].tolist()
                for name in names
            ]
            self._execute(self._compile_sql(upsert), list(zip(*columns, strict=True)))

    def reserve_ids(self, count: int) -> int:
        """Take ids from a block that this process has reserved (the hi/lo algorithm)."""
        # A block lasts only as long as its connection, so a fork or a restored backup ends it.
        if self._block_connection is not self._database.connection:
            self._id_block = range(0)
        if len(self._id_block) < count:
            size = count + ID_BLOCK_SIZE
            update = ID_COUNTER.update().values(next_id=ID_COUNTER.c.next_id + size)
            stop = self._execute(update.returning(ID_COUNTER.c.next_id))[0].next_id
            is_adjacent = self._id_block.stop == stop - size
            self._id_block = range(self._id_block.start if is_adjacent else stop - size, stop)
            self._block_connection = self._database.connection
        first_id, self._id_block = self._id_block.start, self._id_block[count:]
        return first_id

    def insert_decisions(self, batch: DecisionBatch, key: str | None, version: int) -> bool:
        """Check `version` inside the INSERT, so that a single decision takes one statement."""
        covariates = cycle(map(json.dumps, batch.covariates.tolist()))
        pairs = zip(batch.records.tolist(), covariates, strict=False)
        rows = [(*record, text, None, version) for record, text in pairs]
        rows[0] = (*rows[0][:-2], key, version)
        try:
            with self.begin_transaction("rows") if len(rows) > 1 else nullcontext():
                if self._execute(self._insert_decision, rows) != len(rows):
                    raise _InsertRejected
        except (_InsertRejected, sa.exc.IntegrityError):
            return False
        return True

    def find_first_id(self, key: str) -> int | None:
        """Implement `CatalogueStore.find_first_id`."""
        return next((row.id for row in self._execute(_SELECT_BY_KEY, {"key": key})), None)

    def get_decisions(self, ids: IntArray) -> DecisionBatch:
        """Implement `CatalogueStore.get_decisions`."""
        query = _SELECT_BY_ID if self._database.lock_mode in (None, "read") else _LOCK_BY_ID
        return _build_batch(self._query_in_chunks(query, ids))

    def update_outcomes(self, records: Any) -> None:
        """Implement `CatalogueStore.update_outcomes`."""
        if len(records):
            self._execute(self._update_outcome, records[[*_OUTCOME_FIELDS, "id"]].tolist())

    def claim_pending(self, latest_time: float, max_count: int) -> DecisionBatch:
        """Implement `CatalogueStore.claim_pending`."""
        column = DECISIONS.c
        conditions = schema.IS_UNLEARNED, column.status == PENDING, column.time <= latest_time
        oldest = sa.select(column.id).where(*conditions).order_by(column.time, column.id)
        update = DECISIONS.update().where(column.id.in_(oldest.limit(max_count)))
        rows = self._execute(update.values(status=LEARNED).returning(*_DECISION_COLUMNS))
        return _build_batch(rows).sort_by_time()

    def claim_revised(self) -> IntArray:
        """Implement `CatalogueStore.claim_revised`."""
        update = DECISIONS.update().where(schema.IS_UNLEARNED, DECISIONS.c.status == REVISED)
        rows = self._execute(update.values(status=LEARNED).returning(DECISIONS.c.product_id))
        return np.unique(np.array([row.product_id for row in rows], np.int64))

    def read_decisions(
        self, product_ids: IntArray | None, since: float = -np.inf, until: float = np.inf
    ) -> DecisionBatch:
        """Implement `CatalogueStore.read_decisions`."""
        query = _SELECT_DECISIONS.where(DECISIONS.c.time >= since, DECISIONS.c.time < until)
        if product_ids is None:
            return _build_batch(self._execute(query)).sort_by_time()
        query = query.where(DECISIONS.c.product_id.in_(sa.bindparam("ids")))
        return _build_batch(self._query_in_chunks(query, product_ids)).sort_by_time()

    def resolve_reference_prices(self, product_ids: IntArray, period_start: float) -> FloatArray:
        """Implement `CatalogueStore.resolve_reference_prices`."""
        column, reference, ids = DECISIONS.c, REFERENCE_PRICES.c, np.unique(product_ids)
        conditions = column.product_id == PRODUCTS.c.id, column.time < period_start
        earlier = sa.select(column.price).where(*conditions, ~column.is_holdout)
        last_price = earlier.order_by(column.time.desc(), column.id.desc()).limit(1)
        values = sa.select(sa.literal(period_start), PRODUCTS.c.id, last_price.scalar_subquery())
        for chunk in _split_ids(ids):
            selected = values.where(PRODUCTS.c.id.in_(chunk)).order_by(PRODUCTS.c.id)
            insert = self._insert(REFERENCE_PRICES).from_select(reference.keys(), selected)
            self._execute(insert.on_conflict_do_nothing())
        query = sa.select(reference.price).where(reference.period_start == period_start)
        query = query.where(reference.product_id.in_(sa.bindparam("ids"))).order_by("product_id")
        prices = np.array([row.price for row in self._query_in_chunks(query, ids)], float)
        return prices[np.searchsorted(ids, product_ids)]

    def close(self) -> None:
        """Implement `CatalogueStore.close`."""
        self._database.close()

    def _compile_sql(self, statement: Any) -> str:
        style = "qmark" if self._database.is_sqlite else "format"
        dialect: Any = type(self._database.engine.dialect)
        return str(statement.compile(dialect=dialect(paramstyle=style)))

    def _query_in_chunks(self, query: Any, ids: IntArray) -> list[Any]:
        return [row for chunk in _split_ids(ids) for row in self._execute(query, {"ids": chunk})]

    def _has_header_table(self) -> bool:
        if self._database.is_sqlite:
            return bool(self._execute(f"PRAGMA table_info({HEADER.name})"))
        query = "SELECT 1 FROM pg_class WHERE relname = %s AND pg_table_is_visible(oid)"
        return bool(self._execute(query, (HEADER.name,)))

    def _create_tables(self, settings: str) -> None:
        for table in schema.METADATA.sorted_tables:
            self._execute(sa.schema.CreateTable(table))
            for index in table.indexes:
                self._execute(sa.schema.CreateIndex(index))
        header = {"schema_version": schema.SCHEMA_VERSION, "version": 0, "settings": settings}
        self._execute(HEADER.insert().values(header))
        self._execute(ID_COUNTER.insert().values(next_id=FIRST_ID))


def _split_ids(ids: IntArray) -> Iterator[list[int]]:
    for start in range(0, len(ids), MAX_IDS_PER_QUERY):
        yield ids[start : start + MAX_IDS_PER_QUERY].tolist()


def _build_batch(rows: list[Any]) -> DecisionBatch:
    records = np.fromiter((row[:-1] for row in rows), DECISION, len(rows))
    values = json.loads(f"[{','.join(row[-1] for row in rows)}]")
    return DecisionBatch(records, np.array(values, object) if rows else np.zeros((0, 0), object))
