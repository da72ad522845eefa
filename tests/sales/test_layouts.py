"""Vendors' exports, wide tables, archives and several files give the history of a plain file."""

import gzip
import zipfile

import openpyxl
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
# Every export also holds one cancelled order, which must not count.
ORDERS = pd.concat([LINES, LINES[50:52].assign(invoice=9999, units=40)], ignore_index=True)
ORDER, TIME, ITEM, PRICE, UNITS = (ORDERS[name] for name in ORDERS)
TOTAL, IS_CANCELLED, IS_FIRST = (PRICE * UNITS).round(2), ORDER == 9999, ~ORDER.duplicated()


def choose_status(usual, cancelled):
    return IS_CANCELLED.map({False: usual, True: cancelled})


VENDOR_EXPORTS = {
    "Shopify": {
        "Name": "#" + ORDER.astype(str),
        "Financial Status": choose_status("paid", "paid").where(IS_FIRST),
        "Currency": choose_status("CAD", "CAD").where(IS_FIRST),
        "Total": TOTAL.groupby(ORDER).transform("sum").where(IS_FIRST),
        "Created at": TIME.dt.strftime("%Y-%m-%d %H:%M:%S -0400").where(IS_FIRST),
        "Lineitem quantity": UNITS,
        "Lineitem name": ITEM,
        "Lineitem price": PRICE,
        "Lineitem sku": None,
        "Notes": (ORDER % 9 == 0).map({True: "Ring twice,\nthen wait", False: ""}),
        "Cancelled at": TIME.where(IS_CANCELLED & IS_FIRST),
        "Location": (ORDER % 2).map({0: "Market stall"}).where(IS_FIRST),
    },
    "Square": {
        "Date": TIME.dt.strftime("%m/%d/%Y"),
        "Time": TIME.dt.strftime("%H:%M:%S"),
        "Category": "Pantry",
        "Item": ITEM.mask(IS_CANCELLED, "Custom Amount"),
        "Qty": UNITS.astype(float),
        "Price Point Name": "Regular",
        "SKU": None,
        "Gross Sales": TOTAL.map("${:.2f}".format),
        "Net Sales": (0.9 * TOTAL).map("${:.2f}".format),
        "Transaction ID": "T" + ORDER.astype(str),
        "Event Type": "Payment",
    },
    "WooCommerce order": {
        "order_id": ORDER,
        "order_date": TIME,
        "status": choose_status("completed", "failed"),
        "item_id": ORDERS.index + 70,
        "item_name": ITEM,
        "item_sku": None,
        "item_quantity": UNITS,
        "item_subtotal": TOTAL,
        "item_total": TOTAL * 0.9,
    },
    "WooCommerce Advanced": {
        "Order Number": ORDER,
        "Order Status": choose_status("Completed", "Cancelled"),
        "Order Date": TIME.dt.strftime("%Y-%m-%d %H:%M"),
        "SKU": ITEM,
        "Item #": 2 - IS_FIRST,
        "Item Name": "A jar or a bag",
        "Quantity (- Refund)": UNITS,
        "Item Cost": PRICE,
    },
    "Amazon": {
        "amazon-order-id": "026-" + ORDER.astype(str),
        "purchase-date": TIME.dt.strftime("%Y-%m-%dT%H:%M:%S+00:00"),
        "last-updated-date": "2024-06-01T00:00:00+00:00",
        "order-status": choose_status("Shipped", "Cancelled"),
        "sku": ITEM,
        "quantity": UNITS,
        "currency": "GBP",
        "item-price": TOTAL,
    },
    "SAP": {
        "Billing Document": ORDER + 90_000_000,
        "Item": 20 - 10 * IS_FIRST,
        "Billing Type": choose_status("F2", "F8"),
        "Billing Date": TIME.dt.strftime("%d.%m.%Y"),
        "Material": ITEM,
        "Billed Quantity": UNITS.map("{},000".format),
        "Net Value": TOTAL.map("{:.2f}".format).str.replace(".", ","),
        "Document Currency": "EUR",
    },
}


@pytest.mark.parametrize("vendor", VENDOR_EXPORTS)
def test_a_vendor_export_needs_no_options(vendor, tmp_path):
    separator = {"Amazon": "\t", "SAP": ";"}.get(vendor, ",")
    path = save_csv(pd.DataFrame(VENDOR_EXPORTS[vendor]), tmp_path / "orders.txt", sep=separator)
    history = read(path)
    assert vendor in get_finding(history, "layout").message
    assert_same_sales(history, read(LINES))


def test_square_variations_are_separate_products():
    export = pd.DataFrame(VENDOR_EXPORTS["Square"])
    export.loc[(ITEM == "Jam") & (ORDER % 2 == 0), "Price Point Name"] = "Large"
    assert read(export).catalogue.product == ["Bread", "Honey", "Jam", "Jam - Large", "Oats"]


