import dataclasses
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from codeclab.vision import Processor, image_tokens, load_image
from tests.vision.helpers import DATA, assert_same_bits, expected_pixels, noise, python, refusal

FIELDS = {
    "patch_size": 14,
    "downsample_factor": 2,
    "min_num_image_tokens": 1,
    "max_num_image_tokens": 4096,
    "image_mean": (0.5, 0.5, 0.5),
    "image_std": (0.5, 0.5, 0.5),
}


def test_fields_and_defaults():
    processor = Processor()
    assert list(dataclasses.asdict(processor).items()) == list(FIELDS.items())
    assert (Processor.image_token, processor.token_patch) == ("<|patch|>", 28)
    assert {processor} == {Processor(image_mean=[0.5] * 3, image_std=np.full(3, 0.5))}
    with pytest.raises(dataclasses.FrozenInstanceError):
        processor.patch_size = 16


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("patch_size", 0),
        ("patch_size", None),
        ("downsample_factor", 1.5),
        ("min_num_image_tokens", 0),
        ("min_num_image_tokens", 4097),
        ("max_num_image_tokens", 0),
        ("image_mean", (0.5, 0.5)),
        ("image_mean", (0.5, None, 0.5)),
        ("image_mean", (0.5, float("nan"), 0.5)),
        ("image_mean", np.zeros((3, 3))),
        ("image_std", (0.5, 0, 0.5)),
        ("image_std", (0.5, 0.5, 1e-40)),
    ],
)
def test_bad_settings_are_refused_at_construction(field, value):
    assert refusal(Processor, **{field: value}).startswith(field)


@pytest.mark.parametrize("case", range(4))
def test_reference_pixels(mx, case):
    with np.load(DATA / "pixels.npz") as file:
        saved = {key.partition("_")[2]: file[key] for key in file if f"case{case}" in key}
    processor = Processor(**{name: saved[name].tolist() for name in FIELDS})
    pixels, count = processor.preprocess_image(saved["image"])
    assert isinstance(pixels, mx.array)
    assert type(count) is int
    assert count == saved["num_tokens"]
    assert_same_bits(pixels, saved["pixels"])
    assert_same_bits(-pixels, -saved["pixels"])  # MLX's default device reads the same values


@settings(max_examples=60)
@given(
    st.tuples(st.integers(1, 700), st.integers(1, 700)),
    st.integers(1, 600),
    st.tuples(*[st.floats(-1, 1)] * 3),
    st.tuples(*[st.floats(0.01, 2)] * 3),
    st.integers(1, 4),
)
def test_pixels_equal_the_plain_formula(mx, size, budget, mean, std, threads):
    processor = Processor(max_num_image_tokens=budget, image_mean=mean, image_std=std)
    image = noise(*size)
    [(pixels, count)] = processor.preprocess_images([image], threads=threads)
    assert_same_bits(pixels, expected_pixels(processor, image))
    assert count * 28 * 28 * 3 == pixels.size


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("size", [(1600, 2400), (2796, 1290)])
def test_photo_sized_images(mx, size, threads):
    processor, image = Processor(max_num_image_tokens=1024), noise(*size)
    [(pixels, _)] = processor.preprocess_images([image], threads=threads)
    assert_same_bits(mx.array(pixels) * 1, expected_pixels(processor, image))


def test_any_strides_and_mlx_arrays(mx):
    base = noise(1000, 520)
    views = [base[::-2, :, ::-1], np.asfortranarray(base), np.broadcast_to(base[:1], base.shape)]
    for image in [*views, mx.array(base)]:
        [(pixels, _)] = Processor().preprocess_images([image], threads=2)
        assert_same_bits(pixels, expected_pixels(Processor(), np.array(image, order="C")))


def test_each_marker_becomes_its_images_tokens(mx):
    assert image_tokens(2) == "<|image_start|><|patch|><|patch|><|image_end|>"
    images = [noise(28, 56), noise(84, 28)]
    text, pixels = Processor()("a <|patch|> b <|patch|>.", images=images)
    assert text == f"a {image_tokens(2)} b {image_tokens(3)}."
    assert [p.shape for p in pixels] == [(3, 28, 56), (3, 84, 28)]


