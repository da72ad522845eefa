"""Regular prices and costs, inferred from those charged, with or without a promotion flag.

An unflagged promotion is a short, deep cut that is reversed. It is found by morphological closing
(a running maximum followed by a running minimum), which fills every such dip and keeps every step.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from pricing.numerics.segments import Segments, compute_upper_median, fill_nan
from pricing.sales.history import SalesPanel
from pricing.sales.periods import Calendar
from solvers.arrays import BoolArray, FloatArray

MAX_PROMOTION_PERIODS = {"day": 21, "month": 2}
DEFAULT_MAX_PROMOTION_PERIODS = 4
# Deeper than the gap between two test prices, and not as deep as a 10% discount.
MIN_DISCOUNT = 0.09
# A cut that is not yet reversed must exceed the default step, or it may be a recommended one.
# These apply to a series with habitual unflagged cuts, with flagged ones, and with any.
MIN_ONGOING_DISCOUNTS = (0.1025, 0.22, 0.15)
# Given flags or one evident reversed cut, a cut this deep is a promotion however prices vary.
MAX_DISCOUNT_THRESHOLD, EVIDENT_DISCOUNT = 1 / 3, 0.45
MIN_RECURRING_DISCOUNT_COUNT, MIN_RECURRING_DISCOUNT_FRACTION = 3, 0.03
MAX_STABLE_CHANGE, MIN_STABLE_FRACTION, RECENT_PERIODS = 0.03, 0.3, 26
# A discount must also be this multiple of the mean change between regular prices.
MIN_DISCOUNT_TO_VOLATILITY = 3.0
# The largest share of periods on promotion, if the other prices are steady and if they are not.
MAX_UNFLAGGED_FRACTIONS = (0.4, 0.25)
EARLY_PERIODS, EARLIEST_PERIODS, EARLY_RANGE_FACTOR = 13, 3, 1.15
MIN_DISCONTINUED_PERIODS, DISCONTINUED_P_VALUE = 4, 0.001


class PriceSummary(NamedTuple):
    """The fields of `SeriesTable` that depend on regular prices. Each has shape (series,)."""

    current_price: FloatArray
    early_lowest: FloatArray
    early_median: FloatArray
    early_highest: FloatArray
    cost: FloatArray
    in_unflagged_promotion: BoolArray
    always_promoted: BoolArray
    discontinued: BoolArray


def summarize_prices(
    sales: SalesPanel,
    calendar: Calendar,
    given_price: FloatArray,
    last_price: FloatArray,
    last_cost: FloatArray,
) -> PriceSummary:
    """Return each series' current regular price and cost, its early prices and its status.

    Args:
        sales: The panel.
        calendar: Its periods.
        given_price: The value of a current-price column, or NaN.
        last_price: The last price charged without a promotion flag, or NaN.
        last_cost: The last cost reported, or NaN.
    """
    series = sales.series
    regular_price = infer_regular_prices(sales.price, sales.promo, series, calendar)
    promoted = sales.promo | (regular_price > sales.price)
    unflagged = series.select(~sales.promo)
    restored_price, last_charged = (
        unflagged.take_last(price[~sales.promo], 1)[:, 0] for price in (regular_price, sales.price)
    )
    # A deep cut to below the cost is a clearance, even if it is the series' first.
    max_length = MAX_PROMOTION_PERIODS.get(calendar.unit, DEFAULT_MAX_PROMOTION_PERIODS)
    recent = unflagged.take_last(regular_price[~sales.promo], max_length + 1)
    is_above_cost = recent >= last_cost[:, None]
    before = recent[np.arange(series.size), max_length - is_above_cost[:, ::-1].argmax(axis=1)]
    is_clearance = (restored_price < last_cost) & (
        restored_price < (1 - MAX_DISCOUNT_THRESHOLD) * before
    )
    restored_price = np.where(is_clearance, before, restored_price)
    in_promotion = (restored_price > last_charged) & np.isnan(given_price)
    known_price = fill_nan(given_price, np.where(in_promotion, restored_price, last_price))
    current_price = fill_nan(known_price, series.max(sales.price))
    early_prices = series.select(~promoted).take_first(sales.price[~promoted], EARLY_PERIODS)
    lowest, median, highest = (
        fill_nan(value, current_price) for value in summarize_early_prices(early_prices)
    )
    return PriceSummary(
        current_price=current_price,
        early_lowest=lowest,
        early_median=median,
        early_highest=highest,
        cost=_infer_regular_cost(sales, calendar, promoted, last_cost),
        in_unflagged_promotion=in_promotion,
        always_promoted=np.isnan(known_price),
        discontinued=_detect_discontinued(sales, calendar),
    )


def infer_regular_prices(
    price: FloatArray,
    promo: BoolArray,
    series: Segments,
    calendar: Calendar,
    min_discount: float = MIN_DISCOUNT,
) -> FloatArray:
    """Return the regular price of each row: its own or, in a promotion, the last regular one.

    A promotion is a row flagged in `promo`, or a reversed cut of at least `min_discount`. The
    result is never below `price`. A series that is always promoted gets its highest price.
    """
    promoted = promo.copy()
    max_length = MAX_PROMOTION_PERIODS.get(calendar.unit, DEFAULT_MAX_PROMOTION_PERIODS)
    unflagged = series.select(~promo)
    closing = _compute_closing(price[~promo], unflagged, max_length)
    if promo.any():  # A promotional price is a lower bound on the regular one.
        closing = np.maximum(closing, _compute_closing(price, series, max_length)[~promo])
    promoted[~promo] = _detect_unflagged_promotions(
        price[~promo], closing, unflagged, series.sum(promo) > 0, max_length, min_discount
    )
    if not promoted.any():
        return price
    carried = forward_fill_values(np.where(promoted, np.nan, price), series)
    return np.fmax(price, fill_nan(carried, series.max(price)[series.segment_ids]))


def forward_fill_values(values: FloatArray, series: Segments) -> FloatArray:
    """Replace each NaN by the previous value of its series or, failing that, by the first."""
    is_known, series_ids = ~np.isnan(values), series.segment_ids
    previous = np.maximum.accumulate(np.arange(len(values)) * is_known)
    first = series.select(is_known).take_first(values[is_known], 1)[series_ids, 0]
    return np.where(
        is_known[previous] & (series_ids[previous] == series_ids), values[previous], first
    )


def summarize_early_prices(prices: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the minimum, median and maximum of each row of first prices, ignoring NaN.

    A short history's first prices may include recommended ones, so the earliest few bound them.
    """
    earliest = prices[:, :EARLIEST_PERIODS]
    low, high = np.fmin.reduce(earliest, axis=1), np.fmax.reduce(earliest, axis=1)
    return (
        np.maximum(np.fmin.reduce(prices, axis=1), low / EARLY_RANGE_FACTOR),
        np.clip(compute_upper_median(prices), low, high),
        np.minimum(np.fmax.reduce(prices, axis=1), high * EARLY_RANGE_FACTOR),
    )


