"""Codes as language models and data frames hand them back."""

import numpy as np
import pandas
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError
from tests import support

CODES = np.random.default_rng(0).integers(0, 128, (20, 6))


@pytest.mark.parametrize(
    ("codes", "reason"),
    [
        ([[0, 1], [2, 128]], "code 128 at frame 1, codebook 1"),
        ([[0], [-1]], "cut off the padding"),
        ([[0], [-100]], "likely an end or padding token"),
        ([[0], [128]], "likely an end or padding token"),
        ([[0], [5000]], "a vocabulary's offset"),
        ([[0, 1], [2]], "rows differ in length"),
        (CODES[:20].T, "transpose"),
        (np.zeros((3, 6)), "expected integers"),
        ([1, 2], "expected integers"),
    ],
)
def test_wrong_codes_are_refused(tiny, codes, reason):
    with pytest.raises(CodeclabError, match=reason):
        tiny.decode(codes)


@pytest.mark.parametrize("padding", [0, -100, 128])
@pytest.mark.parametrize("layout", ["frames_first", "codebooks_first"])
def test_a_padded_batch(tiny, padding, layout):
    lengths = np.array([4, 0, 2])
    padded = np.where(np.arange(4)[:, None] < lengths[:, None, None], CODES[:4], padding)
    given = padded if layout == "frames_first" else padded.swapaxes(1, 2)
    waves = tiny.decode_batch(given, lengths=lengths, layout=layout)
    for wave, length in zip(waves, lengths, strict=True):
        np.testing.assert_allclose(wave, tiny.decode(CODES[:4])[: length * 1920], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"lengths": [1]}, "1 values for 2 clips"),
        ({"lengths": [1, 21]}, r"length of codes\[1\] is 21"),
        ({"lengths": [-1, 1]}, r"length of codes\[0\] is -1"),
        ({"lengths": [1.5, 1]}, "whole number"),
        ({"layout": "KT"}, "frames_first or codebooks_first"),
    ],
)
def test_wrong_options(tiny, options, reason):
    with pytest.raises(CodeclabError, match=reason):
        tiny.decode_batch([CODES, CODES], **options)


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_stream_keeps_its_number_of_codebooks(tiny):
    stream = tiny.decode_stream(layout="codebooks_first")
    wave = np.concatenate([stream.push(CODES[:2].T), stream.push(CODES[2:3].T)])
    np.testing.assert_allclose(wave, tiny.decode(CODES[:3]), atol=1e-5)
    unnamed = tiny.decode_stream()
    unnamed.push(CODES[:2].T)
    with pytest.raises(CodeclabError, match="has 1 codebooks, and earlier pushes had 2"):
        unnamed.push(CODES[2:3].T)


def test_a_cell_of_a_data_frame():
    stored = support.ROOT / "tests" / "compatibility" / "v1"
    tok = codeclab.load(stored / "model", mesh=1)
    cell = pandas.read_parquet(stored / "corpus" / "data")["audio_codes"][0]
    codes = codeclab.open_corpus(stored / "corpus")[0]["audio_codes"]
    np.testing.assert_array_equal(tok.decode(cell), tok.decode(np.asarray(codes)))


def test_a_short_clip_that_looks_transposed_needs_its_layout(tiny):
    short = CODES[:2, :5]
    for decode in (tiny.decode, lambda codes: tiny.decode_batch([codes, codes])):
        with pytest.raises(CodeclabError, match=r"\[2, 5\] either axis .* layout"):
            decode(short)
    expected = tiny.decode(short, layout="frames_first")
    assert len(expected) == 2 * 1920
    np.testing.assert_array_equal(tiny.decode(codeclab.Codes(short, tiny.provenance)), expected)
    np.testing.assert_allclose(tiny.decode_batch([short, CODES[:, :5]])[0], expected, atol=1e-5)


@pytest.mark.parametrize("frames", [(6, 20), (6, 4, 2)])
def test_a_folders_layout_is_decided_once(cli, tiny, tiny_folder, tmp_path, frames):
    """Three codebooks first. Alone, [3, 6] would pass for three frames of all six."""
    clips = [CODES[:count, :3].T for count in frames]
    for clip in clips:
        np.save(tmp_path / f"{clip.shape[1]}.npy", clip)
    command = "decode", tmp_path, "--model", tiny_folder, "--devices", 1
    result = cli(*command)
    assert result.status == 1
    assert "6.npy: in the shape [3, 6] either axis" in result.err
    assert not list(tmp_path.glob("*.wav"))
    with pytest.raises(CodeclabError, match="either axis"):
        tiny.decode_batch(clips)
    assert cli(*command, "--layout", "codebooks_first").status == 0
    assert soundfile.info(tmp_path / "6.npy.wav").frames == 6 * 1920


def test_a_short_file_takes_the_layout_of_its_neighbours(cli, tiny_folder, tmp_path):
    for count in (2, 20):
        np.save(tmp_path / f"{count}.npy", CODES[:count, :5])
    assert cli("decode", tmp_path, "--model", tiny_folder, "--devices", 1).status == 0
    assert soundfile.info(tmp_path / "2.npy.wav").frames == 2 * 1920


@pytest.mark.parametrize(
    ("shape", "flags", "frames"),
    [
        ((8, 32), (), None),
        ((8, 32), ("--layout", "codebooks_first"), "32"),
        ((8, 32), ("--layout", "frames_first"), "8"),
        ((8, 300), (), "300"),
        ((300, 8), (), "300"),
    ],
)
def test_info_does_not_guess_a_layout(cli, tmp_path, shape, flags, frames):
    np.save(tmp_path / "a.npy", np.zeros(shape, int))
    lines = cli("info", tmp_path / "a.npy", *flags).out.splitlines()
    facts = dict(line.split(maxsplit=1) for line in lines)
    assert facts.get("frames") == frames
    assert frames or "--layout" in facts["layout"]
