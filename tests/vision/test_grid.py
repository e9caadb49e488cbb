import itertools
import platform
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codeclab.vision import Processor
from codeclab.vision.grid import tie_order
from tests.vision.helpers import DATA, refusal

sides = st.integers(1, 3000) | st.integers(1, 10**6)


def test_every_reference_grid():
    names = ("height", "width", "token_patch", "min_tokens", "max_tokens", "rows", "cols")
    with np.load(DATA / "grids.npz") as file:
        table = np.stack([file[name] for name in names], axis=1)
    wrong = [
        (height, width, patch, low, high)
        for height, width, patch, low, high, *grid in table
        if Processor(patch, 1, low, high).grid(height, width) != tuple(grid)
    ]
    assert len(table) == 4000
    assert wrong == []


@pytest.mark.parametrize(
    ("size", "bounds", "grid"),
    [
        ((500, 500), (1, 4096), (17, 17)),
        ((512, 512), (1, 4096), (19, 19)),
        ((1024, 1024), (1, 4096), (37, 37)),
        ((608, 5472), (1, 1024), (10, 95)),
        ((480, 640), (256, 256), (16, 16)),
        ((480, 640), (257, 257), (1, 257)),
        ((1, 3000), (1, 4096), (1, 108)),
        ((1, 3000), (64, 4096), (1, 439)),
        ((1, 200_000), (1, 4096), (1, 4096)),
    ],
)
def test_ties_tight_bounds_and_extreme_shapes(size, bounds, grid):
    assert Processor(14, 2, *bounds).grid(*size) == grid


@settings(max_examples=500)
@given(sides, sides, st.integers(1, 64), st.integers(1, 5000), st.integers(0, 3) | sides)
def test_tokens_stay_within_the_bounds(height, width, patch, low, slack):
    rows, columns = Processor(patch, 1, low, low + slack).grid(height, width)
    assert type(rows) is type(columns) is int
    assert min(rows, columns) >= 1
    assert low <= rows * columns <= low + slack


@given(st.integers(1, 64), st.integers(1, 64))
def test_an_image_that_fits_keeps_its_size(rows, columns):
    assert Processor().grid(28 * rows, 28 * columns) == (rows, columns)


@pytest.mark.skipif(
    platform.python_implementation() != "CPython" or sys.version_info >= (3, 14),
    reason="the order is that of CPython up to 3.13",
)
@settings(max_examples=300)
@given(st.integers(0, 5000), st.integers(0, 5000), st.booleans(), st.booleans())
def test_tie_order_is_that_of_a_set(row, column, down, across):
    grids = list(itertools.product((row, row + down), (column, column + across)))
    assert tie_order(grids) == list(set(grids))


@pytest.mark.parametrize("bad", [0, -3, 2.5, None, True, "28"])
def test_a_size_must_be_a_positive_whole_number(bad):
    assert f"height is {bad!r}" in refusal(Processor().grid, bad, 28)
    assert f"width is {bad!r}" in refusal(Processor().grid, 28, bad)
