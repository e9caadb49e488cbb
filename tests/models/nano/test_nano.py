"""The bundled model: its size and quality."""

import numpy as np
import pytest
import soundfile

import codeclab
from codeclab import evaluation
from codeclab.models import NanoConfig
from codeclab.storage.files import ASSETS

CLIP = codeclab.sample_speech() / "austen-1.flac"
WAVE = soundfile.read(CLIP, dtype="float32")[0]


@pytest.fixture(scope="module")
def nano():
    return codeclab.load("nano", mesh=1)


@pytest.mark.slow
def test_it_is_small_and_each_doubling_of_codebooks_helps(nano):
    assert sum(file.stat().st_size for file in (ASSETS / "nano").iterdir()) <= 5_000_000
    report = evaluation.evaluate(
        codeclab.sample_speech(), nano, codebooks=[1, 2, 4, 8, "all"], metrics=["stoi"], examples=0
    )
    scores = [row["stoi"] for row in report.summary()]
    assert scores == sorted(scores)
    assert scores[-1] >= 0.75
    assert report.results[-1].bitrate <= 4000


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize("quantized", [True, False])
def test_latents_decode_as_their_codes_do(nano, quantized):
    wave = nano.decode_latents(nano.latents(CLIP, quantized=quantized), quantized=quantized)
    np.testing.assert_allclose(wave[: len(WAVE)], nano.decode(nano.encode(CLIP)), atol=2e-5)
    with pytest.raises(codeclab.CodeclabError, match=r"expected floats \[frames, 192\]"):
        nano.decode_latents(np.zeros((192, 5)), quantized=quantized)


def test_its_sizes_are_the_published_preset(nano):
    assert nano.model.cfg == NanoConfig.published()


def test_it_converts_to_a_folder_only(cli, nano, tmp_path):
    assert cli("convert", "nano", tmp_path / "copy").status == 0
    assert codeclab.load(tmp_path / "copy", mesh=1).provenance == nano.provenance
    cli("convert", "nano", tmp_path / "a.gguf").assert_refused("only Qwen")
