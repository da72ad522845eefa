"""Exceptions of the solvers. Those caused by the input are subclasses of `ValueError`."""

from solvers.solution import Solution


class InfeasibleError(ValueError):
    """No point satisfies all the constraints."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message or "The polytope is empty: no point satisfies all its constraints. Relax one."
        )


class UnboundedError(ValueError):
    """The objective has no maximum, or a non-convex problem has an unbounded polytope."""


class CovarianceError(ValueError):
    """A covariance matrix is not symmetric and positive semidefinite."""


class SolverError(RuntimeError):
    """A back end failed on a valid problem."""


class TimeLimitError(SolverError):
    """A back end or a search exceeded `time_limit`.

    Attributes:
        solution: The best feasible point found and a proven bound, or None if the time ran out
            while the polytope was being checked or bounded.
    """

    solution: Solution | None = None


def create_unbounded_error(subject: str, index: int, sign: float) -> UnboundedError:
    """Return the error for a variable that is unbounded in the direction of `sign`."""
    return UnboundedError(
        f"{subject} is unbounded: x[{index}] can {'rise' if sign > 0 else 'fall'} without limit. "
        "Give it a bound, or add a constraint."
    )


def create_solver_error(library: str, status: object) -> SolverError:
    """Return the error for a library that stopped with an unusable `status`."""
    return SolverError(
        f"{library} failed on this problem ({status}). Try another back end, "
        "or rescale the variables so that the coefficients have similar magnitudes."
    )


def create_timeout_error(library: str, seconds: float) -> TimeLimitError:
    """Return the error for a library that exceeded a limit of `seconds`."""
    return TimeLimitError(f"{library} did not finish within {seconds:g} s. Increase `time_limit`.")
