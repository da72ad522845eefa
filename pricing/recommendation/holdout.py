"""The holdout: a cluster-randomized control group whose prices are held.

A block is one group of products in one zone or, without zones, in one store. Substitutes are thus
in the same arm, and so are series that must share a price. Each block is assigned by a hash of its
labels, so that the assignment is the same every period and in every partition of the history.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pricing.numerics.hashing import draw_uniform
from pricing.sales.history import SeriesTable
from pricing.tables.headers import normalize_label
from solvers.arrays import BoolArray, IntArray

MIN_BLOCKS_PER_ARM = 2


class HoldoutBlocks(NamedTuple):
    """The block of each series and, for each block, its (group, location) labels and its arm."""

    block_index: IntArray
    labels: list[tuple[str, str]]
    is_holdout: BoolArray

    def select(self, indices: IntArray) -> "HoldoutBlocks":
        """Return the blocks of the series at `indices`, renumbered from 0."""
        blocks, block_index = np.unique(self.block_index[indices], return_inverse=True)
        labels = [self.labels[block] for block in blocks.tolist()]
        return HoldoutBlocks(block_index, labels, self.is_holdout[blocks])


def select_holdout(
    catalogue: SeriesTable, share: float, seed: int, same_price: bool = False
) -> BoolArray:
    """Return a mask of the series in the holdout, which has about `share` of the blocks.

    Raises:
        ValueError: `share` is positive, and either arm has fewer than `MIN_BLOCKS_PER_ARM` blocks.
    """
    if not share:
        return np.zeros(len(catalogue.product), dtype=bool)
    blocks = assign_blocks(catalogue, share, seed, same_price)
    check_block_counts(blocks.is_holdout, share, has_groups=any(catalogue.group))
    return blocks.is_holdout[blocks.block_index]


def assign_blocks(
    catalogue: SeriesTable, share: float, seed: int, same_price: bool = False
) -> HoldoutBlocks:
    """Form the blocks, and put each in the holdout with probability `share`.

    With `same_price`, a block spans all stores. Blocks that share a price are merged.
    """
    locations = [
        "" if same_price else zone or store
        for zone, store in zip(catalogue.zone, catalogue.store, strict=True)
    ]
    location_codes, location_labels = _encode_labels(locations)
    group_codes, group_labels = _encode_labels(catalogue.group)
    keys = group_codes * len(location_labels) + location_codes
    family_codes, family_labels = _encode_labels(catalogue.family)
    has_family = family_labels[family_codes] != ""
    price_codes = np.where(has_family, -1 - family_codes, catalogue.product_code)
    keys = _merge_linked_keys(keys, price_codes * len(location_labels) + location_codes)
    block_index, block_keys = pd.factorize(keys, sort=True)
    groups, block_locations = np.divmod(block_keys, len(location_labels))
    labels = list(zip(group_labels[groups], location_labels[block_locations], strict=True))
    draws = draw_uniform(seed, (("holdout", *label) for label in labels))[:, 0]
    return HoldoutBlocks(block_index, labels, draws < share)


def check_block_counts(is_holdout: BoolArray, share: float, *, has_groups: bool) -> None:
    """Raise ValueError unless both arms have `MIN_BLOCKS_PER_ARM` of the blocks in `is_holdout`."""
    block_count, holdout_count = len(is_holdout), int(is_holdout.sum())
    if min(holdout_count, block_count - holdout_count) >= MIN_BLOCKS_PER_ARM:
        return
    if not has_groups:
        remedy = (
            "Name the column of categories with `group`. If no product is a substitute for "
            "another, name the column of products."
        )
    elif block_count < 2 * MIN_BLOCKS_PER_ARM:
        remedy = "Name a finer `group` column, or include more stores."
    else:
        remedy = "Choose a `holdout` nearer 0.5, another `seed`, or a finer `group` column."
    raise ValueError(
        f"Too few blocks for a holdout: `holdout={share:g}` holds out {holdout_count:,} of "
        f"{block_count:,}, and at least {MIN_BLOCKS_PER_ARM} must be held out and "
        f"{MIN_BLOCKS_PER_ARM} repriced. A block is one group of products in one zone or store. "
        + remedy
    )


def _encode_labels(labels: list[str]) -> tuple[IntArray, np.ndarray]:
    """Return codes into the sorted, distinct, normalized labels, and those labels."""
    codes, distinct = pd.factorize(np.array(labels, dtype=object))
    normalized = np.array(list(map(normalize_label, distinct)), dtype=object)
    normalized_codes, normalized = pd.factorize(normalized, sort=True)
    return normalized_codes[codes], normalized


def _merge_linked_keys(keys: IntArray, links: IntArray) -> IntArray:
    """Return the smallest key of each connected component, by label propagation."""
    merged = pd.Series(keys)
    while True:
        linked = merged.groupby(links).transform("min")
        if linked.equals(merged):
            return np.asarray(merged)
        merged = linked.groupby(keys).transform("min")
