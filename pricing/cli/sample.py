"""Write a generated sales history, to try fit and recommend on."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def configure_parser(parser: ArgumentParser) -> None:
    """Add the arguments of `pricing sample`."""
    add = parser.add_argument
    add("file", type=Path, nargs="?", default=Path("sample-sales.csv"), help="a new CSV file")
    add("--products", type=int, default=12, metavar="N", help="default: 12")
    add("--stores", type=int, metavar="N", help="write one category of a chain with N stores")
    add("--weeks", type=int, default=104, metavar="N", help="default: 104")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")


def run_command(options: Namespace) -> None:
    """Write the sample, unless a different file of that name exists."""
    from pricing.common.files import write_files
    from pricing.report.tables import format_csv, print_lines
    from pricing.sales.synthetic import generate_history
    from pricing.sales.synthetic_chain import generate_chain_history

    if options.file.suffix.lower() != ".csv":
        raise ValueError(f"The sample is CSV, so {options.file} needs a name that ends in .csv.")
    if options.stores is None:
        history = generate_history(options.products, options.weeks, options.seed)
    else:
        history = generate_chain_history(options.stores, options.weeks, options.seed)
    content = format_csv(history)
    # An existing file may hold real sales.
    if options.file.exists() and options.file.read_bytes() != content:
        raise ValueError(f"{options.file} already exists. Choose another name, or delete it.")
    write_files({options.file: content})
    print_lines([f"Wrote {options.file}: {len(history):,} rows of generated sales, not real ones."])
