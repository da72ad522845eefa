"""The weekly job under category rules in a closed loop, with an independent count of violations."""

import numpy as np

from pricing import recommend

COLUMNS = {"zone": "zone", "brand": "brand", "size": "size"}


def build_rules(own_brand_gaps):
    """Return the walk-through's rules, for (dearer, cheaper) pairs of products."""
    return {
        "endings": [0.09],
        "endings_every": 0.1,
        "size_discount": 0.02,
        "gaps": [{"dearer": a, "cheaper": b, "ratio": 1.15} for a, b in own_brand_gaps],
        "targets": [{"metric": "price_index", "at_most": 1.0}],
    }


def count_violations(rows, rules):
    """Count the broken zone, ending, gap and size rules in one row for each series."""
    count = (rows.groupby(["product", "zone"])["price"].nunique() > 1).sum()
    count += ((rows["price"] * 100).round() % 10 != 9).sum()
    prices = rows.pivot(index="store", columns="product", values="price")
    for gap in rules["gaps"]:
        count += (prices[gap["dearer"]] < gap["ratio"] * prices[gap["cheaper"]] - 1e-9).sum()
    packs = rows.assign(unit_price=rows["price"] / rows["size"])
    pairs = packs.merge(packs, on=["store", "category", "brand"]).query("size_x > size_y")
    limits = (1 - rules["size_discount"]) * pairs["unit_price_y"]
    return int(count + (pairs["unit_price_x"] > limits + 1e-9).sum())


def run_closed_loop(history, rules, sell, week_count, **options):
    """Yield the number of violations today, and on each week's sheet.

    `sell(history, rows, week)` returns the history with the sales at the prices in `rows`.
    """
    labels = history.drop_duplicates(["product", "store"]).astype({"store": str})
    labels = labels[["product", "store", "category", "brand", "size"]]
    for week in range(week_count):
        rows = recommend(history, rules=rules, **COLUMNS, **options).merge(labels)
        assert np.isfinite(rows["price"]).all()
        if week == 0:
            yield count_violations(rows.assign(price=rows["current_price"]), rules)
        yield count_violations(rows, rules)
        history = sell(history, rows, week)
