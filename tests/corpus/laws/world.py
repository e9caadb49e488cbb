"""Recordings and rows that a test can change, given to codeclab as any kind of source.

The world knows what each row's audio is without codeclab, and the codec reveals what it was given.
"""

import copy
import functools
import io
import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import soxr

import codeclab

KINDS = "manifest", "segments", "paths", "arrays", "generator", "parquet"
RATES = 4000, 6000  # of the two tokenizers; low, so that revealing every sample costs little
HOP = 32


@functools.cache
def revealing(rate):
    """A codec whose codes are the bits of its samples."""

    def encode(wave):
        padded = np.pad(np.asarray(wave, np.float32), (0, -len(wave) % HOP))
        return padded.view(np.uint16).reshape(-1, 2 * HOP).astype(np.int32)

    sizes = {"hop": HOP, "num_codebooks": 2 * HOP, "codebook_size": 2**16}
    return codeclab.Tokenizer.from_functions(
        encode, name="revealing", sample_rate=rate, digest="bits", **sizes
    )


def revealed(row):
    """The samples that a row's codes are of: [samples], or [samples, 2]."""
    names = [name for name in ("audio_codes", "audio_codes_right") if name in row]
    sides = [np.asarray(row[name]).astype(np.uint16).ravel().view(np.float32) for name in names]
    samples = np.stack(sides, axis=1)[: row["num_samples"]]
    return samples if len(sides) == 2 else samples[:, 0]


class Recording:
    """Bursts of noise as words, with silence between them and at the ends."""

    def __init__(self, random, channels, names):
        noise = np.random.default_rng(random.getrandbits(32))
        self.rate = rate = random.choice([4000, 8000, 11025])
        level, parts, self.words = random.choice([0.02, 0.2]), [], []
        for _ in range(random.randint(1, 5)):
            parts.append(np.zeros((round(random.uniform(0.25, 0.4) * rate), channels)))
            start = sum(map(len, parts)) / rate
            parts.append(noise.uniform(-level, level, (round(0.25 * rate), channels)))
            self.words.append((next(names), round(start, 3), round(start + 0.25, 3)))
        parts.append(np.zeros((round(random.uniform(0.05, 0.4) * rate), channels)))
        self.samples = (np.concatenate(parts) * 32768).astype(np.int16)

    def as_bytes(self):
        soundfile.write(file := io.BytesIO(), self.samples, self.rate, format="WAV")
        return file.getvalue()


class World:
    def __init__(self, folder, random, kind, is_stereo):
        self.folder, self.random, self.kind, self._is_stereo = folder, random, kind, is_stereo
        self._names = (f"w{number}" for number in range(10**6))
        self.recordings = {}
        self.entries = []  # each has a row's recording, its words there, and its other fields
        for _ in range(random.randint(2, 4)):
            self.add()

    @property
    def names_files(self):
        return self.kind in ("manifest", "segments", "paths")

    def _record(self, name):
        channels = 2 if self._is_stereo else self.random.choice([1, 1, 2])
        self.recordings[name] = Recording(self.random, channels, self._names)
        if self.names_files:
            (self.folder / name).write_bytes(self.recordings[name].as_bytes())

    def add(self):
        random = self.random
        self._record(name := f"{next(self._names)}.wav")
        for half in (0, 1) if self.kind == "segments" else (None,):
            fields = {
                "id": next(self._names),
                "tags": random.choice([[], ["a"], ["a", "b"]]),
                "meta": random.choice([{"age": 30}, {"age": 2.5, "town": "Oslo"}]),
            }
            entry = {"name": name, "half": half, "fields": fields}
            self.entries.insert(random.randint(0, len(self.entries)), entry)

    def remove(self):
        if len(self.entries) > 2:
            self.entries.pop(self.random.randrange(len(self.entries)))

    def reorder(self):
        self.random.shuffle(self.entries)

    def edit_a_field(self):
        self.random.choice(self.entries)["fields"]["tags"] = [next(self._names)]

    def add_a_column(self):
        values = self.random.choice([[1, 2], [1, 0.5], ["a", None], [[1], [2, 3]]])
        name = next(self._names)
        for entry in self.entries:
            entry["fields"][name] = self.random.choice(values)

    def replace_audio(self):
        self._record(name := self.random.choice(self.entries)["name"])
        return name

    def touch(self):
        if self.names_files:
            os.utime(self.folder / self.random.choice(self.entries)["name"], (1, 1))

    def rename(self):
        old, new = self.random.choice(self.entries)["name"], f"{next(self._names)}.wav"
        self.recordings[new] = self.recordings.pop(old)
        if self.names_files:
            (self.folder / old).rename(self.folder / new)
        for entry in self.entries:
            entry["name"] = new if entry["name"] == old else entry["name"]

    def _row(self, entry):
        recording = self.recordings[entry["name"]]
        seconds, times = len(recording.samples) / recording.rate, {}
        start, stop = 0.0, seconds
        if entry["half"] is not None:  # divided in the pause before the middle word
            middle = round(recording.words[len(recording.words) // 2][1] - 0.1, 2)
            start, stop = (middle, seconds) if entry["half"] else (0.0, middle)
            times = {"offset": start, "duration": stop - start, "word_times_from": "segment"}
        words = [
            {"word": word, "start": round(a - start, 3), "end": round(b - start, 3)}
            for word, a, b in recording.words
            if start <= a < stop
        ]
        spoken = {"text": " ".join(word["word"] for word in words), "words": words}
        return {"audio": entry["name"], **times, **spoken, **copy.deepcopy(entry["fields"])}

    def source(self):
        """The arguments for `tokenize`, as the world is now."""
        rows = [self._row(entry) for entry in self.entries]
        if self.kind in ("manifest", "segments"):
            (path := self.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
            return {"source": path}
        if self.kind == "paths":
            return {"source": rows, "audio_root": self.folder}
        for row in rows:
            recording = self.recordings[row["audio"]]
            held = {"array": recording.samples, "sampling_rate": recording.rate}
            held = {"bytes": recording.as_bytes()} if self.kind == "parquet" else held
            row["audio"] = {"path": row["audio"], **held}
        if self.kind != "parquet":
            return {"source": iter(rows) if self.kind == "generator" else rows}
        names = dict.fromkeys(name for row in rows for name in row)
        table = pa.table({name: [row.get(name) for row in rows] for name in names})
        path = self.folder / "rows.parquet"
        if not path.exists() or not pq.read_table(path).equals(table):
            pq.write_table(table, path)
        return {"source": path}

    def audio_of(self, row, rate, is_stereo):
        """What a row's own path, times and gain say that its audio is."""
        recording = self.recordings[row["audio"]]
        samples = recording.samples.astype(np.float32) / 32768
        if row.get("offset") is not None:
            start = round(row["offset"] * recording.rate)
            samples = samples[start : start + round(row["duration"] * recording.rate)]
        samples = samples if is_stereo else samples.mean(axis=1)
        length = -(len(samples) * rate // -recording.rate)
        if rate != recording.rate:
            samples = soxr.resample(samples, recording.rate, rate)
        padding = np.zeros((max(length - len(samples), 0), *samples.shape[1:]), np.float32)
        samples = np.concatenate([samples, padding])[:length]
        return samples * np.float32(10 ** ((row.get("gain_db") or 0) / 20))
