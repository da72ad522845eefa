"""Conflict detection between writers of one file, and the saved state of the bandits."""

import json
import multiprocessing
import pickle
import sys

import numpy as np
import pytest

from pricing import Bandit, BernoulliBandit, ContextualBandit, SaveConflictError


def count_successes(path):
    return BernoulliBandit.load(path).posterior()[0][0] - 1


def record_successes(path, count):
    """Load, observe and save `count` times, retrying after each conflict."""
    while count:
        bandit = BernoulliBandit.load(path)
        bandit.observe(0, 1)
        try:
            bandit.save(path)
        except SaveConflictError:
            continue
        count -= 1


def test_stale_save_is_refused_unless_overwrite_is_set(tmp_path):
    path = tmp_path / "state.json"
    BernoulliBandit(2).save(path)
    (tmp_path / "link.json").symlink_to(path)
    stale = pickle.loads(pickle.dumps(BernoulliBandit.load(path)))
    record_successes(path, 1)
    with pytest.raises(SaveConflictError, match="has changed since"):
        stale.save(tmp_path / "link.json")
    assert count_successes(path) == 1
    stale.save(path, overwrite=True)
    stale.save(path)
    assert count_successes(path) == 0
    assert sorted(file.name for file in tmp_path.iterdir()) == ["link.json", "state.json"]


def test_reformatted_or_deleted_file_is_no_conflict(tmp_path):
    path, bandit = tmp_path / "state.json", BernoulliBandit(2)
    bandit.save(path)
    reordered = dict(reversed(json.loads(path.read_text()).items()))
    path.write_text(json.dumps(reordered, indent=4), encoding="utf-16")
    bandit.save(path)
    path.unlink()
    bandit.save(path)
    assert count_successes(path) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to avoid the start-up time")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_concurrent_processes_lose_no_update(tmp_path):
    path, context = tmp_path / "state.json", multiprocessing.get_context("fork")
    BernoulliBandit(2).save(path)
    record_successes(path, 1)
    processes = [context.Process(target=record_successes, args=(path, 25)) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert count_successes(path) == 101


def simulate_bandit(bandit, round_count):
    rng, arms = np.random.default_rng(0), []
    for _ in range(round_count):
        if isinstance(bandit, Bandit):
            action, arm = bandit.choose(rng.normal(size=(4, 3)) * (rng.random((4, 3)) < 0.5))
            bandit.observe(action, rng.normal(action.sum()))
        else:
            context = rng.normal(size=2) if isinstance(bandit, ContextualBandit) else len(arms) % 2
            arm = bandit.choose(context)
            bandit.observe(arm, int(rng.random() < 0.4 + 0.05 * arm), context)
        arms.append(arm)
    return arms


@pytest.mark.parametrize(
    "create_bandit",
    [
        lambda: Bandit(3, ridge=2, noise=3, seed=1),
        lambda: ContextualBandit(4, 2, ridge=2, noise=3, seed=1),
        lambda: BernoulliBandit(3, prior=[[1, 2], [2, 1], [3, 3]], contexts=2, seed=1),
        lambda: BernoulliBandit(3, "gittins", contexts=2, horizon=50),
    ],
)
def test_loaded_bandit_continues_exactly(tmp_path, create_bandit):
    bandit = create_bandit()
    simulate_bandit(bandit, 15)
    bandit.save(tmp_path / "state.json")
    copies = type(bandit).load(tmp_path / "state.json"), pickle.loads(pickle.dumps(bandit))
    expected = simulate_bandit(bandit, 40)
    for copy in copies:
        assert (simulate_bandit(copy, 40), copy.to_state()) == (expected, bandit.to_state())
