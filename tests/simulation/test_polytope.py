import json

import numpy as np
import pytest

from pricing import Bandit, Polytope, simulate

TRIANGLE = {"A": [[1, 1]], "b": [1], "lower": 0}
TRUNCATED_CUBE = {"dimension": 3, "lower": -1, "upper": 1, "random_rows": 8}


def build_scenario(polytope=TRIANGLE, **keys):
    return {"kind": "features", "rounds": 12, "runs": 1, "polytope": polytope, **keys}


@pytest.mark.parametrize("policy", ["greedy", "lints", "oful", "sieved"])
def test_a_bandit_with_the_same_seed_and_rewards_takes_the_same_actions(policy):
    entry = {"name": policy, "ridge": 2}
    results = simulate(build_scenario(theta=[1, 3], noise=0.5, seed=4, policies=[entry]))
    bandit = Bandit(2, policy, ridge=2, noise=0.5, seed=4)
    triangle, actions = Polytope(**TRIANGLE), results.trace[["x1", "x2"]].to_numpy()
    for action, reward in zip(actions, results.trace["reward"], strict=True):
        choice = bandit.choose(triangle)
        assert choice.action == pytest.approx(action, abs=1e-6)
        assert choice.bound >= choice.value
        bandit.observe(action, reward)
    [summary] = results.compute_means().values()
    assert summary["profit"] == pytest.approx((actions @ [1, 3]).sum())
    assert summary["regret"] == pytest.approx(12 * 3 - summary["profit"])
    assert summary["estimate_error"] == pytest.approx(np.linalg.norm(bandit.mean - [1, 3]))


def test_regret_grows_like_a_square_root_unless_greedy():
    results = simulate("feature-polytope", ["greedy", "lints"], runs=12, jobs=1)
    late = results.checkpoints >= 40
    greedy, lints = np.polyfit(
        np.log(results.checkpoints[late]), np.log(results.regret.T[late]), 1
    )[0]
    assert 0.3 < lints < 0.65 < 0.8 < greedy
    assert results.summary["violation"].max() < 1e-6


@pytest.mark.parametrize(
    ("change", "optimum_count"), [({}, 1), ({"redraw_every": 4}, 3), ({"slack": 0.01}, 12)]
)
def test_polytope_changes_as_configured_for_all_policies(change, optimum_count):
    theta = [1.0, 0.7, 0.4]
    results = simulate(build_scenario(TRUNCATED_CUBE | {"random_rows": 30} | change, theta=theta))
    trace = results.trace
    best = (trace[["x1", "x2", "x3"]] @ theta + trace["regret"]).round(8)
    assert best.nunique() == optimum_count
    assert trace["regret"].min() > -1e-8
    assert results.summary["violation"].max() < 1e-6


def test_vertices_and_back_ends_give_the_same_regret():
    policies = ["lints", {"name": "lints", "backend": "scipy"}]
    by_rows = simulate(build_scenario(policies=policies, runs=2)).summary["regret"]
    hull = simulate(
        build_scenario({"vertices": [[0, 0], [1, 0], [0, 1]]}, policies="lints", runs=2)
    )
    assert by_rows[0] > 0
    assert by_rows.tolist() == pytest.approx([hull.summary["regret"][0]] * 2)


def test_the_command_writes_a_report(cli, tmp_path):
    options = "--rounds", 4, "--runs", 1, "--json", "--out", tmp_path
    outcome = cli("simulate", "feature-polytope", *options)
    assert len(json.loads(outcome.out)["policies"]) == 4
    assert "from 0 to the best action" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (build_scenario({}), "give A and b"),
        (build_scenario({"A": [[1, 1]], "b": 1}), "unbounded"),
        (build_scenario(TRIANGLE | {"b": -1}), "empty"),
        (build_scenario(TRIANGLE | {"dimension": 3}), "dimension is 3"),
        (build_scenario(TRIANGLE | {"upper": [1, 1, 1]}), "upper must have shape"),
        (build_scenario(TRIANGLE | {"lowr": 0}), 'Did you mean "lower"'),
        (build_scenario(TRIANGLE | {"redraw_every": 2}), "needs random_rows"),
        (build_scenario({"lower": [0], "upper": [1], "slack": 1}), "there are none"),
        (build_scenario({"vertices": [[0], [1]], "lower": 0}), "Remove lower"),
        (build_scenario(TRUNCATED_CUBE | {"lower": 0.9}), "outside that ball"),
        (build_scenario(TRUNCATED_CUBE | {"dimension": 10**6}), "dimension"),
        (build_scenario(theta=[1]), "theta has 1 numbers, for 2"),
        (build_scenario(theta=[1, 1], theta_sd=2), "not both"),
        (build_scenario(policies="look-ahead"), "look-ahead"),
        (build_scenario(policies={"name": "lints", "ridge": 0}), "ridge must be above 0"),
        (build_scenario(policies={"name": "lints", "backend": "cplex"}), "Unknown backend"),
    ],
)
def test_invalid_scenario_is_rejected(entries, message):
    with pytest.raises(ValueError, match=message):
        simulate(entries)
