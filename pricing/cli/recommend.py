"""Write the coming period's prices from a sales file, each with its reason."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pricing.cli.sales_options import add_sales_arguments, build_read_and_fit_options


def configure_parser(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write the sheet: .csv, .xlsx or .parquet"
    )
    parser.add_argument("--report", type=Path, metavar="DIR", help="write review.html here")
    add = parser.add_argument_group("pricing").add_argument
    add("--rules", type=Path, metavar="FILE", help="business rules, in TOML")
    add("--objective", default="profit", metavar="profit|revenue", help="default: profit")
    add("--policy", metavar="NAME", help="look-ahead (the default), greedy, lints, oful or sieved")
    add("--seed", type=int, default=0, metavar="N", help="for test prices and the holdout group")
    add(
        "--plan",
        action="append",
        metavar="COLUMN=VALUE|FILE",
        help="a covariate in the coming period, or a table of them by product; repeatable",
    )
    add("--same-price", action="store_true", help="give a product one price in all its stores")
    add("--min-change", type=float, default=0.0, metavar="SHARE", help="make no smaller change")
    add("--max-changes", type=int, metavar="N", help="change at most this many prices")
    add("--holdout", type=float, default=0.0, metavar="SHARE", help="leave these blocks alone")
    add(
        "--test-budget",
        type=float,
        default=0.005,
        metavar="SHARE",
        help="the most that price tests may cost, as a share of profit (default: 0.005)",
    )
    add("--clear-by", metavar="DATE", help="plan markdowns that sell the stock by this date")
    add_sales_arguments(parser)


def run_command(options: Namespace) -> None:
    """Price every series, write the sheet and the review page, and print a summary."""
    from pricing.common.files import write_files
    from pricing.recommendation.options import RecommendationOptions
    from pricing.report.fit import format_fit_inputs
    from pricing.report.progress import show_progress
    from pricing.report.recommend import run_job
    from pricing.report.sheet import print_sheet
    from pricing.report.tables import print_lines

    with show_progress():
        job, files = run_job(
            options.history,
            *build_read_and_fit_options(options),
            RecommendationOptions._make(getattr(options, x) for x in RecommendationOptions._fields),
            options.out,
            options.report,
        )
    write_files(files)
    print_sheet(job.sheet, format_fit_inputs(job.description))
    print_lines(f"Wrote {path}." for path in files)
    if not options.out:
        print("Add --out prices.csv to write the sheet.")
