import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dxnv.formats.cubes.grid import GridIndex


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=3),
    st.integers(1, 60),
)
def test_tiles_number_every_cell_once(sides, most):
    shape, chunks = zip(*sides, strict=True)
    index, grid = GridIndex.of(shape, chunks, most, most), np.full(shape, -1)
    for rows, region in index.covering(0, grid.size):
        grid[region] = np.arange(rows.start, rows.stop).reshape(grid[region].shape)
    cells = np.indices(shape).reshape(len(shape), -1)
    assert sorted(grid.ravel()) == list(range(grid.size))
    assert_array_equal(index.rows_of(cells), grid.ravel())
    assert_array_equal(index.indices_of(grid.ravel()), cells)
