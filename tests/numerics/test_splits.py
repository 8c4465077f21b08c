import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold

from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.survey.splits import folds, forward, holdout, out_of_fold, validation_size


def sample_of(n_rows, **fields):
    return Sample(np.arange(n_rows), np.zeros((n_rows, 1)), **({"y": np.zeros(n_rows)} | fields))


@pytest.mark.parametrize(
    ("count", "last", "training", "test"),
    [
        (2, False, [2, 3, 4], [0, 1]),
        (2, True, [0, 1, 2], [3, 4]),
        (0, True, [0, 1, 2, 3, 4], [0, 1, 2, 3, 4]),
    ],
)
def test_a_holdout_takes_one_end_of_the_sample(count, last, training, test):
    sample = sample_of(5)
    split = holdout(sample, count, last=last)
    assert [sample.take(side).keys.tolist() for side in split] == [training, test]


def test_a_fifth_is_held_out_unless_the_rows_are_very_few_or_very_many():
    assert [validation_size(sample_of(n)) for n in (19, 20, 104, 20_000)] == [0, 4, 20, 2000]


def test_stratified_folds_share_out_every_class():
    y = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [30, 6, 3]))
    found = folds(sample_of(39, y=y), 3, stratify=True)
    assert [np.bincount(y[test]).tolist() for test in found] == [[10, 2, 1]] * 3


@pytest.mark.parametrize("n_groups", [2, 7, 90])
@pytest.mark.parametrize("kind", [int, float, str])
def test_grouped_folds_are_scikit_learns(n_groups, kind):
    groups = np.random.default_rng(0).integers(n_groups, size=200).astype(kind)
    codes = pd.factorize(groups)[0]
    expected = GroupKFold(min(5, n_groups)).split(codes, groups=codes)
    for found, (_, test) in zip(folds(sample_of(200, groups=groups), 5), expected, strict=True):
        assert_array_equal(found, test)


def test_one_group_cannot_be_held_out():
    with pytest.raises(ValueError, match="all in one group"):
        folds(sample_of(9, groups=np.ones(9)), 3)


def test_each_row_is_predicted_once_from_the_other_folds():
    def predict(training, test):
        return np.tile(np.isin(np.arange(5), training), (len(test), 1))

    steps = []
    seen = out_of_fold(folds(sample_of(5), 2), predict, (5,), steps.append)
    assert_array_equal(seen, np.add.outer(range(5), range(5)) % 2)
    assert steps == [0, 1, 2]


def test_a_holdout_takes_its_share_of_the_groups_whole():
    groups = np.random.default_rng(0).integers(20, size=300)
    training, test = holdout(sample_of(300, groups=groups), 60)
    assert len(set(groups[test])) == 4
    assert_array_equal(training, np.flatnonzero(~np.isin(groups, groups[test])))


def test_a_forward_split_keeps_a_date_together():
    training, test = forward(np.array([3, 1, np.nan, 2, 3, 1, 2, 4]), share=0.4)
    assert (training.tolist(), test.tolist()) == ([1, 3, 5, 6], [0, 4, 7])
    assert not len(forward(np.ones(5), share=0.4).test)
