import json
import tracemalloc

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import codeclab
from codeclab import CodeclabError, CodeclabWarning, Codes, data
from codeclab.storage.locations import Location
from tests import support
from tests.corpus.laws.world import revealing
from tests.corpus.making import Clips, plain


def codec(codebooks=4, size=50, digest="a"):
    return codeclab.Tokenizer.from_functions(
        lambda wave: np.ones((-(len(wave) // -100), codebooks), np.int32),
        lambda codes: np.repeat(codes[:, 0], 100).astype(np.float32) / 100,
        name="steps",
        sample_rate=8000,
        hop=100,
        num_codebooks=codebooks,
        codebook_size=size,
        digest=digest,
    )


def clips(lengths=(3, 4, 9, 2), codebooks=4, size=50):
    random = np.random.default_rng(0)
    return [random.integers(size, size=(frames, codebooks)) for frames in lengths]


def write(path, cells, **others):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"codes": [np.asarray(c).tolist() for c in cells], **others}), path)
    return path


def assert_holds(corpus, expected):
    for found in (corpus.column("audio_codes"), [row["audio_codes"] for row in corpus[:]]):
        assert [np.asarray(clip).tolist() for clip in found] == [c.tolist() for c in expected]
    assert corpus.column("num_frames") == list(map(len, expected))


FORMS = {
    "frames first": lambda clip: clip,
    "codebooks first": lambda clip: clip.T,
    "a leading axis": lambda clip: clip.T[None],
    "two leading axes": lambda clip: clip[None, None],
    "a batch axis in the middle": lambda clip: clip.T[:, None],
    "floats": lambda clip: clip.T.astype(np.float64),
}


def as_files(folder, cells, save):
    folder.mkdir()
    for number, cell in enumerate(cells):
        save(folder / f"{number:02}", cell)
    return folder


def as_text(path, lines):
    path.write_text("\n".join(lines))
    return path


def as_arrow(path, cells):
    table = pa.table({"audio_tokens": [cell.tolist() for cell in cells]})
    with pa.ipc.new_stream(path, table.schema) as file:
        file.write_table(table, 3)
    return path


