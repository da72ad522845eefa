import numpy as np
import pandas as pd
import pytest

from pricing.numerics.segments import Segments


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("row_count", [0, 30, 5000])
def test_reductions_equal_those_of_pandas(row_count, is_sorted):
    rng = np.random.default_rng(0)
    ids, values = rng.choice([1, 2, 4, 7], row_count), rng.normal(size=row_count)
    ids = np.sort(ids) if is_sorted else ids
    segments, with_nan = Segments(ids, 9), np.where((values > 1) | (ids == 4), np.nan, values)
    for name, data in (("sum", values), ("sum", values > 0), ("min", with_nan), ("max", with_nan)):
        expected = pd.Series(data).groupby(ids).agg(name).reindex(range(9))
        expected = expected.fillna(0) if name == "sum" else expected
        np.testing.assert_allclose(getattr(segments, name)(data), expected.astype(float))
    assert segments.count_rows().tolist() == [(ids == index).sum() for index in range(9)]
