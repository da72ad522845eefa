"""Sales files as people save them give the same history, or a message that says why not."""

import zipfile
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pricing
from pricing.report import tables
from pricing.tables import sources
from pricing.tables.series import read_series
from tests.support.exports import read

ROWS = [
    (date(2025, 3, 1), "0042", 1355.9, 2),
    (date(2025, 3, 1), "Crème", 2.5, 1200),
    (date(2025, 3, 15), "0042", 1290.0, 3),
    (date(2025, 3, 15), "Crème", 2.75, 950),
]
HEADINGS = ("date", "product", "price", "units")


def list_rows(history):
    sales, days = history.sales, history.calendar.starts.astype("datetime64[D]")
    products = np.array(history.catalogue.product)[sales.series.segment_ids]
    return sorted(zip(days[sales.period].tolist(), products, sales.price, sales.units, strict=True))


def format_csv(
    separator=",", day="%Y-%m-%d", money=str, count=str, headings=HEADINGS, above="", below=""
):
    cells = [(f"{d:{day}}", name, money(price), count(units)) for d, name, price, units in ROWS]
    quoted = [
        [f'"{cell}"' if separator in cell else cell for cell in row] for row in [headings, *cells]
    ]
    return above + "".join(separator.join(row) + "\n" for row in quoted) + below


def format_german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="sales.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


FILE_FORMATS = {
    "plain": format_csv(),
    "full-width digits": format_csv(count=lambda n: "".join(chr(ord(c) + 0xFEE0) for c in str(n))),
    "tabs": format_csv("\t"),
    "German": format_csv(";", "%d.%m.%Y", format_german, lambda units: format_german(units)[:-3]),
    "French": format_csv(";", "%d/%m/%Y", lambda p: format_german(p).replace(".", "\u202f") + " €"),
    "Swiss": format_csv(";", money=lambda price: f"CHF {price:,.2f}".replace(",", "'")),
    "American": format_csv(day="%m/%d/%y", money="${:,.2f}".format, count="{:,}".format),
    "month names": format_csv(day="%a %d %b %Y"),
    "long dates": format_csv(day="%B %d, %Y"),
    "compact dates": format_csv(day="%Y%m%d"),
    "midnight": format_csv(day="%Y-%m-%dT00:00:00+01:00"),
    "other headings": format_csv(headings=("Week Ending", " SKU", "UNIT PRICE (£)", "Qty")),
    "titles": format_csv(above="Sales report\nFrom March, by week\n\n"),
    "separator line": format_csv(";", above="sep=;\n"),
    "totals": format_csv(below=",,,\n\nTotal,,,2155\n"),
    "unlabelled totals": format_csv(below=",,,2155\n"),
    "footer": format_csv(below="Exported by the till\n"),
    "pasted together": format_csv(below=",".join(HEADINGS)),
    "Windows": format_csv().replace("\n", "\r\n").encode("cp1252"),
    "old Mac lines": format_csv().replace("\n", "\r"),
    "marked UTF-8": format_csv().encode("utf-8-sig"),
    "UTF-16": format_csv("\t").encode("utf-16"),
}


@pytest.mark.parametrize("form", FILE_FORMATS)
def test_a_file_reads_the_same_however_it_is_saved(write_file, form):
    assert list_rows(read(write_file(FILE_FORMATS[form]))) == ROWS


