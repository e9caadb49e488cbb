import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from codeclab.vision import resize
from tests.vision.helpers import noise

sizes = st.tuples(st.integers(1, 120), st.integers(1, 120))


def pieces_of(image, target, threads):
    """How many pieces the image came in, once they are known to equal Pillow's one call."""
    pieces = []
    resize.resize(image, target, threads, lambda box, piece: pieces.append((box, piece)))
    joined = Image.new("RGB", target)
    for box, piece in pieces:
        joined.paste(piece, box)
    whole = image if isinstance(image, Image.Image) else Image.fromarray(image)
    assert joined.tobytes() == whole.resize(target, Image.Resampling.LANCZOS).tobytes()
    return len(pieces)


@given(sizes, sizes, st.integers(1, 5), st.booleans())
@example((50, 60), (40, 40), 2, False)  # the last size at which Pillow 13 does the width first
@example((50, 61), (40, 40), 2, False)
@example((50, 60), (50, 40), 3, True)
@example((50, 60), (40, 60), 3, True)
@example((4, 500), (8, 400), 2, False)
def test_strips_equal_one_call(size, target, threads, as_pillow):
    image = noise(size[1], size[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resize, "_MIN_STRIP_PIXELS", 1)
        patch.setattr(resize, "_MAX_STRIP_PIXELS", 2000)
        patch.setattr(resize, "_MIN_STRIP_SIDE", 1)
        pieces_of(Image.fromarray(image) if as_pillow else image, target, threads)


@pytest.mark.parametrize("size", [(1300, 900), (590, 1280), (1010, 1020), (300, 300)])
def test_large_images_are_shared_among_threads(size):
    assert pieces_of(noise(size[1], size[0]), (560, 728), threads=3) == 3


def test_small_images_are_not_cut():
    assert pieces_of(noise(200, 200), (196, 196), threads=8) == 1


def test_a_pillow_with_an_unknown_order_gets_one_call(monkeypatch):
    real = Image.Image.resize

    def height_always_first(image, size, resample):
        return real(real(image, (image.width, size[1]), resample), size, resample)

    monkeypatch.setattr(Image.Image, "resize", height_always_first)
    monkeypatch.setattr(resize, "_installed_order", resize._installed_order.__wrapped__)
    assert pieces_of(noise(600, 800), (560, 420), threads=3) == 1
