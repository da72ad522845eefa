"""`evaluate`: what the prices earned against the holdout."""

from collections.abc import Sequence
from functools import partial
from inspect import getfullargspec
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pricing.common.validation import check_integer
from pricing.evaluation.holdout_lift import Evaluation, Experiment, reduce_holdout_totals
from pricing.evaluation.holdout_totals import compute_holdout_totals
from pricing.evaluation.price_list import read_price_list
from pricing.recommendation.holdout import assign_blocks
from pricing.rules.base import check_fraction
from pricing.sales.history import SalesHistory
from pricing.sales.options import ReadOptions
from pricing.sales.partitioned import open_history
from pricing.sales.periods import Calendar
from pricing.sales.summary import build_import_attrs
from pricing.tables.dates import parse_times
from pricing.tables.sources import Source, open_table


class EvaluationOptions(NamedTuple):
    """The options of `evaluate` other than those for reading. Its docstring describes them."""

    since: Any
    holdout: float
    seed: int = 0
    same_price: bool = False
    margin: float | None = None
    tax: float = 0.0
    sheets: Source | Sequence[Source] | None = None
    jobs: int | None = None
    cluster: str | None = None


def evaluate(
    history: Source,
    *,
    since: Any,
    holdout: float,
    seed: int = 0,
    same_price: bool = False,
    margin: float | None = None,
    tax: float = 0.0,
    sheets: Source | Sequence[Source] | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """Measure the lift of the series outside the holdout over their held prices.

    Args:
        history: A sales file or DataFrame that covers periods before and after `since`.
        since: The date, or period number, of the first period that was priced with the holdout.
        holdout, seed, same_price: The values that `recommend` was given.
        margin: The margin at its held price of a series with no cost. With neither costs nor
            a margin, the lift in profit is NaN.
        tax: The rate of tax that prices include.
        sheets: Price sheets issued since then, to measure the share of their changes followed.
        jobs, cluster, reading: As for `fit`.

    Returns:
        A row for each `metric` (profit, revenue and units) with `lift`, `lift_low` and
        `lift_high`: shares, with a 95% interval. `attrs` holds the verdict, the sizes of the arms,
        and the shares of prices that were repriced, held and followed.

    Raises:
        ValueError: `since` is outside the history, the holdout has too few blocks, or its prices
            were not held.
    """
    read_options = ReadOptions.from_keywords(reading, getfullargspec(evaluate).kwonlyargs)
    options = EvaluationOptions(
        since, holdout, seed, same_price, margin, tax, sheets, jobs, cluster
    )
    return build_lift_table(*compute_evaluation(history, read_options, options))


def compute_evaluation(
    source: Source, read_options: ReadOptions, options: EvaluationOptions
) -> tuple[SalesHistory, Evaluation]:
    """Return the overview of the history, and its evaluation. Errors are those of `evaluate`."""
    share = check_fraction("holdout", options.holdout, 0, 1)
    if not share:
        raise ValueError("`holdout` must be the share that recommend held out, such as 0.2.")
    seed, tax = check_integer("seed", options.seed), check_fraction("tax", options.tax, 0, 1)
    margin = None if options.margin is None else check_fraction("margin", options.margin, 0, 1)
    sources = options.sheets if isinstance(options.sheets, list | tuple) else [options.sheets]
    with open_history(source, read_options, options.jobs, options.cluster) as history:
        overview, calendar = history.overview, history.overview.calendar
        first_period = find_first_period(calendar, options.since, read_options.date_order)
        blocks = assign_blocks(overview.catalogue, share, seed, options.same_price)
        sheets = [
            read_price_list(sheet, overview, read_options) for sheet in sources if sheet is not None
        ]
        totals = history.partitions.map(
            partial(compute_holdout_totals, first_period=first_period, margin=margin, tax=tax),
            list(map(blocks.select, history.series_indices)),
            [[sheet.select(indices) for sheet in sheets] for indices in history.series_indices],
        )
    return overview, reduce_holdout_totals(totals, Experiment(calendar, first_period, share, seed))


def build_lift_table(history: SalesHistory, evaluation: Evaluation) -> pd.DataFrame:
    """Return the lifts, with the summaries of the import and of the experiment in `attrs`."""
    table, attrs = evaluation.lifts.copy(), build_import_attrs(history)
    table.attrs = (
        attrs | evaluation.summary | {"notes": attrs["notes"] + evaluation.summary["notes"]}
    )
    return table


def find_first_period(calendar: Calendar, since: Any, date_order: str | None) -> int:
    """Return the index of the first period that is dated `since` or later.

    Raises:
        ValueError: `since` is not a date, or leaves no period before it or none from it on.
    """
    first, last = calendar.format_period(0), calendar.format_period(-1)
    column = open_table(pd.DataFrame({"since": [str(since)]}), bool).get_column(0)
    try:
        times = parse_times(column, date_order)
    except ValueError:
        times = None
    if times is None or times.dated != calendar.dated:
        kind = "an unambiguous date" if calendar.dated else "a period number"
        raise ValueError(f'`since` must be {kind}, such as {last}, and not "{since}".')
    index = int(np.searchsorted(calendar.starts, times.day[0]))
    if not 0 < index < len(calendar.starts):
        missing = "before it to compare with" if index == 0 else "from then on to measure"
        raise ValueError(
            f"`since={since}` is outside the history, which runs from {first} to {last}: "
            f"there is no period {missing}."
        )
    return index
