"""Clips, and codecs whose quality is known, since stand-in weights decode to noise."""

import numpy as np
import soundfile
import soxr

from codeclab import Tokenizer
from codeclab.evaluation import Metric, evaluate
from tests.support import SPEECH


class Digits(Tokenizer):
    """Codebook k holds the k-th base-4 digit of each sample, so each one adds about 12 dB."""

    def __init__(self, sample_rate=16000, num_codebooks=5, gain=1.0):
        self.gain, self.scales = gain, 4 ** np.arange(1, num_codebooks + 1)
        made = Tokenizer.from_functions(
            self.to_codes,
            lambda codes: self.to_wave(codes),  # which a test may replace
            name="digits",
            sample_rate=sample_rate,
            hop=1,
            num_codebooks=num_codebooks,
            codebook_size=4,
        )
        super().__init__(made.codec)

    def to_codes(self, wave):
        place = np.clip((self.gain * np.float64(wave) + 1) / 2, 0, 1 - 1e-9)[:, None]
        return (place * self.scales).astype(int) % 4

    def to_wave(self, codes):
        steps = 1 / self.scales[: codes.shape[1]]
        return np.float32(2 * (codes @ steps + steps[-1] / 2) - 1)


def speech(number=2):
    """A clip at 16 kHz: 2 is the shortest, at 3 s."""
    return soundfile.read(SPEECH / f"austen-{number}.wav", dtype="float32")[0]


def write(path, wave, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    subtype = "FLOAT" if path.suffix.lower() == ".wav" else None
    soundfile.write(path, soxr.resample(wave, 16000, rate), rate, subtype)


def clips_in(folder, names, texts=()):
    """Another second of speech for each name. Returns them by name."""
    waves = {name: speech(1)[5000 + 4000 * i :][:16000] for i, name in enumerate(names)}
    for name, wave in waves.items():
        write(folder / name, wave)
    for name, text in zip(names, texts, strict=False):
        if text is not None:
            (folder / name).with_suffix(".txt").write_text(text, encoding="utf-8")
    return waves


def noisy(level):
    """A system that adds the same noise to every clip."""

    def add_noise(wave, rate):
        return wave + level * np.random.default_rng(0).standard_normal(len(wave))

    return add_noise


def late(wave, samples):
    return np.pad(wave, (max(samples, 0), 0))[max(-samples, 0) :]


def labels_seen(source, labels, **options):
    """The labels that each clip with any gets, and the report."""

    def encode(wave):
        return np.zeros((-(len(wave) // -160), 1), np.int32)

    sizes = {"sample_rate": 8000, "hop": 160, "num_codebooks": 1, "codebook_size": 2}
    tok = Tokenizer.from_functions(encode, name="zeros", **sizes)
    seen = []
    note = Metric("n", lambda c: seen.append(c.labels) or 0, needs_codes=True, needs_labels=True)
    report = evaluate(source, tok, metrics=note, labels=labels, **options)
    each_clip = seen[: len(seen) // 2]  # the others are for the plot by codebook
    return [[(round(a, 6), round(b, 6), p) for a, b, p in clip] for clip in each_clip], report


def textgrid(tiers, end):
    """In Praat's short format. Each tier's labels share the time evenly."""
    lines = [
        'File type = "ooTextFile"',
        'Object class = "TextGrid"',
        0,
        end,
        "<exists>",
        len(tiers),
    ]
    for name, labels in tiers.items():
        lines += ['"IntervalTier"', f'"{name}"', 0, end, len(labels)]
        for i, label in enumerate(labels):
            lines += [i * end / len(labels), (i + 1) * end / len(labels), f'"{label}"']
    return "".join(f"{line}\n" for line in lines)


GAIN = Metric("gain", lambda reference, decoded, rate: decoded.std() / reference.std())
