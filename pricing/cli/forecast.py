"""Forecast units, revenue and profit at any prices or planned promotion."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pricing.cli.sales_options import add_sales_arguments, build_read_and_fit_options


def configure_parser(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="write a row for each series: .csv, .xlsx or .parquet",
    )
    add("--json", action="store_true", help="print JSON and nothing else")
    add = parser.add_argument_group("forecasting").add_argument
    add("--prices", type=Path, metavar="FILE", help="regular prices, such as an edited sheet")
    add(
        "--plan",
        action="append",
        metavar="COLUMN=VALUE|FILE",
        help="a covariate, cost or promo_price in the coming period, or a table; repeatable",
    )
    add("--rules", type=Path, metavar="FILE", help="business rules to check the prices against")
    add("--same-price", action="store_true", help="check that all stores charge one price")
    add("--seed", type=int, default=0, metavar="N", help="the seed that recommend was given")
    add_sales_arguments(parser)


def run_command(options: Namespace) -> None:
    from pricing.common.files import check_distinct_paths, check_output_directory, write_files
    from pricing.evaluation.forecast import ForecastOptions, compute_forecast
    from pricing.report.forecast import print_forecast
    from pricing.report.sheet import check_sheet_path, format_sheet
    from pricing.report.tables import format_json, print_lines
    from pricing.sales.summary import format_import_summary

    inputs = [options.history, options.prices, options.rules, *(options.plan or ())]
    check_distinct_paths([options.out], inputs)
    if options.out:
        check_sheet_path(options.out)
        check_output_directory(options.out.parent)
    read_options, fit_options = build_read_and_fit_options(options)
    forecast_options = ForecastOptions(*(getattr(options, key) for key in ForecastOptions._fields))
    history, table = compute_forecast(options.history, read_options, fit_options, forecast_options)
    if options.out:
        write_files({options.out: format_sheet(table, options.out)})
    if options.json:
        print(format_json(table, "series"))
        return
    print_lines(format_import_summary(history))
    print_forecast(table, history)
    print_lines([f"Wrote {options.out}." if options.out else "Add --out FILE to write every row."])
