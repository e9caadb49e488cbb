"""The torch side of loader.py: the usual dataset and DataLoader for a manifest of latents.

Each line of input is a worker count, answered with the batches a second of one shuffled epoch,
or `digest`, answered with a hash of the unshuffled batches.
"""

import functools
import hashlib
import json
import sys
import time
import warnings
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

Item = tuple[torch.Tensor, torch.Tensor]


class Latents(Dataset):
    def __init__(self, manifest: str) -> None:
        self.entries = json.loads(Path(manifest).read_bytes())

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Item:
        entry = self.entries[index]
        latent = torch.load(entry["latent_path"], weights_only=True).float().T
        return latent, torch.tensor(list(entry["text"].encode()), dtype=torch.int64)


def collate(items: list[Item]) -> dict[str, torch.Tensor]:
    batch = {}
    for part, (key, mask) in enumerate([("latent", "latent_mask"), ("text_tokens", "text_mask")]):
        rows = [item[part] for item in items]
        lengths = torch.tensor([len(row) for row in rows])
        batch[key] = pad_sequence(rows, batch_first=True)
        batch[mask] = torch.arange(int(lengths.max())) >= lengths[:, None]
    return batch


@functools.cache
def loader(workers: int, shuffle: bool) -> DataLoader:
    return DataLoader(
        Latents(sys.argv[1]),
        int(sys.argv[2]),
        shuffle,
        num_workers=workers,
        collate_fn=collate,
        drop_last=True,
        persistent_workers=workers > 0,  # spares torch the start of its workers at each epoch
    )


def answer(request: str) -> str | float:
    if request == "digest":
        total = hashlib.sha256()
        for batch in loader(0, False):
            for key in sorted(batch):
                total.update(batch[key].contiguous().numpy().data)
        return total.hexdigest()
    batches = loader(int(request), True)
    start = time.perf_counter()
    return sum(1 for _ in batches) / (time.perf_counter() - start)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    for line in sys.stdin:
        print(json.dumps(answer(line.strip())), flush=True)
