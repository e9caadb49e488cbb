"""Small sources that tests change, and what to compare corpora by."""

import contextlib
import itertools
import json

import numpy as np
import pytest
import soundfile

from codeclab.storage.locations import Location
from tests import support

RATE = 24000
_SPEECH = support.speech()


def wave(seed):
    """Of one length whatever the seed, so that no size gives a change away."""
    return _SPEECH[20_000 + 5003 * seed :][:5000]


class Clips:
    """A folder of clips. `rows` is its manifest, which `save` writes."""

    def __init__(self, folder, count):
        folder.mkdir()
        self.folder = folder
        self.manifest = folder.with_name(f"{folder.name}.jsonl")
        self.rows = [self.add(seed) for seed in range(count)]
        self.save()

    def path(self, number):
        return self.folder / f"{number:02}.wav"

    def add(self, number, seed=None):
        """Write a clip, and give its row."""
        soundfile.write(self.path(number), wave(number if seed is None else seed), RATE)
        return {"audio": f"{self.folder.name}/{number:02}.wav", "text": f"clip {number}"}

    def save(self):
        self.manifest.write_text("".join(f"{json.dumps(row)}\n" for row in self.rows))
        return self.manifest


def contents(folder):
    """Every file under a folder, scraps included, but for the indexes that reading makes."""
    files = (p for p in folder.rglob("*") if p.is_file() and p.suffix != ".arrow")
    return {str(p.relative_to(folder)): p.read_bytes() for p in files}


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_at(step, error=Killed):
    """Stop before the n-th change to a file."""
    steps = itertools.count()

    def guarded(change):
        def call(*args):
            if next(steps) == step:
                raise error
            change(*args)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(error):
        for name in ("write", "move", "remove", "remove_folder"):
            patch.setattr(Location, name, guarded(getattr(Location, name)))
        yield


def plain(corpus, leaving_out=("latent_path",)):
    """The rows in a form that `==` compares."""
    return [
        {
            name: np.asarray(value).tolist() if name == "audio_codes" else value
            for name, value in row.items()
            if name not in leaving_out
        }
        for row in corpus
    ]
