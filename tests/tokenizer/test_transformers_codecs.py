"""transformers' codecs, small and on seeded weights, against that library called directly."""

import functools
import json
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import codeclab
from codeclab import CodeclabError
from codeclab.tokenizer.transformers_codecs import KINDS
from tests import support

_FOLDERS = tempfile.TemporaryDirectory(prefix="codeclab-transformers-")
_LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_DECODER = _LAYERS | {"num_key_value_heads": 2, "head_dim": 16}
_XCODEC2 = _DECODER | {
    "encoder_hidden_size": 2,
    "quantization_dim": 64,
    "semantic_model_config": _LAYERS | {"model_type": "wav2vec2-bert"},
}
_HUBERT = _LAYERS | {"model_type": "hubert", "conv_dim": [8] * 7, "mask_time_prob": 0.0}
_LIQUID = _DECODER | {"num_hidden_layers": 2}


def _dac(strides):
    sizes = {"encoder_hidden_size": 2, "decoder_hidden_size": 64, "hidden_size": 16}
    return sizes | {
        "model_type": "dac",
        "downsampling_ratios": strides,
        "upsampling_ratios": strides,
    }


# A config at the published rates, its feature extractor, and our rates, hop and codebooks.
MODELS = {
    "encodec": (
        {"num_filters": 2, "hidden_size": 8},
        ("EncodecFeatureExtractor", {}),
        (24000, 24000, 320, 32, 1024),
    ),
    "liquid_codec": (
        {"encoder_config": _LIQUID | {"subsampling_conv_channels": 4}, "decoder_config": _LIQUID},
        ("LiquidCodecFeatureExtractor", {}),
        (24000, 24000, 1920, 12, 2016),
    ),
    "neucodec": (_XCODEC2, ("NeuCodecFeatureExtractor", {}), (16000, 24000, 320, 1, 65536)),
    "wavtokenizer": (
        {
            "num_filters": 2,
            "hidden_size": 8,
            "codebook_dim": 8,
            "decoder_hidden_size": 64,
            "decoder_intermediate_size": 32,
            "decoder_num_layers": 1,
        },
        ("WavTokenizerFeatureExtractor", {}),
        (24000, 24000, 600, 1, 4096),
    ),
    "xcodec": (
        {"acoustic_model_config": _dac([8, 5, 4, 2]), "semantic_model_config": _HUBERT},
        ("DacFeatureExtractor", {"sampling_rate": 16000, "hop_length": 320}),
        (16000, 16000, 320, 8, 1024),
    ),
    "xcodec2": (_XCODEC2, ("Xcodec2FeatureExtractor", {}), (16000, 16000, 320, 1, 65536)),
}


