"""`codeclab.tokenize`, and sources in memory."""

import datetime
import io

import numpy as np
import pandas
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError, CodeclabWarning
from tests import support
from tests.corpus.making import RATE, contents, plain, wave


def test_the_function_and_the_command_agree(tokenize, tiny_folder, clips, tmp_path):
    clips.rows = [{"wave": row["audio"], "said": row["text"]} for row in clips.rows]
    flags = "--audio-column", "wave", "--text-column", "said", "--codebooks", 2, "--latents"
    tokenize(clips.save(), tmp_path / "command", *flags, "--shard-rows", 5, "--part", "1/2")
    options = {"audio_column": "wave", "text_column": "said", "num_codebooks": 2, "latents": True}
    corpus = codeclab.tokenize(
        clips.manifest, tmp_path / "call", tiny_folder, mesh=1, shard_rows=5, part=(1, 2), **options
    )
    assert contents(tmp_path / "call") == contents(tmp_path / "command")
    assert (corpus.shards, corpus.summary.missing) == ((1, 3), 2)
    with pytest.raises(CodeclabError, match="unfinished"):
        corpus[0]
    assert codeclab.open_corpus(tmp_path / "call", unfinished=True)[0]["text"] == "clip 5"


def test_a_dry_run_gives_an_estimate(tiny, clips, tmp_path):
    clips.path(3).unlink()
    found = codeclab.tokenize(clips.manifest, tmp_path / "out", tiny, dry_run=True)
    assert (found.rows, [failure["line"] for failure in found.failures]) == (12, [4])
    assert found.hours == pytest.approx(11 * 5000 / RATE / 3600)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": 250}, "a Tokenizer has its own"),
        ({"latents": "yes"}, "give 'quantized' or 'continuous'"),
        ({"part": (2, 2)}, "give I/N"),
        ({"part": 1}, "give I/N"),
        ({"shard_rows": 0}, "shard_rows is 0"),
        ({"num_codebooks": 7}, "from 1 to 6"),
        ({"txt_column": "a"}, "txt_column: is not an argument"),
    ],
)
def test_wrong_arguments(tiny, clips, tmp_path, options, cause):
    with pytest.raises(CodeclabError, match=cause):
        codeclab.tokenize(clips.manifest, tmp_path / "out", tiny, **options)
    assert not (tmp_path / "out").exists()


