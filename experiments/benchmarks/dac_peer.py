"""transformers' `DacModel` as a benchmark's peer. It runs in the peer's own environment."""

import argparse

import numpy as np

from worker import serve


class Peer:
    def __init__(self, folder: str, device: str) -> None:
        import torch
        from transformers import DacModel

        torch.backends.cudnn.allow_tf32 = False  # equal precision on a GPU
        self.model, self.device = DacModel.from_pretrained(folder).to(device).eval(), device

    def encode(self, clips: str, batch: int, out: str) -> None:
        """The clips must have one length, a whole number of frames."""
        import torch

        stored = np.load(clips)
        waves = torch.from_numpy(np.stack(list(stored.values())))[:, None].to(self.device)
        with torch.inference_mode():
            codes = torch.cat([self.model.encode(part).audio_codes for part in waves.split(batch)])
        np.savez(out, **dict(zip(stored, codes.mT.cpu().numpy(), strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    serve(lambda: Peer(args.model, args.device))
