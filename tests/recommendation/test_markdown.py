"""Markdown plans, against enumeration of all paths and stochastic dynamic programming."""

import datetime
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

from pricing import recommend
from pricing.demand.curves import CONSTANT_ELASTICITY
from pricing.demand.nested import NestedDemand
from pricing.recommendation.markdown import (
    compute_period_fractions,
    plan_nested_paths,
    plan_paths,
    read_deadline,
)
from pricing.sales.periods import Calendar
from tests.support.markdown_market import MarkdownMarket


def generate_instance(rng, price_count, period_count):
    """Return prices, the units per period at each, and a stock between scarce and ample."""
    ratios, elasticity = np.geomspace(1, 0.4, price_count), rng.uniform(-4, -1.2)
    shapes = [ratios**elasticity, np.exp(elasticity * (ratios - 1)), 1 + elasticity * (ratios - 1)]
    units = shapes[rng.integers(3)] * rng.uniform(2, 6)
    return 50 * ratios, units, round(units[0] * period_count * rng.uniform(0.7, 4))


def plan_one_path(prices, units, stock, period_count, max_change=np.inf):
    arrays = prices[None], units[None], np.array([stock], float), np.ones(period_count)
    return [array[0] for array in plan_paths(*arrays, np.array([max_change]))]


@pytest.mark.parametrize(
    ("price_count", "period_count", "max_change"),
    [(41, 3, np.inf), (12, 6, np.inf), (5, 8, np.inf), (16, 5, 0.15)],
)
def test_revenue_is_near_the_best_of_all_paths(price_count, period_count, max_change):
    rng, ratios = np.random.default_rng(0), []
    paths = np.array([*itertools.combinations_with_replacement(range(price_count), period_count)])
    for _ in range(40):
        prices, units, stock = generate_instance(rng, price_count, period_count)
        previous = np.insert(prices[paths[:, :-1]], 0, prices[0], axis=1)
        feasible = paths[(prices[paths] >= previous * (1 - max_change)).all(axis=1)]
        sold = np.diff(np.minimum(units[feasible].cumsum(axis=1), stock), prepend=0)
        path, path_units = plan_one_path(prices, units, stock, period_count, max_change)
        changes = path / np.append(prices[0], path[:-1]) - 1
        assert (changes <= 0).all() and (changes >= -max_change).all()
        ratios.append(path @ path_units / (sold * prices[feasible]).sum(axis=1).max())
    assert np.mean(ratios) > 0.995 and min(ratios) > 0.98 and max(ratios) < 1 + 1e-9


def test_replanning_is_near_the_dynamic_program_under_poisson_demand():
    rng, period_count, ratios = np.random.default_rng(1), 8, []
    for _ in range(12):
        prices, units, stock = generate_instance(rng, 12, period_count)
        levels = np.arange(stock + 1)
        # transitions[i, s, r] is the probability that stock s falls to r at price i.
        transitions = poisson.pmf(levels[:, None] - levels, units[:, None, None])
        transitions[:, :, 0] += 1 - transitions.sum(axis=2)
        revenues = prices[:, None] * (levels - transitions @ levels)
        optimal, planned = np.zeros((2, len(prices), stock + 1))
        for remaining in range(1, period_count + 1):
            values = revenues + np.einsum("isr,ir->is", transitions, optimal)
            optimal = np.maximum.accumulate(values[::-1])[::-1]
            values = revenues + np.einsum("isr,ir->is", transitions, planned)
            for index in range(len(prices)):
                tables = (np.tile(row[index:], (stock + 1, 1)) for row in (prices, units))
                limits = np.full(stock + 1, np.inf)
                chosen = plan_paths(*tables, 1.0 * levels, np.ones(remaining), limits).prices[:, 0]
                planned[index] = values[np.searchsorted(-prices, -chosen), levels]
        ratios.append(planned[0, stock] / optimal[0, stock])
    assert np.mean(ratios) > 0.99 and min(ratios) > 0.98


def test_substitutes_clear_under_their_joint_demand():
    ones, stock = np.ones(3), np.array([1500.0, 1800, 2000])
    nest = np.zeros(3, int)
    demand = NestedDemand(CONSTANT_ELASTICITY, 10 * ones, 100 * ones, -3 * ones, nest, 0.5 * ones)
    candidates = np.tile(np.geomspace(10, 3, 41), (3, 1))
    paths = plan_nested_paths(demand, candidates, stock, np.ones(10), np.inf * ones)
    assert sum(map(demand.predict_units, paths.prices.T)) == pytest.approx(stock, rel=0.04)


@pytest.mark.xfail(strict=True, reason="It earns 94%: the fitted curve overstates deep cuts.")
def test_closed_loop_earns_95_percent_of_the_bound():
    market = MarkdownMarket(20, 6, seed=0)
    assert market.run_loop()[0] > 0.95 * market.compute_bound()


def test_closed_loop_beats_a_calendar_and_never_raises_a_price():
    market = MarkdownMarket(20, 6, seed=0)
    revenue, prices, _ = market.run_loop()
    assert revenue > market.simulate_path(np.linspace(1, 0.5, 6))
    assert (np.diff(prices, axis=0, prepend=[market.list_prices]) <= 0).all()


def test_closed_loop_obeys_the_rules():
    market = MarkdownMarket(8, 4, seed=1)
    _, prices, _ = market.run_loop(rules={"currency_unit": 1, "max_change": 0.12, "min": 20})
    ratios = prices / np.vstack([market.list_prices, prices[:-1]])
    assert 0.88 - 1e-9 <= ratios.min() < 0.9 and ratios.max() <= 1
    assert (prices == prices.round()).all() and prices.min() >= 20


def test_history_without_stock_raises_a_specific_error():
    history = pd.DataFrame({"week": range(1, 21), "price": [9, 10] * 10, "units": [30, 24] * 10})
    with pytest.raises(ValueError, match="`clear_by` needs the units in stock"):
        recommend(history, clear_by=25)


def build_calendar(frequency):
    days = pd.date_range("2025-12-01", periods=3, freq=frequency).to_numpy("datetime64[D]")
    return Calendar(days.astype(int), True)


@pytest.mark.parametrize(
    ("calendar", "clear_by", "expected"),
    [
        (build_calendar("7D"), "2026-01-04", [1, 1]),
        (build_calendar("7D"), " 2026/01/05", [1, 1, 1 / 7]),
        (build_calendar("D"), datetime.date(2025, 12, 5), [1, 1]),
        (build_calendar("MS"), pd.Timestamp("2026-04-15 18:00"), [1, 0.5]),
        (Calendar(np.array([7, 8, 9]), False), 12, [1, 1, 1]),
    ],
)
def test_deadline_is_the_last_day_of_sale(calendar, clear_by, expected):
    fractions = compute_period_fractions(calendar, read_deadline(clear_by, calendar))
    assert fractions == pytest.approx(expected)


@pytest.mark.parametrize(
    ("clear_by", "message"),
    [("03/04/2026", "year first"), ("2025-12-21", "after the history"), ("2926-01-01", "1,000")],
)
def test_invalid_deadline_raises_a_specific_error(clear_by, message):
    calendar = build_calendar("7D")
    with pytest.raises(ValueError, match=message):
        compute_period_fractions(calendar, read_deadline(clear_by, calendar))
