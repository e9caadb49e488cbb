"""A small text-to-speech language model on Mimi's codes. Copy this file to start your own.

    codeclab run experiments/token_lm.py --quick            # seconds; it only babbles
    python experiments/synthetic_speech.py data/sentences
    codeclab run experiments/token_lm.py -o runs/token_lm   # for two CPU cores

For accelerators and real speech (this setting has not been run):

    codeclab run experiments/token_lm.py --data speech/ --units letters \\
        --width 1024 --depth 16 --length 2048 --batch_size 64 --steps 100000 --learning_rate 1e-3

docs/token-batches.md has the result. The run's folder gets the held-out sentences, in `spoken/`.
"""

import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import soundfile
from flax import nnx
from numpy.typing import ArrayLike

import codeclab
from codeclab import evaluation, training
from codeclab.data import delay, packed_loader, undelay

LOOP = training.LoopConfig(
    steps=3200, batch_size=16, optimizer="muon", learning_rate=3e-3, weight_decay=0.3
)
HEAD_WIDTH = 32
COMPONENTS = 64  # of a codebook's vectors, that the model sees
NO_TEXT, UNKNOWN = 0, 1

Arrays = Mapping[str, jax.Array]
Cache = tuple[jax.Array, jax.Array]  # a block's keys and values, [B, length, heads, HEAD_WIDTH]


@dataclasses.dataclass(frozen=True)
class Config:
    data: str = "data/sentences"
    """Speech with transcripts, as for `codeclab tokenize`."""
    codes: str | None = None
    """Where to keep its corpus, so that runs can share it. By default, in the run's folder."""
    codec: str = "mimi"
    codebooks: int = 8
    units: Literal["words", "letters"] = "words"
    held_out: int = 50
    """Rows that are not trained on. Their texts should occur in no other row."""
    width: int = 192
    depth: int = 4
    length: int = 128
    """Positions in a packed row, and the most that a spoken sentence takes."""
    codebook_weight: float = 0.7
    """In the loss, of each codebook against the one before. The later ones are mostly noise."""
    code_dropout: float = 0.2
    """The share of input codes that training hides, so that the model must read the text."""
    text_dropout: float = 0.1
    """The share of sentences whose text training hides, for `guidance`."""
    guidance: float = 1.0
    """Classifier-free guidance: how many times over the text's effect on the logits counts."""
    temperature: float = 0.3
    heard_codebooks: int = 4
    """The first so many are decoded. What a small model samples for the others is noise."""
    asr: str | None = "facebook/wav2vec2-base-960h"
    loop: training.LoopConfig = LOOP
    seed: int = 0


QUICK = {"data": codeclab.sample_speech(), "codec": "nano", "codebooks": 2, "held_out": 1}
QUICK |= {"width": 32, "depth": 1, "length": 384, "asr": None}
QUICK |= {"loop": {"steps": 6, "batch_size": 2, "log_every": 2, "optimizer": "adamw"}}


class Format:
    """A sequence is the text, a step with nothing in it, and the delayed codes with their end."""

    def __init__(self, config: Config, texts: Iterable[str], codebook_size: int) -> None:
        self.split = str.split if config.units == "words" else list
        units = sorted({unit for text in texts for unit in self.split(text.lower())})
        self.text_ids = {unit: i for i, unit in enumerate(units, UNKNOWN + 1)}
        self.delays = np.arange(config.codebooks)
        self.end = codebook_size
        self.empty = codebook_size + 1  # no code here; never a label

    def prompt(self, text: str) -> list[int]:
        return [*(self.text_ids.get(unit, UNKNOWN) for unit in self.split(text.lower())), NO_TEXT]

    def to_sequence(self, row: Mapping) -> dict[str, np.ndarray]:
        prompt = self.prompt(row["text"])
        ended = np.pad(row["audio_codes"], ((0, 1), (0, 0)), constant_values=self.end)
        codes = delay(ended, self.delays, fill=self.empty)
        text = np.pad(prompt, (0, len(codes)), constant_values=NO_TEXT)
        codes = np.pad(codes, ((len(prompt), 0), (0, 0)), constant_values=self.empty)
        # Labels are shifted here and nowhere else. Before packing, none can cross to the next row.
        return {"text": text[:-1], "codes": codes[:-1], "labels": codes[1:]}


