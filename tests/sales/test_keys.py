"""Rows are combined only when they are the same product and store, and each is counted once."""

import numpy as np
import pandas as pd
import pytest

from tests.support.exports import (
    assert_same_sales,
    generate_lines,
    generate_totals,
    get_finding,
    read,
    save_csv,
)

TOTALS, LINES = generate_totals(), generate_lines()
CLEAN = read(TOTALS)
DEARER = generate_totals(seed=1).assign(price=lambda rows: (rows["price"] * 1.2).round(2))
CODES = {"Bread": "B1", "Honey": "H1", "Jam": "J1", "Oats": "O1"}


def stack_with(column, first="a", second="b", other=DEARER):
    return pd.concat([TOTALS.assign(**{column: first}), other.assign(**{column: second})])


@pytest.mark.parametrize(
    ("column", "name"),
    [("Sales Channel", "Bread / a"), ("Variant", "Bread - a"), ("Colour", "Bread - a")],
)
def test_a_column_that_separates_repeated_rows_extends_the_key(column, name):
    history = read(stack_with(column))
    assert (history.sales.series.size, history.catalogue.names[0]) == (8, name)
    assert history.sales.units.sum() == TOTALS["units"].sum() + DEARER["units"].sum()
    assert column in get_finding(history, "repeated_rows").message


def test_an_unknown_separating_column_is_named():
    with pytest.raises(ValueError, match=r'`store="Kiosk"`.*`product="product,Kiosk"`'):
        read(stack_with("Kiosk"))
    assert read(stack_with("Kiosk"), product="product,Kiosk").catalogue.names[1] == "Bread - b"
    combined = read(stack_with("Tender", other=TOTALS.assign(units=TOTALS["units"] + 9)))
    assert combined.sales.series.size == 4
    assert "Tender" in get_finding(combined, "repeated_rows").message


