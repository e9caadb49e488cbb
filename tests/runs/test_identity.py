"""Other data is another run, and the same data is the same run."""

import dataclasses
import decimal
import enum
import functools
import json
import math
import threading
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import soundfile

import codeclab
from codeclab import training
from codeclab.runs import configs
from tests import support

ECHO = """
import dataclasses, typing

def double(x): return 2 * x
def triple(x): return 3 * x

@dataclasses.dataclass(frozen=True)
class Config:
    data: str = ""
    extra: typing.Any = None
    usual: typing.Any = lambda x: x

def sweep():
    return {"extra": [double, triple]}

def run(config, run):
    rows = config.data if hasattr(config.data, "column") else []
    product = config.extra(2) if callable(config.extra) else None
    return {"texts": [row["text"] for row in rows], "product": product}
"""


@pytest.fixture
def echo(file):
    file.write_text(ECHO)
    return file


def wav(path, level):
    Path(path).parent.mkdir(exist_ok=True)
    soundfile.write(path, np.full(480, level), 16000)
    return str(path)


def tokenize(texts, **options):
    def encode(wave):
        return np.zeros((math.ceil(len(wave) / 160), 1), int)

    sizes = {"sample_rate": 16000, "hop": 160, "num_codebooks": 1, "codebook_size": 4}
    free = codeclab.Tokenizer.from_functions(encode, name="free", **sizes)
    rows = [{"audio": wav(f"s/{i}.wav", (i + 1) / 8), "text": text} for i, text in enumerate(texts)]
    return codeclab.tokenize(rows, "corpus", free, progress=False, **options)


def test_each_view_is_a_run_of_its_own_and_reaches_the_experiment(echo):
    corpus = tokenize("abcd")
    views = [corpus.select(rows) for rows in ([0, 1], [2, 3], [1, 0])]
    views.append(views[0].map(lambda row: {"text": row["text"].upper()}))
    runs = [training.run(echo, {"data": view}) for view in views]
    assert ["".join(run.result["texts"]) for run in runs] == ["ab", "cd", "ba", "AB"]
    again = codeclab.open_corpus("corpus").select([2, 3])
    assert training.run(echo, {"data": again}).folder == runs[1].folder
    with pytest.raises(codeclab.CodeclabError, match="holds another run"):
        training.run(echo, {"data": again}, out=runs[0].folder)


def test_rows_are_known_by_their_fields_and_their_files_content(echo):
    def folder(rows):
        return training.run(echo, {"data": rows}).folder

    clean, noisy, copy = wav("clean/1.wav", 0.1), wav("noisy/1.wav", 0.2), wav("copy/1.wav", 0.1)
    first = folder([{"audio": clean, "text": "a"}])
    assert folder([{"audio": noisy, "text": "a"}]) != first
    assert folder([{"audio": clean, "text": "b"}]) != first
    assert folder([{"audio": copy, "text": "a"}]) == first
    assert folder(pd.DataFrame({"audio": [clean], "text": ["a"]})) == first


@dataclasses.dataclass(frozen=True)
class Holder:
    extra: Any = None


class Plain:
    def __init__(self, value):
        self.value = value


@dataclasses.dataclass
class Hidden:
    value: int = dataclasses.field(repr=False)


def long_array(value):
    array = np.zeros(5000)
    array[2500] = value  # where NumPy prints dots
    return array


def stored(value):
    return configs.flatten(Holder(value))["extra"]


@pytest.mark.parametrize(
    "make",
    [
        long_array,
        lambda n: np.array([1 + n * 1e-12]),
        lambda n: np.zeros(4).reshape(n, -1),
        lambda n: np.ma.masked_array([1, 2, 3], [0, n == 1, 0]),
        lambda n: jax.numpy.asarray(long_array(n)),
        lambda n: pd.DataFrame({"x": long_array(n)}),
        lambda n: pd.Series([1], index=[n]),
        lambda n: [{"rows": long_array(n)}],
        lambda n: {f"word {i}" for i in range(10 + n)},
        lambda n: (Hidden(n),),
        lambda n: Plain({(1, 2): Plain(n)}),
        lambda n: functools.partial(math.pow, n),
        optax.adam,
        lambda n: getattr(jax.nn, ("relu", "silu")[n - 1]),
        np.random.default_rng,
    ],
)
def test_a_value_is_stored_by_its_content(make):
    first, second = make(1), make(1)  # both alive, so at different addresses
    assert stored(first) == stored(second) != stored(make(2))
    assert len(json.dumps(stored(first))) < 80


def test_a_digest_is_the_same_in_another_process():
    value = "[set('abcdefgh'), types.SimpleNamespace(x=np.eye(2)), math.sin]"
    imports = "import math, types, numpy as np; from codeclab.runs.stored_values import stored"
    program = f"{imports}; print(stored({value}))"
    assert support.python("-c", program).out == support.python("-c", program).out != ""


def test_values_that_their_text_describes_are_stored_as_before():
    colour = enum.Enum("Colour", "red")
    values = [Path("a"), colour.red, range(3), decimal.Decimal("1.5"), np.float32, np.int64(3)]
    assert stored(values) == [str(value) for value in values]


class Acts:
    def __call__(self, x):
        return x


@pytest.mark.parametrize(
    "value", [lambda x: x, stored, Acts(), iter(Path().glob("*")), threading.Lock()]
)
def test_a_value_that_cannot_be_known_again_is_refused(echo, value):
    with pytest.raises(codeclab.CodeclabError, match=r"^extra: holds .* a plain value"):
        training.run(echo, {"extra": value})
    assert not Path("runs").exists()


def test_the_experiments_own_functions_are_known_by_name(echo):
    first = training.sweep(echo)
    assert sorted(first["product"]) == [4, 6]
    echo.write_text(f"# A comment.\n{ECHO}")
    assert list(training.sweep(echo)["folder"]) == list(first["folder"])


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("corpus", lambda: tokenize("abX", update=True)),
        ("s", lambda: wav("s/new.wav", 0.5)),
        ("s", lambda: Path("s/list.csv").write_text("0.wav,b")),
        ("s/list.csv", lambda: Path("s/list.csv").write_text("0.wav,b")),
    ],
)
def test_a_finished_run_is_not_given_for_files_that_have_changed(cli, echo, path, change):
    tokenize("abc")
    Path("s/list.csv").write_text("0.wav,a")
    words = "run", echo, "--data", path
    assert cli(*words).status == 0
    assert "finished already" in cli(*words).err
    change()
    cli(*words).assert_refused(f"{path} has changed", "--allow-data-change")
    assert "finished already" in cli(*words, "--allow-data-change").err


def test_files_that_runs_write_are_not_their_data(file):
    Path("calls").touch()
    for _ in range(2):
        training.sweep(file, grid={"note": ["calls", ".", "runs"]})
    assert len(Path("calls").read_text().split()) == 3