SOURCES = {
    "parquet": lambda at, cells: write(at / "a.parquet", cells),
    "arrow": lambda at, cells: as_arrow(at / "a.arrow", cells),
    "table": lambda at, cells: pa.table({"codes": [cell.tolist() for cell in cells]}),
    "frame": lambda at, cells: pandas.read_parquet(write(at / "a.parquet", cells)),
    "generator": lambda at, cells: ({"Codes": cell} for cell in cells),
    "arrays": lambda at, cells: cells,
    "npy": lambda at, cells: as_files(at / "in", cells, np.save),
    "npz": lambda at, cells: as_files(at / "in", cells, np.savez),
    "jsonl": lambda at, cells: as_text(
        at / "a.jsonl", (json.dumps({"codes": cell.tolist()}) for cell in cells)
    ),
    "csv": lambda at, cells: as_text(
        at / "a.csv",
        ["My tokens", "", "text;Codes", *(f"Hello.;{cell.tolist()}" for cell in cells)],
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_form_gives_the_same_codes(tmp_path, source):
    expected, tok = clips(), codec()
    for name, form in FORMS.items():
        (folder := tmp_path / name).mkdir()
        given = SOURCES[source](folder, list(map(form, expected)))
        corpus = codeclab.import_codes(given, folder / "out", tok)
        assert_holds(corpus, expected)
        assert corpus.column("num_samples") == [300, 400, 900, 200]
        assert corpus.is_imported
        assert corpus[0]["audio_codes"].provenance == tok.provenance
        assert "imported" in corpus.provenance.config


def test_the_layout_is_decided_for_the_whole_source(tmp_path):
    # No row of the first file tells, and neither does any row alone.
    expected = clips([3] * 300 + [0, 2], codebooks=3)
    write(tmp_path / "in/a.parquet", [clip.T for clip in expected[:300]])
    write(tmp_path / "in/b.parquet", [clip.T for clip in expected[300:]])
    assert_holds(codeclab.import_codes(tmp_path / "in", tmp_path / "out", codec()), expected)

    with pytest.raises(CodeclabError, match=r"a.parquet, row 1: .*either axis.*--layout"):
        codeclab.import_codes(tmp_path / "in/a.parquet", tmp_path / "doubt", codec())
    given = tmp_path / "in/a*.parquet"
    named = codeclab.import_codes(given, tmp_path / "doubt", codec(), layout="codebooks_first")
    assert_holds(named, expected[:300])


def test_flat_lists_need_their_order_named(tmp_path):
    expected = clips()
    forms = {"frames_first": np.ravel, "codebooks_first": lambda clip: clip.T.reshape(1, -1)}
    for layout, form in forms.items():
        source, out = write(tmp_path / "a.parquet", map(form, expected)), tmp_path / layout
        for options in ({}, {"codes_per_frame": 4}):
            with pytest.raises(CodeclabError, match=r"flat list.*--codes-per-frame"):
                codeclab.import_codes(source, out, codec(), **options)
        corpus = codeclab.import_codes(source, out, codec(), codes_per_frame=4, layout=layout)
        assert_holds(corpus, expected)
    single = clips([1, 5], codebooks=1)
    for name, form in (("flat", np.ravel), ("row", np.transpose)):
        corpus = codeclab.import_codes(list(map(form, single)), tmp_path / name, codec(1))
        assert_holds(corpus, single)


@pytest.fixture(scope="module")
def snac():
    return codeclab.load(support.small_model("snac"), mesh=1)


def test_snacs_levels(tmp_path, snac):
    expected = clips([2, 1, 9], codebooks=7, size=64)
    levels = [snac.model.cfg.to_levels(clip) for clip in expected]
    lists = [[level.tolist() for level in row] for row in levels]
    names = ["a", "b", "c"]
    sources = {
        "lists": pa.table({"codes": lists}),
        "batched": pa.table({"codes": [[[level] for level in row] for row in lists]}),
        "records": pa.table({"codes": [dict(zip(names, row, strict=True)) for row in lists]}),
        "columns": pa.table(dict(zip(names, map(list, zip(*lists, strict=True)), strict=True))),
        "npz": as_files(tmp_path / "in", levels, lambda path, row: np.savez(path, *row)),
        "frames": expected,
    }
    for name, source in sources.items():
        columns = names if name == "columns" else None
        assert_holds(
            codeclab.import_codes(source, tmp_path / name, snac, codes_column=columns), expected
        )
    two = codeclab.import_codes([row[:2] for row in levels], tmp_path / "two", snac)
    assert_holds(two, [snac.provenance.keep(clip, 3) for clip in expected])
    with pytest.raises(CodeclabError, match=r"row 1: .*ratios 1:2:4"):
        codeclab.import_codes([row[::-1] for row in levels], tmp_path / "out", snac)


def test_files_of_torch(tmp_path, snac):
    torch = pytest.importorskip("torch")
    expected = clips([2, 1, 9], codebooks=7, size=64)

    def levels(clip):
        return [torch.tensor(level)[None] for level in snac.model.cfg.to_levels(clip)]

    forms = {
        "tensor": lambda clip: torch.tensor(clip, dtype=torch.int16).T[None],
        "levels": levels,
        "dict": lambda clip: {"codes": levels(clip), "speaker": torch.tensor(3), "note": "a"},
    }
    for name, form in forms.items():
        folder = as_files(
            tmp_path / name, map(form, expected), lambda p, x: torch.save(x, f"{p}.pt")
        )
        corpus = codeclab.import_codes(folder, tmp_path / f"{name}-out", snac)
        assert_holds(corpus, expected)
    assert corpus.column("speaker") == [3, 3, 3]


def test_a_data_set(tmp_path):
    datasets = pytest.importorskip("datasets")
    expected = clips()
    features = datasets.Features(codes=datasets.Array2D((None, 4), "int16"))
    rows = datasets.Dataset.from_dict({"codes": expected}, features).select([2, 0, 1])
    rows.save_to_disk(tmp_path / "saved")
    for at, source in enumerate([rows, rows.to_iterable_dataset(), tmp_path / "saved"]):
        corpus = codeclab.import_codes(source, tmp_path / f"out{at}", codec())
        assert_holds(corpus, [expected[i] for i in (2, 0, 1)])

    # Another program's copy of an export has lost the footers, but not our columns.
    exported = datasets.load_dataset(
        str(codeclab.export(corpus, tmp_path / "hub")), cache_dir=tmp_path / "cache"
    )
    again = codeclab.import_codes(exported["train"], tmp_path / "again", codec())
    assert plain(again) == plain(corpus)


def test_other_columns_are_kept_but_not_audio(tmp_path):
    others = {
        "audio": [{"bytes": b"RIFF", "path": f"{i // 2}.wav"} for i in range(4)],
        "sentence": ["a", "b", None, "d"],
        "num_samples": [1, 2, 3, 4],
        "words": [[{"word": "a", "start": 0.5}], [], None, []],
    }
    write(tmp_path / "in/train-0.parquet", clips(), **others)
    write(tmp_path / "in/test-0.parquet", clips([5]), age=[30])
    corpus = codeclab.import_codes(tmp_path / "in", tmp_path / "out", codec())
    assert corpus.column("split") == ["test", *["train"] * 4]
    assert corpus.column("audio") == [None, "0.wav", "0.wav", "1.wav", "1.wav"]
    assert corpus.column("text") == [None, *others["sentence"]]
    assert corpus.column("words") == [None, *others["words"]]
    assert corpus.column("num_samples_in_source") == [None, 1, 2, 3, 4]
    assert corpus[0]["age"] == 30
    for seed in range(4):
        first, second = corpus.split(0.4, seed=seed)
        assert not set(first.column("audio")) & set(second.column("audio"))

    rows = pq.read_table(tmp_path / "in/train-0.parquet").to_pylist()
    from_rows = codeclab.import_codes(rows, tmp_path / "rows", codec())
    for name in ("audio", "text", "words"):
        assert from_rows.column(name) == corpus.column(name)[1:]


def test_files_with_their_texts(tmp_path):
    folder = as_files(tmp_path / "in", clips(), np.save)
    (folder / "01.txt").write_text("Grüße.\n", "utf-8-sig")
    corpus = codeclab.import_codes(folder, tmp_path / "out", codec())
    assert corpus.column("id") == ["00", "01", "02", "03"]
    assert corpus.column("text") == [None, "Grüße.", None, None]

    manifest = as_text(folder / "list.csv", ["codes,text", "02.npy,Two.", "00.npy,Zero."])
    listed = codeclab.import_codes(manifest, tmp_path / "listed", codec())
    assert_holds(listed, [clips()[2], clips()[0]])
    assert listed.column("text") == ["Two.", "Zero."]
    with pytest.warns(CodeclabWarning, match="list.csv: is not read"):
        codeclab.import_codes(folder, tmp_path / "again", codec())


def test_our_own_codes_files_need_no_model(tmp_path):
    made_by, expected = codec().provenance, clips([2, 2], codebooks=3)
    cells = [Codes(clip, made_by, 150) for clip in expected]
    folder = as_files(tmp_path / "in", cells, lambda path, codes: codes.save(f"{path}.npz"))
    corpus = codeclab.import_codes(folder, tmp_path / "out")
    assert_holds(corpus, expected)
    assert (corpus.provenance, corpus.column("num_samples")) == (made_by, [150, 150])
    with pytest.raises(CodeclabError, match="records another model"):
        codeclab.import_codes(folder, tmp_path / "no", codec(digest="b"))
    Codes(expected[0], codec(digest="b").provenance).save(folder / "02.npz")
    with pytest.raises(CodeclabError, match=r"02.npz: .*made differently"):
        codeclab.import_codes(folder, tmp_path / "no")
    np.savez(folder / "02.npz", expected[0])
    with pytest.raises(CodeclabError, match=r"02.npz: does not record"):
        codeclab.import_codes(folder, tmp_path / "no")


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ([[1, 2, 3, 50]], "code 50 at frame 0, codebook 3, outside 0 to 49"),
        ([[1, 2, 3, 4], [1, -1, 3, 4]], "code -1 at frame 1, codebook 1"),
        ([[1, 2, 3, 2**32 + 1]], "code 4294967297"),
        ([[1, 2, 3]], r"shape \[1, 3\]"),
        ([[1, 2, 3, 4], [1]], "differ in length"),
        ([[1, 2, None, 4]], "whole numbers"),
        (None, "its codes are None"),
    ],
)
def test_a_bad_row(tmp_path, cell, cause):
    good = clips([9] * 300)
    cells = [*(clip.tolist() for clip in good[:280]), cell, *(clip.tolist() for clip in good[280:])]
    pq.write_table(pa.table({"codes": cells, "n": range(301)}), source := tmp_path / "a.parquet")
    with pytest.raises(CodeclabError, match=f"a.parquet, row 281: .*{cause}.*--skip-bad"):
        codeclab.import_codes(source, tmp_path / "out", codec())
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"]

    with pytest.warns(CodeclabWarning, match="1 of 301 rows"):
        corpus = codeclab.import_codes(source, tmp_path / "out", codec(), skip_bad=True)
    assert_holds(corpus, good)
    assert corpus.column("n") == corpus.column("source_row") == [*range(280), *range(281, 301)]
    assert [failure["line"] for failure in corpus.failures] == [281]


