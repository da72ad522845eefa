"""Batches of observed sales, which are validated in full and applied atomically."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pricing.common.labeled_inputs import UNNAMED, LabeledReader, convert_to_array
from pricing.common.validation import MAX_MAGNITUDE, check_array, check_float, check_scale
from pricing.demand.curves import CONSTANT_ELASTICITY, CURVES, LINEAR, LOGIT
from pricing.demand.online import OnlineDemandModel, SalesObservation, update_model
from solvers.arrays import FloatArray
from solvers.jit import compile_kernel, jit_kernel

# About 0.1 s of work, after which Python can handle SIGINT.
OPERATIONS_PER_CHUNK = 30_000_000
_SINGLE_PRODUCT = LabeledReader("product", UNNAMED)


class ObservationBatch(NamedTuple):
    """Sales by round and product. `covariates` is (round, covariate) and `times` is (round,).

    A time of NaN is one unit after the latest.
    """

    prices: FloatArray
    covariates: FloatArray
    units: FloatArray
    exposures: FloatArray
    sold_out: FloatArray
    times: FloatArray


EXAMPLE_BATCH = ObservationBatch._make([*np.zeros((5, 1, 1)), np.zeros(1)])
"""Gives `compile_kernel` the types of a batch."""


def check_observation(
    curve: int, price: Any, units: Any, exposure: Any, sold_out: Any, suffix: str = ""
) -> None:
    """Raise a ValueError if one observation is invalid. `suffix` follows the parameter's name."""
    if check_float(f"price{suffix}", price, 0, MAX_MAGNITUDE) == 0 and curve == CONSTANT_ELASTICITY:
        raise ValueError(f"price{suffix} must be above 0 for constant-elasticity demand.")
    if check_float(f"units{suffix}", units, -MAX_MAGNITUDE, MAX_MAGNITUDE) < 0 and curve != LINEAR:
        raise ValueError(
            f"units{suffix} must be at least 0 for {CURVES[curve]} demand, which counts sales, "
            f"not {units}."
        )
    check_scale(f"exposure{suffix}", exposure)
    if curve == LOGIT and float(units) > float(exposure):
        raise ValueError(
            f"units{suffix} ({float(units):g}) exceeds exposure ({float(exposure):g}). With logit "
            "demand, units counts the visitors who bought, and `exposure` all the visitors."
        )
    if sold_out not in (0, 1):
        raise ValueError(f"sold_out{suffix} must be True or False, not {sold_out!r}.")


def build_batch(
    prices: FloatArray,
    covariates: FloatArray,
    units: FloatArray,
    exposures: FloatArray,
    sold_out: FloatArray,
    time: Any = None,
) -> ObservationBatch:
    """Broadcast arrays of shape (product,) or (round, product) to the rounds of `units`."""
    times = np.array([math.nan]) if time is None else _read_column("time", time)
    if time is not None:
        check_array("time", times.ravel(), (None,))
    if covariates.ndim == 1 and len(covariates):
        covariates = covariates[None]
    tables = (prices, covariates, units, exposures, sold_out, times)
    row_count = len(units) if units.ndim == 2 else 1
    for name, table in zip(ObservationBatch._fields, tables, strict=True):
        if table.ndim == 2 and len(table) != row_count:
            raise ValueError(
                f"A batch needs equal lengths: units has {row_count} and {name} {len(table)}."
            )
    *arrays, times = (
        table if table.ndim == 2 else table[None].repeat(row_count, axis=0) for table in tables
    )
    return ObservationBatch._make([*arrays, times.ravel()])


def check_batch(
    batch: ObservationBatch, products: LabeledReader, curve: int, is_inventory: bool = False
) -> None:
    """Raise a ValueError for the first invalid observation.

    With `is_inventory`, units are nonnegative, and a price is positive, or NaN if nothing sold.
    """
    flat_index = _compile_batch_check()(batch, curve, is_inventory)
    if flat_index < 0:
        return
    row, product = divmod(flat_index, len(products))
    suffix = products.format_label("", product, row if len(batch.times) > 1 else None)
    tables = (batch.prices, batch.units, batch.exposures, batch.sold_out)
    price, units, exposure, sold_out = (table[row, product].item() for table in tables)
    check_observation(curve, 1.0 if is_inventory else price, units, exposure, sold_out, suffix)
    check_float(f"units{suffix}", units, 0)
    raise ValueError(
        f"price{suffix} must be a finite number above 0, or None if nothing was sold, not {price}."
    )