def _detect_unflagged_promotions(
    price: FloatArray,
    closing: FloatArray,
    series: Segments,
    has_flags: BoolArray,
    max_length: int,
    min_discount: float,
) -> BoolArray:
    """Return which of the unflagged rows are temporary cuts."""
    series_ids = series.segment_ids
    discount = 1 - price / closing
    is_cut = discount >= min_discount
    if not (is_cut.any() or has_flags.any()):
        return is_cut
    # Where the price varies in most periods, a dip is ordinary variation.
    counts, (all_rows, all_changes) = series.count_rows(), _compute_changes(price, series)
    is_volatile = all_rows.sum(all_changes < MAX_STABLE_CHANGE) < MIN_STABLE_FRACTION * counts
    regular_rows, changes = _compute_changes(price[~is_cut], series.select(~is_cut))
    volatility = fill_nan(regular_rows.mean(changes), 1.0)
    max_fraction = np.where(volatility < MAX_STABLE_CHANGE, *MAX_UNFLAGGED_FRACTIONS)
    is_volatile |= series.sum(is_cut) > max_fraction * counts
    threshold = np.where(is_volatile, 1.0, MIN_DISCOUNT_TO_VOLATILITY * volatility)
    min_evident = np.fmax(EVIDENT_DISCOUNT, MIN_DISCOUNT_TO_VOLATILITY * all_rows.mean(all_changes))
    has_promotions = has_flags | (series.sum(discount >= min_evident[series_ids]) > 0)
    threshold = np.where(has_promotions, np.minimum(threshold, MAX_DISCOUNT_THRESHOLD), threshold)
    is_cut &= discount >= threshold[series_ids]

    cut_counts = series.sum(is_cut & ~np.roll(is_cut, 1))
    has_cuts = cut_counts > 0
    is_recurring = cut_counts >= np.maximum(
        MIN_RECURRING_DISCOUNT_FRACTION * counts, MIN_RECURRING_DISCOUNT_COUNT
    )
    open_threshold = np.select([is_recurring, has_flags, has_cuts], MIN_ONGOING_DISCOUNTS, 1.0)
    recent_change = compute_upper_median(all_rows.take_last(all_changes, RECENT_PERIODS))
    open_threshold = np.where(
        recent_change < MIN_DISCOUNT, np.maximum(open_threshold, threshold), 1
    )
    open_threshold[has_promotions] = np.minimum(
        open_threshold[has_promotions], MAX_DISCOUNT_THRESHOLD
    )
    stops = np.cumsum(counts)
    for length, is_open in enumerate(
        _find_ongoing_discounts(series.take_last(price, max_length + 1), open_threshold)
    ):
        is_cut[stops[is_open] - length - 1] = True
    first, second = series.take_first(price, 2).T
    is_cut[(stops - counts)[has_cuts & (first <= (1 - open_threshold) * second)]] = True
    return is_cut


