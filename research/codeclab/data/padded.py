"""Batches with one clip in each row, padded to the longest or to a few fixed shapes."""

from __future__ import annotations  # or `help` spells out ArrayLike

import functools
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import jax
import numpy as np

from codeclab.data.collate import longest, pad
from codeclab.data.datasets import (
    MANIFEST_FRAME_LIMIT,
    CodesDataset,
    Dataset,
    ItemOptions,
    TextTokenizer,
    Transform,
    TTSDataset,
)
from codeclab.data.loader import ENDLESS, Batch, Batches, LoaderOptions, ResumableLoader
from codeclab.data.order import Order
from codeclab.data.shapes import Shape, fit, resolve_shapes
from codeclab.data.state import Position, State, digest_samples
from codeclab.errors import CodeclabError, warn
from codeclab.runtime.buffers import BufferPool
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from codeclab.corpus.reading.corpus import Corpus


def build_dataloader(
    manifest_path: PathLike | Corpus,
    batch_size: int = 16,
    num_workers: int = 4,
    shuffle: bool = True,
    *,
    max_latent_frames: float | Literal["auto"] | None = "auto",
    text_field: str = "text",
    seed: int | None = None,
    group_by_length: bool = False,
    shapes: int | Sequence[Shape] | None = None,
    host_index: int = 0,
    host_count: int = 1,
    mesh: jax.sharding.Mesh | None = None,
    prefetch: int = 2,
    text_tokenizer: TextTokenizer | None = None,
    columns: str | Sequence[str] = (),
    transform: Transform | None = None,
    num_codebooks: int | None = None,
) -> tuple[Loader, TTSDataset | CodesDataset]:
    """A loader of the batches that `collate_fn` makes, and the dataset that it reads.

    Args:
        manifest_path: A manifest of latents, its folder, or a corpus from `codeclab.open_corpus`.
        batch_size: Rows in each batch delivered. A last, partial batch is dropped.
        num_workers: Threads that read ahead, one to a core at most; with 0 the caller reads.
        shuffle: Whether each epoch has a new random order.
        max_latent_frames: Samples that list more frames are left out, and None keeps all. By
            default a corpus keeps all, and a manifest has the torch dataset's limit of 900.
        text_field: The key or column that holds the text.
        seed: Fixes the order of every epoch. By default it is drawn, or taken from `set_state`.
        group_by_length: Whether to batch samples of similar stored length, which saves padding.
            Without `shuffle`, the epoch then runs from short to long.
        shapes: Pad each batch to the smallest of these (frames, text tokens) pairs that holds it.
            One pair must hold both the longest speech and the longest text. A count picks at most
            that many pairs to suit the data, and `loader.shapes` lists them.
        host_index: Which of the `host_count` shares this loader reads.
        host_count: Splits each step into this many disjoint batches of `batch_size` rows.
        mesh: Deliver JAX arrays, with their rows split over the mesh's `data` axis. If the mesh
            spans hosts, each reads only the rows that its devices hold. `text_tokens` becomes
            int32, unless JAX's 64-bit mode is on.
        prefetch: Batches read ahead and sent to the mesh; at least one more than the workers.
        text_tokenizer: From a text to its ids, in place of its UTF-8 bytes.
        columns: More of each row, such as its speaker. Numbers of one shape are stacked. Other
            values come as a NumPy array of objects, which holds only this host's rows.
        transform: From an item, as `dataset[i]` has it, to the item to pad. It runs on threads.
            Keys that it adds reach the batch as `columns` do. With `shapes`, or a mesh over
            several hosts, every row is read once at the start to measure it.
        num_codebooks: Keep only the first few of a corpus's codebooks.

    Raises:
        CodeclabError: If an argument or a manifest's entry is wrong. A bad latent file raises
            later, when the loader reaches it.
    """
    dataset: TTSDataset | CodesDataset
    if not isinstance(manifest_path, str | os.PathLike):
        limit = None if max_latent_frames == "auto" else max_latent_frames
        dataset = CodesDataset(
            manifest_path, limit, text_field=text_field, num_codebooks=num_codebooks
        )
    elif num_codebooks is not None:
        raise CodeclabError("num_codebooks: latents have no codebooks; leave it out")
    else:
        limit = MANIFEST_FRAME_LIMIT if max_latent_frames == "auto" else max_latent_frames
        dataset = TTSDataset(manifest_path, limit, text_field=text_field)
        if dataset._left_out:
            warn(
                f"{dataset._name}: {dataset._left_out:,} entries have over {limit} frames and are "
                "left out; to keep them, raise max_latent_frames or give None"
            )
    names = (columns,) if isinstance(columns, str) else tuple(columns)
    dataset._use(ItemOptions(text_tokenizer, names, transform))
    options = LoaderOptions(
        batch_size, seed, shuffle, num_workers, host_index, host_count, mesh, prefetch
    )
    return Loader(dataset, options, bool(group_by_length), shapes), dataset


