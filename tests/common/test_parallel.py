"""Results are the same in one process, on several cores and on a cluster that loses a worker."""

import os
import sys

import pytest
from pandas.testing import assert_frame_equal

from pricing import simulate
from pricing.common import parallel
from pricing.common.parallel import run_tasks
from tests.support.cluster import start_cluster
from tests.support.processes import TIMEOUT_SECONDS, start_python

# About 40 blocks of runs.
JOB = {"scenario": "price-range", "policies": ["lints"], "rounds": 20_000, "runs": 500}


def assert_same(results, expected):
    for table in ("summary", "curves", "runs", "trace"):
        assert_frame_equal(getattr(results, table), getattr(expected, table), check_exact=True)


@pytest.fixture(scope="module")
def serial_results():
    return simulate(**JOB, jobs=1)


def test_results_do_not_depend_on_the_number_of_jobs(serial_results):
    assert_same(simulate(**JOB, jobs=2), serial_results)


@pytest.mark.skipif(os.cpu_count() == 1, reason="there is only one core")
def test_work_moves_to_other_cores_only_if_it_is_long(monkeypatch):
    def get_in_process_flags(**options):
        results = list(run_tasks(lambda task: (task, os.getpid()), range(5), **options))
        assert [task for task, _ in results] == [*range(5)]
        return [process == os.getpid() for _, process in results]

    monkeypatch.setattr(parallel, "MIN_PARALLEL_SECONDS", 1e3)
    assert get_in_process_flags() == [True] * 5
    assert get_in_process_flags(seconds=1e6) == [False] * 5
    monkeypatch.setattr(parallel, "MIN_PARALLEL_SECONDS", 0.0)
    assert get_in_process_flags() == [True] * 2 + [False] * 3


def test_a_worker_that_dies_is_an_error_and_not_a_hang():
    with pytest.raises(RuntimeError, match="terminated"):
        list(run_tasks(os._exit, [1, 1], jobs=2))


def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(
    serial_results, tmp_path, monkeypatch
):
    monkeypatch.setattr(parallel, "MAX_PENDING_TASKS", 8)
    with start_cluster(tmp_path, 2) as (address, scheduler, (killed_worker, other_worker)):

        def kill_part_way(done, runs):
            if runs / 4 < done < runs / 2:
                killed_worker.kill()

        assert_same(simulate(**JOB, cluster=address, progress=kill_part_way), serial_results)
        assert killed_worker.wait(1) < 0
        assert set(run_tasks(lambda _: os.getpid(), range(3), cluster=address)) == {
            other_worker.pid
        }

        with pytest.raises(ValueError, match="invalid literal"):
            list(run_tasks(int, ["one"], cluster=address))
        with pytest.raises(RuntimeError, match="Install this package on every worker"):
            list(run_tasks(__import__, ["a_missing_package"], cluster=address))

        other_worker.kill()
        monkeypatch.setattr(parallel, "CONNECT_TIMEOUT_SECONDS", 1.0)
        with pytest.raises(RuntimeError, match="no workers"):
            simulate(**JOB, cluster=address)

        scheduler.kill()
        scheduler.wait()
        with pytest.raises(ValueError, match="no Dask scheduler at"):
            simulate(**JOB, cluster=address)


def test_a_cluster_without_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ValueError, match='"cluster" extra'):
        list(run_tasks(int, ["1"], cluster="unused"))


@pytest.mark.skipif(os.name != "posix", reason="signal masks need POSIX")
def test_workers_that_the_host_program_starts_later_receive_sigint():
    program = """
import signal
from joblib import Parallel, delayed
from pricing.common.parallel import run_tasks
def is_sigint_disabled(_):
    blocked = signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return blocked or signal.getsignal(signal.SIGINT) == signal.SIG_IGN
signal.signal(signal.SIGINT, signal.default_int_handler)
print(all(run_tasks(is_sigint_disabled, range(4), jobs=2)))
print(any(Parallel(2)(delayed(is_sigint_disabled)(task) for task in range(4))))
"""
    with start_python("-c", program) as process:
        assert process.communicate(timeout=TIMEOUT_SECONDS)[0].split() == ["True", "False"]