def test_every_form_of_audio_gives_the_same_codes(tiny, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", wave(0), RATE, "FLOAT")
    forms = [
        path,
        str(path),
        "a.wav",
        path.read_bytes(),
        {"path": str(path), "bytes": None},
        {"path": "gone.wav", "bytes": path.read_bytes()},
        {"array": wave(0), "sampling_rate": np.int64(RATE)},
        {"array": wave(0).tolist(), "sampling_rate": RATE, "path": None},
        {"array": np.stack([wave(0), wave(0)]), "sampling_rate": RATE},
    ]
    rows = [{"audio": audio, "sentence": "Hi"} for audio in forms]
    rows.append({"audio": wave(0), "sampling_rate": RATE, "sentence": "Hi"})
    corpus = codeclab.tokenize(rows, tmp_path / "out", tiny, audio_root=tmp_path)
    assert corpus.column("audio") == [
        *(str(path), str(path), "a.wav", None, str(path), "gone.wav"),
        *4 * [None],
    ]
    for row in corpus:
        assert (row["text"], row["num_samples"]) == ("Hi", 5000)
        support.assert_same_as_alone(tiny, row["audio_codes"], wave(0))


def test_arrays_are_resampled_and_paths_are_cut(tiny, clips, tmp_path):
    rows = [
        {"audio": {"array": wave(1), "sampling_rate": 16000}},
        {"audio": clips.path(1), "offset": 0.1, "duration": 0.05},
    ]
    resampled, cut = codeclab.tokenize(rows, tmp_path / "out", tiny)
    support.assert_same_as_alone(tiny, resampled["audio_codes"], wave(1), 16000)
    support.assert_same_as_alone(tiny, cut["audio_codes"], wave(1)[2400:3600])


def test_one_changed_sample_is_noticed(tiny, tmp_path):
    rows = [{"audio": {"array": wave(0).copy(), "sampling_rate": RATE}}]
    codeclab.tokenize(rows, tmp_path, tiny)
    rows[0]["audio"]["array"][7] += 0.01
    with pytest.raises(CodeclabError, match="the source has changed"):
        codeclab.tokenize(rows, tmp_path, tiny)
    assert codeclab.tokenize(rows, tmp_path, tiny, update=True).summary.encoded == 1


def test_fields_of_python_and_numpy(tiny, clips, tmp_path):
    fields = {"n": np.int64(3), "xs": np.arange(2), "day": datetime.date(2020, 1, 2), "raw": b"\0"}
    corpus = codeclab.tokenize([{"audio": clips.path(0)} | fields], tmp_path / "out", tiny)
    assert {name: corpus[0][name] for name in fields} == fields | {"xs": [0, 1]}


def test_a_data_frame(tiny, clips, tmp_path):
    frame = pandas.DataFrame({"audio": [clips.path(0), clips.path(1)], "text": ["a", None]})
    assert codeclab.tokenize(frame, tmp_path / "out", tiny).column("text") == ["a", None]


def test_bad_rows_fail_alone(tiny, clips, tmp_path):
    causes = {
        "the audio is None": None,
        "the audio is 7": 7,
        "has no sampling_rate": {"array": wave(0)},
        "its array cannot be read": {"array": [[0.1], []], "sampling_rate": RATE},
        "its bytes are 'text'": {"bytes": "text"},
        "non-finite": {"array": np.full(9, np.nan), "sampling_rate": RATE},
        "does not exist": "absent.wav",
        "its audio: ": b"not audio",
    }
    rows = [{"audio": audio} for audio in (*causes.values(), clips.path(0))]
    with pytest.warns(CodeclabWarning, match="8 rows failed"):
        corpus = codeclab.tokenize(rows, tmp_path / "out", tiny)
    assert corpus.column("source_row") == [8]
    for number, (failure, cause) in enumerate(zip(corpus.failures, causes, strict=True)):
        assert f"row {number}: " in failure["cause"]
        assert cause in failure["cause"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ([], "is empty"),
        (iter([]), "has no rows"),
        ({"train": []}, "one split of a data set"),
        ([3], "row 0: is 3; give a dict"),
        ([{"text": "a"}], "has no audio field"),
        ([{"audio": "a.wav", "x": object()}], "its x cannot be stored"),
    ],
)
def test_sources_that_cannot_be_used(tiny, tmp_path, source, cause):
    with pytest.raises(CodeclabError, match=cause):
        codeclab.tokenize(source, tmp_path, tiny)


@pytest.mark.slow
def test_a_dataset_of_the_hub(tiny, tmp_path):
    datasets = pytest.importorskip("datasets")
    rows = []
    for seed in range(3):
        soundfile.write(file := io.BytesIO(), wave(seed), RATE, format="FLAC")
        rows.append({"audio": {"bytes": file.getvalue(), "path": f"{seed}.flac"}, "text": "a"})
    dataset = datasets.Dataset.from_list(rows).cast_column("audio", datasets.Audio())
    ours = codeclab.tokenize(dataset.select([2, 0]), tmp_path / "dataset", tiny)
    assert plain(ours) == plain(codeclab.tokenize([rows[2], rows[0]], tmp_path / "list", tiny))


@pytest.mark.slow
def test_tensors_that_numpy_cannot_read(tiny, tmp_path):
    torch = pytest.importorskip("torch")
    exact = torch.tensor(wave(0)).bfloat16()
    arrays = [exact.float().numpy(), exact, exact.float().requires_grad_()]
    rows = [{"audio": array, "sampling_rate": 24000} for array in arrays]
    for name, source in {"list": rows, "stream": iter(rows)}.items():
        first, *others = codeclab.tokenize(source, tmp_path / name, tiny).column("audio_codes")
        assert [codes.tolist() for codes in others] == [first.tolist()] * 2
