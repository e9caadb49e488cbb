"""Callers who share a pool each get the result of their own whole clip."""

import dataclasses
import functools
import itertools
import math
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import codeclab
from codeclab import CodeclabError
from codeclab.data import IdStream, Vocabulary
from codeclab.models.dac import network as dac
from codeclab.runtime import slots
from codeclab.runtime.slots import LONG_STEPS_ALONE, Slots
from tests import support

pytestmark = pytest.mark.quick_compiles
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
exhaustive = functools.partial(pytest.param, marks=pytest.mark.exhaustive)
SLOTS = 3


@functools.cache
def loaded(name, mesh=1):
    if name.startswith("qwen"):  # a window so narrow that the rings of keys wrap
        return codeclab.load(support.stand_in("qwen-tiny"), window=21, mesh=mesh)
    folder = support.small_model(name) if name in support.MODELS else support.stand_in(name)
    return codeclab.load(folder, mesh=mesh)


@pytest.fixture(autouse=True)
def _few_programs(request, monkeypatch):
    """The slow tests' models take long to compile: they get one wide step and one long one."""
    if request.node.get_closest_marker("slow") or request.node.get_closest_marker("exhaustive"):
        shapes = slots.step_shapes
        monkeypatch.setattr(slots, "step_shapes", lambda *given: shapes(*given)[-2:])
        for model in ("snac.network", "qwen.encoder", "mimi.decoder"):
            monkeypatch.setattr(f"codeclab.models.{model}.SIZES", (8,))
        monkeypatch.setattr(dac, "SIZES", (32, 32))


@pytest.fixture
def tok():
    return loaded("own")


def serve(pool, inputs, frame, seed, opening=lambda index: {}):
    """Callers come, push any amount, pause and go at random -> each input's results, joined."""
    rng = np.random.default_rng(seed)
    results = [[] for _ in inputs]
    waiting, index_of, sent = list(range(len(inputs))), {}, {}
    while waiting or index_of:
        while waiting and pool.free and rng.random() < 0.6:
            caller = pool.open(**opening(waiting[0]))
            index_of[caller], sent[caller] = waiting.pop(0), 0
        pushes = {}
        for caller, index in index_of.items():
            if rng.random() < 0.75:
                size = rng.choice(
                    [0, frame, rng.integers(3 * frame), 11 * frame], p=[0.1, 0.5, 0.3, 0.1]
                )
                pushes[caller] = inputs[index][sent[caller] :][:size]
                sent[caller] += size
        for caller, result in pool.push(pushes).items():
            results[index_of[caller]].append(result)
        for caller, index in list(index_of.items()):
            if sent[caller] >= len(inputs[index]) and rng.random() < 0.5:
                results[index_of.pop(caller)].append(pool.close(caller))
    return [np.concatenate(pieces) for pieces in results]


def clips_for(tok, speech, seed):
    hop, rng = tok.provenance.hop, np.random.default_rng(seed)
    lengths = [45 * hop + 7, 1, hop, *rng.integers(1, 30 * hop, 4)]
    return [speech[rng.integers(20_000, 100_000) :][:length] for length in lengths]


def check_encoding(tok, speech, seeds, count=SLOTS):
    pool = tok.streams(count)
    for seed in seeds:
        clips = clips_for(tok, speech, seed)
        expected = tok.encode_batch(clips, tok.sample_rate)
        for found, whole in zip(
            serve(pool, clips, tok.provenance.hop, seed), expected, strict=True
        ):
            np.testing.assert_array_equal(found, whole)  # these seeded clips meet no near-tie
            assert found.num_samples == whole.num_samples


def check_decoding(tok, seeds):
    pool = tok.decode_streams(SLOTS)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        lengths = [45, 1, *rng.integers(2, 30, 4)]
        clips = [rng.integers(tok.codebook_sizes, size=(n, tok.num_codebooks)) for n in lengths]
        found = serve(pool, clips, 1, seed, lambda index: {"seed": index % 2})
        for noise in (0, 1):
            expected = tok.decode_batch(clips[noise::2], seed=noise, layout="frames_first")
            for wave, whole in zip(found[noise::2], expected, strict=True):
                assert wave.shape == whole.shape
                np.testing.assert_allclose(wave, whole, atol=1e-5, rtol=0)


MODELS = [
    "own",
    slow("snac"),
    slow("dac"),
    exhaustive("snac-tiny-attention"),
    exhaustive("nano"),
]


@pytest.mark.parametrize("name", [*MODELS, slow("qwen"), exhaustive("mimi")])
def test_callers_get_the_codes_of_their_whole_clips(name, speech):
    check_encoding(loaded(name), speech, range(3))