def test_daily_totals_of_two_sites_are_not_taken_for_invoice_lines():
    totals = stack_with("Depot")
    totals["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(totals.index // 4, "D")
    history = read(totals)
    assert (history.sales.series.size, history.calendar.unit) == (8, "day")


def test_an_empty_column_or_a_line_number_is_never_the_product():
    for extra in ({"SKU": None}, {"Item No": TOTALS.index + 1}, {"Store": ""}):
        assert_same_sales(read(TOTALS.assign(**extra)), CLEAN)
    numbered = LINES.assign(**{"Item No": 10 * (LINES.groupby("invoice").cumcount() + 1)})
    assert_same_sales(read(numbered), read(LINES))
    numeric = TOTALS.assign(**{"Item No": TOTALS.index % 4 + 1})
    assert read(numeric).catalogue.product == ["1", "2", "3", "4"]


def test_a_missing_code_is_found_from_the_name():
    codes = TOTALS["product"].map(CODES).where((TOTALS["product"] != "Jam") & (TOTALS.index != 5))
    history = read(TOTALS.assign(sku=codes))
    assert history.catalogue.product == ["B1", "H1", "Jam", "O1"]
    assert history.sales.units.tolist() == CLEAN.sales.units.tolist()


def test_rounded_barcodes_need_a_description():
    rounded = TOTALS.rename(columns={"product": "Description"}).assign(UPC="4,1E+11")
    assert read(rounded).sales.units.tolist() == CLEAN.sales.units.tolist()
    with pytest.raises(ValueError, match='"UPC" is in scientific notation'):
        read(rounded.drop(columns="Description"))


@pytest.mark.parametrize("frame", [TOTALS, LINES], ids=["totals", "lines"])
def test_codes_that_differ_in_case_stay_apart_only_if_both_sell_at_once(frame):
    codes = frame["product"].replace({"Bread": "10a", "Honey": "10A"})
    assert sorted(read(frame.assign(product=codes)).catalogue.product) == [
        "10A",
        "10a",
        "Jam",
        "Oats",
    ]
    retyped = frame["product"].where(frame.index % 3 > 0, frame["product"].str.upper())
    assert_same_sales(read(frame.assign(product=retyped)), read(frame))


@pytest.mark.parametrize("label", ["Total", "Subtotal", "All products", "Groceries total"])
def test_subtotals_are_skipped_and_a_product_of_that_name_is_not(label):
    sums = TOTALS.groupby("date", as_index=False).agg({"price": "mean", "units": "sum"})
    assert_same_sales(read(pd.concat([TOTALS, sums.assign(product=label)])), CLEAN)
    assert label in read(TOTALS.replace({"Jam": label})).catalogue.product


def test_labels_that_a_pivot_table_leaves_out_are_filled():
    totals = stack_with("store").sort_values(["store", "product", "date"], ignore_index=True)
    pivot = totals.copy()
    for key in ("store", "product"):
        pivot[key] = totals[key].where(totals[key] != totals[key].shift())
    assert_same_sales(read(pivot), read(totals))
    assert_same_sales(read(TOTALS.assign(date=TOTALS["date"].where(TOTALS.index % 4 == 0))), CLEAN)


def test_missing_labels_that_are_no_pivot_are_not_filled():
    assert read(TOTALS.replace({"Oats": None})).import_summary.skipped == {"no product": 36}
    with pytest.raises(ValueError, match="most rows have no product"):
        read(TOTALS.assign(product=TOTALS["product"].where(TOTALS.index % 4 == 0)))


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(
    "frame",
    [TOTALS, LINES, LINES.drop(columns="invoice").assign(date=LINES["date"].dt.floor("D"))],
    ids=["totals", "invoices", "days"],
)
def test_overlapping_exports_are_counted_once(frame, is_sorted):
    pasted = pd.concat([frame[:120], frame[60:]])
    history = read(pasted.sort_values("date", kind="stable") if is_sorted else pasted)
    assert_same_sales(history, read(frame))
    assert get_finding(history, "overlap").row_count == 60


def test_lines_that_repeat_by_chance_are_all_counted():
    scanned_singly = LINES.loc[LINES.index.repeat(LINES["units"])].assign(units=1)
    assert_same_sales(read(scanned_singly), read(LINES))


def test_a_total_that_a_later_export_completes_is_replaced():
    earlier = TOTALS[:80].assign(units=TOTALS["units"].where(TOTALS.index < 76, 30))
    assert_same_sales(read([earlier, TOTALS[60:]]), CLEAN)


def test_a_file_for_each_store_gives_a_series_for_each(tmp_path):
    save_csv(TOTALS, tmp_path / "leeds.csv")
    save_csv(DEARER, tmp_path / "york.csv")
    expected = read(stack_with("store", "leeds", "york"))
    assert_same_sales(read(tmp_path), expected)
    assert np.array_equal(read(tmp_path, store="").catalogue.product, CLEAN.catalogue.product)


def test_a_site_whose_lines_have_their_own_prices_is_a_store():
    dearer = generate_lines(seed=1).assign(price=lambda rows: rows["price"] + 1)
    lines = pd.concat([LINES.assign(Depot="north"), dearer.assign(Depot="south")])
    assert_same_sales(read(lines), read(lines, store="Depot"))
    assert (
        "Tier"
        in get_finding(read(lines.rename(columns={"Depot": "Tier"})), "repeated_rows").message
    )


def test_products_or_currencies_that_no_column_identifies_are_refused():
    for frame in (
        LINES.assign(product=None),
        pd.concat([TOTALS, DEARER.assign(price=11 * DEARER["price"])]),
    ):
        with pytest.raises(ValueError, match=r"very different prices.*`product`"):
            read(frame)


@pytest.mark.parametrize("combine", [list, pd.concat], ids=["files", "pasted"])
@pytest.mark.parametrize("overlap_start", [20, 116])
def test_revised_totals_in_overlapping_exports_are_counted_once(combine, overlap_start):
    earlier = TOTALS[:120].copy()
    earlier.loc[overlap_start::5, "units"] -= 3
    earlier.loc[116:, "units"] //= 2
    history = read(combine([earlier, TOTALS[overlap_start:]]))
    assert_same_sales(history, CLEAN)
    assert get_finding(history, "overlap").row_count == 120 - overlap_start


@pytest.mark.parametrize("first_share", [2 / 7, 0.5])
def test_a_week_that_is_split_between_two_exports_is_summed(first_share):
    earlier, later = TOTALS[:80].copy(), TOTALS[76:].copy()
    earlier.loc[76:, "units"] = (first_share * earlier.loc[76:, "units"]).astype(int)
    later.loc[:79, "units"] -= earlier.loc[76:, "units"]
    assert_same_sales(read([earlier, later]), CLEAN)


@pytest.mark.parametrize("placeholder", ["None", "Uncategorized"])
def test_products_without_a_category_form_no_group(placeholder):
    category = np.where(TOTALS["product"] == "Jam", "Spreads", placeholder)
    assert read(TOTALS.assign(category=category)).catalogue.group == ["", "", "Spreads", ""]
