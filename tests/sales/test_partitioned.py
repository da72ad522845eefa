"""A history read out of core equals the one read in memory, however its rows are split."""

import numpy as np
import pandas as pd
import pytest

from pricing.sales import partitioned
from pricing.sales.options import ReadOptions
from pricing.sales.synthetic import generate_history
from tests.support.exports import generate_lines, list_sales, read, save_csv

PRODUCTS = generate_history(products=18, weeks=30).drop(columns="source")
SALES = pd.concat(
    [PRODUCTS.assign(store=name, units=PRODUCTS["units"] + len(name)) for name in ("Leeds", "York")]
).sort_values("date", kind="stable", ignore_index=True)
CODES = pd.factorize(SALES["product"])[0]
SALES = SALES.assign(
    category=[f"aisle {code % 6}" for code in CODES],
    deal=((SALES.index % 7 == 0) & (CODES == 3)).astype(int),
    weather=np.where(
        (CODES == 5) & (SALES.index > 500), "snow", np.where(SALES.index % 5, "sun", "rain")
    ),
)
SALES.loc[[400, 1070], "price"] *= 100


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(partitioned, "MAX_IN_MEMORY_ROWS", 100)
    monkeypatch.setattr(partitioned, "PARTITION_ROWS", 200)


def read_partitions(source, linked_products=(), jobs=1, **options):
    options = ReadOptions.from_keywords(options)
    with partitioned.open_history(source, options, jobs, None, linked_products) as history:
        return history, history.partitions.map(lambda part: part)


def assert_equals_in_memory(source, **options):
    history, parts = read_partitions(source, **options)
    expected = read(source, **options)
    assert len(parts) > 1
    assert sorted(entry for part in parts for entry in list_sales(part)) == list_sales(expected)
    for name, values in expected.catalogue._asdict().items():
        actual = getattr(history.overview.catalogue, name)
        if name.endswith("_code"):
            actual, values = pd.factorize(actual)[0], pd.factorize(values)[0]
        np.testing.assert_array_equal(actual, values, err_msg=name)
    for part, indices in zip(parts, history.series_indices, strict=True):
        assert part.catalogue.names == [expected.catalogue.names[index] for index in indices]
        assert [x.name for x in part.sales.covariates] == [
            x.name for x in expected.sales.covariates
        ]
        assert part.calendar.starts.tolist() == expected.calendar.starts.tolist()
    return history.overview.import_summary, expected.import_summary


def write_sales(form, directory):
    text_dates = SALES.assign(date=SALES["date"].dt.strftime("%d/%m/%Y"))
    if form == "frame":
        return SALES
    if form == "csv":
        quoted = text_dates.assign(note=np.where(SALES.index % 3, "", 'a "b",\nc'))
        return save_csv(quoted, directory / "sales.csv", sep=";", decimal=",")
    if form == "gzip":
        return save_csv(SALES, directory / "sales.csv.gz", encoding="utf-16")
    if form == "parquet":
        SALES.to_parquet(directory / "sales.parquet", row_group_size=70)
    elif form == "stores":
        SALES.to_parquet(directory, partition_cols=["store"])
    else:
        for number, (_, week) in enumerate(text_dates.groupby(SALES["date"])):
            week = week.rename(columns={"units": "Qty", "price": "PRICE"}) if number > 20 else week
            save_csv(week, directory / f"{number:02}.csv")
    return directory


@pytest.mark.parametrize("form", ["frame", "csv", "gzip", "parquet", "stores", "weeks"])
def test_partitions_equal_the_history_in_memory(form, tmp_path):
    summary, expected = assert_equals_in_memory(write_sales(form, tmp_path), covariates="weather")
    assert summary[:4] == expected[:4]
    assert {x[:2] + x[3:] for x in summary.findings} == {x[:2] + x[3:] for x in expected.findings}


def test_partitions_do_not_depend_on_the_files_or_the_workers(tmp_path):
    _, by_week = read_partitions(write_sales("weeks", tmp_path), jobs=2)
    _, shuffled = read_partitions(SALES.sample(frac=1, random_state=0))
    assert list(map(list_sales, by_week)) == list(map(list_sales, shuffled))


def test_groups_and_linked_products_share_a_partition():
    _, parts = read_partitions(SALES, linked_products=[("COLA", "tea")])
    groups = [set(part.catalogue.group) for part in parts]
    assert sum(map(len, groups)) == 6
    assert any({"aisle 0", "aisle 4"} <= names for names in groups)


def test_decisions_of_one_partition_apply_to_all():
    plain = SALES.drop(columns=["category", "weather"])
    sums = plain.groupby(["date", "store"], as_index=False).agg({"price": "min", "units": "sum"})
    assert_equals_in_memory(pd.concat([plain, sums.assign(product="Total")], ignore_index=True))
    assert_equals_in_memory(
        plain[(plain["store"] == "York") | (CODES == 2)].rename(columns={"store": "Depot"})
    )
    assert_equals_in_memory(plain.assign(cost=plain["cost"].where(plain.index > 600)))
    assert_equals_in_memory(plain.sort_values("store"), where="store=York")
    assert_equals_in_memory(generate_lines())


@pytest.mark.parametrize(
    ("column", "cell", "options", "message"),
    [
        ("price", "ask", {}, r'sales\.csv, row 902: price "ask"'),
        ("date", "2024-02-31", {}, r"sales\.csv, row 902: date .* is not a date"),
        ("currency", "USD", {}, '"currency" is .* in row'),
        ("store", "York", {"where": "store=Hull"}, 'no row where store is "Hull"'),
    ],
)
def test_errors_name_the_true_row(column, cell, options, message, tmp_path):
    cells = SALES.assign(currency="EUR").astype(str)
    cells.loc[900, column] = cell
    with pytest.raises(ValueError, match=message):
        read_partitions(save_csv(cells, tmp_path / "sales.csv"), **options)
