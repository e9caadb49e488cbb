"""The laws of rows (tests/corpus/laws) for `segment`, over seeded sequences of edits and runs.

`SEQUENCES=200 pytest tests/segmenting/test_laws.py -m slow` runs more.
"""

import contextlib
import os
import random
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile

import codeclab
from codeclab.segmenting import folder
from tests.corpus.laws.world import revealed, revealing
from tests.recognition import tones
from tests.segmenting.helpers import rows_of, segment


class Sequence:
    def __init__(self, seed):
        self.random, self.options = random.Random(seed), {}
        self.said = {}  # by the recording's name
        for _ in range(3):
            self.add()

    def record(self, name):
        sentences = tones.sentences(self.random.randint(4, 5), self.random.getrandbits(32))
        parts = [(self.random.choice("ab"), sentence) for sentence in sentences]
        self.said[name] = tones.record(f"in/{name}.wav", parts)

    def some_file(self, suffix):
        return Path(f"in/{self.random.choice(sorted(self.said))}{suffix}")

    def add(self):
        self.record(f"talk{self.random.getrandbits(32)}")

    def replace(self):
        self.record(self.some_file(".wav").stem)

    def remove(self):
        if len(self.said) > 2:
            del self.said[name := self.some_file(".wav").stem]
            for file in Path("in").glob(f"{name}.*"):
                file.unlink()

    def touch(self):
        os.utime(self.some_file(".wav"), (1e9, 1e9 + self.random.randrange(10**6)))

    def shorten_a_text(self):
        file = self.some_file(".txt")
        file.write_text(" ".join(each.text for each in self.said[file.stem][1:]))

    def remove_a_text(self):
        self.some_file(".txt").unlink(missing_ok=True)

    def change_the_options(self):
        self.options = self.random.choice(
            [{}, {"max_seconds": 2.2}, {"min_seconds": 2.5}, {"speaker_model": tones.embed}]
        )

    def damage_a_record(self):
        file = Path("out", folder.RECORDS, folder.record_name(self.some_file(".wav").stem))
        if file.exists():
            file.write_bytes(file.read_bytes()[:40])

    def run(self, out, **options):
        return segment("in", out, asr=tones.transcribe, **self.options, **options)

    def run_somehow(self):
        """In parts, or killed and resumed, or at once."""
        way = self.random.choice(["at once", "killed", "parts"])
        if way == "killed":

            def save_and_stop(*arguments, save=folder.save_record):
                save(*arguments)
                raise KeyboardInterrupt

            stopping = mock.patch.object(folder, "save_record", save_and_stop)
            with stopping, contextlib.suppress(KeyboardInterrupt):
                self.run("out")
        for rank in self.random.sample([0, 1], 2) if way == "parts" else [None]:
            summary = self.run("out", part=None if rank is None else (rank, 2))
        assert (summary.failures, summary.missing) == ([], 0)

    def check_tokens(self):
        """Each clip's codes are of its own samples, and its words are said at their times."""
        model, rows = revealing(tones.RATE), rows_of("out")
        corpus = codeclab.tokenize("out", "tokens", model, prune=True, progress=False)
        assert len({row["id"] for row in rows}) == len(rows) > 0
        for row, stored in zip(rows, corpus, strict=True):
            start, length = (round(row[name] * tones.RATE) for name in ("offset", "duration"))
            wave = soundfile.read(row["audio"], length, start, dtype="float32")[0]
            np.testing.assert_array_equal(revealed(stored), wave)
            assert all(stored[name] == row[name] for name in ("id", "text", "words"))
            assert row["text"].split() == [word["word"] for word in row["words"]]
            said = self.said[row["recording_id"]]
            spoken = [pair for s in said for pair in zip(s.words, s.text.split(), strict=True)]
            for word in row["words"]:
                assert 0 <= word["start"] < word["end"] <= row["duration"]
                middle = row["offset"] + (word["start"] + word["end"]) / 2
                assert [text for (a, b), text in spoken if a < middle < b] == [word["word"]]
        first, second = (set(side.column("recording_id")) for side in corpus.split(0.4))
        assert not first & second


EDITS = [
    Sequence.add,
    Sequence.replace,
    Sequence.remove,
    Sequence.touch,
    Sequence.shorten_a_text,
    Sequence.remove_a_text,
    Sequence.change_the_options,
    Sequence.damage_a_record,
]


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize("seed", range(int(os.environ.get("SEQUENCES", 4))))
def test_the_laws_hold(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    sequence = Sequence(seed)
    for turn in range(3):
        for edit in sequence.random.sample(EDITS, 3):
            edit(sequence)
        sequence.run_somehow()
        assert rows_of("out") == rows_of(sequence.run(f"fresh{turn}"))
        sequence.check_tokens()
