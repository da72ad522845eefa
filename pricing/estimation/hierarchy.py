"""Hierarchical normal regression, by Gaussian belief propagation on a tree.

A series' coefficients are its product's plus a deviation, and likewise from product to group and
from group to catalogue. The variances of the deviations are estimated by empirical Bayes.
"""

from typing import NamedTuple

import numpy as np

from solvers.arrays import BoolArray, FloatArray, IntArray

# The candidates for a deviation's standard deviation, as multiples of its typical value.
STD_MULTIPLES = np.geomspace(1 / 16, 8, 15)
# That the stated sampling variances are right counts for as much as this many units.
SCALE_PRIOR_UNITS = 30.0
# A small share of units deviates in the first coefficient by far more than the rest.
OUTLIER_PROBABILITY, OUTLIER_VARIANCE = 0.01, 4.0


class Message(NamedTuple):
    """Log likelihoods `shift @ b - b @ precision @ b / 2`, stacked on any leading axis."""

    precision: FloatArray
    shift: FloatArray

    def substitute(self, matrix: FloatArray) -> "Message":
        """Return the likelihood of c, where b = `matrix @ c`."""
        shift = np.einsum("...i,...ij->...j", self.shift, matrix)
        return Message(matrix.mT @ self.precision @ matrix, shift)


class Gaussian(NamedTuple):
    """Normal distributions, stacked on any leading axis."""

    mean: FloatArray
    covariance: FloatArray

    def transform(self, matrix: FloatArray) -> "Gaussian":
        """Return the distribution of `matrix` times the variable."""
        mean = np.einsum("...ij,...j->...i", matrix, self.mean)
        return Gaussian(mean, matrix @ self.covariance @ matrix.mT)


class TreeLevel(NamedTuple):
    """The parent of each unit of one level, and whether the unit has a deviation from it."""

    parent_index: IntArray
    has_deviation: BoolArray


class Marginalization(NamedTuple):
    """A level with its deviations integrated out.

    Given its parent's coefficients p, a unit's are normal with mean `transfer @ p + offset` and
    covariance `covariance`. `message` is the unit's likelihood of p.
    """

    variances: FloatArray
    transfer: FloatArray
    offset: FloatArray
    covariance: FloatArray
    message: Message


def marginalize_deviations(message: Message, variances: FloatArray) -> Marginalization:
    """Integrate out independent deviations with `variances`, of shape (units, coefficients)."""
    stds, identity = np.sqrt(variances), np.eye(variances.shape[1])
    scales = stds[:, :, None] * stds[:, None, :]
    covariance = scales * np.linalg.inv(identity + scales * message.precision)
    transfer = identity - covariance @ message.precision
    parent_message = Message(
        message.precision @ transfer, np.einsum("ni,nij->nj", message.shift, transfer)
    )
    offset = np.einsum("nij,nj->ni", covariance, message.shift)
    return Marginalization(variances, transfer, offset, covariance, parent_message)


def combine_with_prior(message: Message, mean: FloatArray, variances: FloatArray) -> Gaussian:
    """Return the posterior of one vector of coefficients under independent normal priors."""
    stacked = Message(message.precision[None], message.shift[None])
    result = marginalize_deviations(stacked, variances[None])
    return Gaussian(result.transfer[0] @ mean + result.offset[0], result.covariance[0])


def estimate_deviation_variances(moments: FloatArray, typical_stds: FloatArray) -> FloatArray:
    """Return each level's and coefficient's squared posterior mean standard deviation.

    `moments` has shape (3, levels, coefficients, STD_MULTIPLES): the number of units, and their
    sums of log variances and of squared standardised errors. The noise of a short series absorbs
    part of its deviation, so each candidate may shrink all variances by the best-fitting factor.
    """
    counts, log_variances, squares = moments
    counts, squares = counts + SCALE_PRIOR_UNITS, squares + SCALE_PRIOR_UNITS
    factors = np.minimum(squares / counts, 1)
    multiples = STD_MULTIPLES * np.sqrt(factors)
    log_posterior = -(log_variances + counts * np.log(factors) + squares / factors) / 2
    log_posterior -= 3 * np.log1p(np.log(multiples) ** 2 / 2.5)  # Student's t, 5 degrees of freedom
    weights = np.exp(log_posterior - log_posterior.max(axis=-1, keepdims=True))
    return np.asarray((typical_stds * np.vecdot(weights, multiples) / weights.sum(axis=-1)) ** 2)


