"""Building blocks of saved-state schemas. This imports pydantic: import it only to save or load."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeInt


class StateModel(BaseModel):
    """Base class of the saved-state schemas. Unknown keys are an error."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class RandomState(StateModel):
    """A PCG64 generator in hexadecimal, and the number of rounds drawn from it since."""

    state: str
    inc: str
    position: NonNegativeInt = 0


def assign_array(name: str, target: NDArray[Any], values: Any, index: Any = ...) -> None:
    """Set `target[index] = values` without broadcasting. `name` labels a shape error."""
    if (shape := np.shape(values)) != target[index].shape:
        raise ValueError(f"{name} has the shape {shape}, expected {target[index].shape}")
    target[index] = values
