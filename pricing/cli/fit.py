"""Estimate each product's price elasticity from a sales file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pricing.cli.options import add_output_options
from pricing.cli.sales_options import add_sales_arguments, build_read_and_fit_options


def configure_parser(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    add_output_options(parser)
    parser.add_argument(
        "--scenario", type=Path, metavar="FILE", help="write the fit for `pricing simulate` to run"
    )
    parser.add_argument(
        "--kind", metavar="product|retail", help="the kind of that scenario (default: product)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the seed with which recommend ran tests"
    )
    add_sales_arguments(parser)


def run_command(options: Namespace) -> None:
    """Fit the history, write any files, and print the result."""
    from pricing.common.files import check_distinct_paths, check_output_directory, write_files
    from pricing.estimation.scenario_export import fit_with_scenario
    from pricing.report import fit as report
    from pricing.report.progress import show_progress
    from pricing.report.tables import format_csv, print_lines

    table_file, page_file = (options.out and options.out / name for name in ("fit.csv", "fit.html"))
    check_distinct_paths([table_file, page_file], [options.history])
    if options.out:
        check_output_directory(options.out)
    read_options, fit_options = build_read_and_fit_options(options)
    with show_progress():
        fit, sample_fit, table, files = fit_with_scenario(
            options.history,
            read_options,
            fit_options._replace(seed=options.seed),
            options.scenario,
            options.margin,
            options.tax,
            options.kind,
        )
    if options.out:
        from pricing.report.fit_page import render_fit_page

        files |= {table_file: format_csv(table), page_file: render_fit_page(sample_fit, fit, table)}
    write_files(files)
    if options.json:
        print(report.format_fit_json(table))
    else:
        report.print_fit(fit, table)
        print_lines(f"Wrote {path}." for path in files)
