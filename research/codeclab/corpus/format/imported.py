"""The mark on the provenance of codes that were imported, and not encoded here.

The mark is a field of the provenance's `config`. Those fields are compared only where both sides
have them, so imported codes still decode with their model, and join that model's other corpora.
"""

import dataclasses
import json

from codeclab.formats.provenance import Provenance

_MARK = "imported"


def marked(provenance: Provenance) -> Provenance:
    config = json.loads(provenance.config or "{}") | {_MARK: True}
    return dataclasses.replace(provenance, config=json.dumps(config, sort_keys=True))


def is_imported(provenance: Provenance) -> bool:
    return json.loads(provenance.config or "{}").get(_MARK) is True