def test_the_command(tmp_path, cli, tiny, tiny_folder):
    expected = clips([7, 9], codebooks=tiny.num_codebooks, size=tiny.codebook_size)
    source = write(tmp_path / "a.parquet", [clip.T for clip in expected], text=["a", "b"])
    out, model = tmp_path / "out", ("--model", tiny_folder)
    cli("import", source, "-o", out).assert_refused("a.parquet", "--model")
    cli("import", source, "-o", out, "--codes-column", "x", *model).assert_refused("codes, text")
    cli("import", tmp_path / "absent", "-o", out, *model).assert_refused("does not exist")
    cli("import", source, "-o", tmp_path, *model).assert_refused("not empty")
    (cut := tmp_path / "cut.parquet").write_bytes(source.read_bytes()[:-20])
    cli("import", cut, "-o", out, *model).assert_refused("cut.parquet", "damaged")
    (broken := tmp_path / "a.npy").write_text("not an array")
    cli("import", broken, "-o", out, *model).assert_refused("a.npy", "cannot be read")

    assert "2 rows" in cli("import", source, "-o", out, *model).out
    assert_holds(corpus := codeclab.open_corpus(out), expected)
    assert "imported" in cli("info", out).out
    np.testing.assert_array_equal(data.CodesDataset(corpus)[1]["audio_codes"], expected[1])
    cli("import", out, "-o", tmp_path / "b").assert_refused("a corpus already")
    cli("tokenize", support.SPEECH, "-o", out, *model).assert_refused("imported codes")

    assert cli("export", out, "-o", tmp_path / "hub").status == 0
    assert "imported" in (tmp_path / "hub/README.md").read_text()
    assert cli("import", tmp_path / "hub", "-o", tmp_path / "back").status == 0
    assert plain(codeclab.open_corpus(tmp_path / "back")) == plain(corpus)