@functools.cache
def made(kind):
    """A model's folder, and the model and feature extractor that were saved there."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    if KINDS[kind].needs_torchaudio:
        pytest.importorskip("torchaudio")
    sizes, (extractor, options), _ = MODELS[kind]
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes))
    # Fresh codebooks are zero, and fresh kernels too small for the codes to follow the audio.
    for name, tensor in model.state_dict().items():
        if name.endswith("original0"):
            tensor.fill_(2)
        elif name.endswith("bias"):
            tensor.zero_()
        elif name.endswith(".embed"):
            tensor.normal_(std=0.3)
        elif name.endswith("weight") and tensor.ndim > 1:
            tensor.normal_(std=tensor[0].numel() ** -0.5)
    folder, extractor = Path(_FOLDERS.name, kind), getattr(transformers, extractor)(**options)
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return folder, model.eval().requires_grad_(False), extractor


def their_codes_and_audio(kind, wave):
    _, model, extractor = made(kind)
    inputs = extractor(wave, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    if kind == "encodec":
        out = model(**inputs, bandwidth=24.0)
    elif kind == "xcodec":
        out = model(inputs["input_values"])
    else:
        out = model(**inputs)
    return out.audio_codes.flatten(0, -2).T.numpy(), out.audio_values.ravel().numpy()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_librarys_codes_and_audio(kind, speech):
    tok = codeclab.load(made(kind)[0], mesh="cpu")
    rate, hop = tok.sample_rate, tok.provenance.hop
    assert (rate, tok.output_rate, hop, tok.num_codebooks, tok.codebook_size) == MODELS[kind][2]
    clips = [speech[24_000:][:samples] for samples in (20 * hop + 7, 9 * hop, 1)]
    batch = tok.encode_batch(clips, rate)
    for clip, codes in zip(clips[:2], batch, strict=False):
        theirs, audio = their_codes_and_audio(kind, clip)
        assert len(np.unique(theirs[:, 0])) > 3
        np.testing.assert_array_equal(codes, theirs)
        decoded = tok.decode(codes)
        assert len(decoded) == round(min(len(clip), len(codes) * hop) * tok.output_rate / rate)
        shared = min(len(decoded), len(audio))
        np.testing.assert_allclose(decoded[:shared], audio[:shared], atol=1e-4 * abs(audio).max())
    assert len(batch[2]) == 1
    fewest = tok.encode(clips[0], rate, num_codebooks=tok.codebook_counts[0])
    assert np.isfinite(tok.decode(fewest)).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_tokenize_and_evaluate(kind, cli, tmp_path):
    folder, clip = made(kind)[0], support.AUDIO / "clean.wav"
    rows = tmp_path / "rows.jsonl"
    rows.write_text(json.dumps({"audio": str(clip)}))
    result = cli("tokenize", rows, "-o", tmp_path / "corpus", "--model", folder)
    assert result.status == 0, result.err
    stored = codeclab.open_corpus(tmp_path / "corpus")[0]["audio_codes"]
    np.testing.assert_array_equal(stored, codeclab.load(folder).encode(clip))
    result = cli("evaluate", rows, "--metrics", "si_sdr", "--model", folder)
    assert result.status == 0, result.err


@pytest.mark.slow
def test_it_pickles_and_knows_its_weights(tmp_path):
    def nudge(tensors):
        tensors["encoder.layers.0.conv.bias"][0] += 1e-3

    folder = support.edited_model(made("encodec")[0], tmp_path / "model")
    tok = codeclab.load(folder)
    pickled = pickle.dumps(tok)
    assert pickle.loads(pickled).provenance == tok.provenance
    folder.rename(tmp_path / "before")
    support.edited_model(tmp_path / "before", folder, nudge)
    with pytest.raises(CodeclabError, match="have changed since"):
        pickle.loads(pickled)


@pytest.mark.slow
def test_what_transformers_would_let_pass_is_refused(tmp_path):
    folder = made("encodec")[0]
    lacking = support.edited_model(
        folder, tmp_path / "a", lambda tensors: tensors.pop("encoder.layers.0.conv.bias")
    )
    with pytest.raises(CodeclabError, match="lacks 1 of the model's tensors"):
        codeclab.load(lacking)
    extra = support.edited_model(folder, tmp_path / "b", lambda x: x.update(gain=np.ones(1)))
    with pytest.raises(CodeclabError, match="unknown tensors"):
        codeclab.load(extra)
    (extra / "preprocessor_config.json").unlink()
    with pytest.raises(CodeclabError, match="transformers cannot load it"):
        codeclab.load(extra)
    with pytest.raises(CodeclabError, match="one of torch's devices"):
        codeclab.load(folder, mesh="4x2")


def test_what_is_refused_before_torch_is_needed(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "encodec"}))
    command = "encode", support.AUDIO / "clean.wav", "-o", tmp_path / "a.npz", "--model", tmp_path
    cli(*command).assert_refused("torch cannot be imported", "pip install '.[torch]'")
    for option in ({"precision": "bfloat16"}, {"window": 250}):
        with pytest.raises(CodeclabError, match="runs through transformers, in float32"):
            codeclab.load(tmp_path, **option)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "encodec", "normalize": True}))
    cli(*command).assert_refused("needs a scale beside its codes")


@pytest.mark.slow
def test_the_callers_precision_changes_nothing(speech):
    folder, clip = made("encodec")[0], speech[:24000]
    torch = sys.modules["torch"]
    tok = codeclab.load(folder, mesh="cpu")
    codes = tok.encode(clip, 24000)
    wave = tok.decode(codes)
    for setting in (
        torch.autocast("cpu", dtype=torch.bfloat16),
        torch.backends.flags(fp32_precision="tf32"),
        torch.backends.flags(fp32_precision="bf16"),
    ):
        with setting:
            np.testing.assert_array_equal(codeclab.load(folder).encode(clip, 24000), codes)
            np.testing.assert_array_equal(tok.decode(codes), wave)


@pytest.mark.slow
def test_a_clip_that_is_too_large_fails_alone(cli, tmp_path):
    def run_out(module, inputs):
        if inputs and inputs[0].shape[-1] > 7 * 24000:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate")

    folder = made("encodec")[0]
    with sys.modules["torch"].nn.modules.module.register_module_forward_pre_hook(run_out):
        for command in ("tokenize", "encode"):
            result = cli(command, support.SPEECH, "-o", tmp_path / command, "--model", folder)
            assert result.status == 3
            assert "encodec ran out of memory on this clip of 7.1 s" in result.err
    assert "austen-1.wav: encodec" in result.err
    assert len(codeclab.open_corpus(tmp_path / "tokenize")) == 4
    assert len(list((tmp_path / "encode").iterdir())) == 4


@pytest.mark.slow
def test_a_model_that_does_not_fit_the_device_gives_one_line(monkeypatch):
    def run_out(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2 GiB")

    folder, torch = made("encodec")[0], sys.modules["torch"]
    monkeypatch.setattr(torch.nn.Module, "to", run_out)
    with pytest.raises(CodeclabError, match=r"ran out of memory while loading [^\n]*$"):
        codeclab.load(folder)