def code_features(tok: codeclab.Tokenizer, codebooks: int) -> np.ndarray:
    """What each id stands for, [codebooks, codebook size + 2, features]. End and empty are last.

    Codes that sound alike have like features. A learned table would have to find that out, and
    on a few hours of speech it memorises the sentences first.
    """
    assert isinstance(tok.model, codeclab.models.BaseEncoder)
    vectors = np.stack([book[...] for book in tok.model.quantizer.ema_codebooks[:codebooks]])
    axes = np.linalg.svd(vectors - vectors.mean(1, keepdims=True), full_matrices=False).U
    whitened = axes[..., :COMPONENTS] * tok.codebook_size**0.5
    # With the square, a logit that is linear in the features can peak at any one code.
    square = (np.square(whitened) - 1).sum(-1, keepdims=True) / whitened.shape[-1] ** 0.5
    features = np.pad(np.concatenate([whitened, square], -1), ((0, 0), (0, 2), (0, 2)))
    features[:, -2:, -2:] = np.eye(2) * whitened.shape[-1] ** 0.5
    return features


def rotate(x: jax.Array, positions: jax.Array) -> jax.Array:
    """Rotary positions, for x [B, T, heads, HEAD_WIDTH]."""
    angles = positions[..., None, None] / 1000 ** jnp.linspace(0, 1, HEAD_WIDTH // 2)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)


def hide_text(text: jax.Array, hidden: jax.Array) -> jax.Array:
    return jnp.where(hidden & (text != NO_TEXT), UNKNOWN, text)


class Block(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.attention_norm = nnx.RMSNorm(width, rngs=rngs)
        self.qkv = nnx.Linear(width, 3 * width, rngs=rngs)
        self.out = nnx.Linear(width, width, rngs=rngs)
        self.mlp_norm = nnx.RMSNorm(width, rngs=rngs)
        self.up = nnx.Linear(width, 4 * width, rngs=rngs)
        self.down = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(
        self, x: jax.Array, positions: jax.Array, sees: jax.Array, cache: Cache | None
    ) -> tuple[jax.Array, Cache]:
        """`sees` is [B, T, S]. With a cache, x is one step."""
        heads = self.qkv(self.attention_norm(x)).reshape(*positions.shape, -1, HEAD_WIDTH)
        q, k, v = jnp.split(heads, 3, axis=2)
        q, k = rotate(q, positions), rotate(k, positions)
        if cache is not None:
            k = cache[0].at[:, positions[0]].set(k)
            v = cache[1].at[:, positions[0]].set(v)
        x += self.out(jax.nn.dot_product_attention(q, k, v, mask=sees[:, None]).reshape(x.shape))
        return x + self.down(jax.nn.relu(self.up(self.mlp_norm(x)))), (k, v)


class TokenLM(training.Objective):
    def __init__(self, config: Config, texts: int, features: np.ndarray) -> None:
        """`texts` counts the text ids, and `features` are those of `code_features`."""
        rngs = nnx.Rngs(config.seed)
        codebooks, ids, count = features.shape
        self.config = config
        self.empty = ids - 1
        self.features = nnx.Variable(jnp.asarray(features))  # not a Param, so not trained
        self.text = nnx.Embed(
            texts, config.width, embedding_init=nnx.initializers.normal(1), rngs=rngs
        )
        self.codes = nnx.Linear(codebooks * count, config.width, rngs=rngs)
        self.blocks = nnx.List(Block(config.width, rngs) for _ in range(config.depth))
        self.norm = nnx.RMSNorm(config.width, rngs=rngs)
        self.heads = nnx.Linear(
            config.width, codebooks * count, kernel_init=nnx.initializers.zeros, rngs=rngs
        )

    def __call__(
        self, inputs: Arrays, sees: jax.Array, caches: list[Cache] | None = None
    ) -> tuple[jax.Array, list[Cache]]:
        """The logits of the next step, [B, T, codebooks, codebook size + 1], and the caches."""
        features = self.features[...]
        heard = features[jnp.arange(len(features)), inputs["codes"]]
        x = self.text(inputs["text"]) + self.codes(jax.lax.collapse(heard, 2))
        updated = []
        for i, block in enumerate(self.blocks):
            x, cache = block(x, inputs["positions"], sees, caches[i] if caches else None)
            updated.append(cache)
        wanted = self.heads(self.norm(x)).reshape(heard.shape)
        return jnp.einsum("btkf,knf->btkn", wanted, features[:, : self.empty]), updated

    def errors(self, batch: Arrays) -> tuple[jax.Array, jax.Array]:
        """Each label's cross entropy [B, T, codebooks], or 0 where it does not count; and where."""
        segments = batch["segment_ids"]
        sees = jnp.tril(segments[:, :, None] == segments[:, None, :])
        counts = (batch["labels"] != self.empty) & (segments[..., None] > 0)
        labels = jnp.where(counts, batch["labels"], 0)
        logits, _ = self(batch, sees)
        return counts * optax.softmax_cross_entropy_with_integer_labels(logits, labels), counts

    def loss(self, batch: Arrays, key: jax.Array, step: jax.Array) -> training.Loss:
        code_key, text_key = jax.random.split(key)
        hidden = jax.random.bernoulli(code_key, self.config.code_dropout, batch["codes"].shape)
        codes = jnp.where(hidden, self.empty, batch["codes"])
        by_segment = jax.random.bernoulli(text_key, self.config.text_dropout, batch["text"].shape)
        text = hide_text(batch["text"], jnp.take_along_axis(by_segment, batch["segment_ids"], 1))
        errors, counts = self.errors({**batch, "codes": codes, "text": text})
        weights = self.config.codebook_weight ** jnp.arange(self.config.codebooks)
        total = (counts * weights).sum()
        return training.Loss((errors * weights).sum() / jnp.maximum(total, 1), weight=total)


@jax.jit
def sample(
    model: TokenLM, step: Mapping[str, ArrayLike], caches: list[Cache], key: jax.Array, begun: bool
) -> tuple[jax.Array, list[Cache]]:
    """One step in, and a code of each codebook out. It runs as two rows: with and without text."""
    inputs = {name: jnp.array([[value], [value]]) for name, value in step.items()}
    inputs["text"] = hide_text(inputs["text"], jnp.array([[False], [True]]))
    sees = jnp.arange(model.config.length) <= inputs["positions"][..., None]
    (with_text, without), caches = model(inputs, sees, caches)
    logits = without + model.config.guidance * (with_text - without)
    # Only the first codebook decides the end, and not before the clip has a frame.
    may_end = begun & (jnp.arange(model.config.codebooks) == 0)
    logits = logits[0].at[:, -1].add(jnp.where(may_end, 0, -jnp.inf))
    return jax.random.categorical(key, logits / max(model.config.temperature, 1e-6)), caches


def speak(model: TokenLM, form: Format, tok: codeclab.Tokenizer, text: str) -> Iterator[np.ndarray]:
    """The audio, a frame at a time, as soon as all codebooks of that frame are sampled."""
    config = model.config
    blank = jnp.zeros((2, config.length, config.width // HEAD_WIDTH, HEAD_WIDTH))
    caches = [(blank, blank)] * config.depth
    prompt = form.prompt(text)
    stream = tok.decode_stream()
    steps = [np.full(config.codebooks, form.empty)]
    end = config.length  # the frame of the end token, once it is known
    for position, key in enumerate(jax.random.split(jax.random.key(config.seed), config.length)):
        unit = prompt[position] if position < len(prompt) else NO_TEXT
        step = {"text": unit, "codes": steps[-1], "positions": position}
        frames = position - (len(prompt) - 1) - form.delays  # that each codebook has reached
        codes, caches = sample(model, step, caches, key, frames[0] > 0)
        if codes[0] == form.end:
            end = min(end, frames[0])
        if frames[-1] >= end:
            break
        # Outside the clip, the inputs must be those of training, whatever was sampled.
        outside = np.where(frames == end, form.end, form.empty)
        steps.append(np.where((frames >= 0) & (frames < end), codes, outside))
        if frames[-1] >= 0:
            frame = undelay(np.stack(steps[-config.codebooks :]), form.delays)
            yield stream.push(frame[:, : config.heard_codebooks])
    if len(rest := stream.flush()):  # from a decoder that looks ahead
        yield rest


Clips = Iterable[Mapping[str, Any]]  # a corpus, or a view of one


def save_speech(folder: Path, clips: Clips, waves: Iterable[np.ndarray], rate: int) -> None:
    """A file for each clip, named by its id, and a list of their texts."""
    folder.mkdir(exist_ok=True)
    with (folder / "metadata.jsonl").open("w") as listing:
        for clip, wave in zip(clips, waves, strict=True):
            name, text = clip["id"], clip["text"]
            soundfile.write(folder / f"{name}.wav", wave, rate)
            print(json.dumps({"file_name": f"{name}.wav", "text": text}), file=listing)


def word_error_rate(folder: Path, clips: Clips, asr: str) -> float:
    """Of what `save_speech` wrote. With the real clips as the source, silence counts as wrong."""
    system = evaluation.Decoded(folder, holds="clips")
    # A sentence that was spoken anew has no lag against its clip that could be removed.
    report = evaluation.evaluate(clips, system, metrics="wer", asr=asr, align=False)
    wer = report.results[-1].scores["wer"].mean
    return np.nan if wer is None else wer


def run(config: Config, run: training.Run) -> dict[str, float]:
    tok = codeclab.load(config.codec)
    folder = config.codes or run.folder / "codes"
    codeclab.tokenize(config.data, folder, tok, num_codebooks=config.codebooks)
    train, held_out = codeclab.open_corpus(folder).split(config.held_out)
    held_out = held_out.map(lambda row: {"id": f"held-out-{row['source_row']}"})
    texts = held_out.column("text")
    form = Format(config, train.column("text"), tok.codebook_size)
    model = TokenLM(config, UNKNOWN + 1 + len(form.text_ids), code_features(tok, config.codebooks))
    batches = functools.partial(
        packed_loader,
        to_sequence=form.to_sequence,
        batch_size=config.loop.batch_size,
        length=config.length,
        seed=config.seed,
    )
    held_out_batches = list(batches(held_out))
    errors = jax.jit(TokenLM.errors)

    def say(model: TokenLM, text: str) -> np.ndarray:
        return np.concatenate(list(speak(model, form, tok, text)))

    def validate(model: TokenLM, step: int) -> dict[str, float]:
        run.log_audio(step, "spoken", say(model, texts[0]), tok.sample_rate)
        sums = [[float(x.sum()) for x in errors(model, batch)] for batch in held_out_batches]
        total, count = np.sum(sums, axis=0)
        return {"loss": total / count}

    loader = batches(train, mesh=training.global_mesh(config.loop))
    result = training.train(run, model, loader, config.loop, seed=config.seed, validate=validate)

    real_codes = (row["audio_codes"][:, : config.heard_codebooks] for row in held_out)
    heard = {
        "spoken": (say(model, text) for text in texts),
        "codec": (tok.decode(codes, progress=False) for codes in real_codes),
    }
    for name, waves in heard.items():
        save_speech(run.folder / name, held_out, waves, tok.sample_rate)
        if config.asr:
            result[f"{name}_wer"] = word_error_rate(run.folder / name, held_out, config.asr)
    return result
