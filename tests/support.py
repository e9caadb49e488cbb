"""Fixture paths, stand-in weights, and the definition of "the same codes"."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
import soundfile
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
AUDIO, REFERENCE, SPEECH = FIXTURES / "audio", FIXTURES / "reference", FIXTURES / "speech"
CACHE = ROOT / ".pytest_cache" / "codeclab"
NEAR_TIE = 1e-4
MODELS = "qwen", "mimi", "dac", "snac", "s3", "higgs", "nano", "own"
_FIRST_ROW = re.compile(r" \| (all channels|channel \d.*) \| ")  # as a run shows when it starts
_FRESH = tempfile.TemporaryDirectory(prefix="codeclab-models-")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def assert_refused(self, *words, status=1):
        assert self.status == status, self.err
        lines = [line for line in self.err.splitlines() if not _FIRST_ROW.search(line)]
        assert len(lines) == 1, self.err
        for word in words:
            assert str(word) in self.err


def python(*args, env=None, **options):
    """Run a fresh interpreter, which has one CPU device."""
    done = subprocess.run(
        [sys.executable, *map(str, args)], capture_output=True, text=True, env=env, **options
    )
    return Result(done.returncode, done.stdout, done.stderr)


def stand_in(layout, salt=""):
    folder = CACHE / "models" / (layout + salt)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = tempfile.mkdtemp(dir=folder.parent)
        assert python(REFERENCE / "make_checkpoint.py", layout, partial, f"--salt={salt}")[0] == 0
        try:
            os.rename(partial, folder)
        except OSError:  # another worker was first
            shutil.rmtree(partial)
    return folder


@functools.cache
def fresh_model(name):
    """The folder of a model with seeded weights: a tiny "mimi" or "nano", or the example "own"."""
    import jax

    import codeclab
    from codeclab import models

    if name == "own":
        from experiments.own_model import FsqConfig

        config = FsqConfig(width=16, num_quantizers=2)
    else:
        config = {"mimi": models.MimiConfig, "nano": models.NanoConfig}[name].tiny()
    folder = Path(_FRESH.name, name)
    rng = np.random.default_rng(0)

    def seeded(outline):
        """Quicker than JAX's initialisers, and no layer scale or bias is too small to matter."""
        fan_in = np.prod(outline.shape[:-1]) if outline.ndim > 1 else 4
        return np.float32(rng.standard_normal(outline.shape) / np.sqrt(fan_in))

    networks = jax.tree.map(seeded, jax.eval_shape(lambda: models.build(config)))
    codeclab.Tokenizer.from_modules(*networks, mesh=1).save(folder)
    return folder


def small_model(name):
    """The folder of one of `MODELS`."""
    return fresh_model(name) if name in ("mimi", "nano", "own") else stand_in(f"{name}-tiny")


def edited_model(source, folder, tensors=None, config=None):
    """A copy of a model folder, after `tensors` and `config` have changed their dict in place."""
    shutil.copytree(source, folder)
    if tensors:
        stored = load_file(folder / "model.safetensors")
        tensors(stored)
        save_file(stored, folder / "model.safetensors")
    if config:
        settings = json.loads((folder / "config.json").read_text())
        config(settings)
        (folder / "config.json").write_text(json.dumps(settings))
    return folder


def hub_of(repository, folder):
    """In place of `hub.fetch`: a hub with that one repository, which holds the folder's files."""

    def fetch(asked, *names):
        assert asked == repository
        return next((folder / name for name in names if (folder / name).is_file()), None)

    return fetch


def speech():
    return soundfile.read(REFERENCE / "speech-24k.flac", dtype="float32")[0]


def expected(layout):
    with np.load(REFERENCE / layout / "expected.npz") as stored:
        return dict(stored)


def assert_same_codes(codes, reference, margins, groups=(1,)):
    """Equal, but that a near-tie may flip, and with it the rest of its frame's group."""
    assert codes.shape == reference.shape
    assert codes.dtype == np.int32
    parts = (np.split(x, groups, axis=1) for x in (np.asarray(codes) != reference, margins))
    for wrong, margin in zip(*parts, strict=True):
        for frame in np.flatnonzero(wrong.any(axis=1)):
            assert margin[frame, wrong[frame].argmax()] < NEAR_TIE, f"frame {frame} differs"


def codes_and_margins(tok, projections):
    """A float64 search of a pair of projections."""
    codes, margins = [], []
    quantizer = tok.model.quantizer
    for group, projection in zip(
        (quantizer.semantic, quantizer.acoustic), projections, strict=True
    ):
        residual = np.asarray(projection, np.float64)
        for codebook in group.codebooks:
            rows = np.asarray(codebook[...], np.float64)
            distance = (residual**2).sum(1)[:, None] - 2 * residual @ rows.T + (rows**2).sum(1)
            best, second = np.sort(distance, axis=1)[:, :2].T
            codes.append(distance.argmin(axis=1))
            margins.append((second - best) / second)
            residual = residual - rows[codes[-1]]
    return np.stack(codes, axis=1), np.stack(margins, axis=1)


def assert_same_as_alone(tok, codes, audio, rate=24000):
    assert_same_codes(codes, *codes_and_margins(tok, tok.project(audio, rate)))


def write_gguf(path, tensors, metadata=(), architecture="qwen3-tts-tokenizer", types=None):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in dict(metadata).items():
        writer.add_uint32(key, value)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor, raw_dtype=(types or {}).get(name))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
