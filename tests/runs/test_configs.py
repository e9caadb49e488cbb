"""Words and values become a typed config."""

import dataclasses
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import codeclab
from codeclab import training
from codeclab.runs import configs


@dataclasses.dataclass(frozen=True)
class Kinds:
    count: int = 1
    rate: float = 1.0
    flag: bool = False
    name: str = ""
    place: Path | None = Path("x")
    sizes: tuple[int, ...] = (1,)
    texts: tuple[str, ...] = ()
    mode: Literal["a", "b"] = "a"


@pytest.mark.parametrize(
    ("name", "words", "expected"),
    [
        ("count", ["1e4"], 10_000),
        ("rate", ["-1e-3"], -0.001),
        ("flag", [], True),
        ("flag", ["TRUE"], True),
        ("flag", ["false"], False),
        ("name", ["--007,none"], "--007,none"),
        ("place", ["None"], None),
        ("sizes", ["3", "4"], (3, 4)),
        ("sizes", ["3,4"], (3, 4)),
        ("sizes", [], ()),
        ("texts", ["a,b", "c d"], ("a,b", "c d")),
    ],
)
def test_words_become_the_fields_type(name, words, expected):
    assert getattr(configs.make(Kinds, {name: configs.Words(words)}), name) == expected


@pytest.mark.parametrize(
    "fields", [{"count": 1.5}, {"count": [1, 2]}, {"rate": "nan"}, {"flag": "maybe"}, {"mode": "c"}]
)
def test_a_value_of_another_type_is_refused(fields):
    with pytest.raises(codeclab.CodeclabError, match=f"^{next(iter(fields))}: is .* expected"):
        configs.make(Kinds, fields)


@settings(max_examples=25)
@given(
    st.integers(), st.floats(allow_nan=False), st.text(), st.lists(st.integers(0, 9), max_size=3)
)
def test_a_stored_config_gives_the_same_config(count, rate, name, sizes):
    config = Kinds(count, rate, name=name, sizes=tuple(sizes))
    assert configs.make(Kinds, configs.flatten(config)) == config


def test_speech_in_memory_is_recorded_by_what_it_holds(file):
    def rows(level):
        return [{"audio": {"array": np.full(900, level, "f4"), "sampling_rate": 16000}}]

    first = training.run(file, {"note": rows(0.25)})
    assert training.run(file, {"note": iter(rows(0.25))}).folder == first.folder
    with pytest.raises(codeclab.CodeclabError, match=r"note <rows \w+> there, <rows \w+> here"):
        training.run(file, {"note": rows(0.5)}, out=first.folder)
    table = training.sweep(file, {"note": iter(rows(0.5))}, grid={"size": [1, 2]})
    assert list(table["status"]) == ["finished"] * 2

    mixed = configs.make(Kinds, {"texts": [rows(0.25), Path("speech")]})
    assert configs.flatten(mixed)["texts"] == [first.config["note"], "speech"]