BY_PRODUCT = TOTALS.pivot(index="date", columns="product", values=["price", "units"])
BY_DATE = TOTALS.pivot(index="product", columns="date", values=["price", "units"])
WIDE_TABLES = {
    "measure over product": BY_PRODUCT,
    "product over measure": BY_PRODUCT.swaplevel(axis=1).sort_index(axis=1),
    "measure over date": BY_DATE,
    "suffixes": BY_PRODUCT.set_axis([f"{b} {a}" for a, b in BY_PRODUCT.columns], axis=1),
    "prefixes": BY_PRODUCT.set_axis([f"{a}_{b}" for a, b in BY_PRODUCT.columns], axis=1),
    "measure rows": BY_DATE.rename_axis(columns=["measure", None]).stack(level=0),
}


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "frame"])
@pytest.mark.parametrize("form", WIDE_TABLES)
def test_a_wide_table_is_unpivoted(form, suffix, tmp_path):
    table, path = WIDE_TABLES[form], tmp_path / f"wide.{suffix}"
    if suffix != "frame":
        table.to_csv(path) if suffix == "csv" else table.to_excel(path)
    assert_same_sales(read(table if suffix == "frame" else path), CLEAN)


def test_a_compact_pivot_table_is_unpivoted(tmp_path):
    lines = ["Row Labels,Average of price,Sum of units"]
    for product, rows in TOTALS.groupby("product"):
        lines.append(f"{product},{rows['price'].mean()},{rows['units'].sum()}")
        lines += [f"{row.date:%d/%m/%Y},{row.price},{row.units}" for row in rows.itertuples()]
    (tmp_path / "pivot.csv").write_text("\n".join([*lines, "Grand Total,3,99999"]))
    assert_same_sales(read(tmp_path / "pivot.csv"), CLEAN)


def test_archives_directories_and_lists_are_one_table(tmp_path):
    first = TOTALS[:60].to_csv(index=False).encode()
    second = TOTALS[60:].iloc[:, ::-1].rename(columns={"units": "Qty"})
    (directory := tmp_path / "exports").mkdir()
    (directory / "a.csv.gz").write_bytes(gzip.compress(first))
    second.to_parquet(directory / "b.parquet")
    (directory / "_SUCCESS").touch()
    with zipfile.ZipFile(tmp_path / "exports.zip", "w") as archive:
        archive.writestr("a.csv", first)
        archive.writestr("b.csv", second.to_csv(index=False, sep=";"))
        archive.writestr("__MACOSX/._a.csv", b"\0\5")
    TOTALS.to_parquet(tmp_path / "hive", partition_cols=["product"])
    (tmp_path / "pasted.csv").write_bytes(first + second.to_csv(index=False).encode())
    others = (tmp_path / name for name in ("exports.zip", "hive", "pasted.csv"))
    for source in (directory, list(directory.glob("[ab]*")), *others):
        assert_same_sales(read(source), CLEAN)


def test_a_fault_in_one_of_several_files_names_that_file(tmp_path):
    first = save_csv(TOTALS[:60], tmp_path / "a.csv")
    spoiled = TOTALS[60:].astype(str)
    spoiled.loc[62, "price"] = "ask"
    with pytest.raises(ValueError, match=r'b\.csv, row 4: price "ask"'):
        read([first, save_csv(spoiled, tmp_path / "b.csv")])
    with pytest.raises(ValueError, match=r"b\.csv has no product column"):
        read([first, save_csv(TOTALS[60:].drop(columns="product"), tmp_path / "b.csv")])
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(first.read_bytes())[:-20])
    with pytest.raises(ValueError, match="cannot be unpacked"):
        read(tmp_path / "cut.csv.gz")


@pytest.mark.parametrize("column", [1, 5])
@pytest.mark.parametrize("rows", [[40], [40, 41], [40, 90]])
def test_a_quotation_mark_that_absorbs_rows_is_refused(rows, column, tmp_path):
    cells = TOTALS.assign(note="x").astype(str)
    cells.iloc[rows, column] = '"Summer'
    (tmp_path / "sales.csv").write_text("\n".join(map(",".join, [list(cells), *cells.to_numpy()])))
    with pytest.raises(ValueError, match="row 42: a quotation mark is never closed"):
        read(tmp_path / "sales.csv")


def test_the_header_and_the_rows_follow_the_same_quoting(tmp_path):
    (tmp_path / "sales.csv").write_text('product, "Unit\nprice", units\n"a", "1,200.50", 3\n')
    assert read(tmp_path / "sales.csv").sales.price.tolist() == [1200.5]


def test_workbook_errors_are_refused_and_a_far_cell_is_ignored(tmp_path):
    TOTALS.to_excel(path := tmp_path / "sales.xlsx", index=False)
    workbook = openpyxl.load_workbook(path)
    workbook.active["XFD1048576"] = "x"  # A dense grid of this sheet would take 500 GB.
    workbook.save(path)
    assert_same_sales(read(path), CLEAN)
    assert "XFD1048576" in get_finding(read(path), "layout").message
    workbook.active["C9"] = "#REF!"
    workbook.save(path)
    with pytest.raises(ValueError, match='row 9: price "#REF!" is not a number'):
        read(path)
