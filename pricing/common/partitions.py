"""A partitioned collection with out-of-core map operations, in the style of MapReduce.

Values stay in a scratch directory, so only file names, arguments and small results pass between
processes. Every task writes only new files, so a retry after a lost worker is safe.
"""

import logging
import pickle
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from pricing.common.parallel import run_tasks

Value = TypeVar("Value")
Output = TypeVar("Output")
Summary = TypeVar("Summary")

_logger = logging.getLogger(__name__)


class Workspace(NamedTuple):
    """Where tasks run, and the scratch directory that every worker can read and write."""

    directory: Path
    jobs: int | None = None
    cluster: str | None = None

    def run_tasks(self, function: Callable[[Any], Output], tasks: Sequence[Any]) -> list[Output]:
        """Return `function(task)` for each task, computed on all cores or on the cluster."""
        function = partial(_run_in_workspace, self.directory, function)
        options: dict[str, Any] = {"jobs": self.jobs, "cluster": self.cluster}
        results = []
        for result in run_tasks(function, tasks, seconds=float("inf"), **options):
            results.append(result)
            _logger.info("Task %d of %d in this pass over the partitions", len(results), len(tasks))
        return results

    def store_value(self, value: Any) -> Path:
        """Pickle `value` to a new file in the scratch directory, and return its path."""
        path = self.directory / uuid.uuid4().hex
        with path.open("wb") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        return path


@contextmanager
def open_workspace(jobs: int | None, cluster: str | None) -> Iterator[Workspace]:
    """Yield a workspace in a private temporary directory, which is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="pricing-", ignore_cleanup_errors=True) as directory:
        yield Workspace(Path(directory), jobs, cluster)


@dataclass(frozen=True)
class Partitions(Generic[Value]):
    """Values in memory or, with a `workspace`, the paths that its `store_value` returned.

    The functions given to `map` and `transform` must be picklable, and must not mutate the value.
    Each takes a value, then that partition's item of each of `per_partition`. Bind shared
    arguments with `functools.partial`.
    """

    items: Sequence[Any]
    workspace: Workspace | None = None

    def __len__(self) -> int:
        return len(self.items)

    def map(self, function: Callable[..., Summary], *per_partition: Sequence[Any]) -> list[Summary]:
        """Return the result of `function` for each partition, in order."""
        tasks = list(zip(self.items, *per_partition, strict=True))
        if self.workspace is None:
            return [function(*task) for task in tasks]
        return self.workspace.run_tasks(partial(_load_and_call, function), tasks)

    def transform(
        self, function: Callable[..., tuple[Output, Summary]], *per_partition: Sequence[Any]
    ) -> tuple["Partitions[Output]", list[Summary]]:
        """Apply a function that returns (new value, summary), and return both collections."""
        step = partial(_call_and_store, self.workspace, function)
        items, summaries = zip(*self.map(step, *per_partition), strict=True)
        return Partitions(items, self.workspace), list(summaries)

    def delete_files(self) -> None:
        """Free the disk space of a collection that will not be read again."""
        for path in self.items if self.workspace else ():
            path.unlink(missing_ok=True)


def _run_in_workspace(directory: Path, function: Callable[[Any], Output], task: Any) -> Output:
    if not directory.is_dir():
        raise RuntimeError(
            f"A worker cannot see the scratch directory {directory}. "
            "Set TMPDIR to a directory that all workers share."
        )
    return function(task)


def _load_and_call(function: Callable[..., Output], task: tuple[Any, ...]) -> Output:
    path, *arguments = task
    with path.open("rb") as file:
        value = pickle.load(file)
    return function(value, *arguments)


def _call_and_store(
    workspace: Workspace | None, function: Callable[..., tuple[Any, Summary]], *arguments: Any
) -> tuple[Any, Summary]:
    value, summary = function(*arguments)
    return value if workspace is None else workspace.store_value(value), summary
