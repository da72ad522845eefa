"""The random signs of price tests, recomputed from the sales file and used as an instrument.

A test's sign is a hash of the seed, the series and the last period that was known when it was
priced. Half of all ordinary price changes match it by chance, so no single row is classified.
The first stage is a change point in the share of matches, and a regression over many rows.
"""

from typing import NamedTuple

import numpy as np

from pricing.numerics.hashing import HashArray, draw_signs, hash_keys
from pricing.sales.history import SalesHistory
from pricing.tables.headers import normalize_label
from solvers.arrays import BoolArray, FloatArray, IntArray


class SignScheme(NamedTuple):
    """Whether a product's stores share their signs, and the periods until a sheet takes effect."""

    same_price: bool
    lag: int


SIGN_SCHEMES = tuple(SignScheme(same_price, lag) for lag in (1, 2) for same_price in (False, True))
# The excess probability that a change matches its sign in a period of tests, and its prior.
MATCH_CORRELATIONS = np.array([0.0, 0.15, 0.3, 0.6, 0.9])
MATCH_WEIGHTS = np.array([0.04, 0.05, 0.06, 0.15, 0.7])
# Consecutive changes of sign are dependent, which inflates the evidence by up to two thirds.
MIN_LOG_BAYES_FACTOR = 14.0
# Large changes in the first sheets mask the test offsets, so tests start before their detection.
ONSET_BACKDATING_PERIODS = 2
# The prior log odds that tests began before the first period, as in a rolling window.
WINDOW_LOG_PRIOR_ODDS = 4.0
MAX_LOG_CHANGE = 0.12
# Prior weights of the mean amplitude, in squared sign changes (2 per row on average).
PERIOD_PRIOR_WEIGHT, SERIES_PRIOR_WEIGHT = 60.0, 16.0


class FirstStageSummary(NamedTuple):
    """Sums over series, each of shape (schemes, periods)."""

    matches: FloatArray
    mismatches: FloatArray
    cross_products: FloatArray
    sign_squares: FloatArray


class FirstStage(NamedTuple):
    """Detected tests: their scheme, first period, and mean log amplitude in each period."""

    scheme: SignScheme
    first_period: int
    amplitudes: FloatArray


def hash_series(history: SalesHistory, seed: int) -> HashArray:
    """Return each series' hash, equal for series that the rules give one price.

    The shape is (2, series): in the second row, all stores of a product have the same hash.
    """
    catalogue = history.catalogue
    lines = [a or b for a, b in zip(catalogue.family, catalogue.product, strict=True)]
    areas = [a or b for a, b in zip(catalogue.zone, catalogue.store, strict=True)]
    labels = {label: normalize_label(label) for label in {*lines, *areas}}
    keys = [(labels[line], labels[area]) for line, area in zip(lines, areas, strict=True)]
    keys += [(line, "") for line, _ in keys]
    key_index = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    return hash_keys(seed, key_index)[[key_index[key] for key in keys]].reshape(2, -1)


def compute_next_signs(history: SalesHistory, hashes: HashArray) -> FloatArray:
    """Return the sign, -1 or 1, of each series' test in the coming period, given its hash."""
    last_period = np.full(len(hashes), len(history.calendar.starts) - 1)
    if "date" not in history.import_summary.columns:
        last_period = history.sales.series.count_rows() - 1
    return draw_signs(hashes, history.calendar.starts[last_period])


def summarize_first_stage(
    history: SalesHistory, regular_price: FloatArray, hashes: HashArray
) -> FirstStageSummary:
    """Compare each change of regular price with the change of sign, under every scheme."""
    sales, period_count = history.sales, len(history.calendar.starts)
    changes, is_valid = _compute_price_changes(history, regular_price)
    rows = np.flatnonzero(changes)
    series_index, periods = sales.series.segment_ids[rows], sales.period[rows]
    # While a price moves steadily towards its optimum, only second differences show the signs.
    accelerations = (changes[rows] - changes[rows - 1]).round(9)
    summary = FirstStageSummary(*np.zeros((4, len(SIGN_SCHEMES), period_count)))
    # An unchanged price adds nothing to the cross product, and 2 on average to the squares.
    summary.sign_squares[:] = 2 * np.bincount(sales.period[is_valid], minlength=period_count)
    for same_price, keys in zip((False, True), hashes, strict=True):
        key_index = np.unique(keys, return_inverse=True)[1]
        cells, cell_index = np.unique(
            key_index[series_index] * period_count + periods, return_inverse=True
        )
        for lag in (1, 2):
            scheme = SIGN_SCHEMES.index(SignScheme(same_price, lag))
            new, old = (
                draw_signs(keys[series_index], _get_counters(history, sales.period[index], lag))
                for index in (rows, rows - 1)
            )
            products = changes[rows] * (new - old)
            # Series that share a sign are one observation.
            totals = np.bincount(cell_index, accelerations * (new - old), len(cells))
            summary.matches[scheme] = np.bincount(cells % period_count, totals > 0, period_count)
            summary.mismatches[scheme] = np.bincount(cells % period_count, totals < 0, period_count)
            summary.cross_products[scheme] = np.bincount(periods, products, period_count)
    return summary


