import math

import numpy as np
import pytest

from pricing import (
    OFUL,
    ROFUL,
    UCB,
    BernoulliBandit,
    ContextualBandit,
    LinTS,
    Thompson,
    price_features,
    simulate,
)
from pricing.simulation.loading import load_scenario
from pricing.simulation.scenario import RandomStreams
from tests.support.reference_bandits import ReferenceBandit

THETA = np.random.default_rng(0).normal(size=(3, 4))
CONTEXTUAL = {"kind": "contextual", "arms": 3, "covariates": 4, "theta": THETA.tolist()}
ASSUMED = {"noise": 2.0, "assume": {"ridge": 0.7, "noise": 1.5}}


def simulate_one_run(scenario, policy, rounds, **settings):
    results = simulate(scenario | settings, [policy], rounds=rounds, runs=1, seed=5)
    return results.trace, results.summary.iloc[0]


class RecordingPolicy:
    """OFUL in plain Python, which records the features of each round."""

    def __init__(self):
        self.features = []

    def __deepcopy__(self, _):
        return self

    def choose(self, actions, posterior, normals):
        self.features.append(actions.features.copy())
        return actions.bounds(posterior, 2.0).most_optimistic()


def test_simulator_matches_contextual_bandit():
    trace, summary = simulate_one_run(CONTEXTUAL | ASSUMED, "lints", 9000)
    bandit = ContextualBandit(3, 4, "lints", ridge=0.7, noise=1.5, seed=5)
    contexts = trace.filter(like="context").to_numpy()
    for context, arm, reward in zip(contexts, trace.arm, trace.reward, strict=True):
        assert bandit.choose(context) == arm
        bandit.observe(arm, reward, context)
    means = contexts @ THETA.T
    chosen_means = means[trace.index, trace.arm]
    regrets = means.max(axis=1) - chosen_means
    assert np.array_equal(trace.best_arm, means.argmax(axis=1))
    assert (summary.profit, summary.regret) == pytest.approx((chosen_means.sum(), regrets.sum()))
    assert (summary.late_regret, summary.stuck) == pytest.approx((regrets[-900:].mean(), 0))
    assert np.std(trace.reward - chosen_means) == pytest.approx(2, rel=0.03)


def assert_matches_reference(trace, summary, theta, get_arms):
    """Replay OFUL(2), and check the choices and the metrics."""
    reference, rho, measured = ReferenceBandit(len(theta), 0.7), 2 * 1.5, []
    for index, (arm, reward) in enumerate(zip(trace.arm, trace.reward, strict=True)):
        arms, error = get_arms(index, reference), theta - reference.estimate
        uppers, means = (
            arms @ reference.estimate + rho * reference.compute_norms(arms),
            arms @ theta,
        )
        assert uppers[arm] == pytest.approx(uppers.max())
        covered, optimistic = error @ reference.V @ error <= rho**2, uppers.max() >= means.max()
        measured.append((covered, optimistic, means.max() - means[arm]))
        reference.observe(arms[arm], reward)
    covered, optimistic, regrets = np.transpose(measured)
    assert trace.regret.to_numpy() == pytest.approx(regrets, abs=1e-9)
    assert summary.covered == pytest.approx(covered.mean())
    assert summary.optimistic == pytest.approx(optimistic.mean())
    return covered.mean(), optimistic.mean()


def test_coverage_and_optimism_follow_their_definitions():
    theta = THETA[:2, :2]
    scenario = CONTEXTUAL | ASSUMED | {"arms": 2, "covariates": 2, "theta": theta.tolist()}
    trace, summary = simulate_one_run(scenario, OFUL(2.0), 600, noise=1.5)
    contexts = trace.filter(like="context").to_numpy()
    frequencies = assert_matches_reference(
        trace, summary, theta.ravel(), lambda index, _: np.kron(np.eye(2), contexts[index])
    )
    assert all(0 < value < 1 for value in frequencies)


