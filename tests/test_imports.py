"""Start-up stays quick because slow libraries load only when they are used."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import pricing

FEATURE_LIBRARIES = {"cvxpy", "distributed", "joblib", "pandas", "plotly", "pulp", "pyscipopt"}
SLOW_LIBRARIES = FEATURE_LIBRARIES | {"numba", "scipy", "pydantic"}


def list_imported_modules(code):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    command = [sys.executable, "-c", f"{listing}\n{code}"]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True
    )
    return set(result.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("code", "expected", "unexpected"),
    [
        (
            "from pricing.cli import main; main(['--help'])",
            "pricing.cli",
            SLOW_LIBRARIES | {"numpy"},
        ),
        ("from pricing.cli import main; main(['scenarios'])", "tomllib", SLOW_LIBRARIES),
        ("import solvers", "solvers", FEATURE_LIBRARIES | {"pricing"}),
        ("from pricing import Bandit, Pricer, simulate", "numba", FEATURE_LIBRARIES),
    ],
)
def test_only_what_is_needed_is_imported(code, expected, unexpected):
    modules = list_imported_modules(code)
    assert expected in modules
    assert not modules & unexpected


@pytest.mark.parametrize("name", pricing.__all__)
def test_every_public_name_loads_and_is_documented(name):
    assert getattr(pricing, name).__doc__


def test_the_command_prints_its_version(cli, capsys):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    with pytest.raises(SystemExit, match="0"):
        cli("--version")
    assert capsys.readouterr().out.split() == [project["name"], project["version"]]
