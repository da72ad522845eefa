"""Unit costs, as the file gives them or as assumed from a margin."""

from typing import NamedTuple

from solvers.arrays import BoolArray, FloatArray


class Costs(NamedTuple):
    """Each series' cost without tax, or NaN, and whether it is assumed.

    `tax` is the rate that prices include.
    """

    net: FloatArray
    assumed: BoolArray
    tax: float

    @property
    def gross(self) -> FloatArray:
        """The shelf price that just covers the cost."""
        return self.net * (1 + self.tax)
