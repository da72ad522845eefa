"""The weekly job out of core: its sheet depends on neither the files nor the workers."""

import numpy as np
import pandas as pd
import pytest

from pricing import fit, recommend
from pricing.common import parallel
from pricing.estimation import partitioned as partitioned_fit
from pricing.sales import partitioned
from pricing.sales.synthetic import generate_shop
from tests.support.cluster import start_cluster

RNG = np.random.default_rng(3)
SHOP = generate_shop(60, RNG)
SALES = pd.concat([SHOP.simulate_history(60, RNG).assign(store=name) for name in "ABC"])
SALES["category"] = pd.factorize(SALES["product"])[0] % 12
OPTIONS = {"rules": {"targets": [{"metric": "price_index", "at_most": 0.99}]}, "max_changes": 120}


@pytest.fixture
def small_partitions(monkeypatch):
    """Six partitions, with the shared parameters estimated from a third of the series."""
    monkeypatch.setattr(partitioned, "MAX_IN_MEMORY_ROWS", 1000)
    monkeypatch.setattr(partitioned, "PARTITION_ROWS", 2000)
    monkeypatch.setattr(partitioned_fit, "SAMPLE_ROWS", 3600)


def write_files(directory, keys, suffix):
    directory.mkdir()
    for index, (_, rows) in enumerate(SALES.groupby(keys)):
        write = rows.to_csv if suffix == "csv" else rows.to_parquet
        write(directory / f"{index:03}.{suffix}", index=False)
    return directory


def test_series_outside_the_sample_are_estimated_about_as_well(request):
    true_elasticity = pd.Series(SHOP.elasticity, SHOP.names)

    def compute_error(table):
        return (table["elasticity"] - table["product"].map(true_elasticity)).abs().mean()

    in_memory = fit(SALES)
    request.getfixturevalue("small_partitions")
    table = fit(SALES, jobs=1)
    pd.testing.assert_frame_equal(table[["product", "store"]], in_memory[["product", "store"]])
    assert not table["elasticity"].equals(in_memory["elasticity"])
    assert compute_error(table) < 1.2 * compute_error(in_memory)
    assert table.attrs["rows_read"] == len(SALES)


def test_the_sheet_is_the_same_from_any_files_and_with_a_killed_worker(
    small_partitions, tmp_path, monkeypatch
):
    by_store = write_files(tmp_path / "stores", "store", "csv")
    by_month = write_files(tmp_path / "months", SALES["date"].dt.month.to_numpy(), "parquet")
    expected = recommend(by_store, jobs=1, report=tmp_path, **OPTIONS)
    assert (expected["price"] != expected["current_price"]).sum() <= 120
    assert expected.attrs["targets"][0]["is_met"]
    assert f"{expected['expected_revenue'].sum():,.0f}" in (tmp_path / "review.html").read_text()

    wait_for_result, results = parallel._wait_for_result, []
    with start_cluster(tmp_path, 2) as (address, _, (killed_worker, _)):

        def kill_worker_part_way(client, future):
            results.append(wait_for_result(client, future))
            if len(results) == 15:
                killed_worker.kill()
            return results[-1]

        monkeypatch.setattr(parallel, "_wait_for_result", kill_worker_part_way)
        sheet = recommend(by_month, cluster=address, **OPTIONS)
        assert killed_worker.wait(1) < 0 and len(results) > 30
    pd.testing.assert_frame_equal(sheet, expected, check_exact=True)
