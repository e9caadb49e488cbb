"""An export of version 1, and a corpus imported from it that has a column of added codes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import codeclab
from tests.corpus.laws.world import revealed, revealing

SAMPLES = Path(__file__).with_name("export-v1")


@pytest.mark.parametrize("name", ["export", "imported"])
def test_it_opens_whole(tmp_path, name):
    folder = shutil.copytree(SAMPLES, tmp_path / "copy")
    if name == "export":
        corpus = codeclab.import_codes(folder / name, tmp_path / "out")
    else:
        corpus = codeclab.open_corpus(folder / name)
    assert corpus.is_imported
    assert corpus.provenance == revealing(4000).provenance
    assert corpus.column("text") == ["One.", "Two."]
    for number, row in enumerate(corpus):
        assert row["more"].provenance == revealing(6000).provenance
        assert (row["num_samples"], row["more"].num_samples) == (200, 300)
        np.testing.assert_array_equal(corpus.audio(number, audio_root=folder), revealed(row))