def test_workbooks_parquet_and_frames_read_the_same(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADINGS)
    frame.to_parquet(tmp_path / "sales.parquet")
    with pd.ExcelWriter(tmp_path / "sales.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="Cover")
        frame.to_excel(book, sheet_name="Sales", index=False, startrow=2, startcol=1)
    indexed = frame.assign(date=pd.to_datetime(frame["date"])).set_index(["date", "product"])
    for source in (tmp_path / "sales.parquet", tmp_path / "sales.xlsx", frame, indexed):
        assert list_rows(read(source)) == ROWS


def test_one_german_row_is_enough_to_read_its_price(write_file):
    history = read(write_file("Datum;Artikel;Preis;Menge\n01.03.2025;A;1.355,90;2\n"))
    assert list_rows(history) == [(date(2025, 3, 1), "A", 1355.9, 2)]


def test_names_that_differ_only_in_how_they_were_typed_are_one_product():
    names = ["Cola Co", "cola  co ", "Cola Co", "COLA CO.", "\uff23ola Co", "007", "7"]
    history = read(pd.DataFrame({"product": names, "price": 1.0, "units": 5}))
    assert history.catalogue.product == ["007", "7", "Cola Co"]


@pytest.mark.parametrize(
    ("content", "option", "options", "expected"),
    [
        ("price;units\n1.355;2\n", "`decimal", {"decimal": "comma"}, 1355),
        ('price,units\n"1,355",2\n', "`decimal", {"decimal": "comma"}, 1.355),
        ("date,price,units\n1/2/25,3,1\n2/1/25,4,1\n", "`date_order", {"date_order": "mdy"}, 3),
        ("date,price,units\n1/2/25,3,1\n2/1/25,4,1\n", "`date_order", {"date_order": "dmy"}, 4),
        ("a,price,units\nx,$3,1\ny,€4,1\n", "`where", {"where": "a=y"}, 4),
        ("tariff,units\n3,1\n", "`price", {"price": "Tariff"}, 3),
    ],
)
def test_an_ambiguous_file_names_the_option_that_resolves_it(
    write_file, content, option, options, expected
):
    with pytest.raises(ValueError, match=option):
        read(write_file(content))
    assert read(write_file(content), **options).sales.price[0] == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("price,units\n1,2\nn/a,3\n", {}, 'row 3: price "n/a" is not a number'),
        ("price,units\n1,inf\n", {}, 'row 2: units "inf"'),
        ("price,units\n1,2\n1,5,3\n", {}, "row 3 has 3 cells under 2 headings"),
        ('price,units,x\n1,2,3\n"1,2\n3,4,5\n', {}, "quotation mark"),
        ("date,price,units\n2025-01-31,1,2\n2025-02-31,1,2\n", {}, "row 3.* is not a date"),
        ("price,units\n0,2\n", {}, "no usable rows.*zero or negative"),
        ("price,units,heat\n1,2,3\n", {"covariates": "haet"}, 'Did you mean "heat"'),
        ("price,units\n1,2\n", {"covariates": "units"}, "cannot be a covariate"),
        ("price,units,town\n1,2,Leeds\n", {"where": "town=Leads"}, 'Did you mean "Leeds"'),
        ("price,price,units\n1,2,3\n", {}, "rename the other"),
    ],
)
def test_an_error_is_named(write_file, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(write_file(content), **options)


def test_every_skipped_row_is_counted_with_its_reason(write_file):
    rows = (
        "1,a,2,5\n,,,\n2,a,,5\n3,a,0,5\n4,a,2,\n5,a,NULL,1\n6,a,2,NA\n,a,2,5\n7,,2,5\nTotal,,,26\n"
    )
    history = read(write_file("week,product,price,units\n" + rows))
    assert history.import_summary.skipped == {
        "blank": 1,
        "totals": 1,
        "no units": 2,
        "no product": 1,
        "no date": 1,
        "no price": 2,
        "price is zero or negative": 1,
    }
    assert (history.import_summary.row_count, len(history.sales.units)) == (10, 1)


def test_rows_that_repeat_a_period_are_combined_at_the_price_paid():
    history = read(pd.DataFrame({"week": [1, 1, 2], "price": [2, 4, 3], "units": [30, 10, 20]}))
    assert (history.sales.price.tolist(), history.sales.units.tolist()) == ([2.5, 3], [40, 20])


def test_week_numbers_start_again_each_year():
    frame = pd.DataFrame({"year": [2025, 2024, 2024], "week": [1, 52, 1], "price": [3, 2, 1]})
    assert read(frame.assign(units=9)).sales.price.tolist() == [1, 2, 3]


@pytest.mark.parametrize(("period", "rule"), [("day", "D"), ("week", "W-SUN"), ("month", "MS")])
def test_invoice_lines_are_summed_as_pandas_would(period, rule):
    rng = np.random.default_rng(0)
    days = np.r_[0, rng.integers(0, 101, 120), 100]
    lines = pd.DataFrame(
        {
            "invoice": np.arange(len(days)),
            "date": pd.Timestamp("2024-01-01 12:00") + pd.to_timedelta(days, "D"),
            "price": 2.0,
            "units": rng.choice([-1, 2, 5], len(days)),
        }
    )
    expected = lines.resample(rule, on="date")["units"].sum().clip(lower=0)
    # The lines end on a Wednesday, 10 April.
    complete = expected if period == "day" else expected.iloc[:-1]
    history = read(lines, period=period)
    assert history.sales.units.tolist() == complete.tolist()
    assert any("partial" in reason for reason in history.import_summary.skipped) == (
        period != "day"
    )


def test_quantity_discounts_are_pointed_out():
    units = np.random.default_rng(0).choice([1, 2, 12], 280)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(280) // 10, "D")
    lines = pd.DataFrame({"date": days, "units": units})
    for price, expected in ((np.where(units > 10, 1.8, 2), True), (2 - days.day / 100, False)):
        notes = read(lines.assign(price=price)).import_summary.notes
        assert any("quantity discounts" in note for note in notes) == expected


def test_gaps_in_totals_are_zeros_only_at_low_volume():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 7, 21, 28], "D")
    slow = pd.DataFrame({"date": days, "product": "slow", "price": [2, 1, 2, 2], "units": 1})
    slow["promo"] = [0, 1, 0, 0]
    sales = read(pd.concat([slow, slow.assign(product="busy", units=500)])).sales
    assert sales.units.tolist() == [500] * 4 + [1, 1, 0, 1, 1]
    assert sales.price[4:].tolist() == [2, 1, 2, 2, 2]
    assert sales.covariates[0].values[4:].tolist() == [0, 1, 0, 0, 0]


