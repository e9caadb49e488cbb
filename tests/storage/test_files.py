"""No writer replaces a good file with a cut one, writes over its input, or takes a URL."""

import contextlib
import resource
import shutil

import numpy as np
import pytest
import soundfile

from codeclab import CodeclabError, Codes
from codeclab.formats.audio.wave_file import write_audio
from codeclab.storage import files
from codeclab.storage.locations import Location
from tests import support

NOISE = np.random.default_rng(0).uniform(-1, 1, 3000)
CODES = Codes(np.random.default_rng(0).integers(0, 2048, (200, 8)))
CLEAN = support.AUDIO / "clean.wav"


@contextlib.contextmanager
def room_for(size):
    """As `ulimit -f`. Python ignores the signal, so a write past the limit fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def numpy_by_name(path):
    with files.atomic_path(path) as partial, partial.open("wb") as file:
        np.save(file, CODES)


def flac_by_name(path):
    with files.atomic_path(path) as partial:
        soundfile.write(partial, NOISE, 16000, format="FLAC")


def a_library_that_swallows_errors(path):
    with files.atomic_write(path) as file, contextlib.suppress(OSError):
        file.write(bytes(100_000))


WRITERS = {
    "a.npy": CODES.save,
    "a.npz": CODES.save,
    "a.rvq": CODES.save,
    "a.wav": lambda path: write_audio(path, [NOISE], 16000, len(NOISE)),
    "a.flac": lambda path: write_audio(path, [NOISE], 16000, len(NOISE)),
    "a.parquet": lambda path: Location.of(path).write(NOISE.tobytes()),
    "by-name.npy": numpy_by_name,
    "by-name.flac": flac_by_name,
    "swallowed": a_library_that_swallows_errors,
}


@pytest.mark.parametrize("short_by", [1, 500])
@pytest.mark.parametrize("name", WRITERS)
def test_a_disk_that_fills_in_the_last_block(tmp_path, name, short_by):
    path = tmp_path / name
    WRITERS[name](path)
    good = path.read_bytes()
    with pytest.raises(CodeclabError, match="cannot be written"), room_for(len(good) - short_by):
        WRITERS[name](path)
    assert path.read_bytes() == good
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_with_one_cut_file_does_not_appear(tmp_path):
    def write():
        with files.atomic_path(tmp_path / "out") as partial:
            partial.mkdir()
            np.save(partial / "codes.npy", CODES)

    with pytest.raises(CodeclabError, match="cannot be written"), room_for(CODES.nbytes):
        write()
    assert not list(tmp_path.iterdir())
    write()
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "codes.npy"), CODES)


@pytest.mark.parametrize("url", ["gs://bucket/out", "s3://bucket/out"])
def test_a_url_is_not_taken_for_a_folder(cli, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    manifest = support.FIXTURES / "manifests" / "qwen-finetune.jsonl"
    for command in [
        ("encode", CLEAN, "-o", url),
        ("encode", CLEAN, "-o", f"{url}/a.npz"),
        ("decode", support.ROOT / "tests/compatibility/v1/codes.npz", "-o", url),
        ("prepare-data", "--input_jsonl", manifest, "--output_jsonl", f"{url}/a.jsonl"),
        ("run", support.ROOT / "tests/training/toy.py", "-o", url),
    ]:
        cli(*command).assert_refused(url, "cannot be a URL")
    with pytest.raises(CodeclabError, match="cannot be a URL"):
        CODES.save(f"{url}/a.npz")
    assert not list(tmp_path.iterdir())


def test_an_input_under_another_name_is_not_written_over(cli, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    shutil.copy(CLEAN, tmp_path / "real" / "a.npy")
    result = cli("encode", tmp_path / "real" / "a.npy", "-o", tmp_path / "link" / "a.npy")
    result.assert_refused("is an input too")


@pytest.mark.slow
def test_a_name_too_long_for_its_output_fails_alone(cli, tiny_folder, tmp_path):
    for name in ("a", "m" * 250, "z"):
        shutil.copy(CLEAN, tmp_path / f"{name}.wav")
    result = cli("encode", tmp_path, "--model", tiny_folder, "--devices", 1)
    assert (result.status, "File name too long" in result.err) == (3, True)
    assert sorted(path.name for path in tmp_path.glob("*.npz")) == ["a.wav.npz", "z.wav.npz"]
