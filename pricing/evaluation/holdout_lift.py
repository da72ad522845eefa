"""The reduce step of `evaluate`: a difference in differences with errors clustered by block."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pricing.evaluation.holdout_totals import (
    BASELINE_WEEKS,
    METRICS,
    HoldoutTotals,
    count_baseline_periods,
    format_baseline_column,
)
from pricing.numerics.lift import Lift, estimate_lift
from pricing.recommendation.holdout import check_block_counts
from pricing.sales.findings import format_count
from pricing.sales.periods import Calendar

# The holdout was not applied if its share of moved prices significantly exceeds this share, and
# exceeds the ratio times the other arm's share.
MAX_MOVED_SHARE, MAX_MOVED_RATIO = 0.1, 1 / 3
MIN_NOTED_MOVED_SHARE = 0.02
# An interval that includes zero and is no wider than this shows that there is little lift.
MAX_CONCLUSIVE_WIDTH = 0.02


class Experiment(NamedTuple):
    """The design: the calendar, the index of the first priced period, and the holdout's draw."""

    calendar: Calendar
    first_period: int
    holdout: float
    seed: int


class Evaluation(NamedTuple):
    """The result of `evaluate`.

    Attributes:
        lifts: The columns metric, lift, lift_low and lift_high.
        periods: The columns period, is_priced, metric, repriced, holdout and lift. The two arms
            are ratios to their baselines.
        summary: JSON-serializable facts about the experiment, including "verdict" and "notes".
    """

    lifts: pd.DataFrame
    periods: pd.DataFrame
    summary: dict[str, Any]


def reduce_holdout_totals(parts: Iterable[HoldoutTotals], experiment: Experiment) -> Evaluation:
    """Combine the totals of all partitions into lifts with 95% intervals.

    Raises:
        ValueError: An arm has too few blocks, or the holdout's prices were not held.
    """
    blocks, periods, sheets = (
        pd.concat(frames).groupby(level=frames[0].index.names).sum()
        for frames in zip(*parts, strict=True)
    )
    arms = blocks.groupby("is_holdout").sum().reindex([False, True], fill_value=0)
    blocks = blocks[(blocks["price_count"] > 0) | (blocks["units"] > 0)].reset_index()
    is_holdout = blocks["is_holdout"].to_numpy(dtype=bool)
    check_block_counts(is_holdout, experiment.holdout, has_groups=(blocks["group"] != "").any())
    repriced_share, moved_share = arms["moved_count"] / arms["price_count"].clip(lower=1)
    _check_holdout_applied(moved_share, repriced_share, arms["series_count"].iloc[1], experiment)

    lifts_by_window = {weeks: _estimate_lifts(blocks, weeks) for weeks in BASELINE_WEEKS}
    has_profit = not any(np.isnan(lifts["profit"].estimate) for lifts in lifts_by_window.values())
    main_metric = "profit" if has_profit else "revenue"
    weeks = min(BASELINE_WEEKS[::-1], key=lambda w: _get_width(lifts_by_window[w][main_metric]))
    lifts, calendar = lifts_by_window[weeks], experiment.calendar
    repriced_total = float(arms[main_metric].iloc[0])
    summary = {
        "since": calendar.format_period(experiment.first_period),
        "priced_periods": len(calendar.starts) - experiment.first_period,
        "baseline_periods": min(count_baseline_periods(calendar, weeks), experiment.first_period),
        "repriced_blocks": int((~is_holdout).sum()),
        "holdout_blocks": int(is_holdout.sum()),
        "repriced_series": int(arms["series_count"].iloc[0]),
        "holdout_series": int(arms["series_count"].iloc[1]),
        "repriced_share": float(repriced_share),
        "held_share": float(1 - moved_share),
        "followed_share": _compute_followed_share(sheets),
        "main_metric": main_metric,
        "verdict": _format_verdict(main_metric, lifts[main_metric], repriced_total),
        "notes": list(_list_notes(arms, lifts, moved_share, repriced_share)),
    }
    table = pd.DataFrame(
        [(metric, *lift) for metric, lift in lifts.items()],
        columns=["metric", "lift", "lift_low", "lift_high"],
    )
    return Evaluation(table, _build_period_table(periods, weeks, experiment), summary)


