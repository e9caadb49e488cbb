import importlib
import pydoc

import pytest

from tests import api_index
from tests.compatibility.surface import MODULES, RETURNED


def test_the_index_of_public_names_is_up_to_date():
    stored = api_index.PAGE.read_text("utf-8")
    assert stored == api_index.page(), "run python -m tests.api_index"


@pytest.mark.parametrize("name", [*MODULES, *RETURNED])
def test_help_does_not_spell_out_array_like(name):
    module = importlib.import_module(name)
    values = [getattr(module, public) for public in RETURNED.get(name) or module.__all__]
    documented = [value for value in values if api_index.is_ours(value) and callable(value)]
    assert [x.__name__ for x in documented if "_SupportsArray" in pydoc.render_doc(x)] == []
