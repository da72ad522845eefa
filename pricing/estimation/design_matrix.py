"""The design matrix of one partition, and the catalogue-wide choice of its columns.

Prices are relative to each series' mean regular price, so that on every curve the slope is the
elasticity at that price, and series of any size and price can be pooled.
"""

from typing import NamedTuple

import numpy as np

from pricing.estimation.instrument import (
    FirstStage,
    FirstStageSummary,
    estimate_first_stage,
    predict_test_offsets,
    summarize_first_stage,
)
from pricing.estimation.options import FitOptions
from pricing.estimation.row_kernels import Float32Array
from pricing.estimation.terms import Term, TermKind, build_calendar_columns
from pricing.numerics.hashing import HashArray
from pricing.numerics.segments import Segments, compute_upper_median, fill_nan
from pricing.sales.history import SalesHistory
from pricing.sales.regular_prices import EARLY_PERIODS, forward_fill_values, infer_regular_prices
from solvers.arrays import FloatArray, IntArray

SLOPE = 0
MAX_TERMS = 300
MAX_MATRIX_ENTRIES = 1_000_000_000
RECENT_COVARIATE_PERIODS = 5
# Once test offsets are removed from the prices, shallower promotions can be detected.
MIN_DISCOUNT_WITHOUT_TESTS = 0.07
MIN_UNGROUPED_SERIES = 5
# Large first moves can hide the onset of tests for this many periods.
PRICE_LEVEL_LEAD_PERIODS = 6
LERNER_ELASTICITY_RANGE = (-6.0, -1.0)


class DesignSummary(NamedTuple):
    """Sums over the series of a partition.

    Attributes:
        first_stage: The evidence of price tests.
        counts: Rows, discounted rows, rows with a competitor price, series that share a nest,
            and all series.
        covariate_moments: For each covariate, its sum, its sum of squares, its sum of squared
            deviations from each series' mean, and the number of values outside [0, 1].
        price_changes: For each period, the sum of changes in log regular price, and their number.
        lerner_moments: The sum of the elasticities that early margins imply, and their number.
    """

    first_stage: FirstStageSummary
    counts: FloatArray
    covariate_moments: FloatArray
    price_changes: FloatArray
    lerner_moments: FloatArray


class ModelSpecification(NamedTuple):
    """The terms that every partition fits. `price_index` is the chained mean log regular price."""

    terms: tuple[Term, ...]
    calendar_columns: dict[Term, FloatArray]
    first_stage: FirstStage | None
    price_index: FloatArray
    mean_lerner_elasticity: float
    row_count: int
    notes: list[str]

    def find_columns(self, *kinds: TermKind) -> list[int]:
        """Return the indices of the terms of any of `kinds`."""
        return [index for index, term in enumerate(self.terms) if term.kind in kinds]


class Design(NamedTuple):
    """What prediction needs of the design. Arrays have one entry per series unless stated.

    Attributes:
        regular_price: Of each row.
        test_offsets: Of each row: the part of its log price that a test randomised.
        mean_price: The mean regular price.
        last_price: The regular price of the last row, to which `coming_columns` refer.
        nest_index: The series' nest, from 0. A series without a group is alone in its own.
        sign_hashes: The result of `hash_series`.
        centers: Shape (series, terms): what was subtracted from each covariate before scaling.
        coming_columns: Shape (series, terms): the design in the coming period, with no promotion.
    """

    regular_price: FloatArray
    test_offsets: FloatArray
    mean_price: FloatArray
    last_price: FloatArray
    nest_index: IntArray
    sign_hashes: HashArray
    centers: FloatArray
    coming_columns: FloatArray


def summarize_design(
    history: SalesHistory, regular_price: FloatArray, hashes: HashArray
) -> DesignSummary:
    """Return the sums from which `specify_model` chooses the terms."""
    sales, series = history.sales, history.sales.series
    nest_index = build_nest_index(history)
    counts = (
        len(regular_price),
        np.count_nonzero(regular_price > sales.price),
        np.count_nonzero(sales.competitor_price > 0),
        np.count_nonzero(np.bincount(nest_index)[nest_index] > 1),
        series.size,
    )
    moments = np.zeros((len(sales.covariates), 4))
    for row, (_, _, values, *_) in zip(moments, sales.covariates, strict=True):
        deviations = values - series.mean(values)[series.segment_ids]
        outside = np.count_nonzero((values < 0) | (values > 1))
        row[:] = values.sum(), values @ values, deviations @ deviations, outside
    has_previous = series.compute_positions() > 0
    periods = Segments(sales.period, len(history.calendar.starts))
    changes = np.diff(np.log(regular_price), prepend=0) * has_previous
    lerner = compute_lerner_elasticities(history, regular_price)
    return DesignSummary(
        first_stage=summarize_first_stage(history, regular_price, hashes),
        counts=np.array(counts, dtype=float),
        covariate_moments=moments,
        price_changes=np.array([periods.sum(changes), periods.sum(has_previous)]),
        lerner_moments=np.array([np.nansum(lerner), np.count_nonzero(lerner < 0)]),
    )


