"""The saved state of each bandit. The field names of these classes are the saved format."""

from typing import Any, Self

import numpy as np

from pricing.bandits.posteriors import beta
from pricing.bandits.posteriors.gaussian import LOG_DET_RATIO, ROUND_COUNT, GaussianPosterior
from pricing.bandits.posteriors.per_arm import PerArmPosterior
from pricing.common.state_schema import RandomState, StateModel, assign_array


class BanditState(StateModel):
    """A bandit: its constructor's arguments, its random stream, and its posterior."""

    settings: dict[str, Any]
    policy: Any
    random: RandomState
    posterior: dict[str, Any]


class GaussianState(StateModel):
    """The R'DR factorization of the ridge-penalized Gram matrix of the actions and rewards."""

    diagonal: list[float]
    upper: list[float]
    """The strict upper triangle of R, row by row."""
    skyline: list[int]
    """The column from which each row of R is zero."""
    observation_count: float
    log_determinant_ratio: float

    @classmethod
    def from_posterior(cls, posterior: GaussianPosterior) -> Self:
        return cls(
            diagonal=posterior.factor.diagonal().tolist(),
            upper=posterior.factor[np.triu_indices(len(posterior.factor), 1)].tolist(),
            skyline=posterior.row_ends.tolist(),
            observation_count=posterior.totals[ROUND_COUNT],
            log_determinant_ratio=posterior.totals[LOG_DET_RATIO],
        )

    def restore_posterior(self, posterior: GaussianPosterior) -> None:
        size = len(posterior.factor)
        if not all(row < end < size for row, end in enumerate(self.skyline)):
            raise ValueError("skyline has an entry outside its row")
        assign_array("diagonal", posterior.factor, self.diagonal, np.diag_indices(size))
        assign_array("upper", posterior.factor, self.upper, np.triu_indices(size, 1))
        assign_array("skyline", posterior.row_ends, self.skyline)
        posterior.totals[ROUND_COUNT] = self.observation_count
        posterior.totals[LOG_DET_RATIO] = self.log_determinant_ratio


class PerArmState(StateModel):
    """Each arm's mean, and the UDU' factorization of its covariance per unit of noise variance."""

    means: list[list[float]]
    factors: list[list[float]]
    """The upper triangle of U, row by row, with D on its diagonal."""
    observation_count: float
    log_determinant_ratio: float

    @classmethod
    def from_posterior(cls, posterior: PerArmPosterior) -> Self:
        return cls(
            means=posterior.factors[:, -1].T.tolist(),
            factors=posterior.factors[np.triu_indices(len(posterior.factors))].T.tolist(),
            observation_count=posterior.totals[ROUND_COUNT],
            log_determinant_ratio=posterior.totals[LOG_DET_RATIO],
        )

    def restore_posterior(self, posterior: PerArmPosterior) -> None:
        triangle = np.triu_indices(len(posterior.factors))
        assign_array("means", posterior.factors[:, -1].T, self.means)
        assign_array("factors", posterior.factors, np.transpose(self.factors), triangle)
        posterior.totals[ROUND_COUNT] = self.observation_count
        posterior.totals[LOG_DET_RATIO] = self.log_determinant_ratio


class BetaState(StateModel):
    """The Beta prior and the outcome counts, each of shape (contexts, arms)."""

    prior_alpha: list[list[float]]
    prior_beta: list[list[float]]
    successes: list[list[float]]
    failures: list[list[float]]

    @classmethod
    def from_posterior(cls, posterior: beta.BetaPosterior) -> Self:
        return cls(**{name: posterior.table[:, row].tolist() for name, row in _BETA_ROWS.items()})

    def restore_posterior(self, posterior: beta.BetaPosterior) -> None:
        for name, values in self:
            assign_array(name, posterior.table[:, _BETA_ROWS[name]], values)


_BETA_ROWS = {
    "prior_alpha": beta.ALPHA,
    "prior_beta": beta.BETA,
    "successes": beta.SUCCESSES,
    "failures": beta.FAILURES,
}
POSTERIOR_SCHEMAS: dict[str, Any] = {
    "Bandit": GaussianState,
    "ContextualBandit": PerArmState,
    "BernoulliBandit": BetaState,
}
