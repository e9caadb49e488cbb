import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeclab.corpus.format import column_types, columns, shards

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters()),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)
json_rows = st.lists(st.dictionaries(st.sampled_from("abc"), json_values), min_size=1, max_size=6)


def without_nones(value):
    if isinstance(value, dict):
        return {key: without_nones(item) for key, item in value.items() if item is not None}
    return [without_nones(item) for item in value] if isinstance(value, list) else value


@given(json_rows)
def test_any_json_value_comes_back_from_its_column_however_the_rows_were_batched(rows):
    one_by_one, at_once = column_types.ColumnSurvey("rows"), column_types.ColumnSurvey("rows")
    for row in rows:
        one_by_one.add([row])
    at_once.add(rows)
    schema = pa.schema(at_once.fields())
    assert columns.described(pa.schema(one_by_one.fields())) == columns.described(schema)
    stored = pq.read_table(pa.BufferReader(shards.to_parquet(columns.to_table(rows, schema), {})))
    for name, values in columns.to_columns(stored).items():
        assert without_nones(values) == without_nones([row.get(name) for row in rows])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([[1, 2], [], None], "list<item: int64>"),
        ([[1], [0.5]], "list<item: double>"),
        (
            [[{"word": "a", "end": 1}], [{"word": "b"}]],
            "list<item: struct<word: string, end: int64>>",
        ),
        ([2**60, 1], "int64"),
        ([2**60, 0.5], "JSON"),
        ([["word", [0.1, 0.2]]], "JSON"),
        (["p225", 19], "JSON"),
        ([True, 1], "JSON"),
        ([{}], "JSON"),
    ],
)
def test_the_type_of_a_column(values, kind):
    field = column_types.finished(column_types.field_for("x", values), "rows")
    assert ("JSON" if column_types.holds_json(field) else str(field.type)) == kind
