"""The six laws of rows, over seeded sequences of updates, reads, views, saves and exports.

1. Every way back to a row's audio gives the samples that were encoded.
2. A row describes itself: its id, times, text, words and levels are its own.
3. History does not matter: any sequence of runs gives what one fresh run gives.
4. What a view shows is what `save`, `export` and then `import_codes` give, in value and in type.
5. Reading changes nothing, whatever becomes of an index.
6. Identity follows content, and a recording lies on one side of a split.

`SEQUENCES=2000 pytest tests/corpus/laws -m slow` runs more. A new command adds a step to `STEPS`.
"""

import itertools
import os
import random
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import codeclab
from codeclab import CodeclabError
from codeclab.corpus.inputs import stream
from codeclab.corpus.job import encoding, writer
from codeclab.corpus.reading.corpus import opened_if_corpus
from codeclab.sources.api import open_source
from codeclab.sources.base import SourceOptions
from tests.corpus.laws.world import KINDS, RATES, World, revealed, revealing
from tests.corpus.making import killed_at


def noting(mark):
    """Changes no sample, and gives its columns types that differ from row to row."""

    def transform(audio, row):
        row["tags"].append(mark)
        loud = float(np.abs(audio).max()) > 0.1
        return audio, row | {"score": 0.5 if loud else 1} | ({"loud": {mark: 1}} if loud else {})

    return transform


def noting_in_one_type(mark):
    """A transform with a version is not run again, so its 1 among fractions stays 1.0 for good."""

    def transform(audio, row):
        audio, row = noting(mark)(audio, row)
        return audio, row | {"score": float(row["score"])}

    return transform


def dropping(mark):
    return lambda audio, row: None if len(audio) % 3 == len(mark) else audio


def scaling(mark):
    def transform(audio, row):
        audio *= 1 / (1 + len(mark))  # in place
        return audio

    return transform


def typed(value):
    """In a form in which 1 differs from 1.0, and arrays can be compared."""
    if isinstance(value, np.ndarray):
        return value.shape, np.asarray(value, np.int32).tobytes()
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    return [typed(item) for item in value] if isinstance(value, list) else (type(value), value)


def held_out(corpus):
    try:
        first, second = corpus.split(0.4, seed=1)
    except CodeclabError:
        assert len(set(corpus.column("audio"))) < 2
        return None
    assert not set(first.column("audio")) & set(second.column("audio"))
    return set(second.column("audio"))