def test_text_without_images():
    assert Processor()("only words", images=[]) == ("only words", [])


def test_expanded_text_is_refused_or_wrapped_again(mx):
    assert "unexpanded" in refusal(Processor(), image_tokens(2), images=[noise(28, 56)])
    text, _ = Processor()(image_tokens(1), images=[noise(28, 28)])
    assert text == f"<|image_start|>{image_tokens(1)}<|image_end|>"


def test_bad_calls_are_refused():
    message = refusal(Processor(), "<|patch|>" * 2, images=[noise(4, 4)] * 3)
    assert "2 <|patch|> marker(s) for 3 image(s)" in message
    assert "got list" in refusal(Processor(), ["<|patch|>"], images=[noise(4, 4)])
    assert "threads is 0" in refusal(Processor().preprocess_images, [], threads=0)
    assert "num_tokens is -1" in refusal(image_tokens, -1)


@pytest.mark.parametrize("bare", [noise(1, 5), "a.png", Image.new("L", (1, 1)), None, {"a.png"}])
def test_one_bare_image_is_not_a_list(bare):
    assert "give a list" in refusal(Processor(), "<|patch|>", images=bare)


def test_a_stack_or_generator_of_images_is_a_list(mx):
    stack = np.stack([noise(30, 60, seed) for seed in range(2)])
    for images in (stack, iter(stack)):
        _, pixels = Processor()("<|patch|>" * 2, images=images)
        assert_same_bits(pixels[1], expected_pixels(Processor(), stack[1]))


def test_mixed_images_keep_their_order_on_threads(mx, tmp_path):
    large, small, path = noise(700, 900), noise(30, 40), tmp_path / "large.png"
    Image.fromarray(large).save(path)
    with Image.open(path) as unloaded:
        images = [unloaded, unloaded, small, path, unloaded, str(path), small]
        results = Processor().preprocess_images(images, threads=4)
    for image, (pixels, _) in zip(images, results, strict=True):
        assert_same_bits(pixels, expected_pixels(Processor(), small if image is small else large))
    assert len({id(pixels) for pixels, _ in results}) == len(images)


def test_images_are_worked_on_at_the_same_time(mx):
    both = threading.Barrier(2, timeout=20)

    class Waiting:
        shape, dtype = (28, 28, 3), "uint8"

        def __array__(self, dtype=None, copy=None):
            both.wait()
            return noise(28, 28)

    results = Processor().preprocess_images([Waiting(), Waiting()], threads=2)
    assert [count for _, count in results] == [1, 1]


def test_an_error_names_the_image_in_the_list(mx):
    images = [noise(9, 9), np.zeros((9, 9))]
    assert refusal(Processor().preprocess_images, images, threads=2).startswith("images[1]: ")
    assert "bfloat16" in refusal(load_image, mx.zeros((9, 9, 3), mx.bfloat16))


@pytest.mark.parametrize("shade", [0, 128, 255])
def test_the_picture_has_a_cell_per_token(shade):
    image = Image.new("RGB", (84, 56), (shade,) * 3)
    picture = np.asarray(Processor().draw_grid(image))
    ruled = (picture != shade).any(axis=2)
    assert ruled.shape == (56, 84)
    assert {*np.flatnonzero(ruled[10])} in ({27, 55}, {28, 56}, {27, 28, 55, 56})
    assert {*np.flatnonzero(ruled[:, 10])} in ({27}, {28}, {27, 28})
    assert image.getcolors() == [(84 * 56, (shade,) * 3)]


def test_without_mlx_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx.core", None)
    with pytest.raises(ImportError, match=r"pip install '?mlx"):
        Processor().preprocess_image(noise(28, 28))
    assert Processor().draw_grid(noise(30, 60)).size == (56, 28)


def test_neither_jax_nor_torch_is_imported(mx):
    result = python(
        "-c",
        "import sys, PIL.Image, codeclab.vision as vision;"
        "vision.Processor().preprocess_image(PIL.Image.new('L', (9, 9)));"
        "print(sorted({'jax', 'torch', 'mlx'} & sys.modules.keys()))",
    )
    assert result.stdout == "['mlx']\n", result.stderr
