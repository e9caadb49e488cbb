"""Hearing a corpus's rows: the audio that was encoded, and what their codes decode to."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import soundfile

from codeclab.corpus.format.own_columns import RIGHT_CODES, SAMPLES
from codeclab.display.pages import render_html
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.codes import Codes
from codeclab.formats.provenance import Provenance
from codeclab.sources.base import Source
from codeclab.sources.options import SourceOptions
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from codeclab.tokenizer import Tokenizer

_ONE_PUBLISHED_MODEL = ("qwen", "snac")  # decoding checks that the weights are the right ones


def samples_of(source: Source, number: int, rate: int, *, is_stereo: bool) -> np.ndarray:
    """The audio of a row of a corpus's source, which has checked that it is what was encoded."""
    [row] = source.select([range(number, number + 1)])
    return np.concatenate(list(source.reader.read(row, rate, mix=not is_stereo)))


def model_name(made_by: Provenance, corpus: str) -> str:
    """The alias of the model that decodes such codes."""
    from codeclab.tokenizer.codes_files import ALIASES  # late, since it imports JAX

    if made_by.weights in ALIASES:
        return ALIASES[made_by.weights]
    if made_by.architecture in _ONE_PUBLISHED_MODEL:
        return made_by.architecture
    raise CodeclabError(
        f"{corpus}: was made by a {made_by.architecture} model whose weights have the digest "
        f"{made_by.weights[:12]}; give that model (--model)"
    )


class Player(NamedTuple):
    audio: str | None  # a data URL, so that it plays wherever the notebook is copied to
    note: str = ""  # why there is no audio


class RowTable:
    """What `Corpus.show` gives. A notebook shows it as a table with players."""

    def __init__(self, html: str, text: str) -> None:
        self.html, self._text = html, text

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return self._text


class ShownRows(NamedTuple):
    """The rows of a table, and the ways to their audio."""

    corpus: str
    numbers: Sequence[int]
    rows: Sequence[Mapping[str, Any]]
    makers: Mapping[str, Provenance]  # by each column of codes
    rate: int
    open_source: Callable[[], Source]


def show(
    shown: ShownRows,
    columns: Sequence[str] | None,
    model: "PathLike | Tokenizer | Sequence[PathLike | Tokenizer] | None",
    max_seconds: float,
) -> RowTable:
    """A player that cannot be made is left empty, and a note under the table says why."""
    if not (rows := shown.rows):
        raise CodeclabError(f"{shown.corpus}: there are no rows to show; check the view's filter")
    if not (isinstance(max_seconds, int | float) and 0 < max_seconds < 1e9):
        raise CodeclabError(f"max_seconds is {max_seconds!r:.60}; give a number above 0")
    if columns is None:
        roles = SourceOptions().roles(rows[0])
        columns = [roles[role] for role in ("id", "speaker", "text") if role in roles]
    columns = [columns] if isinstance(columns, str) else columns
    if unknown := [name for name in columns if name not in rows[0]]:
        raise CodeclabError(
            f"{shown.corpus}: has no column {unknown[0]!r}; choose from {', '.join(rows[0])}"
        )
    players = {"original": _originals(shown, max_seconds)}
    models = model if isinstance(model, Sequence) and not isinstance(model, str) else [model]
    tokenizers = [_loaded(given) for given in models if given is not None]
    right_sides = {f"{name}_right" for name in shown.makers}
    for name in (name for name in shown.makers if name not in right_sides):
        title = "decoded" if len(players) == 1 else name
        players[title] = _decoded(shown, name, tokenizers, max_seconds)

    head = ["row", "seconds", *columns]
    seconds = [row[SAMPLES] / shown.rate for row in rows]
    cells = [
        [str(number), f"{length:.2f}", *("" if row[n] is None else str(row[n]) for n in columns)]
        for number, length, row in zip(shown.numbers, seconds, rows, strict=True)
    ]
    notes = [
        f"{title}: {note}"
        for title, column in players.items()
        for note in dict.fromkeys(player.note for player in column if player.note)
    ]
    if max(seconds) > max_seconds:
        notes.append(f"Players hold a row's first {max_seconds:g} seconds; see max_seconds.")
    html = render_html(
        "corpus_rows.html", title=shown.corpus, head=head, cells=cells, players=players, notes=notes
    )
    return RowTable(html, "\n".join([*map(" | ".join, [head, *cells]), *notes]))


def _originals(shown: ShownRows, max_seconds: float) -> list[Player]:
    with unless_bad_input() as caught:
        source = shown.open_source()
    if caught.error:
        return [Player(None, str(caught.error))] * len(shown.rows)
    players = []
    for at, row in enumerate(shown.rows):
        with unless_bad_input() as caught:
            wave = samples_of(source, at, shown.rate, is_stereo=RIGHT_CODES in row)
            players.append(_player(wave[: round(max_seconds * shown.rate)], shown.rate))
        if caught.error:
            players.append(Player(None, str(caught.error)))
    return players


def _loaded(model: "PathLike | Tokenizer") -> "Tokenizer":
    from codeclab.tokenizer import Tokenizer, load

    return model if isinstance(model, Tokenizer) else load(model)


def _decoded(
    shown: ShownRows, column: str, given: Sequence["Tokenizer"], max_seconds: float
) -> list[Player]:
    made_by = shown.makers[column]
    sides = [name for name in (column, f"{column}_right") if name in shown.makers]
    with unless_bad_input() as caught:
        tok = next((tok for tok in given if tok.provenance.weights == made_by.weights), None)
        # A model of other weights says itself whether it may decode these codes.
        alike = (tok for tok in given if tok.provenance.architecture == made_by.architecture)
        tok = tok or next(alike, None) or _loaded(model_name(made_by, shown.corpus))
        most_frames = int(np.ceil(max_seconds * made_by.frame_rate))
        clips: list[Codes] = [row[side][:most_frames] for row in shown.rows for side in sides]
        waves = tok.decode_batch(clips)
        by_row = (waves[at : at + len(sides)] for at in range(0, len(waves), len(sides)))
        return [_player(np.stack(channels, axis=1), tok.output_rate) for channels in by_row]
    return [Player(None, str(caught.error))] * len(shown.rows)


def _player(wave: np.ndarray, rate: int) -> Player:
    if not len(wave):
        return Player(None)
    soundfile.write(file := io.BytesIO(), wave.clip(-1, 1), rate, "PCM_16", format="FLAC")
    return Player(f"data:audio/flac;base64,{base64.b64encode(file.getvalue()).decode()}")
