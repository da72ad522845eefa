"""Builds the table of series: their labels, and their latest prices, costs and stock."""

import numpy as np

from pricing.numerics.segments import Segments, fill_nan
from pricing.sales.history import SalesPanel, SeriesTable
from pricing.sales.planning import ImportPlan
from pricing.sales.regular_prices import summarize_prices
from pricing.sales.rows import SalesRows, group_rows
from pricing.sales.statistics import MIN_WHOLE_CURRENCY_PRICE
from solvers.arrays import FloatArray, IntArray

MIXED_PRICE_DAYS = 14
MIN_MIXED_DAY_SHARE = 0.25


def build_series_table(
    rows: SalesRows, sales: SalesPanel, hold_reasons: list[str], plan: ImportPlan
) -> SeriesTable:
    """Return an entry for each series of `rows`, whose partial periods count as the latest."""
    series = rows.series
    codes = {role: _find_latest_label(rows, role) for role in rows.labels}
    labels = {role: [""] * series.size for role in ("group", "zone", "family", "brand")}
    for role, column in rows.labels.items():
        labels[role] = np.array([*column.labels, ""], dtype=object)[codes[role]].tolist()
    group = codes.get("group", np.full(series.size, -1))
    given_price, cost, size, competitor_price = (
        _find_latest_value(rows, rows.values.get(role))
        for role in ("current_price", "cost", "size", "competitor")
    )
    highest_price = series.max(rows.price)
    prices = summarize_prices(sales, plan.calendar, given_price, _find_last_price(rows), cost)
    fields = prices._asdict()
    for name in ("current_price", "early_lowest", "early_median", "early_highest"):
        fields[name] = fill_nan(fields[name], highest_price)
    fields["discontinued"] = prices.discontinued & rows.format.has_times
    return SeriesTable(
        **labels,  # type: ignore[arg-type]
        **fields,
        product_code=np.maximum(codes["product"], 0),
        group_code=np.where(
            group >= 0, group * len(rows.labels["store"].labels) + np.maximum(codes["store"], 0), -1
        ),
        size=size,
        price_is_given=~np.isnan(given_price),
        lowest_price=series.min(rows.price),
        highest_price=highest_price,
        currency_unit=_infer_currency_units(rows, plan),
        competitor_price=competitor_price,
        stock_left=_compute_remaining_stock(rows, plan),
        hold_reason=hold_reasons,
    )


def _find_latest_value(rows: SalesRows, values: FloatArray | None) -> FloatArray:
    """Return each series' latest positive value, or NaN. Of several on one day, the highest."""
    if values is None:
        return np.full(rows.series.size, np.nan)
    indices = rows.find_latest_rows(values > 0)
    return Segments(rows.series.segment_ids[indices], rows.series.size).max(values[indices])


def _find_latest_label(rows: SalesRows, role: str) -> IntArray:
    """Return the code of each series' latest non-empty label, or -1."""
    labels, codes = rows.labels[role]
    if role in ("product", "store"):
        return codes[np.searchsorted(rows.series.segment_ids, np.arange(rows.series.size))]
    is_named = np.array([label != "" for label in labels])[codes]
    indices = rows.find_latest_rows(is_named)
    latest = Segments(rows.series.segment_ids[indices], rows.series.size).max(codes[indices])
    return fill_nan(latest, -1).astype(np.int64)


def _find_last_price(rows: SalesRows) -> FloatArray:
    """Return the last price charged without a promotion flag, or NaN.

    Where a day often has several prices, as with quantity discounts, it is the mode of the last
    fortnight. Otherwise it is the mode of the last day. A tie goes to the higher price.
    """
    is_regular = (rows.price > 0) & (rows.units >= 0) & ~rows.find_promotions()
    indices = rows.find_latest_rows(is_regular, MIXED_PRICE_DAYS if rows.format.dated else 1)
    series = Segments(rows.series.segment_ids[indices], rows.series.size)
    price, day = rows.price[indices], rows.day[indices]
    age = series.max(day)[series.segment_ids] - day
    days = Segments.from_sorted_keys(series.segment_ids * MIXED_PRICE_DAYS + age.astype(np.int64))
    day_series = Segments(days.max(series.segment_ids).astype(np.int64), series.size)
    mixed_days = day_series.sum(days.max(price) > days.min(price))
    is_mixed = mixed_days > MIN_MIXED_DAY_SHARE * day_series.count_rows()
    is_counted = is_mixed[series.segment_ids] | (age == 0)
    series, price = series.select(is_counted), price[is_counted]
    same_price = group_rows(series.segment_ids, price)
    counts = same_price.count_rows()[same_price.segment_ids]
    is_mode = counts == series.max(counts)[series.segment_ids]
    return series.select(is_mode).max(price[is_mode])


def _compute_remaining_stock(rows: SalesRows, plan: ImportPlan) -> FloatArray:
    if (stock := rows.values.get("stock")) is None:
        return np.full(rows.series.size, np.nan)
    stock_left = np.maximum(stock - (0 if plan.is_stock_closing else rows.units), 0)
    is_known = ~np.isnan(stock_left)
    return rows.series.select(is_known).take_last(stock_left[is_known], 1)[:, 0]


def _infer_currency_units(rows: SalesRows, plan: ImportPlan) -> FloatArray:
    """Return 1 for the series of products whose prices are nearly all whole and large."""
    if not plan.statistics.sums["large_price"]:
        return np.full(rows.series.size, 0.01)
    product = rows.labels["product"]
    products, price = Segments(product.codes, len(product.labels)), rows.price
    counts = products.sum(price > 0)
    fractional_counts = counts - products.sum(price == np.rint(price))
    is_whole = fractional_counts <= np.maximum(0.1 * counts, counts >= 4)
    is_large = 2 * products.sum(price >= MIN_WHOLE_CURRENCY_PRICE) >= counts
    units = np.where(is_whole & (is_large | plan.is_whole_currency), 1.0, 0.01)
    return units[_find_latest_label(rows, "product")]
