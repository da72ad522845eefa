"""No implausible or misunderstood number reaches the fit or the sheet."""

import numpy as np
import pandas as pd
import pytest

from tests.support.exports import (
    assert_same_sales,
    generate_lines,
    generate_totals,
    get_finding,
    list_sales,
    read,
)

TOTALS = generate_totals().astype({"units": float})
CLEAN = read(TOTALS)
LAST_HONEY_ROW, MIDDLE_HONEY_ROW, HONEY = 141, 61, 1


def scale_cell(frame, row, column, factor):
    frame = frame.copy()
    frame.loc[row, column] *= factor
    return frame


@pytest.mark.parametrize("factor", [100, 10, 2, 0.1, 0.01])
@pytest.mark.parametrize("column", ["price", "cost"])
def test_an_implausible_latest_value_holds_its_series(column, factor):
    history = read(scale_cell(TOTALS, LAST_HONEY_ROW, column, factor))
    catalogue = history.catalogue
    assert [f"row {LAST_HONEY_ROW + 1}" in reason for reason in catalogue.hold_reason] == [
        0,
        1,
        0,
        0,
    ]
    assert get_finding(history, f"{column}_outlier").action == "held"
    assert catalogue.cost.tolist() == CLEAN.catalogue.cost.tolist()
    tolerance = 0.11 if factor == 2 else 1e-9
    assert np.allclose(catalogue.current_price, CLEAN.catalogue.current_price, rtol=tolerance)


@pytest.mark.parametrize("factor", [100, 10, 0.1])
@pytest.mark.parametrize("column", ["price", "units"])
def test_an_implausible_earlier_value_is_left_out(column, factor):
    history = read(scale_cell(TOTALS, MIDDLE_HONEY_ROW, column, factor))
    assert get_finding(history, f"{column}_outlier").rows == (MIDDLE_HONEY_ROW + 1,)
    assert_same_sales(history, read(TOTALS.drop(MIDDLE_HONEY_ROW)))
    assert not any(history.catalogue.hold_reason)


def test_a_new_cost_above_the_price_needs_a_second_row():
    totals = TOTALS.assign(cost=(TOTALS["cost"] * 1.5).round(2))
    once = scale_cell(totals, LAST_HONEY_ROW, "cost", 1.4)
    assert read(once).catalogue.hold_reason[HONEY]
    twice = read(scale_cell(once, LAST_HONEY_ROW - 4, "cost", 1.4)).catalogue
    assert (twice.hold_reason[HONEY], twice.cost[HONEY]) == ("", once["cost"][LAST_HONEY_ROW])


def test_a_deep_cut_that_sold_is_kept():
    totals = scale_cell(
        scale_cell(TOTALS, MIDDLE_HONEY_ROW, "price", 0.3), MIDDLE_HONEY_ROW, "units", 20
    )
    history = read(totals)
    assert (len(history.sales.units), history.import_summary.findings) == (len(totals), [])


def test_a_peak_that_all_products_share_is_kept():
    assert read(scale_cell(TOTALS, [60, 61, 62, 63], "units", 9)).import_summary.findings == []


def test_a_change_of_currency_or_a_case_cost_holds_the_series():
    later_rows = TOTALS.index[MIDDLE_HONEY_ROW::4]
    shifted = read(scale_cell(TOTALS, later_rows, ["price", "cost"], 100))
    assert get_finding(shifted, "price_shift").rows == (MIDDLE_HONEY_ROW + 1,)
    cases = read(scale_cell(TOTALS, TOTALS.index[HONEY::4], "cost", 12))
    assert [bool(reason) for reason in cases.catalogue.hold_reason] == [0, 1, 0, 0]


def test_an_implausible_current_or_competitor_price_is_ignored():
    totals = TOTALS.assign(current_price=TOTALS["price"], rival=TOTALS["price"])
    spoiled = scale_cell(totals, LAST_HONEY_ROW, ["current_price", "rival"], 100)
    catalogue = read(spoiled, competitor="rival").catalogue
    assert catalogue.current_price[HONEY] == TOTALS["price"][LAST_HONEY_ROW]
    assert catalogue.competitor_price[HONEY] == TOTALS["price"][LAST_HONEY_ROW - 4]
    assert "current price" in catalogue.hold_reason[HONEY]


