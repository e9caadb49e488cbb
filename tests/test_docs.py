"""The manual's commands and snippets run, page by page, and so do those of the last release.

A page runs in a folder with `speech/` (the bundled clips), `speech.flac`, `photo.jpg`, `photos/`,
`own_model.py` and `experiments/`. Hub models are replaced by tiny stand-ins. Of a shell block, the
lines that start with `codeclab` or `python FILE.py` run, and those that only make or show files. A
block may have marks after its language:

    no-test     It needs more than this folder, so its commands are only parsed.
    needs=A,B   It is skipped without those modules, except in CI.
    file=NAME   It is saved under that name.
    from=PATH   It is a part of that file of the repository.
    output      The block before it prints these lines, apart from numbers, spacing and `...`.

The pages of recipes run in `tests/recipes/`, which also checks what each recipe makes.
"""

import contextlib
import importlib.util
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import warnings
from pathlib import Path

import jax
import pytest
from PIL import Image

import codeclab
from codeclab.cli import build_parser, experiments
from codeclab.runs import configs
from codeclab.runs.experiment import Experiment
from codeclab.weights import checkpoint
from tests import support
from tests.evaluation.helpers import Digits

PAGES = [support.ROOT / name for name in ("README.md", "notebooks/README.md")]
PAGES += sorted(support.ROOT.glob("docs/**/*.md"))
RECIPE_PAGES = ("finetuning", "speaking-model")
LAST_MANUAL = support.FIXTURES / "last-manual"
BLOCK = re.compile(r"^```(\w+) ?(.*)\n((?s:.*?))^```", re.MULTILINE)
FILE_COMMANDS = ("cat", "cp", "echo", "head", "ls", "mkdir", "mv", "printf", "rm")

# What a program of the last release must change: words of its step in the changelog, the page, and
# the text before and after.
UPGRADES = []


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [part.strip().removeprefix("srun ") for line in lines for part in line.split("&&")]


def check_words(words):
    args, others = build_parser().parse_known_args(words)
    assert not others or "fields" in args, words
    if "fields" in args:
        configs.make(Experiment.load(args.file).config, experiments.parse_fields(others))


def run_shell(block, cli, parse_only):
    printed = ""
    for command in commands(block):
        program, *words = shlex.split(command, comments=True) or [""]
        if program == "codeclab" and parse_only:
            check_words(words)
        elif program == "codeclab":
            result = cli(*words)
            assert result.status == 0, (command, result.err)
            printed += result.err + result.out
        elif program == "python" and words[0].endswith(".py") and "/benchmarks/" not in command:
            result = support.Result(0, "", "") if parse_only else support.python(*words)
            assert result.status == 0, (command, result.err)
        elif program in FILE_COMMANDS and not parse_only:
            printed += subprocess.check_output(command, shell=True, text=True)
    return printed


def run_python(code, names):
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        warnings.catch_warnings(action="ignore", category=codeclab.CodeclabWarning),
    ):
        exec(code, names)
    return printed.getvalue()


def without_numbers(text):
    return re.sub(r"-?\b[\da-f]*\d[\da-f]*\b([.,]\d+)*(e-\d+)?|\s|-{2,}", "", text)


def check_output(shown, printed):
    for line in shown.replace("...", "\n").splitlines():
        assert without_numbers(line) in without_numbers(printed), f"{line}\nis not in\n{printed}"


def is_missing(modules):
    return not os.environ.get("CI") and not all(map(importlib.util.find_spec, modules))


def run_page(text, name, cli):
    """Returns the variables of its Python blocks."""
    names = {}
    printed = None  # by the last block, if that ran
    for language, words, block in BLOCK.findall(text):
        marks = dict(word.partition("=")[::2] for word in words.split())
        assert marks.keys() <= {"no-test", "needs", "file", "from", "output"}, words
        skipped = "no-test" in marks or is_missing(re.findall(r"\w+", marks.get("needs", "")))
        if "from" in marks:
            assert block in (support.ROOT / marks["from"]).read_text("utf-8")
        if "file" in marks:
            Path(marks["file"]).write_text(block, "utf-8")
        elif "output" in marks and printed is not None:
            check_output(block, printed)
        elif language == "python" and "from" not in marks:
            code = compile(block, name, "exec")
            printed = None if skipped else run_python(code, names)
        elif language == "sh":
            printed = run_shell(block, cli, parse_only=skipped)
            printed = None if skipped else printed
    return names


