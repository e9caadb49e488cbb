"""The worked example: its labels, its masks and its cached sampling."""

import functools

import jax
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import codeclab
from codeclab import training
from codeclab.data import packed_loader
from experiments import token_lm
from tests.evaluation.helpers import Digits

pytestmark = pytest.mark.quick_compiles

CONFIG = token_lm.Config(codebooks=3, width=32, depth=1, length=40, temperature=0, guidance=2)
FORM = token_lm.Format(CONFIG, ["a b c"], codebook_size=5)
END, EMPTY = 5, 6
errors = jax.jit(token_lm.TokenLM.errors)


@functools.cache
def model():
    def seeded(outline):
        return np.float32(rng.standard_normal(outline.shape) / 2)

    rng = np.random.default_rng(0)
    features = np.zeros((CONFIG.codebooks, EMPTY + 1, 4), np.float32)
    return jax.tree.map(seeded, jax.eval_shape(lambda: token_lm.TokenLM(CONFIG, 5, features)))


def batches(rows):
    return packed_loader(rows, FORM.to_sequence, 1, CONFIG.length, seed=0, num_workers=0)


def test_features_follow_the_codebooks_and_set_the_two_other_ids_apart():
    tok = codeclab.load("nano")
    book = tok.model.quantizer.ema_codebooks[1]
    book[...] = book[...].at[7].set(book[3])
    features = token_lm.code_features(tok, 2)
    assert features.shape[:2] == (2, tok.codebook_size + 2)
    np.testing.assert_allclose(features[1, 7], features[1, 3], atol=1e-4)
    assert len(np.unique(features[0], axis=0)) == tok.codebook_size + 2


def test_labels_are_the_next_step_and_include_the_end():
    found = FORM.to_sequence({"text": "B z", "audio_codes": np.array([[1, 2, 3]])})
    assert found["text"].tolist() == [3, token_lm.UNKNOWN, 0, 0, 0, 0]
    steps = [[1, EMPTY, EMPTY], [END, 2, EMPTY], [EMPTY, END, 3], [EMPTY, EMPTY, END]]
    assert found["labels"].tolist() == [[EMPTY] * 3] * 2 + steps
    assert found["codes"].tolist() == [[EMPTY] * 3] * 3 + steps[:-1]


@settings(max_examples=10)
@given(frames=st.lists(st.integers(1, 9), min_size=2, max_size=6))
def test_a_packed_rows_loss_is_its_loss_alone(frames):
    rng = np.random.default_rng(0)
    rows = [{"text": "a c b"[: n % 6], "audio_codes": rng.integers(5, size=(n, 3))} for n in frames]

    def losses(rows):
        for batch in batches(rows):
            by_step = np.asarray(errors(model(), batch)[0])[0].sum(-1)
            padding, *by_segment = np.bincount(batch["segment_ids"][0], by_step)
            assert padding == 0
            yield from by_segment

    alone = [loss for row in rows for loss in losses([row])]
    np.testing.assert_allclose(sorted(losses(rows)), sorted(alone), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("text", ["a", "c b", "b b a"])
def test_cached_sampling_gives_what_one_pass_over_its_result_predicts(text):
    class Codes:
        """In place of a tokenizer: its stream gives back what is pushed."""

        def decode_stream(self):
            return self

        def push(self, frame):
            return frame

        def flush(self):
            return []

    codes = np.concatenate(list(token_lm.speak(model(), FORM, Codes(), text)))
    sequence = FORM.to_sequence({"text": text, "audio_codes": codes})
    steps = len(sequence["text"])
    inputs = jax.tree.map(lambda x: x[None], sequence | {"positions": np.arange(steps)})
    hidden = inputs | {"text": np.minimum(inputs["text"], token_lm.UNKNOWN)}
    forward = jax.jit(token_lm.TokenLM.__call__)
    sees = np.tri(steps, dtype=bool)[None]
    with_text, without = (forward(model(), given, sees)[0] for given in (inputs, hidden))
    logits = 2 * with_text - without  # a guidance of 2
    # A clip that ran into the limit of length has no end that the model chose.
    whole = len(FORM.prompt(text)) - 1 + len(codes)
    is_code = (sequence["labels"] < END)[:whole]
    likeliest = np.asarray(logits[0, :whole, :, :END]).argmax(-1)
    np.testing.assert_array_equal(likeliest[is_code], sequence["labels"][:whole][is_code])


@pytest.mark.slow
def test_a_silent_sentence_counts_as_wrong_and_a_long_one_is_heard_whole(tmp_path):
    def asr(wave, rate):
        """It hears a word in each second of sound."""
        return " ".join(["word"] * round(np.count_nonzero(wave) / rate))

    def seconds(count):
        return np.random.default_rng(count).uniform(0.1, 0.2, count * 16000) * np.resize(
            [1, -1], count * 16000
        )

    rows = []
    for number, text in enumerate(["word word word", "word"]):
        soundfile.write(tmp_path / f"{number}.wav", seconds(number + 1), 16000)
        rows.append({"audio": str(tmp_path / f"{number}.wav"), "text": text, "id": f"x{number}"})
    clips = codeclab.tokenize(rows, tmp_path / "codes", Digits(num_codebooks=1))
    clips = clips.map(lambda row: {"id": f"held-out-{row['source_row']}"})
    token_lm.save_speech(tmp_path / "spoken", clips, [seconds(3), np.zeros(8000)], 16000)
    assert token_lm.word_error_rate(tmp_path / "spoken", clips, asr) == 1 / 4


@pytest.mark.exhaustive
def test_the_quick_setting_learns_and_ends_in_audio(tmp_path):
    run = training.run(token_lm.__file__, {"devices": "1"}, out=tmp_path, quick=True)
    assert run.metrics[-1]["loss"] < run.metrics[0]["loss"]
    assert [row["step"] for row in run.validation] == [0, 6]
    [spoken] = tmp_path.glob("spoken/*.wav")
    assert soundfile.read(spoken)[0].any()
