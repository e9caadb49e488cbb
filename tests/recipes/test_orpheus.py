"""Orpheus's rows, read as its trainer and its decoder read them."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import codeclab
from codeclab.weights import checkpoint
from tests import support
from tests.recipes.helpers import TEXTS, run_recipe, shorten_clips, word_tokenizer

BOS = 128000
BEFORE_SPEECH, AFTER_SPEECH = [128009, 128260, 128261, 128257], [128258, 128262]


def snac_of_4096_codes(folder):
    def enlarge(tensors):
        for level in range(3):
            rows = np.random.default_rng(level).standard_normal((4096, 8), np.float32)
            tensors[f"quantizer.quantizers.{level}.codebook.weight"] = rows

    def resize(config):
        config["codebook_size"] = 4096

    return support.edited_model(support.small_model("snac"), folder, enlarge, resize)


def levels_of(speech_ids):
    """Orpheus's decoder: ids less 128266 and 4096 for each place, dealt to SNAC's three levels."""
    frames = np.reshape(speech_ids, (-1, 7)) - 128266 - 4096 * np.arange(7)
    return frames[:, [0]], frames[:, [1, 4]], frames[:, [2, 3, 5, 6]]


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.usefixtures("desk", "speech_folder")
def test_the_rows_hold_each_clip_and_train_a_llama(cli, monkeypatch, transformers, datasets):
    snac = snac_of_4096_codes(Path("snac-4096").absolute())
    monkeypatch.setattr(checkpoint, "_from_hub", lambda _: checkpoint.open_checkpoint(snac))
    text = word_tokenizer(transformers, {"<s>": BOS}, "<s> $A")
    # A local folder is found before the hub's repository of that name.
    text.save_pretrained("canopylabs/orpheus-3b-0.1-ft")
    shorten_clips(24000)
    with_pause = soundfile.read("speech/austen-1.flac")[0]
    with_pause[8000:] = 0
    soundfile.write("speech/austen-1.flac", with_pause, 24000)
    shutil.copy("speech/austen-2.flac", "speech/untold.flac")
    with open("speech/metadata.csv", "a") as listing:
        listing.write("untold.flac,\n")  # with no text, it must get no row
    vocab = run_recipe("Orpheus", cli)["vocab"]

    rows = datasets.load_dataset("orpheus-data", split="train")
    assert len(codeclab.open_corpus("snac/")) == len(rows) + 1
    tok, repeats = codeclab.load(snac), 0
    for row, (name, words) in zip(rows, TEXTS.items(), strict=True):
        ids = row["input_ids"]
        assert row["labels"] == ids
        assert row["attention_mask"] == [1] * len(ids)
        text_ids = text.convert_tokens_to_ids(["jane", ":", *words.split()])
        prompt = [128259, BOS, *text_ids, *BEFORE_SPEECH]
        assert (ids[: len(prompt)], ids[-2:]) == (prompt, AFTER_SPEECH)

        wanted = tok.model.cfg.to_levels(tok.encode(f"speech/{name}"))
        is_new = np.diff(wanted[0], prepend=-1) != 0
        repeats += np.count_nonzero(~is_new)
        for found, level in zip(levels_of(ids[len(prompt) : -2]), wanted, strict=True):
            np.testing.assert_array_equal(found, level.reshape(len(is_new), -1)[is_new])
        assert len(vocab.codes(ids)) == is_new.sum()
    assert repeats, "the stand-in must repeat a code, or this does not test their removal"

    # As Orpheus's script: the data set goes to the Trainer as it is, with no collator.
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=156939, num_hidden_layers=1, **sizes)
    settings = transformers.TrainingArguments(
        "run", per_device_train_batch_size=1, max_steps=1, save_strategy="no", report_to="none"
    )
    model = transformers.LlamaForCausalLM(config)
    result = transformers.Trainer(model, settings, train_dataset=rows.select([1])).train()
    assert result.training_loss == pytest.approx(math.log(156939), abs=0.05)
    assert vocab.size <= config.vocab_size
    with pytest.raises(codeclab.CodeclabError, match="made of a corpus"):
        vocab.decode_stream()
