"""Compare the time, value and accuracy of the solvers' back ends and methods."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from pricing.cli.options import add_output_options


def configure_parser(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="MPS or LP files, directories of them, or one scenario (default: generate problems)",
    )
    add(
        "--backend",
        action="append",
        metavar="NAME",
        help="to compare with highs: scipy, pulp, cvxpy (by default all three), scip, or your own "
        "as FILE.py:CLASS or MODULE:CLASS; repeatable",
    )
    add(
        "--family",
        action="append",
        metavar="NAME",
        help="of generated problems: random (the default), simplex, cross-polytope, assignment, "
        "flow or box-qp; repeatable",
    )
    add("--sizes", metavar="N,N", help="variables in generated problems (default: 2,4,8)")
    add("--policy", action="append", metavar="NAME", help="replace the scenario's; repeatable")
    add("--rounds", type=int, metavar="N", help="of the scenario to draw from (default: 50)")
    add("--problems", type=int, default=3, metavar="N", help="of each class and size (default: 3)")
    add("--seed", type=int, metavar="N", help="of all random draws")
    add("--time-limit", type=float, metavar="S", help="per problem (default: 60 on files, else 2)")
    add("--no-exact", action="store_true", help="leave SCIP out")
    add_output_options(parser)


def run_command(options: Namespace) -> None:
    from pricing.report.progress import show_progress

    with show_progress() as progress:
        from pricing.common.files import check_output_directory
        from pricing.comparison.runner import compare_solvers
        from pricing.report import comparison as report
        from pricing.report.tables import print_lines, print_table

        if options.out:
            check_output_directory(options.out)
        comparison = compare_solvers(
            options.sources[0] if len(options.sources) == 1 else None,
            instances=options.sources if len(options.sources) > 1 else None,
            families=options.family,
            backends=options.backend and [_load_backend(name) for name in options.backend],
            sizes=None if options.sizes is None else _parse_sizes(options.sizes),
            policies=options.policy,
            rounds=options.rounds,
            problems=options.problems,
            seed=options.seed,
            exact=not options.no_exact,
            time_limit=options.time_limit,
            progress=progress,
        )
    page = options.out and report.write_comparison(comparison, options.out)
    if options.json:
        print(report.format_json(comparison))
        return
    print_lines([f"Solvers on {comparison.source}", report.format_legend(comparison)])
    for problem, (table, notes) in report.build_tables(comparison).items():
        print_lines(["", problem])
        print_table(table)
        print_lines(notes)
    if page:
        print_lines([f"Open {page} for the charts. The CSV files are beside it."])


def _parse_sizes(text: str) -> list[int]:
    try:
        return [int(size) for size in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f'--sizes takes whole numbers, like 5,20, not "{text}".') from None


def _load_backend(name: str) -> Any:
    """Return a built-in's name unchanged, or load FILE.py:CLASS or MODULE:CLASS."""
    from pkgutil import resolve_name
    from runpy import run_path

    location, _, class_name = name.rpartition(":")
    if not location:
        return name
    try:
        return (
            run_path(location)[class_name] if Path(location).suffix == ".py" else resolve_name(name)
        )
    except Exception as error:  # Loading runs the user's code, which may raise anything.
        raise ValueError(f"Cannot load the back end {name} ({error!r}).") from None
