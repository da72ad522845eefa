"""List the shipped scenarios, or print one to copy."""

from argparse import ArgumentParser, Namespace


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="the scenario to print")


def run_command(options: Namespace) -> None:
    from pricing.simulation.shipped import get_shipped_path, list_shipped_scenarios, read_title

    if options.name:
        print(get_shipped_path(options.name).read_text(encoding="utf-8"), end="")
        return
    files = list_shipped_scenarios()
    width = max(map(len, files))
    for name, path in files.items():
        print(f"{name:{width}}  {read_title(path)}")
