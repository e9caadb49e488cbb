"""The names within a corpus's folder, which a source that holds a corpus must pass over."""

PLAN = "corpus.json"
MANIFEST = "manifest.json"
DATASETS_CONFIG = ".huggingface.yaml"
FILES = (PLAN, MANIFEST, DATASETS_CONFIG)

DATA, FAILURES, LATENTS = "data", "failures", "latents"
UNFINISHED, INDEX, STAMPS, UPDATES = "_unfinished", "_index", "_stamps", "_update"
FOLDERS = (DATA, FAILURES, LATENTS, UNFINISHED, INDEX, STAMPS, UPDATES)
