"""A codec whose quality is known, since stand-in weights decode to noise."""

import numpy as np

from codeclab import Codes
from codeclab.formats.provenance import Provenance


class Digits:
    """Codebook k holds the k-th base-4 digit of each sample, so each one adds about 12 dB."""

    codebook_size = 4

    def __init__(self, sample_rate=16000, num_codebooks=5, gain=1.0):
        self.sample_rate, self.num_codebooks, self.gain = sample_rate, num_codebooks, gain
        self.provenance = Provenance("digits", f"gain {gain}", None, "float32", sample_rate, 1, 4)

    def encode(self, wave):
        place = np.clip((self.gain * np.float64(wave) + 1) / 2, 0, 1 - 1e-9)[:, None]
        digits = (place * 4 ** np.arange(1, self.num_codebooks + 1)).astype(int) % 4
        return Codes(digits, self.provenance, len(wave))

    def decode(self, codes):
        steps = 0.25 ** np.arange(1, codes.shape[1] + 1)
        return np.float32(2 * (np.asarray(codes) @ steps + steps[-1] / 2) - 1)

    def encode_batch(self, waves, sample_rate, *, num_codebooks, progress):
        assert sample_rate == self.sample_rate
        return [self.encode(wave)[:, :num_codebooks] for wave in waves]

    def decode_batch(self, codes, *, progress):
        return list(map(self.decode, codes))
