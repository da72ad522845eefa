"""Idempotent recording of the outcomes of logged decisions."""

from typing import Any

import numpy as np

from pricing.common.labeled_inputs import convert_to_array
from pricing.common.validation import check_integer
from pricing.pricers.observations import read_observations
from pricing.storage.base import LEARNED, REVISED, CatalogueStore

_OUTCOME_FIELDS = ("units", "exposure", "sold_out")
MAX_ID = 2**53


def record_outcomes(
    store: CatalogueStore, curve: int, decision_ids: Any, outcome: tuple[Any, ...], replace: bool
) -> None:
    """Validate and store the (units, exposure, sold_out) of decisions: all of them, or none.

    Totals may only grow, unless `replace` is set, so a delayed retry cannot erase a later report.
    """
    ids, values = _read_outcomes(curve, decision_ids, outcome)
    # Locking several rows could deadlock with `learn`, so a batch excludes it.
    with store.begin_transaction("rows" if len(ids) == 1 else "exclusive"):
        store.read_header()
        records = store.get_decisions(ids).records
        if len(records) < len(ids):
            unknown = np.setdiff1d(ids, records["id"])[0]
            raise ValueError(f"There is no decision {unknown}. Pass the `id` that `decide` gave.")
        old = np.column_stack([records[field] for field in _OUTCOME_FIELDS])
        is_lower = records["is_reported"] & (values[:, :2] < old[:, :2]).any(axis=1)
        if is_lower.any() and not replace:
            record = records[is_lower.argmax()]
            raise ValueError(
                f"Decision {record['id']} already has units={record['units']:g} and exposure="
                f"{record['exposure']:g}. To lower either, pass `replace=True`."
            )
        if not replace:
            values[:, 2] = np.maximum(values[:, 2], old[:, 2])
        is_different = (values != old).any(axis=1)
        needs_write = is_different | ~records["is_reported"]
        records["status"][is_different & (records["status"] == LEARNED)] = REVISED
        records["units"], records["exposure"], records["sold_out"] = values.T
        records["is_reported"] = True
        store.update_outcomes(records[needs_write])


def _read_outcomes(curve: int, decision_ids: Any, outcome: tuple[Any, ...]) -> tuple[Any, Any]:
    """Return sorted, distinct ids, and a row of `_OUTCOME_FIELDS` for each."""
    if hasattr(decision_ids, "propensity"):
        decision_ids = decision_ids.id  # A `Decision`, or a DataFrame of them.
    numbers = np.atleast_1d(convert_to_array("`decision`", decision_ids))
    is_valid = (numbers >= 0) & (numbers <= MAX_ID) & (numbers == np.floor(numbers))
    if numbers.ndim > 1:
        raise ValueError("`decision` must be an id, or a list of ids.")
    if not is_valid.all():
        check_integer("`decision`", float(numbers[is_valid.argmin()]), 0, MAX_ID)
    values = np.empty((len(numbers), len(outcome)))
    for column, name, value in zip(values.T, _OUTCOME_FIELDS, outcome, strict=True):
        array = convert_to_array(f"`{name}`", value)
        if array.shape not in ((), numbers.shape):
            raise ValueError(f"`{name}` needs one value, or one for each of {len(numbers)} ids.")
        column[:] = array
    _check_values(curve, values)
    if len(numbers) == 1:
        return numbers.astype(np.int64), values
    ids, first, inverse = np.unique(
        numbers.astype(np.int64), return_index=True, return_inverse=True
    )
    if (is_conflict := (values != values[first][inverse]).any(axis=1)).any():
        repeated = ids[inverse[is_conflict.argmax()]]
        raise ValueError(f"Decision {repeated} is listed with different outcomes. Give its total.")
    return ids, values[first]


def _check_values(curve: int, values: Any) -> None:
    units, exposure, sold_out = values.T
    read_observations(curve, 1.0, units, np.empty((len(values), 0)), exposure, sold_out, None)
