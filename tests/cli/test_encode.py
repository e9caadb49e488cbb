import shutil

import numpy as np
import pytest

from codeclab import Codes
from tests import support

CLEAN = support.AUDIO / "clean.wav"
REFUSED = {
    "bad-zero-bytes.wav": ["is empty"],
    "bad-header-only.wav": ["no samples"],
    "bad-truncated.flac": ["cut short or damaged"],
    "bad-truncated.wav": ["cut short", "28,800", "17,000"],
    "bad-nan.wav": ["non-finite", "0.500 s"],
    "bad-text.wav": ["not audio in a known format"],
}


@pytest.fixture
def encode(cli, tiny_folder):
    return lambda *args: cli("encode", *args, "--model", tiny_folder, "--devices", 1)


def test_a_folder_of_awkward_files(encode, tiny, tmp_path):
    result = encode(support.AUDIO, "-o", tmp_path)
    assert result.status == 3
    assert "6 of 33 files failed" in result.err
    assert "edge-over-range.wav: the peak is 2.5" in result.err
    for path in support.AUDIO.iterdir():
        output = tmp_path / f"{path.name}.npz"
        if path.name in REFUSED:
            assert path.name in result.err
            assert not output.exists()
            continue
        codes = Codes.load(output)
        assert len(codes) == {"edge-one-sample": 1, "edge-one-over": 16}.get(path.stem, 15)
        assert 0 <= codes.min() <= codes.max() < 128
        if path.name.lower().startswith("same"):
            np.testing.assert_array_equal(codes, tiny.encode(CLEAN))


@pytest.mark.parametrize(("name", "words"), [*REFUSED.items(), ("absent.wav", ["does not exist"])])
def test_a_bad_file_alone(encode, tmp_path, name, words):
    encode(support.AUDIO / name, "-o", tmp_path / "a.npy").assert_refused(name, *words)
    assert not list(tmp_path.iterdir())


def test_each_format_and_its_description(encode, cli, tiny, tmp_path):
    source, expected = shutil.copy(CLEAN, tmp_path), tiny.encode(CLEAN)
    assert encode(source).status == 0
    for name in ("a.npy", "a.rvq"):
        assert encode(source, "-o", tmp_path / name, "--codebooks", 4).status == 0
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), expected[:, :4], strict=True)
    np.testing.assert_array_equal(Codes.load(tmp_path / "a.rvq", num_codebooks=4), expected[:, :4])

    described = cli("info", tmp_path / "clean.wav.npz").out
    for fact in (tiny.provenance.weights, "8000", "float32", "28,800 samples"):
        assert fact in described
    assert "not recorded" in cli("info", tmp_path / "a.rvq", "--codebooks", 4).out


def test_describing_a_model(cli, tiny, tiny_folder):
    described = cli("info", tiny_folder).out
    for fact in (tiny.provenance.weights, "12.5 Hz", "0.525 kbit/s"):
        assert fact in described


def test_files_of_one_name_keep_apart(encode, tmp_path):
    for folder, name in (("a", "clean.wav"), ("b", "edge-one-over.wav")):
        (tmp_path / folder).mkdir()
        shutil.copy(support.AUDIO / name, tmp_path / folder / "x.wav")
    inputs = tmp_path / "a" / "x.wav", tmp_path / "b", tmp_path / "a"
    assert encode(*inputs, "-o", tmp_path / "out", "--format", "npy").status == 0
    found = {str(p.relative_to(tmp_path)): len(np.load(p)) for p in tmp_path.rglob("*.npy")}
    assert found == {"out/a/x.wav.npy": 15, "out/b/x.wav.npy": 16}


def test_outputs_that_cannot_work_are_refused_first(cli, tmp_path):
    (tmp_path / "file").touch()
    for arguments, reason in [
        ((support.AUDIO, "-o", tmp_path / "a.npy"), "give -o a folder"),
        ((CLEAN, "-o", tmp_path / "a.wav"), ".wav is not a format"),
        ((CLEAN, "-o", tmp_path / "a.npy", "--format", "rvq"), "drop --format"),
        ((CLEAN, "-o", tmp_path / "file" / "a.npy"), "is a file, not a folder"),
        ((tmp_path / "a.npy", "-o", tmp_path / "a.npy"), "is an input too"),
        ((tmp_path,), "has no audio files"),
    ]:
        cli("encode", *arguments, "--model", tmp_path / "unused").assert_refused(reason)


def test_usage_errors_and_odd_names_take_one_line(cli, tmp_path):
    cli("encode", CLEAN, "--codebooks", "0").assert_refused("--codebooks", status=2)
    cli("encode", tmp_path / "two\nlines\x1b.wav").assert_refused(r"two\nlines\x1b.wav")
