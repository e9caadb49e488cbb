import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from codeclab.corpus.format import columns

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


@given(json_rows)
def test_any_json_value_comes_back_from_its_column(rows):
    survey = columns.ColumnSurvey("rows", {})
    for row in rows:
        survey.add([row])
    for field in survey.fields():
        values = [row.get(field.name) for row in rows]
        assert columns.to_columns(columns.to_table(rows, pa.schema([field])))[field.name] == values
