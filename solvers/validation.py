"""Validation and conversion of the solvers' arguments. `name` is the parameter in a message."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.arrays import FloatArray
from solvers.errors import CovarianceError

# The relative asymmetry and indefiniteness that a covariance may have, as after an inversion.
_COVARIANCE_TOLERANCE = 1e-6


def is_sparse(matrix: object) -> bool:
    """Return whether `matrix` is a `scipy.sparse` matrix or array, without importing SciPy."""
    return hasattr(matrix, "tocsr")


def convert_to_floats(name: str, values: Any) -> FloatArray:
    """Return `values` as a dense float64 array, without a copy if it is one."""
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        if is_sparse(values):
            return convert_to_floats(name, values.toarray())
        raise ValueError(f"{name} must hold only numbers, in rows of equal length.") from None


def check_finite(name: str, values: ArrayLike, *shape: int) -> FloatArray:
    """Return `values` as an array of this shape, with no NaN or infinity."""
    array = convert_to_floats(name, values)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}.")
    # The sum of squares is the fastest test, but it can overflow.
    if not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(f"{name}{list(index) or ''} is {array[index]}; it must be finite.")
    return array


def check_sparse(name: str, values: Any, *shape: int) -> Any:
    """Return a CSR copy of a matrix of this shape, with no duplicate, zero or non-finite entry."""
    from scipy.sparse import csr_array

    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}.")
    matrix = csr_array(
        values.reshape(1, -1) if values.ndim == 1 else values, dtype=float, copy=True
    )
    if matrix.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {matrix.shape}.")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if len(invalid := np.flatnonzero(~np.isfinite(matrix.data))):
        index = [int(axis[invalid[0]]) for axis in matrix.tocoo().coords]
        raise ValueError(f"{name}{index} is {matrix.data[invalid[0]]}; it must be finite.")
    return matrix


def check_count(name: str, value: Any, maximum: int) -> int:
    """Return `value` as an integer from 1 to `maximum`."""
    if not hasattr(value, "__index__") or not 1 <= value <= maximum:
        raise ValueError(f"{name} must be an integer from 1 to {maximum:,}, not {value!r}.")
    return operator.index(value)


def check_limits(name: str, values: ArrayLike, count: int) -> FloatArray:
    """Return a copy of `count` limits, which may be infinite. A scalar is broadcast."""
    array = convert_to_floats(name, values)
    if array.ndim and array.shape != (count,):
        raise ValueError(f"{name} must have shape {(count,)}, not {array.shape}.")
    if np.count_nonzero(np.isnan(array)):
        raise ValueError(f"{name} holds NaN or None. Write inf or -inf where there is no limit.")
    return array.copy() if array.ndim else np.full(count, array)


def check_range(name: str, value: float, minimum: float, maximum: float) -> float:
    """Return `value` as a float in the closed interval from `minimum` to `maximum`."""
    number = float(check_finite(name, value))
    if not minimum <= number <= maximum:
        raise ValueError(f"{name} must be between {minimum:g} and {maximum:g}, not {number:g}.")
    return number


def factorize_covariance(values: ArrayLike, size: int) -> FloatArray:
    """Return a square root F with F'F = covariance, by eigendecomposition. It may be singular."""
    covariance = check_finite("covariance", values, size, size)
    variances = covariance.diagonal()
    if variances.min() < -_COVARIANCE_TOLERANCE * variances.max():
        i = variances.argmin()
        raise CovarianceError(
            f"covariance[{i}, {i}] is {variances[i]:g}; a variance is never negative."
        )
    # The correlation matrix makes the tolerance relative to each entry's own scale.
    stds = np.sqrt(np.maximum(variances, 0.0))
    stds[stds == 0] = stds.max() or 1.0
    correlation = covariance / stds / stds[:, None]
    asymmetry = abs(correlation - correlation.T)
    if asymmetry.max() > _COVARIANCE_TOLERANCE:
        i, j = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise CovarianceError(
            f"covariance must be symmetric, but [{i}, {j}] is {covariance[i, j]:g} "
            f"and [{j}, {i}] is {covariance[j, i]:g}."
        )
    eigenvalues, eigenvectors = np.linalg.eigh((correlation + correlation.T) / 2)
    if eigenvalues[0] < -_COVARIANCE_TOLERANCE:
        raise CovarianceError(
            "covariance must be positive semidefinite, but its correlation matrix has the "
            f"eigenvalue {eigenvalues[0]:.3g}."
        )
    eigenvalues[eigenvalues < size * 4e-16 * eigenvalues[-1]] = 0.0
    return np.asarray((eigenvectors * np.sqrt(eigenvalues)).T * stds)
