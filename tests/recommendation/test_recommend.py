"""`pricing recommend`: the sheet, its options, and what keeps it safe."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook

from pricing import recommend
from pricing.sales.synthetic import generate_history
from tests.support.histories import build_history_from_pairs, combine_series, generate_series
from tests.support.processes import COMMAND, ENABLE_SIGINT, start_python

# With an elasticity of -3, the best price is one and a half times the cost.


def recommend_by_product(history, **options):
    return recommend(history, **{"policy": "greedy", **options}).set_index("product")


def recommend_one_row(history, **options):
    (row,) = recommend_by_product(history, **options).itertuples()
    return row


def test_a_price_within_reach_is_the_closed_form_optimum_with_its_forecast():
    row = recommend_one_row(generate_series(cost=2.8))
    assert (row.current_price, row.price) == (4, pytest.approx(4.2, abs=0.03))
    assert row.expected_units == pytest.approx(2000 * (row.price / 4) ** -3, rel=0.02)
    assert row.expected_profit == pytest.approx((row.price - 2.8) * row.expected_units)
    assert row.profit_low < row.expected_profit < row.profit_high
    assert row.reason == "Raised to the best price for expected profit."


def test_tax_is_neither_profit_nor_cost():
    row = recommend_one_row(generate_series(cost=2.8 / 1.2), tax=0.2)
    assert row.price == pytest.approx(4.2, abs=0.03)
    assert row.expected_profit == pytest.approx((row.price - 2.8) / 1.2 * row.expected_units)


def test_without_costs_it_asks_for_a_margin_or_for_revenue():
    with pytest.raises(ValueError, match=r'`margin=0.3`.*`objective="revenue"`'):
        recommend(generate_series())
    assert recommend_one_row(generate_series(), objective="revenue").price == 3.6
    assert recommend_one_row(generate_series(), margin=0.3).cost_source == "assumed"


@pytest.mark.parametrize("policy", ["look-ahead", "greedy", "lints"])
def test_the_defaults_hold_for_every_series(policy):
    history = generate_history(300, 20, seed=1)
    sheet = recommend(history, policy=policy)
    assert sheet["expected_gain"].is_monotonic_decreasing
    sheet = sheet.set_index("product").sort_index()
    seen, price = history.groupby("product")["price"], sheet["price"]
    assert sheet["current_price"].equals(
        history.query("promo == 0").groupby("product").price.last()
    )
    assert ((price / sheet["current_price"] - 1).abs() <= 0.1 + 1e-12).all()
    assert price.equals(price.round(2))
    assert (price >= sheet["cost"]).all()
    assert price.between(0.9 * seen.min() - 1e-9, 1.1 * seen.max() + 1e-9).all()
    assert (price != sheet["current_price"]).mean() > 0.8


def test_a_currency_without_cents_stays_whole():
    yen = generate_series(cost=277.0).eval("price = price * 100").round({"price": 0})
    assert recommend_one_row(yen).price in range(412, 420)


def test_a_known_cost_outranks_the_step_and_an_assumed_one_does_not():
    assert recommend_one_row(generate_series(cost=4.8)).price == 4.8
    row = recommend_one_row(
        generate_series(last=3.0).assign(price=lambda rows: rows.price.where(rows.index > 13, 5)),
        margin=0.1,
    )
    assert (row.cost, row.price <= 3.3, row.status) == (4.5, True, "flagged")


@pytest.mark.parametrize("policy", ["look-ahead", "greedy", "lints"])
@pytest.mark.parametrize("demand", [None, "linear", "exponential"])
def test_a_rising_or_unknown_slope_never_sends_a_price_to_a_limit(policy, demand):
    options = {"rules": {"max": 50, "max_change": 0.5}, "policy": policy, "demand": demand}
    rising = recommend_one_row(
        build_history_from_pairs((10, 100), (10, 104), (12, 150), (12, 146), cost=6), **options
    )
    assert (rising.price, "cannot tell" in rising.reason) == (12, True)
    unknown = recommend_one_row(
        build_history_from_pairs(*[(10, 100), (10, 120)] * 6, cost=6), **options
    )
    assert (abs(unknown.price - 10) <= 0.5, "cannot tell" in unknown.reason) == (True, True)


def test_an_inelastic_series_is_held_and_flagged_unless_it_has_a_max():
    history = generate_series(elasticity=-0.5, cost=2.0)
    held = recommend_one_row(history)
    assert (held.price, held.status, "inelastic" in held.reason) == (4, "flagged", True)
    assert recommend_one_row(history, rules={"products": {"TEA": {"max": 4.25}}}).price == 4.25


@pytest.mark.parametrize("demand", [None, "linear"])
def test_expected_units_are_never_negative(demand):
    row = recommend_one_row(
        build_history_from_pairs((1, 100), (2, 25), (3, 11), (4, 6), cost=3.9), demand=demand
    )
    assert 0 <= row.units_low <= row.expected_units <= row.units_high


def test_a_promotional_price_is_not_taken_for_the_regular_one():
    history = generate_series(cost=2.8).assign(
        price=[4, 4, 4, 4, 3] * 8, units=[100, 98, 103, 99, 240] * 8
    )
    assert recommend_one_row(history.assign(promo=history["price"] < 4)).current_price == 4
    assert recommend_one_row(history).current_price == 4
    assert recommend_one_row(history.assign(today=4.5), current_price="today").current_price == 4.5


def test_the_sheet_depends_on_neither_the_order_of_rows_nor_the_day_it_is_run():
    history = generate_history(40, 30)
    history = combine_series(history, history.head(100).eval("price = price * 0.9"))
    sheet = recommend(history, policy="lints")
    shuffled = recommend(history.sample(frac=1, random_state=0), policy="lints")
    pd.testing.assert_frame_equal(shuffled, sheet, check_exact=True)


def test_a_draw_comes_from_the_seed_the_name_and_the_last_period():
    def get_test_prices(history, **options):
        return recommend(history, **options).set_index("product")["price"].sort_index()

    flat = combine_series(
        *(generate_series(f"p{n:02}", count=6, cost=2.0).assign(price=4.0) for n in range(30))
    )
    first = get_test_prices(flat)
    assert set(first) == {3.84, 4.16}
    assert get_test_prices(flat[flat["product"] >= "p10"]).equals(first[10:])
    assert not get_test_prices(flat, seed=1).equals(first)
    assert not get_test_prices(flat.assign(date=flat["date"] + pd.Timedelta(weeks=1))).equals(first)


def test_series_that_cannot_be_priced_are_still_on_the_sheet():
    history = combine_series(
        generate_series("fine", cost=2.8, promo=0),
        generate_series("gone", cost=2.8, promo=0).head(25),
        generate_series("no cost", promo=0),
        generate_series("on offer", cost=2.8, promo=1),
        generate_series("unsold", cost=2.8, promo=0, units=0),
    )
    sheet = recommend_by_product(history)
    reasons = {"gone": "discontinued", "no cost": "no cost", "on offer": "only sold on promotion"}
    for name, fragment in (reasons | {"unsold": "no sales"}).items():
        assert fragment in sheet["reason"][name]
        assert sheet["price"][name] == sheet["current_price"][name]
    assert sheet["price"]["fine"] > 4


def test_rules_bind_and_are_named():
    history = combine_series(
        *(generate_series(name, cost=2.8) for name in ("brand", "own", "fixed", "capped"))
    )
    rules = {
        "endings": [0.09, 0.29, 0.49, 0.79, 0.99],
        "products": {"fixed": {"frozen": True}, "capped": {"max": 4.1}},
        "gaps": [{"dearer": "brand", "cheaper": "own", "ratio": 1.1}],
    }
    sheet = recommend_by_product(history, rules=rules)
    assert sheet["price"].to_dict() == {"brand": 4.29, "own": 3.79, "fixed": 4, "capped": 4.09}
    assert "4.10" in sheet["reason"]["capped"]
    assert "brand" in sheet["reason"]["own"]
    with pytest.raises(ValueError, match='Did you mean "brand"'):
        recommend(history, rules={"products": {"brnad": {"max": 5}}})


def test_a_move_to_an_ending_is_not_attributed_to_a_bound_that_the_price_already_meets():
    rules = {"endings": [0.49, 0.99], "max_change": 0.1}
    row = recommend_one_row(
        generate_series(last=3.02, cost=2.8), rules=rules
    )  # It would rise, but 3.49 is too far.
    assert (row.price, row.status) == (2.99, "changed")
    assert row.reason == "Cut to meet the ending .49 or .99."
    row = recommend_one_row(generate_series(last=3.02, cost=2.0), rules=rules | {"max": 3.0})
    assert (row.price, row.status, "ceiling" in row.reason) == (2.99, "flagged", True)


def test_a_rounded_price_is_not_called_the_best_one():
    row = recommend_one_row(
        generate_series(last=4.49, cost=2.75), rules={"endings": [0.49, 0.99], "max_change": 0.3}
    )
    assert row.price == 3.99
    assert row.reason.startswith("Cut to a price that the rules allow near 4.1")


def test_the_summary_says_what_the_rules_cost(cli, tmp_path):
    generate_series(last=3.02, cost=2.8).to_csv(tmp_path / "sales.csv", index=False)
    (tmp_path / "rules.toml").write_text("endings = [0.99]")
    loss = -recommend_one_row(tmp_path / "sales.csv", rules=tmp_path / "rules.toml").expected_gain
    assert loss == pytest.approx(2000 * (0.22 * 0.755**-3 - 0.19 * 0.7475**-3), rel=0.05)
    printed = cli("recommend", tmp_path / "sales.csv", "--rules", tmp_path / "rules.toml").out
    assert f"giving up {loss:,.2f} on 1 price" in printed


def test_a_price_that_is_nearly_a_test_price_is_not_moved_by_a_cent_or_two():
    history = build_history_from_pairs(*[(10, 100), (10, 120)] * 6, (10.48, 110), cost=6)
    prices = {recommend(history, seed=seed)["price"][0] for seed in range(8)}
    assert {price for price in prices if price > 10.1} == {10.48}


@pytest.mark.parametrize(
    ("option", "hint"), [("margn", '"margin"'), ("out", "to_csv"), ("max_change", "rules=")]
)
def test_a_wrong_keyword_gets_the_right_hint(option, hint):
    with pytest.raises(ValueError, match=hint):
        recommend(generate_series(), **{option: 0.1})


def test_a_rule_typed_as_an_option_does_not_pass_for_the_cap_on_changes(cli, capsys):
    with pytest.raises(SystemExit):
        cli("recommend", "sales.csv", "--max-change", 5)
    assert "unrecognized arguments: --max-change" in capsys.readouterr().err


def test_a_product_whose_rules_clash_is_held_and_the_rest_are_priced():
    history = combine_series(
        generate_series("wine", cost=7.0).eval("price = price * 2.55"), generate_series(cost=2.8)
    )
    rules = {"endings": [0.99], "products": {"wine": {"min": 10.0, "max": 10.5}}}
    sheet = recommend_by_product(history, rules=rules)
    assert sheet["price"].to_dict() == {"wine": 10.2, "tea": 3.99}
    assert sheet["status"]["wine"] == "flagged"
    assert all(
        fragment in sheet["reason"]["wine"] for fragment in ("wine", "10.00", "10.50", ".99")
    )


def test_a_plan_sets_the_coming_periods_covariates(tmp_path):
    promo, heat = np.arange(40) % 5 == 0, np.tile([10, 30, 20, 20], 10)
    history = combine_series(
        *(generate_series(name, cost=2.8, promo=promo, heat=heat) for name in ("tea", "ice"))
    )
    history["units"] *= 2.0 ** history["promo"] * np.exp(0.02 * (history["heat"] - 20))
    usual = recommend_by_product(history, covariates="heat")["expected_units"]

    def compute_lifts(plan):
        return (
            recommend_by_product(history, covariates="heat", plan=plan)["expected_units"] / usual
        ).to_dict()

    assert compute_lifts({"promo": 1}) == pytest.approx({"tea": 2, "ice": 2}, rel=0.03)
    (tmp_path / "plan.csv").write_text(
        "Next week\nProduct;Promo;Heat\nTEA;yes;\nice;;30,0\nTotal;;"
    )
    assert compute_lifts(tmp_path / "plan.csv") == pytest.approx({"tea": 2, "ice": 1.22}, rel=0.03)
    with pytest.raises(ValueError, match='Did you mean "heat"'):
        compute_lifts("haet=3")
    with pytest.raises(ValueError, match='"tae" is not in the sales'):
        compute_lifts(pd.DataFrame({"product": ["tae"], "promo": [1]}))


def test_one_price_across_stores_is_the_best_for_their_sum():
    history = combine_series(
        generate_series(cost=2.8, store="a"),
        generate_series("tea", -4.0, cost=2.8, store="b", seed=1),
    )
    grid = np.arange(3.6, 4.4, 0.01)
    best = grid[np.argmax((grid - 2.8) * ((grid / 4) ** -3 + (grid / 4) ** -4))]
    (price,) = set(recommend_by_product(history, same_price=True)["price"])
    assert price == pytest.approx(best, abs=0.03)


def test_substitutes_are_priced_for_the_profit_of_their_group():
    cola, own = (
        generate_series(name, -4.0, cost=2.8, seed=n) for n, name in enumerate(["cola", "own"])
    )
    index = ((cola["price"] / 4) ** -4 + (own["price"] / 4) ** -4) / 2
    history = combine_series(
        *(rows.assign(units=rows["units"] * index**-0.2) for rows in (cola, own))
    )
    prices = recommend_by_product(history.assign(aisle="pop"), group="aisle")["price"]
    # Moving together they have an elasticity of -3.2. Alone, each would charge 3.88.
    assert prices.tolist() == pytest.approx([2.8 * 3.2 / 2.2] * 2, abs=0.04)


def test_small_changes_and_those_past_the_cap_are_held():
    costs = {"small": 2.7, "middling": 2.85, "large": 3.2}
    history = combine_series(*(generate_series(name, cost=cost) for name, cost in costs.items()))

    def list_changed_products(**options):
        return list(recommend_by_product(history, **options).query("price != current_price").index)

    assert list_changed_products() == ["large", "middling", "small"]
    assert list_changed_products(min_change=0.03) == ["large", "middling"]
    assert list_changed_products(max_changes=1) == ["large"]
    assert list_changed_products(max_changes=0) == []


def test_the_holdout_group_is_held_and_is_the_same_next_week():
    history = generate_history(200, 21)
    sheets = [
        recommend_by_product(rows, holdout=0.25, group="product")
        for rows in (history.head(4000), history)
    ]
    before, after = (sheet[sheet["reason"].str.contains("holdout")] for sheet in sheets)
    assert set(before.index) == set(after.index)
    assert 30 < len(after) < 70
    assert after["price"].equals(after["current_price"])


@pytest.mark.parametrize("growth_factor", [1.1, 0.9])
@pytest.mark.parametrize(("constant_period_count", "tolerance"), [(1, 0.22), (3, 0), (13, 0)])
def test_an_assumed_cost_does_not_follow_our_own_prices(
    growth_factor, constant_period_count, tolerance
):
    prices = 4 * growth_factor ** np.maximum(np.arange(30) + 1 - constant_period_count, 0)
    history = generate_series(count=30).assign(price=prices)
    assert recommend_one_row(history, margin=0.3).cost == pytest.approx(
        2.8, rel=tolerance, abs=1e-6
    )


def test_names_stay_text_in_sheets_and_the_terminal(cli, tmp_path):
    names = ["=1+1", "@SUM(A1)", "[red]\x1b[2Jx", "0042"]
    combine_series(*(generate_series(name, cost=2.8) for name in names)).to_csv(
        tmp_path / "sales.csv", index=False
    )
    for name in ("prices.csv", "prices.xlsx"):
        printed = cli("recommend", tmp_path / "sales.csv", "--out", tmp_path / name).out
        assert "[red]\\x1b[2Jx" in printed
    sheet = pd.read_csv(tmp_path / "prices.csv", dtype=str)
    assert {"'=1+1", "'@SUM(A1)", "0042"} < set(sheet["product"])
    assert list(sheet.columns[:8]) == [
        *("product", "store", "current_price", "price", "cost"),
        *("expected_units", "expected_profit", "reason"),
    ]
    cells = load_workbook(tmp_path / "prices.xlsx").active["A"]
    assert {cell.data_type for cell in cells} == {"s"}
    assert {"=1+1", "0042"} < {cell.value for cell in cells}


def test_a_failed_run_leaves_the_last_sheet_and_no_output_overwrites_an_input(cli, tmp_path):
    sales, sheet = tmp_path / "sales.csv", tmp_path / "prices.csv"
    generate_series().to_csv(sales, index=False)
    sheet.write_text("last week")
    before = sales.read_bytes()
    assert cli("recommend", sales, "--out", sheet).status == 1
    assert "also an input" in cli("recommend", sales, "--margin", 0.3, "--out", sales).err
    assert "already exists" in cli("sample", sales).err
    assert (sheet.read_text(), sales.read_bytes()) == ("last week", before)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs a named pipe")
def test_ctrl_c_leaves_the_last_sheet_and_nothing_else(tmp_path):
    sales, sheet = tmp_path / "sales.csv", tmp_path / "prices.csv"
    os.mkfifo(sales)
    sheet.write_text("last week")
    with start_python("-c", ENABLE_SIGINT + COMMAND, "recommend", sales, "--out", sheet) as process:
        # The pipe opens only once the command reads it, so the signal cannot come too early.
        sales.write_text(generate_history(1000).to_csv(index=False))
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("Stopped.\n", 130)
    assert (sheet.read_text(), len(list(tmp_path.iterdir()))) == ("last week", 2)


def test_the_sample_says_that_it_is_generated(cli, tmp_path):
    assert "generated" in cli("sample", tmp_path / "sales.csv").out
    assert set(pd.read_csv(tmp_path / "sales.csv")["source"]) == {"generated"}
