import json

from tests import support
from tests.compatibility.surface import RECORD, missing, surface

# What has been removed since the record was made, and words of its upgrade step in the changelog.
REMOVED = {}


def test_every_released_name_is_still_there_unless_it_is_listed_as_removed():
    gone = missing(json.loads(RECORD.read_text()), surface())
    assert set(gone) <= REMOVED.keys()
    changelog = (support.ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert [step for step in REMOVED.values() if step not in changelog] == []


def test_the_check_knows_a_lost_name_and_a_lost_parameter():
    recorded = {"load": ["mesh", "model"], "save": []}
    assert missing(recorded, {"load": ["model", "seed", "mesh"], "save": [], "new": []}) == []
    assert missing(recorded, {"load": ["model"]}) == ["save", "load mesh"]
