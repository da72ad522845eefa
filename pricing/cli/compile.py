"""Compile everything now, for example while building a container image."""

from argparse import ArgumentParser, Namespace


def configure_parser(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help="pricer, catalogue, assortment, stock, bandits, solvers, weekly-job or scenarios "
        "(default: all)",
    )


def run_command(options: Namespace) -> None:
    """Fill the compile cache, and print its directory."""
    from pricing.precompilation import compile_kernels
    from pricing.report.progress import show_progress

    with show_progress():
        directory = compile_kernels(options.parts)
    print(f"The compiled code is in {directory}.")
