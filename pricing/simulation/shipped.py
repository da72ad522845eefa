"""The scenario files distributed with the package."""

import tomllib
from pathlib import Path

from pricing.common.validation import format_suggestion


def list_shipped_scenarios() -> dict[str, Path]:
    """Return each scenario's path, by name."""
    package = Path(__file__).parents[1]
    # The directory is inside the package in a wheel, and beside it in a checkout.
    root = package if (package / "scenarios").is_dir() else package.parent
    return {path.stem: path for path in sorted(root.glob("scenarios/*.toml"))}


def get_shipped_path(name: str) -> Path:
    """Return the path of the scenario `name`, or raise a ValueError with a suggestion."""
    files = list_shipped_scenarios()
    if (key := name.removesuffix(".toml").casefold()) not in files:
        raise ValueError(f'There is no scenario called "{name}". {format_suggestion(key, files)}')
    return files[key]


def read_title(path: Path) -> str:
    """Return the `title` of a scenario file."""
    return str(tomllib.loads(path.read_text(encoding="utf-8"))["title"])