def test_price_menu_matches_the_reference_with_noise_proportional_to_margin():
    theta, prices = np.array([9, -1, 2.0]), [2, 4, 5, 7]
    menu = {"kind": "price-menu", "prices": prices, "cost": 1, "covariates": 1, "theta": theta}
    trace, summary = simulate_one_run(menu | ASSUMED, OFUL(2.0), 1500)
    temperature, price = trace.context_1, np.take(prices, trace.arm)
    assert_matches_reference(
        trace, summary, theta, lambda index, _: price_features(prices, [temperature[index]], 1)
    )
    noise = trace.reward / (price - 1) - (9 - price + 2 * temperature)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 2), abs=0.15)


@pytest.mark.parametrize(("noise", "sign"), [(10, 1), (0, -1)])
def test_noise_mismatch_environment_equals_the_full_regression(noise, sign):
    theta, units = THETA.ravel(), np.eye(12)
    arm_sets = [*units[:, None], *units.reshape(6, 2, 12)]
    last = np.outer([0, sign / math.sqrt(6)], np.ones(12))
    scenario = ASSUMED | {"kind": "noise-trap", "pairs": 6, "theta": theta, "noise": noise}
    trace, summary = simulate_one_run(scenario, OFUL(2.0), 80)
    assert_matches_reference(
        trace, summary, theta, lambda index, _: arm_sets[index] if index < 18 else last
    )
    assert trace.arm[18:].any()


def test_adversarial_arm_has_positive_mean_and_negative_estimate():
    theta, recorder = np.random.default_rng(1).normal(size=60), RecordingPolicy()
    scenario = {"kind": "adversary", "dimension": 60, "theta": theta, "radius": 2.0}
    trace, summary = simulate_one_run(scenario | ASSUMED, recorder, 80, noise=1.5)

    def get_arms(index, reference):
        arms, error = recorder.features[index], theta - reference.estimate
        if index < 60:
            assert np.array_equal(arms, np.eye(60)[[index]])
        else:
            assert not arms[0].any()
            assert arms[1] @ theta > 0 > arms[1] @ reference.estimate
            assert np.linalg.matrix_rank([arms[1], error, reference.estimate], tol=1e-8) == 2
        return arms

    assert_matches_reference(trace, summary, theta, get_arms)


def test_custom_and_built_in_policies_share_random_draws():
    recorder, roful = RecordingPolicy(), ROFUL(lambda means, widths, _: means + widths, radius=2.0)
    scenario = {"kind": "random-arms", "arms": 20, "dimension": 5, "unit_length": True}
    policies = [OFUL(2.0), recorder, {"name": roful, "label": "mine"}]
    results = simulate(scenario | {"radius": 2.0}, policies, rounds=40, runs=2)
    built_in, *others = results.compute_means().values()
    assert others == [pytest.approx(built_in)] * 2
    assert np.linalg.norm(recorder.features, axis=2) == pytest.approx(1)
    assert len(np.unique(recorder.features, axis=0)) == 80


def test_custom_policy_is_copied_per_run_and_validated():
    class RoundRobinPolicy:
        arm = -1

        def choose(self, actions, posterior, normals):
            self.arm += 1
            return self.arm

    for scenario in (
        {"kind": "bernoulli", "rates": [0.5, 0.25, 0]},
        {"kind": "contextual", "arms": 3, "theta": [0.5, 0.25, 0]},
        {"kind": "fixed-arms", "arms": [[2], [1], [0]], "theta": [0.125] * 4, "spread": 4},
    ):
        runs = simulate(scenario, [RoundRobinPolicy()], rounds=3, runs=2).runs
        assert runs.regret.tolist() == [0.75, 0.75]
        with pytest.raises(ValueError, match="policy chose must be between 0 and 2, not 3"):
            simulate(scenario, [RoundRobinPolicy()], rounds=4)


