"""Degraded speech, and the program that has other libraries score it.

Run this file where librosa, torch and torchmetrics are installed to write `expected.npz` again.
It was made with librosa 0.11.0, torch 2.13.0 and torchmetrics 1.9.0.
"""

from pathlib import Path

import numpy as np
import soundfile

EXPECTED = Path(__file__).with_name("expected.npz")
SCALES = [(32, 5), (64, 10), (128, 20), (256, 40), (512, 80), (1024, 160), (2048, 320)]
RATES = (16000, 24000, 44100)


def clean():
    """3 s at 16 kHz."""
    return soundfile.read(Path(__file__).parents[1] / "fixtures/speech/austen-2.wav")[0]


def degraded():
    wave = clean()
    hiss = np.random.RandomState(0).standard_normal(len(wave))
    return {
        "noisy": wave + 0.2 * wave.std() * hiss,
        "muffled": np.convolve(wave, np.ones(9) / 9, "same") + 0.01,
        "coarse": np.round(wave * 16) / 16,  # its pauses are digital silence
    }


def main():
    import librosa
    import torch
    from torchmetrics.functional.audio import scale_invariant_signal_distortion_ratio as si_sdr

    found = {}

    def log_mel(wave, rate, window, bands):
        filters = librosa.filters.mel(sr=rate, n_fft=window, n_mels=bands)
        found[f"filters {rate} {window}"] = filters
        taper = torch.hann_window(window, dtype=torch.float64)
        spectrum = torch.stft(wave, window, window // 4, window=taper, return_complex=True)
        return (torch.tensor(filters).double() @ spectrum.abs()).clamp(1e-5).log10()

    for name, wave in degraded().items():
        pair = torch.tensor(wave), torch.tensor(clean())
        found[f"si_sdr {name}"] = si_sdr(*pair, zero_mean=True).item()
        for rate in RATES:  # the same samples, taken to be at each rate
            found[f"mel {name} {rate}"] = sum(
                torch.nn.functional.l1_loss(*(log_mel(x, rate, *scale) for x in pair)).item()
                for scale in SCALES
            )
    np.savez_compressed(EXPECTED, **found)


if __name__ == "__main__":
    main()
