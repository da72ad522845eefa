"""Joint prices under category rules: their quality, and how fast violations disappear.

Each small category has 3 to 6 products in 1 to 3 stores, and random gaps, baskets, linear rules,
zones, families, sizes, competitor bands and targets that some prices satisfy. With price endings
the reference is enumeration. Otherwise prices have four decimals, and it is SLSQP from four starts.
In the closed loop, the orange juice stores are split into three zones by price level, follow the
sheet, and sell its forecast with 20% noise. That needs the data in ../shared/data.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import Row
from pricing import RuleClash
from tests.support.categories import generate_solvable_category, price_category
from tests.support.category_loop import build_rules, run_closed_loop

ORANGE_JUICE = Path(__file__).parents[3] / "shared" / "data" / "orange-juice.csv"
CATEGORY_COUNT, MAX_WEEKS = 500, 8


def measure_rows() -> Iterator[Row]:
    """Yield the measurements."""
    yield from measure_small_categories()
    if ORANGE_JUICE.exists():
        yield measure_orange_juice()


def measure_small_categories() -> Iterator[Row]:
    """Compare each category's prices with its rules and its reference optimum."""
    violation_count, refusal_count, shortfalls = 0, 0, {True: [], False: []}
    for seed in range(CATEGORY_COUNT):
        fit, reference, best_profit = generate_solvable_category(seed)
        try:
            prices = price_category(fit, reference.rules).prices
        except RuleClash:
            refusal_count += 1
            continue
        violation_count += not reference.is_feasible(prices)
        shortfall = 1 - reference.compute_profit(prices) / best_profit
        shortfalls["endings" in reference.rules].append(max(shortfall, 0))
    work = f"{CATEGORY_COUNT} small categories: those with a broken hard rule"
    yield Row(work, str(violation_count), target="0", met=violation_count == 0)
    work = "Those refused for a target that the reference reaches"
    yield Row(work, str(refusal_count), target="0", met=refusal_count == 0)
    for has_endings, values in shortfalls.items():
        yield Row(
            f"Profit lost, {len(values)} of them {'with endings' if has_endings else 'without'}",
            f"mean {np.mean(values):.4%}, worst {max(values):.3%}",
            "enumeration" if has_endings else "multi-start SLSQP",
            f"{sum(value > 0.001 for value in values)} above 0.1%",
            "0.1%",
            max(values) <= 0.001,
        )


def measure_orange_juice() -> Row:
    """Price 913 series under zones, own-brand gaps, the size rule, endings and an index target."""
    history, rng = pd.read_csv(ORANGE_JUICE), np.random.default_rng(0)
    relative = history["price"] / history.groupby(["product", "week"])["price"].transform("mean")
    zones = pd.qcut(relative.groupby(history["store"]).mean(), 3, labels=["low", "middle", "high"])
    history = history.assign(zone=history["store"].map(zones)).astype({"store": str, "zone": str})
    brands = ("Tropicana 64", "Tropicana Premium 64", "Minute Maid 64", "Floridas Natural 64")
    rules = build_rules((brand, "Dominicks 64") for brand in brands)

    def sell_forecast(history: pd.DataFrame, rows: pd.DataFrame, week: int) -> pd.DataFrame:
        units = rng.poisson(rows["expected_units"] * rng.lognormal(-0.02, 0.2, len(rows)))
        sales = rows.assign(week=history["week"].max() + 1, units=units, deal=0, feature=0.0)
        return pd.concat([history, sales[history.columns]], ignore_index=True)

    counts = list(run_closed_loop(history, rules, sell_forecast, MAX_WEEKS + 2))
    weeks = max(np.flatnonzero(counts), default=-1) + 1
    return Row(
        "Orange juice in three zones: violations today, and in each week",
        ", ".join(map(str, counts)),
        result=f"none from week {weeks}" if weeks < len(counts) else "some remain",
        target=f"{MAX_WEEKS} weeks",
        met=bool(weeks <= MAX_WEEKS),
    )