def skip_without_extras(page):
    modules = {"image-processor": ["mlx"], "evaluation": ["pesq"], "metrics": ["pesq"]}
    if is_missing(modules.get(page.stem, [])):
        pytest.skip("needs the dev extra")


@pytest.fixture
def desk(tmp_path, monkeypatch):
    def stand_in(name):
        name = name.lower().replace("chatterbox", "s3")
        model = next((model for model in support.MODELS if model in name), "qwen")
        return checkpoint.open_checkpoint(support.small_model(model))

    monkeypatch.setattr(checkpoint, "_from_hub", stand_in)
    s3 = checkpoint._HUB_ALIASES["s3"]
    monkeypatch.setitem(checkpoint._HUB_ALIASES, "s3", s3._replace(weights=None))
    monkeypatch.setattr("jax.local_devices", lambda **_: jax.devices()[:1])
    monkeypatch.chdir(tmp_path)
    for name in ("research", "experiments"):
        (tmp_path / name).symlink_to(support.ROOT / name)
    shutil.copy(codeclab.sample_speech() / "austen-2.flac", "speech.flac")
    shutil.copy("experiments/own_model.py", ".")
    os.mkdir("photos")
    for path in ("photo.jpg", "photos/a.jpg"):
        Image.effect_noise((120, 90), 40).save(path)


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.usefixtures("desk")
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if BLOCK.search(p.read_text("utf-8")) and p.stem not in RECIPE_PAGES],
    ids=lambda p: p.stem,
)
def test_a_page_runs(page, cli):
    skip_without_extras(page)
    shutil.copytree(codeclab.sample_speech(), "speech")
    run_page(page.read_text("utf-8"), page, cli)


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.usefixtures("desk")
@pytest.mark.parametrize("page", sorted(LAST_MANUAL.glob("*.md")), ids=lambda page: page.stem)
def test_a_page_of_the_last_release_runs(page, cli):
    skip_without_extras(page)
    text = page.read_text("utf-8")
    for step, name, before, after in UPGRADES:
        if name == page.stem:
            assert step in (support.ROOT / "CHANGELOG.md").read_text("utf-8")
            assert before in text
            text = text.replace(before, after)
    shutil.copytree(codeclab.sample_speech(), "speech")
    run_page(text, page, cli)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_recipes_for_other_layouts_give_the_right_rows(tmp_path):
    names = {}
    for language, _, block in BLOCK.findall((support.ROOT / "docs/sources.md").read_text("utf-8")):
        assert language == "python"
        exec(block, names)
    shutil.copy(support.AUDIO / "rate-16k.wav", tmp_path / "a.wav")
    spans = {"One.": (0.2, 0.5), "Two.": (0.6, 1.2)}
    segments = [{"begin_time": a, "end_time": b, "text_tn": text} for text, (a, b) in spans.items()]
    talks = {"audios": [{"path": "a.wav", "segments": segments}]}
    (tmp_path / "GigaSpeech.json").write_text(json.dumps(talks))
    (tmp_path / "meta.lst").write_text("x|Said.|a.wav|To say.\ny|Said.|a.wav|Also to say.\n")
    wanted = {"gigaspeech": [("One.", 4800), ("Two.", 9600)], "seed_tts": [("Said.", 19200)] * 2}
    for recipe, rows in wanted.items():
        corpus = codeclab.tokenize(names[recipe](tmp_path), tmp_path / recipe, Digits())
        assert [(row["text"], row["num_samples"]) for row in corpus] == rows
