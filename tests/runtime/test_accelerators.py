"""What only a GPU or a TPU would run, on simulated devices or lowered for those platforms."""

import functools
import json
import re
import types

import jax
import numpy as np
import pytest
from flax import nnx

import codeclab
from codeclab import layers
from codeclab.layers import attention, linear, platforms
from codeclab.runtime import engine, programs, tape, whole
from codeclab.runtime.mesh import make_mesh
from tests import support


def simulate(monkeypatch, platform="cuda"):
    """Wherever the code asks for its platform, it gets that one. Tapes are two to a device."""

    def branch(*operands, **branches):
        return branches.get(platform, branches["default"])(*operands)

    monkeypatch.setattr(platforms, "is_on_cpus", lambda: False)
    monkeypatch.setattr(jax.lax, "platform_dependent", branch)
    monkeypatch.setattr(linear, "has_bfloat16_tensor_cores", lambda: platform == "cuda")
    monkeypatch.setattr(engine, "layout", engine.accelerator_layout)
    monkeypatch.setattr(engine, "ACCELERATOR_ROWS", (2,))
    monkeypatch.setattr(programs, "_programs", functools.cache(programs._programs.__wrapped__))


@pytest.mark.quick_compiles
@pytest.mark.parametrize("block", [4, 64])
def test_the_ring_gives_what_attention_over_the_whole_clip_does(monkeypatch, block):
    simulate(monkeypatch)
    monkeypatch.setattr(attention, "ACCELERATOR_BLOCK", block)  # 4 does not divide the 11 slots
    attention._attend_to_ring.clear_cache()
    options = {"precision": "float32", "rngs": nnx.Rngs(0)}
    layer = layers.Block(layers.Attention(8, 2, 1, 4, **options), abs, lambda: abs, scale=1)
    transformer = layers.Transformer([layer], window=7, rope_theta=100)
    live = np.ones((2, 35), bool)
    live[1, 12] = False
    x = layers.Signal(np.random.default_rng(0).standard_normal((2, 35, 8), np.float32), live)
    step = jax.jit(transformer.step)

    _, at_once = step(transformer.init_state(2, 0), x)
    state = transformer.init_state(2, 11)
    for start in range(0, 35, 5):
        state, y = step(state, x.crop(start, 5))
        np.testing.assert_allclose(y.values, at_once.crop(start, 5).values, atol=1e-5)
    with pytest.raises(codeclab.CodeclabError, match="room for 11 positions"):
        step(state, x)


def assert_reference_codes(tok, layout, speech):
    expected = support.expected(layout)
    names = [key[6:] for key in expected if key.startswith("codes_len")]
    cases = {name: speech[24000 : 24000 + int(name[3:])] for name in names}
    names = ["whole", *np.resize(names, 8 * tok.mesh.size)]
    assert tok.codec.clips_at_once(len(names)) == 2 * tok.mesh.size
    waves = [cases.get(name, speech) for name in names]
    for name, codes in zip(names, tok.encode_batch(waves, 24000), strict=True):
        support.assert_same_codes(codes, expected[f"codes_{name}"], expected[f"margin_{name}"])