class Sequence:
    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        chance = self.random
        self.preparation = self.draw_preparation()
        self.is_stereo = chance.random() < 0.15
        self.make_transform = chance.choice([None, None, None, noting, noting, dropping, scaling])
        self.mark, self.is_versioned = "x", chance.random() < 0.3
        if self.is_versioned and self.make_transform is noting:
            self.make_transform = noting_in_one_type
        self.world = World(folder, chance, KINDS[seed % len(KINDS)], self.is_stereo)
        self._places = (folder / f"made-{number}" for number in itertools.count())
        self.out = self.new_place()
        self.tokenize_somehow()

    def new_place(self):
        return next(self._places)

    def draw_preparation(self):
        chance = self.random
        return {
            "trim": chance.random() < 0.4,
            "max_seconds": chance.choice([None, 1, 1.5]),
            "loudness": chance.choice([None, None, -23]),
        }

    def tokenize(self, out, **options):
        options |= self.preparation | {"channels": "separate" if self.is_stereo else "mix"}
        if self.make_transform:
            options["transform"] = self.make_transform(self.mark)
            options["transform_version"] = self.mark if self.is_versioned else None
        options |= {"model": revealing(RATES[0]), "shard_rows": 2, "progress": False}
        return codeclab.tokenize(out=out, **self.world.source(), **options)

    def tokenize_somehow(self, **options):
        """In parts, or killed and resumed, or at once."""
        way = self.random.choice(["at once", "killed", "parts"])
        if way == "killed":
            with killed_at(self.random.randrange(14)):
                self.tokenize(self.out, **options)
        if way == "parts" and len(self.world.entries) > 2:
            for rank in self.random.sample([0, 1], 2):
                self.corpus = self.tokenize(self.out, part=(rank, 2), **options)
        else:
            self.corpus = self.tokenize(self.out, **options)
        assert self.corpus.failures == []
        self.view = self.corpus
        self.check(self.corpus)

    def check(self, corpus):
        """Laws 1 and 2."""
        rows, rate = list(corpus), corpus.provenance.sample_rate
        if self.make_transform is scaling:
            if all(revealed(row).any() for row in rows) and rows:  # silence is left as it was
                with pytest.raises(CodeclabError, match="transformed audio"):
                    open_source(corpus, SourceOptions())
            return
        for row in rows:
            samples = revealed(row)
            np.testing.assert_array_equal(samples, self.world.audio_of(row, rate, self.is_stereo))
            gain = 10 ** ((row.get("gain_db") or 0) / 20)
            assert row["audio_peak"] == pytest.approx(np.abs(samples).max() / gain, abs=2e-6)
            assert (row["text"] or "").split() == [word["word"] for word in row["words"]]
            spoken = {word: start for word, start, _ in self.world.recordings[row["audio"]].words}
            for word in row["words"]:
                start = (row.get("offset") or 0) + word["start"]
                assert start == pytest.approx(spoken[word["word"]], abs=0.002)
                assert 0 <= word["start"] < word["end"] <= len(samples) / rate + 0.002
        spans = {(row["audio"], row.get("offset"), row["num_samples"]) for row in rows}
        assert len({row["id"] for row in rows}) == len(spans)
        self.check_way_back(corpus, rows)
        if rows and self.world.names_files:
            np.testing.assert_array_equal(corpus.audio(-1), revealed(rows[-1]))

    def check_way_back(self, speech, rows):
        have_sources = [bool(f.sources) for f in getattr(speech, "folders", [])]
        is_in_memory = self.world.kind == "arrays"
        if rows and (self.world.kind == "generator" or (is_in_memory and not any(have_sources))):
            with pytest.raises(CodeclabError, match="in memory"):
                open_source(opened_if_corpus(speech), SourceOptions())
            return
        source, rate = (
            open_source(opened_if_corpus(speech), SourceOptions()),
            self.random.choice(RATES),
        )
        for row, way in zip(rows, source.scan(), strict=True):
            if way.fault and is_in_memory and not all(have_sources):  # of a join's reopened part
                assert "in memory" in way.fault
                continue
            found = np.concatenate(list(source.reader.read(way, rate, mix=not self.is_stereo)))
            np.testing.assert_array_equal(found, self.world.audio_of(row, rate, self.is_stereo))
            assert source.reader.segment(way).offset == pytest.approx(
                row.get("offset") or 0, abs=1e-3
            )

    def check_like_fresh(self):
        """Laws 3 and 6."""
        ours, fresh = codeclab.open_corpus(self.out), self.tokenize(self.new_place())
        assert typed(list(ours)) == typed(list(fresh))
        assert ours.schema().equals(fresh.schema(), check_metadata=True)
        assert (ours.digest, held_out(ours)) == (fresh.digest, held_out(fresh))
        assert pq.read_table(self.out / "data").equals(
            pq.read_table(fresh.folders[0].location.path + "/data")
        )

    def update(self):
        world, chance = self.world, self.random
        edits = [world.add, world.remove, world.reorder, world.edit_a_field, world.add_a_column]
        for edit in chance.sample([*edits, world.replace_audio, world.touch, world.rename], 2):
            edit()
        self.tokenize_somehow(prune=True)
        self.check_like_fresh()

    def add_a_column(self):
        self.world.add_a_column()
        self.corpus = self.view = self.tokenize(self.out, update=True)
        assert self.corpus.summary.encoded == 0
        self.check_like_fresh()

    def rerun(self):
        self.world.touch()
        before = self.corpus.digest
        self.corpus = self.view = self.tokenize(self.out)
        summary = self.corpus.summary
        assert (summary.written, summary.encoded, self.corpus.digest) == (0, 0, before)

    def edit_the_transform(self):
        if self.make_transform is None:
            return
        before = typed(list(self.corpus))
        self.mark = "xy" if self.mark == "x" else "x"
        if self.is_versioned or typed(list(self.tokenize(self.new_place()))) != before:
            with pytest.raises(CodeclabError, match="--update"):
                self.tokenize(self.out)
            assert typed(list(codeclab.open_corpus(self.out))) == before
        with killed_at(self.random.randrange(30)):
            self.tokenize(self.out, update=True)
        after = typed(list(self.tokenize(self.new_place())))
        assert typed(list(codeclab.open_corpus(self.out, unfinished=True))) in (before, after) or (
            not codeclab.open_corpus(self.out, unfinished=True).complete
        )
        self.tokenize_somehow(update=True)
        self.check_like_fresh()

    def replace_audio_behind_its_back(self):
        if not self.world.names_files or self.make_transform is scaling or not len(self.view):
            return
        rows, name = list(self.view), self.world.replace_audio()
        source = open_source(self.view, SourceOptions())
        for row, way in zip(rows, source.scan(), strict=True):
            if row["audio"] == name and revealed(row).any():
                with pytest.raises(CodeclabError):
                    list(source.reader.read(way, RATES[0]))
        self.tokenize_somehow(prune=True)

    def read_and_damage(self):
        """Law 5."""
        rows = list(self.corpus)
        assert typed(self.corpus[:]) == typed(rows)
        for file in sorted(self.out.glob("_index/*")):
            data = bytearray(file.read_bytes())
            for _ in range(3):
                data[self.random.randrange(len(data))] ^= 1 << self.random.randrange(8)
            file.unlink()
            file.write_bytes(data[: self.random.choice([None, None, len(data) // 2])])
        if self.random.random() < 0.5:
            shutil.rmtree(self.out / "_stamps", ignore_errors=True)
        assert typed(codeclab.open_corpus(self.out)[:]) == typed(rows)
        if self.make_transform is not scaling and rows:
            self.check_way_back(self.out, rows)

    def reopen(self):
        """As another process does, which has only the folder."""
        self.corpus = self.view = codeclab.open_corpus(self.out)

    def choose_rows(self):
        if (count := len(self.view)) > 1:
            places = self.random.sample(range(count), self.random.randint(1, count - 1))
            rows, chosen = list(self.view), self.view.select(places)
            assert typed(list(chosen)) == typed([rows[place] for place in places])
            others = self.view.select([(place + 1) % count for place in places])
            # A join may hold one row twice.
            assert chosen.digest != others.digest or typed(list(others)) == typed(list(chosen))
            self.view = chosen

    def map(self):
        def change(row):
            row["meta"].pop("age", None)  # in place
            row["meta"]["seen"] = 1
            extra = [1, 2.5] if row["num_frames"] % 2 else [3]
            return {"meta": row["meta"], "extra": extra, "when": {row["id"][:3]: 1}}

        before, mapped = typed(list(self.view)), self.view.map(change)
        assert not any("age" in meta for meta in mapped.column("meta"))
        assert typed(list(self.view)) == before
        self.view = mapped

    def join(self):
        self.view = self.view + self.corpus
        self.check(self.view)

    def save(self):
        """Law 4."""
        if len(self.view):
            saved = self.view.save(self.new_place())
            assert typed(list(saved)) == typed(list(self.view))
            assert held_out(saved) == held_out(self.view)
            self.check(saved)
            self.view = saved

    def export(self):
        """Law 4."""
        if len(self.view):
            folder = codeclab.export(self.view, self.new_place())
            exported = pq.read_table(folder / "data")
            for found, row in zip(exported.to_pylist(), self.view, strict=True):
                found |= {name: np.array(found[name]) for name in found if "_codes" in name}
                assert typed(found) == typed(row)
            self.check_imported(codeclab.import_codes(folder, self.new_place()))

    def check_imported(self, imported):
        """Laws 1, 4 and 6: export and then import gives the same corpus."""
        view, rows = self.view, list(self.view)
        assert typed(list(imported)) == typed(imported[:]) == typed(rows)
        assert imported.columns == view.columns
        assert (imported.provenance, imported.hours) == (view.provenance, view.hours)
        assert imported.is_imported
        assert held_out(imported) == held_out(view)
        if self.world.names_files and self.make_transform is not scaling:
            for number, row in enumerate(rows):
                found = imported.audio(number, audio_root=self.folder)
                np.testing.assert_array_equal(found, revealed(row))

    def second_tokenizer(self):
        """Laws 1, 2 and 6, for a corpus of a corpus, which may be cut again."""
        has_audio = self.world.names_files or self.world.kind == "parquet"
        if not (has_audio and len(self.view)) or self.make_transform is scaling:
            return
        options = self.draw_preparation() if self.random.random() < 0.5 else {}
        options |= {"channels": "separate" if self.is_stereo else "mix", "progress": False}
        codeclab.tokenize(self.view, out := self.new_place(), revealing(RATES[1]), **options)
        self.check(second := codeclab.open_corpus(out))
        if not (options.get("trim") or options.get("max_seconds")):
            assert held_out(second) == held_out(self.view)
            for name in {"id", "piece_offset"} & set(self.view.columns):
                assert second.column(name) == self.view.column(name)
            backwards = second.select(range(len(second))[::-1])
            for row, theirs in zip(self.view.add_codes(backwards, "more"), second, strict=True):
                assert typed(row["more"]) == typed(theirs["audio_codes"])
                assert row["more"].provenance == second.provenance
                assert ("more_right" in row) == self.is_stereo


STEPS = [
    *[Sequence.update] * 3,
    Sequence.add_a_column,
    Sequence.rerun,
    Sequence.edit_the_transform,
    Sequence.replace_audio_behind_its_back,
    Sequence.read_and_damage,
    *[Sequence.reopen] * 2,
    Sequence.choose_rows,
    Sequence.map,
    Sequence.join,
    Sequence.save,
    *[Sequence.export] * 2,
    *[Sequence.second_tokenizer] * 2,
]
_QUICK = 6


def run_sequence(folder, seed, monkeypatch):
    monkeypatch.setattr(encoding, "BATCH_SECONDS", 1)
    monkeypatch.setattr(writer, "SAVE_SECONDS", 0)
    monkeypatch.setattr(stream, "WINDOW_BYTES", 30_000)
    monkeypatch.setattr(os, "fsync", lambda file: None)  # no test cuts the power
    sequence = Sequence(folder, seed)
    for step in sequence.random.choices(STEPS, k=6):
        step(sequence)
    shutil.rmtree(folder)


@pytest.mark.parametrize("seed", range(_QUICK))
def test_the_laws_hold(tmp_path, monkeypatch, seed):
    run_sequence(tmp_path, seed, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(_QUICK, int(os.environ.get("SEQUENCES", 90))))
def test_the_laws_hold_in_more_sequences(tmp_path, monkeypatch, seed):
    run_sequence(tmp_path, seed, monkeypatch)
