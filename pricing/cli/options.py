"""Options that several commands share."""

from argparse import ArgumentParser
from pathlib import Path


def add_output_options(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="write CSV and an HTML page here")
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def add_worker_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="processes to use (default: all cores, if that pays)"
    )
    parser.add_argument("--cluster", metavar="ADDRESS", help="send the work to this Dask scheduler")
