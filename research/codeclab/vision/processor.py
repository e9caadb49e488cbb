"""The image processor: its settings, and the steps from images to what the model takes."""

import dataclasses
import os
import sys
from collections.abc import Iterable, Mapping, Set
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from PIL import Image

from codeclab.checks import whole_number
from codeclab.errors import CodeclabError, one_line
from codeclab.hosts import usable_cores
from codeclab.storage.files import PathLike
from codeclab.vision.checks import per_channel
from codeclab.vision.config import model_fields, pretrained_fields
from codeclab.vision.drawing import draw_cells
from codeclab.vision.grid import choose_grid
from codeclab.vision.images import ImageSource, read_rgb
from codeclab.vision.pixels import stays_finite, write_pixels
from codeclab.vision.prompt import IMAGE_PATCH, IMAGE_START, image_tokens
from codeclab.vision.resize import Rgb, Size, resize_whole, size_of
from codeclab.vision.threads import thread_map

if TYPE_CHECKING:
    import mlx.core as mx

_COUNTS = ("patch_size", "downsample_factor", "min_num_image_tokens", "max_num_image_tokens")


@dataclasses.dataclass(frozen=True)
class Processor:
    """Turns images into pixel values and prompt tokens, exactly as Muse Spark's processor does.

    An image is a path, a Pillow image or a uint8 [H, W, 3] array.

    Attributes:
        patch_size: The side of a patch, in pixels.
        downsample_factor: Patches along the side of a token.
        min_num_image_tokens: A smaller image is enlarged.
        max_num_image_tokens: The budget, to which a larger image is shrunk.
        image_mean: Taken from each channel, after scaling to 0..1.
        image_std: What each channel is then divided by.

    Raises:
        CodeclabError: If a setting is out of range. The methods raise it for an unreadable image.
    """

    patch_size: int = 14
    downsample_factor: int = 2
    min_num_image_tokens: int = 1
    max_num_image_tokens: int = 4096
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)

    image_token: ClassVar[str] = IMAGE_PATCH

    def __post_init__(self) -> None:
        for name in _COUNTS:
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        for name in ("image_mean", "image_std"):
            object.__setattr__(self, name, per_channel(name, getattr(self, name)))
        if self.min_num_image_tokens > self.max_num_image_tokens:
            raise CodeclabError(
                f"min_num_image_tokens ({self.min_num_image_tokens}) is above "
                f"max_num_image_tokens ({self.max_num_image_tokens}); change one of them"
            )
        if not all(map(stays_finite, self.image_mean, self.image_std)):
            raise CodeclabError(
                f"image_std is {self.image_std}, which makes pixel values infinite; "
                "give values further from zero"
            )

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """From a parsed `config.json`: the `patch_size` and `merge_size` of its `vision_config`."""
        return cls(**model_fields(config, "config"))

    @classmethod
    def from_pretrained(cls, source: PathLike, *, strict: bool = True, **overrides: Any) -> Self:
        """Read the settings from a model's folder or hub id (`owner/name[@revision]`).

        The settings come from:

        1. `vision_config` in `config.json`.
        2. `processor_config.json`, under `image_processor` or at the top level. If it has no image
           settings, `preprocessor_config.json` is read instead. The keys are the fields' names, or
           `merge_size`, `min_image_tokens` and `max_image_tokens`.
        3. `overrides`, which win, as in `from_pretrained(folder, max_num_image_tokens=1024)`.

        `strict=False` accepts unknown settings, and a hub that cannot be asked for the second file.

        Raises:
            CodeclabError: If the files have no image settings, ask for another filter or scale, or
                disagree on a setting that is not overridden.
        """
        fields = pretrained_fields(source, overrides, strict)
        try:
            return cls(**fields)
        except CodeclabError as error:
            raise CodeclabError(f"{source}: {error}") from None

    @property
    def token_patch(self) -> int:
        """The side in pixels of the square that one token covers."""
        return self.patch_size * self.downsample_factor

    def grid(self, height: int, width: int) -> tuple[int, int]:
        """The (rows, columns) of tokens for an upright image of this size."""
        return choose_grid(
            whole_number("height", height),
            whole_number("width", width),
            self.token_patch,
            self.min_num_image_tokens,
            self.max_num_image_tokens,
        )

    def preprocess_image(self, image: ImageSource) -> "tuple[mx.array, int]":
        """float32 [3, rows * token_patch, columns * token_patch], and the number of tokens."""
        return self.preprocess_images([image])[0]

    def preprocess_images(
        self, images: Iterable[ImageSource], *, threads: int | None = None
    ) -> "list[tuple[mx.array, int]]":
        """`preprocess_image` of each image, in order, on `threads` threads (default: all cores)."""
        sources = _as_list(images)
        threads = usable_cores() if threads is None else whole_number("threads", threads)
        if not sources:
            return []
        mlx = _import_mlx()

        # Two threads must not load one Pillow image, so an object given twice is worked on once.
        places: dict[int, list[int]] = {}
        for index, source in enumerate(sources):
            places.setdefault(id(source), []).append(index)
        groups = list(places.values())

        def work(turn: int) -> "tuple[mx.array, int]":
            index = groups[turn][0]
            rgb = read_rgb(sources[index], f"images[{index}]" if len(sources) > 1 else "image")
            # The last images are cut up among the threads that have no further image to take.
            share = max(1, threads // (len(groups) - turn))
            width, height = self._target(rgb)
            # Writing through a view of MLX's own memory saves a second buffer. Unlike mx.zeros,
            # this way of allocating needs no MLX stream, so any thread can do it.
            pixels = mlx.array(np.zeros((3, height, width), np.float32))
            view = np.array(pixels, copy=False)
            write_pixels(rgb, self.image_mean, self.image_std, share, out=view)
            return pixels, width * height // self.token_patch**2

        results = {}
        done = thread_map(work, range(len(groups)), threads)
        for group, (pixels, count) in zip(groups, done, strict=True):
            results[group[0]] = pixels, count
            for repeat in group[1:]:
                results[repeat] = mlx.array(np.asarray(pixels)), count
        return [results[index] for index in range(len(sources))]

    def __call__(self, text: str, *, images: Iterable[ImageSource]) -> "tuple[str, list[mx.array]]":
        """The text with each patch marker expanded to its image's tokens, and the pixel values.

        Raises:
            CodeclabError: If the text does not have one marker for each image.
        """
        if not isinstance(text, str):
            raise CodeclabError(f"text: got {type(text).__name__}; give one prompt as a string")
        sources = _as_list(images)
        expanded, *tails = text.split(self.image_token)
        if len(tails) != len(sources):
            cure = "give the text unexpanded" if IMAGE_START in text else "give one marker each"
            raise CodeclabError(
                f"the text has {len(tails)} {self.image_token} marker(s) for "
                f"{len(sources)} image(s); {cure}"
            )
        results = self.preprocess_images(sources)
        for (_, count), tail in zip(results, tails, strict=True):
            expanded += image_tokens(count) + tail
        return expanded, [pixels for pixels, _ in results]

    def draw_grid(self, image: ImageSource) -> Image.Image:
        """The image at the size that the model gets, ruled into one square per token."""
        rgb = read_rgb(image, "image")
        picture = resize_whole(rgb, self._target(rgb))
        draw_cells(picture, self.token_patch)
        return picture

    def _target(self, image: Rgb) -> Size:
        width, height = size_of(image)
        rows, columns = self.grid(height, width)
        return columns * self.token_patch, rows * self.token_patch


def _as_list(images: Any) -> list[ImageSource]:
    if hasattr(images, "shape"):
        # [N, H, W, 3] is a batch, and an array of one axis may hold paths.
        single = len(images.shape) not in (1, 4)
    else:
        single = isinstance(images, str | bytes | os.PathLike | Mapping | Set)
        single = single or not isinstance(images, Iterable)
    if single:
        raise CodeclabError(
            f"images: got {type(images).__name__}; give a list, even for one image: images=[image]"
        )
    return list(images)


def _import_mlx() -> ModuleType:
    try:
        import mlx.core
    except ImportError as error:
        package = "mlx" if sys.platform == "darwin" else "'mlx[cpu]'"
        raise ImportError(
            f"pixel values need MLX ({one_line(error)}); run `pip install {package}`"
        ) from None
    return mlx.core
