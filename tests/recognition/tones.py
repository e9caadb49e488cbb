"""A language in which each letter is a tone, and a wav2vec 2.0 model that is built to hear it.

As in real speech, a word's sound starts before its first letter is heard and outlasts its last.
That part is a hum whose pitch is the speaker's.
"""

import functools
import json
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from safetensors.numpy import save_file

RATE, HOP = 16000, 320
LATIN = "abcdefghijklmnopqrstuvwxyz"
HAN = "今天气很好我们去公园吧你来吗他说然后走了明会下雨请带伞谢"
HUMS = {"a": 250, "b": 500}
_WIDTH = 64  # samples of each frame that the model looks at, which tell tones 250 Hz apart
_FOLDERS = tempfile.TemporaryDirectory(prefix="codeclab-tones-")
_WORDS = """the a of harbour lamp ladder river stone window garden morning letter market winter
bridge quiet yellow seven paper engine forest silver candle pocket number island doctor
button mirror walks finds keeps opens carries follows counts paints under beside before with
""".split()  # noqa: SIM905


class Said(NamedTuple):
    text: str
    start: float
    end: float
    speaker: str
    words: list[tuple[float, float]]


def sentences(count, seed=0, words=(4, 8)):
    rng = np.random.default_rng(seed)
    return [
        " ".join(rng.choice(_WORDS, rng.integers(*words))).capitalize() + "." for _ in range(count)
    ]


def _tone(hertz, frames, phase=0.0):
    return np.cos(2 * np.pi * hertz * np.arange(frames * HOP) / RATE + phase)


def speak(parts, letters=LATIN, noise=1e-4):
    """The wave and its sentences, from texts, `(speaker, text)`, pauses in seconds, and waves.

    Texts have a pause of 0.5 s before them unless another is given, and a comma has one of 0.2 s.
    """
    pieces, said, at, has_pause = [], [], 0, False

    def add(wave):
        nonlocal at
        pieces.append(wave)
        at += len(wave)

    def pause(seconds):
        add(np.zeros(round(seconds * RATE / HOP) * HOP))

    for part in parts:
        if isinstance(part, float | int | np.ndarray):
            add(part) if isinstance(part, np.ndarray) else pause(part)
            has_pause = True
            continue
        speaker, text = part if isinstance(part, tuple) else ("a", part)
        pause(0 if has_pause else 0.5)
        has_pause, words = False, []
        for word in re.findall(r"[\u4e00-\u9fff]\W*|\S+", text.lower()):
            start = at
            add(0.1 * _tone(HUMS[speaker], 2))
            for letter in filter(letters.__contains__, word):
                add(0.1 * _tone(750 + 250 * letters.index(letter), 1))
                add(0.1 * _tone(HUMS[speaker], 1))
            add(0.1 * _tone(HUMS[speaker], 2))
            words.append((start / RATE, at / RATE))
            pause(0.2 if word.endswith((",", "\uff0c")) else 0)
        said.append(Said(text, words[0][0], words[-1][1], speaker, words))
    pause(0 if has_pause else 0.5)
    wave = np.concatenate(pieces)
    return np.float32(wave + np.random.default_rng(0).normal(0, noise, len(wave))), said


def music(seconds):
    return 0.05 * sum(_tone(hertz, round(seconds * RATE / HOP)) for hertz in (250, 500))


def record(path, parts, text=True, **options):
    """Write a recording, and beside it its text, or another, or none."""
    wave, said = speak(parts, **options)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, wave, RATE)
    if text:
        written = " ".join(each.text for each in said) if text is True else text
        Path(path).with_suffix(".txt").write_text(written, "utf-8")
    return said


