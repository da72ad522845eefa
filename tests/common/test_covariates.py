"""One-hot encoding of categorical covariates, and errors for invalid values."""

import numpy as np
import pandas as pd
import pytest

from pricing.common.covariates import CovariateReader

TABLE = pd.DataFrame({"heat": [1.5, 2, 3], "device": ["ios", "web", "ios"], "other": 0})
READER = CovariateReader(["device", "heat"]).fit_categories(TABLE)


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_encoding_matches_pandas_dummies(dtype):
    expected = pd.get_dummies(TABLE, prefix_sep="=")[list(READER.feature_names)]
    assert READER.read_values(TABLE.astype({"device": dtype})).tolist() == expected.values.tolist()


@pytest.mark.parametrize(
    "row", [["web", 2], ("web", "2"), {"heat": 2, "device": "web"}, TABLE.iloc[1]]
)
def test_every_form_of_row_gives_the_same_features(row):
    assert READER.read_values(row).tolist() == [0, 2, 1]
    assert READER.fit_categories(row) is READER


def test_new_category_is_appended_only_when_fitted():
    assert READER.read_values(["tv", 4]).tolist() == [0, 4, 0]
    extended = READER.fit_categories(["tv", 4])
    assert extended.feature_names == ("device=ios", "heat", "device=web", "device=tv")
    assert extended.feature_sources == (0, 1, 0, 0)
    assert extended.read_values(["tv", 4]).tolist() == [0, 4, 0, 1]


def test_numeric_text_is_a_number():
    reader = CovariateReader(["heat"]).fit_categories(["21.5"])
    assert (reader.categories, reader.read_values(["21.5"]).tolist()) == ((), [21.5])


@pytest.mark.parametrize(
    ("reader", "values", "message"),
    [
        (READER, ["ios", "warm"], "\"heat\" must be a number, not 'warm'"),
        (READER, ["ios", np.nan], '"heat" must be finite'),
        (READER, [["ios", 1], [None, 1]], '"device" in row 1 must be text'),
        (READER, [3, 1], '"device" must be text'),
        (READER, ["ios"], "needs 2 values"),
        (READER, {"device": ["a", "b"], "heat": [1, 2, 3]}, "equal lengths"),
        (READER, {"device": list(map("id{}".format, range(501))), "heat": 0}, "500 categories"),
        (CovariateReader(["heat"]), {"heat": ["21.5", "n/a"]}, "mixes numbers with text"),
        (CovariateReader(["heat"], is_fitted=True), ["n/a"], "must be a number"),
    ],
)
def test_invalid_values_raise_specific_errors(reader, values, message):
    with pytest.raises(ValueError, match=message):
        reader.fit_categories(values).read_values(values)
