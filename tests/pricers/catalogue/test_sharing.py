"""Several processes on one database, and a database that is locked, lost or too new."""

import os
import signal
import sqlite3
from contextlib import ExitStack, closing

import numpy as np
import pandas as pd
import pytest

from pricing import Catalogue, MaxChange, StorageError
from pricing.storage.sql import SqlStore
from tests.support.processes import ROOT, TIMEOUT_SECONDS, start_python

SETTINGS = {"demand": "logit", "attribution_window": 5, "seed": 0}
ROUND_COUNT = 60
# Each worker prints the sales that were acknowledged. Worker 0 kills itself inside `learn`, after
# it has claimed decisions and written models, and before it commits.
WORKER = f"""
import os, signal, sys
from pricing import Catalogue
from pricing.storage.sql import SqlStore

url, worker = sys.argv[1], int(sys.argv[2])
catalogue = Catalogue(url, **{SETTINGS})
catalogue.add(["tea", "coffee"], 2, 6, cost=1, start=3.5, group=["tea", "coffee"])
write_state = SqlStore.write_state

def write_then_die(*arguments):
    write_state(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

for index in range({ROUND_COUNT}):
    decision = catalogue.decide(["tea", "coffee"][index % 2], time=index)
    if index % 3 == 0:
        catalogue.observe(decision.id, 1)
        print(decision.id, flush=True)
    if worker == 0 and index >= {ROUND_COUNT // 2}:
        SqlStore.write_state = write_then_die
        catalogue.decide("tea", time=0)
    catalogue.learn(time=index)
"""


def connect_directly(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None))
    import psycopg

    return psycopg.connect(url, autocommit=True)


@pytest.fixture
def shop(database_url, open_catalogue):
    catalogue = open_catalogue(database_url, **SETTINGS, timeout=0.2)
    catalogue.add("tea", 2, 6, cost=1, start=3.5)
    catalogue.observe(catalogue.decide(["tea"] * 50, time=0)["id"][::5], 1)
    catalogue.learn(time=10)
    return catalogue


def test_acknowledged_sales_are_learned_once_with_a_process_killed(database_url, open_catalogue):
    compiled = Catalogue(**SETTINGS)  # The workers then find the kernels in the cache.
    compiled.add("tea", 2, 6)
    compiled.decide("tea", time=0)
    compiled.learn()
    with ExitStack() as stack:
        workers = [
            stack.enter_context(start_python("-c", WORKER, database_url, i)) for i in range(4)
        ]
        outputs = [worker.communicate(timeout=TIMEOUT_SECONDS) for worker in workers]
        assert [worker.returncode for worker in workers] == [-signal.SIGKILL, 0, 0, 0], outputs
    acknowledged = sorted(int(line) for output, _ in outputs for line in output.split())
    catalogue = open_catalogue(database_url)
    catalogue.learn()
    log, estimates = catalogue.decisions(), open_catalogue(database_url).estimates()
    assert sorted(log["id"][log["units"] == 1]) == acknowledged
    assert len(acknowledged) > ROUND_COUNT and len(log) > 3.5 * ROUND_COUNT
    totals = log.groupby("product")["units"].agg(["size", "sum"]).loc[estimates["product"]]
    assert estimates[["observations", "units"]].to_numpy().tolist() == totals.to_numpy().tolist()


def test_changes_reach_other_connections_at_once(shop, database_url, open_catalogue):
    other = open_catalogue(database_url)
    pd.testing.assert_frame_equal(other.estimates(), shop.estimates())
    shop.add("coffee", 3, 9)
    shop.update("tea", low=5.5)
    assert other.decide("tea", time=20).price >= 5.5
    decision = other.decide("coffee", time=20, key="request")
    assert shop.decide("coffee", time=21, key="request") == decision
    shop.observe(decision.id, 1)
    shop.retire("tea")
    with pytest.raises(ValueError, match="retired"):
        other.decide("tea")
    assert (other.learn(time=99), shop.learn(time=99)) == (2, 0)
    pd.testing.assert_frame_equal(other.estimates(), shop.estimates())


def test_category_from_one_connection_reaches_another(database_url, open_catalogue):
    first, second = (open_catalogue(database_url, **SETTINGS, covariates="device") for _ in "ab")
    first.add("tea", 2, 6)
    for index, device in enumerate(["ios", "web", "tv", "ios"]):
        catalogue = (first, second)[index % 2]
        catalogue.observe(catalogue.decide(["tea"] * 30, [device], time=index)["id"][::3], 1)
        catalogue.learn(time=index + 5)
    assert first.decisions()["device"].value_counts().to_dict() == {"ios": 60, "web": 30, "tv": 30}
    pd.testing.assert_frame_equal(first.estimates(), second.estimates())


def test_connections_share_one_reference_price_and_no_random_draws(database_url, open_catalogue):
    settings = SETTINGS | {"rules": MaxChange(0.05), "period": 10, "policy": "split"}
    first, second = (open_catalogue(database_url, **settings) for _ in range(2))
    first.add("tea", 2, 6, start=4)
    reference = first.decide("tea", time=8).price
    prices = [first.decide(["tea"] * 300, time=10)["price"]]
    second.decide("tea", time=9)  # It arrives after the next period has started.
    prices.append(second.decide(["tea"] * 300, time=11)["price"])
    assert np.abs(np.array(prices) / reference - 1).max() <= 0.05
    assert abs(np.corrcoef(prices)[0, 1]) < 0.2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_forked_child_gets_its_own_connection_and_ids(shop):
    if (child := os.fork()) == 0:
        try:
            shop.decide(["tea"] * 5, time=20)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    shop.decide(["tea"] * 5, time=20)
    assert shop.decisions(since=20)["id"].nunique() == 10


