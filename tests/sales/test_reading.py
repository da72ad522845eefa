"""Whole-file properties: corruption is harmless or named, and partitions read like the whole."""

import numpy as np
import pytest

import pricing
from pricing.sales.options import ReadOptions
from pricing.sales.planning import plan_import
from pricing.sales.reading import build_history, load_rows
from pricing.sales.statistics import compute_statistics, merge_statistics
from pricing.sales.synthetic import generate_history
from tests.support.exports import generate_lines, generate_totals, list_sales, read

DATE, PRODUCT, PRICE, UNITS, COST = range(5)


def recommend_by_product(path):
    return pricing.recommend(path).sort_values("product", ignore_index=True)


def corrupt_cell(lines, row, rng):
    column = rng.choice([DATE, PRICE, UNITS, COST])
    cell = lines[row][column]
    if column == DATE:
        replacements = [f"{int(cell[:4]) + shift}{cell[4:]}" for shift in (-10, 2, 100)]
        replacements += [cell[:8] + "32", "", "#VALUE!"]
    else:
        replacements = [f"{float(cell) * factor:g}" for factor in (1000, 100, 10, 0.1, 0.01)]
        replacements += ["#DIV/0!", "n/a", f'"{cell}', f"{cell},5", cell.replace(".", "O") + "x"]
        replacements += [""] if column == COST else ["", "0", f"-{cell}"]
    lines[row][column] = rng.choice(replacements)
    return [f"row {row + 1}"]


def corrupt_row(lines, row, rng):
    cells = lines[row]
    same_day = [line for line in lines if line[DATE] == cells[DATE]]
    total = [cells[DATE], "Total", "3", str(sum(int(line[UNITS]) for line in same_day)), ""]
    replacements = [
        [cells, cells],
        [cells, lines[0]],
        [[""] * 5, cells],
        [cells, total],
        [cells[:3]],
    ]
    lines[row : row + 1] = replacements[rng.integers(len(replacements))]
    return [f"row {row + 1}"]


def corrupt_heading(lines, row, rng):
    column = rng.choice([DATE, PRODUCT, PRICE, UNITS])
    heading = lines[0][column]
    lines[0][column] = rng.choice([f" {heading.upper()} ", heading[:2] + heading[3:], "", "cost"])
    return [f"`{heading}", "rename the other", "`store"]


@pytest.mark.parametrize("seed", range(4))
def test_one_corruption_leaves_the_sheet_unchanged_or_is_named(seed, tmp_path):
    rng, path = np.random.default_rng(seed), tmp_path / "sales.csv"
    text = generate_totals(seed).to_csv(index=False)
    path.write_text(text)
    clean, outcomes = recommend_by_product(path), set()
    for _ in range(25):
        lines = [line.split(",") for line in text.splitlines()]
        row = rng.choice([rng.integers(1, len(lines)), len(lines) - rng.integers(1, 5)])
        corrupt = rng.choice([corrupt_cell, corrupt_row, corrupt_heading], p=[0.6, 0.2, 0.2])
        fault_names = corrupt(lines, row, rng)
        path.write_text("\n".join(map(",".join, lines)))
        try:
            sheet = recommend_by_product(path)
        except ValueError as error:
            assert any(name in str(error) for name in fault_names), lines[row]
            outcomes.add("refused")
            continue
        assert sheet["product"].tolist() == clean["product"].tolist(), lines[row]
        assert np.allclose(sheet["price"], clean["current_price"], rtol=0.25), lines[row]
        if sheet["price"].equals(clean["price"]):
            outcomes.add("unchanged")
        else:
            assert any(row + 1 in finding["rows"] for finding in sheet.attrs["findings"]), lines[
                row
            ]
            outcomes.add("named")
    assert {"refused", "unchanged"} <= outcomes


@pytest.mark.parametrize("seed", range(5))
def test_clean_files_have_no_findings(seed):
    for frame in (generate_totals(seed), generate_lines(seed), generate_history(100, 60, seed)):
        assert read(frame).import_summary.findings == []


def test_partitions_under_one_plan_give_the_history_of_the_whole_file():
    lines, options = generate_lines(), ReadOptions.from_keywords({})
    # On its own, this product would have a shorter calendar and no trailing zeros.
    lines = lines[(lines["product"] != "Jam") | (lines.index < 200)]
    partitions = [load_rows(rows, options) for _, rows in lines.groupby("product")]
    statistics = merge_statistics([compute_statistics(rows) for rows, _ in partitions])
    plan = plan_import(statistics, options, "sales")
    histories = [build_history(rows, plan, log) for rows, log in partitions]
    assert [entry for part in histories for entry in list_sales(part)] == list_sales(read(lines))
    assert histories[2].catalogue.discontinued.tolist() == [True]


def test_real_files_are_accepted_with_few_rows_rejected(real_data):
    for path in real_data.glob("*.csv"):
        history = read(path)
        findings = history.import_summary.findings
        rejected = sum(finding.row_count for finding in findings if "outlier" in finding.check)
        assert rejected < 0.001 * history.import_summary.row_count
        assert not any(history.catalogue.hold_reason)
