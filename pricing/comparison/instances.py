"""Loading of users' own problems: MPS and LP files, directories of them, and objects."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from solvers import Polytope, read_problem
from solvers.problem_files import get_problem_format
from solvers.problems import LinearProblem, Problem, QuadraticProblem
from solvers.validation import check_finite, check_sparse, is_sparse

MAX_INSTANCES = 10_000


def is_instance_path(source: object) -> bool:
    """Return whether `source` names a problem file or a directory, and so not a scenario."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    if path.is_dir():  # A directory that shares a shipped scenario's name may hold its report.
        from pricing.simulation.shipped import list_shipped_scenarios

        return str(source) not in list_shipped_scenarios() or bool(_list_problem_files(path))
    return get_problem_format(path) is not None


def load_instances(instances: Any) -> dict[str, Problem]:
    """Return each problem by a unique name. See `compare_solvers` for the accepted forms."""
    entries = list(_expand_entries(instances))
    if not 0 < len(entries) <= MAX_INSTANCES:
        raise ValueError(f"Give 1 to {MAX_INSTANCES:,} instances, not {len(entries):,}.")
    names = [name for name, _ in entries]
    problems = {}
    for name, entry in entries:
        is_file = isinstance(entry, Path)
        label = str(entry) if is_file and names.count(name) > 1 else name
        problems[label] = _create_problem(label, read_problem(entry) if is_file else entry)
    return problems


def _expand_entries(instances: Any) -> Iterator[tuple[str, Any]]:
    """Yield a name, and a file or a (polytope, objective) pair, for each instance."""
    if isinstance(instances, Mapping):
        for name, entry in instances.items():
            yield str(name), Path(entry) if isinstance(entry, str | os.PathLike) else entry
        return
    is_single = isinstance(instances, str | os.PathLike) or _is_pair(instances)
    for number, entry in enumerate(
        [instances] if is_single or not hasattr(instances, "__iter__") else instances, start=1
    ):
        if not isinstance(entry, str | os.PathLike):
            yield f"instance {number}", entry
            continue
        path = Path(entry)
        path.stat()  # A misspelled directory is reported as missing, not as a wrong format.
        files = _list_problem_files(path) if path.is_dir() else [path]
        if not files:
            raise ValueError(f"The directory {path} holds no .mps, .qps or .lp file.")
        yield from ((file.name, file) for file in files)


def _list_problem_files(directory: Path) -> list[Path]:
    files = (path for path in directory.iterdir() if path.is_file() and path.name[0] != ".")
    return sorted(filter(get_problem_format, files))


def _is_pair(entry: Any) -> bool:
    return isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[0], Polytope)


def _create_problem(name: str, entry: Any) -> Problem:
    if not _is_pair(entry):
        raise ValueError(f"{name} must be a path, (polytope, c) or (polytope, (Q, c)).")
    polytope, objective = entry
    size = polytope.dimension
    if not (
        isinstance(objective, tuple) and len(objective) == 2 and hasattr(objective[1], "__len__")
    ):
        return LinearProblem(polytope, check_finite(f"In {name}, c", objective, size))
    Q, c = objective
    Q = (check_sparse if is_sparse(Q) else check_finite)(f"In {name}, Q", Q, size, size)
    return QuadraticProblem(polytope, Q, check_finite(f"In {name}, c", c, size))
