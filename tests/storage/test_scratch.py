from hypothesis import given
from hypothesis import strategies as st

from codeclab.storage.scratch import Scratch


@given(st.lists(st.binary(min_size=1, max_size=40), min_size=1, max_size=20))
def test_bytes_come_back_as_put_or_not_at_all(items):
    scratch = Scratch(100)
    tickets = [scratch.put(item) for item in items]
    found = [scratch.get(ticket) for ticket in tickets]
    assert all(data in (item, None) for data, item in zip(found, items, strict=True))
    assert found[-2:] == items[-2:]
    assert sum(map(len, filter(None, found))) <= 100
    assert Scratch(100).get(tickets[-1]) is None
    assert scratch.get(tickets[-1], 1, 3) == items[-1][1:3]
