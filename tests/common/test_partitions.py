"""A partitioned collection gives the same results in memory and on disk."""

import pytest

from pricing.common.partitions import Partitions, open_workspace


def test_stored_partitions_match_those_in_memory_and_leave_no_files():
    with open_workspace(1, None) as workspace:
        stored = Partitions([workspace.store_value(value) for value in (17, 23)], workspace)
        for partitions in (Partitions([17, 23]), stored):
            quotients, remainders = partitions.transform(divmod, [5, 7])
            assert (quotients.map(float), remainders) == ([3.0, 3.0], [2, 2])
        stored.delete_files()
        assert set(workspace.directory.iterdir()) == set(quotients.items)
    assert not workspace.directory.exists()
    with pytest.raises(RuntimeError, match="Set TMPDIR"):
        quotients.map(float)
