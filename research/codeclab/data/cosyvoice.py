"""A corpus as the Kaldi folder from which CosyVoice's recipes train.

Those recipes read each file of `wav.scp` whole, and ignore a `segments` file. They pair the file
with the tokens and the text of its id, and trim the two to one length without a check. So the
folder is written anew, with an audio file for each row that holds just what was encoded.
"""

import collections
import os
import pickle
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from codeclab.checks import brief
from codeclab.corpus.format.own_columns import CODES, RIGHT_CODES, SAMPLES
from codeclab.display.bars import Bar
from codeclab.errors import CodeclabError
from codeclab.formats.audio.wave_file import write_audio
from codeclab.sources.options import SourceOptions
from codeclab.sources.times import is_blank
from codeclab.storage.files import PathLike, atomic_path, check_local

if TYPE_CHECKING:
    from codeclab.corpus.reading.corpus import Corpus
    from codeclab.sources.base import Source

_MOST_SECONDS = 30  # that CosyVoice's own tokenizer takes
_LEAST_RATE = 16000  # its trainer skips audio at a lower rate
_FILES_A_FOLDER = 1000


class _Utterance(NamedTuple):
    id: str
    speaker: str
    text: str
    audio: str  # the file's path within the folder


def write_cosyvoice(
    corpus: "Corpus", out: PathLike, *, audio_root: PathLike | None = None, progress: bool = True
) -> Path:
    """Write a corpus of S3Tokenizer's codes as a Kaldi folder for CosyVoice. It needs no torch.

    The folder has `wav.scp`, `text`, `utt2spk`, `spk2utt` and `utt2speech_token.pt`, each with
    every row of the corpus. Its `audio/` has each row's own span, channel and gain as 16-bit FLAC,
    at the recording's rate or at least 16 kHz.

    A row with no id is named by its number, and a row with no speaker is a speaker of its own.
    Spaces in ids and speakers become `_`.

    Args:
        corpus: A corpus or a view, made with the model "s3" or with its version 3.
        out: A new local folder. `wav.scp` has absolute paths, so do not move the folder.
        audio_root: Where the rows' audio paths start, if the audio has moved.
        progress: Whether long work shows a bar.

    Returns:
        The folder.

    Raises:
        CodeclabError: If a row has no text, is over 30 s long or repeats an id, or its audio is
            not what was encoded. Nothing is written then.
    """
    folder = Path(out).expanduser()
    _check_corpus(corpus)
    _check_folder(folder)
    root = None if audio_root is None else os.fspath(audio_root)
    source = corpus.as_source(SourceOptions(audio_root=root))
    utterances = _utterances(corpus, source)

    with atomic_path(folder) as partial:
        partial.mkdir()
        with Bar(progress, total=len(corpus), unit="row") as bar:
            for utterance, row in zip(utterances, source.scan(), strict=True):
                rate = max(source.reader.file_rate(row), _LEAST_RATE)
                samples = source.reader.read(row, rate)
                write_audio(partial / utterance.audio, samples, rate, _MOST_SECONDS * rate)
                bar.update()
        _write_tables(partial, folder.absolute(), utterances)
        codes = (row[CODES][:, 0].tolist() for row in corpus)
        tokens = dict(zip((utterance.id for utterance in utterances), codes, strict=True))
        _save_for_torch(partial / "utt2speech_token.pt", tokens)
    return folder


def _check_corpus(corpus: "Corpus") -> None:
    if not hasattr(corpus, "as_source") or not len(corpus):
        raise CodeclabError(f"corpus: is {brief(corpus)}; give a corpus or a view that has rows")
    if (model := corpus.provenance.architecture) != "s3":
        raise CodeclabError(f"corpus: has the codes of {model}; tokenize with --model s3")
    if RIGHT_CODES in corpus.columns:
        raise CodeclabError("corpus: has two channels in a row; tokenize one, with --channel")


def _check_folder(folder: Path) -> None:
    check_local(folder)
    if len(str(folder.absolute()).split()) > 1:
        raise CodeclabError(
            f"{folder.absolute()}: has a space, at which CosyVoice would cut the paths in wav.scp; "
            "choose another folder"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CodeclabError(f"{folder}: is not empty; write to a new folder")


def _utterances(corpus: "Corpus", source: "Source") -> list[_Utterance]:
    """One for each row, in order. What CosyVoice would skip or mix up is refused."""
    utterances: dict[str, _Utterance] = {}
    speakers: dict[str, str] = {}  # each one's name in the corpus, by its name in the folder
    for number, row in enumerate(source.scan()):
        given_id, given_speaker = source.value(row, "id"), source.value(row, "speaker")
        name = f"{number:08}" if is_blank(given_id) else _one_word(given_id)
        speaker = name if is_blank(given_speaker) else _one_word(given_speaker)
        text = row.fields.get("text")
        seconds = row.fields[SAMPLES] / corpus.provenance.sample_rate

        fault = row.fault
        if is_blank(text):
            fault = "has no text; leave such rows out with corpus.filter(lambda row: row['text'])"
        elif seconds > _MOST_SECONDS:
            fault = (
                f"is {seconds:.2f} s long, and CosyVoice takes up to {_MOST_SECONDS} s; tokenize "
                f"with --max-seconds {_MOST_SECONDS}, or leave such rows out with corpus.filter"
            )
        elif name in utterances:
            fault = "has the id of an earlier row; give each row its own with corpus.map"
        elif speakers.setdefault(speaker, str(given_speaker)) != str(given_speaker):
            fault = f"two speakers would both be named {speaker}; rename one with corpus.map"
        if fault:
            raise CodeclabError(f"{source.name}, row {number} ({name}): {fault}")

        audio = f"audio/{number // _FILES_A_FOLDER:05}/{number:08}.flac"
        utterances[name] = _Utterance(name, speaker, " ".join(str(text).split()), audio)
    return list(utterances.values())


def _one_word(value: object) -> str:
    """Kaldi's files are split at any white space."""
    return "_".join(str(value).split())


def _write_tables(folder: Path, final_folder: Path, utterances: Iterable[_Utterance]) -> None:
    ordered = sorted(utterances)  # as Kaldi's own tools require
    by_speaker = collections.defaultdict(list)
    for utterance in ordered:
        by_speaker[utterance.speaker].append(utterance.id)
    tables = {
        "wav.scp": {each.id: str(final_folder / each.audio) for each in ordered},
        "text": {each.id: each.text for each in ordered},
        "utt2spk": {each.id: each.speaker for each in ordered},
        "spk2utt": {speaker: " ".join(ids) for speaker, ids in sorted(by_speaker.items())},
    }
    for name, table in tables.items():
        lines = "".join(f"{key} {value}\n" for key, value in table.items())
        (folder / name).write_text(lines, encoding="utf-8", errors="surrogateescape")


def _save_for_torch(path: Path, tokens: Mapping[str, list[int]]) -> None:
    """What `torch.save` writes for a value with no tensors: a zip with its pickle and a version."""
    with zipfile.ZipFile(path, "w") as archive:
        # Protocol 2 is the one that `torch.load` reads with its default of `weights_only`.
        archive.writestr("archive/data.pkl", pickle.dumps(tokens, protocol=2))
        archive.writestr("archive/version", "3\n")
