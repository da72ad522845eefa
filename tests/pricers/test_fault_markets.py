"""The assortment and stock pricers, with default settings, in misspecified markets."""

import numpy as np
import pytest

from tests.support.fault_markets import FAULT_MARKETS, simulate_assortment, simulate_stock


def simulate_ample_stock(market, seed):
    return simulate_stock(market, seed, stock_ratio=3)


@pytest.mark.parametrize("simulate", [simulate_assortment, simulate_ample_stock])
@pytest.mark.parametrize(
    ("name", "max_loss"),
    [
        ("a price mistyped 10 times too high", 0.025),
        ("a price mistyped 10 times too low", 0.025),
        ("fourfold growth", 0.03),
        ("a season of ±40%", 0.035),
        ("a reference price", 0.055),
        ("a rival that matches", 0.036),
        ("slopes that halve", 0.04),
        ("a range far past zero demand", 0.07),
    ],
)
def test_mean_loss_is_bounded(simulate, name, max_loss):
    assert np.mean([simulate(FAULT_MARKETS[name], seed)[0] for seed in range(3)]) < max_loss


def test_sparse_sales_raise_no_false_change_point():
    market = FAULT_MARKETS["0.02 sales a round"]._replace(rounds=8000)
    loss, held_loss, pricer = simulate_stock(market, seed=0)
    assert loss < held_loss / 2 and pricer.estimates().shifts == 0
    assortment = simulate_assortment(market, seed=0)[2]
    assert not any(product.shifts for product in assortment.estimates().products.values())
    for units in assortment.predict([22, 13.2, 33]).values():
        assert units.low < 0.02 < units.high
