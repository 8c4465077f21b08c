import numpy as np
import pandas as pd
import pytest

from dxnv.engine.labels import LabelFormat


@pytest.mark.parametrize(
    ("y", "marker", "values"),
    [
        (np.array([-1, np.nan, 2]), None, [-1, 2]),
        (np.array([1, None, 2]), None, [1, 2]),
        (np.array([True, pd.NA, False]), None, [True, False]),
        (np.ma.masked_equal([1, 9, 2], 9), None, [1, 2]),
        (np.array([1, -1, 2]), -1, [1, 2]),
        (np.array(["a", "-1", "b"]), -1, ["a", "b"]),
        (np.array(["a", "-1.0", "b"]), -1, ["a", "b"]),
        (np.array(["a", "-1", "b"]), -1.0, ["a", "b"]),
        (np.array([1, -1, 2]), "-1", [1, 2]),
        (np.array(["a", -1, "b"], dtype=object), "-1", ["a", "b"]),
        (np.array(["a", "", "b"]), None, ["a", "b"]),
        (np.array([b"a", b"", b"b"]), None, ["a", "b"]),
        (np.array(["a", "?", "b"]), "?", ["a", "b"]),
        (np.array(["a", np.nan, "b"], dtype=object), None, ["a", "b"]),
        (np.array(["a", "", "b"], dtype=np.dtypes.StringDType()), None, ["a", "b"]),
    ],
)
def test_every_marker_leaves_a_row_unlabelled(y, marker, values):
    labels = LabelFormat(classes=True, unlabelled=marker).read(y, None)
    assert (labels.positions.tolist(), labels.values.tolist()) == ([0, 2], values)


@pytest.mark.parametrize(
    ("classes", "y", "weights", "message"),
    [
        (False, np.array([[1, 2], [1, np.nan]]), None, "Row 11 of y has some targets"),
        (False, np.array([1, np.inf]), None, "infinity at row 11"),
        (False, np.array([np.nan, -1.79e308]), None, "-1.79e.308 at row 11 .* with NaN"),
        (False, np.array([[1, 1], [1, -3.4e38]], "f4"), None, "-3.4e.38 at row 11"),
        (False, np.array(["", "a"]), None, "'a' at row 11"),
        (False, np.ones(2), np.array([1, -1]), "sample_weight is -1.0 at row 11"),
        (True, np.array([1, 1.5]), None, "1.5 at row 11"),
        (True, np.array([1, "a"], dtype=object), None, "mixes text and numbers"),
    ],
)
def test_a_bad_label_is_refused_by_its_global_row(classes, y, weights, message):
    with pytest.raises(ValueError, match=message):
        LabelFormat(classes).read(y, weights, first=10)


@pytest.mark.parametrize("dtype", [str, bytes, object, np.dtypes.StringDType()])
def test_the_labels_of_a_class_share_one_string(dtype):
    y = np.array([str(row % 3).ljust(200, "x") for row in range(90)], dtype)
    values = LabelFormat(classes=True).read(y, None).values
    assert values.nbytes == 8 * 90
    assert len({id(value) for value in values}) == 3