def embed(wave, rate):
    """A speaker's embedding: the strength of each hum, and a little that varies with the words."""
    spectrum = abs(np.fft.rfft(wave[: len(wave) // HOP * HOP].reshape(-1, HOP))).mean(axis=0)
    return spectrum**1.5


def transcribe(wave, rate):
    """A recogniser with punctuation: a long hum is a space, and a silence is a full stop."""
    spectra = abs(np.fft.rfft(wave[: len(wave) // _WIDTH * _WIDTH].reshape(-1, _WIDTH)))
    names = np.array(list(f"___{LATIN}____"))[spectra.argmax(axis=1)]
    text = "".join(np.where(spectra.max(axis=1) > 1, names, "."))
    text = re.sub(r"([a-z])\1{3,}|[a-z]", r"\1", text)
    parts = (re.sub("_{15,}", " ", part) for part in re.split(r"\.{20,}", text))
    parts = (re.sub("[_.]", "", part).strip().capitalize() for part in parts)
    return " ".join(f"{part}." for part in parts if part)


@functools.cache
def aligner(letters=LATIN):
    """The folder of the model. Its one convolution has four phases of each letter's tone."""
    count = len(letters)
    channels, width = 4 * count + 1, count + 2 - count % 2
    phases = np.arange(4) * np.pi / 2
    kernel = [_tone(750 + 250 * i, 1, phase)[:_WIDTH] / 3 for i in range(count) for phase in phases]
    projection = np.zeros((width, channels))
    projection[0, 0] = 0.5  # the blank, which a bias holds up wherever no letter sounds
    projection[1 : count + 1, 1:] = np.repeat(np.eye(count), 4, axis=1)
    tensors = {
        "feature_extractor.conv_layers.0.conv.weight": np.array([np.zeros(_WIDTH), *kernel])[
            :, None
        ],
        "feature_extractor.conv_layers.0.conv.bias": 0.3 * np.eye(channels)[0],
        "feature_projection.projection.weight": projection,
        "feature_projection.projection.bias": np.zeros(width),
        "encoder.pos_conv_embed.conv.parametrizations.weight.original0": np.zeros((1, 1, 2)),
        "encoder.pos_conv_embed.conv.parametrizations.weight.original1": np.ones((width, width, 2)),
        "encoder.pos_conv_embed.conv.bias": np.zeros(width),
        "lm_head.weight": 2.5 * np.eye(count + 1, width),
        "lm_head.bias": np.zeros(count + 1),
    }
    block = "encoder.layers.0"
    linears = [f"attention.{name}_proj" for name in ("q", "k", "v", "out")]
    for name in (*linears, "feed_forward.intermediate_dense", "feed_forward.output_dense"):
        tensors[f"{block}.{name}.weight"] = np.zeros((width, width))
        tensors[f"{block}.{name}.bias"] = np.zeros(width)
    norms = dict.fromkeys(
        ("encoder.layer_norm", f"{block}.layer_norm", f"{block}.final_layer_norm"), width
    )
    for name, size in (norms | {"feature_extractor.conv_layers.0.layer_norm": channels}).items():
        tensors |= {f"{name}.weight": np.ones(size), f"{name}.bias": np.zeros(size)}
    config = {
        "model_type": "hubert",
        "conv_dim": [channels],
        "conv_kernel": [_WIDTH],
        "conv_stride": [HOP],
        "conv_bias": True,
        "feat_extract_norm": "layer",
        "feat_proj_layer_norm": False,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_conv_pos_embeddings": 2,
        "num_conv_pos_embedding_groups": 1,
        "vocab_size": count + 1,
    }
    folder = Path(tempfile.mkdtemp(dir=_FOLDERS.name))
    named = {
        n if n.startswith("lm_head") else f"hubert.{n}": np.float32(x) for n, x in tensors.items()
    }
    save_file(named, folder / "model.safetensors")
    vocabulary = {token: index for index, token in enumerate(["<pad>", *letters.upper()])}
    for name, content in {
        "config": config,
        "vocab": vocabulary,
        "preprocessor_config": {"do_normalize": False, "sampling_rate": RATE},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