def read_observations(
    curve: int,
    price: Any,
    units: Any,
    covariates: FloatArray,
    exposure: Any,
    sold_out: Any,
    time: Any,
) -> ObservationBatch:
    """Return a validated batch for one product. A scalar argument applies to every round."""
    batch = build_batch(
        _read_column("price", price),
        covariates,
        _read_column("units", units),
        _read_column("exposure", exposure),
        _read_column("sold_out", sold_out),
        time,
    )
    check_batch(batch, _SINGLE_PRODUCT, curve)
    return batch


def update_from_batch(model: OnlineDemandModel, batch: ObservationBatch) -> None:
    """Update one product's model from every round of `batch`, or from none if interrupted."""
    update_in_chunks(partial(_update_from_rows, model), batch, model, 100 + model.factor.size)


def update_in_chunks(
    update_state: Callable[[ObservationBatch], None],
    batch: ObservationBatch,
    arrays: Iterable[NDArray[Any]],
    operations_per_round: int,
) -> None:
    """Pass `batch` to `update_state` in chunks, and restore `arrays` if that is interrupted."""
    if len(batch.times) == 1:
        update_state(batch)
        return
    chunk_size = max(1, OPERATIONS_PER_CHUNK // operations_per_round)
    with rollback_on_error(arrays):
        for start in range(0, len(batch.times), chunk_size):
            update_state(ObservationBatch(*(array[start : start + chunk_size] for array in batch)))


@contextmanager
def rollback_on_error(arrays: Iterable[NDArray[Any]]) -> Iterator[None]:
    """Restore the contents of `arrays` if the block raises or is interrupted."""
    # Copied as bytes, because NumPy copies records one field at a time.
    snapshots = [(array, array.tobytes()) for array in arrays]
    try:
        yield
    except BaseException:
        for array, content in snapshots:
            array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)
        raise


def _read_column(parameter: str, values: Any) -> FloatArray:
    """Return shape (1,) for a scalar, and (round, 1) for a sequence."""
    array = convert_to_array(parameter, values)
    if array.ndim > 1:
        raise ValueError(f"{parameter} must have the shape (any), not {array.shape}.")
    return array.reshape(*array.shape, 1)


@cache
def _compile_batch_check() -> Callable[[ObservationBatch, int, bool], int]:
    return compile_kernel(_find_invalid_observation, EXAMPLE_BATCH, 0, False)


@jit_kernel
def _find_invalid_observation(batch: ObservationBatch, curve: int, is_inventory: bool) -> int:
    """Return the flat index of the first observation that `check_batch` rejects, or -1."""
    min_units = -MAX_MAGNITUDE if curve == LINEAR and not is_inventory else 0.0
    allows_zero_price = curve != CONSTANT_ELASTICITY and not is_inventory
    round_count, product_count = batch.units.shape
    for row in range(round_count):
        for product in range(product_count):
            price, units = batch.prices[row, product], batch.units[row, product]
            is_off_sale = is_inventory and math.isnan(price) and units == 0
            if not (
                (0 < price <= MAX_MAGNITUDE or (price == 0 and allows_zero_price) or is_off_sale)
                and min_units <= units <= MAX_MAGNITUDE
                and (curve != LOGIT or units <= batch.exposures[row, product])
                and 1 / MAX_MAGNITUDE <= batch.exposures[row, product] <= MAX_MAGNITUDE
                and batch.sold_out[row, product] * (1 - batch.sold_out[row, product]) == 0
            ):
                return int(row * product_count + product)
    return -1


@jit_kernel
def _update_from_rows(model: OnlineDemandModel, batch: ObservationBatch) -> None:
    for row in range(len(batch.times)):
        sold_out = batch.sold_out[row, 0] != 0
        sale = SalesObservation(batch.units[row, 0], batch.exposures[row, 0], sold_out)
        update_model(model, batch.prices[row, 0], batch.covariates[row], sale, batch.times[row])
