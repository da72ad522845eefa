"""One run of a linear bandit whose action set is a polytope."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from pricing.bandits.polytopes import PolytopeActions
from pricing.bandits.posteriors.gaussian import GaussianPosterior
from pricing.common.validation import check_scale
from pricing.simulation.plots import FigureSection, Plot, Series
from pricing.simulation.scenario import PolicyConfig, RandomStreams, Run
from pricing.simulation.trace import TraceRecorder, compute_projection_outline
from solvers import Polytope, PolytopeSolver
from solvers.arrays import FloatArray

MAX_TRACED_ROUNDS = 2000


class PolicyState:
    """One policy with its posterior and solver. By default it assumes `true_noise`."""

    def __init__(self, config: PolicyConfig, polytope: Polytope, true_noise: float) -> None:
        self.label, self._policy = config.label, deepcopy(config.policy)
        ridge = check_scale("ridge", config.options.get("ridge", 1.0))
        noise = check_scale("noise", config.options.get("noise", true_noise or 1.0))
        self.posterior = GaussianPosterior.from_prior(polytope.dimension, ridge, noise)
        self.solver = PolytopeSolver(polytope, config.options.get("backend", "highs"))

    def choose_point(self, polytope: Polytope, normals: FloatArray) -> Any:
        """Return the policy's point of `polytope`."""
        self.solver.update(polytope)
        return self._policy.choose(PolytopeActions(self.solver), self.posterior, normals).point


class PolytopeRun(Run):
    """A run on one of `polytopes` per round, with rewards theta.point + normal `noise`."""

    def __init__(
        self,
        states: Sequence[PolicyState],
        polytopes: Iterator[Polytope],
        theta: FloatArray,
        noise: float,
        streams: RandomStreams,
    ) -> None:
        self._states, self._polytopes, self._theta, self._noise = states, polytopes, theta, noise
        self._noise_rng = streams.create_environment_rng(2)
        self._policy_rng = streams.create_policy_rng()
        self._oracle = PolytopeSolver(states[0].solver.polytope)
        self._optimum: Any = None
        self._violations = np.zeros(len(states))
        self._recorded_rounds = 0 if streams.run else MAX_TRACED_ROUNDS
        labels = [state.label for state in states]
        self._recorder = TraceRecorder(labels, MAX_TRACED_ROUNDS, MAX_TRACED_ROUNDS)

    def simulate_rounds(self, first_round: int, round_count: int) -> FloatArray:
        """Implement `Run.simulate_rounds`."""
        indices = range(first_round, first_round + round_count)
        return np.stack([self._simulate_round(index) for index in indices], axis=2)

    def compute_final_metrics(self, totals: FloatArray) -> FloatArray:
        """Return each policy's estimation error and largest constraint violation."""
        return np.column_stack([self._compute_errors(), self._violations])

    def build_trace(self) -> Mapping[str, Any]:
        """Implement `Run.build_trace`."""
        traced = self._recorder.get_traced()
        features = {f"x{i}": values.T for i, values in enumerate(traced.pop("points").T, 1)}
        return self._recorder.build_table(traced | features)

    def build_figures(self) -> Sequence[FigureSection]:
        """Plot the estimation errors, and the actions projected onto the first two features."""
        traced, labels = self._recorder.get_traced(), self._recorder.labels
        errors = zip(labels, traced["estimate_error"].T, strict=True)
        curves = [Series(label, traced["round"], values) for label, values in errors]
        learning = FigureSection(
            "Learning",
            "How far each policy's estimate is from the true parameter in the first run. A policy "
            "learns only along the directions of its own actions.",
            [Plot("", "round", "distance from theta", curves)],
        )
        if len(self._theta) < 2:
            return [learning]
        x, y = compute_projection_outline(self._oracle).T
        outline = Series("polytope", x, y, "reference")
        optimum = Series("from 0 to the best action", [0, self._optimum[0]], [0, self._optimum[1]])
        plots = [
            Plot(label, "x1", "x2", [outline, Series(label, x, y, "dots"), optimum])
            for label, x, y in zip(labels, *traced["points"].T[:2], strict=True)
        ]
        caption = (
            "The actions of the first run, projected onto the first two features, with the outline "
            "and the best action of the last round's polytope."
        )
        return [learning, FigureSection("Actions", caption, plots)]

    def _simulate_round(self, index: int) -> FloatArray:
        """Return each policy's regret and expected reward."""
        polytope = next(self._polytopes)
        if self._optimum is None or polytope is not self._oracle.polytope:
            self._oracle.update(polytope)
            self._optimum = self._oracle.linear(self._theta).point
        normals = self._policy_rng.standard_normal(polytope.dimension)
        points = np.array([state.choose_point(polytope, normals) for state in self._states])
        means = points @ self._theta
        rewards = means + self._noise * self._noise_rng.standard_normal()
        regrets = self._optimum @ self._theta - means
        for state, point, reward in zip(self._states, points, rewards, strict=True):
            state.posterior.add_reward(point, reward)
        self._violations = np.maximum(self._violations, [polytope.violation(x) for x in points])
        if index < self._recorded_rounds:
            row = {"reward": rewards, "regret": regrets, "estimate_error": self._compute_errors()}
            arrays = {name: values[None] for name, values in row.items()}
            self._recorder.record(index, **arrays, points=points[None])
        return np.column_stack([regrets, means])

    def _compute_errors(self) -> Any:
        estimates = np.array([state.posterior.estimate().values for state in self._states])
        return np.linalg.norm(estimates - self._theta, axis=1)
