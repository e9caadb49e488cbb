"""Training transformers' CSM on stored codes, in place of audio that it encodes at every step.

This calls only methods of the objects that it is given, so that codeclab never imports torch.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from codeclab.checks import brief
from codeclab.data.patterns import as_integers, first_outside
from codeclab.errors import CodeclabError

# Types of torch and transformers, which are not imported.
Tensor = Any
Model = Any
Processor = Any
Row = Mapping[str, Any]

_MIMI_HOP = 1920
_MIMI_CODEBOOK_SIZE = 2048
_FRAME_FOR_BACKBONE_ONLY = -101  # a label of the processor's
_NO_LABEL = -100


class CsmCollator:
    """The `data_collator` that makes CSM's batches from rows with `text` and Mimi's `audio_codes`.

    A batch is what the processor makes of the same clips, but has `audio_codes`
    [B, T, codebooks] in place of the audio. The model takes it after `csm_accept_codes`.
    An item may also be a list of rows, which are the turns of one conversation.

    Args:
        processor: The checkpoint's `CsmProcessor`.
        speaker_column: The column that numbers the speakers from 0. By default all are speaker 0.
        options: For the processor, such as `depth_decoder_labels_ratio=1 / 16`.
    """

    def __init__(
        self, processor: Processor, speaker_column: str | None = None, **options: object
    ) -> None:
        self._processor = processor
        self._speaker_column = speaker_column
        self._options = options

    def __call__(self, items: Sequence[Row | Sequence[Row]]) -> dict[str, Tensor]:
        """Raises `CodeclabError` if a row lacks its text, its speaker's number or Mimi's codes."""
        conversations = [[item] if isinstance(item, Mapping) else item for item in items]
        clips = [_codes_of(row) for rows in conversations for row in rows]
        prompts = [
            self._processor.apply_chat_template(list(map(self._turn, rows)), tokenize=False)
            for rows in conversations
        ]
        # The processor needs only each clip's length, to leave a place for each of its frames.
        silences = [np.zeros(len(codes) * _MIMI_HOP, np.float32) for codes in clips]
        batch = self._processor(text=prompts, audio=silences, output_labels=True, **self._options)

        input_ids, frames = batch["input_ids"], np.concatenate(clips)
        is_frame = input_ids == self._processor.audio_token_id
        if (places := int(is_frame.sum())) != len(frames):
            raise CodeclabError(
                f"CsmCollator: the processor left {places:,} places for {len(frames):,} frames; "
                "do not truncate, and cut long recordings with `codeclab tokenize --max-seconds`"
            )
        audio_codes = input_ids.new_zeros((*input_ids.shape, frames.shape[1]))
        audio_codes[is_frame] = input_ids.new_tensor(frames)
        kept = {name: batch[name] for name in ("input_ids", "attention_mask", "labels")}
        return kept | {"audio_codes": audio_codes}

    def _turn(self, row: Row) -> dict[str, object]:
        if not isinstance(text := row.get("text"), str):
            raise CodeclabError(f"text: is {brief(text)}; filter out the rows with no transcript")
        speaker = 0 if self._speaker_column is None else row.get(self._speaker_column)
        if not str(speaker).isdecimal():
            raise CodeclabError(
                f"{self._speaker_column}: is {brief(speaker)}; give a column that numbers the "
                "speakers from 0"
            )
        return {
            "role": str(speaker),
            "content": [{"type": "text", "text": text}, {"type": "audio"}],
        }


def csm_accept_codes(model: Model) -> None:
    """Let a `CsmForConditionalGeneration` take the batches of `CsmCollator`.

    It adds a hook that runs when the model is called. The weights, saved checkpoints and calls with
    audio are unchanged. If you wrap the model, as PEFT does, pass the wrapper.
    """
    if getattr(getattr(model, "config", None), "model_type", None) != "csm":
        raise CodeclabError(f"model: is a {type(model).__name__}; give transformers' CSM")
    model.register_forward_pre_hook(_embed_codes, with_kwargs=True)


def _codes_of(row: Row) -> np.ndarray:
    if (given := row.get("audio_codes")) is None:
        raise CodeclabError(
            "audio_codes: a row has no such column; give the Trainer remove_unused_columns=False"
        )
    _, codes = as_integers("audio_codes", given, axes=2)
    made_by = getattr(given, "provenance", None)
    if (made_by and made_by.architecture != "mimi") or first_outside(codes, _MIMI_CODEBOOK_SIZE):
        raise CodeclabError("audio_codes: are not Mimi's; tokenize with --model mimi")
    return np.asarray(codes)


def _embed_codes(
    model: Model, args: tuple[object, ...], inputs: dict[str, Tensor]
) -> tuple[tuple[object, ...], dict[str, Tensor]]:
    """A batch with codes -> one with `inputs_embeds`, and with a label for each codebook."""
    if "audio_codes" not in inputs:
        return args, inputs
    inputs, config = dict(inputs), model.config
    input_ids, codes = inputs.pop("input_ids"), inputs.pop("audio_codes")
    if codes.shape[-1] < config.num_codebooks:
        raise CodeclabError(
            f"audio_codes: have {codes.shape[-1]} codebooks, and this CSM takes "
            f"{config.num_codebooks}; tokenize without --codebooks"
        )

    # The token that ends a clip stands for one more frame, which has the end code throughout.
    is_end = input_ids == config.audio_eos_token_id
    is_audio = (input_ids == config.audio_token_id) | is_end
    codes = codes[..., : config.num_codebooks]
    codes = codes.masked_fill(is_end[..., None], config.codebook_eos_token_id)

    embeddings = model.embed_text_tokens(input_ids)
    frames = model.backbone_model.embed_tokens(codes[is_audio][None])[0]
    inputs["inputs_embeds"] = embeddings.index_put((is_audio,), frames.to(embeddings.dtype))

    if (labels := inputs.get("labels")) is not None:
        by_codebook = codes.masked_fill((labels == _NO_LABEL)[..., None], _NO_LABEL)
        by_codebook[..., 1:][labels == _FRAME_FOR_BACKBONE_ONLY] = _NO_LABEL
        inputs["labels"] = by_codebook
    return args, inputs
