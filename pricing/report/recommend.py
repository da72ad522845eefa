"""The `recommend` job, for Python and the command line: the sheet and its review page."""

from pathlib import Path
from typing import Any

import pandas as pd

from pricing.common.files import PathLike, check_distinct_paths, check_output_directory, write_files
from pricing.common.validation import ensure_list
from pricing.estimation.options import FitOptions
from pricing.recommendation.experiment import DEFAULT_TEST_BUDGET
from pricing.recommendation.options import KEYWORDS, RecommendationOptions, parse_keywords
from pricing.recommendation.pipeline import PricedCatalogue, compute_recommendations
from pricing.recommendation.review import build_review, build_totals_review, merge_reviews
from pricing.report.sheet import check_sheet_path, format_sheet
from pricing.rules import Rules
from pricing.sales.options import ReadOptions
from pricing.tables.sources import Source


def recommend(
    history: Source,
    *,
    rules: Rules = None,
    margin: float | None = None,
    tax: float = 0.0,
    objective: str = "profit",
    policy: Any = None,
    seed: int = 0,
    plan: Any = None,
    same_price: bool = False,
    min_change: float = 0.0,
    max_changes: int | None = None,
    holdout: float = 0.0,
    test_budget: float = DEFAULT_TEST_BUDGET,
    clear_by: Any = None,
    report: PathLike | None = None,
    demand: str | None = None,
    season: bool | None = None,
    trend: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """Return the price sheet for the coming period: a row for each series, largest gain first.

    Args:
        history, demand, season, trend, jobs, cluster, reading: As for `fit`. The columns `zone`,
            `family`, `brand`, `size` and `competitor` also define rules.
        rules: Rule objects, a rules file, or a dict with its structure.
        margin: The share of its early price that a series with no cost is assumed to earn.
        tax: The rate of tax that prices include.
        objective: "profit" or "revenue".
        policy: A pricer's policy, by name or as an object.
        seed: With a series' name and last period, it fixes that series' random draws.
        plan: Covariates and costs in the coming period: a mapping, or a table by product.
        same_price: Whether a product takes one price in all its stores.
        min_change: The smallest change worth making, as a share of the price.
        max_changes: The most prices to change, tests included.
        holdout: The share of blocks to leave as they are, the same ones every period.
        test_budget: The most that price tests may be expected to cost, as a share of profit.
        clear_by: The date, or period number, by which the stock on hand should be sold.
        report: A directory in which to write the review page, review.html.

    Returns:
        The columns of docs/weekly-job.md. `attrs` has what was read, `notes`, each binding rule's
        cost in `rule_costs`, and each target's value in `targets`.

    Raises:
        ValueError: The history, an option or a rule is invalid.
        RuleClash: A hard target is out of reach. The message gives the nearest value.
    """
    keywords = {name: value for name, value in locals().items() if name in KEYWORDS}
    job, files = run_job(history, *parse_keywords(keywords | reading), None, report)
    write_files(files)
    return job.sheet


def run_job(
    history: Source,
    read_options: ReadOptions,
    fit_options: FitOptions,
    options: RecommendationOptions,
    sheet_path: Path | None,
    report_directory: PathLike | None,
) -> tuple[PricedCatalogue, dict[Path, str | bytes]]:
    """Price the history, and return the contents of the sheet's file and the page by path.

    Raises:
        ValueError: As for `recommend`, or an output would replace an input.
    """
    page_path = None if report_directory is None else Path(report_directory, "review.html")
    plans = ensure_list(options.plan)
    check_distinct_paths([sheet_path, page_path], [history, options.rules, *plans])
    if sheet_path:
        check_sheet_path(sheet_path)
    for path in filter(None, [sheet_path, page_path]):
        check_output_directory(path.parent)
    is_workbook = sheet_path is not None and sheet_path.suffix.lower() == ".xlsx"
    summarize = build_review if page_path else build_totals_review if is_workbook else None
    job = compute_recommendations(history, read_options, fit_options, options, summarize)
    review = merge_reviews(job.summaries) if summarize else None
    files: dict[Path, str | bytes] = {}
    if sheet_path:
        files[sheet_path] = format_sheet(job.sheet, sheet_path, review.totals if review else None)
    if page_path and review:
        from pricing.report.review_page import render_review_page

        files[page_path] = render_review_page(job.sheet, review, job.description)
    return job, files