class CoefficientTree:
    """The series, products and groups of one partition, below the catalogue.

    Args:
        product_index: Each series' product, from 0.
        group_labels: Each series' group, or "". A product belongs to its first series' group.
    """

    def __init__(self, product_index: IntArray, group_labels: list[str]) -> None:
        first_series = np.unique(product_index, return_index=True)[1]
        labels, group_index = np.unique(np.array(group_labels)[first_series], return_inverse=True)
        self.levels = (
            TreeLevel(product_index, np.bincount(product_index)[product_index] > 1),
            TreeLevel(group_index, np.ones(len(group_index), dtype=bool)),
            TreeLevel(np.zeros(len(labels), dtype=np.int64), labels != ""),
        )
        self._outlier_variances = [np.zeros(len(level.parent_index)) for level in self.levels]
        self._marginalizations: list[Marginalization | None] = []

    def propagate_up(
        self, message: Message, variances: FloatArray, design_effects: FloatArray | None
    ) -> Message:
        """Return the partition's likelihood of the catalogue's coefficients.

        Args:
            message: Each series' likelihood of its own coefficients.
            variances: The variances of the deviations, with shape (levels, coefficients).
            design_effects: The factor by which each product's stores overstate their joint
                precision, because their errors are correlated.
        """
        self._marginalizations, self._variances = [], variances
        for index, level in enumerate(self.levels):
            marginalization = None
            if level.has_deviation.any():
                unit_variances = np.tile(variances[index], (len(level.parent_index), 1))
                unit_variances[:, 0] += self._outlier_variances[index]
                unit_variances *= level.has_deviation[:, None]
                marginalization = marginalize_deviations(message, unit_variances)
                message = marginalization.message
            self._marginalizations.append(marginalization)
            order = np.argsort(level.parent_index, kind="stable")
            starts = np.flatnonzero(np.diff(level.parent_index[order], prepend=-1))
            message = Message(*(_sum_runs(part[order], starts) for part in message))
            if index == 0 and design_effects is not None:
                factors = design_effects[:, None]
                message = Message(message.precision / factors[..., None], message.shift / factors)
        return Message(message.precision[0], message.shift[0])

    def propagate_down(
        self, catalogue: Gaussian, typical_stds: FloatArray
    ) -> tuple[Gaussian, FloatArray]:
        """Return each series' posterior, and the input of `estimate_deviation_variances`."""
        posterior = Gaussian(catalogue.mean[None], catalogue.covariance[None])
        moments = np.zeros((3, *typical_stds.shape, len(STD_MULTIPLES)))
        for index in reversed(range(len(self.levels))):
            posterior = Gaussian(*(part[self.levels[index].parent_index] for part in posterior))
            if (level := self._marginalizations[index]) is not None:
                moments[:, index] = self._summarize_errors(index, level, posterior, typical_stds)
                mean, covariance = posterior.transform(level.transfer)
                posterior = Gaussian(mean + level.offset, covariance + level.covariance)
        return posterior, moments

    def _summarize_errors(
        self, index: int, level: Marginalization, parent: Gaussian, typical_stds: FloatArray
    ) -> FloatArray:
        """Return the moments of the leave-one-out errors, and update the outliers."""
        precision, shift = level.message
        score = shift - np.einsum("nij,nj->ni", precision, parent.mean)
        information = np.einsum("nii->ni", precision) - np.einsum(
            "nij,nij->ni", precision @ parent.covariance, precision
        )
        is_informative = (information > 1e-9) & self.levels[index].has_deviation[:, None]
        moments = np.zeros((3, typical_stds.shape[1], len(STD_MULTIPLES)))
        for column in np.flatnonzero(typical_stds[index]):
            units, typical_std = is_informative[:, column], typical_stds[index, column]
            total_variance = 1 / information[units, column]
            squares = (score[units, column] * total_variance) ** 2
            sampling_variance = np.maximum(total_variance - level.variances[units, column], 0)
            weights = np.ones(len(squares))
            if column == 0:
                usual = sampling_variance + max(typical_std**2, self._variances[index, 0])
                log_odds = np.log(OUTLIER_PROBABILITY) - _compute_log_density(squares, usual)
                log_odds += _compute_log_density(squares, usual + OUTLIER_VARIANCE)
                weights = np.exp(-np.logaddexp(0, log_odds))
                self._outlier_variances[index][units] = OUTLIER_VARIANCE * (1 - weights)
            totals = sampling_variance[:, None] + (typical_std * STD_MULTIPLES) ** 2
            moments[0, column] = weights.sum()
            moments[1:, column] = weights @ np.log(totals), (weights * squares) @ (1 / totals)
        return moments


def _compute_log_density(squares: FloatArray, variances: FloatArray) -> FloatArray:
    return np.asarray(-(np.log(variances) + squares / variances) / 2)


def _sum_runs(values: FloatArray, starts: IntArray) -> FloatArray:
    return values if len(starts) == len(values) else np.add.reduceat(values, starts)
