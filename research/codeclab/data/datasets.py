"""Utterances with their text: latents listed in a manifest, or the codes of a corpus."""

import abc
import dataclasses
import logging
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from codeclab import levels
from codeclab.checks import brief, whole_number
from codeclab.data.collate import CODES, LATENTS, Kind, Sample
from codeclab.data.manifest import check_text, find_latent, read_manifest
from codeclab.errors import CodeclabError, warn
from codeclab.formats.latents.reader import open_latent
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from codeclab.corpus.reading.corpus import Corpus

Item = dict[str, Any]
TextTokenizer = Callable[[str], ArrayLike]
Transform = Callable[[Item], Mapping[str, Any]]

MANIFEST_FRAME_LIMIT = 900  # that of the torch dataset


@dataclasses.dataclass(frozen=True)
class ItemOptions:
    """What a user adds to a dataset's items, as `build_dataloader` describes it."""

    text_tokenizer: TextTokenizer | None = None
    columns: tuple[str, ...] = ()
    transform: Transform | None = None

    def __post_init__(self) -> None:
        for name in ("text_tokenizer", "transform"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise CodeclabError(f"{name}: is {brief(function)}; give a function")

    def tokens(self, text: str) -> np.ndarray:
        if self.text_tokenizer is None:
            return np.frombuffer(text.encode(), np.uint8).astype(np.int64)
        given = self.text_tokenizer(text)
        ids = np.asarray(given) if not isinstance(given, Mapping) else np.array(None)
        if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
            raise CodeclabError(
                f"text_tokenizer: gave {brief(given)} for {brief(text)}; it must give a list of "
                "ids, as the method `encode` of transformers' tokenizers does"
            )
        return ids.astype(np.int64)


class Dataset(abc.ABC):
    """What the two datasets share. The loader, and nothing else, uses the private methods."""

    _kind: Kind

    def __init__(self, name: str, rows: int, left_out: int) -> None:
        self._name = name
        self._left_out = left_out  # rows over the limit of frames
        self._options = ItemOptions()
        logging.getLogger("codeclab.data").info("%s: kept %d of %d", name, rows - left_out, rows)

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def _listing(self) -> tuple[np.ndarray, list[str]]:
        """Every sample's frame count, as listed, and its text."""

    @abc.abstractmethod
    def _columns(self) -> Sequence[str]:
        """The keys that every row has."""

    @abc.abstractmethod
    def _open_stored(self, index: int) -> Sample: ...

    def _use(self, options: ItemOptions) -> None:
        for name in options.columns:
            if name in self._kind.keys:
                raise CodeclabError(f"columns: {name} is the loader's own key; leave it out")
            if name not in self._columns():
                raise CodeclabError(
                    f"{self._name}: the column {name!r} is missing from some or all rows; give "
                    f"columns from {', '.join(self._columns())}"
                )
        self._options = options

    def _open(self, index: int) -> Sample:
        """The sample as the transform leaves it."""
        sample = self._open_stored(index)
        if self._options.transform is None:
            return sample
        item = self._options.transform(sample.to_item(self._kind))
        return Sample.of_item(f"{sample.name}, after the transform", item, self._kind)

    def _sizes(self) -> np.ndarray:
        """Frames and text tokens [samples, 2]. With a transform, this reads every sample."""
        if self._options.transform is None:
            frames, texts = self._listing()
            sizes = list(zip(frames, map(len, map(self._options.tokens, texts)), strict=True))
        else:
            sizes = [(s.frames, len(s.tokens)) for s in map(self._open, range(len(self)))]
        return np.array(sizes, np.int64).reshape(-1, 2)

    def __getitem__(self, index: SupportsIndex) -> Item:
        return self._open(range(len(self))[operator.index(index)]).to_item(self._kind)

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name}, {len(self)} samples)"


def _frame_limit(given: float | None) -> float:
    if given is not None and not (isinstance(given, int | float | np.number) and given >= 0):
        raise CodeclabError(f"max_latent_frames is {given!r}; give a number, or None for no limit")
    return math.inf if given is None else float(given)