@pytest.mark.parametrize("failure", [KeyboardInterrupt, StorageError])
def test_failed_learn_is_rolled_back_locally_too(shop, monkeypatch, failure):
    def raise_failure(*_):
        raise failure

    shop.decide(["tea"] * 5, time=20)
    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(SqlStore, "write_state", raise_failure)
        shop.learn()
    assert shop.estimates()["observations"].item() == 50
    assert shop.learn() == 5 and shop.estimates()["observations"].item() == 55


def test_long_backlog_is_learned_in_several_transactions(shop, monkeypatch):
    monkeypatch.setattr("pricing.pricers.catalogue.replica.MAX_DECISIONS_PER_TRANSACTION", 4)
    shop.decide(["tea"] * 9, time=20)
    assert shop.learn() == 9 and shop.estimates()["observations"].item() == 59


@pytest.mark.parametrize("snapshot", ["substr(snapshot, 1, 40)", "substr(snapshot, 2)"])
def test_unusable_snapshot_is_rebuilt_from_the_log(shop, database_url, open_catalogue, snapshot):
    with connect_directly(database_url) as connection:
        connection.execute(f"UPDATE catalogue_products SET snapshot = {snapshot}")
    pd.testing.assert_frame_equal(open_catalogue(database_url).estimates(), shop.estimates())


def test_locked_database_raises_and_the_retry_succeeds(shop, database_url):
    decision = shop.decide("tea", time=20)
    with connect_directly(database_url) as connection:
        connection.execute("BEGIN")
        is_sqlite = database_url.startswith("sqlite")
        lock = "DELETE FROM catalogue_reference_prices" if is_sqlite else "LOCK catalogue_decisions"
        connection.execute(lock)
        for call in (lambda: shop.observe(decision, 1), lambda: shop.decide("tea"), shop.learn):
            with pytest.raises(StorageError, match=r"is locked.*timeout=0.2"):
                call()
    shop.observe(decision, 1)
    assert shop.learn() == 1 and shop.estimates()["units"].item() == 11


def test_newer_schema_is_rejected(shop, database_url):
    with connect_directly(database_url) as connection:
        connection.execute("UPDATE catalogue_header SET schema_version = 2, version = version + 1")
    for call in (
        lambda: Catalogue(database_url),
        lambda: shop.decide("tea"),
        lambda: shop.observe(1, 1),
    ):
        with pytest.raises(StorageError, match=r"schema version 2, from a newer release.*Upgrade"):
            call()


def test_url_alone_does_not_create_and_other_settings_are_rejected(
    database_url, open_catalogue, tmp_path
):
    with pytest.raises(StorageError, match="There is no catalogue in"):
        Catalogue(database_url)
    assert not any(tmp_path.iterdir())
    open_catalogue(database_url, **SETTINGS)
    with pytest.raises(ValueError, match="has demand='logit', not 'linear'"):
        Catalogue(database_url, demand="linear")


def test_moved_sqlite_file_is_never_acknowledged_or_recreated(tmp_path, open_catalogue):
    catalogue = open_catalogue(path := tmp_path / "shop.db", **SETTINGS)
    catalogue.add("tea", 2, 6)
    decision = catalogue.decide("tea")
    path.unlink()
    with pytest.raises(StorageError, match="deleted, moved or replaced"):
        catalogue.observe(decision, 1)
    with pytest.raises(StorageError, match="There is no catalogue in"):
        catalogue.decide("tea")
    assert not path.exists()


def test_postgresql_crash_loses_nothing_and_hides_the_password(postgresql_server, open_catalogue):
    catalogue = open_catalogue(postgresql_server.create_schema(), **SETTINGS)
    catalogue.add("tea", 2, 6)
    catalogue.observe(catalogue.decide("tea", time=0), 1)
    postgresql_server.stop_server()
    try:
        for _ in range(2):
            with pytest.raises(StorageError, match="failed") as error:
                catalogue.decide("tea")
            assert "secret" not in str(error.value)
    finally:
        postgresql_server.start_server()
    assert catalogue.learn() == 1 and catalogue.estimates()["units"].item() == 1


def test_invalid_url_or_file_is_explained_and_left_intact(tmp_path):
    for url in ("mysql://shop", "sqlite://shop.db", "sqlite:///:memory:", "://"):
        with pytest.raises(ValueError, match="`url`"):
            Catalogue(url, demand="logit")
    (path := tmp_path / "sales.csv").write_text(content := "product,price\n" * 100)
    with pytest.raises(StorageError, match="not a database"):
        Catalogue(path, demand="logit")
    assert path.read_text() == content
    with pytest.raises(StorageError, match="unable to open"):
        Catalogue(tmp_path / "absent" / "shop.db", demand="logit")


def test_database_of_schema_1_opens_with_everything_it_learned(tmp_path, open_catalogue):
    with connect_directly(url := f"sqlite:///{tmp_path / 'shop.db'}") as connection:
        connection.executescript((ROOT / "tests" / "states" / "catalogue.sql").read_text())
    catalogue = open_catalogue(url)
    assert catalogue.estimates()[["observations", "units"]].to_numpy().tolist() == [[4, 2], [0, 0]]
    assert catalogue.decisions()["device"].tolist() == ["ios", "web"] * 2 + ["ios"]
    assert catalogue.decide("tea", ["ios"], key="request").id == 5
    assert catalogue.decide("tea", ["web"], time=20).price in (3.49, 3.99, 4.49)
    assert catalogue.learn() == 2