def estimate_first_stage(summary: FirstStageSummary) -> FirstStage | None:
    """Return the most probable scheme and onset of tests, or None without strong evidence."""
    log_ratios = summary.matches[..., None] * np.log1p(MATCH_CORRELATIONS)
    log_ratios += summary.mismatches[..., None] * np.log1p(-MATCH_CORRELATIONS)
    log_factors = np.logaddexp.reduce(log_ratios + np.log(MATCH_WEIGHTS), axis=-1).round(9)
    # The evidence for tests from period t on, allowing that they may since have stopped.
    totals = np.cumsum(np.pad(log_factors, ((0, 0), (1, 0))), axis=1)
    evidence = np.maximum.accumulate(totals[:, ::-1], axis=1)[:, ::-1] - totals
    scheme = int(evidence.max(axis=1).argmax())
    if evidence[scheme].max() < MIN_LOG_BAYES_FACTOR:
        return None
    onset = np.flatnonzero(evidence[scheme] == evidence[scheme].max())[-1]
    change_counts = (summary.matches + summary.mismatches)[scheme]
    was_as_active = 2 * change_counts[:onset].sum() >= onset * change_counts[onset:].mean()
    if was_as_active and evidence[scheme, 0] > evidence[scheme, onset] - WINDOW_LOG_PRIOR_ODDS:
        onset = 0
    first_period = max(int(onset) - ONSET_BACKDATING_PERIODS, 0)
    products, squares = summary.cross_products[scheme], summary.sign_squares[scheme]
    mean = products[onset:].sum() / squares[onset:].sum()
    amplitudes = (products + PERIOD_PRIOR_WEIGHT * mean) / (squares + PERIOD_PRIOR_WEIGHT)
    amplitudes[:first_period] = 0
    return FirstStage(SIGN_SCHEMES[scheme], first_period, np.maximum(amplitudes, 0))


def predict_test_offsets(
    history: SalesHistory, regular_price: FloatArray, first_stage: FirstStage, hashes: HashArray
) -> FloatArray:
    """Return the first stage's fitted value for each row: the part of log price that is random."""
    sales, series_index = history.sales, history.sales.series.segment_ids
    same_price, lag = first_stage.scheme
    signs = draw_signs(
        hashes[int(same_price), series_index], _get_counters(history, sales.period, lag)
    )
    offsets = first_stage.amplitudes[sales.period] * signs
    changes, is_valid = _compute_price_changes(history, regular_price)
    predicted = np.diff(offsets, prepend=0) * is_valid
    prior = SERIES_PRIOR_WEIGHT * np.mean(first_stage.amplitudes[first_stage.first_period :] ** 2)
    series = sales.series
    factors = (series.sum(predicted * changes) + prior) / (series.sum(predicted**2) + prior + 1e-12)
    has_changed = series.sum((changes != 0) & (sales.period >= first_stage.first_period)) > 0
    return np.asarray(offsets * (np.maximum(factors, 0) * has_changed)[series_index])


def _get_counters(history: SalesHistory, periods: IntArray, lag: int) -> IntArray:
    """Return the start of the period `lag` before each of `periods`."""
    calendar = history.calendar
    earlier = calendar.starts[0] - calendar.step * np.arange(lag, 0, -1)
    return np.asarray(np.r_[earlier, calendar.starts][periods])


def _compute_price_changes(
    history: SalesHistory, regular_price: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """Return each row's clipped change in log price, and whether both its prices are regular."""
    sales = history.sales
    is_regular = (regular_price == sales.price) & ~sales.promo
    is_valid = is_regular & np.roll(is_regular, 1) & (sales.series.compute_positions() > 0)
    changes = np.diff(np.log(sales.price), prepend=0).round(9) * is_valid
    return np.clip(changes, -MAX_LOG_CHANGE, MAX_LOG_CHANGE), is_valid
