"""Codes whose audio cannot be read now are dropped only when the user says so."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import codeclab
from codeclab import CodeclabError, CodeclabWarning
from codeclab.errors import StoreError
from codeclab.sources.reader import Reader
from tests.corpus.making import Clips, killed_at, plain

KEPT = "their codes are kept"


@pytest.fixture
def run(tiny, tmp_path):
    def run(source, **options):
        return codeclab.tokenize(
            source, tmp_path / "out", tiny, shard_rows=5, on_failure=lambda _: None, **options
        )

    return run


def codes(corpus):
    return [row["audio_codes"] for row in plain(corpus)]


@pytest.mark.parametrize("edit", ["a duration", "absolute paths"])
def test_an_edit_of_the_manifest_while_the_audio_is_away(run, clips, tmp_path, edit):
    before = codes(run(clips.manifest))
    shutil.rmtree(clips.folder)
    for row in clips.rows:
        row |= (
            {"duration": 0.21} if edit == "a duration" else {"audio": str(tmp_path / row["audio"])}
        )
    with pytest.warns(CodeclabWarning, match=KEPT):
        assert codes(run(clips.save(), update=True)) == before


@pytest.mark.filterwarnings("ignore:.*has none of")
@pytest.mark.parametrize("parts", [[None], ["0/2", "1/2"]])
def test_a_subfolder_that_is_unmounted(run, clips, tmp_path, parts):
    (disk := clips.folder / "disk").mkdir()
    for number in range(2, 12):
        clips.path(number).rename(disk / clips.path(number).name)
    before = codes(run(clips.folder))
    disk.rename(tmp_path / "away")
    with pytest.raises(CodeclabError, match=r"would drop 10 rows.*disk/02\.wav.*--prune"):
        [run(clips.folder, update=True, part=part) for part in parts]
    assert codes(codeclab.open_corpus(tmp_path / "out")) == before
    summaries = [run(clips.folder, prune=True, part=part).summary for part in parts]
    assert sum(summary.removed for summary in summaries) == 10
    assert codes(codeclab.open_corpus(tmp_path / "out")) == before[:2]


def test_a_dangling_link(run, clips, tmp_path):
    before = codes(run(clips.folder))
    clips.path(3).unlink()
    clips.path(3).symlink_to(tmp_path / "nowhere.wav")
    with pytest.warns(CodeclabWarning, match=KEPT):
        assert codes(run(clips.folder, update=True)) == before


def test_rows_whose_audio_is_there_go_with_a_plain_update(run, clips):
    clips.rows.append(clips.rows[0])
    run(clips.save())
    del clips.rows[-3:]
    assert run(clips.save(), update=True).summary.removed == 3


def test_a_split_survives_changes_to_the_corpus(run, clips):
    def held_out(corpus):
        return set(corpus.split(4)[1].column("text"))

    before = held_out(run(clips.manifest))
    clips.rows.insert(0, clips.add(20))
    clips.path(5).rename(clips.path(55))
    clips.rows[6]["audio"] = "in/55.wav"
    clips.rows.reverse()
    after = held_out(run(clips.save(), update=True))
    assert len(after) == 4
    assert after - before <= {"clip 20"}


SEEDS = 8
PLACES = st.integers(0, 7)
STEPS = st.one_of(
    st.tuples(st.sampled_from(["add", "remove", "retitle", "to front", "lose", "damage"]), PLACES),
    st.tuples(st.sampled_from(["replace", "rename"]), PLACES),
    st.tuples(st.sampled_from(["run", "update", "prune", "hosts"]), st.just(0)),
    st.tuples(st.sampled_from(["kill", "full store", "lost store"]), st.integers(0, 14)),
)


class World:
    """A source that changes, and what its corpus must then hold."""

    def __init__(self, tok, seed_of, folder):
        self.tok, self.seed_of, self.out = tok, seed_of, folder / "out"
        self.clips = Clips(folder / "in", 4)
        self.sound = {row["audio"]: n for n, row in enumerate(self.clips.rows)}  # readable files
        self.ever = {name: {seed} for name, seed in self.sound.items()}
        self.names = iter(range(10, 99))
        self.tokenize()

    def tokenize(self, **options):
        options |= {"shard_rows": 2, "on_failure": lambda _: None, "progress": False}
        codeclab.tokenize(self.clips.save(), self.out, self.tok, **options)

    def held(self):
        return [
            (row["audio"], self.seed_of[row["audio_codes"].tobytes()])
            for row in codeclab.open_corpus(self.out)
        ]

    def write(self, number, seed):
        row = self.clips.add(number, seed)
        self.sound[row["audio"]] = seed
        self.ever.setdefault(row["audio"], set()).add(seed)
        return row

    def edit(self, what, at):
        rows = self.clips.rows
        row = rows[at % len(rows)]
        file = self.clips.folder.parent / row["audio"]
        if what == "add":
            rows.insert(at, self.write(next(self.names), at))
        elif what == "remove" and len(rows) > 1:
            rows.remove(row)
        elif what == "retitle":
            row["text"] += "!"
        elif what == "to front":
            rows.insert(0, rows.pop(at % len(rows)))
        elif what == "replace":
            self.write(int(file.stem), SEEDS - 1 - at)
        elif what == "rename" and row["audio"] in self.sound:
            file.unlink()
            row["audio"] = self.write(next(self.names), self.sound.pop(row["audio"]))["audio"]
        elif what in ("lose", "damage"):
            file.unlink(missing_ok=True) if what == "lose" else file.write_text("not audio")
            self.sound.pop(row["audio"], None)

    def attempt(self, what, at):
        before, finished = self.held(), False
        options = {"update": what != "run", "prune": what == "prune"}
        with self.trouble(what, at), contextlib.suppress(CodeclabError):
            for part in ["1/2", "0/2"] if what == "hosts" else [None]:
                self.tokenize(part=part, **options)
            finished = True
        after = self.held()
        assert finished or what != "prune"
        assert all(seed in self.ever[name] for name, seed in after)
        if what != "prune":
            # A killed update may have encoded a file's new audio before that was lost.
            replaced = {name for name, _ in after if len(self.ever[name]) > 1}
            lost = {seed for name, seed in before if name not in self.sound.keys() | replaced}
            assert lost <= {seed for _, seed in after}
        if finished:
            listed = [row["audio"] for row in self.clips.rows]
            readable = [(name, self.sound[name]) for name in listed if name in self.sound]
            assert [pair for pair in after if pair[0] in self.sound or what == "prune"] == readable

    @contextlib.contextmanager
    def trouble(self, what, at):
        def lost(*_, **__):
            raise StoreError("the store failed")

        with contextlib.ExitStack() as stack:
            if what in ("kill", "full store"):
                stack.enter_context(killed_at(at) if what == "kill" else killed_at(at, StoreError))
            if what == "lost store":
                patch = stack.enter_context(pytest.MonkeyPatch.context())
                patch.setattr(Reader, ["read", "audio_key", "complete"][at % 3], lost)
            yield


@pytest.fixture(scope="module")
def seed_of(tiny, tmp_path_factory):
    clips = Clips(tmp_path_factory.mktemp("seeds") / "in", SEEDS)
    found = {np.asarray(tiny.encode(clips.path(seed))).tobytes(): seed for seed in range(SEEDS)}
    assert len(found) == SEEDS
    return found


def follow(tiny, seed_of, steps):
    with tempfile.TemporaryDirectory() as folder:
        world = World(tiny, seed_of, Path(folder))
        for what, at in [*steps, ("update", 0), ("prune", 0)]:
            is_edit = (
                what not in ("run", "update", "prune", "hosts", "kill") and "store" not in what
            )
            world.edit(what, at) if is_edit else world.attempt(what, at)


@pytest.mark.filterwarnings(f"ignore:.*({KEPT}|has none of)")
@pytest.mark.parametrize("examples", [20, pytest.param(200, marks=pytest.mark.exhaustive)])
def test_any_sequence_of_edits_and_faults(tiny, seed_of, examples):
    @settings(max_examples=examples)
    @example([("add", 1), ("replace", 0), ("kill", 3), ("lose", 0)])
    @given(st.lists(STEPS, min_size=4, max_size=12))
    def check(steps):
        follow(tiny, seed_of, steps)

    check()
