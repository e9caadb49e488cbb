import csv
import dataclasses
import shutil
import subprocess

import pytest

from codeclab import CodeclabError
from codeclab.evaluation import Metric, Report, evaluate
from tests.evaluation.helpers import clips_in, noisy

ODD = "[a]_b & 5% #1 $x^2$ {\\input{x}} ~ | *c* <i>--\n"
FORMULA = '=1+1,"é"'


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    clips_in(folder := tmp_path_factory.mktemp("clips"), ["a.wav", "b.wav", "c.wav"])
    hiss = Metric(
        "@hiss_", lambda x, rate: abs(x[1:] - x[:-1]).mean(), False, needs_reference=False
    )
    systems = {ODD: noisy(0.01), FORMULA: noisy(0.2)}
    return evaluate(folder, systems, metrics=["si_sdr", hiss])


def saved(report, path):
    report.save(path)
    return path.read_text(encoding="utf-8-sig")


def test_latex_has_the_best_system_in_bold_and_names_as_text(report, tmp_path):
    lines = saved(report, tmp_path / "t.tex").splitlines()
    head, original, good, bad = (line.split(" & ") for line in lines if line.endswith(r" \\"))
    assert head[3:5] == [r"SI-SDR (dB) $\uparrow$", r"@hiss\_ $\downarrow$"]
    assert [sum(r"\textbf" in x for x in row) for row in (original, good, bad)] == [0, 2, 0]
    score = report.results[2].scores["si_sdr"]
    margin = (score.interval[1] - score.interval[0]) / 2
    assert bad[3] == rf"$-${-score.mean:.2f} {{\scriptsize $\pm${margin:.2f}}}"
    assert good[0] == (
        r"{[}a{]}\_b \& 5\% \#1 \$x\textasciicircum{}2\$ \{\textbackslash{}input\{x\}\} "
        r"\textasciitilde{} \textbar{} {*}c{*} \textless{}i\textgreater{}-{}-\textbackslash{}n"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(report, tmp_path):
    dataclasses.replace(report, source="a\n\\stop").save(tmp_path / "t.tex")
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "paper.pdf").exists()


def test_markdown_has_the_best_in_bold_and_names_as_text(report, tmp_path):
    lines = saved(report, tmp_path / "t.MD").splitlines()
    good = next(line for line in lines if line.startswith(r"| \[a\]")).split(" | ")
    assert good[0] == r"| \[a\]\_b \& 5% \#1 \$x^2\$ {\\input{x}} \~ \| \*c\* \<i\>--\\n"
    assert good[3].startswith(f"**{report.results[1].scores['si_sdr'].mean:.2f}** \u00b1")
    assert "## Differences from the first system" in lines


def test_csv_has_unrounded_numbers_and_no_formulas(report, tmp_path):
    report.save(tmp_path / "t.csv")
    with open(tmp_path / "t.csv", encoding="utf-8-sig", newline="") as file:
        original, good, bad = csv.DictReader(file)
    assert [row["model"] for row in (original, good, bad)] == ["original", ODD, f"'{FORMULA}"]
    assert (original["si_sdr"], original["'@hiss__scored"]) == ("", "3")
    score = report.results[2].scores["si_sdr"]
    ends = ["", "_low", "_high", "_difference", "_difference_low", "_difference_high"]
    wanted = [score.mean, *score.interval, score.difference.mean, *score.difference.interval]
    assert [float(bad[f"si_sdr{end}"]) for end in ends] == wanted


def test_json_keeps_all_but_the_audio(report, tmp_path):
    report.save(tmp_path / "t.json")
    assert Report.load(tmp_path / "t.json") == report


def test_another_suffix_is_refused(report, tmp_path):
    with pytest.raises(CodeclabError, match=r"\.tex, \.md, \.csv"):
        report.save(tmp_path / "t.xlsx")
