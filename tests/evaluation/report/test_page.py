import base64
import dataclasses
import html.parser
import io
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from codeclab.display import pages
from codeclab.evaluation import Decoded, Metric, Report, evaluate
from codeclab.evaluation.records import Clip
from tests.evaluation.helpers import Digits, clips_in
from tests.support import AUDIO

MARKUP = "</blockquote><script>alert(1)</script><i onclick=\"x\">&amp; '语音'"
NAME = r'_a"><i>$\bad{$ 语音'


class Parsed(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)
        self.close()

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def embedded(self, kind):
        links = (attrs.get("src", "").partition(";base64,") for _, attrs in self.tags)
        return [base64.b64decode(data) for head, _, data in links if head == f"data:{kind}"]


@pytest.fixture(scope="module")
def report():
    found = evaluate(AUDIO / "clean.wav", {NAME: Digits()}, codebooks=[2, 5], metrics="si_sdr")
    clips = [Clip(MARKUP + "name", MARKUP, 9)]
    return dataclasses.replace(found, source=MARKUP, clips=clips, failures=[MARKUP + "\udcff"])


@pytest.fixture(scope="module")
def parsed(report, tmp_path_factory):
    report.save(path := tmp_path_factory.mktemp("page") / "r.html")
    return Parsed(path.read_text(encoding="utf-8"))


def test_markup_stays_text(parsed):
    assert not {"script", "i"} & {tag for tag, _ in parsed.tags}
    for text in (MARKUP, MARKUP + "name", MARKUP + r"\udcff", NAME):
        assert text in parsed.texts
    charts = parsed.embedded("image/svg+xml")
    assert [NAME in ET.fromstring(chart).itertext() for chart in charts] == [True, True]


@given(st.text(st.sampled_from("<>&\"'/=!-;# ai"), min_size=1))
def test_any_text_comes_back_from_a_notebook_table(text):
    parsed = Parsed(pages.facts_html(text, {text: text, "share": 1 / 3}))
    assert [tag for tag, _ in parsed.tags] == ["table", "caption", *["tr", "th", "td"] * 2]
    assert [x for x in parsed.texts if x != "\n"] == [text, text, text, "share", "0.3333"]


def test_the_page_holds_all_that_it_shows(report, parsed):
    links = [attrs[key] for _, attrs in parsed.tags for key in ("src", "href") if key in attrs]
    assert [link[:5] for link in links] == ["data:"] * 8
    [example] = report.examples
    waves = [example.reference, *example.decoded]
    labels = [attrs["aria-label"] for tag, attrs in parsed.tags if tag == "audio"]
    assert labels == ["Original", f"{NAME}, 2 codebooks", f"{NAME}, 5 codebooks"]
    for content, wave in zip(parsed.embedded("audio/flac"), waves, strict=True):
        played, rate = soundfile.read(io.BytesIO(content))
        assert rate == report.sample_rate
        np.testing.assert_allclose(played, wave, rtol=0, atol=2**-15)
    brightness = [np.mean(Image.open(io.BytesIO(x))) for x in parsed.embedded("image/jpeg")]
    assert brightness[0] < brightness[2] < brightness[1]  # the noise that is added


def test_odd_text_survives_json_and_the_terminal(report, tmp_path):
    odd = dataclasses.replace(report, source="a\x1b[2J\udcff")
    odd.save(tmp_path / "r.json")
    assert Report.load(tmp_path / "r.json") == odd
    assert str(odd).startswith(r"a\x1b[2J\udcff: 1 clip")


@pytest.mark.parametrize("bitrate", [None, 6000])
def test_each_clip_has_its_players_and_the_charts_are_valid_xml(tmp_path, bitrate):
    clips_in(tmp_path / "in", ["a.wav", "b.wav"])
    clips_in(tmp_path / "out", ["a.wav"])
    odd = "a\ufffe\uffff\x00\x0b\udcff$\\bad{$"
    partial = Decoded(tmp_path / "out", bitrate, missing="skip")
    systems = {odd: partial, "b": Decoded(tmp_path / "in", 9000)}
    metric = Metric(odd, lambda wave, rate: wave.std(), needs_reference=False)
    evaluate(tmp_path / "in", systems, metrics=metric).save(tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text(encoding="utf-8")
    [chart] = Parsed(text).embedded("image/svg+xml")
    assert r"a\ufffe\uffff\x00\x0b\udcff$\bad{$" in ET.fromstring(chart).itertext()
    clips = text.split("<section>")[1:]
    players = [["<audio" in player for player in clip.split("<figure>")[1:]] for clip in clips]
    assert players == [[True, True, True], [True, False, True]]


@pytest.mark.slow
def test_a_page_with_no_score_has_no_plot_of_scores(tmp_path):
    clips_in(tmp_path / "in", ["a.wav"])
    metrics = [
        Metric("audio", lambda *_: np.nan),
        Metric("codes", lambda _: np.nan, needs_codes=True),
    ]
    evaluate(tmp_path / "in", Digits(), codebooks=[1, 2], metrics=metrics, output=tmp_path)
    tags = Parsed((tmp_path / "report.html").read_text(encoding="utf-8")).tags
    charts = [
        attrs["alt"] for _, attrs in tags if attrs.get("src", "").startswith("data:image/svg")
    ]
    assert charts == ["Use and perplexity of each codebook"]


def test_a_notebook_gets_the_scores_first_and_markup_as_text(report):
    shown = report._repr_html_()
    first = Parsed(shown[shown.index("<table") : shown.index("</table>")])
    cells = [text for text in first.texts if text.strip()]
    assert cells[:4] == ["model", "codebooks", "bit/s", "SI-SDR (dB)"]
    assert cells[5:9] == [NAME, "2", "64,000", f"{report.summary()[0]['si_sdr']:.2f}"]
    assert not {"script", "i"} & {tag for tag, _ in Parsed(shown).tags}
