import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from codeclab.errors import CodeclabError

DATA = Path(__file__).parent / "data"


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def expected_pixels(processor, image):
    """One call to Pillow, then the normalisation as one expression."""
    rows, columns = processor.grid(*image.shape[:2])
    size = columns * processor.token_patch, rows * processor.token_patch
    resized = np.asarray(Image.fromarray(image).resize(size, Image.Resampling.LANCZOS), np.float32)
    mean, std = np.float32(processor.image_mean), np.float32(processor.image_std)
    return ((resized / np.float32(255) - mean) / std).transpose(2, 0, 1)


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype == np.float32
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32), strict=True)


def refusal(function, *args, **kwargs):
    """The one-line message with which a call is refused."""
    with pytest.raises(CodeclabError) as caught:
        function(*args, **kwargs)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def python(*args, env=None):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)
