"""Codes as language models and their trainers take them, and batches of speech and text on Grain.

Importing this starts no JAX back end.
"""

from codeclab.data.collate import collate_fn
from codeclab.data.cosyvoice import write_cosyvoice
from codeclab.data.csm import CsmCollator, csm_accept_codes
from codeclab.data.datasets import CodesDataset, TTSDataset
from codeclab.data.frames import Dropped, FrameReader, IdStream
from codeclab.data.packed import PackedLoader, packed_loader
from codeclab.data.padded import Loader, build_dataloader
from codeclab.data.patterns import delay, drop_repeats, flatten_codes, undelay, unflatten_codes
from codeclab.data.vocabulary import Vocabulary

__all__ = [
    "CodesDataset",
    "CsmCollator",
    "Dropped",
    "FrameReader",
    "IdStream",
    "Loader",
    "PackedLoader",
    "TTSDataset",
    "Vocabulary",
    "build_dataloader",
    "collate_fn",
    "csm_accept_codes",
    "delay",
    "drop_repeats",
    "flatten_codes",
    "packed_loader",
    "undelay",
    "unflatten_codes",
    "write_cosyvoice",
]
