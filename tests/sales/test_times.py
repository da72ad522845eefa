"""Periods are put in their true order, and stray or partial ones are left out."""

import numpy as np
import pandas as pd
import pytest

from tests.support.exports import (
    assert_same_sales,
    generate_lines,
    generate_totals,
    get_finding,
    read,
)

TOTALS = generate_totals()
CLEAN = read(TOTALS)
ISO = TOTALS["date"].dt.isocalendar()
UNDATED = TOTALS.drop(columns="date")


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y%m%d", "%d%m%Y", "%m%d%Y", "%y%m%d", "%d%m%y", "%y-%m-%d", "%Y%m%d%H%M%S", "%d%b%Y"),
        *("%G%V", "%G-%V", "%V/%G", "%G-W%V", "W%V %G", "KW %V/%G", "w/c %d %b %Y", "%s"),
    ],
)
def test_a_date_format_gives_the_same_order(pattern):
    seconds = TOTALS["date"].astype("datetime64[s]").astype(np.int64).astype(str)
    texts = seconds if pattern == "%s" else TOTALS["date"].dt.strftime(pattern)
    # A spreadsheet stores digits as a number, which loses a leading zero.
    dates = texts.astype(np.int64) if texts.str.isdigit().all() else texts
    history = read(UNDATED.assign(date=dates).sample(frac=1, random_state=0))
    assert_same_sales(history, CLEAN)
    assert history.calendar.starts.tolist() == CLEAN.calendar.starts.tolist()


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"Year": "%Y", "Month": "%m", "Day": "%d"}, {}),
        ({"day": "%d", "month": "%b", "year": "%y"}, {}),
        ({"Fiscal Year": "FY%G", "Week No": "%V"}, {}),
        ({"Year": "%G", "Month": "%m", "Week": "%V"}, {}),
        ({"a": "%Y", "b": "%m", "c": "%d"}, {"date": "a,b,c"}),
        ({"a": "%G", "b": "%V"}, {"date": ["a", "b"]}),
        ({"Booked on": "%Y-%m-%d"}, {}),
    ],
)
def test_a_date_may_be_spread_over_columns(columns, options):
    parts = {name: TOTALS["date"].dt.strftime(pattern) for name, pattern in columns.items()}
    history = read(UNDATED.assign(**parts).sample(frac=1, random_state=0), **options)
    assert_same_sales(history, CLEAN)
    assert history.calendar.starts.tolist() == CLEAN.calendar.starts.tolist()


@pytest.mark.parametrize("week_count", [36, 90])
@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("keys", [["date"], ["product", "date"]])
def test_week_numbers_without_a_year_follow_the_order_of_the_rows(keys, ascending, week_count):
    totals = generate_totals(week_count=week_count)
    totals = totals.drop(totals.index[(totals["product"] == "Jam")][:20])
    totals = totals.sort_values(keys, ascending=ascending, kind="stable")
    weeks = totals.assign(week=totals["date"].dt.isocalendar().week).drop(columns="date")
    assert_same_sales(read(weeks), read(totals))


def test_a_fiscal_year_that_spans_the_calendar_new_year_does_not_reorder_weeks():
    assert_same_sales(read(UNDATED.assign(week=ISO.week, year=2024)), CLEAN)


def test_week_numbers_sorted_across_a_new_year_are_refused():
    with pytest.raises(ValueError, match=r"jumps from 19 to 36.*year column"):
        read(UNDATED.assign(week=ISO.week).sort_values("week"))


def test_month_names_cross_a_new_year():
    months = ["Aug", "Sep", "Oct", "Nov", "Dec", "Jan", "Feb", "Mar"]
    history = read(pd.DataFrame({"month": months, "price": np.arange(20, 28), "units": 9}))
    assert (history.sales.price.tolist(), history.calendar.unit) == (list(range(20, 28)), "month")


