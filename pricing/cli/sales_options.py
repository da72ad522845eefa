"""Options of the commands that read and fit a sales file."""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from pricing.cli.options import add_worker_options

if TYPE_CHECKING:
    from pricing.estimation.fitting import FitOptions
    from pricing.sales.options import ReadOptions

COLUMN_HELP = {
    "price": "the price of one unit",
    "units": "the units sold",
    "revenue": "the value of the units sold, if there is no price",
    "product": "the product's name or code; A,B joins several columns",
    "store": "the store",
    "date": "a date, a time or a period number; or its parts, as YEAR,WEEK",
    "cost": "the cost of one unit, without tax",
    "stock": "the stock: a period that sells it all is sold out",
    "sold-out": "a flag for sold-out periods",
    "promo": "a flag for promotions; A,B for several kinds",
    "current-price": "today's regular price",
    "group": "groups of products whose prices affect each other's sales",
    "zone": "price zones: the stores of a zone charge one price for a product",
    "family": "product lines whose members share one price",
    "brand": "the brand, within which larger packs cost less per unit",
    "size": "the pack size, as a number",
    "competitor": "a competitor's price for the same product",
}


def add_reading_arguments(parser: ArgumentParser) -> None:
    """Add the sales file, and the options that control how it is read."""
    parser.add_argument(
        "history",
        type=Path,
        nargs="+",
        help="sales files or directories: CSV, TSV, Excel or Parquet, also in gzip or zip",
    )
    columns = parser.add_argument_group("columns", 'Usual names are recognised; "" means none.')
    for role, help_text in COLUMN_HELP.items():
        columns.add_argument(f"--{role}", metavar="COLUMN", help=help_text)
    columns.add_argument("--covariates", metavar="A,B", help="other columns that affect sales")

    add = parser.add_argument_group("reading").add_argument
    add("--where", action="append", metavar="COLUMN=VALUE", help="use only these rows; repeatable")
    add(
        "--period", metavar="day|week|month", help="the period; lines are summed by week by default"
    )
    add("--decimal", metavar="point|comma", help="the decimal mark, if the file leaves it unclear")
    add("--date-order", metavar="dmy|mdy|ymd", help="the order in dates, likewise")
    add("--encoding", metavar="NAME", help="if it is not UTF-8, UTF-16 or Windows-1252")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--skip-checks", metavar="A,B", help="validation checks to turn off, as messages name them")
    add("--margin", type=float, metavar="SHARE", help="assume this margin where no cost is given")
    add("--tax", type=float, default=0.0, metavar="RATE", help="the tax included in prices, as 0.2")


def add_sales_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `add_reading_arguments`, and the options of the fit."""
    add_reading_arguments(parser)
    add = parser.add_argument_group("fitting").add_argument
    add(
        "--demand",
        metavar="CURVE",
        help="linear, constant-elasticity or exponential (default: chosen from the data)",
    )
    add(
        "--season",
        action=BooleanOptionalAction,
        help="fit a yearly pattern (default: with 18 months of dates) and days of the week",
    )
    add("--trend", action="store_true", help="let each series grow or decline steeply")
    add_worker_options(parser)


def build_read_options(options: Namespace) -> ReadOptions:
    """Return the validated options that `add_reading_arguments` defines."""
    from pricing.sales.options import ReadOptions

    return ReadOptions.from_keywords({name: getattr(options, name) for name in ReadOptions._fields})


def build_read_and_fit_options(options: Namespace) -> tuple[ReadOptions, FitOptions]:
    """Return the validated options that `add_sales_arguments` defines."""
    from pricing.estimation.options import FitOptions, Workers

    workers = Workers(options.jobs, options.cluster)
    return build_read_options(options), FitOptions(
        options.demand, options.season, options.trend, workers
    )
