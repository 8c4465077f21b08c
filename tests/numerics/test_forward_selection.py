import numpy as np
import pytest
from numpy.testing import assert_allclose

from dxnv.numerics.solvers.forward_selection import forward_selection

RNG = np.random.default_rng(0)
FEATURES, TARGETS = RNG.normal(size=(50, 12)) @ RNG.random((12, 12)), RNG.normal(size=(50, 2))


@pytest.mark.parametrize("prices", [np.ones(12), np.linspace(1, 4, 12)], ids=["equal", "rising"])
def test_every_step_takes_the_function_that_gains_most_for_its_price(prices):
    gram, cross = FEATURES.T @ FEATURES + np.eye(12), FEATURES.T @ TARGETS

    def weights(kept):
        return np.linalg.solve(gram[np.ix_(kept, kept)], cross[kept])

    def gain(kept):
        return np.sum(cross[kept] * weights(kept))

    kept = []
    for positions, factor, coefficients in forward_selection(gram, cross, 6, prices=prices):
        others = set(range(12)) - set(kept)
        kept.append(max(others, key=lambda j: (gain([*kept, j]) - gain(kept)) / prices[j]))
        assert positions.tolist() == kept
        assert_allclose(np.linalg.solve(factor[:, kept], coefficients), weights(kept))
    assert len(kept) == 6


def test_the_first_of_copies_is_taken_and_selection_ends_when_all_others_are_dependent():
    copies = np.hstack([FEATURES[:, :3], 3 * FEATURES[:, :3]])
    gram, cross = copies.T @ copies, copies.T @ TARGETS
    *_, last = forward_selection(gram, cross, 5, least_share=1e-10, tie_share=1e-6)
    assert sorted(last.positions) == [0, 1, 2]
