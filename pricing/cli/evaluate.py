"""Measure what the prices earned against the holdout."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pricing.cli.options import add_output_options, add_worker_options
from pricing.cli.sales_options import add_reading_arguments, build_read_options

FILE_NAMES = ("evaluation.html", "lift.csv", "periods.csv")


def configure_parser(parser: ArgumentParser) -> None:
    add_output_options(parser)
    add = parser.add_argument_group("experiment", "Repeat what recommend was given.").add_argument
    add("--since", required=True, metavar="DATE", help="the first period priced with the holdout")
    add("--holdout", type=float, required=True, metavar="SHARE", help="the share held out")
    add("--seed", type=int, default=0, metavar="N", help="the seed that chose the holdout")
    add("--same-price", action="store_true", help="products had one price in all their stores")
    add(
        "--sheets",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="the price sheets since then, to measure the share of changes that were followed",
    )
    add_reading_arguments(parser)
    add_worker_options(parser)


def run_command(options: Namespace) -> None:
    from pricing.common.files import check_distinct_paths, check_output_directory, write_files
    from pricing.evaluation.evaluate import EvaluationOptions, build_lift_table, compute_evaluation
    from pricing.report import evaluation as report
    from pricing.report.tables import format_csv, format_json, print_lines, print_table
    from pricing.sales.summary import format_import_summary

    paths = [options.out / name for name in FILE_NAMES] if options.out else []
    check_distinct_paths(paths, [options.history, *(options.sheets or ())])
    if options.out:
        check_output_directory(options.out)
    settings = EvaluationOptions(*(getattr(options, key) for key in EvaluationOptions._fields))
    history, evaluation = compute_evaluation(options.history, build_read_options(options), settings)
    import_lines, period_unit = format_import_summary(history), history.calendar.unit
    if options.out:
        page = report.render_evaluation_page(evaluation, period_unit, import_lines)
        contents = page, format_csv(evaluation.lifts), format_csv(evaluation.periods)
        write_files(dict(zip(paths, contents, strict=True)))
    if options.json:
        print(format_json(build_lift_table(history, evaluation), "lifts"))
        return
    print_lines([*import_lines, *report.describe_experiment(evaluation, period_unit)])
    print_table(report.build_lift_rows(evaluation))
    print_lines([evaluation.summary["verdict"]])
    print_lines([f"Open {paths[0]} for the charts." if paths else "Add --out DIR for the charts."])
