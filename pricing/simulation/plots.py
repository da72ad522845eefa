"""Plot specifications, which runs build and the report renders."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from numpy.typing import ArrayLike


class Series(NamedTuple):
    """One data series. It has a policy's color if `name` is that policy's label."""

    name: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "dots", "reference"] = "line"
    band: tuple[ArrayLike, ArrayLike] | None = None


class Plot(NamedTuple):
    """One chart."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]


class FigureSection(NamedTuple):
    """A section of the report."""

    heading: str
    caption: str
    plots: Sequence[Plot]
