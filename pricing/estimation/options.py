"""The options of a fit."""

from typing import NamedTuple


class Workers(NamedTuple):
    """The number of local processes, or the address of a Dask scheduler."""

    jobs: int | None = None
    cluster: str | None = None


class FitOptions(NamedTuple):
    """How to fit. `demand` and `season` are chosen from the data if None.

    `seed` is the one with which earlier price tests were drawn.
    """

    demand: str | None = None
    season: bool | None = None
    trend: bool = False
    workers: Workers = Workers()
    seed: int = 0
