"""`python -m benchmarks [SUITE]...` prints a Markdown table for each suite.

A suite is a module of `benchmarks.suites` whose `measure_rows()` yields its measurements, and whose
docstring gives the method.
"""

import os
import pkgutil
import re
from argparse import ArgumentParser
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from benchmarks import suites

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
VERDICTS = {True: "met", False: "**not met**", None: ""}


def main() -> None:
    # Libraries read these when first imported, and child processes inherit them.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = "1"
    available = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = ArgumentParser("python -m benchmarks")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(available)}; by default all")
    parser.add_argument(
        "--write", action="store_true", help=f"put the rows that have a target in {PAGE.name}"
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(available):
        parser.error(f"there is no suite {unknown.pop()}")
    for name in options.suites or available:
        lines = []
        for line in _format_section(name):
            print(line, flush=True)
            lines.append(line)
        if options.write:
            write_section("\n".join(lines))


def _format_section(name: str) -> Iterator[str]:
    suite = import_module(f"benchmarks.suites.{name}")
    yield f"## {name}"
    yield f"\n{suite.__doc__.strip()}\n"
    yield "| Work | Ours | Baseline | Result | Target | |\n|---|---|---|---|---|---|"
    for row in suite.measure_rows():
        yield f"| {' | '.join([*row[:-1], VERDICTS[row.met]])} |"
    yield ""


def write_section(section: str) -> None:
    """Replace a suite's section of the page, keeping only the rows that have a verdict."""
    lines = [line for line in section.splitlines() if not line.endswith("|  |")]
    parts = re.split(r"^(?=## )", PAGE.read_text(encoding="utf-8"), flags=re.MULTILINE)
    sections = {part.partition("\n")[0]: part for part in parts}
    if any(line.endswith(("met |", "met** |")) for line in lines):
        sections[lines[0]] = "\n".join(lines)
    PAGE.write_text("\n".join(part.rstrip() + "\n" for part in sections.values()), encoding="utf-8")


if __name__ == "__main__":
    main()
