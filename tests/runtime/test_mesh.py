import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import codeclab
from codeclab import CodeclabError
from codeclab.display import bars
from codeclab.runtime import engine, programs, tape
from codeclab.runtime.mesh import make_mesh
from codeclab.tokenizer.flax_codec import FlaxCodec
from tests import support

SHAPES = [(8, 1), (4, 2), (1, 8)]
COLLECTIVE = re.compile(r"all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter")


@pytest.fixture(scope="module", params=SHAPES, ids=str)
def sharded(request, tiny_folder):
    return codeclab.load(tiny_folder, mesh=request.param)


@pytest.fixture(scope="module")
def clips(speech):
    return [speech[9000 * i :][: 1 + 2_500 * i] for i in range(12)]


@pytest.mark.slow
def test_any_mesh_gives_the_codes_of_one_device(sharded, tiny, clips):
    for clip, codes in zip(clips, sharded.encode_batch(clips, 24000), strict=True):
        support.assert_same_as_alone(tiny, codes, clip)
    stream, clip = sharded.stream(), clips[6]
    support.assert_same_as_alone(tiny, np.concatenate([stream.push(clip), stream.flush()]), clip)


@pytest.mark.slow
def test_the_work_is_split_and_only_the_model_axis_communicates(sharded, clips):
    data, model = sharded.mesh.devices.shape
    book = sharded.model.quantizer.acoustic.codebooks[0][...]
    assert {shard.data.shape for shard in book.addressable_shards} == {(128 // model, 16)}

    task = sharded.model.encoding
    runner = engine.Runner(sharded.model, task, sharded.mesh)
    chunk = next(tape.pack(([clip[:, None]] for clip in clips), task, data, task.sizes))
    assert chunk.filled.any(axis=1).all()
    codes = runner.step(chunk)["codes"]
    assert len(codes) == data
    assert [len(shard.data) for shard in codes.addressable_shards] == [1] * 8

    lowered = runner.programs.step.lower(runner.weights, runner.state, chunk.values, chunk.filled)
    assert bool(COLLECTIVE.search(lowered.compile().as_text())) == (model > 1)
    for groups in re.findall(r"replica_groups = dense<(\[\[.*?\]\])>", lowered.as_text()):
        assert groups == str(np.arange(8).reshape(data, model).tolist())


@pytest.mark.parametrize("mesh", [1, (1, 8)])
def test_the_lowest_index_wins_a_tie_across_shards(tiny_folder, mesh):
    tok = codeclab.load(tiny_folder, mesh=mesh)
    book = tok.model.quantizer.semantic.codebooks[0]
    rows = np.array(book[...])
    rows[[37, 38, 90, 127]] = rows[90]
    book.set_value(jax.numpy.asarray(rows))
    assert tok.quantize_projected(rows[[90, 91]], rows[:2])[:, 0].tolist() == [37, 91]


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_threads_drive_a_device_each_with_weights_that_are_copied_once(speech):
    tok = codeclab.load(support.small_model("own"), mesh=1)
    clip = speech[:5000]

    def encode(device):
        mesh = make_mesh(f"cpu:{device}")
        lane = FlaxCodec(tok.codec.loaded, mesh)
        [(_, _, found)] = lane.encode_clips([[clip]], 1, tok.num_codebooks, bars.Bar(False))
        return found["codes"], engine.Runner(tok.model, tok.model.encoding, mesh).weights

    with ThreadPoolExecutor(2) as pool:
        (codes, weights), (other_codes, _) = pool.map(encode, [1, 2])
    np.testing.assert_array_equal([codes, other_codes], [tok.encode(clip, tok.sample_rate)] * 2)
    assert weights[0].devices() == {jax.devices()[1]}
    assert list(map(id, encode(1)[1])) == list(map(id, weights))
    tok.model.last.kernel[...] *= -1
    assert (encode(1)[0] != codes).any()


def test_ways_to_name_a_mesh():
    mine = jax.make_mesh((2, 4), ("model", "data"))
    shapes = {None: (8, 1), 2: (2, 1), "4x2": (4, 2), "cpu": (8, 1), "cpu:3": (1, 1), mine: (4, 2)}
    assert {name: make_mesh(name).devices.shape for name in shapes} == shapes
    assert make_mesh("cpu:3").devices[0, 0] == jax.devices("cpu")[3]


@pytest.mark.parametrize(
    ("mesh", "reason"),
    [("4x4", "needs 16"), ("cpu:8", "has 8"), (0, "not understood"), ("1x3", "cannot split")],
)
def test_impossible_meshes(tiny_folder, mesh, reason):
    with pytest.raises(CodeclabError, match=reason):
        codeclab.load(tiny_folder, mesh=mesh)


def test_the_threads_of_devices_take_turns_to_copy_weights(tiny_folder, monkeypatch):
    codec, turn, place = codeclab.load(tiny_folder, mesh=2).codec, threading.Lock(), programs.place

    def alone(*arguments):
        assert turn.acquire(blocking=False)
        time.sleep(0.001)
        turn.release()
        return place(*arguments)

    def weights_on(lane):
        model = lane.loaded.model
        return programs.programs_and_weights(model, model.encoding, lane.mesh)[1]

    monkeypatch.setattr(programs, "place", alone)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(weights_on, codec.lanes())
    assert first[0].devices().isdisjoint(second[0].devices())


# A back end that fails as a TPU does when another process holds it.
BUSY = """
import pathlib
from jax.extend import backend

def start():
    pathlib.Path("claimed").touch()
    raise RuntimeError("ABORTED: The TPU is already in use.")

backend.register_backend_factory("busy", start, priority=300, fail_quietly=False)
"""


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_the_cpu_works_while_the_accelerator_is_taken(tmp_path):
    (tmp_path / "busy.py").write_text(BUSY)
    environment = {name: v for name, v in os.environ.items() if name != "JAX_PLATFORMS"}

    def python(*words):
        return support.python(*words, env=environment, cwd=tmp_path)

    encode = (
        "-m",
        "codeclab",
        "encode",
        support.AUDIO / "clean.wav",
        "-o",
        "a.npz",
        "--model",
        "nano",
    )
    assert python(*encode, "--plugin", "busy.py", "--devices", "cpu").status == 0
    assert not (tmp_path / "claimed").exists()
    python(*encode, "--plugin", "busy.py").assert_refused("already in use", "--devices cpu")
    result = python("-c", BUSY + "import codeclab; print(codeclab.load('nano', mesh='cpu'))")
    assert "1 x cpu" in result.out, result.err
