"""Let pricing policies compete on a simulated market."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pricing.cli.options import add_output_options, add_worker_options


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("scenario", help="a TOML file, or a name from `pricing scenarios`")
    parser.add_argument(
        "--policy",
        action="append",
        metavar="NAME",
        help="replace the scenario's policies; repeatable",
    )
    parser.add_argument("--rounds", type=int, metavar="N", help="decisions in each run")
    parser.add_argument("--runs", type=int, metavar="N", help="independent runs to average")
    parser.add_argument("--seed", type=int, metavar="N", help="of all random draws")
    add_worker_options(parser)
    add_output_options(parser)


def run_command(options: Namespace) -> None:
    from pricing.report.progress import show_progress

    with show_progress() as progress:
        from pricing.common.files import check_distinct_paths, check_output_directory
        from pricing.report import simulation as report
        from pricing.report.tables import print_lines, print_table
        from pricing.simulation.loading import load_scenario, resolve_scenario_path
        from pricing.simulation.runner import run_scenario

        changes = {key: getattr(options, key) for key in ("rounds", "runs", "seed")}
        scenario = load_scenario(options.scenario, policies=options.policy, **changes)
        if options.out:
            check_output_directory(options.out)
            inputs = [
                resolve_scenario_path(options.scenario),
                *map(Path, scenario.get_input_files()),
            ]
            check_distinct_paths((options.out / name for name in report.REPORT_FILES), inputs)
        results = run_scenario(scenario, options.jobs, options.cluster, progress)
    page = options.out and report.write_report(results, options.out)
    if options.json:
        print(report.format_json(results))
        return
    print_lines([scenario.title, report.format_heading(results)])
    print_table(report.build_summary_table(results))
    if page:
        print_lines([f"Open {page} for the charts. The CSV files are beside it."])
