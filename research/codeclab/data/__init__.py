"""Batches of speech and text for training, on Grain. Importing this starts no JAX back end."""

from codeclab.data.collate import collate_fn
from codeclab.data.datasets import CodesDataset, TTSDataset
from codeclab.data.loader import Loader, build_dataloader

__all__ = ["CodesDataset", "Loader", "TTSDataset", "build_dataloader", "collate_fn"]
