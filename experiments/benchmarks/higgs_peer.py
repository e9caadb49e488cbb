"""transformers' Higgs as a benchmark's peer. It runs in the peer's own environment."""

import argparse
from typing import Any

import numpy as np
import torch
from transformers import AutoFeatureExtractor, AutoModel

from worker import serve


class Peer:
    """Takes one clip at a time, since padding would change its codes."""

    def __init__(self, folder: str, device: str) -> None:
        self.device = device
        self.model: Any = AutoModel.from_pretrained(folder).to(device).eval()
        self.extractor: Any = AutoFeatureExtractor.from_pretrained(folder)
        for module in list(self.model.modules()):  # so that no call pays for the weight norm
            if torch.nn.utils.parametrize.is_parametrized(module):
                torch.nn.utils.parametrize.remove_parametrizations(module, "weight")
        self.waves: list[np.ndarray] = []
        self.codes: list[torch.Tensor] = []

    def read(self, clips: str) -> None:
        self.waves = list(np.load(clips).values())

    @torch.inference_mode()
    def encode(self) -> None:
        self.codes = []
        for wave in self.waves:
            padded = self.extractor(wave, sampling_rate=24000, return_tensors="pt")["input_values"]
            self.codes.append(self.model.encode(padded.to(self.device)).audio_codes.cpu())

    @torch.inference_mode()
    def decode(self) -> None:
        for codes in self.codes:
            self.model.decode(codes.to(self.device)).audio_values.cpu()

    def save_codes(self, out: str) -> None:
        """[frames of all clips, codebooks]."""
        np.save(out, torch.cat(self.codes, dim=2)[0].T.numpy())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    serve(lambda: Peer(args.model, args.device))
