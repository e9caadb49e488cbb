"""Views as corpora of their own, as sources, and as data sets for the hub."""

import json
import pickle
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError, evaluation
from codeclab.data import TTSDataset
from codeclab.data.crops import CropSource
from tests.corpus.making import RATE, plain, wave
from tests.corpus.update.test_changes import as_folder, as_list, as_manifest, as_parquet, as_tar


@pytest.fixture
def corpus(tiny, clips, tmp_path):
    for number, row in enumerate(clips.rows):
        row |= {"audio": str(tmp_path / row["audio"]), "speaker": number % 3}
    return codeclab.tokenize(clips.save(), tmp_path / "out", tiny, shard_rows=5, latents=True)


def test_map_adds_and_changes_columns(corpus):
    view = corpus.select([7, 2, 3]).map(
        lambda row: {"text": row["text"].upper(), "first": row["audio_codes"][0, 0]}
    )
    assert (view.column("text"), corpus[7]["text"]) == (["CLIP 7", "CLIP 2", "CLIP 3"], "clip 7")
    both = view.filter(lambda row: row["text"] != "CLIP 2") + corpus.select([0])
    expected = [
        ("CLIP 7", corpus[7]["audio_codes"][0, 0]),
        ("CLIP 3", corpus[3]["audio_codes"][0, 0]),
        ("clip 0", None),
    ]
    assert [(row["text"], row["first"]) for row in pickle.loads(pickle.dumps(both))] == expected
    assert plain(corpus.map(lambda row: {**row, "n": 1}))[0] == plain(corpus)[0] | {"n": 1}
    assert len({view.digest, corpus.select([7, 2, 3]).digest, corpus.select([2, 7, 3]).digest}) == 3
    for wrong in (lambda row: 3, lambda row: {"num_frames": 1}, lambda row: {"x": object()}):
        with pytest.raises(CodeclabError, match="map: "):
            corpus.map(wrong)


