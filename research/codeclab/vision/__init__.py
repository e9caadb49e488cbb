"""Muse Spark's image processor for MLX: images to pixel values and prompt tokens."""

from codeclab.vision.images import load_image
from codeclab.vision.processor import Processor
from codeclab.vision.prompt import IMAGE_END, IMAGE_PATCH, IMAGE_START, image_tokens

__all__ = ["IMAGE_END", "IMAGE_PATCH", "IMAGE_START", "Processor", "image_tokens", "load_image"]
