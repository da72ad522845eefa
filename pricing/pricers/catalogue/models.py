"""Storage of stacked demand models: allocation, copying by index, and snapshots as bytes.

A snapshot is only a cache of the decision log. It starts with a digest of the arrays' layout, and
one that is damaged or from another layout is rejected, so that the caller replays the log.
"""

import hashlib
import zlib
from typing import Any

import numpy as np

from pricing.demand.online import OnlineDemandModel
from solvers.arrays import IntArray

MAX_MODEL_BYTES = 16e9


class ModelArrays:
    """A growable stack of models that have the shapes of `template`, which is their initial value.

    Arrays that start as zeros, such as the observation buffers, use no memory until written.
    """

    def __init__(self, template: OnlineDemandModel) -> None:
        self.template = template
        self._initial_rows = [_view_as_bytes(array[None])[0] for array in template]
        self._offsets = np.cumsum([0, *map(len, self._initial_rows)]).tolist()
        layout = repr([(array.dtype.descr, array.shape) for array in template])
        self._layout_digest = hashlib.sha256(layout.encode()).digest()[:8]
        self._count = 0
        self.stacked, self._rows = self._allocate_arrays(1)

    def check_size(self, count: int) -> None:
        """Raise a ValueError if `count` models would exceed `MAX_MODEL_BYTES`."""
        if (byte_count := count * self._offsets[-1]) > MAX_MODEL_BYTES:
            raise ValueError(
                f"{count:,} products with these covariates and categories would need "
                f"{byte_count / 1e9:,.0f} GB; the limit is {MAX_MODEL_BYTES / 1e9:g} GB."
            )

    def extend_to(self, count: int) -> None:
        """Append copies of the template until there are `count` models."""
        start, self._count = self._count, max(count, self._count)
        if count > len(self.stacked.state):
            stacked, new_rows = self._allocate_arrays(max(count, 2 * start))
            observed = np.flatnonzero(self.stacked.state["observation_count"][:start])
            for new, old, initial in zip(new_rows, self._rows, self._initial_rows, strict=True):
                selected = slice(start) if initial.any() else observed
                new[selected] = old[selected]
            self.stacked, self._rows = stacked, new_rows
        for rows, initial in zip(self._rows, self._initial_rows, strict=True):
            if initial.any():
                rows[start:count] = initial

    def reset_models(self, ids: IntArray) -> None:
        """Overwrite the models `ids` with the template."""
        for rows, initial in zip(self._rows, self._initial_rows, strict=True):
            rows[ids] = initial

    def copy_models(self, ids: IntArray) -> OnlineDemandModel:
        """Return a stack of copies of the models `ids`."""
        stacked, copies = self._allocate_arrays(len(ids))
        for copy, rows in zip(copies, self._rows, strict=True):
            np.take(rows, ids, axis=0, out=copy, mode="clip")
        return stacked

    def assign_models(self, ids: IntArray, models: OnlineDemandModel) -> None:
        """Overwrite the models `ids` with a stack of as many."""
        for rows, array in zip(self._rows, models, strict=True):
            rows[ids] = _view_as_bytes(array)

    def export_snapshot(self, index: int) -> bytes:
        """Return one model as compressed bytes, which include a checksum."""
        content = b"".join([rows[index].data for rows in self._rows])
        return self._layout_digest + zlib.compress(content, 1)

    def restore_snapshot(self, index: int, snapshot: bytes) -> bool:
        """Overwrite one model, or return False if `snapshot` is unusable."""
        size, prefix = self._offsets[-1], self._layout_digest
        try:
            content = np.frombuffer(
                zlib.decompress(snapshot[len(prefix) :], bufsize=size), np.uint8
            )
        except zlib.error:
            return False
        if not snapshot.startswith(prefix) or len(content) != size:
            return False
        for rows, start, stop in zip(self._rows, self._offsets, self._offsets[1:], strict=False):
            rows[index] = content[start:stop]
        return True

    def _allocate_arrays(self, count: int) -> tuple[OnlineDemandModel, list[Any]]:
        arrays = [np.zeros((count, *array.shape), array.dtype) for array in self.template]
        return OnlineDemandModel._make(arrays), list(map(_view_as_bytes, arrays))


def _view_as_bytes(array: Any) -> Any:
    """Return a view of shape (model, byte). NumPy copies bytes much faster than records."""
    row_size = array.itemsize * int(np.prod(array.shape[1:]))
    return array.reshape(-1).view(np.uint8).reshape(len(array), row_size)
