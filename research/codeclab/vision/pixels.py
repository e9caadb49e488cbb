"""An RGB image to normalised, channels-first float32.

The arithmetic stays in NumPy, so the values cannot depend on how a GPU rounds a division.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from codeclab.vision.resize import Box, Rgb, resize

_BLOCK_VALUES = 1 << 18  # fits the cache, yet is large enough that threads seldom trade the GIL


def write_pixels(
    image: Rgb, mean: Sequence[float], std: Sequence[float], threads: int, *, out: np.ndarray
) -> None:
    """Fill float32 [3, H, W] with the image, resized to fit it."""

    def fill(box: Box, piece: Image.Image) -> None:
        left, top, right, bottom = box
        for k, band in enumerate("RGB"):
            plane = np.frombuffer(piece.tobytes("raw", band), np.uint8).reshape(piece.height, -1)
            normalise(plane, mean[k], std[k], out=out[k, top:bottom, left:right])

    resize(image, (out.shape[2], out.shape[1]), threads, fill)


def normalise(plane: np.ndarray, mean: float, std: float, *, out: np.ndarray) -> None:
    """uint8 [H, W] to float32 [H, W]. Folding the three steps into fewer changes the last bit."""
    step = max(1, _BLOCK_VALUES // plane.shape[1])
    scratch = np.empty_like(plane[:step], np.float32)
    for top in range(0, len(plane), step):
        levels = plane[top : top + step]
        block = scratch[: len(levels)]
        block[...] = levels
        block /= np.float32(255)
        block -= np.float32(mean)
        block /= np.float32(std)
        out[top : top + step] = block


def stays_finite(mean: float, std: float) -> bool:
    extremes = np.empty((1, 2), np.float32)
    with np.errstate(all="ignore"):
        normalise(np.array([[0, 255]], np.uint8), mean, std, out=extremes)
    return bool(np.isfinite(extremes).all())
