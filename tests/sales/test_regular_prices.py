"""Regular prices and costs, with and without a promotion column."""

import numpy as np
import pandas as pd
import pytest

from pricing.sales.options import ReadOptions
from pricing.sales.reading import read_history
from pricing.sales.regular_prices import infer_regular_prices
from tests.support.histories import list_week_starts

WITH_PROMOTIONS = [3.0, 3.0, 3.0, 3.0, 2.4, 3.0, 3.0, 3.0] * 4


def read_prices(prices, **columns):
    table = pd.DataFrame(
        {"date": list_week_starts(len(prices)), "price": prices, "units": 100, **columns}
    )
    return read_history(table, ReadOptions.from_keywords({}))


def infer(prices, **columns):
    _, sales, calendar, _ = read_prices(prices, **columns)
    return infer_regular_prices(sales.price, sales.promo, sales.series, calendar).tolist()


def test_reversed_cuts_are_promotions_and_lasting_ones_are_not():
    steady = [3.0] * 6
    prices = [*steady, 2.4, 2.5, *steady, *[2.6] * 5, *steady]
    assert infer(prices) == [*steady, 3.0, 3.0, *steady, *[2.6] * 5, *steady]


def test_flagged_promotion_of_any_length_keeps_the_regular_price():
    assert infer([3.0, *[2.0] * 9, 3.2], promo=[0, *[1] * 9, 0]) == [*[3.0] * 10, 3.2]


@pytest.mark.parametrize("levels", [(9.6, 10.4), (7, 7.5, 8, 8.6, 9.2)])
def test_randomly_varied_prices_are_regular(levels):
    prices = np.random.default_rng(0).choice(levels, 80).tolist()
    assert infer(prices) == prices


@pytest.mark.parametrize(
    ("last_prices", "expected"),
    [([2.4], 3.0), ([2.4, 2.4], 3.0), ([2.7], 2.7), ([2.7, 2.43], 2.43), ([2.4] * 5, 2.4)],
)
def test_open_cut_is_a_promotion_only_if_short_and_beyond_the_default_step(last_prices, expected):
    assert read_prices(WITH_PROMOTIONS + last_prices).catalogue.current_price == expected


def test_first_cut_of_a_series_is_regular():
    assert read_prices([3.0] * 20 + [2.0]).catalogue.current_price == 2.0


def test_unflagged_clearance_is_recognised_beside_a_promotion_column():
    flags = [*(np.array(WITH_PROMOTIONS) < 3), False]
    catalogue = read_prices([*WITH_PROMOTIONS, 2.0], promo=flags).catalogue
    assert (catalogue.current_price, catalogue.in_unflagged_promotion) == (3.0, True)


def test_price_below_a_later_promotional_price_is_not_regular():
    history = read_prices([*[3.0] * 12, 2.2, 2.6], promo=[*[0] * 13, 1])
    assert history.catalogue.current_price == 3.0


@pytest.mark.parametrize("has_flags", [True, False])
@pytest.mark.parametrize(("last_cost", "expected"), [(1.3, 2.0), (2.2, 2.2)])
def test_vendor_funded_cost_is_not_regular(has_flags, last_cost, expected):
    prices = np.array([*WITH_PROMOTIONS, 2.4])
    costs = np.r_[np.where(prices[:-1] < 3, 1.3, 2.0), last_cost]
    columns = {"promo": prices < 3} if has_flags else {}
    assert read_prices(prices, cost=costs, **columns).catalogue.cost == expected


def test_half_price_cuts_are_promotions_among_varying_prices():
    prices = np.random.default_rng(1).uniform(2.76, 3.24, 40).round(2)
    prices[[10, 25, 39]] = 1.5
    assert read_prices(prices).catalogue.current_price == prices[38]


def test_first_cut_to_below_cost_is_a_clearance():
    assert read_prices([3.0] * 20 + [1.2], cost=1.8).catalogue.current_price == 3.0
