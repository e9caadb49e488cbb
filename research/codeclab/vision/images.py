"""Files, Pillow images and arrays to upright 8-bit RGB."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from codeclab.errors import CodeclabError, one_line, warn
from codeclab.storage.files import PathLike, read_head
from codeclab.vision.colour import to_rgb


class Array(Protocol):
    """An array of NumPy, MLX or any library whose arrays NumPy can read."""

    @property
    def shape(self) -> Sequence[int]: ...


ImageSource = PathLike | Image.Image | Array

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_WARNING_FILTERS = threading.Lock()  # they belong to the process, not to a thread


def load_image(image: ImageSource) -> Image.Image:
    """A path, Pillow image or uint8 [H, W, 3] array as the upright RGB image to be resized.

    Float grey runs from 0 to 1. 32-bit integer grey is read as 16 bits, and is refused if it is out
    of that range or could be 8 bits. An image that you pass in is never changed.

    Raises:
        CodeclabError: If it is missing, damaged, too large or not an image.
    """
    rgb = read_rgb(image, "image")
    if isinstance(rgb, np.ndarray):
        return Image.fromarray(rgb)
    return rgb.copy() if rgb is image else rgb


def read_rgb(source: ImageSource, name: str) -> Image.Image | np.ndarray:
    """Like `load_image`, but copies nothing needlessly. `name` stands in for a file name."""
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(os.path.expanduser(source)))
    if isinstance(source, Image.Image):
        name = os.fsdecode(getattr(source, "filename", None) or name)
        with _decoding(name):
            return _decode(source, name)
    return _checked_array(source, name)


def _checked_array(source: object, name: str) -> np.ndarray:
    if not (hasattr(source, "shape") and hasattr(source, "dtype")):
        raise CodeclabError(
            f"{name}: got {type(source).__name__}; give a path, a Pillow image or a uint8 array "
            "of shape (height, width, 3)"
        )
    shape = tuple(source.shape)
    if len(shape) != 3 or shape[2] != 3 or str(source.dtype).rpartition(".")[2] != "uint8":
        raise CodeclabError(
            f"{name}: got a {source.dtype} array of shape {shape}; give uint8 of shape "
            "(height, width, 3), or a Pillow image to have it converted"
        )
    _refuse_empty(shape[1], shape[0], name)
    return np.asarray(source)


def _read_file(path: Path) -> Image.Image:
    name = str(path)
    if read_head(path)[4:12] in _HEIF_BRANDS:
        with contextlib.suppress(ImportError):
            import pillow_heif

            pillow_heif.register_heif_opener()
    with _decoding(name), path.open("rb") as file:
        return _decode(_identify(file, path), name)


def _identify(file: BinaryIO, path: Path) -> Image.Image:
    """The image with only its header read."""
    try:
        with _WARNING_FILTERS, warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # `_decode` refuses
            return Image.open(file)
    except UnidentifiedImageError:
        if read_head(path)[4:12] in _HEIF_BRANDS:
            cure = "HEIC needs `pip install pillow-heif` and an intact file"
        else:
            cure = "export it as PNG or JPEG"
        raise CodeclabError(f"{path}: not an image that Pillow can read; {cure}") from None


@contextlib.contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except (CodeclabError, MemoryError, Warning):
        raise
    except Image.DecompressionBombError:
        raise _oversized(name, "the image") from None
    except Exception as error:  # Pillow's decoders share no class of error
        raise CodeclabError(
            f"{name}: cannot be decoded ({one_line(error)}); check that the file is whole, "
            "and still open if you opened it"
        ) from None


def _decode(image: Image.Image, name: str) -> Image.Image:
    width, height = image.size
    _refuse_empty(width, height, name)
    if Image.MAX_IMAGE_PIXELS is not None and width * height > Image.MAX_IMAGE_PIXELS:
        raise _oversized(name, f"the image ({width} wide, {height} high)")
    image.load()  # before the orientation is read, because loading a TIFF applies it
    turn = _turn(image, name)
    rgb = to_rgb(image, name)
    if turn is not None:
        rgb = rgb.transpose(turn)
        rgb.info = {}  # or the result would be turned again when it is passed back in
    return rgb


def _turn(image: Image.Image, name: str) -> Image.Transpose | None:
    """What makes the image upright.

    `ImageOps.exif_transpose` would also copy every upright image, and write the EXIF block
    again, which fails on malformed tags that have nothing to do with orientation.
    """
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception as error:
        warn(f"{name}: its EXIF data is damaged ({one_line(error)}), so it is used unrotated")
        return None


def _refuse_empty(width: int, height: int, name: str) -> None:
    if width == 0 or height == 0:
        raise CodeclabError(f"{name}: is {width} wide and {height} high; give at least one pixel")


def _oversized(name: str, what: str) -> CodeclabError:
    return CodeclabError(
        f"{name}: {what} is over the limit of {Image.MAX_IMAGE_PIXELS:,} pixels; shrink it, or "
        "raise PIL.Image.MAX_IMAGE_PIXELS if you trust it"
    )
