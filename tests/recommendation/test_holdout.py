import itertools

import pandas as pd
import pytest

from pricing.recommendation.holdout import select_holdout
from pricing.sales.options import ReadOptions
from pricing.sales.reading import read_history


def build_sales(group_count=12, store_count=6):
    rows = itertools.product(range(3), range(2 * group_count), range(store_count))
    sales = pd.DataFrame(rows, columns=["week", "product", "store"])
    return sales.assign(
        price=2.0,
        units=10,
        aisle="aisle " + (sales["product"] // 2).astype(str),
        area="area " + (sales["store"] // 3).astype(str),
        line="line " + ((sales["product"] + 1) // 2).astype(str),
    )


def draw_holdout(sales, share=0.4, seed=0, same_price=False, **columns):
    catalogue = read_history(sales, ReadOptions.from_keywords(columns)).catalogue
    table = pd.DataFrame(
        {role: getattr(catalogue, role) for role in ("product", "store", "group", "zone", "family")}
    )
    return table.assign(is_holdout=select_holdout(catalogue, share, seed, same_price))


@pytest.mark.parametrize(
    ("options", "block"),
    [
        ({"group": "aisle"}, ["group", "store"]),
        ({"group": "aisle", "zone": "area"}, ["group", "zone"]),
        ({"group": "aisle", "same_price": True}, ["group"]),
        # Each line spans two aisles, so the lines chain all the aisles of a store together.
        ({"group": "aisle", "family": "line"}, ["store"]),
        ({}, ["store"]),
    ],
)
def test_blocks_are_held_out_whole(options, block):
    table = draw_holdout(build_sales(store_count=18), **options)
    assert (table.groupby(block)["is_holdout"].nunique() == 1).all()
    for column in block if len(block) > 1 else ():
        assert table.groupby(column)["is_holdout"].nunique().max() == 2
    assert 0.1 < table["is_holdout"].mean() < 0.7


def test_the_holdout_survives_new_groups_and_respelling_but_not_a_new_seed():
    sales = build_sales()
    expected = draw_holdout(sales, group="aisle").set_index(["product", "store"])["is_holdout"]
    larger = build_sales(20, 8)
    larger["aisle"] = larger["aisle"].str.upper()
    table = draw_holdout(larger, group="aisle").set_index(["product", "store"])
    assert table.loc[expected.index, "is_holdout"].equals(expected)
    assert draw_holdout(sales, seed=1, group="aisle")["is_holdout"].tolist() != expected.tolist()


@pytest.mark.parametrize(
    ("sales", "options", "remedy"),
    [
        (build_sales(store_count=1), {}, "Name the column of categories"),
        (build_sales(3, 1), {"group": "aisle"}, "include more stores"),
        (build_sales(12, 1), {"group": "aisle", "share": 0.001}, "nearer 0.5"),
    ],
)
def test_too_few_blocks_is_an_error(sales, options, remedy):
    with pytest.raises(ValueError, match=f"Too few blocks.*{remedy}"):
        draw_holdout(sales, **options)