class TTSDataset(Dataset):
    """The entries of a JSON manifest that list at most `max_latent_frames` frames.

    `dataset[i]` has `latent` float32 [T, D], `text_tokens` int64 [L] (the text's UTF-8 bytes),
    `latent_frames` (T) and `text_len` (L). `manifest` is the list of entries kept. A folder
    stands for the `manifest.json` in it. No latent file is opened until its item is asked for.

    `latent_frames` in the manifest decides only which entries are kept; T comes from the file. A
    file holds one array [D, T] of float16, float32 or float64, or outside `.npy` of bfloat16. Its
    content tells its format: `torch.save` (zip or legacy), `.npy`, or safetensors.
    """

    _kind = LATENTS

    def __init__(
        self,
        manifest_path: PathLike,
        max_latent_frames: float | None = MANIFEST_FRAME_LIMIT,
        *,
        text_field: str = "text",
    ) -> None:
        path = Path(manifest_path).expanduser()
        if path.is_dir():
            if not (path / "manifest.json").exists():
                raise CodeclabError(
                    f"{path}: this folder has no manifest.json; give a manifest, or for a "
                    "tokenized corpus give build_dataloader the result of codeclab.open_corpus"
                )
            path /= "manifest.json"
        self.manifest, listed = read_manifest(path, _frame_limit(max_latent_frames), text_field)
        self._text_field = text_field
        self._folders = (str(path.absolute().parent), str(Path.cwd()))
        self._warned_of_count = False
        super().__init__(str(path), listed, listed - len(self))

    def __len__(self) -> int:
        return len(self.manifest)

    def _listing(self) -> tuple[np.ndarray, list[str]]:
        frames = [max(math.ceil(entry["latent_frames"]), 0) for entry in self.manifest]
        return np.array(frames, np.int64), [entry[self._text_field] for entry in self.manifest]

    def _columns(self) -> Sequence[str]:
        keys = {key for entry in self.manifest for key in entry}
        return sorted(keys.intersection(*self.manifest))

    def _open_stored(self, index: int) -> Sample:
        entry = self.manifest[index]
        file = open_latent(find_latent(entry["latent_path"], self._folders))
        if file.frames != (listed := entry["latent_frames"]):
            fault = f"{file.path}: has {file.frames} frames, but its latent_frames is {listed}"
            if file.width == listed:
                raise CodeclabError(
                    f"{fault}, so it seems to be [frames, channels]; save it as [channels, "
                    "frames], or correct latent_frames if that is the mistake"
                )
            if not self._warned_of_count:
                self._warned_of_count = True
                warn(f"{fault}; the file is used whole (no more such files will be named)")
        tokens = self._options.tokens(entry[self._text_field])
        extras = {column: entry[column] for column in self._options.columns}
        return Sample(file.path, file.frames, file.width, tokens, file.read_into, extras)


class CodesDataset(Dataset):
    """The rows of a tokenized corpus, or those that have at most `max_latent_frames` frames.

    `dataset[i]` has `audio_codes` int32 [T, K], `text_tokens` int64 [L] (the text's UTF-8 bytes),
    `num_frames` (T) and `text_len` (L). It is row `dataset.rows[i]` of the corpus. K is
    `num_codebooks`, or by default all that the corpus has.
    """

    _kind = CODES

    def __init__(
        self,
        corpus: "Corpus",
        max_latent_frames: float | None = None,
        *,
        text_field: str = "text",
        num_codebooks: int | None = None,
    ) -> None:
        if not hasattr(corpus, "column"):
            raise CodeclabError(
                f"a {type(corpus).__name__} is not a source of batches; "
                "give the path of a manifest or the result of codeclab.open_corpus"
            )
        if text_field not in corpus.columns:
            raise CodeclabError(
                f"the corpus has no column {text_field!r}; tokenize a source with transcripts, "
                f"or set text_field to one of {', '.join(corpus.columns)}"
            )
        if num_codebooks is not None:
            whole_number("num_codebooks", num_codebooks, most=corpus.num_codebooks)
        self._corpus = corpus
        self.corpus_digest = corpus.digest  # by which a loader state knows its data again
        self._codebooks = num_codebooks or corpus.num_codebooks
        levels.columns(corpus.provenance.levels, self._codebooks)  # which refuses part of a level
        self._frames = np.array(corpus.column("num_frames"), np.int64)
        self._texts = corpus.column(text_field)
        self.rows: list[int] = np.flatnonzero(
            self._frames <= _frame_limit(max_latent_frames)
        ).tolist()
        for row in self.rows:
            check_text(f"the corpus, row {row}", self._texts[row], text_field)
        super().__init__("the corpus", len(self._frames), len(self._frames) - len(self))

    def __len__(self) -> int:
        return len(self.rows)

    def _listing(self) -> tuple[np.ndarray, list[str]]:
        return self._frames[self.rows], [self._texts[row] for row in self.rows]

    def _columns(self) -> Sequence[str]:
        return self._corpus.columns

    def _open_stored(self, index: int) -> Sample:
        row = self.rows[index]
        fields = self._corpus[row]
        item = {column: fields[column] for column in self._options.columns}
        item[CODES.values] = self._corpus.provenance.keep(fields["audio_codes"], self._codebooks)
        item["text_tokens"] = self._options.tokens(self._texts[row])
        return Sample.of_item(f"the corpus, row {row}", item, CODES)
