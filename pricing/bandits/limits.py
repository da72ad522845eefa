"""Size limits of the bandits."""

MAX_ARMS = 1_000_000
MAX_DIMENSIONS = 10_000
MAX_POSTERIOR_SIZE = 200_000_000  # Floats, or 1.6 GB.


def check_posterior_size(subject: str, float_count: int) -> None:
    """Raise a ValueError that starts with `subject` if `float_count` exceeds the limit."""
    if float_count > MAX_POSTERIOR_SIZE:
        raise ValueError(
            f"{subject} need {float_count:,} numbers, and the limit is {MAX_POSTERIOR_SIZE:,}."
        )