def test_an_export_of_several_splits(tmp_path, clips_folder):
    corpus = codeclab.tokenize(clips_folder.manifest, tmp_path / "out", revealing(4000))
    train, held = corpus.split(3)
    hub = codeclab.export({"train": train, "held": held}, tmp_path / "hub")
    assert str(tmp_path).encode() not in b"".join(p.read_bytes() for p in hub.glob("data/*"))
    back = codeclab.import_codes(hub, tmp_path / "back")
    assert back.column("split") == ["held"] * 3 + ["train"] * 9
    assert plain(back, ["split"]) == plain(held + train)
    with pytest.raises(CodeclabError, match=r"hides its folders.*audio_root"):
        back.audio(0)
    np.testing.assert_array_equal(back.audio(0, audio_root=tmp_path), held.audio(0))
    assert (back + corpus).save(tmp_path / "both").is_imported

    # Rows that another program has reordered must not get each other's records.
    file = hub / "data/held-00000.parquet"
    metadata = pq.read_metadata(file).metadata
    table = pq.read_table(file).take([2, 1, 0])
    pq.write_table(table.replace_schema_metadata(metadata), file, store_schema=True)
    edited = codeclab.import_codes(file, tmp_path / "edited")
    assert plain(edited) == plain(held)[::-1]
    with pytest.raises(CodeclabError, match="not known"):
        edited.audio(0, audio_root=tmp_path)


@pytest.fixture
def clips_folder(tmp_path):
    return Clips(tmp_path / "in", 12)


def test_other_codes_are_other_data(tmp_path):
    def digest(name, cells, texts):
        source = write(tmp_path / f"{name}.parquet", cells, text=texts)
        return codeclab.import_codes(source, tmp_path / name, codec()).digest

    first, changed = clips([5, 6]), clips([5, 6])
    changed[1][5, 3] ^= 1
    assert digest("a", first, ["a", "b"]) == digest("b", first, ["a", "b"])
    others = digest("c", changed, ["a", "b"]), digest("d", first, ["a", "c"])
    assert len({digest("e", first, ["a", "b"]), *others}) == 3


def test_to_and_from_a_store(tmp_path):
    source, out = f"memory://{tmp_path.name}/in", f"memory://{tmp_path.name}/out"
    for name, cells in (("a", clips([9] * 300)), ("b", [np.full((9, 4), 99)])):
        (Location.of(source) / f"{name}.parquet").write(write(tmp_path / "x", cells).read_bytes())
    with pytest.raises(CodeclabError, match=r"b.parquet, row 1: has the code 99"):
        codeclab.import_codes(source, out, codec())
    assert len(codeclab.import_codes(f"{source}/a.parquet", out, codec())) == 300


