"""The official Qwen3-TTS tokenizer, as the peer in benchmarks and in the optional parity test.

It runs in an environment of its own (see docs/benchmarks.md) and imports nothing of codeclab.

    qwen_peer.py MODEL_FOLDER --out DIR AUDIO...    writes DIR/NAME.npy for each file
    qwen_peer.py MODEL_FOLDER                       serves a benchmark's requests
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from worker import serve

FEATURE_EXTRACTOR = {
    "feature_extractor_type": "EncodecFeatureExtractor",
    "feature_size": 1,
    "sampling_rate": 24000,
    "padding_side": "right",
    "padding_value": 0.0,
    "return_attention_mask": True,
}


def load(folder: Path, device: str) -> Any:
    import torch

    # Only the 25 Hz model uses these, and torchaudio must match torch's build to import at all.
    for name in ("sox", "torchaudio", "torchaudio.compliance", "torchaudio.compliance.kaldi"):
        sys.modules[name] = mock.MagicMock(__spec__=mock.MagicMock())
    from qwen_tts import Qwen3TTSTokenizer

    torch.backends.cudnn.allow_tf32 = False  # equal precision on a GPU
    with tempfile.TemporaryDirectory() as name:
        for file in folder.iterdir():
            Path(name, file.name).symlink_to(file.resolve())
        if not (extractor := Path(name, "preprocessor_config.json")).exists():  # stand-in weights
            extractor.write_text(json.dumps(FEATURE_EXTRACTOR))
        peer = Qwen3TTSTokenizer.from_pretrained(name)
    peer.model.to(device)
    peer.device = torch.device(device)
    return peer


class Peer:
    def __init__(self, folder: Path, device: str) -> None:
        self.tokenizer = load(folder, device)

    def encode(self, clips: str, batch: int, out: str | None = None) -> None:
        """The clips of an .npz, batched by length to spare the peer padding."""
        waves = sorted(np.load(clips).items(), key=lambda item: len(item[1]))
        found: dict[str, Any] = {}
        for at in range(0, len(waves), batch):
            names, group = zip(*waves[at : at + batch], strict=True)
            codes = self.tokenizer.encode(list(group), sr=24000).audio_codes
            found |= {name: c.cpu().numpy() for name, c in zip(names, codes, strict=True)}
        if out:
            np.savez(out, **found)

    def decode(self, codes: str, out: str) -> None:
        import torch

        found: dict[str, Any] = {}
        for name, clip in np.load(codes).items():
            [found[name]], _ = self.tokenizer.decode({"audio_codes": torch.from_numpy(clip).long()})
        np.savez(out, **found)

    def prepare(self, manifest: str, batch: int, out: str) -> None:
        """The official fine-tuning script's work: files in, in order; JSON Lines out."""
        rows = [json.loads(line) for line in Path(manifest).read_text().splitlines()]
        with open(out, "w") as file:
            for at in range(0, len(rows), batch):
                group = rows[at : at + batch]
                codes = self.tokenizer.encode([row["audio"] for row in group]).audio_codes
                for row, found in zip(group, codes, strict=True):
                    print(json.dumps(row | {"audio_codes": found.cpu().tolist()}), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("audio", nargs="*", type=Path)
    parser.add_argument("--out", type=Path, default=Path())
    parser.add_argument("--device", default="cpu")
    args = parser.parse_intermixed_args()
    if not args.audio:
        serve(lambda: Peer(args.model, args.device))
        return
    tokenizer = load(args.model, args.device)
    for path in args.audio:
        [codes] = tokenizer.encode(str(path)).audio_codes
        np.save(args.out / f"{path.name}.npy", codes.cpu().numpy())


if __name__ == "__main__":
    main()