@pytest.mark.parametrize(
    "frame", [TOTALS, generate_lines().assign(cost=0.9)], ids=["totals", "lines"]
)
@pytest.mark.parametrize("column", ["price", "cost"])
def test_line_totals_under_a_unit_heading_are_divided(frame, column):
    history = read(frame.assign(**{column: (frame[column] * frame["units"]).round(2)}))
    assert column in get_finding(history, "line_totals").message
    assert_same_sales(history, read(frame))
    assert np.allclose(history.catalogue.cost, read(frame).catalogue.cost)


def test_swapped_price_and_cost_are_refused():
    with pytest.raises(ValueError, match="swapped"):
        read(TOTALS.rename(columns={"price": "cost", "cost": "price"}))


def test_mixed_currencies_are_refused_until_one_is_chosen():
    pounds, euros = TOTALS.assign(Currency="GBP"), TOTALS[:40].assign(Currency="EUR")
    with pytest.raises(ValueError, match=r'EUR in rows 145.*`where="Currency=GBP"`'):
        read(pd.concat([pounds, euros]))
    assert_same_sales(read(pd.concat([pounds, euros]), where="Currency=GBP"), CLEAN)
    with pytest.raises(ValueError, match='"Paid in" is'):
        read(TOTALS.assign(**{"Paid in": np.where(TOTALS.index < 70, "USD", "EUR")}))
    with pytest.raises(ValueError, match=r'"price" is in € and "cost" is in \$'):
        read(TOTALS.assign(price="€" + TOTALS["price"].astype(str), cost="$1"))


def test_one_odd_price_does_not_decide_the_currency_unit():
    yen = TOTALS.assign(price=(TOTALS["price"] * 50).round(), cost=40)
    yen.loc[MIDDLE_HONEY_ROW, "price"] += 0.5
    assert read(yen).catalogue.currency_unit.tolist() == [1, 1, 1, 1]
    mixed = TOTALS.assign(price=yen["price"].where(TOTALS["product"] == "Honey", TOTALS["price"]))
    assert read(mixed).catalogue.currency_unit.tolist() == [0.01, 1, 0.01, 0.01]


@pytest.mark.parametrize(
    "mark_return",
    [
        lambda rows: rows.assign(units=-1, price=-rows["price"]),
        lambda rows: rows.assign(units=1, type="Refund"),
        lambda rows: rows.assign(units=1, is_return=True),
    ],
)
def test_returns_are_netted_however_they_are_marked(mark_return):
    lines = generate_lines()
    returns = lines[::20].assign(invoice=lambda rows: rows["invoice"] + 5000)
    expected = read(pd.concat([lines, returns.assign(units=-1)]))
    assert_same_sales(read(pd.concat([lines, mark_return(returns)])), expected)


def test_totals_net_of_refunds_give_only_prices_that_were_charged():
    rng = np.random.default_rng(0)
    price = rng.choice([17.99, 19.49, 20.99, 23.49], (8, 104))
    sold = rng.poisson(5 * (price / 20) ** -2)
    refunded = rng.binomial(np.roll(sold, 1, axis=1), 0.15)
    revenue = sold * price - refunded * np.roll(price, 1, axis=1)
    sku, week = np.indices(price.shape).reshape(2, -1)
    totals = {"sku": sku, "week": week, "units": (sold - refunded).ravel()}
    history = read(pd.DataFrame(totals | {"net sales": revenue.ravel().round(2)}))
    sales = history.sales
    is_charged = np.isclose(sales.price, price[sales.series.segment_ids, sales.period])
    assert is_charged[sales.units > 0].mean() > 0.95
    assert len(sales.units) > 0.5 * price.size
    assert np.isin(history.catalogue.current_price.round(2), price).all()


def test_stock_that_is_never_above_zero_is_ignored():
    stock = np.where(TOTALS["product"] == "Jam", TOTALS["units"], 0)
    history = read(TOTALS.assign(stock=stock))
    assert history.sales.series.sum(history.sales.sold_out).tolist() == [0, 0, 36, 0]
    assert '"stock"' in get_finding(history, "untracked_stock").message
    assert not read(TOTALS.assign(stockout="yes")).sales.sold_out.any()
    assert not read(TOTALS.assign(stock=999 * (TOTALS.index >= 80))).sales.sold_out.any()


