"""A run into an existing corpus: nothing stale stays, and no codes are lost."""

import itertools
import json
import os
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import codeclab
from codeclab import CodeclabError, CodeclabWarning
from codeclab.corpus.job import encoding, writer
from codeclab.data import TTSDataset
from codeclab.sources.reader import Reader
from tests.corpus.making import contents, killed_at, plain

GONE = "their codes are kept"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(tiny, out):
    def run(source, to=out, **options):
        return codeclab.tokenize(
            source, to, tiny, **{"shard_rows": 5} | options, on_failure=lambda _: None
        )

    return run


@pytest.fixture
def fresh(run, tmp_path):
    """The rows of a corpus that is made anew."""
    names = itertools.count()
    return lambda source, **options: plain(run(source, tmp_path / f"{next(names)}", **options))


@pytest.fixture
def reads(monkeypatch):
    """The rows whose audio is read."""
    lines, read = [], Reader.read

    def counted(self, row, *args, **options):
        lines.append(row.line)
        return read(self, row, *args, **options)

    monkeypatch.setattr(Reader, "read", counted)
    return lines


def as_manifest(clips):
    return clips.save()


def as_folder(clips):
    return clips.folder


def as_tar(clips):
    with tarfile.open(path := clips.folder.with_name("a.tar"), "w") as tar:
        for file in sorted(clips.folder.iterdir()):
            tar.add(file, file.name)
    return path


def as_parquet(clips):
    files = sorted(clips.folder.iterdir())
    rows = [{"audio": {"bytes": file.read_bytes()}, "text": file.stem} for file in files]
    pq.write_table(pa.Table.from_pylist(rows), path := clips.folder.with_name("a.parquet"))
    return path


def as_parquet_of_paths(clips):
    pq.write_table(pa.Table.from_pylist(clips.rows), path := clips.folder.with_name("a.parquet"))
    return path


def as_list(clips):
    return [{"audio": file.read_bytes()} for file in sorted(clips.folder.iterdir())]


KINDS = as_manifest, as_folder, as_tar, as_parquet, as_parquet_of_paths, as_list


