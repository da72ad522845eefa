"""The `[[covariates]]` of a scenario: i.i.d., seasonal, AR(1) or replayed time series."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from pricing.common.files import check_file_size
from pricing.common.schema import ConfigModel
from pricing.simulation.scenario import BoundedFloat, NonNegativeFloat, UnitIntervalFloat
from solvers.arrays import FloatArray

MAX_REPLAY_BYTES = 200_000_000
_KEYS_BY_KIND = {
    "normal": {"mean", "sd"},
    "uniform": {"low", "high"},
    "on-off": {"chance"},
    "seasonal": {"mean", "amplitude", "period", "peak"},
    "autocorrelated": {"mean", "sd", "correlation"},
    "replay": {"values", "file", "column"},
}


class CovariateConfig(ConfigModel):
    """The process that generates one covariate. Subclasses add its effect on demand."""

    name: str
    kind: Literal["normal", "uniform", "on-off", "seasonal", "autocorrelated", "replay"] = "normal"
    mean: BoundedFloat = 0.0
    sd: NonNegativeFloat = 1.0
    low: BoundedFloat = 0.0
    high: BoundedFloat = 1.0
    chance: UnitIntervalFloat = 0.5
    amplitude: NonNegativeFloat = 1.0
    period: Annotated[NonNegativeFloat, Field(gt=0)] = 52.0
    peak: BoundedFloat = 1.0
    correlation: Annotated[BoundedFloat, Field(gt=-1, lt=1)] = 0.9
    values: tuple[BoundedFloat, ...] = ()
    file: str | None = None
    column: str | None = None

    @model_validator(mode="after")
    def _check_keys(self, info: ValidationInfo) -> Self:
        for key in sorted(self.model_fields_set - _KEYS_BY_KIND[self.kind]):
            if kinds := [f'"{kind}"' for kind, keys in _KEYS_BY_KIND.items() if key in keys]:
                raise ValueError(f'"{key}" needs kind = {" or ".join(kinds)}, not "{self.kind}".')
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g}).")
        if self.kind == "replay" and bool(self.values) == bool(self.file):
            raise ValueError('a replay needs either "values" or "file".')
        if self.file:
            path = (info.context or {})["directory"] / self.file
            vars(self).update(values=_read_column(path, self.column or self.name), file=str(path))
        return self


def list_replay_files(configs: Iterable[CovariateConfig]) -> list[str]:
    """Return the paths of the files that `configs` read."""
    return [config.file for config in configs if config.file]


class CovariateGenerator:
    """Generates one covariate for `width` products, independently if it is random."""

    def __init__(self, config: CovariateConfig, rng: np.random.Generator, width: int = 1) -> None:
        self._config, self._rng = config, rng
        self._values = np.array(config.values)
        if config.kind == "autocorrelated":
            self._filter_state = config.correlation * rng.standard_normal((1, width))

    def fill_values(self, rounds: Any, out: FloatArray) -> None:
        """Write the values of `rounds`, indexed from 0, to `out` of shape (round, product)."""
        config = self._config
        if config.kind in ("normal", "autocorrelated"):
            self._rng.standard_normal(out=out)
            if config.kind == "autocorrelated":
                self._apply_autoregression(out, config.correlation)
            if (config.mean, config.sd) != (0, 1):
                out *= config.sd
                out += config.mean
        elif config.kind == "uniform":
            out[:] = self._rng.uniform(config.low, config.high, out.shape)
        elif config.kind == "on-off":
            out[:] = self._rng.random(out.shape) < config.chance
        elif config.kind == "seasonal":
            angles = 2 * math.pi * (rounds[:, None] + 1 - config.peak) / config.period
            out[:] = config.mean + config.amplitude * np.cos(angles)
        else:
            out[:] = self._values[rounds % len(self._values), None]

    def _apply_autoregression(self, draws: FloatArray, correlation: float) -> None:
        from scipy.signal import lfilter

        coefficients = [math.sqrt(1 - correlation**2)], [1, -correlation]
        draws[:], self._filter_state = lfilter(*coefficients, draws, 0, self._filter_state)


def _read_column(path: Any, name: str) -> tuple[float, ...]:
    from pricing.tables.series import read_series
    from pricing.tables.sources import AmbiguousTableError

    check_file_size(path, MAX_REPLAY_BYTES)
    try:
        return tuple(read_series(path, name).tolist())
    except AmbiguousTableError as error:
        raise ValueError(
            f"{error.cause} Save the column as CSV in UTF-8, with plain numbers like 1234.5."
        ) from None
