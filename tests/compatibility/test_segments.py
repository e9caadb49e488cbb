"""`segments-v1/` is an output of `codeclab segment` with one line edited and one deleted."""

import shutil
from pathlib import Path

from codeclab.segmenting import folder
from codeclab.storage.locations import Location
from tests.recognition import tones
from tests.segmenting.helpers import rows_of, segment, texts

SAMPLE = Path(__file__).with_name("segments-v1")
SAID = ["The river carries paper.", "Quiet yellow lamp.", "Stone under the bridge."]


def test_the_corrections_and_results_of_version_1_are_read(tmp_path):
    record = folder.load_record(Location.of(SAMPLE), "talk")
    assert [clip.text for clip in record.result.segmented.clips] == SAID
    tones.record(tmp_path / "in/talk.wav", SAID)
    summary = segment(tmp_path / "in", shutil.copytree(SAMPLE, tmp_path / "out"))
    assert (summary.corrected, summary.deleted, summary.failures) == (1, 1, [])
    assert texts(rows_of(summary)) == ["The river carries paper!", SAID[2]]
    assert {row["audio"] for row in rows_of(summary)} == {str(tmp_path / "in/talk.wav")}