@pytest.mark.parametrize("kind", KINDS)
def test_changed_audio_is_noticed_and_followed(run, fresh, reads, clips, out, kind):
    run(source := kind(clips))
    reads.clear()
    assert (run(source).summary.written, reads) == (0, [])

    before, times = contents(out), clips.path(7).stat()
    clips.add(7, seed=40)
    os.utime(clips.path(7), ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(CodeclabError, match=r"(has other audio now|6 to 10\)); pass --update"):
        run(source := kind(clips))
    assert contents(out) == before
    if kind not in (as_tar, as_parquet):  # there, the one file that holds every row has changed
        assert len(reads) <= 1

    if kind is as_list:  # nothing names its rows, so the old one is lost rather than exchanged
        with pytest.raises(CodeclabError, match=r"would drop 1 rows.*--prune"):
            run(source, update=True)
    updated = run(source, update=True, prune=kind is as_list)
    assert (updated.summary.written, updated.summary.encoded) == (1, 1)
    assert plain(updated) == fresh(source)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_come_and_go(run, fresh, clips, out, kind):
    clips.path(0).unlink()
    first = clips.rows.pop(0)
    run(kind(clips))
    clips.add(0)
    for number in (3, 4, 10):
        clips.path(number).unlink()
    clips.rows = [first, *(row for row in clips.rows if row["text"][5:] not in ("3", "4", "10"))]
    with pytest.raises(CodeclabError, match=r"source rows 11 against 9\); pass --update"):
        run(source := kind(clips))
    with pytest.raises(
        CodeclabError, match=r"would drop 3 rows whose audio cannot be read.*--prune"
    ):
        run(source, update=True)
    assert len(codeclab.open_corpus(out)) == 11
    updated = run(source, prune=True)
    assert (updated.summary.encoded, updated.summary.removed) == (1, 3)
    assert "removed 3 rows" in str(updated.summary)
    assert plain(updated) == fresh(source)
    assert len(pq.read_table(out / "data")) == 9
    assert run(source).summary.written == 0


def test_new_times_or_a_copy_are_no_change(run, reads, clips, out, tmp_path):
    run(clips.manifest)
    before = contents(out / "data")
    os.utime(clips.path(3), (1, 1))
    reads.clear()
    assert (run(clips.manifest).summary.written, reads) == (0, [4])
    assert (run(clips.manifest).summary.written, reads) == (0, [4])  # it is not read twice

    shutil.copytree(clips.folder, tmp_path / "copy" / "in")
    assert run(clips.manifest, audio_root=tmp_path / "copy").summary.written == 0
    assert contents(out / "data") == before


def test_another_audio_root_is_noticed(run, clips, tmp_path):
    run(clips.manifest)
    other = shutil.copytree(clips.folder, tmp_path / "other" / "in")
    shutil.copy(clips.path(1), other / "02.wav")
    with pytest.raises(CodeclabError, match=r"line 3 \(in/02.wav\) has other audio"):
        run(clips.manifest, audio_root=other.parent)


@pytest.mark.parametrize("text", ["Twin", "Longer than before"])
def test_a_changed_transcript_file(run, clips, text):
    for number in range(12):
        clips.path(number).with_suffix(".txt").write_text("Same")
    run(clips.folder)
    clips.path(6).with_suffix(".txt").write_text(text)
    with pytest.raises(CodeclabError, match="pass --update"):
        run(clips.folder)
    updated = run(clips.folder, update=True)
    assert (updated.summary.written, updated.summary.encoded) == (1, 0)
    assert updated.column("text") == 6 * ["Same"] + [text] + 5 * ["Same"]


def test_text_is_corrected_and_rows_move_without_their_audio(run, reads, clips):
    before = plain(run(clips.manifest))
    clips.rows[4] |= {"text": "corrected", "speaker": 3}
    clips.rows.reverse()
    shutil.rmtree(clips.folder)
    reads.clear()
    with pytest.warns(CodeclabWarning, match=f"12 rows is gone.*{GONE}"):
        updated = run(clips.save(), update=True, shard_rows=7)
    assert (updated[7]["text"], updated[7]["speaker"], reads) == ("corrected", 3, [])
    assert updated.column("source_row") == list(range(12))
    assert [row["audio_codes"] for row in plain(updated)] == [
        row["audio_codes"] for row in reversed(before)
    ]


def test_appending_leaves_full_shards_alone(run, reads, clips, out):
    run(clips.manifest)
    first = out / "data" / "part-000000.parquet"
    written_at = first.stat().st_mtime_ns
    clips.rows += [clips.add(number) for number in range(12, 17)]
    reads.clear()
    summary = run(clips.save(), update=True).summary
    assert (summary.rows, summary.written, summary.encoded) == (17, 2, 5)
    assert (min(reads), first.stat().st_mtime_ns) == (13, written_at)


def test_a_renamed_file_is_not_encoded_again(run, fresh, clips):
    run(clips.folder)
    clips.path(2).rename(clips.path(99))
    updated = run(clips.folder, update=True)
    assert (updated.summary.encoded, plain(updated)) == (0, fresh(clips.folder))


def test_other_times_are_other_audio(run, fresh, clips):
    clips.rows = [row | {"offset": 0.0, "duration": 0.1} for row in clips.rows]
    run(clips.save())
    clips.rows[3]["offset"] = 0.1
    updated = run(clips.save(), update=True)
    assert (updated.summary.encoded, plain(updated)) == (1, fresh(clips.manifest))


def test_audio_that_has_become_unreadable(run, clips):
    run(clips.manifest)
    clips.path(1).write_text("not audio")
    for update in (False, True):
        with pytest.warns(CodeclabWarning, match=f"1 rows is gone or unreadable.*{GONE}"):
            assert len(run(clips.manifest, update=update)) == 12
    updated = run(clips.manifest, prune=True)
    assert (len(updated), updated.failures[0]["line"]) == (11, 2)


def test_an_update_never_mixes_models(run, clips):
    run(clips.manifest)
    with pytest.raises(CodeclabError, match="num_codebooks 6 against 2"):
        run(clips.manifest, update=True, num_codebooks=2)


@pytest.mark.parametrize("mended_in", ["the file", "the manifest"])
def test_mending_a_row_keeps_the_codes_of_audio_that_is_gone(run, fresh, clips, mended_in):
    expected = fresh(clips.manifest)
    right = clips.rows[1]
    if mended_in == "the file":
        clips.path(1).write_text("not audio")
    else:
        clips.rows[1] = right | {"audio": "mistyped.wav"}
    assert len(run(clips.save())) == 11
    clips.rows[1] = clips.add(1)
    clips.path(2).unlink()
    with pytest.warns(CodeclabWarning, match=GONE):
        mended = run(clips.save())
    assert (mended.summary.encoded, plain(mended)) == (1, expected)


@pytest.mark.parametrize("deleted", [(1,), (4,), (3, 4, 11)])
def test_bad_files_may_be_deleted(run, fresh, clips, out, deleted):
    for number in (1, 3, 4, 11):
        clips.path(number).write_text("not audio")
    run(clips.folder)
    for number in deleted:
        clips.path(number).unlink()
    again = run(clips.folder)
    assert (again.summary.encoded, plain(again)) == (0, fresh(clips.folder))
    listed = [
        line for file in (out / "failures").iterdir() for line in file.read_text().split("\n")
    ]
    assert len(again.failures) == len(list(filter(None, listed))) == 4 - len(deleted)

    clips.path(2).unlink()  # a good one
    with pytest.raises(CodeclabError, match="pass --update"):
        run(clips.folder)


@pytest.mark.parametrize("stranger", ["other rows", "other audio", "another place"])
def test_a_shard_of_another_corpus_is_refused(run, clips, out, tmp_path, stranger):
    expected, name = plain(run(clips.manifest)), "data/part-000001.parquet"
    if stranger == "another place":
        shutil.copy(out / "data/part-000000.parquet", out / name)
    else:
        clips.add(6, seed=40)
        clips.rows[6]["text"] += "!" * (stranger == "other rows")
        run(clips.save(), tmp_path / "other")
        shutil.copy(tmp_path / "other" / name, out / name)
        clips.rows[6] = clips.add(6)
    for use in (lambda: codeclab.open_corpus(out), lambda: run(clips.save())):
        with pytest.raises(CodeclabError, match=r"000001\.parquet: belongs to another corpus"):
            use()
    (out / name).unlink()
    assert plain(run(clips.manifest)) == expected


def test_what_can_be_made_again_may_be_deleted(run, clips, out):
    clips.path(1).unlink()
    expected, before = plain(run(clips.manifest)), contents(out)
    for name in ("_stamps", "failures"):
        shutil.rmtree(out / name)
    assert codeclab.open_corpus(out)[7]["audio_codes"].tolist() == expected[7]["audio_codes"]
    assert run(clips.manifest).summary.written == 0
    assert contents(out) == before


@pytest.mark.parametrize("latents", ["quantized", "continuous"])
def test_deleted_latents_are_made_again(run, clips, out, latents):
    corpus = run(clips.manifest, latents=latents)
    before, shards = [item["latent"] for item in TTSDataset(out)], contents(out / "data")
    (out / corpus[1]["latent_path"]).unlink()
    shutil.rmtree(out / "latents" / "000002")
    (out / "manifest.json").unlink()
    run(clips.manifest, latents=latents)
    np.testing.assert_allclose([item["latent"] for item in TTSDataset(out)], before, atol=1e-5)
    assert contents(out / "data") == shards


def test_latents_follow_an_update(run, clips, out, tmp_path):
    run(clips.manifest, latents=True)
    clips.rows = [clips.add(20), *clips.rows[2:]]
    clips.add(5, seed=40)
    run(clips.save(), latents=True, update=True)
    run(clips.manifest, tmp_path / "anew", latents=True)
    for ours, theirs in zip(TTSDataset(out), TTSDataset(tmp_path / "anew"), strict=True):
        np.testing.assert_array_equal(ours["text_tokens"], theirs["text_tokens"])
        np.testing.assert_allclose(ours["latent"], theirs["latent"], atol=1e-5)
    assert len(list(out.rglob("*.pt"))) == 11


def test_hosts_share_an_update(run, fresh, clips, out):
    before = plain(run(clips.manifest))
    clips.rows.insert(0, clips.add(20))
    assert run(clips.save(), update=True, part="1/2").summary.missing == 2
    assert plain(codeclab.open_corpus(out)) == before
    assert run(clips.manifest, update=True, part=(0, 2)).summary.missing == 0
    assert plain(codeclab.open_corpus(out)) == fresh(clips.manifest)


def test_an_update_that_was_given_up_still_lends_its_codes(run, fresh, clips):
    run(clips.manifest)
    clips.rows.insert(0, clips.add(20))
    assert run(clips.save(), update=True, part="0/2").summary.encoded == 1
    clips.rows.insert(0, clips.add(21))
    updated = run(clips.save(), update=True)
    assert (updated.summary.encoded, plain(updated)) == (1, fresh(clips.manifest))


def test_a_corpus_that_is_open_gives_no_rows_of_its_successor(run, clips):
    opened = run(clips.manifest)
    clips.rows.reverse()
    run(clips.save(), update=True)
    with pytest.raises(CodeclabError, match="open it again"):
        opened[0]


@pytest.mark.filterwarnings(f"ignore:.*{GONE}")
@pytest.mark.parametrize("latents", [None, pytest.param("quantized", marks=pytest.mark.slow)])
def test_a_kill_at_any_step_of_an_update(run, fresh, clips, out, tmp_path, monkeypatch, latents):
    monkeypatch.setattr(encoding, "BATCH_SECONDS", 0.1)
    monkeypatch.setattr(writer, "SAVE_SECONDS", 0)
    old = plain(run(clips.manifest, start := tmp_path / "start", latents=latents))
    clips.rows = [clips.add(20), clips.add(21), *clips.rows[:3], *clips.rows[8:]]
    new = fresh(clips.save(), latents=latents)
    for number in (0, 1, 2, 8, 9, 10, 11):  # so that codes which are lost cannot be made again
        clips.path(number).unlink()

    seen = []
    for step in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(start, out)
        finished = False
        with killed_at(step):
            run(clips.manifest, update=True, latents=latents)
            finished = True
        seen.append([old, new].index(plain(codeclab.open_corpus(out))))
        assert not latents or len(list(TTSDataset(out))) in (12, 9)
        assert plain(run(clips.manifest, update=True, latents=latents)) == new
        assert not (out / "_update").exists()
        assert len(list(out.rglob("*.parquet"))) == len(list(out.glob("_stamps/*"))) == 2
        if finished:
            break
    assert seen == sorted(seen)
    assert min(seen.count(0), seen.count(1)) > 5  # kills fell on both sides of the swap


def test_no_input_is_written_over(tokenize, cli, clips, tmp_path, out):
    (source := tmp_path / "manifest.json").write_text(text := json.dumps(clips.rows))
    tokenize(source, tmp_path, "--latents").assert_refused("is the input", "manifest.json")
    tokenize(clips.manifest, tmp_path, "--latents").assert_refused("has a manifest.json")
    assert source.read_text() == text

    assert tokenize(clips.manifest, out).status == 0
    tokenize(out / "data", out, "--update").assert_refused("is the input")

    (link := tmp_path / "link.jsonl").hardlink_to(clips.manifest)
    for target in (clips.manifest, link, clips.path(3)):
        result = cli("prepare-data", "--input_jsonl", clips.manifest, "--output_jsonl", target)
        result.assert_refused("is an input too")


def test_one_name_in_two_folders_is_not_confused(run, clips, tmp_path):
    for number, name in enumerate("ab"):
        (folder := tmp_path / "both" / name).mkdir(parents=True)
        shutil.copy(clips.path(number), folder / "x.wav")
        (folder / "metadata.jsonl").write_text('{"file_name": "x.wav", "text": "Hi"}')
    [_, second] = plain(run(folder.parent))
    folder.with_name("a").rename(folder.with_name("d"))
    shutil.copytree(folder, folder.with_name("c"))
    (folder / "x.wav").unlink()
    with pytest.warns(CodeclabWarning, match=GONE):
        assert run(folder.parent, update=True)[0]["audio_codes"].tolist() == second["audio_codes"]


@pytest.mark.parametrize("kind", [as_folder, as_parquet])
def test_an_output_within_its_source_folder_is_not_taken_for_input(run, clips, tmp_path, kind):
    folder = tmp_path / "data set"
    folder.mkdir()
    shutil.move(kind(clips), folder)
    expected = plain(run(folder, folder / "out"))
    assert plain(run(folder, folder / "out", update=True)) == expected
