import json

import pytest

from tests.compatibility.surface import RECORD, breaks, surface


def test_what_was_released_still_works_and_what_is_new_is_recorded():
    recorded, now = json.loads(RECORD.read_text()), surface()
    assert [name for name in recorded if name not in now or breaks(recorded[name], now[name])] == []
    assert now == recorded, "run python tests/compatibility/surface.py"


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (["a", "b=1", "d=0", "*e=0", "*c=2"], False),
        (["b=1", "a", "*c=2"], True),
        (["a", "b=5", "*c=2"], True),
        (["a", "b=1"], True),
        (["a", "b=1", "*c=2", "*d"], True),
    ],
)
def test_the_check_knows_a_break(new, broken):
    assert breaks(["a", "b=1", "*c=2"], new) == broken
