"""Live streams in PyTorch, as peers for live.py. It runs in the peers' own environment."""

import argparse
import contextlib
import os
from pathlib import Path

import numpy as np
import torch

import torch_peer
from worker import serve, step_times


class Peer:
    """Each step takes a frame from every caller, from the host's memory and back to it."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.frames = torch.zeros(0, 0, 0)

    def start(self, inputs: str) -> None:
        """The file has samples [steps, callers, hop] to encode, or codes [steps, callers, K]."""
        self.frames = torch.from_numpy(np.load(inputs))

    def step(self, index: int) -> torch.Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def turn(self, steps: int) -> list[float]:
        return step_times(lambda index: self.step(index).cpu(), steps)


class Moshi(Peer):
    """All callers in one batch. Its weights are fresh ones, which take as long as trained ones."""

    def __init__(self, folder: Path, device: str) -> None:
        if device == "cpu":
            os.environ["NO_TORCH_COMPILE"] = "1"
        from moshi.models.loaders import get_mimi

        super().__init__(device)
        self.mimi = get_mimi(None, device=device, num_codebooks=8)
        self.streaming = contextlib.ExitStack()

    def start(self, inputs: str) -> None:
        super().start(inputs)
        self.streaming.close()
        self.streaming.enter_context(self.mimi.streaming(self.frames.shape[1]))

    def step(self, index: int) -> torch.Tensor:
        frame = self.frames[index].to(self.device)
        if frame.is_floating_point():
            return self.mimi.encode(frame[:, None])
        return self.mimi.decode(frame[:, :, None])


class OrpheusWindow(Peer):
    """For each new frame, Orpheus decodes the last four and keeps the audio of the second."""

    def __init__(self, folder: Path, device: str) -> None:
        super().__init__(device)
        self.snac = torch_peer.Snac(folder, device, "float32")

    @torch.inference_mode()
    def step(self, index: int) -> torch.Tensor:
        window = self.frames[torch.arange(index - 3, index + 1)].swapaxes(0, 1).to(self.device)
        levels = [window[..., columns].flatten(1) for columns in ([0], [1, 4], [2, 3, 5, 6])]
        return self.snac.audio_of(levels).chunk(4, dim=-1)[1]


if __name__ == "__main__":
    kinds = {"mimi": Moshi, "snac": OrpheusWindow}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--kind", choices=kinds, required=True)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    serve(lambda: kinds[args.kind](args.model, args.device))