def test_promotion_flags_may_be_text():
    cells = ["", "no", "FALSE", "NULL", "No promo", "0", "Y", "2 for 1", "1"]
    sales = read(pd.DataFrame({"price": 2, "units": 9, "promo": cells})).sales
    assert sales.promo.tolist() == [False] * 6 + [True] * 3


def test_files_past_the_limits_are_refused_unread(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(sources.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="the limit is 2,000 MB"):
        read(tmp_path / "huge.csv")
    monkeypatch.setattr("pricing.tables.table.MAX_FILE_BYTES", 1_000_000)
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(3_000_000))
    with pytest.raises(ValueError, match="unpacks to more than the limit of 1 MB"):
        read(tmp_path / "packed.xlsx")


def test_a_replayed_covariate_is_read_like_sales(write_file):
    heat = write_file("Weather\n\nday;Heat (°C)\n1;21,5\n\n2;-3,25\nTotal;18,25\n".encode("cp1252"))
    assert read_series(heat, "heat").tolist() == [21.5, -3.25]
    assert read_series(write_file("open\nyes\nNo\n"), "open").tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"row 3: heat .* is missing"):
        read_series(write_file("day,heat\n1,2\n2,\n3,4\n"), "heat")


def test_real_files_are_read_without_options(real_data):
    avocado = read(real_data / "avocado.csv")
    assert (avocado.sales.series.size, len(avocado.sales.units)) == (108, 18_249)
    assert (avocado.calendar.format_period(0), avocado.sales.covariates) == ("2015-01-04", [])
    lines = pd.read_csv(real_data / "invoice-lines.csv")
    complete = lines[lines["InvoiceDate"].between("2010-12-06", "2011-12-05")].query(
        "UnitPrice > 0"
    )
    week = pd.to_datetime(complete["InvoiceDate"]).dt.to_period("W")
    netted = complete.groupby(["StockCode", week])["Quantity"].sum().clip(lower=0)
    sales = read(real_data / "invoice-lines.csv").sales
    assert sales.series.sum(sales.units).tolist() == netted.groupby("StockCode").sum().tolist()


INVALID_CELLS = [
    "",
    " ",
    "0",
    "-1",
    "1e14",
    "1e-9",
    "1e400",
    "1,5",
    "NA",
    "nan",
    "x",
    '"',
    "Total",
    "\0",
    "é",
]
VALID_CELLS = {
    "date": ["2025-01-06", "2025-01-13", "2025-01-20", "2025-02-17", "2025-01-14 10:30"],
    "product": ["a", "b", "c"],
    "store": ["x", "y"],
    "price": ["1", "1.5", "2.25", "900"],
    "units": ["0", "1", "7", "40.5", "3000"],
    "cost": ["0.5", "3"],
    "stock": ["0", "7", "9000"],
    "promo": ["0", "1"],
    "current price": ["2"],
    "heat": ["1", "20"],
}


@st.composite
def generate_sales_files(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    headings = [name for name in VALID_CELLS if name in ("price", "units") or rng.random() < 0.6]
    count = rng.choice([1, 3, 12, 60])
    cells = np.array([rng.choice(VALID_CELLS[name], count) for name in headings], dtype=object).T
    for cell in draw(st.lists(st.sampled_from(INVALID_CELLS) | st.text(max_size=4), max_size=2)):
        cells[rng.integers(count), rng.integers(len(headings))] = cell
    options = {
        "covariates": "heat" if "heat" in headings else "",
        "demand": rng.choice([None, "linear", "exponential", "constant-elasticity"]),
        "same_price": rng.random() < 0.2,
    }
    return "\n".join(map(",".join, [headings, *cells])), options


@settings(max_examples=60)
@given(generate_sales_files())
def test_any_file_gives_real_prices_or_a_clear_error(tmp_path_factory, case):
    content, options = case
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(content.encode())
    try:
        sheet = pricing.recommend(path, margin=0.3, **options)
    except ValueError as error:
        assert "any.csv" in str(error) or "`period`" in str(error)
    else:
        assert (np.isfinite(sheet["price"]) & (sheet["price"] > 0)).all()
        assert np.isfinite(sheet["elasticity"]).all()
        assert not (sheet["expected_units"] < 0).any()


def test_a_heading_from_the_file_cannot_become_a_formula():
    assert tables.format_csv(pd.DataFrame({"=heat": ["@x"], "a": [-1]})) == b"'=heat,a\n'@x,-1\n"
