"""Metrics of codes, on tokenizers whose answers are known."""

import json

import numpy as np
import pytest

from codeclab import CodeclabError, Tokenizer
from codeclab.evaluation import Metric, Recogniser, Report, evaluate, plot_by_codebook
from codeclab.evaluation.metrics import abx, stability
from tests import support
from tests.evaluation import codes_oracle as oracle
from tests.evaluation.helpers import Digits, clips_in, noisy, speech

EXPECTED = json.loads(oracle.EXPECTED.read_text())
RATE, HOP = 8000, 160


def by_frame(codes_of, num_codebooks=2, codebook_size=oracle.SIZE):
    """A tokenizer with no decoder. `codes_of` takes the frames [F, HOP] and gives codes [F, K]."""

    def encode(wave):
        frames = np.pad(wave, (0, -len(wave) % HOP)).reshape(-1, HOP)
        return np.int32(codes_of(frames))[:, :num_codebooks]

    sizes = {"num_codebooks": num_codebooks, "codebook_size": codebook_size}
    return Tokenizer.from_functions(encode, name="frames", sample_rate=RATE, hop=HOP, **sizes)


def as_audio(codes):
    """Each half of a frame has the level of one code."""
    return {"array": np.repeat(codes.ravel() / 32, HOP // 2), "sampling_rate": RATE}


def levels(frames):
    return np.clip(np.rint(frames[:, [HOP // 4, 3 * HOP // 4]] * 32), 0, oracle.SIZE - 1)


def corpus(folder, **options):
    """Rows in memory, and a CTM file of their phones."""
    rows, lines = [], []
    for index, (speaker, labels, codes) in enumerate(oracle.utterances(**options)):
        rows.append({"id": f"u{index}", "speaker": speaker, "audio": as_audio(codes)})
        lines += [f"u{index} 1 {a:.2f} {b - a:.2f} {phone}\n" for a, b, phone in labels]
    (folder / "phones.ctm").write_text("".join(lines))
    return rows, folder / "phones.ctm"


def means(report, metric):
    return [row[metric] for row in report.summary()]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    rows, labels = corpus(tmp_path_factory.mktemp("labels"))
    systems = {"good": by_frame(levels), "swapped": by_frame(lambda x: levels(x)[:, ::-1])}
    codebooks = {"good": [1, 2], "swapped": 1}
    metrics = ["entropy_bitrate", "pnmi", "abx"]
    return evaluate(rows, systems, codebooks=codebooks, metrics=metrics, labels=labels)


@pytest.mark.parametrize("metric", ["pnmi", "phone_purity", "cluster_purity"])
def test_pnmi_and_purity_are_scikit_learns(report, metric):
    first, second = (EXPECTED[f"{metric} {book}"] for book in range(2))
    assert first > second
    assert means(report, metric) == pytest.approx([first, first, second], abs=1e-12)
    assert report.results[1].scores[metric].by_codebook == pytest.approx([first, second])


def test_entropy_bitrate_is_the_sum_over_codebooks(report):
    first, second = (EXPECTED[f"entropy_bitrate {book}"] for book in range(2))
    assert means(report, "entropy_bitrate") == pytest.approx([first, first + second, second])


@pytest.mark.parametrize("metric", ["abx_within", "abx_across"])
def test_abx_is_that_of_fastabx_over_all_triples(report, metric):
    one, two, swapped = means(report, metric)
    sampling_error = 3 * np.sqrt(one * (1 - one) / abx.TRIPLES)
    wanted = [EXPECTED[f"{metric} {books}"] for books in (1, 2)]
    assert [one, two] == pytest.approx(wanted, abs=sampling_error)
    assert swapped > one + 0.05
    assert report.results[1].scores[metric].by_codebook == pytest.approx([one, swapped])
    assert report.definitions[metric].model.startswith("50,000 triples, labels of ")


def test_warping_is_that_of_torchdtw(monkeypatch):
    monkeypatch.setattr(abx, "_CELLS_AT_ONCE", 200)
    assert abx.warped_distances(*oracle.span_pairs()) == pytest.approx(EXPECTED["warped"])


@pytest.mark.slow
def test_an_interval_is_as_wide_as_the_spread_between_test_sets(tmp_path):
    metrics = ["entropy_bitrate", "pnmi", "abx"]
    rows = []
    for seed in range(25):
        source, labels = corpus(tmp_path, seed=seed, count=60)
        found = evaluate(source, by_frame(levels), codebooks=1, metrics=metrics, labels=labels)
        rows += found.summary()
    for name in found.metrics:
        stated = np.mean([row[f"{name}_high"] - row[f"{name}_low"] for row in rows]) / 2 / 1.96
        assert 0.7 < stated / np.std([row[name] for row in rows], ddof=1) < 1.8, name


def test_the_report_keeps_and_plots_each_codebook(report, tmp_path):
    for suffix in (".json", ".html", ".tex"):
        report.save(tmp_path / f"r{suffix}")
    assert Report.load(tmp_path / "r.json") == report
    assert "by codebook" in (tmp_path / "r.html").read_text(encoding="utf-8")
    panels = plot_by_codebook(report).axes
    assert len(panels) == len(report.metrics)
    drawn = [list(line.get_ydata()) for line in panels[1].lines]
    assert drawn == [result.scores["pnmi"].by_codebook for result in report.results[1:]]


def test_too_little_speech_gives_a_cause_and_no_number(tmp_path):
    rows, labels = corpus(tmp_path, count=2)
    metrics = ["entropy_bitrate", "pnmi", "abx"]
    found = evaluate(rows, by_frame(levels), metrics=metrics, labels=labels)
    assert {found.summary()[0][name] for name in found.metrics} == {None}
    assert "too few frames (under 10 for each code that occurs): entropy" in str(found)
    assert "too few ABX triples" in str(found)


@pytest.mark.parametrize(("speaker", "cause"), [(None, "no speaker column"), ("a", "one speaker")])
def test_abx_across_speakers_needs_two(tmp_path, speaker, cause):
    rows, labels = corpus(tmp_path, count=8)
    rows = [row | {"speaker": speaker} for row in rows]
    assert cause in str(evaluate(rows, by_frame(levels), metrics="abx_across", labels=labels))


def test_idempotence_is_the_share_of_codes_that_survive_a_second_pass():
    class Lossy(Digits):
        def to_wave(self, codes):
            """Every fourth frame gets another second digit."""
            codes = np.array(codes)
            codes[::4, 1:2] ^= 1
            return super().to_wave(codes)

    clip = [{"audio": {"array": speech()[:8000], "sampling_rate": 16000}}]
    systems = [Digits(num_codebooks=2), Lossy(num_codebooks=2)]
    found = evaluate(clip, systems, codebooks=[1, 2], metrics="idempotence")
    assert means(found, "idempotence") == [1, 1, 1, 1 - 1 / 8]
    assert found.results[-1].scores["idempotence"].by_codebook == [1, 0.75]


def loud(frames):
    return frames[:, :1] > 0.3


# A square wave of +-0.5 that turns every two frames, for 400 frames.
SQUARE = np.tile(np.repeat([0.5, -0.5], 2 * HOP), 100)


@pytest.mark.parametrize(
    ("kind", "steady", "fragile", "kept", "edits"),
    [
        # Noise of deviation 0.05 takes half of the high frames over 0.5.
        ("noise", loud, lambda x: x[:, :1] >= 0.5, pytest.approx(0.75, abs=0.05), None),
        # At half the level no frame is loud, so 200 units become 1.
        ("gain", lambda x: x[:, :1] > 0, loud, 0.5, 199 / 200),
        # The first sample of a frame now has the level of the frame before.
        ("shift", lambda x: x[:, 16:17] > 0, lambda x: x[:, 15:16] > 0, 0.5, 1 / 200),
        # The codes count frames from the start, and the other speech has an odd number.
        ("context", loud, lambda x: np.arange(len(x))[:, None] % 2, 0, 2 / 400),
    ],
)
def test_a_fragile_tokenizer_keeps_fewer_codes(kind, steady, fragile, kept, edits):
    clip = [{"audio": {"array": SQUARE, "sampling_rate": RATE}}]
    systems = [by_frame(codes_of, 1, 2) for codes_of in (steady, fragile)]
    found = evaluate(clip, systems, metrics=[f"{kind}_stability", f"{kind}_ued"])
    assert means(found, f"{kind}_stability") == [1, kept]
    of_steady, of_fragile = means(found, f"{kind}_ued")
    assert of_steady == 0 < of_fragile == (edits or of_fragile)


def test_the_noise_has_the_stated_ratio():
    def noise_level(frames):
        return 200 * np.std(frames, axis=1, keepdims=True)

    level = Metric(
        "level", lambda clip: clip.perturbed.mean(), needs_codes=True, perturb=stability.add_noise
    )
    clip = [{"audio": {"array": SQUARE, "sampling_rate": RATE}}]
    found = evaluate(clip, by_frame(noise_level, 1, 100), metrics=level)
    assert means(found, "level") == [pytest.approx(200 * 0.05 - 0.5, abs=0.15)]  # rounded down


def test_each_system_gets_the_columns_that_apply(tmp_path):
    clips_in(tmp_path / "in", ["a.wav", "b.wav"])
    alone = evaluate(tmp_path / "in", by_frame(levels), metrics=["stoi", "stability"])
    assert alone.metrics == [f"{kind}_stability" for kind in ("noise", "gain", "shift", "context")]
    systems = {"encoder": by_frame(levels), "function": noisy(0.01), "codec": Digits(RATE, 2)}
    options = {"output": tmp_path / "t.tex", "save_audio": tmp_path / "heard"}
    mixed = evaluate(tmp_path / "in", systems, metrics=["si_sdr", "gain_stability"], **options)
    assert [list(result.scores) for result in mixed.results] == [
        ["gain_stability"],
        ["si_sdr"],
        ["si_sdr", "gain_stability"],
    ]
    assert (tmp_path / "t.html").read_text(encoding="utf-8").count("<audio") == 2 * 3
    assert not list(tmp_path.glob("heard/encoder*"))
    for system, metric in ((systems["encoder"], "stoi"), (systems["function"], "idempotence")):
        with pytest.raises(CodeclabError, match="none of the metrics applies"):
            evaluate(tmp_path / "in", system, metrics=metric)


def test_a_model_with_no_decoder_gets_metrics_of_codes_by_default(tmp_path):
    clips_in(tmp_path, ["a.wav"])
    assert evaluate(tmp_path, by_frame(levels)).metrics[-2:] == [
        "context_stability",
        "entropy_bitrate",
    ]


def labels_seen(source, labels, **options):
    seen = []
    note = Metric("n", lambda c: seen.append(c.labels) or 0, needs_codes=True, needs_labels=True)
    found = evaluate(source, by_frame(levels, 1), metrics=note, labels=labels, **options)
    each_clip = seen[: len(seen) // 2]  # the others are for the plot by codebook
    return [[(round(a, 6), round(b, 6), p) for a, b, p in clip] for clip in each_clip], found


LONG = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = 1
tiers? <exists>
size = 3
item []:
    item [1]:
        class = "IntervalTier"
        name = "words"
        xmin = 0
        xmax = 1
        intervals: size = 1
        intervals [1]:
            xmin = 0
            xmax = 1
            text = "a ""2"" item [3]"
    item [2]:
        class = "TextTier"
        name = "tones"
        xmin = 0
        xmax = 1
        points: size = 1
        points [1]:
            number = 0.5
            mark = "H*"
    item [3]:
        class = "IntervalTier"
        name = "phones"
        xmin = 0
        xmax = 1
        intervals: size = 4
        intervals [1]:
            xmin = 0
            xmax = 1e-01
            text = ""
        intervals [2]:
            xmin = 1e-01
            xmax = 0.4
            text = "AH0"
        intervals [3]:
            xmin = 0.4
            xmax = 0.7
            text = "\u0283"
        intervals [4]:
            xmin = 0.7
            xmax = 1
            text = "sil"
"""
SHORT = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n1\n<exists>\n1\n"IntervalTier"\n'
    '"s1 - phones"\n0\n1\n2\n0.1\n0.4\n"AH1"\n0.4\n0.7\n"\u0283"\n'
)
CTM = ";; a comment\na 1 0.4 0.3 \u0283_E 0.9\n\na\t1\t0.1\t0.3\tAH2_B\na 1 0.7 0.3 SIL\n"
PHONES = [(0.1, 0.4, "AH"), (0.4, 0.7, "\u0283")]


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.TextGrid", LONG, "utf-8"),
        ("A.textgrid", LONG.replace("\n", "\r\n"), "utf-16"),
        ("sub/a.TextGrid", SHORT, "utf-8-sig"),
        ("all.ctm", CTM, "utf-8-sig"),
    ],
)
def test_every_kind_of_label_file_gives_the_same_phones(tmp_path, name, text, encoding):
    clips_in(tmp_path / "in", ["a.wav", "b.wav"])
    (path := tmp_path / "labels" / name).parent.mkdir(parents=True)
    path.write_bytes(text.encode(encoding))
    seen, found = labels_seen(tmp_path / "in", tmp_path / "labels")
    assert seen == [PHONES]
    assert found.results[0].scores["n"].unscored == {"the clip has no labels": 1}


def test_a_segment_gets_its_part_of_the_recordings_labels(tmp_path):
    clips_in(tmp_path, ["a.wav"])
    (tmp_path / "a.TextGrid").write_text(LONG, encoding="utf-8")
    rows = [{"id": "u", "audio": tmp_path / "a.wav", "offset": 0.3, "duration": 0.3}]
    assert labels_seen(rows, tmp_path)[0] == [[(0, 0.1, "AH"), (0.1, 0.3, "\u0283")]]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.TextGrid", LONG[:-60], "not a whole TextGrid"),
        ("a.TextGrid", LONG.replace('"phones"', '"segments"'), r"\['words', 'segments'\]"),
        ("a.ctm", "a 1 0,1 0,3 AH", "line 1: is not CTM"),
        ("a.ctm", "a A 0 0.5 AH\na B 0.2 0.5 EH", "overlap at 0.2 s"),
        ("a.ctm", "a 1 0 100 AH\na 1 100 300 EH", "its clip ends at 1 s"),
        ("a.ctm", "b 1 0 1 AH", "none of the clips"),
    ],
)
def test_labels_that_cannot_be_right_are_refused(tmp_path, name, text, words):
    clips_in(tmp_path / "in", ["a.wav"])
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(CodeclabError, match=words):
        labels_seen(tmp_path / "in", tmp_path / name)


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_with_no_labels_the_recognisers_letters_serve_and_are_called_so(tmp_path):
    clips_in(tmp_path, ["a.wav"])
    recogniser = Recogniser(support.ROOT / "tests/models/wav2vec2/reference/base", mesh=1)
    [letters], found = labels_seen(tmp_path, None, asr=recogniser, sample_rate=16000)
    [text] = recogniser.transcribe([tmp_path / "a.wav"])
    assert "".join(letter for *_, letter in letters) == text.replace(" ", "") != ""
    times = [time for start, end, _ in letters for time in (start, end)]
    assert times == sorted(times)
    assert 0.9 < times[-1] <= 1
    assert found.definitions["n"].title == "n (model-labelled)"
