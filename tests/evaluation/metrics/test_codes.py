"""Metrics of codes, on tokenizers whose answers are known."""

import json

import numpy as np
import pytest

from codeclab import CodeclabError, CodeclabWarning, Tokenizer
from codeclab.evaluation import Metric, Report, evaluate, plot_by_codebook
from codeclab.evaluation.metrics import abx, stability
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
    with pytest.warns(CodeclabWarning, match="no score"):
        found = evaluate(rows, by_frame(levels), metrics=metrics, labels=labels)
    assert {found.summary()[0][name] for name in found.metrics} == {None}
    assert "too few frames (under 10 for each code that occurs): entropy" in str(found)
    assert "too few ABX triples" in str(found)


@pytest.mark.parametrize(("speaker", "cause"), [(None, "no speaker column"), ("a", "one speaker")])
def test_abx_across_speakers_needs_two(tmp_path, speaker, cause):
    rows, labels = corpus(tmp_path, count=8)
    rows = [row | {"speaker": speaker} for row in rows]
    with pytest.warns(CodeclabWarning, match="abx_across: .* no score"):
        found = evaluate(rows, by_frame(levels), metrics="abx_across", labels=labels)
    assert cause in str(found)


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ("entropy_bitrate", "if frames uses more than 1 of a codebook's 16 entries"),
        ("stoi", "no clip has 0.4 s"),
        ("wer", "no clip has a transcript"),
    ],
)
def test_too_little_for_a_metric_is_said_before_any_scoring(metric, words):
    rows = [{"audio": {"array": speech()[8000:12800], "sampling_rate": 16000}}]
    systems = [by_frame(levels), lambda *_: pytest.fail("called")]
    others = ["gain_stability", "si_sdr"]
    options = {"asr": max} if metric == "wer" else {}
    with pytest.raises(CodeclabWarning, match=f"{metric}: will have no score.*{words}"):
        evaluate(rows, systems, metrics=[metric, *others], **options)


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
    with pytest.warns(CodeclabWarning, match="entropy_bitrate"):
        found = evaluate(tmp_path, by_frame(levels))
    assert found.metrics[-2:] == ["context_stability", "entropy_bitrate"]
