import shutil

import jax
import numpy as np
import pytest

from codeclab.compat import verify as conformance
from codeclab.tokenizer import Tokenizer
from tests import support

TINY = support.REFERENCE / "qwen-tiny"
SEMANTIC, ACOUSTIC = map(conformance.PROJECTION_FILE.format, conformance.GROUPS)


@pytest.fixture
def tampered(tmp_path):
    def make(name, change):
        folder = shutil.copytree(TINY / "golden", tmp_path / "golden")
        np.save(folder / name, change(np.load(folder / name)))
        return folder

    return make


def bumped(amount):
    def change(array):
        array[(0,) * (array.ndim - 2) + (3, 2)] += amount
        return array

    return change


@pytest.mark.parametrize(
    "model", ["qwen-tiny", pytest.param("qwen-full", marks=pytest.mark.slow), "f32", "f16", "q8_0"]
)
def test_every_reference_model_passes(cli, model):
    layout = model if model.startswith("qwen") else "qwen-tiny"
    path = support.stand_in(model) if model == layout else TINY / f"tiny-{model}.gguf"
    result = cli("verify", path, support.REFERENCE / layout / "golden", "--cpu")
    assert result.status == 0
    assert "sample_rate=24000 frame_rate=12.50" in result.out
    if model in ("f16", "q8_0"):
        assert "different codes" in result.err
    else:
        assert result.out.count("mismatches=0 /") == 4


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_on_any_devices(cli, tiny_folder):
    assert cli("verify", tiny_folder, TINY / "golden", "--devices", "cpu:3").status == 0
    cli("verify", tiny_folder, "--devices", "cpu:8").assert_refused("cpu:8", "has 8")


@pytest.mark.slow
def test_in_a_fresh_process_without_a_golden_folder(tiny_folder):
    result = support.python("-m", "codeclab", "verify", tiny_folder)
    assert (result.status, result.err) == (0, "")
    assert "sharded over 4 devices against serial: mismatches=0 / 42" in result.out


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize(
    ("name", "change", "report"),
    [
        (conformance.CODES_FILE, bumped(1), "frame=3 cb=2"),
        (SEMANTIC, bumped(1.1), "FAILED semantic projection"),
        (ACOUSTIC, bumped(0.6), "max=0.6 (limit 0.5) at frame=2 channel=3"),
        (ACOUSTIC, lambda array: array + np.float32(0.06), "FAILED acoustic projection: rmse=0.06"),
    ],
)
def test_tampering_fails_unless_only_reported(cli, tiny_folder, tampered, name, change, report):
    golden = tampered(name, change)
    result = cli("verify", tiny_folder, golden)
    assert result.status == 1
    assert report in result.out
    assert cli("verify", tiny_folder, golden, "--report-only").status == 0


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        (conformance.CODES_FILE, lambda array: array.astype(np.int64), "expected int32"),
        (conformance.CODES_FILE, lambda array: array[:, :5], "this model makes [38, 6]"),
        (conformance.INPUT_FILE, lambda array: array[0], "expected float32 [1, N]"),
        (SEMANTIC, lambda array: array[:, :, 1:], "this model makes [1, 16, 38]"),
        (SEMANTIC, bumped(np.nan), "non-finite"),
    ],
)
def test_wrong_shapes_and_types_always_fail(cli, tiny_folder, tampered, name, change, reason):
    cli("verify", tiny_folder, tampered(name, change), "--report-only").assert_refused(name, reason)


def test_a_missing_file_always_fails(cli, tiny_folder, tmp_path):
    cli("verify", tiny_folder, tmp_path, "--report-only").assert_refused("does not exist")


def test_a_wrong_search_always_fails(cli, tiny_folder, monkeypatch):
    search = Tokenizer.quantize_projected
    monkeypatch.setattr(Tokenizer, "quantize_projected", lambda *args: search(*args)[::-1])
    result = cli("verify", tiny_folder, "--report-only")
    assert result.status == 1
    assert "FAILED compiled against serial search" in result.out


def test_cuda_runs_on_a_gpu_or_says_what_to_install(cli, tiny_folder):
    result = cli("verify", tiny_folder, TINY / "golden", "--cuda")
    if jax.default_backend() == "gpu":
        assert result.out.count("FAILED") == result.status == 0
    else:
        result.assert_refused(".[cuda13]")
