"""Checks for a price, cost or count that is implausible for its series."""

import numpy as np

from pricing.numerics.segments import Segments, compute_upper_median, fill_nan
from pricing.sales.checks.refunds import separate_refunds
from pricing.sales.checks.robust import (
    GROSS_RATIO,
    WINDOW_SIZE,
    compute_local_median,
    compute_step_ratios,
    find_extremes,
    find_gross_outliers,
    find_high_range_series,
    take_windows,
)
from pricing.sales.findings import COUNT, ROWS, ImportLog
from pricing.sales.planning import ImportPlan
from pricing.sales.rows import SalesRows
from solvers.arrays import BoolArray, FloatArray, IntArray

HIGH_GAP_RATIO, LOW_GAP_RATIO = 1.8, 2.5
LATEST_GAP_RATIO, MIN_RESPONSE_RATIO, MIN_RESPONSE_UNITS = 1.45, 1.2, 20
UNITS_GAP_RATIO, MIN_TESTED_UNITS, MAX_EVENT_RATIO = 4.0, 40, 50.0
MAX_COST_JUMP, MAX_COST_TO_PRICE = 1.5, 3.0


class SeriesAudit:
    """Applies the outlier checks to `rows`, blanking implausible cells.

    Attributes:
        rows: The rows as repaired so far.
        is_excluded: The rows whose period must be left out of the fit, and not counted as zero.
        hold_reasons: For each series, why its price must not change, or "".
    """

    def __init__(self, rows: SalesRows, plan: ImportPlan, log: ImportLog) -> None:
        self.rows, self.plan, self.log = rows, plan, log
        self.is_excluded = np.zeros(len(rows.day), dtype=bool)
        self.hold_reasons = [""] * rows.series.size

    def run_checks(self) -> None:
        """Run every enabled check."""
        for name, role, check in (
            ("net_refunds", "revenue", self._check_net_refunds),
            ("price_outlier", "price", self._check_prices),
            ("price_outlier", "current_price", self._check_current_prices),
            ("price_shift", "price", self._check_price_shifts),
            ("cost_outlier", "cost", self._check_costs),
            ("units_outlier", "units", self._check_units),
            ("competitor_outlier", "competitor", self._check_competitor_prices),
        ):
            if role in self.rows.values and self.log.is_enabled(name):
                check()

    def _hold_series(self, check: str, indices: IntArray, problems: list[str]) -> None:
        """Hold the series of the rows `indices`, each for the corresponding problem."""
        rows = self.rows
        for index, problem in zip(indices.tolist(), problems, strict=True):
            series = rows.series.segment_ids[index]
            row = self.log.format_rows(rows.row_numbers[[index]])
            self.hold_reasons[series] = self.hold_reasons[series] or f"Check {row}: {problem}."
        if len(indices):
            _, first = np.unique(rows.series.segment_ids[indices], return_index=True)
            message = f"Held the price of {COUNT} series ({ROWS})."
            detail = f"For {rows.format_series(indices[0])}, {problems[0]}."
            self.log.record(check, "held", message, rows.row_numbers[indices[first]], detail=detail)

    def _exclude_rows(self, check: str, reason: str, indices: IntArray, detail: str) -> None:
        """Blank the price of the rows `indices`, and leave their periods out of the fit."""
        self.is_excluded[indices] = True
        self._blank_cells("price", indices)
        self.log.record_skipped(reason, self.rows.row_numbers[indices], check, detail)

    def _find_latest(self, role: str, indices: IntArray) -> BoolArray:
        """Return which of the rows `indices` are on the last day that their series has `role`."""
        return np.isin(indices, self.rows.find_latest_rows(self.rows.values[role] > 0))

    def _check_net_refunds(self) -> None:
        if not self.plan.has_net_refunds:
            return
        rows, indices = separate_refunds(self.rows, self.log)
        self.rows = rows
        latest = indices[self._find_latest("price", indices)]
        problems = [
            f"net revenue per unit is {price:g}, which may be a new price or the effect of a refund"
            for price in rows.price[latest]
        ]
        self._hold_series("net_refunds", latest, problems)
        detail = "Their price cannot be recovered. Export gross sales, or the price."
        self._exclude_rows("net_refunds", "distorted by refunds", indices, detail)

    def _check_prices(self) -> None:
        rows = self.rows
        is_outlier = find_gross_outliers(rows.price, rows.series)
        # An unusual price is real if demand responded to it, or if it is a flagged promotion.
        high, low = find_extremes(rows.price, rows.series, HIGH_GAP_RATIO, LOW_GAP_RATIO)
        response, typical = self._compute_response(high)
        is_outlier[high[(response >= 0.5) | (typical < 5)]] = True
        response, _ = self._compute_response(low)
        is_outlier[low[(response <= 1.5) & ~rows.find_promotions()[low]]] = True
        if not self.plan.is_lines:
            is_outlier[self._find_unconfirmed_prices()] = True
        indices = np.flatnonzero(is_outlier)
        self._reject_cells("price_outlier", "price", indices, holds=True)
        self._restore_decimal_points(indices, rows.price[indices])

    def _compute_response(self, indices: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the units of the rows `indices` over their local median, and that median."""
        typical = compute_local_median(self.rows.units, self.rows.series, indices)
        return self.rows.units[indices] / np.maximum(typical, 1), typical

    def _find_unconfirmed_prices(self) -> IntArray:
        """Return latest rows with a moderately extreme price, such as 21 for 12, and usual units.

        The latest price becomes the current price, so it is tested at a smaller gap than others.
        A markdown often sells no more than before, so a low price must also be below the cost.
        """
        rows = self.rows
        high, low = find_extremes(rows.price, rows.series, LATEST_GAP_RATIO, LATEST_GAP_RATIO)
        cost = rows.values.get("cost", np.zeros(len(rows.day)))
        indices: IntArray = np.r_[high, low[rows.price[low] < cost[low]]]
        if not len(indices):
            return indices
        response, typical = self._compute_response(indices)
        has_responded = np.where(
            np.isin(indices, high), response < 1 / MIN_RESPONSE_RATIO, response > MIN_RESPONSE_RATIO
        )
        is_tested = (typical >= MIN_RESPONSE_UNITS) & ~rows.find_promotions()[indices]
        return indices[is_tested & ~has_responded & self._find_latest("price", indices)]

    def _restore_decimal_points(self, indices: IntArray, typed: FloatArray) -> None:
        """Put back rejected prices that a power of ten brings into the range of their neighbours.

        Their rows stay out of the fit, but a held series then keeps the price that was meant.
        """
        if not len(indices):
            return
        price = self.rows.price.copy()
        window = take_windows(price, self.rows.series, indices)
        shifted = typed * 10.0 ** np.rint(np.log10(compute_upper_median(window) / typed))
        lowest, highest = np.fmin.reduce(window, axis=1), np.fmax.reduce(window, axis=1)
        is_plausible = (shifted >= lowest / 1.25) & (shifted <= highest * 1.25)
        price[indices] = np.where(is_plausible, shifted.round(10), np.nan)
        self.rows = self.rows.replace_values("price", price)

    def _check_current_prices(self) -> None:
        rows, given = self.rows, self.rows.values["current_price"]
        indices = np.flatnonzero(given > 0)
        indices = indices[self._find_latest("current_price", indices)]
        window = take_windows(rows.price, rows.series, indices)
        lowest, highest = np.fmin.reduce(window, axis=1), np.fmax.reduce(window, axis=1)
        exceeds_ratio = (given[indices] > LOW_GAP_RATIO * highest) | (
            given[indices] < lowest / LOW_GAP_RATIO
        )
        indices = indices[exceeds_ratio]
        problems = self._describe_cells("current_price", indices, highest[exceeds_ratio])
        self._hold_series("price_outlier", indices, problems)
        is_held = np.isin(rows.series.segment_ids, rows.series.segment_ids[indices])
        self._blank_cells("current_price", np.flatnonzero(is_held))

    def _check_price_shifts(self) -> None:
        """Hold a series whose steady price changes by a factor that suggests another unit."""
        if not find_high_range_series(self.rows.price, self.rows.series, GROSS_RATIO).any():
            return
        priced = np.flatnonzero(self.rows.price > 0)
        price, series_ids = self.rows.price[priced], self.rows.series.segment_ids[priced]
        ratios = compute_step_ratios(price, series_ids)
        if not (is_shift := ratios >= GROSS_RATIO).any():
            return
        series = Segments(series_ids[1:], self.rows.series.size)
        is_stable = series.sum(ratios > HIGH_GAP_RATIO) <= 1 + 0.1 * series.count_rows()
        steps = np.flatnonzero(is_shift & is_stable[series.segment_ids])
        problems = [
            f"the price jumps from {price[step]:g} to {price[step + 1]:g}, as if its currency or "
            "unit changed"
            for step in steps.tolist()
        ]
        self._hold_series("price_shift", priced[steps + 1], problems)

    def _check_costs(self) -> None:
        rows, series = self.rows, self.rows.series
        cost = rows.values["cost"]
        is_outlier = find_gross_outliers(cost, series)
        is_outlier[np.r_[find_extremes(cost, series, HIGH_GAP_RATIO, 3.0)]] = True
        costed = np.flatnonzero(cost > 0)
        padded_rows = series.select(cost > 0).take_last(costed.astype(float), WINDOW_SIZE)
        recent_rows = fill_nan(padded_rows[padded_rows[:, -1] >= 0], -1).astype(np.int64)
        last, recent = recent_rows[:, -1], np.where(recent_rows >= 0, cost[recent_rows], np.nan)
        previous = np.fmax.reduce(recent[:, :-1], axis=1)
        prices = take_windows(rows.price, series, last)
        price = np.fmax.reduce(prices, axis=1)
        # A new cost needs a second row to confirm it if it is far above the earlier ones and the
        # price has not followed, or if it alone would force the price up by more than a step.
        has_followed = rows.price[last] > 1.2 * compute_upper_median(prices)
        is_jump = (cost[last] >= MAX_COST_JUMP * previous) & ~has_followed
        is_alone = ~(previous > 0.95 * cost[last]) & (len(self.plan.days) > 1)
        is_outlier[last] |= is_jump | (is_alone & (cost[last] > 1.1 * price))
        is_excessive = (cost[last] > MAX_COST_TO_PRICE * price) & ~is_outlier[last]
        self._reject_cells("cost_outlier", "cost", np.flatnonzero(is_outlier), holds=True)
        problems = [
            f"the cost {value:g} is far above the price {limit:g}, as if it were for a case"
            for value, limit in zip(cost[last[is_excessive]], price[is_excessive], strict=True)
        ]
        self._hold_series("cost_outlier", last[is_excessive], problems)

    def _check_units(self) -> None:
        """Exclude a series' one extreme count, unless its price, flags or day explain it."""
        rows, plan = self.rows, self.plan
        # A large line that a return cancels is not alone, so lines are compared by magnitude.
        units = np.maximum(np.abs(rows.units) if plan.is_lines else rows.units, 0.5)
        high_ratio = UNITS_GAP_RATIO * (5 if plan.is_lines else 1)
        high, low = find_extremes(
            units, rows.series, high_ratio, np.inf if plan.is_lines else UNITS_GAP_RATIO
        )
        indices = np.r_[high, low]
        indices = indices[plan.find_periods(rows.day[indices]) >= 0]
        if not len(indices):
            return
        typical = compute_local_median(units, rows.series, indices)
        ratio = units[indices] / typical
        is_explained = self._find_explained_counts(indices, ratio)
        exceeds_ratio = (ratio >= GROSS_RATIO) | (ratio <= 1 / GROSS_RATIO)
        exceeds_ratio &= ~is_explained & (np.maximum(units[indices], typical) >= MIN_TESTED_UNITS)
        # In a series whose level varies widely, a low count may be real.
        highest = rows.series.max(units)[rows.series.segment_ids[indices]]
        is_kept = (ratio < 1) & (ratio > 1 / MAX_EVENT_RATIO) & (highest > 3 * typical)
        for mask in (exceeds_ratio & is_kept, exceeds_ratio & ~is_kept):
            if not mask.any():
                continue
            first, row_numbers = indices[mask][:1], rows.row_numbers[indices[mask]]
            (problem,) = self._describe_cells("units", first, typical[mask][:1])
            detail = f"For {rows.format_series(first[0])}, {problem}."
            if is_kept[mask].any():
                message = f"Kept low units in {ROWS}."
                self.log.record("units_outlier", "noted", message, row_numbers, detail=detail)
            else:
                self.log.record_skipped("implausible units", row_numbers, "units_outlier", detail)
        indices = indices[exceeds_ratio & ~is_kept]
        if plan.is_lines:
            self.rows = rows.replace_values("units", _replace_at_indices(rows.units, indices, 0))
        else:
            self.is_excluded[indices] = True

    def _find_explained_counts(self, indices: IntArray, ratio: FloatArray) -> BoolArray:
        """Return which counts, at `ratio` times the usual, have a price or an event behind them."""
        rows, plan = self.rows, self.plan
        price_ratio = rows.price[indices] / compute_local_median(rows.price, rows.series, indices)
        day_units = plan.statistics.daily["units"]
        others = day_units[np.searchsorted(plan.days, rows.day[indices])] - rows.units[indices]
        is_sold_out = rows.find_sold_out(is_stock_closing=False)[indices]
        is_event = rows.find_promotions()[indices] | (others > 2 * np.median(day_units))
        is_peak = (is_event & (ratio < MAX_EVENT_RATIO)) | (price_ratio < 0.85)
        return np.where(ratio > 1, is_peak, is_sold_out | (price_ratio > 1.25))

    def _check_competitor_prices(self) -> None:
        prices, series = self.rows.values["competitor"], self.rows.series
        is_outlier = find_gross_outliers(prices, series)
        is_outlier[np.r_[find_extremes(prices, series, HIGH_GAP_RATIO, LOW_GAP_RATIO)]] = True
        self._reject_cells(
            "competitor_outlier", "competitor", np.flatnonzero(is_outlier), holds=False
        )

    def _reject_cells(self, check: str, role: str, indices: IntArray, *, holds: bool) -> None:
        """Blank the cells `indices`. If `holds`, hold each series in which one is the latest."""
        if not len(indices):
            return
        rows = self.rows
        others = _replace_at_indices(rows.values[role], indices, np.nan)
        expected = fill_nan(
            compute_local_median(np.where(others > 0, others, np.nan), rows.series, indices),
            compute_local_median(rows.price, rows.series, indices),
        )
        problems = self._describe_cells(role, indices, expected)
        is_latest = self._find_latest(role, indices) & holds
        self._hold_series(check, indices[is_latest], list(np.array(problems)[is_latest]))
        detail = f"For {rows.format_series(indices[0])}, {problems[0]}."
        if role == "price" and not self.plan.is_lines:
            self._exclude_rows(check, "implausible price", indices, detail)
            return
        self._blank_cells(role, indices)
        if not is_latest.all():
            row_numbers = rows.row_numbers[indices]
            message = f"Ignored an implausible {role} in {ROWS}."
            self.log.record(check, "repaired", message, row_numbers, detail=detail)

    def _describe_cells(self, role: str, indices: IntArray, expected: FloatArray) -> list[str]:
        name = {"units": "quantity", "competitor": "competitor price"}.get(role, role)
        return [
            f"the {name.replace('_', ' ')} {value:g} is far from the usual {usual:g}"
            for value, usual in zip(self.rows.values[role][indices], expected, strict=True)
        ]

    def _blank_cells(self, role: str, indices: IntArray) -> None:
        self.rows = self.rows.replace_values(
            role, _replace_at_indices(self.rows.values[role], indices, np.nan)
        )


def _replace_at_indices(values: FloatArray, indices: IntArray, value: float) -> FloatArray:
    values = values.copy()
    values[indices] = value
    return values
