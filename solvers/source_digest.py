"""Digests of a module's source and of everything that it imports, for cache keys."""

import hashlib
import re
import sys
from functools import cache
from pathlib import Path

_FROM_IMPORT = re.compile(r"^ *from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_PLAIN_IMPORT = re.compile(r"^ *import ([\w.]+)", re.MULTILINE)


@cache
def compute_source_digest(module_name: str) -> str:
    """Return the SHA-256 of a module's source and the source of its transitive imports.

    Only absolute imports from `solvers` and from the module's own top-level package are followed.
    The digest does not depend on file paths or modification times.

    Args:
        module_name: The dotted name of a module whose top-level package is imported.
    """
    packages = {"solvers", module_name.partition(".")[0]}
    digests: dict[str, str] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name not in digests and name.partition(".")[0] in packages:
            digests[name], imported_names = _scan_module(name)
            pending.extend(imported_names)
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


@cache
def _scan_module(name: str) -> tuple[str, list[str]]:
    """Return the digest of one module's file, and the names that it may import as modules."""
    path = _find_source_file(name)
    if path is None:
        return "", []
    source = path.read_text(encoding="utf-8")
    imported_names = _PLAIN_IMPORT.findall(source)
    for module, members in _FROM_IMPORT.findall(source):
        imported_names.append(module)
        imported_names += [f"{module}.{member}" for member in re.findall(r"\b[a-z]\w*", members)]
    return hashlib.sha256(source.encode()).hexdigest(), imported_names


def _find_source_file(name: str) -> Path | None:
    package_name, *parts = name.split(".")
    package = sys.modules.get(package_name)
    if not parts:
        file_name = getattr(package, "__file__", None)
        return Path(file_name) if file_name and Path(file_name).suffix == ".py" else None
    if not _is_package(".".join([package_name, *parts[:-1]])):
        return None
    for directory in getattr(package, "__path__", ()):
        stem = Path(directory, *parts)
        for path in (stem.with_suffix(".py"), stem / "__init__.py"):
            if path.is_file():
                return path
    return None


def _is_package(name: str) -> bool:
    """Return False for a module that is known to have no submodules, to avoid a file lookup."""
    return name not in sys.modules or hasattr(sys.modules[name], "__path__")
