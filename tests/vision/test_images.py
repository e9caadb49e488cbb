import io
import itertools
import struct
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageFile

from codeclab.errors import CodeclabError, CodeclabWarning
from codeclab.vision import load_image
from tests.vision.helpers import noise, refusal

# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
RAMP = np.arange(256, dtype=np.uint8).reshape(8, 32)
WHITE = [255, 255, 255]


@pytest.fixture
def saved(tmp_path):
    def save(image, suffix, **options):
        path = tmp_path / f"café 写真.{suffix}"
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
        return path

    return save


def rgb(source):
    image = load_image(source)
    assert image.mode == "RGB"
    return np.asarray(image)


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def encoded(kind):
    file = io.BytesIO()
    Image.fromarray(noise(24, 24)).save(file, kind)
    return file.getvalue()


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientation_is_applied_once(saved, orientation, suffix):
    upright = noise(6, 10)
    path = saved(STORED[orientation](upright), suffix, exif=exif(orientation), lossless=True)
    with Image.open(path) as opened:
        for source in (path, opened, opened, load_image(path)):
            np.testing.assert_array_equal(rgb(source), upright)


def test_a_phone_jpeg_is_turned_and_the_callers_image_is_not(saved):
    with Image.open(saved(noise(16, 24), "JPG", exif=exif(6))) as photo:
        np.testing.assert_array_equal(rgb(photo), np.rot90(np.asarray(photo), -1))
        assert photo.size == (24, 16)
        assert photo.getexif()[ExifTags.Base.Orientation] == 6


def test_a_turned_grey_tiff(saved):
    path = saved(STORED[6](RAMP), "tiff", exif=exif(6))
    np.testing.assert_array_equal(rgb(path)[..., 0], RAMP)


def test_damaged_exif_warns(saved):
    path = saved(noise(6, 10), "png", exif=b"Exif\0\0not a TIFF header")
    with pytest.warns(CodeclabWarning, match="EXIF"):
        np.testing.assert_array_equal(rgb(path), noise(6, 10))


@pytest.mark.parametrize(
    ("values", "suffix"),
    [
        (RAMP, "png"),
        (RAMP, "gif"),
        (RAMP * np.uint16(257), "png"),
        (RAMP * np.uint16(257), "pgm"),
        ((RAMP * np.uint16(257)).astype(">u2"), "tiff"),
        (RAMP * np.int32(257), "tiff"),
        (RAMP / np.float32(255), "tiff"),
    ],
)
def test_grey_of_any_depth(saved, values, suffix):
    np.testing.assert_array_equal(rgb(saved(values, suffix)), np.dstack([RAMP] * 3))


def test_sixteen_bit_grey_is_not_stretched(saved):
    assert rgb(saved(np.uint16([[0, 200, 0x4000]]), "png"))[0, :, 0].tolist() == [0, 0, 64]


@pytest.mark.parametrize(
    "values",
    [np.int32([[-1, 900]]), np.int32([[0, 200]]), np.float32([[2]]), np.float32([[np.nan]])],
)
def test_grey_of_unknown_range_is_refused(saved, values):
    assert "which value is white" in refusal(load_image, saved(values, "tiff"))


def test_transparency_shows_a_white_page(saved):
    colour = np.uint8([[[9, 8, 7, 255], [9, 8, 7, 0], [255, 0, 0, 128]]])
    assert rgb(saved(colour, "png")).tolist() == [[[9, 8, 7], WHITE, [255, 127, 127]]]
    palette = Image.frombytes("P", (2, 1), b"\0\1")
    palette.putpalette([9, 9, 9, 200, 0, 0])
    assert rgb(palette).tolist() == [[[9, 9, 9], [200, 0, 0]]]
    for image, suffix, options in [
        (palette, "gif", {"transparency": 1}),
        (palette, "png", {"transparency": b"\xff\0"}),
        (np.uint8([[[9, 255], [9, 0]]]), "png", {}),
        (np.uint8([[[9, 9, 9], [1, 2, 3]]]), "png", {"transparency": (1, 2, 3)}),
        (np.uint16([[0x0909, 0x0908]]), "png", {"transparency": 0x0908}),
    ]:
        assert rgb(saved(image, suffix, **options)).tolist() == [[[9, 9, 9], WHITE]]


@pytest.mark.parametrize(
    "mode", ["1", "L", "P", "PA", "LA", "RGBA", "RGBa", "RGBX", "CMYK", "YCbCr", "HSV", "LAB"]
)
def test_black_and_white_survive_every_mode(mode):
    image = Image.fromarray(np.uint8([[0, 255]])).convert("RGBA" if mode == "RGBa" else "RGB")
    np.testing.assert_allclose(rgb(image.convert(mode))[0], [[0, 0, 0], WHITE], atol=1)