def _compute_changes(price: FloatArray, series: Segments) -> tuple[Segments, FloatArray]:
    """Return the series of each pair of consecutive prices, and its absolute relative change."""
    is_pair = np.diff(series.segment_ids) == 0
    changes = np.abs(np.diff(price)) / price[1:]
    return Segments(series.segment_ids[1:][is_pair], series.size), changes[is_pair]


def _find_ongoing_discounts(recent: FloatArray, threshold: FloatArray) -> BoolArray:
    """Return which of each series' last prices, latest first, follow one cut of `threshold`.

    `recent` has shape (series, n + 1), oldest first, and the result has shape (n, series).
    """
    reverse = recent[:, ::-1].T
    is_cut = np.maximum.accumulate(reverse)[:-1] <= (1 - threshold) * reverse[1:]
    return np.asarray(np.logical_or.accumulate(is_cut[::-1])[::-1])


def _compute_closing(price: FloatArray, series: Segments, max_length: int) -> FloatArray:
    """Return `price` with every dip of at most `max_length` rows filled, within each series."""
    positions = np.arange(len(price)) + (series.segment_ids + 1) * max_length
    values = np.zeros(len(price) + (series.size + 1) * max_length + 1)
    values[positions] = price
    for operation in (np.fmax, np.fmin):
        length = len(values) - max_length
        values = reduce(operation, (values[i : i + length] for i in range(max_length + 1)))
    return np.asarray(values[positions - max_length])


def _infer_regular_cost(
    sales: SalesPanel, calendar: Calendar, promoted: BoolArray, last_cost: FloatArray
) -> FloatArray:
    """Return `last_cost`, unless it is lower than usual because a vendor funds a promotion."""
    is_known = sales.cost > 0
    series, cost = sales.series.select(is_known), sales.cost[is_known]
    regular_cost = infer_regular_prices(cost, promoted[is_known], series, calendar)
    latest, regular = (series.take_last(values, 1)[:, 0] for values in (cost, regular_cost))
    return np.where(regular > latest, np.fmax(regular, last_cost), last_cost)


def _detect_discontinued(sales: SalesPanel, calendar: Calendar) -> BoolArray:
    """Return whether each series' run of periods without a sale is too long to be chance."""
    has_demand = (sales.units > 0) | sales.sold_out
    active = sales.series.select(has_demand)
    last_sale = active.max(sales.period[has_demand])
    sale_rate = active.count_rows() / (last_sale - sales.series.min(sales.period) + 2)
    idle_periods = fill_nan(len(calendar.starts) - 1 - last_sale, 0)
    is_improbable = (1 - sale_rate) ** idle_periods < DISCONTINUED_P_VALUE
    return (idle_periods >= MIN_DISCONTINUED_PERIODS) & is_improbable
