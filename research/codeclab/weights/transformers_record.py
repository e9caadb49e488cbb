"""How codes record a model of transformers: by all its tensors, and by its plain settings."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping

_UNRECORDED = re.compile(r"_|architectures|.*dtype|transformers_version")


def weights_digest(hashes: Iterable[bytes]) -> str:
    """Of each tensor's SHA-256. Their names and order are left out, since releases change those."""
    return hashlib.sha256(b"".join(sorted(hashes))).hexdigest()


def config(settings: Mapping[str, object]) -> str:
    """The settings of a model and its feature extractor, as `Provenance.config` holds them."""
    recorded = {
        key: value
        for key, value in settings.items()
        if not isinstance(value, dict) and not _UNRECORDED.match(key)
    }
    return json.dumps(recorded, sort_keys=True)