@pytest.mark.parametrize("is_closing", [True, False])
def test_the_stock_left_is_after_the_last_sales(is_closing):
    sold = TOTALS.groupby("product")["units"].cumsum()
    stock = 9000 - sold + (0 if is_closing else TOTALS["units"])
    assert read(TOTALS.assign(stock=stock)).catalogue.stock_left.tolist() == list(9000 - sold[-4:])


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("promo", ["N", "Y", "N", "TBC"], 'row 4: promo "TBC" is neither yes nor no'),
        ("promo", ["Shelf", "TPR", "Shelf", "Shelf"], 'row 1: promo "Shelf" is neither'),
        ("promo", ["0", "#REF!", "0", "1"], 'row 2: promo "#REF!"'),
        ("sold out", ["no", "no", "partly", "yes"], 'row 3: sold out "partly" is neither'),
        ("product", ["a", "#N/A", "a", "a"], 'row 2: product "#N/A" is a spreadsheet error'),
    ],
)
def test_a_word_that_is_no_flag_or_label_is_refused(column, cells, message):
    with pytest.raises(ValueError, match=message):
        read(pd.DataFrame({"price": 2, "units": 9, column: cells}))


def test_flags_may_be_the_usual_retail_terms():
    flags = {"promo": ["Standard", "BOGOF", "Full price"], "sold out": ["In stock", "OOS", "ok"]}
    sales = read(pd.DataFrame({"price": 2, "units": 9} | flags)).sales
    assert sales.promo.tolist() == sales.sold_out.tolist() == [False, True, False]


def test_each_promotion_column_and_the_category_are_recognised():
    totals = TOTALS.assign(Deal=TOTALS.index % 7 == 0, Feature=(TOTALS.index % 9 == 0) / 2)
    totals = totals.assign(Display=totals["product"] == "Jam", Category="spreads")
    history = read(totals)
    assert [(x.name, x.is_promotion) for x in history.sales.covariates] == [
        ("Deal", 1),
        ("Feature", 1),
    ]
    assert history.sales.promo.sum() == (totals["Deal"] | (totals["Feature"] > 0)).sum()
    assert history.catalogue.group == ["spreads"] * 4
    assert list_sales(history) == list_sales(CLEAN)
    assert read(totals, promo="", group="").sales.covariates == []


def test_category_columns_give_each_series_its_latest_value():
    totals = TOTALS.assign(z=np.where(TOTALS.index < 140, "old", "new"), b="Acme", ml=250, f="")
    catalogue = read(totals, zone="z", brand="b", size="ml", family="f").catalogue
    assert (catalogue.zone[0], catalogue.brand[0], catalogue.family[0]) == ("new", "Acme", "")
    assert catalogue.size.tolist() == [250] * 4
    for cell, problem in (("large", "is not a number"), ("0", "must be above zero")):
        with pytest.raises(ValueError, match=f'row 1: ml "{cell}" {problem}'):
            read(totals.assign(ml=cell), size="ml")


@pytest.mark.parametrize("factor", [1.7, 0.5])
def test_a_moderately_extreme_latest_price_is_held_unless_units_responded(factor):
    mistyped = scale_cell(TOTALS, LAST_HONEY_ROW, "price", factor)
    catalogue = read(mistyped).catalogue
    assert f"row {LAST_HONEY_ROW + 1}" in catalogue.hold_reason[HONEY]
    assert catalogue.current_price[HONEY] == TOTALS["price"][LAST_HONEY_ROW - 4]
    changed = scale_cell(mistyped, LAST_HONEY_ROW, "units", factor**-1.5)
    assert read(changed).import_summary.findings == []


def test_a_mistyped_cost_in_the_only_row_of_a_new_product_holds_it():
    new_product = TOTALS[-1:].assign(product="Tea", price=9.0, cost=15.4)
    catalogue = read(pd.concat([TOTALS, new_product])).catalogue
    assert [bool(reason) for reason in catalogue.hold_reason] == [0, 0, 0, 0, 1]


def test_a_named_promotion_may_run_in_most_periods():
    is_promoted = TOTALS.index % 5 < 3
    history = read(TOTALS.assign(promo=np.where(is_promoted, "Member price", "")))
    assert history.sales.promo.sum() == is_promoted.sum()


def test_an_accounting_zero_and_a_null_currency_are_accepted():
    totals = TOTALS.assign(cost=TOTALS["cost"].map(" $ {:.2f} ".format), currency="USD")
    totals.loc[MIDDLE_HONEY_ROW, ["cost", "currency"]] = " $ -   ", "NULL"
    assert read(totals).catalogue.cost.tolist() == CLEAN.catalogue.cost.tolist()