def specify_model(
    summary: DesignSummary, history: SalesHistory, options: FitOptions
) -> ModelSpecification:
    """Choose the terms. `history` gives only the calendar and the names of the covariates.

    Raises:
        ValueError: There are more than `MAX_TERMS` terms.
    """
    row_count, discounted_count, competitor_count, nested_count, series_count = summary.counts
    first_stage = estimate_first_stage(summary.first_stage)
    is_included = {
        TermKind.SLOPE: True,
        TermKind.CURVATURE: options.demand is None,
        TermKind.PROMO_SLOPE: discounted_count,
        TermKind.DIP: discounted_count,
        TermKind.NESTING: nested_count,
        TermKind.COMPETITOR: competitor_count,
        TermKind.TESTED_SLOPE_SHIFT: first_stage,
        TermKind.UNRANDOMIZED_SLOPE: first_stage,
    }
    covariate_terms, notes = _specify_covariates(history, summary.covariate_moments, row_count)
    calendar_columns = build_calendar_columns(history.calendar, options.season, options.trend)
    changes, change_counts = summary.price_changes
    price_index = np.cumsum(changes / np.maximum(change_counts, 1))
    if first_stage and series_count - nested_count >= max(nested_count, MIN_UNGROUPED_SERIES):
        column = _build_price_level_column(price_index, first_stage.first_period)
        calendar_columns[Term(TermKind.PRICE_LEVEL)] = column
    terms = (*(Term(kind) for kind in is_included if is_included[kind]), *covariate_terms)
    terms += tuple(calendar_columns)
    if len(terms) > MAX_TERMS:
        raise ValueError(
            f"{len(terms)} effects are too many to fit: the limit is {MAX_TERMS}. "
            "Name fewer `covariates`."
        )
    if any(term.kind is TermKind.SEASON for term in calendar_columns):
        notes.append("A yearly season is fitted (`season=False` leaves it out).")
    if any(term.kind is TermKind.INDICATOR for term in calendar_columns):
        notes.append("Days of the week are fitted (`season=False` leaves them out).")
    lerner_sum, lerner_count = summary.lerner_moments
    return ModelSpecification(
        terms=terms,
        calendar_columns=calendar_columns,
        first_stage=first_stage,
        price_index=price_index,
        mean_lerner_elasticity=lerner_sum / max(lerner_count, 1),
        row_count=max(int(row_count), 1),
        notes=notes,
    )


def build_design(
    history: SalesHistory,
    regular_price: FloatArray,
    specification: ModelSpecification,
    hashes: HashArray,
) -> tuple[Design, Float32Array]:
    """Return the design, and its matrix with one more column for the residuals.

    The slope and nesting columns depend on the coefficients, and are left at zero.

    Raises:
        ValueError: The matrix would have more than `MAX_MATRIX_ENTRIES` entries.
    """
    sales, series, terms = history.sales, history.sales.series, specification.terms
    if len(terms) * max(len(regular_price), len(terms) * series.size) > MAX_MATRIX_ENTRIES:
        raise ValueError(
            f"{len(terms)} effects over {len(regular_price):,} periods are too many to fit: the "
            f"limit is {MAX_MATRIX_ENTRIES:,} numbers. Name fewer `covariates`."
        )
    values: dict[Term, FloatArray] = {}
    offsets = np.zeros(len(regular_price))
    if first_stage := specification.first_stage:
        offsets = predict_test_offsets(history, regular_price, first_stage, hashes)
        untested = sales.price * np.exp(-offsets)
        regular_price = infer_regular_prices(
            untested, sales.promo, series, history.calendar, MIN_DISCOUNT_WITHOUT_TESTS
        )
        is_regular = regular_price == untested
        regular_price = np.where(is_regular, sales.price, np.maximum(regular_price, sales.price))
        offsets *= is_regular
        changes = np.diff(np.log(regular_price), prepend=0) * (series.compute_positions() > 0)
        cumulative = np.cumsum(changes * (sales.period >= first_stage.first_period))
        cumulative -= series.take_first(cumulative, 1)[series.segment_ids, 0]
        values[Term(TermKind.TESTED_SLOPE_SHIFT)] = cumulative
        values[Term(TermKind.UNRANDOMIZED_SLOPE)] = cumulative - offsets
    if Term(TermKind.COMPETITOR) in terms:
        log_price = forward_fill_values(np.log(sales.competitor_price), series)
        values[Term(TermKind.COMPETITOR)] = log_price
    if Term(TermKind.CURVATURE) in terms:
        # Recommended prices move furthest where the slope is misjudged, which mimics curvature.
        is_manual = sales.period < (first_stage.first_period if first_stage else np.inf)
        center = series.select(is_manual).mean(regular_price[is_manual])[series.segment_ids]
        curvature = np.where(is_manual, np.log(regular_price / center) ** 2 / 2, 0)
        values[Term(TermKind.CURVATURE)] = curvature
    coming = {term: series.take_last(column, 1)[:, 0] for term, column in values.items()}

    log_discount = np.log(sales.price / regular_price)
    values[Term(TermKind.PROMO_SLOPE)] = log_discount
    is_consecutive = (np.diff(sales.period, prepend=0) == 1) & (series.compute_positions() > 0)
    values[Term(TermKind.DIP)] = np.roll(log_discount, 1) * is_consecutive
    coming[Term(TermKind.DIP)] = series.take_last(log_discount, 1)[:, 0]

    covariates = {covariate.name: covariate.values for covariate in sales.covariates}
    columns = np.zeros((len(regular_price), len(terms) + 1), dtype=np.float32)
    centers, coming_columns = np.zeros((2, series.size, len(terms)))
    for index, term in enumerate(terms):
        if (column := specification.calendar_columns.get(term)) is not None:
            columns[:, index], coming_columns[:, index] = column[sales.period], column[-1]
        elif (column := covariates[term.name] if term.name else values.get(term)) is not None:
            if term.kind in (TermKind.COVARIATE, TermKind.INDICATOR):
                recent = series.take_last(column, RECENT_COVARIATE_PERIODS)
                coming[term] = compute_upper_median(recent)
            if term.kind in (TermKind.COVARIATE, TermKind.COMPETITOR):
                centers[:, index] = series.mean(column)
            deviations = column - centers[:, index][series.segment_ids]
            columns[:, index] = fill_nan(deviations, 0.0) / term.scale
            coming_deviations = coming.get(term, 0.0) - centers[:, index]
            coming_columns[:, index] = fill_nan(coming_deviations, 0.0) / term.scale
    current = history.catalogue.current_price
    design = Design(
        regular_price=regular_price,
        test_offsets=offsets,
        mean_price=fill_nan(series.mean(regular_price), current),
        last_price=fill_nan(series.take_last(regular_price, 1)[:, 0], current),
        nest_index=build_nest_index(history),
        sign_hashes=hashes,
        centers=centers,
        coming_columns=coming_columns,
    )
    return design, columns


