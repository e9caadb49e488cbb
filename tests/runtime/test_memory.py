"""An accelerator takes the rows that its memory holds, and fewer if it runs out even so."""

import dataclasses
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import codeclab
from codeclab import CodeclabError, layers
from codeclab.runtime import engine, memory, programs, slots
from codeclab.runtime.mesh import make_mesh

CLIPS = [np.arange(index, 2 * index + 1, dtype=np.float32)[:, None] for index in range(256)]
BYTES_A_ROW = 4 << 16


class Delay(nnx.Module):
    """Gives each position the one before it. The state's ballast stands for an attention cache."""

    def __init__(self, most_rows=32):
        self.most_rows = most_rows

    def init_state(self, rows, frames):
        return jnp.zeros((rows, 1, 1)), jnp.zeros((rows, frames, 128))

    def grow_state(self, state, frames):
        return state[0], jnp.zeros((len(state[0]), frames, 128))

    def step(self, state, x, axis):
        window = jnp.concatenate([state[0], x.masked()], axis=1)
        if len(window) > self.most_rows:  # more than any address space, so XLA really runs out
            huge = window[0, 0, 0] * jax.lax.iota(jnp.float32, 1 << 23)
            window += jnp.sort(huge[:, None] - huge)[window.argmax(), 0]
        return (window[:, -1:], state[1] + 1), {"before": window[:, :-1]}


TASK = layers.Task(Delay.step, sizes=(512,), gap=1)


@pytest.fixture
def rows_tried(monkeypatch):
    tried, pack = [], engine.pack

    def noted(clips, task, rows, sizes):
        tried.append(rows)
        return pack(clips, task, rows, sizes)

    monkeypatch.setattr(engine, "layout", engine.accelerator_layout)
    monkeypatch.setattr(engine, "pack", noted)
    memory._found.cache_clear()
    return tried


def run(module, task=TASK, devices=1):
    """Each clip can be read only once, in several blocks."""
    clips = (iter(np.array_split(clip, 3)) for clip in CLIPS)
    pieces = engine.run_clips(module, task, make_mesh(devices), clips, len(CLIPS), ["before"])
    found = {index: arrays["before"] for index, _, arrays in engine.whole_clips(pieces)}
    assert len(found) == len(CLIPS)
    for index, clip in enumerate(CLIPS):
        np.testing.assert_array_equal(found[index], np.concatenate([[[0]], clip[:-1]]))


@pytest.mark.parametrize(("room", "rows"), [(1000, 32), (12, 8), (0.5, 1)])
def test_rows_follow_the_devices_memory(monkeypatch, rows_tried, room, rows):
    monkeypatch.setattr(memory, "device_bytes", lambda _: room * BYTES_A_ROW)
    run(Delay())
    assert rows_tried == [rows]


def test_room_is_left_for_a_state_that_grows():
    def needed(past):
        task = dataclasses.replace(TASK, sizes=(64,), past=past)
        return programs.bytes_needed(Delay(), task, make_mesh(1), 4, CLIPS[0]) / (4 * BYTES_A_ROW)

    assert 1 <= needed(448) < 1.1
    assert 5 <= needed(4 * 512 - 64) < 5.1


def test_sizing_the_rows_compiles_nothing_that_the_run_would_not(monkeypatch, rows_tried, caplog):
    monkeypatch.setattr(memory, "device_bytes", lambda _: 1 << 40)
    with jax.log_compiles():
        run(Delay(most_rows=33))
    assert caplog.text.count("Finished XLA compilation of jit(step)") == 1


@pytest.mark.parametrize("devices", [1, 2])
def test_a_run_that_finds_too_little_goes_on_with_fewer_rows(rows_tried, devices):
    for _ in range(2):
        run(Delay(most_rows=8), devices=devices)
    assert rows_tried == [devices * rows for rows in (32, 16, 8, 8)]


def test_too_little_for_one_row_is_a_plain_error(monkeypatch, rows_tried):
    monkeypatch.setattr(engine, "ACCELERATOR_ROWS", (2,))
    with pytest.raises(CodeclabError, match=r"^cpu:0: ran out of memory .*; end other programs"):
        run(Delay(most_rows=0))
    assert rows_tried == [2, 1]


def test_only_the_first_steps_input_is_kept_for_a_second_try(rows_tried):
    alive = []

    def blocks():
        for _ in range(40):
            alive.append(weakref.ref(block := np.ones((512, 1), np.float32)))
            yield block

    most = 0
    for _ in engine.run_clips(Delay(), TASK, make_mesh(1), [blocks()], 128, ["before"]):
        most = max(most, sum(block() is not None for block in alive))
    assert len(alive) == 40
    assert most <= 8


FULL = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate\n2414584344 bytes."


def test_a_later_call_reports_it_as_a_value_error(monkeypatch, rows_tried):
    step = engine.Runner.step

    def at_most_eight(self, chunk):
        if len(chunk.values) > 8:
            raise ValueError(FULL)
        return step(self, chunk)

    monkeypatch.setattr(engine.Runner, "step", at_most_eight)
    run(Delay())
    assert rows_tried == [32, 16, 8]


@pytest.mark.parametrize("error", [jax.errors.JaxRuntimeError(FULL), MemoryError()])
def test_loading_and_streaming_give_one_line(monkeypatch, cli, tiny_folder, tmp_path, error):
    def run_out(*_):
        raise error

    tok = codeclab.load(tiny_folder, mesh=1)
    stream = tok.stream()
    monkeypatch.setattr(slots.Slots, "step", run_out)
    with pytest.raises(CodeclabError, match=r"^cpu:0: ran out of memory[^\n]*$"):
        stream.push(np.zeros(4000, np.float32))
    monkeypatch.setattr(jax, "device_put", run_out)
    for load in (lambda: codeclab.load(tiny_folder), lambda: tok.decoder):
        with pytest.raises(CodeclabError, match=r"ran out of memory while loading[^\n]*$"):
            load()
    cli("info", tiny_folder).assert_refused(tiny_folder, "ran out of memory while loading")
    monkeypatch.setattr(np, "ascontiguousarray", run_out)
    cli("convert", tiny_folder, tmp_path / "copy").assert_refused("ran out of memory")
