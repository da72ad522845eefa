"""An ordered parallel map that runs in this process, on local cores or on a Dask cluster."""

import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, TypeVar

from pricing.common.validation import check_integer

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_JOBS = 1024
# Worker processes take about a second to start, so shorter jobs finish sooner without them.
MIN_PARALLEL_SECONDS = 3.0
CONNECT_TIMEOUT_SECONDS = 10.0
# Enough to keep a large cluster busy, and few enough that pending results cannot fill its memory.
MAX_PENDING_TASKS = 2048


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    seconds: float = 0.0,
) -> Iterator[Result]:
    """Yield `function(task)` for each task, in order.

    Args:
        function: A picklable function with no side effects that a retry would repeat.
        tasks: Its picklable arguments.
        jobs: The number of processes. By default the tasks start in this process, and the rest
            move to all cores if the measured durations show that this is faster.
        cluster: The address of a Dask scheduler, which overrides `jobs`.
        seconds: An estimate of the total duration. A long job starts on all cores.

    Raises:
        ValueError: `jobs` is out of range, or there is no scheduler at `cluster`.
        RuntimeError: A worker process died, or the cluster failed or has no workers.
    """
    if jobs is not None:
        jobs = check_integer("jobs", jobs, 1, MAX_JOBS)
    if cluster is not None:
        yield from _run_on_cluster(function, tasks, cluster)
    elif jobs == 1:
        yield from map(function, tasks)
    elif jobs is not None or seconds > 3 * MIN_PARALLEL_SECONDS:
        yield from _run_on_cores(function, tasks, jobs or -1)
    else:
        yield from _run_adaptively(function, tasks)


def _run_adaptively(function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    durations: list[float] = []
    for index, task in enumerate(tasks):
        remaining_count = len(tasks) - index
        # Any one task may include compilation, so the estimate is the shorter of the last two.
        remaining_seconds = min(durations[-2:]) * remaining_count if index > 1 else 0.0
        if remaining_count > 1 and remaining_seconds > MIN_PARALLEL_SECONDS:
            yield from _run_on_cores(function, tasks[index:], -1)
            return
        start_time = time.perf_counter()
        result = function(task)
        durations.append(time.perf_counter() - start_time)
        yield result


def _run_on_cores(
    function: Callable[[Task], Result], tasks: Sequence[Task], jobs: int
) -> Iterator[Result]:
    from joblib import Parallel, delayed, effective_n_jobs

    process_count = min(effective_n_jobs(jobs), len(tasks) or 1)
    # joblib reuses a pool only for the same initializer, so the host program's own calls never
    # get these workers, whose SIGINT is blocked.
    pool = Parallel(process_count, return_as="generator", initializer=_ignore_interrupts)
    with pool, ExitStack() as stack:
        with _defer_interrupts():
            results = pool(delayed(function)(task) for task in tasks)
            stack.callback(_close_without_warning, results)
        for result in results:  # noqa: UP028 (`yield from` would close it, with a warning)
            yield result


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _close_without_warning(results: Any) -> None:
    with warnings.catch_warnings(action="ignore"):
        results.close()


@contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Defer SIGINT to the end of the block, and block it in the processes that the block starts.

    A worker that is interrupted during start-up would print a traceback.
    """
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            deferred = stack.enter_context(ExitStack())
            handler = signal.signal(
                signal.SIGINT, lambda number, _: deferred.callback(signal.raise_signal, number)
            )
            stack.callback(signal.signal, signal.SIGINT, handler)
        if os.name == "posix":
            from multiprocessing.resource_tracker import ensure_running

            ensure_running()  # Starting the tracker later would unblock the signal.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


def _run_on_cluster(
    function: Callable[[Task], Result], tasks: Sequence[Task], address: str
) -> Iterator[Result]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ValueError(
            'A cluster needs Dask: install this package with its "cluster" extra.'
        ) from None

    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f'There is no Dask scheduler at "{address}": {error}') from None
    with client:
        futures = (client.submit(function, task, pure=False) for task in tasks)
        try:
            pending = deque(islice(futures, MAX_PENDING_TASKS))
            while pending:
                yield _wait_for_result(client, pending.popleft())
                pending.extend(islice(futures, 1))
        except ImportError as error:
            raise RuntimeError(f"Install this package on every worker: {error}.") from None
        except (CancelledError, KilledWorker) as error:
            raise RuntimeError(f"The cluster at {address} failed: {error}") from None


def _wait_for_result(client: Any, future: Any) -> Any:
    """Wait for `future` for as long as the cluster has a worker."""
    while True:
        try:
            return future.result(timeout=CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            if future.done():
                return future.result()
            if not client.nthreads():
                raise RuntimeError("The cluster has no workers. Start some, and retry.") from None
