"""A small CSM around the published Mimi learns the same from stored codes as from the audio."""

import numpy as np
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError, data
from tests import support
from tests.recipes.helpers import run_recipe, shorten_clips, word_tokenizer

CHECKPOINT = "sesame/csm-1b"  # a local folder is found before the hub's repository of that name
SPECIAL = {"<s>": 0, "</s>": 1, "<|AUDIO|>": 2, "<|audio_eos|>": 3}
# As CSM's: each turn is its speaker's number and its text, and then a place for its audio.
TEMPLATE = (
    "{% for turn in messages %}<s>[{{ turn.role }}]{{ turn.content[0].text }}</s>"
    "{% if turn.content[1] %}<|AUDIO|><|audio_eos|>{% endif %}{% endfor %}"
)


def small_processor(transformers):
    text = word_tokenizer(transformers, SPECIAL)
    text.pad_token = "</s>"
    return transformers.CsmProcessor(transformers.EncodecFeatureExtractor(), text, TEMPLATE)


def small_csm(transformers):
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    # Weights this large make the loss depend on every code.
    sizes |= {"num_attention_heads": 1, "num_key_value_heads": 1, "initializer_range": 0.5}
    ids = {"bos_token_id": 0, "pad_token_id": 1, "audio_token_id": 2, "audio_eos_token_id": 3}
    config = transformers.CsmConfig(
        text_vocab_size=100,
        depth_decoder_config=sizes | {"backbone_hidden_size": 16},
        codec_config=transformers.MimiConfig(num_hidden_layers=1, num_filters=2),
        **sizes | ids,
    )
    model = transformers.CsmForConditionalGeneration(config)
    model.codec_model = transformers.MimiModel.from_pretrained("kyutai/mimi")
    model.config.codec_config = model.codec_model.config
    return model


def from_audio(processor, conversations, **options):
    """The batch that transformers' own recipe makes."""

    def turn(row):
        audio = {"type": "audio", "path": soundfile.read(f"speech/{row['file_name']}")[0]}
        content = [{"type": "text", "text": row["text"]}, audio]
        return {"role": str(row.get("speaker", 0)), "content": content}

    turns = [list(map(turn, rows)) for rows in conversations]
    options = {"output_labels": True} | options
    return processor.apply_chat_template(
        turns, tokenize=True, return_dict=True, processor_kwargs=options
    )


def settle_the_tie(rows, model, mimi):
    """Check that the stored codes are torch's but for one frame at most, which then takes torch's.

    In frame 5 of the last clip, two entries of codebook 5 are equally near to 1 part in 4 million,
    which float32 cannot resolve. Which one wins depends on the order of sums, and so on the batch's
    shape and the processor. The loss can only be compared where both sides chose the same entry.
    """
    import torch

    frames_that_differ = 0
    for row in rows:
        wave = soundfile.read(f"speech/{row['file_name']}", dtype="float32")[0]
        theirs = model.codec_model.encode(torch.tensor(wave)[None, None]).audio_codes[0].T.numpy()
        if row["audio_codes"] != theirs.tolist():
            ours = np.int32(row["audio_codes"])
            _, margins = support.codes_and_margins(mimi, mimi.project(wave, 24000))
            support.assert_same_codes(ours, theirs, margins)
            frames_that_differ += np.count_nonzero((ours != theirs).any(axis=1))
            row["audio_codes"] = theirs.tolist()
    assert frames_that_differ <= 1


def losses_and_gradients(model, batch):
    model.zero_grad()
    output = model(**batch)
    output.loss.backward()
    gradients = {name: x.grad.clone() for name, x in model.named_parameters() if x.grad is not None}
    return [output.backbone_loss.item(), output.depth_decoder_loss.item()], gradients


@pytest.mark.published
@pytest.mark.usefixtures("speech_folder", "datasets")
def test_stored_codes_give_the_loss_and_the_gradients_of_the_audio(cli, transformers, mimi):
    import torch

    shorten_clips(24000)  # Mimi's rate, so that both sides get the same samples
    small_processor(transformers).save_pretrained(CHECKPOINT)
    small_csm(transformers).save_pretrained(CHECKPOINT)
    made = run_recipe("CSM", cli)
    model, processor, rows = made["model"], made["processor"], list(made["rows"])
    assert made["trainer"].state.global_step == 3
    assert np.isfinite(made["trainer"].state.log_history[-1]["train_loss"])

    settle_the_tie(rows, model, mimi)
    turns = [row | {"speaker": number % 2} for number, row in enumerate(rows)]
    as_in_a_corpus = rows[1] | {
        "audio_codes": codeclab.Codes(rows[1]["audio_codes"], mimi.provenance)
    }
    cases = [
        ([rows[0], as_in_a_corpus], None, {}),
        ([turns[2:4], turns[4:]], "speaker", {"depth_decoder_labels_ratio": 0.5}),
    ]
    for items, speaker_column, options in cases:
        conversations = [item if isinstance(item, list) else [item] for item in items]
        torch.manual_seed(0)  # which chooses the depth decoder's frames
        theirs = from_audio(processor, conversations, **options)
        torch.manual_seed(0)
        ours = data.CsmCollator(processor, speaker_column, **options)(items)
        for name in ("input_ids", "attention_mask", "labels"):
            assert torch.equal(ours[name], theirs[name])
        assert (ours["labels"] == -101).any() == bool(options)

        wanted_losses, wanted_gradients = losses_and_gradients(model, theirs)
        losses, gradients = losses_and_gradients(model, ours)
        assert losses == pytest.approx(wanted_losses, rel=1e-6)
        torch.testing.assert_close(gradients, wanted_gradients)

    ours["audio_codes"][0, -2, 0] += 1
    assert losses_and_gradients(model, ours)[0] != pytest.approx(wanted_losses, rel=1e-6)
    with pytest.raises(CodeclabError, match="have 8 codebooks, and this CSM takes 32"):
        model(**ours | {"audio_codes": ours["audio_codes"][..., :8]})

    saved = transformers.CsmForConditionalGeneration.from_pretrained("run/checkpoint-3")
    assert losses_and_gradients(saved, theirs)[0] == pytest.approx(wanted_losses, rel=1e-6)
    with pytest.raises(IndexError):  # without the hook, it cannot quietly train on placeholders
        saved(**ours)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"audio_codes": None}, {}, "remove_unused_columns=False"),
        ({"audio_codes": [[2048] * 32]}, {}, "are not Mimi's"),
        ({"text": None}, {}, "rows with no transcript"),
        ({"who": "jane"}, {"speaker_column": "who"}, "who: is 'jane'"),
        ({}, {"truncation": True, "max_length": 10}, "4 places for 20 frames"),
    ],
)
def test_rows_that_csm_cannot_take_are_refused(transformers, change, options, cause):
    row = {"text": "he", "audio_codes": [[1] * 32] * 20} | change
    with pytest.raises(CodeclabError, match=cause):
        data.CsmCollator(small_processor(transformers), **options)([row])