def test_a_cmyk_jpeg_is_not_inverted(saved):
    path = saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "jpg", quality=100)
    assert rgb(path)[4, 4].tolist() == [255, 0, 0]


def grey_ink_profile():
    """An ICC profile for a press on which any ink at all prints as L* = 50."""
    identity = bytes(range(256))
    corners = itertools.product((0, 1), repeat=4)
    lab = b"".join(bytes([128 if any(inks) else 255, 128, 128]) for inks in corners)
    matrix = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    table = b"mft1\0\0\0\0\4\3\2\0" + matrix + identity * 4 + lab + identity * 3
    header = struct.pack(">I4xI12s12x4s", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


def test_cmyk_follows_its_profile(saved):
    cyan = Image.new("CMYK", (2, 2), (255, 0, 0, 0))
    red, green, blue = rgb(saved(cyan, "tiff", icc_profile=grey_ink_profile()))[0, 0].tolist()
    assert max(red, green, blue) - min(red, green, blue) <= 2
    assert green < 128
    with pytest.warns(CodeclabWarning, match="colour profile"):
        assert rgb(saved(cyan, "tiff", icc_profile=b"damaged"))[0, 0].tolist() == [0, 255, 255]


def test_an_animation_gives_its_first_frame(saved):
    first, second = (Image.new("RGB", (2, 2), colour) for colour in ("red", "blue"))
    path = saved(first, "gif", save_all=True, append_images=[second])
    assert rgb(path)[0, 0].tolist() == [255, 0, 0]


def test_heic_with_its_plugin(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    upright = np.kron(np.uint8([[0, 255, 255], [255, 255, 255]]), np.ones((32, 32), np.uint8))
    heif = pillow_heif.from_pillow(Image.fromarray(STORED[6](upright)).convert("RGB"))
    heif.save(tmp_path / "photo.HEIC", quality=-1, exif=exif(6).tobytes())
    np.testing.assert_array_equal(rgb(tmp_path / "photo.HEIC")[..., 0] > 127, upright > 127)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [10_000, 60_000])
def test_an_oversized_file_is_refused_before_decoding(tmp_path, monkeypatch, side):
    png = bytearray(encoded("png"))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "huge.png").write_bytes(png)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("it was decoded"))
    message = refusal(load_image, tmp_path / "huge.png")
    assert "huge.png" in message
    assert "over the limit of 89,478,485 pixels" in message


def test_the_limit_is_pillows(saved, monkeypatch):
    path = saved(noise(10, 10), "png")
    with Image.open(path) as unloaded:
        monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 99)
        assert "over the limit" in refusal(load_image, unloaded)
        assert unloaded.tile
    for limit in (100, None):
        monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
        assert load_image(path).size == (10, 10)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<html>404</html>", "not an image"),
        (encoded("jpeg")[:-200], "truncated"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "pip install pillow-heif"),
    ],
    ids=["missing", "empty", "pointer", "page", "cut", "heic"],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, monkeypatch, content, cause):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF", raising=False)
    monkeypatch.setattr(Image, "ID", [kind for kind in Image.ID if kind != "HEIF"])
    path = tmp_path / "photo.jpg"
    if content is not None:
        path.write_bytes(content)
    name, _, message = refusal(load_image, path).partition(": ")
    assert name == str(path)
    assert cause in message


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["png", "jpeg", "gif", "bmp", "webp"]), st.data())
def test_a_cut_file_is_whole_or_refused(tmp_path_factory, kind, data):
    content, path = encoded(kind), tmp_path_factory.getbasetemp() / "cut"
    path.write_bytes(content[: data.draw(st.integers(0, len(content)))])
    try:
        pixels = rgb(path)
    except CodeclabError:
        return
    np.testing.assert_array_equal(pixels, rgb(Image.open(io.BytesIO(content))))


@pytest.mark.parametrize(
    ("image", "received"),
    [
        (np.zeros((4, 5), np.uint8), "(4, 5)"),
        (np.zeros((4, 5, 4), np.uint8), "(4, 5, 4)"),
        (np.zeros((3, 4, 5), np.uint8), "(3, 4, 5)"),
        (np.zeros((4, 5, 3), np.float32), "float32"),
        (np.zeros((0, 5, 3), np.uint8), "5 wide and 0 high"),
        (Image.new("RGB", (0, 5)), "0 wide and 5 high"),
        ([[[0, 0, 0]]], "got list"),
        (None, "got NoneType"),
    ],
)
def test_a_bad_image_is_refused_with_what_was_received(image, received):
    assert received in refusal(load_image, image)


def test_a_closed_pillow_image_is_refused(saved):
    with Image.open(saved(noise(4, 4), "png")) as image:
        pass
    assert "still open" in refusal(load_image, image)