def build_nest_index(history: SalesHistory) -> IntArray:
    """Return each series' nest, from 0: its group in its store, or else the series alone."""
    codes = history.catalogue.group_code
    return np.unique(np.where(codes < 0, -1 - np.arange(len(codes)), codes), return_inverse=True)[1]


def compute_lerner_elasticities(history: SalesHistory, regular_price: FloatArray) -> FloatArray:
    """Return the elasticity at which each series' early margin is optimal, or NaN with no cost."""
    margins = 1 - history.sales.cost / regular_price
    margin = compute_upper_median(history.sales.series.take_first(margins, EARLY_PERIODS))
    return np.asarray(np.clip(-1 / np.maximum(margin, 1e-9), *LERNER_ELASTICITY_RANGE))


def _build_price_level_column(price_index: FloatArray, first_test_period: int) -> FloatArray:
    """Return how far recommendations moved the price index from its earlier trend, by period.

    If all prices fall and units rise by less than the slopes predict, the series are substitutes.
    """
    start = max(first_test_period - PRICE_LEVEL_LEAD_PERIODS, 0)
    rate = (price_index[start] - price_index[0]) / max(start, EARLY_PERIODS)
    steps = (np.diff(price_index, prepend=0) - rate) * (np.arange(len(price_index)) > start)
    return np.cumsum(np.append(steps, 0))


def _specify_covariates(
    history: SalesHistory, moments: FloatArray, row_count: float
) -> tuple[list[Term], list[str]]:
    """Return a term for each covariate that varies, and a note for each column that does not."""
    covariates, terms, notes = history.sales.covariates, [], []
    for heading in dict.fromkeys(covariate.column for covariate in covariates):
        indices = [index for index, other in enumerate(covariates) if other.column == heading]
        if len(indices) > 1:  # The most frequent category is the reference level.
            indices.pop(int(np.argmax(moments[indices, 0].round(6))))
        indices = [index for index in indices if moments[index, 2] > 1e-18 * moments[index, 1]]
        if not indices:
            notes.append(f'"{heading}" never changes within a series, so it has no effect.')
        for index in indices:
            total, square_sum, deviation_square_sum, outside_count = moments[index]
            if covariates[index].is_promotion:
                # A promotion of the usual depth has the value 1.
                kind, scale = TermKind.PROMOTION, square_sum / max(abs(total), 1e-12)
            elif outside_count == 0 and square_sum > 0.8 * total:
                kind, scale = TermKind.INDICATOR, 1.0
            else:
                kind, scale = TermKind.COVARIATE, np.sqrt(deviation_square_sum / row_count)
            terms.append(Term(kind, covariates[index].name, float(scale)))
    return terms, notes
