"""The review page and the workbook agree with the sheet, and keep users' text inert."""

import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pricing.cli import main
from pricing.sales.synthetic import generate_history

MARKUP_NAME, FORMULA_GROUP = "</script><img src=x onerror=document.body.remove()>", "=1+1"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """One run's sheet as a workbook and as Parquet, and its page. One series sells below cost."""
    directory = tmp_path_factory.mktemp("review")
    sales = generate_history(16, 60, 0)
    names = sales["product"].unique()
    sales["group"] = np.where(sales["product"].isin(names[:6]), FORMULA_GROUP, "drinks")
    sales["product"] = sales["product"].replace(names[0], MARKUP_NAME)
    sales.loc[sales["product"] == MARKUP_NAME, "cost"] *= 2.5
    sales.to_csv(directory / "sales.csv", index=False)
    (directory / "rules.toml").write_text(
        f'[products."{MARKUP_NAME}"]\nfrozen = true\n'
        '[[targets]]\nmetric = "price_index"\nat_most = 0.98\n'
    )
    command = ["recommend", directory / "sales.csv", "--group", "group"]
    command += ["--rules", directory / "rules.toml", "--report", directory, "--out"]
    for name in ("prices.xlsx", "prices.parquet"):
        assert main([*map(str, command), str(directory / name)]) == 0
    return directory


def test_the_page_shows_the_totals_and_lists_flagged_rows_first(directory, browse):
    sheet = pd.read_parquet(directory / "prices.parquet")
    document = browse(directory / "review.html")
    profit, gain = sheet["expected_profit"].sum(), sheet["expected_gain"].sum()
    assert f"{profit - gain:,.0f} → {profit:,.0f}" in document
    assert document.count('class="plot-container') == 3
    assert "By group" in document and "0.98" in document.partition("What each rule costs")[2]
    table = document.partition('<table id="series">')[2].partition("</table>")[0]
    statuses = re.findall(r">(flagged|changed|held|test)</td>", table)
    flagged_count = (sheet["status"] == "flagged").sum()
    assert len(statuses) == 12 and 0 < flagged_count < 12
    assert statuses[:flagged_count] == ["flagged"] * flagged_count
    assert "&lt;img src=x" in table and "<img" not in table


def test_the_workbook_summarizes_its_prices(directory):
    sheet = pd.read_parquet(directory / "prices.parquet")
    workbook = openpyxl.load_workbook(directory / "prices.xlsx")
    prices, summary = workbook["Prices"], workbook["Summary"]
    assert (
        pd.read_excel(directory / "prices.xlsx", engine="openpyxl")["price"].tolist()
        == sheet["price"].tolist()
    )
    assert prices.auto_filter.ref == prices.dimensions and prices.conditional_formatting
    assert not [cell for tab in workbook for row in tab for cell in row if cell.data_type == "f"]
    header, *rows = summary.values
    totals = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    assert totals["All"]["price_index"] <= 0.98 + 1e-8
    for group, group_rows in sheet.groupby("group"):
        expected = pytest.approx(group_rows["expected_revenue"].sum(), abs=0.01)
        assert totals[group]["revenue_after"] == expected