def test_theta_is_drawn_per_run_unless_redraw_is_false():
    def simulate_means(**theta):
        scenario = {"kind": "contextual", "arms": 1, "theta": {"mean": 3, "sd": 2, **theta}}
        return simulate(scenario, ["lints"], rounds=1, runs=400).runs.profit

    drawn = simulate_means()
    assert (drawn.mean(), drawn.std()) == pytest.approx((3, 2), abs=0.3)
    assert simulate_means(redraw=False).nunique() == 1


@pytest.mark.parametrize("policy", [Thompson(epsilon=0.5, draws=2), UCB()])
@pytest.mark.parametrize("batch", [1, 7])
def test_simulator_matches_bernoulli_bandit(policy, batch):
    rates = np.array([[0.2, 0.5, 0.6], [0.7, 0.3, 0.1]])
    scenario = {"kind": "bernoulli", "rates": rates, "prior": [2, 3], "batch": batch}
    trace, summary = simulate_one_run(scenario, policy, 8500)
    bandit = BernoulliBandit(3, policy, [2, 3], contexts=2, horizon=8500, seed=5)
    contexts, pending = trace.context_1.astype(int), []
    for context, arm, reward in zip(contexts, trace.arm, trace.reward, strict=True):
        assert bandit.choose(context) == arm
        pending.append((arm, reward, context))
        if len(pending) == batch:
            while pending:
                bandit.observe(*pending.pop())
    chosen_means = rates[contexts, trace.arm]
    assert summary.regret == pytest.approx((rates.max(axis=1)[contexts] - chosen_means).sum())
    assert (trace.reward.mean(), contexts.mean()) == pytest.approx(
        (chosen_means.mean(), 0.5), abs=0.02
    )


def test_bernoulli_rates_are_drawn_from_the_prior():
    scenario = {"kind": "bernoulli", "arms": 1, "prior": [2, 6]}
    rates = simulate(scenario, ["thompson"], rounds=1, runs=500).runs.profit
    assert (rates.mean(), rates.std()) == pytest.approx((0.25, math.sqrt(3 / 144)), abs=0.02)


def test_stopping_rule_triggers_at_the_first_confident_analysis():
    stopping = {"every": 50, "least": 120, "confidence": 0.99}
    scenario = {"kind": "bernoulli", "rates": [0.45, 0.5], "stopping": stopping}
    trace, summary = simulate_one_run(scenario, "split", 9000)
    bandit, stop = BernoulliBandit(2), int(summary.test_rounds)
    for index, arm, reward in trace[["round", "arm", "reward"]][:stop].itertuples(index=False):
        bandit.observe(arm, reward)
        if index % 50 == 0 and index >= 120:
            assert (bandit.probability_best().max() >= 0.99) == (index == stop)
    assert stop % 50 == 0 and 150 < stop < 9000
    assert set(trace.arm[stop:]) == {bandit.probability_best().argmax()} == {summary.right_winner}
    assert summary.test_regret == pytest.approx(trace.regret[:stop].sum())
    _, deterministic = simulate_one_run(scenario, "split", 9000, rates=[1, 0])
    assert (deterministic.test_rounds, deterministic.right_winner) == (150, 1)


def test_bernoulli_report_plots_the_lai_robbins_bound(cli, tmp_path):
    scenario = load_scenario({"kind": "bernoulli", "rates": [[0.5, 0.25, 0.5], [0.3, 1, 0]]})
    divergence = 0.25 * math.log(0.25 / 0.5) + 0.75 * math.log(0.75 / 0.5)
    (bound,) = scenario.compute_reference_curves(np.array([1, 2000])).values()
    assert bound == pytest.approx([0, 0.25 / divergence * math.log(1000)])
    arguments = ("--policy", "thompson", "--rounds", 300, "--runs", 2, "--out", tmp_path)
    assert cli("simulate", "bernoulli-arms", *arguments).status == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Lai-Robbins bound" in page and "probability of being best" in page