@pytest.mark.slow
def test_memory_does_not_grow_with_the_source(tmp_path):
    def peak(count):
        [clip], out = clips([1000]), tmp_path / str(count)
        tracemalloc.start()
        codeclab.import_codes(({"codes": clip} for _ in range(count)), out, codec())
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # The larger source has 260 MB of codes more.
    assert peak(10_000) - peak(2_000) < 80e6


@pytest.mark.parametrize("wrap", [list, pa.Table.from_pylist])
def test_a_records_codebooks_go_by_their_numbers(tmp_path, wrap):
    expected, tok = clips(codebooks=12), codec(12)
    records = [{f"cb{k}": clip[:, k].tolist() for k in range(12)} for clip in expected]
    rows = [{"codes": dict(sorted(r.items(), reverse=bool(i)))} for i, r in enumerate(records)]
    assert_holds(codeclab.import_codes(wrap(rows), tmp_path / "a", tok), expected)

    unnumbered = [{"codes": {"acoustic": r["cb1"], "semantic": r["cb0"]}} for r in records]
    with pytest.raises(CodeclabError, match="which codebook comes first"):
        codeclab.import_codes(wrap(unnumbered), tmp_path / "b", tok)
    with pytest.raises(CodeclabError, match="a column twice"):
        codeclab.import_codes(wrap(records), tmp_path / "b", tok, codes_column=["cb0", "cb0"])


@pytest.mark.parametrize(("name", "fill"), [("num_frames", 0), ("codes_len", -1), ("length", 50)])
def test_padding_is_cut_where_a_column_says_that_it_starts(tmp_path, name, fill):
    expected = clips()
    padded = [np.pad(c, [(0, 9 - len(c)), (0, 0)], constant_values=fill).T for c in expected]
    source = write(tmp_path / "a.parquet", padded, **{name: list(map(len, expected))})
    assert_holds(codeclab.import_codes(source, tmp_path / "a", codec()), expected)
    of_the_text = write(tmp_path / "b.parquet", expected, **{name: [1, None, 2, 7]})
    assert_holds(codeclab.import_codes(of_the_text, tmp_path / "b", codec()), expected)

    steady = [np.ones((9, 4), int)]
    corpus = codeclab.import_codes(steady, tmp_path / "c", codec()).map(lambda row: {"length": 2})
    export = codeclab.export(corpus, tmp_path / "hub")
    assert_holds(codeclab.import_codes(export, tmp_path / "d"), steady)


def test_levels_that_could_pass_for_codebooks_are_refused(tmp_path, snac):
    expected = clips((3, 9, 5), 7)
    levels = [snac.model.cfg.to_levels(clip) for clip in expected]
    repeated = [np.stack([a.repeat(4), b.repeat(2), c]) for a, b, c in levels]
    for source in (repeated, [clip.T for clip in repeated]):
        with pytest.raises(CodeclabError, match="may be the model's levels"):
            codeclab.import_codes(source, tmp_path / "a", snac)
    flat = {"codes_per_frame": 7, "layout": "codebooks_first"}
    with pytest.raises(CodeclabError, match="one level after another"):
        codeclab.import_codes(map(np.concatenate, levels), tmp_path / "a", snac, **flat)

    coarse = [clip[:, [0, 1, 4]] for clip in expected]
    corpus = codeclab.import_codes(coarse, tmp_path / "a", snac, codes_per_frame=3)
    assert_holds(corpus, coarse)
    [file] = codeclab.export(corpus, tmp_path / "hub").rglob("*.parquet")
    assert_holds(codeclab.import_codes(pq.read_table(file), tmp_path / "b", snac), coarse)


@pytest.mark.parametrize("suffix", ["npz", "pt"])
def test_what_a_file_holds_beside_its_codes_is_kept(tmp_path, suffix):
    torch = pytest.importorskip("torch") if suffix == "pt" else None

    def save(path, clip):
        arrays, scalars = {"codes": clip, "voice": np.ones((1, 2))}, {"text": "Hé.", "codec": "x"}
        if torch:
            torch.save({n: torch.tensor(a) for n, a in arrays.items()} | scalars, f"{path}.pt")
        else:
            np.savez(path, **arrays, **scalars)

    corpus = codeclab.import_codes(
        as_files(tmp_path / "in", clips(), save), tmp_path / "a", codec()
    )
    assert_holds(corpus, clips())
    assert corpus.column("text") == ["Hé."] * 4
    assert corpus.column("voice") == [[[1.0, 1.0]]] * 4
