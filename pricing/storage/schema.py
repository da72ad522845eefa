"""The SQL tables of a catalogue. Their columns mirror the records in `pricing.storage.base`.

Changing a table needs a higher `SCHEMA_VERSION` and a migration, which must also increment the
header's `version` so that running processes of an older release stop. The header's columns are
permanent, because every release reads them.
"""

import sqlalchemy as sa

from pricing.storage.base import LEARNED

SCHEMA_VERSION = 1

METADATA = sa.MetaData()
# In SQLite only an INTEGER primary key is the row id. It has 64 bits there.
_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _build_columns(type_: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:  # type: ignore[type-arg]
    return [sa.Column(name, type_, nullable=False) for name in names]


HEADER = sa.Table(
    "catalogue_header",
    METADATA,
    *_build_columns(sa.BigInteger, "schema_version", "version"),
    *_build_columns(sa.Text, "settings"),
)

# It is apart from the header, so that reserving ids does not wait for an exclusive transaction.
ID_COUNTER = sa.Table("catalogue_id_counter", METADATA, *_build_columns(sa.BigInteger, "next_id"))

PRODUCTS = sa.Table(
    "catalogue_products",
    METADATA,
    sa.Column("id", _ID, primary_key=True, autoincrement=False),
    *_build_columns(sa.Text, "name", "group", "rules"),
    *_build_columns(sa.Double, "low", "high", "cost", "start", "learned_units"),
    *_build_columns(sa.BigInteger, "add_checksum"),
    *_build_columns(sa.Boolean, "is_active", "has_start"),
    sa.Column("version", sa.BigInteger, nullable=False, index=True),
    sa.Column("snapshot", sa.LargeBinary),
)

DECISIONS = sa.Table(
    "catalogue_decisions",
    METADATA,
    sa.Column("id", _ID, primary_key=True, autoincrement=False),
    *_build_columns(sa.BigInteger, "product_id", "visitor_hash"),
    *_build_columns(sa.Double, "time", "price", "cost", "propensity", "min_price", "max_price"),
    *_build_columns(sa.Double, "holdout_share", "units", "exposure"),
    *_build_columns(sa.Boolean, "sold_out", "is_reported", "is_holdout"),
    *_build_columns(sa.SmallInteger, "status"),
    *_build_columns(sa.Text, "covariates"),  # A JSON list.
    sa.Column("request_key", sa.Text),  # Set on the first decision of a call.
    sa.Index("catalogue_decisions_by_product", "product_id", "time"),
)

# A query uses a partial index only if it repeats the index's condition literally.
IS_UNLEARNED = DECISIONS.c.status != sa.literal_column(str(LEARNED))
_HAS_KEY = DECISIONS.c.request_key.is_not(None)
sa.Index(
    "catalogue_decisions_unlearned",
    *DECISIONS.c["status", "time"],
    sqlite_where=IS_UNLEARNED,
    postgresql_where=IS_UNLEARNED,
)
sa.Index(
    "catalogue_decisions_by_key",
    DECISIONS.c.request_key,
    unique=True,
    sqlite_where=_HAS_KEY,
    postgresql_where=_HAS_KEY,
)

REFERENCE_PRICES = sa.Table(
    "catalogue_reference_prices",
    METADATA,
    sa.Column("period_start", sa.Double, primary_key=True),
    sa.Column("product_id", sa.BigInteger, primary_key=True),
    sa.Column("price", sa.Double),
)
