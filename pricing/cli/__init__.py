"""The `pricing` command. Each subcommand is a module with `configure_parser` and `run_command`.

Those modules import the engine inside `run_command`, so that help appears at once.
"""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

from pricing.cli.messages import print_error, use_option_names
from pricing.cli.signals import handle_interrupts

COMMANDS = [
    "simulate",
    "scenarios",
    "sample",
    "fit",
    "recommend",
    "forecast",
    "evaluate",
    "compare-solvers",
    "compile",
]
_POSITIONAL_ARGUMENTS = {"history", "name", "parts", "run"}


class _VersionAction(argparse.Action):
    """Prints the version. Unlike argparse's action, it reads the slow metadata only when used."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("polytope-pricing", version("polytope-pricing"))
        parser.exit()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    _configure_process()
    parser = argparse.ArgumentParser(
        prog="pricing", description="Set prices that learn demand while they sell."
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the version and exit"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"pricing.cli.{name.replace('-', '_')}")
        # With abbreviations, --max-change 5 would pass for --max-changes 5.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.configure_parser(command)
        command.set_defaults(run=module.run_command)
    options = parser.parse_args(arguments)
    with use_option_names(vars(options).keys() - _POSITIONAL_ARGUMENTS):
        # A program that passes its own arguments keeps its own signal handlers.
        return _run_command(options, handle_signals=arguments is None)


def _run_command(options: argparse.Namespace, handle_signals: bool) -> int:
    try:
        with handle_interrupts() if handle_signals else nullcontext():
            options.run(options)
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 141
    except MemoryError:
        print_error("This machine ran out of memory. Try a smaller input, or fewer --jobs.")
    except OSError as error:
        print_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except (ValueError, RuntimeError) as error:
        print_error(str(error))
    else:
        return 0
    return 1


def _configure_process() -> None:
    # Imports create a million long-lived objects, and garbage collection of them takes 0.3 s.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a product name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
