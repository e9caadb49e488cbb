"""Pillow's Lanczos resize, cut into strips for threads without changing a byte.

Pillow resizes one axis, rounds to bytes, then resizes the other. Rows are independent while the
width changes and columns while the height does, so each pass can be cut along the other axis.
The rounding makes the order of the passes visible, and Pillow 13 changed that order for some
sizes. Strips are therefore used only where the installed Pillow's order is known.
"""

import functools
import itertools
import math
import random
from collections.abc import Callable

import numpy as np
from PIL import Image

from codeclab.vision.threads import thread_map

Size = tuple[int, int]  # width, height
Box = tuple[int, int, int, int]  # left, top, right, bottom
Rgb = Image.Image | np.ndarray  # mode RGB, or uint8 [H, W, 3]
Sink = Callable[[Box, Image.Image], None]
OrderRule = Callable[[Size, Size], bool]

_LANCZOS = Image.Resampling.LANCZOS
_MIN_STRIP_PIXELS = 100_000  # a thread costs more than it saves on less
_MAX_STRIP_PIXELS = 3_000_000  # the allocator reuses blocks this small; larger ones page in anew
_MIN_STRIP_SIDE = 64  # each strip computes the filter weights again


def size_of(image: Rgb) -> Size:
    return image.size if isinstance(image, Image.Image) else (image.shape[1], image.shape[0])


def resize_whole(image: Rgb, target: Size) -> Image.Image:
    whole = image if isinstance(image, Image.Image) else Image.fromarray(image)
    return whole.resize(target, _LANCZOS)


def resize(image: Rgb, target: Size, threads: int, sink: Sink) -> None:
    """Hand `sink` each piece of the resized image with its place, on up to `threads` threads."""
    size = size_of(image)
    pixels = max(size[0] * size[1], target[0] * target[1])
    wanted = threads * math.ceil(pixels / threads / _MAX_STRIP_PIXELS)
    strips = min(wanted, pixels // _MIN_STRIP_PIXELS, min(*size, *target) // _MIN_STRIP_SIDE)
    # Pillow 12.3 has a third order, for images over 100 times as tall as wide.
    if strips > 1 and size[1] <= 100 * size[0] and (rule := _installed_order()):
        _resize_strips(image, target, rule(size, target), strips, threads, sink)
    else:
        sink((0, 0, *target), resize_whole(image, target))


def _resize_strips(
    image: Rgb, target: Size, height_first: bool, count: int, threads: int, sink: Sink
) -> None:
    size = size_of(image)
    halfway = (size[0], target[1]) if height_first else (target[0], size[1])

    crossing = _cut(halfway, target, min(count, threads), not height_first)
    buffers = [(Image.new("RGB", _extent(box), None), box, result) for box, result in crossing]

    def first_pass(boxes: tuple[Box, Box]) -> None:
        source, place = boxes
        piece = resize_whole(_crop(image, source), _extent(place))
        for buffer, box, _ in buffers:  # each keeps the part that falls inside it
            buffer.paste(piece, (place[0] - box[0], place[1] - box[1]))

    def second_pass(strip: tuple[Image.Image, Box, Box]) -> None:
        buffer, _, place = strip
        sink(place, resize_whole(buffer, _extent(place)))

    thread_map(first_pass, _cut(size, halfway, count, height_first), threads)
    thread_map(second_pass, buffers, threads)


def _cut(before: Size, after: Size, count: int, upright: bool) -> list[tuple[Box, Box]]:
    """Each strip's box before and after a pass. Upright strips are for a change of height."""
    length = before[0] if upright else before[1]
    spans = itertools.pairwise(length * i // count for i in range(count + 1))
    if upright:
        return [((a, 0, b, before[1]), (a, 0, b, after[1])) for a, b in spans]
    return [((0, a, before[0], b), (0, a, after[0], b)) for a, b in spans]


def _extent(box: Box) -> Size:
    return box[2] - box[0], box[3] - box[1]


def _crop(image: Rgb, box: Box) -> Rgb:
    if isinstance(image, Image.Image):
        return image.crop(box)
    return image[box[1] : box[3], box[0] : box[2]]


def _height_first_in_pillow_13(size: Size, target: Size) -> bool:
    return size[1] - target[1] > max(0, 2 * (size[0] - target[0]))


def _height_first_before_pillow_13(size: Size, target: Size) -> bool:
    return False


@functools.cache
def _installed_order() -> OrderRule | None:
    """The rule that reproduces this Pillow on both sides of each known threshold, if one does."""
    noise = np.frombuffer(random.Random(0).randbytes(24 * 24 * 3), np.uint8).reshape(24, 24, 3)
    size = size_of(noise)
    targets = [(20, 16), (20, 15), (20, 23), (8, 30), (30, 23), (30, 25), (25, 40), (23, 6)]

    def reproduces(rule: OrderRule, target: Size) -> bool:
        joined = Image.new("RGB", target)
        _resize_strips(noise, target, rule(size, target), 2, 1, lambda box, p: joined.paste(p, box))
        return joined == resize_whole(noise, target)

    for rule in (_height_first_in_pillow_13, _height_first_before_pillow_13):
        if all(reproduces(rule, target) for target in targets):
            return rule
    return None