def _check_holdout_applied(
    moved_share: float, repriced_share: float, holdout_series_count: float, experiment: Experiment
) -> None:
    standard_error = np.sqrt(MAX_MOVED_SHARE * (1 - MAX_MOVED_SHARE) / holdout_series_count)
    if moved_share > max(MAX_MOVED_SHARE + 2 * standard_error, MAX_MOVED_RATIO * repriced_share):
        since = experiment.calendar.format_period(experiment.first_period)
        raise ValueError(
            f"The holdout was not applied: since {since}, {moved_share:.0%} of its regular prices "
            f"differ from those before, against {repriced_share:.0%} of the others. Check that "
            f"`holdout={experiment.holdout:g}`, `seed={experiment.seed}`, `same_price` and the "
            "group, zone and family columns are those that recommend was given, and that `since` "
            "is the first period with this holdout."
        )


def _estimate_lifts(blocks: pd.DataFrame, weeks: int) -> dict[str, Lift]:
    return {
        metric: estimate_lift(
            blocks[metric].to_numpy(),
            blocks[format_baseline_column(metric, weeks)].to_numpy(),
            blocks["is_holdout"].to_numpy(dtype=bool),
            on_treated=True,
        )
        for metric in METRICS
    }


def _get_width(lift: Lift) -> float:
    return np.inf if np.isnan(lift.estimate) else (lift.high - lift.low) / (1 + lift.estimate)


def _compute_followed_share(sheets: pd.DataFrame) -> float | None:
    """Return the share of changes followed, taking each sheet in its best-matching period."""
    sheets = sheets[sheets["recommended_count"] > 0]
    if sheets.empty:
        return None
    totals = sheets.loc[sheets["followed_count"].groupby("sheet").idxmax()].sum()
    return float(totals["followed_count"] / totals["recommended_count"])


def _format_verdict(metric: str, lift: Lift, repriced_total: float) -> str:
    if np.isnan(lift.estimate):
        return "No lift can be measured, because an arm has no sales before or after the start."
    interval = f"95% interval {lift.low:+.1%} to {lift.high:+.1%}"
    if lift.low > 0 or lift.high < 0:
        amount = abs(repriced_total * lift.estimate / (1 + lift.estimate))
        return (
            f"The new prices {'raised' if lift.low > 0 else 'lowered'} {metric} by "
            f"{abs(lift.estimate):.1%} ({interval}), or about {amount:,.0f} in all."
        )
    if lift.high - lift.low <= MAX_CONCLUSIVE_WIDTH:
        return f"The new prices made no measurable difference to {metric} ({interval})."
    return (
        f"The holdout is too small to tell whether {metric} rose or fell: the estimate is "
        f"{lift.estimate:+.1%} ({interval}). More blocks, or a holdout nearer half, would narrow "
        "the interval."
    )


def _list_notes(
    arms: pd.DataFrame, lifts: dict[str, Lift], moved_share: float, repriced_share: float
) -> Iterator[str]:
    totals = arms.sum()
    if not repriced_share:
        yield "No regular price outside the holdout changed, so any lift is chance."
    if moved_share > MIN_NOTED_MOVED_SHARE:
        yield (
            f"{moved_share:.0%} of the holdout's regular prices were not held, so the comparison "
            "is with the prices that it charged."
        )
    if new_count := int(totals["new_series_count"]):
        yield f"Left out: {format_count(new_count, 'series')} with no period before `since`."
    costless_count = int(totals["costless_series_count"])
    if costless_count == totals["series_count"]:
        yield "Profit needs costs. Name their column with `cost`, or assume `margin=0.3`."
    elif costless_count:
        yield f"Profit leaves out {format_count(costless_count, 'series')} with no cost."
    if costless_count < totals["series_count"] and np.isnan(lifts["profit"].estimate):
        yield "Profit has no relative lift, because it is not positive in both arms."


def _build_period_table(periods: pd.DataFrame, weeks: int, experiment: Experiment) -> pd.DataFrame:
    calendar, tables = experiment.calendar, []
    for metric in METRICS:
        baseline = periods[format_baseline_column(metric, weeks)]
        index = (periods[metric] / baseline.where(baseline > 0)).unstack("is_holdout")
        columns = {
            "period": list(map(calendar.format_period, index.index)),
            "is_priced": index.index >= experiment.first_period,
            "metric": metric,
            "repriced": index[False],
            "holdout": index[True],
            "lift": index[False] / index[True].where(index[True] > 0) - 1,
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)
