import numpy as np
import pytest

from codeclab import CodeclabError, Codes
from codeclab.evaluation import (
    Metric,
    evaluate,
    plot_by_codebook,
    plot_clip,
    plot_codebook_use,
    plot_quality,
)
from codeclab.formats.provenance import Provenance
from tests.evaluation.helpers import Digits, clips_in, noisy
from tests.support import AUDIO

FACTS = Provenance("test", "digest", None, "float32", 24000, 1920, 8)
CODES = Codes([[0, 0], [1, 0], [2, 0], [3, 4]], FACTS)


@pytest.mark.parametrize("seconds", [2, 100])
def test_an_event_is_at_one_time_in_all_three_panels(seconds):
    time = np.arange(seconds * 16000) / 16000
    wave = np.sin(2 * np.pi * 3000 * time) * np.exp(-(((time - 1.24) / 0.05) ** 2))
    codes = np.zeros((int(seconds * 12.5), 3), int)
    codes[15, 2] = 7
    figure = plot_clip(wave, Codes(codes, FACTS), 16000, title=r"$\bad{$")
    waveform, spectrogram, grid = figure.axes[:3]

    def brightest(axes):
        [image] = axes.images
        left, right, bottom, top = image.get_extent()
        pixels = image.get_array()[:: 1 if image.origin == "lower" else -1]
        y, x = (np.array(np.unravel_index(pixels.argmax(), pixels.shape)) + 0.5) / pixels.shape
        return left + x * (right - left), bottom + y * (top - bottom)

    times, heights = waveform.lines[0].get_data()
    assert times[heights.argmax()] == pytest.approx(1.24, abs=0.01)
    assert brightest(spectrogram) == pytest.approx((1.24, 3), abs=0.025)
    assert brightest(grid) == pytest.approx((1.24, 2))
    assert {axes.get_xlim() for axes in figure.axes[:3]} == {(0, seconds)}
    assert seconds > 2 or figure._repr_png_().startswith(b"\x89PNG")


def test_a_file_is_drawn_at_its_own_rate():
    assert plot_clip(AUDIO / "rate-48k.wav").axes[1].get_ylim() == (0, 24)


@pytest.mark.parametrize("codes", [CODES, [CODES[:1], CODES[1:]], np.asarray(CODES)])
def test_codebook_use(codes):
    size = 8 if type(codes) is np.ndarray else None
    used, perplexity = plot_codebook_use(codes, codebook_size=size).axes
    assert list(used.lines[0].get_ydata()) == [50, 25]
    assert perplexity.lines[0].get_ydata() == pytest.approx([4, 4 / 3**0.75])


def test_quality_has_a_line_for_each_model():
    models = {"fine": Digits(), "narrow": Digits(8000, 3)}
    report = evaluate(AUDIO / "clean.wav", models, codebooks=[2, 4], metrics="si_sdr")
    figure = plot_quality(report)
    points = np.concatenate([line.get_xydata() for line in figure.axes[0].lines])
    assert points[:, 0].tolist() == [64, 128, 32, 48]
    assert points[:, 1].tolist() == [row["si_sdr"] for row in report.summary()]
    assert [label.get_text() for label in figure.legends[0].get_texts()] == list(models)


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda: plot_clip(np.zeros(99)), "sample_rate"),
        (lambda: plot_clip(AUDIO / "clean.wav", CODES), "codes of this clip"),
        (lambda: plot_clip(AUDIO / "clean.wav", CODES[:0]), "at least one frame"),
        (lambda: plot_codebook_use(np.asarray(CODES)), "give codebook_size"),
        (lambda: plot_codebook_use(CODES, codebook_size=4), "from 0 to 3"),
        (lambda: plot_codebook_use([CODES, CODES[:, :1]]), "equal numbers"),
        (lambda: plot_codebook_use("a.npz"), "Codes.load"),
    ],
)
def test_bad_input_is_refused(draw, words):
    with pytest.raises(CodeclabError, match=words):
        draw()


@pytest.mark.parametrize("system", [Digits(), noisy(0.01)])
def test_error_bars_are_the_intervals(tmp_path, system):
    clips_in(tmp_path, ["a.wav", "b.wav", "c.wav"])
    peak = Metric("peak", lambda wave, rate: wave.max(), needs_reference=False)
    report = evaluate(tmp_path, {"a": system}, metrics=["si_sdr", peak])
    original, result = report.results
    figure = plot_quality(report)
    for axes, score in zip(figure.axes, result.scores.values(), strict=True):
        [bar] = axes.collections[0].get_segments()
        assert bar[:, 1].tolist() == score.interval
    assert figure.axes[1].lines[1].get_xydata()[0, 1] == original.scores["peak"].mean
    assert [label.get_text() for label in figure.legends[0].get_texts()] == ["a", "original"]


def test_a_plot_leaves_out_what_has_no_score_or_is_the_same_for_every_system(tmp_path):
    clips_in(tmp_path, ["a.wav"])
    metrics = [Metric("none", lambda *_: np.nan), "si_sdr", Metric("same", lambda *_: 1)]
    report = evaluate(tmp_path, [Digits(), Digits(gain=0.5)], metrics=metrics)
    [axes] = plot_quality(report).axes
    assert axes.get_title().startswith("SI-SDR")
    # They have one bitrate and one number of codebooks, so neither is on the axis.
    assert [line.get_xdata().tolist() for line in axes.lines] == [[0], [1]]
    assert (axes.get_xlabel(), len(axes.get_xticks())) == ("", 0)
    with pytest.raises(CodeclabError, match="no score to plot"):
        plot_quality(evaluate(tmp_path, Digits(), metrics=metrics[0]))


@pytest.mark.slow
def test_the_plot_by_codebook_leaves_out_the_same(tmp_path):
    clips_in(tmp_path, ["a.wav"])
    scores = {"none": lambda _: np.nan, "same": lambda _: 1, "mean": lambda x: x.codes.mean()}
    metrics = [Metric(name, score, needs_codes=True) for name, score in scores.items()]
    for systems, titles in (([Digits()], "same mean"), ([Digits(), Digits(gain=0.5)], "mean")):
        figure = plot_by_codebook(evaluate(tmp_path, systems, metrics=metrics))
        assert [axes.get_title().split()[0] for axes in figure.axes] == titles.split()
