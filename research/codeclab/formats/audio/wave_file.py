"""Writing audio piece by piece."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soundfile

from codeclab.formats.audio.views import Guarded
from codeclab.storage.files import atomic_write

SUFFIXES = (".wav", ".flac")
_MOST_WAV_SAMPLES = 2**31 - 2**10  # of 16 bits, in a file whose sizes have 32


def write_audio(path: Path, pieces: Iterable[np.ndarray], rate: int, samples: int) -> None:
    """Mono 16-bit PCM, atomically. `samples` need only be roughly right."""
    kind = "WAV" if samples < _MOST_WAV_SAMPLES else "RF64"
    kind = "FLAC" if path.suffix.lower() == ".flac" else kind
    with atomic_write(path) as file:
        # libsndfile reports no failure of the writes that it makes on closing, so we make them all.
        guard = Guarded(file)
        try:
            with soundfile.SoundFile(guard, "w", rate, 1, "PCM_16", format=kind) as sound:
                for piece in pieces:
                    sound.write(np.clip(np.rint(piece * 32768), -32768, 32767).astype(np.int16))
                    guard.check()
        except soundfile.LibsndfileError as error:
            guard.check()
            raise OSError(error.error_string) from None
        guard.check()