@pytest.mark.parametrize("name", [*MODELS, exhaustive("qwen"), slow("mimi"), exhaustive("higgs")])
def test_callers_get_the_audio_of_their_whole_clips(name):
    check_decoding(loaded(name), range(3))


@pytest.mark.published
def test_callers_of_the_published_mimi(mimi, speech):
    """Its layers are large enough to be transposed, and the first clip outlasts its window."""
    clips = [speech[: 140 * 1920 + 5], speech[50_000:70_000], speech[90_000:130_000]]
    codes = serve(mimi.streams(2), clips, 1920, seed=0)
    for clip, found in zip(clips, codes, strict=True):
        support.assert_same_as_alone(mimi, found, clip)
    waves = serve(mimi.decode_streams(2), codes, 1, seed=0)
    # Slices do not record their clip's length, so a stream of them gives whole frames.
    expected = mimi.decode_batch(list(map(np.asarray, codes)), layout="frames_first")
    for found, whole in zip(waves, expected, strict=True):
        np.testing.assert_allclose(found, whole, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_a_pool_on_several_devices(speech):
    check_encoding(loaded("own", mesh=2), speech, [0], count=5)


@pytest.mark.exhaustive
def test_a_model_with_margins_streams_without_a_live_form(monkeypatch):
    task = loaded("dac").decoder.decoding
    monkeypatch.setattr(dac.Decoder, "decoding", dataclasses.replace(task, live=None))
    assert loaded("dac").decode_latency == task.margin / loaded("dac").frame_rate
    check_decoding(loaded("dac"), [0])


@pytest.mark.parametrize("name", [slow("snac"), slow("dac"), exhaustive("snac-tiny-attention")])
def test_results_come_as_late_as_the_latency_says(name, speech):
    tok = loaded(name)
    hop, rate = tok.provenance.hop, tok.sample_rate
    pool = tok.streams(SLOTS)
    caller, needed = pool.open(), hop + round(tok.latency * rate)
    block = tok.model.encoding.block
    if block == 1:
        assert not len(pool.push({caller: speech[: needed - 1]})[caller])
        assert len(pool.push({caller: speech[:1]})[caller]) == 1
    else:
        assert len(pool.push({caller: speech[:needed]})[caller])

    pool = tok.decode_streams(SLOTS)
    caller, frame = pool.open(), np.zeros((1, tok.num_codebooks), int)
    given = np.cumsum([len(pool.push({caller: frame})[caller]) for _ in range(24)])
    held_back = hop * np.arange(1, 25) - given
    assert held_back.max() == round(tok.decode_latency * rate)


@pytest.mark.parametrize("name", [slow("snac"), exhaustive("dac")])
def test_the_decoder_needs_all_of_its_look_ahead(name):
    """A frame reaches the very first sample that a stream holds back for it, and none before."""
    tok = loaded(name)
    latents = np.random.default_rng(0).normal(size=(1, 16, tok.model.cfg.hidden_size))
    latents[:, -1] = np.nan
    wave = jax.jit(lambda decoder: decoder(np.float32(latents)))(tok.decoder)[0]
    held_back = round(tok.decode_latency * tok.sample_rate)
    assert np.isnan(wave).argmax() == 15 * tok.provenance.hop - held_back


def test_one_stream_takes_a_long_push_in_long_steps(tok, speech, monkeypatch):
    monkeypatch.setattr(slots, "LONG_STEPS_ALONE", LONG_STEPS_ALONE)
    stream, step, lengths = tok.stream(), Slots.step, []
    monkeypatch.setattr(Slots, "step", lambda *given: lengths.append(given[1][1]) or step(*given))
    clip = speech[20_000:][: 43 * tok.provenance.hop]
    np.testing.assert_array_equal(stream.push(clip), tok.encode(clip, tok.sample_rate))
    assert lengths == [32, 8, 2, 1]


@pytest.mark.parametrize("name", ["own", slow("snac")])
def test_a_vocabularys_streams_share_a_pool(name):
    tok = loaded(name)
    vocab, pool = Vocabulary(tok, offset=10, end=9), tok.decode_streams(SLOTS)
    clips = np.random.default_rng(0).integers(tok.codebook_size, size=(2, 12, tok.num_codebooks))
    sequences = [[3, *vocab.ids(codes), 9] for codes in clips]
    streams = [vocab.decode_stream(pool, seed=seed) for seed in range(2)]
    heard = [list(map(IdStream.push, streams, ids)) for ids in zip(*sequences, strict=True)]
    assert pool.free == SLOTS - 2
    for seed, (stream, *pieces) in enumerate(zip(streams, *heard, strict=True)):
        wave = np.concatenate([*pieces, stream.flush(), stream.flush()])
        np.testing.assert_allclose(wave, tok.decode(clips[seed], seed=seed), atol=1e-5, strict=True)
    assert pool.free == SLOTS
    with pytest.raises(CodeclabError, match="flushed"):
        streams[0].push(10)
    with pytest.raises(CodeclabError, match="decode_streams"):
        vocab.decode_stream(tok)


def test_the_latency_of_other_models(tok):
    assert tok.latency == tok.decode_latency == 0
    s3 = loaded("s3")
    assert s3.latency == s3.decode_latency == math.inf
    with pytest.raises(CodeclabError, match="needs the whole clip"):
        s3.streams(2)


def test_callers_at_their_own_rates(tok, speech):
    rates = [8000, 44100, tok.sample_rate]
    clips = [speech[20_000:][: rate // 4 + 3] for rate in rates]
    found = serve(tok.streams(SLOTS), clips, 500, 0, lambda index: {"sample_rate": rates[index]})
    for codes, clip, rate in zip(found, clips, rates, strict=True):
        np.testing.assert_array_equal(codes, tok.encode(clip, rate))


def test_bad_samples_leave_every_caller_as_it_was(tok, speech):
    pool, clip = tok.streams(SLOTS, 44100), speech[20_000:30_000]
    good, bad, closed = pool.open(), pool.open(name="line 7"), pool.open()
    pool.close(closed)
    first = pool.push({good: clip[:4000], bad: clip[:4000]})
    stranger = tok.streams(SLOTS).open()
    for caller, samples, words in [
        (bad, np.full(900, np.nan), "line 7: .*finite"),
        (bad, np.full(900, 30_000.0), "line 7: .*peak"),
        (bad, np.zeros((9, 9, 9)), "line 7: "),
        (bad, "words", "line 7: "),
        (bad, None, "line 7: "),
        (bad, [[0.0], [0.0, 0.0]], "line 7: "),
        (closed, clip, "has been closed"),
        (stranger, clip, "not a caller of this pool"),
    ]:
        with pytest.raises(codeclab.CallerError, match=words) as refusal:
            pool.push({good: clip[4000:], caller: samples})
        assert refusal.value.caller is caller
    second = pool.push({good: clip[4000:], bad: clip[4000:]})
    for caller in (good, bad):
        codes = np.concatenate([first[caller], second[caller], pool.close(caller)])
        np.testing.assert_array_equal(codes, tok.encode(clip, 44100))


def test_bad_codes_leave_every_caller_as_it_was(tok):
    pool = tok.decode_streams(SLOTS)
    codes = np.random.default_rng(0).integers(tok.codebook_sizes, size=(9, tok.num_codebooks))
    good, bad = pool.open(), pool.open()
    first = pool.push({good: codes[:4], bad: codes[:4]})
    for frames in (codes + tok.codebook_size, codes[:, :1], codes / 2, codes[0], None):
        with pytest.raises(codeclab.CallerError, match="caller 2: "):
            pool.push({good: codes[4:], bad: frames})
    second = pool.push({good: codes[4:], bad: codes[4:]})
    for caller in (good, bad):
        wave = np.concatenate([first[caller], second[caller], pool.close(caller)])
        np.testing.assert_allclose(wave, tok.decode(codes), atol=1e-5)


def test_misuse_of_a_pool(tok):
    for count in (0, 1.5, "many"):
        with pytest.raises(CodeclabError, match="slots"):
            tok.streams(count)
    pool = tok.streams(SLOTS)
    callers = [pool.open() for _ in range(SLOTS)]
    with pytest.raises(CodeclabError, match="all 3 slots are taken"):
        pool.open()
    with pytest.raises(CodeclabError, match="give a dict"):
        pool.push([np.zeros(9)])
    with pytest.raises(CodeclabError, match="cannot be pickled"):
        pickle.dumps(pool)
    assert [len(pool.close(callers[0])) for _ in range(2)] == [0, 0]
    assert (pool.free, pool.push({})) == (1, {})


@pytest.mark.parametrize("name", ["own", slow("qwen")])
def test_a_closed_slot_holds_nothing_of_its_caller(name, speech):
    pool = loaded(name).streams(SLOTS)

    def state():
        return [np.array(x) for x in jax.tree.leaves(pool._pool._slots._state)]

    fresh, callers = state(), [pool.open(), pool.open()]
    pool.push(dict.fromkeys(callers, speech[20_000:50_000]))
    assert not all(map(np.array_equal, state(), fresh))
    for caller in callers:
        pool.close(caller)
    assert all(map(np.array_equal, state(), fresh))


def test_one_step_serves_all_that_have_input(tok, speech, monkeypatch):
    pool, step, shapes = tok.streams(SLOTS), Slots.step, []
    monkeypatch.setattr(Slots, "step", lambda *given: shapes.append(given[1]) or step(*given))
    pool.push({pool.open(): speech[: tok.provenance.hop] for _ in range(SLOTS)})
    assert shapes == [(SLOTS, 1)]


def test_nothing_compiles_in_mid_call(tok, speech):
    encoding, decoding = tok.streams(SLOTS), tok.decode_streams(SLOTS)
    events = []

    def listen(name, *_, **__):
        events.append(name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        codes = serve(encoding, clips_for(tok, speech, 7), tok.provenance.hop, 7)
        serve(decoding, codes, 1, 7)
        assert events == []
        jax.jit(lambda x: x + 1)(1)
        assert events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_long_call_takes_no_more_memory(tok, speech):
    encoding, decoding = tok.streams(SLOTS), tok.decode_streams(SLOTS)
    heard, spoken = encoding.open(), decoding.open()
    piece = speech[20_000:][: 8 * tok.provenance.hop]

    def held_after(pushes):
        for _ in range(pushes):
            decoding.push({spoken: encoding.push({heard: piece})[heard]})
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        return sum(
            trace.size for trace in tracemalloc.take_snapshot().filter_traces([arrays]).traces
        )

    tracemalloc.start()
    try:
        early, late = held_after(3), held_after(30)
    finally:
        tracemalloc.stop()
    assert late < early + 2 * piece.nbytes


def test_a_thread_for_each_caller(tok, speech):
    pool, clips = tok.streams(SLOTS), clips_for(tok, speech, 1)
    start = threading.Barrier(SLOTS)

    def call(index):
        if index < SLOTS:
            start.wait()
        caller, clip = pool.open(), clips[index]
        cuts = itertools.pairwise([*range(0, len(clip), 700), len(clip)])
        pieces = [pool.push({caller: clip[a:b]})[caller] for a, b in cuts]
        return np.concatenate([*pieces, pool.close(caller)])

    with ThreadPoolExecutor(SLOTS) as threads:
        found = list(threads.map(call, range(len(clips))))
    for codes, whole in zip(found, tok.encode_batch(clips, tok.sample_rate), strict=True):
        np.testing.assert_array_equal(codes, whole)


def test_an_interrupted_step_gives_no_wrong_codes_later(tok, speech, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    pool = tok.streams(SLOTS)
    caller = pool.open()
    with monkeypatch.context() as patch:
        patch.setattr(Slots, "step", interrupt)
        with pytest.raises(KeyboardInterrupt):
            pool.push({caller: speech[:4000]})
    with pytest.raises(CodeclabError, match="state is lost"):
        pool.push({caller: speech[:4000]})


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_few_samples_have_the_channels_of_earlier_pushes(tok, speech, turn):
    stereo, pool = np.stack([speech[30_000:31_000], speech[50_000:51_000]], 1), tok.streams(SLOTS)
    caller, pushes = pool.open(), np.split(stereo, [100, 101, 103, 111, 997])
    found = [pool.push({caller: turn(samples)})[caller] for samples in pushes]
    found = np.concatenate([*found, pool.close(caller)])
    np.testing.assert_array_equal(found, tok.encode(stereo, tok.sample_rate))
    assert found.num_samples == len(stereo)


def test_16_bits_in_int32_are_refused_as_in_a_whole_clip(tok, speech):
    pool, samples = tok.streams(SLOTS), (speech[30_000:31_000] * 2**15).astype(np.int32)
    caller = pool.open()
    with pytest.raises(codeclab.CallerError, match="looks like 16-bit PCM"):
        pool.push({caller: samples})
    pushes = [np.int32([256, -512]), samples << 16, np.int32([3, -1])]  # quiet, loud and quiet
    found = [*(pool.push({caller: push})[caller] for push in pushes), pool.close(caller)]
    whole = tok.encode(np.concatenate(pushes), tok.sample_rate)
    np.testing.assert_array_equal(np.concatenate(found), whole)


def test_one_frame_as_a_column_needs_its_layout(tok):
    column, unnamed = np.array([[5], [9]]), tok.decode_streams(SLOTS)
    with pytest.raises(codeclab.CallerError, match="may be one frame"):
        unnamed.push({unnamed.open(): column})
    for layout, frames in [("codebooks_first", column.T), ("frames_first", column)]:
        pool = tok.decode_streams(SLOTS, layout=layout)
        [wave] = pool.push({pool.open(): column}).values()
        np.testing.assert_allclose(wave, tok.decode(frames, layout="frames_first"), atol=1e-5)
