"""`Vocabulary`: a codec's codes as the ids of a language model, and back."""

from __future__ import annotations  # or `help` spells out ArrayLike

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from codeclab import levels
from codeclab.checks import brief, whole_number
from codeclab.data.frames import Dropped, FrameReader, Ids, IdStream, as_id_list
from codeclab.data.id_layout import IdLayout
from codeclab.data.logits import LogitsProcessor
from codeclab.data.patterns import as_integers, first_outside
from codeclab.errors import CodeclabError
from codeclab.formats.codes import Codes
from codeclab.formats.provenance import Provenance

if TYPE_CHECKING:
    from codeclab.corpus.reading.corpus import Corpus
    from codeclab.data.patterns import Array
    from codeclab.tokenizer import Tokenizer
    from codeclab.tokenizer.pools import DecodeStreamPool

NO_LABEL = -100  # which torch's and transformers' losses ignore


class Vocabulary:
    """Lays codes out as a language model's ids, and recovers them from what the model samples.

    Frames follow one another, and each codebook has a range of ids of its own, from `offset` on.
    A whole sequence is:

        before_text, the text's ids, after_text, start, the frames, end, after_end

    Args:
        tok: The tokenizer. A corpus of its codes serves too, for all but `decode_stream`.
        num_codebooks: Use the first few, or for SNAC the first levels. By default, all.
        offset: The id of the first codebook's code 0. Put it past the model's other ids.
        start: The id before a clip's first frame, if the model has one.
        end: The id after a clip's last frame, if the model has one.
        before_text: Ids that open a prompt.
        after_text: Ids between the text and `start`.
        after_end: Ids that close a row for training.

    Raises:
        CodeclabError: If the tokenizer cannot keep that many codebooks, or a special id is also
            the id of a code.
    """

    def __init__(
        self,
        tok: Tokenizer | Corpus,
        num_codebooks: int | None = None,
        *,
        offset: int = 0,
        start: int | None = None,
        end: int | None = None,
        before_text: Sequence[int] = (),
        after_text: Sequence[int] = (),
        after_end: Sequence[int] = (),
    ) -> None:
        self._provenance = _provenance_of(tok)
        self._tok = tok if hasattr(tok, "decode_streams") else None
        self._all_codebooks = tok.num_codebooks
        count = tok.num_codebooks if num_codebooks is None else num_codebooks
        count = whole_number("num_codebooks", count, most=tok.num_codebooks)
        levels.columns(self._provenance.levels, count)  # refuses a part of a level
        self._layout = IdLayout.of(self._provenance.sizes(count), offset, start, end)
        self._before_text = self._text_ids("before_text", before_text)
        self._after_text = self._text_ids("after_text", after_text)
        self._after_end = self._text_ids("after_end", after_end)

    @classmethod
    def orpheus(cls, tok: Tokenizer | Corpus) -> Vocabulary:
        """The layout of Orpheus: SNAC's seven codes after Llama 3's ids, within a chat's two turns.

        Raises:
            CodeclabError: If the codes are not all seven of SNAC at 24 kHz.
        """
        made_by = _provenance_of(tok)
        found = made_by.architecture, made_by.sample_rate, tok.num_codebooks, made_by.codebook_size
        if found != ("snac", 24000, 7, 4096):
            raise CodeclabError(
                "tok: is {} at {} Hz, with {} codebooks of {}; Orpheus takes the model `snac`, "
                "with all 7 codebooks".format(*found)
            )
        end_of_text = 128009
        start_of_human, end_of_human, start_of_ai, end_of_ai = 128259, 128260, 128261, 128262
        return cls(
            tok,
            offset=128266,
            start=128257,
            end=128258,
            before_text=[start_of_human],
            after_text=[end_of_text, end_of_human, start_of_ai],
            after_end=[end_of_ai],
        )

    def __repr__(self) -> str:
        return (
            f"Vocabulary({self._provenance.architecture}, {self.num_codebooks} codebooks as ids "
            f"{self.offset} to {self._layout.bounds[-1] - 1}, start={self.start}, end={self.end})"
        )

    @property
    def num_codebooks(self) -> int:
        """Ids in a frame."""
        return self._layout.num_codebooks

    @property
    def offset(self) -> int:
        """The first id of a code."""
        return self._layout.bounds[0]

    @property
    def start(self) -> int | None:
        """The id before a clip's first frame."""
        return self._layout.start

    @property
    def end(self) -> int | None:
        """The id after a clip's last frame, which is `generate`'s `eos_token_id`."""
        return self._layout.end

    @property
    def size(self) -> int:
        """How many ids a model must have: one more than the largest of codes and special ids."""
        template = self._before_text + self._after_text + self._after_end
        return max(self._layout.size, max(template, default=0) + 1)

    def ids(self, codes: ArrayLike) -> Array:
        """Codes [..., frames, codebooks] -> their ids, int32 [..., frames * num_codebooks].

        No special id is added. Codebooks past this vocabulary's are left out. It gives NumPy for
        NumPy or lists, and JAX for JAX, also under `jit`.

        Raises:
            CodeclabError: If the codes are another model's, have too few codebooks, or lie outside
                their codebooks. The values of a JAX array are not checked.
        """
        xp, values = as_integers("codes", codes, axes=2)
        kept = values[..., self._columns(values.shape, getattr(codes, "provenance", None))]
        sizes = np.diff(self._layout.bounds)
        if xp is np and (place := first_outside(kept, sizes)):
            raise CodeclabError(
                f"codes: {kept[place]} at {list(place)} is outside a codebook of "
                f"{sizes[place[-1]]}; give codes with no padding, end token or offset"
            )
        tokens = kept.astype(np.int32) + np.array(self._layout.bounds[:-1], np.int32)
        return tokens.reshape(*kept.shape[:-2], kept.shape[-2] * self.num_codebooks)

    def prompt(self, text_ids: Ids, codes: ArrayLike | None = None) -> list[int]:
        """The ids from which a model goes on to speak.

        Args:
            text_ids: What the model's text tokenizer gives.
            codes: Frames [frames, codebooks] for the model to continue, as to take up a voice.

        Raises:
            CodeclabError: If an id of the text is also the id of a code.
        """
        text = self._before_text + self._text_ids("text_ids", text_ids) + self._after_text
        start = [] if self.start is None else [self.start]
        return text + start + ([] if codes is None else as_id_list("codes", self.ids(codes)))

    def row(
        self, text_ids: Ids, codes: ArrayLike, *, learn_text: bool = False
    ) -> dict[str, list[int]]:
        """One clip as transformers' `Trainer` takes it: `input_ids`, `labels`, `attention_mask`.

        The labels are not shifted, since transformers' models do that.

        Args:
            text_ids: What the model's text tokenizer gives.
            codes: The clip's, [frames, codebooks].
            learn_text: Whether the prompt has labels too. If not, they are -100.
        """
        prompt = self.prompt(text_ids)
        end = [] if self.end is None else [self.end]
        speech = as_id_list("codes", self.ids(codes)) + end + self._after_end
        return {
            "input_ids": prompt + speech,
            "labels": (prompt if learn_text else [NO_LABEL] * len(prompt)) + speech,
            "attention_mask": [1] * (len(prompt) + len(speech)),
        }

    def allowed(self, step: ArrayLike, vocab_size: int | None = None) -> Array:
        """Which ids may come at a step, as bools [..., vocab_size], to mask a model's logits with.

        They are the ids of the codebook whose turn it is, and after a whole frame also `end`.

        Args:
            step: How many ids of codes the clip has so far, with any in the prompt. An int, or an
                array such as one for each row. A JAX array gives JAX, also under `jit`.
            vocab_size: The width of the logits. By default, `size`.

        Raises:
            CodeclabError: If `vocab_size` is too small for the codes.
        """
        return self._layout.allowed(step, self.size if vocab_size is None else vocab_size)

    def logits_processor(self) -> LogitsProcessor:
        """Keeps transformers' `generate` to whole frames: `logits_processor=[this]`.

        Pass `eos_token_id=vocab.end` as well. It works with sampling and beams, with batches that
        are padded on the left, and with prompts that hold frames or a part of one.

        If the vocabulary has a `start`, a model may write text until it gives that id, and again
        after `end`. Otherwise, or if the prompt ends with `start`, speech begins at once.
        """
        return LogitsProcessor(self._layout)

    def codes(self, ids: Ids, *, invalid: Literal["raise", "drop"] = "raise") -> Codes:
        """One sequence of ids -> its codes [frames, num_codebooks], for `Tokenizer.decode`.

        Text and padding before the speech and after `end` are ignored, so a row of `generate`'s
        result will do. Frames in its prompt are among the codes, unless you cut the prompt off.

        Args:
            ids: A list, or an array of NumPy, JAX or torch.
            invalid: With "drop", the result is the whole frames that `recover` finds, which may be
                none. No sequence of ids then raises an error.

        Raises:
            CodeclabError: Unless `invalid` is "drop", if the speech is not just whole frames, or
                if the ids hold no speech.
        """
        if invalid not in ("raise", "drop"):
            raise CodeclabError(f"invalid: is {brief(invalid)}; give raise or drop")
        reader = self.reader()
        codes = reader.push(ids)
        reader.flush()
        if invalid == "raise" and reader.first_fault:
            raise CodeclabError(
                f"ids: {reader.first_fault}; pass invalid='drop' to keep the whole frames, or "
                "sample with logits_processor() or allowed()"
            )
        if invalid == "raise" and reader.dropped.outside and not len(codes):
            raise CodeclabError(
                f"ids: none is the id of a code, from {self.offset} to "
                f"{self._layout.bounds[-1] - 1}; check the offset, or pass invalid='drop'"
            )
        return codes

    def recover(self, ids: Ids) -> tuple[Codes, Dropped]:
        """The whole frames in any sequence of ids, and counts of the ids that are in none.

        `FrameReader` gives the rules.
        """
        reader = self.reader()
        codes = reader.push(ids)
        reader.flush()
        return codes, reader.dropped

    def reader(self) -> FrameReader:
        """As `recover`, for ids that are still arriving. Make one for each sequence."""
        return FrameReader(self._layout, self._provenance)

    def decode_stream(self, pool: DecodeStreamPool | None = None, *, seed: int = 0) -> IdStream:
        """Turn one sequence's ids into audio as they arrive, dropping what `recover` drops.

        Args:
            pool: From `Tokenizer.decode_streams`. The stream holds one of its slots until `flush`,
                and shares steps with the streams that other threads push to. By default, it gets
                a pool of its own.
            seed: Of the decoder's noise, as for `Tokenizer.decode`.

        Raises:
            CodeclabError: If the pool is full, or the tokenizer cannot stream. A vocabulary that
                was made of a corpus needs a pool.
        """
        if pool is None and self._tok is not None:
            pool = self._tok.decode_streams(1)
        if pool is None:
            raise CodeclabError(
                "decode_stream: this vocabulary was made of a corpus; make it of the tokenizer, or "
                "give a pool"
            )
        from codeclab.tokenizer.pools import DecodeStreamPool  # which imports Flax

        if not isinstance(pool, DecodeStreamPool):
            raise CodeclabError(f"pool: is {brief(pool)}; give what tok.decode_streams() returns")
        return IdStream(self.reader(), pool, seed)

    def _text_ids(self, name: str, given: Ids) -> list[int]:
        return [self._layout.special(name, token) for token in as_id_list(name, given)]

    def _columns(self, shape: tuple[int, ...], made_by: Provenance | None) -> np.ndarray:
        """The columns that this vocabulary uses, of codes with that shape and provenance."""
        ours, width = self._provenance, shape[-1]
        if made_by:
            # A code stands for the same sound whatever window and precision chose it.
            made_by = dataclasses.replace(made_by, window=ours.window, precision=ours.precision)
            if differences := made_by.differences(ours):
                raise CodeclabError(
                    f"codes: are not this vocabulary's model's ({', '.join(differences)}); make "
                    "the vocabulary of their tokenizer, or call np.asarray to use them anyway"
                )
        # A bare array of any other width is likely to be [codebooks, frames].
        is_known = made_by is not None or width in (self.num_codebooks, self._all_codebooks)
        if width < self.num_codebooks or not is_known:
            raise CodeclabError(
                f"codes: have the shape {list(shape)}; give [frames, {self.num_codebooks}], or "
                f"all {self._all_codebooks} codebooks, with frames first"
            )
        return ours.keep(np.arange(width), self.num_codebooks)


def _provenance_of(tok: Tokenizer | Corpus) -> Provenance:
    provenance = getattr(tok, "provenance", None)
    if not isinstance(provenance, Provenance) or not hasattr(tok, "num_codebooks"):
        raise CodeclabError(f"tok: is {brief(tok)}; give what codeclab.load gives, or a corpus")
    return provenance