def test_a_saved_view_stands_alone(corpus, tiny, clips, tmp_path):
    view = corpus.select([9, 1, 4]).map(lambda row: {"speaker": f"s{row['speaker']}"})
    expected, held_out = plain(view), view.split(1)[1].column("text")
    latent = TTSDataset(tmp_path / "out")[9]["latent"]
    view.save(tmp_path / "clean")
    with pytest.raises(CodeclabError, match="is not empty"):
        view.save(clips.folder)
    with pytest.raises(CodeclabError, match="is not empty"):
        view.save(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    saved = codeclab.open_corpus(tmp_path / "clean")
    assert (plain(saved), saved.split(1)[1].column("text")) == (expected, held_out)
    np.testing.assert_array_equal(TTSDataset(tmp_path / "clean")[0]["latent"], latent)
    assert (
        plain(codeclab.tokenize(saved, tmp_path / "again", tiny))[0]["audio_codes"]
        == expected[0]["audio_codes"]
    )
    with pytest.raises(CodeclabError, match="holds a saved view"):
        codeclab.tokenize(clips.manifest, tmp_path / "clean", tiny, latents=True, prune=True)


@pytest.mark.parametrize("kind", [as_manifest, as_folder, as_tar, as_parquet, as_list])
def test_a_view_is_a_source(tiny, clips, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    source = kind(clips)
    corpus = codeclab.tokenize(source if kind is as_list else source.name, tmp_path / "out", tiny)
    monkeypatch.chdir(clips.folder)
    reopened = codeclab.open_corpus(tmp_path / "out").select([5, 2])
    if kind is as_list:
        with pytest.raises(CodeclabError, match="was in memory"):
            codeclab.tokenize(reopened, tmp_path / "again", tiny)
    view = corpus.select([5, 2]) if kind is as_list else reopened
    again = codeclab.tokenize(view, tmp_path / "again", tiny)
    assert plain(again, ["source_row"]) == plain(view, ["source_row"])


def test_a_corpus_is_a_source_by_its_path(cli, tiny, clips, tmp_path):
    corpus = codeclab.tokenize(clips.save(), tmp_path / "out", tiny)
    saved = corpus.select([5, 2]).save(tmp_path / "clean")
    again = codeclab.tokenize(tmp_path / "clean", tmp_path / "again", tiny)
    assert plain(again, ["source_row"]) == plain(saved, ["source_row"])
    seconds = CropSource(str(tmp_path / "clean"), RATE).seconds
    assert seconds * tiny.sample_rate == pytest.approx(saved.column("num_samples"), abs=1)
    options = f"--decoded=same={clips.folder}", "--metrics=mel_distance", "--no-page"
    assert cli("evaluate", tmp_path / "clean", *options, "-o", tmp_path / "scores").status == 0
    assert len(evaluation.Report.load(tmp_path / "scores/report.json").clips) == 2


def test_a_folder_with_a_corpus_among_its_audio_is_read_as_a_folder(tiny, clips, tmp_path):
    rows = len(codeclab.tokenize(clips.folder, clips.folder, tiny))
    soundfile.write(clips.folder / "later.wav", wave(99), RATE)
    assert len(codeclab.tokenize(clips.folder, tmp_path / "again", tiny)) == rows + 1


def test_a_view_of_pieces_gives_their_audio(tiny, speech, tmp_path):
    soundfile.write(file := tmp_path / "a.wav", speech[: 4 * RATE], RATE)
    codeclab.tokenize(file, tmp_path / "out", tiny, max_seconds=2)
    view = codeclab.open_corpus(tmp_path / "out").select([1])
    [again] = codeclab.tokenize(view, tmp_path / "again", tiny)
    np.testing.assert_array_equal(again["audio_codes"], view[0]["audio_codes"])


def test_a_view_whose_source_has_changed_or_moved(tiny, clips, tmp_path):
    codeclab.tokenize(clips.manifest, tmp_path / "out", tiny)
    view = codeclab.open_corpus(tmp_path / "out").select([5, 2])
    clips.rows.reverse()
    clips.save()
    assert plain(codeclab.tokenize(view, tmp_path / "a", tiny), ["source_row"]) == plain(
        view, ["source_row"]
    )
    clips.manifest.unlink()
    shutil.move(clips.folder, tmp_path / "moved" / "in")
    with pytest.raises(CodeclabError, match="as audio_root"):
        codeclab.tokenize(view, tmp_path / "b", tiny)
    again = codeclab.tokenize(view, tmp_path / "b", tiny, audio_root=tmp_path / "moved")
    assert plain(again, ["source_row"]) == plain(view, ["source_row"])


def test_an_export(corpus, tmp_path):
    train, valid = corpus.map(lambda row: {"<b>|x": 1}).split(4, by="speaker")
    folder = codeclab.export({"train": train, "validation": valid}, tmp_path / "hub")
    [file] = folder.glob("data/validation-*.parquet")
    rows = pq.read_table(file).to_pylist()
    assert rows == [row | {"audio": row["audio"][-6:]} for row in plain(valid)]
    card = (folder / "README.md").read_text()
    for words in (
        corpus.provenance.weights,
        "| validation | 4 |",
        r"| \<b\>\|x | int64 |",
        "tok.decode(",
    ):
        assert words in card
    assert str(tmp_path) not in card
    for splits, out, cause in [
        (corpus, folder, "not empty"),
        ({"a b": corpus}, "x", "cannot name"),
        ({"a": corpus.select([])}, "x", "has rows"),
    ]:
        with pytest.raises(CodeclabError, match=cause):
            codeclab.export(splits, tmp_path / out)
    with pytest.raises(CodeclabError, match="cannot be a URL"):
        codeclab.export(corpus, "s3://bucket/hub")


@pytest.mark.parametrize(
    ("column", "stored", "exported"),
    [
        ("prompt", ["/disk/ab/1.wav", "/disk/ac/what?.wav"], ["ab/1.wav", "ac/what?.wav"]),
        ("ref_audio", [["/disk/1.wav", "/disk/2"], []], [["1.wav", "2"], []]),
        ("meta", [{"file": "/disk/1", "n": 1}, None], [{"file": "1", "n": 1}, None]),
        (
            "link",
            ["https://me:secret@a.org/1.wav?token=secret", "https://b.org/2.wav"],
            ["folder-1/1.wav", "folder-2/2.wav"],
        ),
        ("text", ["/laughs/ Why?", "https://a.org/watch?v=1"], None),
        ("text", ["I read /r/politics today", "/sil/ah/sil/"], None),
        ("text", ["https://a.org is it. Is it? Yes.", "/laughs/cries/ oh no"], None),
        (
            "text",
            ["see https://a.org/x?id=5, then", "/ni3/hao3/"],
            ["see https://a.org/x, then", "/ni3/hao3/"],
        ),
        (
            "note",
            ["cat a|/home/ann/bin/sox", '{"p": "\\/home\\/ann\\/bin\\/x"}'],
            ["cat a|sox", '{"p": "x"}'],
        ),
        (
            "url",
            ["https://me:p#w@a.org/x;jsessionid=S?t=SECRET", "www.a.org/x?token=S"],
            ["https://a.org/x", "www.a.org/x"],
        ),
        ("phones", ["/həloʊ/", "/k/ /æ/ /t/"], None),
        ("phones", ["say /hə.loʊ/ now", "/ðə/ /bɛ.tər/"], None),
        ("clip", ["José/a.wav", "说话人/001.wav"], None),
        ("clip", ["Ann (2)/x/a.wav", "Jose\u0301/data/a.wav"], None),
        ("note", ["路径/home/ann/a.wav", "见：/home/ann/b.wav"], ["路径a.wav", "见：b.wav"]),  # noqa: RUF001
        ("note", ["and/or, 1/2 and /a/b/", "see https://a.org/about"], None),
        (
            "url",
            ["https://me:p@ss@a.org/media/1?token=one", "https://a.org/media/1?sig=two#key=3"],
            ["https://a.org/media/1", "https://a.org/media/1#2"],
        ),
        (
            "grid",
            ["/home/ann/client x/1.TextGrid", "/mnt/nas7/1.TextGrid"],
            ["folder-1/1.TextGrid", "folder-2/1.TextGrid"],
        ),
        ("audio", ["home/kitchen/1.wav", "users/u1/2.wav"], None),
        ("__key__", ["Users/Ann Lee/1", "Users/Ann Lee/My Data/2"], ["1", "My Data/2"]),
        ("__key__", ["mnt/c/Users/ann/1", "./scratch/ann/2"], ["folder-1/1", "folder-2/2"]),
        ("audio", ["/homes/ann/1.wav", "/homes/bob/2.wav"], ["folder-1/1.wav", "folder-2/2.wav"]),
        ("text", ["home/work/school/play", "home/office/car, or visit audible.com"], None),
        ("owner", ["/home/ann", "/home/bob/"], ["folder-1/", "folder-2/"]),
        ("grid", ["C:\\Users\\ann\\a\\1.txt", "C:\\Users\\ann\\b\\1.txt"], ["a/1.txt", "b/1.txt"]),
        ("grid", ["1.txt", "/srv/x/1.txt"], ["1.txt", "1.txt#2"]),
        (
            "command",
            ["sox /home/ann/x/1.sph -t wav - |", "curl s3://key:secret@bucket/x/2.sph"],
            ["sox folder-1/1.sph -t wav - |", "curl folder-2/2.sph"],
        ),
    ],
)
def test_an_export_names_no_disk_and_no_login(corpus, tmp_path, column, stored, exported):
    view = corpus.select([0, 1]).map(
        lambda row: {"audio": "a.wav", column: stored[row["source_row"]]}
    )
    [file] = codeclab.export(view, tmp_path / "hub").glob("data/*")
    assert pq.read_table(file)[column].to_pylist() == (exported or stored)


def test_an_export_of_tar_members_hides_their_folders_and_keeps_their_texts(corpus, tmp_path):
    key, text = "home/ann/talks/1", "home/work/school/play"
    row = {"__key__": key, "id": key, "audio": f"{key}.wav", "text": text}
    [file] = codeclab.export(corpus.select([0]).map(lambda _: row), tmp_path / "hub").glob("data/*")
    [found] = pq.read_table(file, columns=list(row)).to_pylist()
    assert found == {"__key__": "1", "id": "1", "audio": "1.wav", "text": text}


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ([], {"train": 12}),
        (["--validation", "2"], {"train": 10, "validation": 2}),
        (["--split-column", "speaker"], dict.fromkeys("012", 4)),
    ],
)
def test_the_command(cli, corpus, tmp_path, flags, rows):
    assert cli("export", tmp_path / "out", "-o", tmp_path / "hub", *flags).status == 0
    assert {
        file.name[:-14]: len(pq.read_table(file)) for file in (tmp_path / "hub" / "data").iterdir()
    } == rows