def test_the_unit_of_year_and_number_is_stated_and_can_be_set():
    totals = generate_totals(week_count=12, first_day="2024-01-01")
    numbered = totals.assign(date=totals["date"].dt.strftime("%G-%V"))
    assert read(numbered).calendar.unit == "month"
    assert get_finding(read(numbered), "period_unit").option == "period"
    weekly = read(numbered, period="week").calendar
    assert weekly.starts.tolist() == read(totals).calendar.starts.tolist()
    assert read(numbered.rename(columns={"date": "week"})).calendar.unit == "week"
    assert read(totals.assign(date=totals.index // 4), period="day").calendar.unit == "day"


@pytest.mark.parametrize("days", [365, -365, 3650, 200, 2])
def test_a_mistyped_date_is_named_and_left_out(days):
    totals = TOTALS.copy()
    totals.loc[70, "date"] += pd.Timedelta(days=days)
    history = read(totals)
    assert get_finding(history, "stray_dates").rows == (71,)
    assert_same_sales(history, read(TOTALS.drop(70)))
    assert not history.catalogue.discontinued.any()


def test_a_mistyped_year_in_invoice_lines_adds_no_empty_weeks():
    lines = generate_lines()
    lines.loc[[100, 101], "date"] += pd.DateOffset(years=1)
    assert_same_sales(read(lines), read(lines.drop([100, 101])))


def test_sales_that_resume_after_a_closure_are_kept():
    totals = TOTALS.drop(TOTALS.index[-36:-4])
    assert len(read(totals).sales.units) == len(totals)


@pytest.mark.parametrize("days_covered", [1, 4])
@pytest.mark.parametrize("rows", [slice(0, 4), slice(-4, None)])
def test_a_partial_total_is_named_and_left_out(rows, days_covered):
    totals = TOTALS.copy()
    partial = totals.index[rows]
    totals.loc[partial, "units"] = totals["units"] * days_covered // 7
    history = read(totals)
    assert (
        f"{totals['date'][partial[0]]:%Y-%m-%d}" in get_finding(history, "partial_period").message
    )
    assert history.sales.units.tolist() == read(TOTALS.drop(partial)).sales.units.tolist()
    assert history.catalogue.current_price.tolist() == CLEAN.catalogue.current_price.tolist()
    assert len(read(totals, skip_checks="partial-period,units_outlier").sales.units) == len(totals)


def test_a_fall_in_sales_after_a_price_rise_is_not_a_partial_period():
    totals = TOTALS.copy()
    totals.loc[140:, ["price", "units"]] = (totals[["price", "units"]] * [1.3, 0.5]).round()
    assert len(read(totals).sales.units) == len(totals)


@pytest.mark.parametrize("time_column", ["week", "date"])
def test_a_few_rows_of_zero_units_do_not_stop_empty_periods_from_counting(time_column):
    rng = np.random.default_rng(0)
    sold = rng.poisson(0.2, (100, 30))
    weeks, products = np.nonzero(sold)
    times = weeks + 1 if time_column == "week" else np.datetime64("2024-01-01") + 7 * weeks
    lines = pd.DataFrame({time_column: times, "sku": products, "price": 2, "units": sold[sold > 0]})
    sales = read(pd.concat([lines, lines.sample(4, random_state=0).assign(units=0)])).sales
    assert sales.units.sum() == sold.sum()
    assert sales.units.mean() == pytest.approx(0.2, rel=0.15)


def test_a_last_week_that_ends_early_is_partial():
    totals = TOTALS.copy()
    totals.loc[140:, "date"] -= pd.Timedelta(days=1)
    assert read(totals).sales.units.tolist() == read(TOTALS[:140]).sales.units.tolist()


def test_a_date_range_is_read_as_its_first_day():
    start, end = (
        (TOTALS["date"] + pd.Timedelta(days=days)).dt.strftime("%d/%m/%Y") for days in (0, 6)
    )
    for dates in (start + " - " + end, TOTALS["date"].dt.to_period("W")):
        history = read(TOTALS.assign(date=dates))
        assert history.calendar.starts.tolist() == CLEAN.calendar.starts.tolist()


def test_a_date_on_only_the_first_row_of_its_block_is_filled_down():
    assert_same_sales(
        read(TOTALS.assign(date=TOTALS["date"].astype(str).mask(TOTALS.index % 4 > 0))), CLEAN
    )


def test_a_date_column_takes_precedence_over_a_month_column():
    columns = {"Month": TOTALS["date"].dt.strftime("%Y-%m"), "Posting Date": TOTALS["date"]}
    assert_same_sales(read(UNDATED.assign(**columns)), CLEAN)


def test_the_first_week_after_a_seasonal_closure_is_kept():
    reopened = generate_totals(week_count=1, first_day="2024-12-02")
    history = read(pd.concat([TOTALS, reopened]))
    assert history.import_summary.findings == []
    assert history.catalogue.current_price.tolist() == reopened["price"].tolist()


def test_a_mistyped_year_is_skipped_in_a_short_history():
    totals = generate_totals(week_count=5)
    totals.loc[5, "date"] += pd.DateOffset(years=1)
    assert get_finding(read(totals), "stray_dates").rows == (6,)