@pytest.mark.exhaustive
@pytest.mark.quick_compiles
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_qwen_gives_the_references_codes_and_samples(platform, monkeypatch, tiny_folder, speech):
    simulate(monkeypatch, platform)
    tok, expected = codeclab.load(tiny_folder, mesh=2), support.expected("qwen-tiny")
    assert_reference_codes(tok, "qwen-tiny", speech)
    decoded = tok.decode(expected["codes_whole"][: len(expected["decoded"]) // 1920])
    np.testing.assert_allclose(decoded, expected["decoded"], atol=1e-5)


@pytest.mark.exhaustive
def test_the_forms_of_wide_layers_give_the_references_results(monkeypatch):
    simulate(monkeypatch)
    tok, expected = (
        codeclab.load(support.stand_in("qwen-full"), mesh=1),
        support.expected("qwen-full"),
    )
    decoded = tok.decode(expected["codes_whole"][: len(expected["decoded"]) // 1920])
    np.testing.assert_allclose(decoded, expected["decoded"], atol=1e-4)


@pytest.mark.published
def test_mimi_gives_the_references_codes_and_samples(monkeypatch, mimi, speech):
    simulate(monkeypatch)
    expected = support.expected("mimi")
    assert_reference_codes(mimi, "mimi", speech)
    decoded = mimi.decode(expected["codes_whole"])
    assert np.abs(decoded[-19200:] - expected["decoded_tail_32"]).max() <= 1e-4


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize("model", ["dac", "nano"])
def test_a_gpus_forms_give_what_the_cpus_do(model, monkeypatch, speech):
    tok = codeclab.load(support.small_model(model), mesh=1)
    wave = speech[None, 24000:][:, : 20 * tok.provenance.hop - 7]

    def both_passes():
        def run(encoder, decoder):
            latents = encoder(wave)["latents"]
            return latents, decoder(latents)

        return jax.jit(run)(tok.model, tok.decoder)

    on_cpu = both_passes()
    simulate(monkeypatch)
    for found, expected in zip(both_passes(), on_cpu, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.exhaustive
@pytest.mark.quick_compiles
def test_a_gpus_forms_give_what_the_cpus_do_in_each_network_of_full_size(monkeypatch, speech):
    tok = codeclab.load(support.stand_in("dac-24khz"), mesh=1)
    wave = speech[None, 24000:][:, : 150 * tok.provenance.hop - 7]

    def encode():
        return jax.jit(lambda encoder: encoder(wave)["latents"])(tok.model)

    # Both decoders get these, since at this size a decoder magnifies the encoder's rounding.
    latents = encode()

    def decode():
        return jax.jit(lambda decoder, latents: decoder(latents))(tok.decoder, latents)

    audio = decode()
    simulate(monkeypatch)
    for found, expected in (encode(), latents), (decode(), audio):
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("clips", "rows"), [(1, 1), (31, 1), (32, 8), (128, 32), (10**6, 32)])
def test_a_device_gets_as_many_rows_as_the_clips_can_fill(clips, rows):
    task = layers.Task(None, sizes=(8, 128))
    assert engine.accelerator_layout(task, make_mesh(2), 2 * clips).rows == 2 * rows


def test_eight_devices_spend_little_on_padding():
    task = layers.Task(None, sizes=(8, 16, 32, 64, 128), hop=1, gap=1)
    frames = np.sort(np.random.default_rng(0).integers(13, 251, 256))[::-1]
    rows, sizes, *_ = engine.accelerator_layout(task, make_mesh(8), len(frames))
    chunks = tape.pack(([np.zeros((n, 1))] for n in frames), task, rows, sizes)
    assert frames.sum() / sum(chunk.filled.size for chunk in chunks) >= 0.9


@pytest.mark.parametrize(
    ("capability", "has"), [("7.5", False), ("8.0", True), ("10.0", True), ("gfx90a", False)]
)
def test_which_gpus_get_products_in_six_passes(monkeypatch, capability, has):
    assert not linear.has_bfloat16_tensor_cores()
    device = types.SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert linear.has_bfloat16_tensor_cores() == has


def loop_conditions(text):
    return re.findall(r"stablehlo\.while.*?cond \{(.*?)\} do", text, re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("model", support.MODELS)
def test_every_pass_lowers_for_cuda_and_tpu_with_loops_of_fixed_length(model, monkeypatch):
    monkeypatch.setattr(linear, "has_bfloat16_tensor_cores", lambda: True)
    monkeypatch.setattr(platforms, "is_on_cpus", lambda: False)
    monkeypatch.setattr(programs, "_programs", programs._programs.__wrapped__)
    tok = codeclab.load(support.small_model(model), mesh=(2, 2))
    passes = [(tok.model, tok.model.encoding, np.zeros((3, 1), np.float32))]
    if tok.has_decoder:
        codes = tok.codec.decoder_block(np.zeros((3, tok.num_codebooks), np.int32))
        passes.append((tok.decoder, tok.decoder.decoding, codes))
    for module, task, clip in passes:
        runner = engine.Runner(module, task, tok.mesh)
        if task.whole:
            chunk = next(whole.pack([[clip]], task, lambda _: 16))
        else:
            chunk = next(tape.pack([[clip]], task, 16, task.sizes[-1:]))
        runner._make_room(chunk)
        traced = runner.programs.step.trace(
            runner.weights, runner.state, chunk.values, chunk.filled
        )
        for platform in ("cuda", "tpu"):
            text = traced.lower(lowering_platforms=(platform,)).as_text()
            assert ("num_primitive_operations = 6" in text) == (platform == "cuda")
            assert "stablehlo.scatter" not in text
            assert all("stablehlo.constant" in bound for bound in loop_conditions(text))
        if model == "qwen":  # the same look does find the CPU's loop over the real past
            on_cpu = loop_conditions(traced.lower().as_text())
            assert not all("stablehlo.constant" in bound for bound in on_cpu)


@pytest.mark.exhaustive
@pytest.mark.quick_compiles
def test_the_quick_form_of_the_device_benchmark_goes_on_past_a_failure(tmp_path):
    script = support.ROOT / "experiments" / "benchmarks" / "device.py"
    options = "--quick", "--json", tmp_path / "host.json", "--peer-python", tmp_path / "absent"
    only = "--only", "parity", "encoding float32", "peer float32", "corpus", "streams"
    assert support.python(script, *options, *only).status == 1
    results = json.loads((tmp_path / "host.json").read_text())
    assert "absent" in results.pop("peer float32")["error"]
    assert results.pop("parity qwen-tiny")["codes that differ, %"] == 0
    assert list(results) == ["encoding float32", "corpus", "streams"]
    assert all(speed > 0 for figures in results.values() for speed in figures.values())
