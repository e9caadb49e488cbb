"""Delays and flat vocabularies, and their inverses."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeclab import CodeclabError
from codeclab.data import delay, drop_repeats, flatten_codes, undelay, unflatten_codes

CODES = np.array([[1, 4, 7], [2, 5, 8]], np.int32)
DELAYS = st.lists(st.integers(0, 6), min_size=1, max_size=5)


def random_codes(*shape):
    return np.random.default_rng(0).integers(9, size=shape, dtype=np.int32)


def test_worked_values():
    assert delay(CODES, [0, 2, 1], fill=9).tolist() == [[1, 9, 9], [2, 9, 7], [9, 4, 8], [9, 5, 9]]
    assert flatten_codes(CODES, 10, offset=100).tolist() == [101, 114, 127, 102, 115, 128]


@given(delays=DELAYS, frames=st.integers(0, 8), leading=st.sampled_from([(), (2,), (1, 3)]))
def test_each_is_undone_exactly(delays, frames, leading):
    codes = random_codes(*leading, frames, len(delays))
    moved = delay(codes, delays, fill=9)
    assert moved.shape == (*leading, frames + max(delays), len(delays))
    assert (moved != 9).sum() == codes.size
    np.testing.assert_array_equal(undelay(moved, delays), codes, strict=True)
    flat = flatten_codes(codes, 9, offset=5)
    np.testing.assert_array_equal(
        unflatten_codes(flat, len(delays), 9, offset=5), codes, strict=True
    )


@given(delays=DELAYS, frames=st.integers(0, 8), steps=st.integers(0, 8))
def test_a_prompt_is_the_start_of_its_clip_and_any_start_gives_whole_frames(delays, frames, steps):
    clip = random_codes(8, len(delays))
    whole = delay(clip, delays, fill=9)
    np.testing.assert_array_equal(delay(clip[:frames], delays, fill=9)[:frames], whole[:frames])
    np.testing.assert_array_equal(
        undelay(whole[:steps], delays), clip[: max(steps - max(delays), 0)]
    )


def test_under_jit():
    @jax.jit
    def there_and_back(codes):
        moved, flat = delay(codes, (0, 2, 1), -100), flatten_codes(codes, 10)
        return moved, flat, undelay(moved, (0, 2, 1)), unflatten_codes(flat, 3, 10)

    expected = delay(CODES, (0, 2, 1), -100), flatten_codes(CODES, 10), CODES, CODES
    for found, wanted in zip(there_and_back(CODES), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_only_a_repeat_of_the_first_code_drops_a_frame():
    codes = [[1, 0], [1, 5], [1, 6], [2, 6], [1, 6]]
    assert drop_repeats(codes).tolist() == [[1, 0], [2, 6], [1, 6]]
    assert drop_repeats(CODES[:0]).shape == (0, 3)


def test_small_integers_do_not_overflow():
    assert flatten_codes(np.uint8([[255, 255]]), 256).tolist() == [255, 511]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: delay(CODES.T, [0, 1, 2], 9), "has 3 values for 2 codebooks"),
        (lambda: delay(CODES, [0, -1, 2], 9), "a delay"),
        (lambda: delay(CODES.astype(np.uint8), [0, 1, 2], 256), "fill.* 255"),
        (lambda: undelay(CODES / 2, [0, 1, 2]), "give integers"),
        (lambda: drop_repeats(CODES[None]), "give one clip's"),
        (lambda: flatten_codes(CODES, 8), r"8 at \[1, 2\] is outside"),
        (lambda: unflatten_codes([0, 10, 0], 2, 10), "drop the last 1"),
        (lambda: unflatten_codes([0, 10, 0, 5], 2, 10), "5 in frame 1 is not of codebook 1"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(CodeclabError, match=cause):
        call()