def test_the_command_reports_on_a_linear_bandit(cli, tmp_path):
    arguments = ("--policy", "lints", "--rounds", 30, "--runs", 2, "--out", tmp_path)
    outcome = cli("simulate", "contextual-arms", *arguments)
    assert outcome.status == 0 and "optimistic" in outcome.out
    assert len((tmp_path / "trace.csv").read_text(encoding="utf-8").splitlines()) == 31


@pytest.mark.parametrize("name", ["contextual-arms", "changing-arms", "contexts"])
def test_results_are_independent_of_step_size(name):
    scenario = load_scenario(name, policies=["thompson" if name == "contexts" else "lints"])
    single_step, two_steps = (
        scenario.create_run(scenario.build_policy_configs(), RandomStreams(0, 1)) for _ in range(2)
    )
    concatenated = np.concatenate(
        [two_steps.simulate_rounds(0, 1), two_steps.simulate_rounds(1, 99)], axis=2
    )
    assert concatenated == pytest.approx(single_step.simulate_rounds(0, 100))


@pytest.mark.parametrize(
    ("kind", "entries", "message"),
    [
        ("fixed-arms", {"arms": []}, "number of arms must be between 1"),
        ("fixed-arms", {"arms": [[]]}, "number of features"),
        ("fixed-arms", {"arms": [[1, 2], [3]]}, "equal length"),
        ("fixed-arms", {"arms": [[1, math.nan]]}, r"arms\[0, 1\] must be finite"),
        ("fixed-arms", {"arms": [[1, 2]], "theta": [1]}, r"theta must have the shape \(2\)"),
        ("fixed-arms", {"arms": [[1]], "policies": ["ucb"]}, "not a policy that can be used"),
        ("contextual", {"arms": 0}, "arms: it must be between 1"),
        ("contextual", {"arms": 2, "policies": [Thompson()]}, "Thompson does not support"),
        ("contextual", {"arms": 2, "policies": [{"name": "oful", "ridge": 0}]}, "ridge must be"),
        ("contextual", {"arms": 2, "assume": {"noise": -1}}, "assumed noise must be above 0"),
        ("contextual", {"arms": 2, "theta": {"men": 1}}, 'Did you mean "mean"'),
        ("contextual", {"arms": 2, "radius": "wide"}, "not a radius"),
        ("contextual", {"arms": 10**6, "covariates": 1000}, "the limit is 4 GB"),
        ("random-arms", {"arms": 10**6, "dimension": 5000}, "the limit is 4 GB"),
        ("random-arms", {"arms": 10**4, "dimension": 3000}, "one round would take"),
        ("price-menu", {"prices": [], "theta": [9, -1]}, "number of arms"),
        ("price-menu", {"prices": [1, 2]}, '"theta" is missing'),
        ("bernoulli", {}, 'give the arms\' "rates"'),
        ("bernoulli", {"rates": []}, "number of arms"),
        ("bernoulli", {"rates": [4, 5]}, "between 0 and 1, not 4"),
        ("bernoulli", {"rates": [[0.1, 0.2], [0.3]]}, "equal length"),
        ("bernoulli", {"rates": [0.1, 0.2], "arms": 3}, "arms = 2"),
        ("bernoulli", {"arms": 2, "policies": [LinTS()]}, "LinTS does not support"),
        ("bernoulli", {"arms": 2, "policies": [{"name": "ucb", "prior": [0, 1]}]}, "alpha"),
        ("bernoulli", {"arms": 2, "contexts": 2, "stopping": {}}, "no contexts"),
        ("bernoulli", {"arms": 10**6, "contexts": 10**6}, "the limit is 4 GB"),
    ],
)
def test_invalid_scenario_is_rejected_on_load(kind, entries, message):
    with pytest.raises(ValueError, match=message):
        load_scenario({"kind": kind, **entries})