@pytest.mark.slow
def test_datasets_opens_a_corpus_with_latents_and_failures(tiny, clips, tmp_path):
    datasets = pytest.importorskip("datasets")
    clips.path(3).unlink()
    corpus = codeclab.tokenize(
        clips.manifest, tmp_path / "out", tiny, latents=True, on_failure=lambda _: None
    )
    corpus[0]
    found = datasets.load_dataset(
        str(tmp_path / "out"), split="train", cache_dir=tmp_path / "cache"
    )
    assert found.to_list() == plain(corpus, ())


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def prepare(cli, tiny_folder, clips, tmp_path):
    def run(rows, *flags):
        clips.rows = rows
        command = (
            "--input_jsonl",
            clips.save(),
            "--output_jsonl",
            tmp_path / "train.jsonl",
            "--device",
            "cpu:0",
        )
        return cli("prepare-data", *command, "--tokenizer_model_path", tiny_folder, *flags)

    return run


def test_prepare_data_gives_what_qwens_trainer_reads(prepare, tiny, clips, tmp_path):
    rows = [
        {"audio_filepath": "in/01.wav", "transcript": "Café", "ref_audio": "in/00.wav", "n": 3},
        {"audio_filepath": "late.wav", "transcript": "b", "ref_audio": ["in/00.wav"], "n": 2.5},
    ]
    assert (prepare(rows).status, len(read_lines(tmp_path / "train.jsonl"))) == (3, 1)
    shutil.copy(clips.path(2), tmp_path / "late.wav")
    assert prepare(rows).status == 0
    reference, codes = str(clips.path(0)), [tiny.encode(clips.path(n)).tolist() for n in (1, 2)]
    assert read_lines(tmp_path / "train.jsonl") == [
        {
            "audio": str(clips.path(1)),
            "text": "Café",
            "ref_audio": reference,
            "n": 3,
            "audio_codes": codes[0],
        },
        {
            "audio": str(tmp_path / "late.wav"),
            "text": "b",
            "ref_audio": [reference],
            "n": 2.5,
            "audio_codes": codes[1],
        },
    ]
    assert not (tmp_path / "train.jsonl.work").exists()


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (None, "is missing"),
        ("absent.wav", "does not exist"),
        ("16k.wav", "is at 16000 Hz"),
        ("short.wav", "cannot batch"),
    ],
)
def test_references_that_the_trainer_cannot_use(prepare, clips, tmp_path, reference, cause):
    soundfile.write(tmp_path / "16k.wav", wave(0), 16000)
    soundfile.write(tmp_path / "short.wav", wave(0)[:2000], RATE)
    rows = [clips.rows[1] | {"ref_audio": "in/00.wav"}, clips.rows[2] | {"ref_audio": reference}]
    prepare(rows).assert_refused("line 2: ref_audio", cause, "--any-references")
    assert prepare(rows, "--any-references").status == 0