class Loader(ResumableLoader):
    """Padded batches, an epoch for each pass. Make one with `build_dataloader`.

    A pass that is left early gives up the rest of its epoch. Only the first pass after
    `set_state` starts in the middle of one.

    Attributes:
        dataset: The samples.
        batch_size: Rows in each batch.
        shapes: The (frames, text tokens) pairs that batches are padded to, if any.
    """

    _batching = "pad"

    def __init__(
        self,
        dataset: Dataset,
        options: LoaderOptions,
        group_by_length: bool,
        shapes: int | Sequence[Shape] | None,
    ) -> None:
        super().__init__(options)
        self.dataset = dataset
        self.batch_size = self._placement.batch_size
        self._group_by_length = group_by_length
        self._given_shapes = shapes
        # Hosts that need one shape each work it out from the whole global batch.
        fixed_shape = shapes is not None or options.mesh is not None
        self._hosts_agree = self._placement.several_hosts and fixed_shape
        self._buffers = BufferPool(spare=self._threads + self._prefetch + 3)
        self._survey()
        if not len(self):
            warn(self._too_few("so there are no batches"))

    def __len__(self) -> int:
        """Batches in a whole epoch."""
        return len(self._order)

    def __repr__(self) -> str:
        return f"Loader({self.dataset!r}, {len(self)} batches of {self.batch_size})"

    def repeat(self) -> Iterator[Batch]:
        """One epoch after another without end, and with no pause between them."""
        if not len(self):
            raise CodeclabError(self._too_few("so there is nothing to repeat"))
        return super().repeat()

    def _survey(self) -> None:
        """Work out the order and the shapes from the dataset's listing."""
        frames, texts = self.dataset._listing()
        size = self._placement.global_batch_size
        self._order = Order(frames, size, self._shuffle, self._group_by_length)
        self._settings = {"global_batch_size": size, "group_by_length": self._group_by_length}
        self._digests = {"samples_digest": digest_samples(frames, texts)}
        if isinstance(self.dataset, CodesDataset):
            self._digests["corpus_digest"] = self.dataset.corpus_digest
        self._skip_long = self.dataset._left_out > 0
        self.shapes: tuple[Shape, ...] = ()
        if self._hosts_agree or self._given_shapes is not None:
            self._sizes = self.dataset._sizes()
        if self._given_shapes is not None:
            self.shapes = resolve_shapes(self._given_shapes, self._order, *self._sizes.T)

    def _take_up(self, state: State, seed: int, position: Position) -> bool:
        # A corpus once had the manifests' limit too, and its states stay on the rows they had.
        dataset = self.dataset
        if state["skip_long"] and isinstance(dataset, CodesDataset):
            frames, texts = dataset._listing()
            short = np.flatnonzero(frames <= MANIFEST_FRAME_LIMIT)
            digest = digest_samples(frames[short], [texts[i] for i in short])
            if len(short) < len(frames) and digest == state["samples_digest"]:
                dataset.rows = [dataset.rows[i] for i in short]
                dataset._left_out += len(frames) - len(short)
                self._survey()
        return super()._take_up(state, seed, position) and position.group < max(len(self), 1)

    def _batches(self, start: Position, endless: bool) -> Batches:
        if len(self.dataset) != len(self._order.frames):
            raise CodeclabError(
                "the dataset has changed since its loader was built; "
                "write the entries you want to a manifest and build a loader from that"
            )
        order_of = functools.lru_cache(maxsize=2)(functools.partial(self._order.epoch, self._seed))

        def read(step: int) -> tuple[Batch, Position]:
            epoch, number = divmod(step, len(self))
            return self._read(order_of(epoch)[number]), Position(*divmod(step + 1, len(self)))

        end = ENDLESS if endless else (start.epoch + 1) * len(self)
        return self._read_ahead(read, range(start.epoch * len(self) + start.group, end))

    def _read(self, indices: np.ndarray) -> Batch:
        """This host's rows of the global batch that holds those samples."""
        samples = [self.dataset._open(i) for i in indices[self._placement.rows].tolist()]
        needed = longest(samples)
        if self._hosts_agree:
            needed = tuple(self._sizes[indices].max(axis=0).tolist())
        # Only a file longer than listed can fit no shape. One host alone delivers it whole.
        shape = fit(needed, self.shapes) or needed
        return self._placement(pad(samples, self.dataset._kind, shape, self._buffers.empty))

    def _too_few(self, outcome: str) -> str:
        return (
            f"{self.dataset._name}: {len(self.dataset)} samples are kept and a step takes "
            f"{self._order.batch_size}, {outcome}; lower batch_size or raise max_latent_frames"
        )
