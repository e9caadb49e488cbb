"""Reading a tokenized corpus, and views of it."""

import bisect
import functools
import itertools
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, overload

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from codeclab.checks import brief, whole_number
from codeclab.corpus.format import column_types, columns
from codeclab.corpus.format.columns import Maker
from codeclab.corpus.format.imported import is_imported
from codeclab.corpus.format.layout import PLAN_FILE, present
from codeclab.corpus.format.own_columns import (
    CODE_COLUMNS,
    CODES,
    OWN_COLUMNS,
    RIGHT_CODES,
    SAMPLES,
)
from codeclab.corpus.format.records import RECORD, RowAudio
from codeclab.corpus.format.shards import Failure, digest
from codeclab.corpus.reading import as_source, listening, same_clips, saving, splitting, version1
from codeclab.corpus.reading.added_codes import AddedCodes
from codeclab.corpus.reading.folder import CorpusFolder
from codeclab.corpus.reading.mapping import LazyRow, changes, own_copy, with_one_type
from codeclab.display.pages import facts_html
from codeclab.errors import CodeclabError
from codeclab.formats.provenance import Provenance
from codeclab.sources.api import Speech, open_source
from codeclab.sources.base import Source, SourceOptions
from codeclab.sources.paths import is_path
from codeclab.storage.files import PathLike
from codeclab.storage.locations import Location, is_url

if TYPE_CHECKING:
    import pandas

    from codeclab.tokenizer import Tokenizer

_MOST_COUNTED = 1 << 24


def open_corpus(path: PathLike, *, unfinished: bool = False) -> "Corpus":
    """Open the folder or URL that `tokenize`, `import_codes` or `Corpus.save` wrote.

    Args:
        path: The corpus.
        unfinished: Give the rows that are there even if some shards are not written yet.

    Raises:
        CodeclabError: If it holds no corpus, or one that is unfinished, damaged, or of a newer
            release.
    """
    folder = CorpusFolder(Location.of(path), unfinished=unfinished)
    len(folder)
    version1.warn_if_misread(folder)
    return Corpus([folder])


def open_speech(speech: Speech, options: SourceOptions) -> Source:
    """As `sources.api.open_source`, for anything that a user gives, a corpus's path included."""
    return open_source(opened_if_corpus(speech), options)


def opened_if_corpus(speech: Speech) -> Speech:
    """A corpus's folder or URL stands for its rows, unless it was written among its own source."""
    path = speech[0] if isinstance(speech, list | tuple) and len(speech) == 1 else speech
    if not isinstance(path, str | os.PathLike):
        return speech
    folder = Location.of(path)
    if not (folder.is_dir() and (folder / PLAN_FILE).is_file() and present(folder)):
        return speech
    return speech if _holds_its_source(folder) else open_corpus(path)


def _holds_its_source(folder: Location) -> bool:
    """Whether its source lay in the folder, or else whether the first rows' audio does now."""
    contents = CorpusFolder(folder, unfinished=True)
    for origin in contents.plan.ways_to_audio:
        if origin["path"] and f"{Location.of(origin['path']).path}/".startswith(f"{folder.path}/"):
            return True
    column = SourceOptions(audio_column=contents.plan.audio_column).column("audio", contents.names)
    first = contents.shards[0].rows([column]) if column and contents.shards else []
    names = [name for row in first if is_path(name := row[column or ""])]
    return bool(names) and all(
        not os.path.isabs(name) and not is_url(name) and (folder / name).is_file() for name in names
    )


class Corpus(Sequence[dict[str, Any]]):
    """The rows that were encoded, in source order, as dicts. Usable as a Grain source.

    Each has the source's fields, `audio_codes` (int32 [frames, codebooks]), `num_frames`,
    `num_samples`, `source_row`, and the audio's `audio_peak`, `audio_level_db` and `audio_clipped`.
    A transcript under another name is given as `text` too.

    `filter`, `select`, `split`, `map` and `+` give views, which are corpora too. A view holds only
    row numbers, and the columns that `map` changed. Its `shards`, `complete` and `failures` are
    those of the folders that it draws on. `evaluate` and training take one as their speech.
    """

    def __init__(
        self,
        folders: Sequence[CorpusFolder],
        chosen: np.ndarray | None = None,
        mapped: Mapping[str, np.ndarray] | None = None,
        added: Mapping[str, AddedCodes] | None = None,
    ) -> None:
        self.folders = list(folders)
        self._chosen = chosen  # counted through the folders; None is every row
        self._mapped = dict(mapped or {})  # object arrays, with a value for each row
        self._added = dict(added or {})

    def __repr__(self) -> str:
        size = f"{len(self):,} rows" if self.complete else "unfinished"
        return f"Corpus({self._name!r}, {size}, {self.hours:.2f} h, {self.num_codebooks} codebooks)"

    def _repr_html_(self) -> str:
        facts = {
            "rows": f"{len(self):,}" if self.complete else "unfinished",
            "failed rows": f"{len(self.failures):,}",
            "hours": self.hours,
            "shards": "{} of {}".format(*self.shards),
            "codes": f"{self.provenance.architecture}, {self.num_codebooks} codebooks",
            "columns": ", ".join(self.columns),
        }
        return facts_html(f"Corpus {self._name}", facts)

    @property
    def _name(self) -> str:
        names = " + ".join(folder.location.shown for folder in self.folders)
        return names if self._chosen is None else f"a view of {names}"

    @functools.cached_property
    def provenance(self) -> Provenance:
        """The weights and settings that made the codes."""
        makers = [folder.plan.provenance for folder in self.folders]
        return next(filter(is_imported, makers), makers[0])

    @property
    def is_imported(self) -> bool:
        """Whether any of the codes came through `import_codes`, and were not encoded here."""
        return is_imported(self.provenance)

    @property
    def num_codebooks(self) -> int:
        """Codes in a frame."""
        return self.folders[0].plan.num_codebooks

    @property
    def shards(self) -> tuple[int, int]:
        """How many are written, and how many there will be."""
        written = sum(len(folder.shards) for folder in self.folders)
        return written, sum(folder.plan.num_shards for folder in self.folders)

    @property
    def complete(self) -> bool:
        """Whether every shard is written."""
        return all(folder.is_complete for folder in self.folders)

    @functools.cached_property
    def hours(self) -> float:
        """Of audio, in these rows."""
        if self._chosen is None:
            shards = (shard for folder in self.folders for shard in folder.shards)
            samples = sum(shard.footer.samples for shard in shards)
        else:
            samples = sum(sum(values[SAMPLES]) for _, values in self._read([SAMPLES]))
        return samples / self.provenance.sample_rate / 3600

    @functools.cached_property
    def digest(self) -> str:
        """Changes whenever a row, a field, a code or the rows' order does."""
        mapped = {name: values.tolist() for name, values in self._mapped.items()}
        stored: list[object] = [folder.digest for folder in self.folders]
        stored += [(name, codes.identity()) for name, codes in self._added.items()]
        return digest(ascii((stored, mapped)).encode() + self._indices().astype("<i8").tobytes())

    @property
    def failures(self) -> list[Failure]:
        """The source's bad rows, each with `source_row`, `file`, `line` and `cause`."""
        shards = (shard for folder in self.folders for shard in folder.shards)
        return [failure for shard in shards for failure in shard.footer.failures]

    @property
    def columns(self) -> list[str]:
        """The keys of a row."""
        return list(self._names)

    def column(self, name: str) -> list[Any]:
        """One column of every row, without reading the others."""
        if name not in self._names:
            raise CodeclabError(
                f"{self._name}: has no column {name!r}; choose from {', '.join(self.columns)}"
            )
        return self._gather([name])[name]

    def to_pandas(self) -> "pandas.DataFrame":
        """Every column but the codes. The frame's index is what `select` takes."""
        import pandas

        values = self._gather(self._plain_names)
        return pandas.DataFrame({name: _for_pandas(column) for name, column in values.items()})

    def code_counts(self) -> np.ndarray:
        """How often each code occurs, [codebooks, codebook size]."""
        books, size = self.num_codebooks, self.provenance.codebook_size
        if size > _MOST_COUNTED:
            raise CodeclabError(
                f"{self._name}: its codebooks have {size:,} codes, too many for a table of counts; "
                "use numpy.unique on the column audio_codes"
            )
        counts = np.zeros(books * size, np.int64)
        for _, values in self._read([CODES]):
            codes = np.concatenate(values[CODES]) + np.arange(books) * size
            counts += np.bincount(codes.ravel(), minlength=len(counts))
        return counts.reshape(books, size)

    def select(self, indices: Iterable[SupportsIndex]) -> "Corpus":
        """A view of those rows, in that order. A mask with one bool for each row works too.

        Raises:
            IndexError: A row does not exist.
        """
        given = np.asarray(list(indices) if isinstance(indices, Iterable) else indices)
        is_mask = given.dtype == bool and given.shape == (len(self),)
        if given.ndim != 1 or not (is_mask or given.dtype.kind in "iu" or not len(given)):
            raise CodeclabError(
                f"indices is {brief(indices)}; give a list of row numbers, or a mask of "
                f"{len(self):,} bools"
            )
        return self._take(given if is_mask else given.astype(np.int64))

    def filter(self, keep: Callable[[Mapping[str, Any]], object]) -> "Corpus":
        """A view of the rows for which `keep(row)` is true. Codes are read only if it asks."""
        mask = np.zeros(len(self), bool)
        for place, row in self._lazy_rows():
            mask[place] = bool(keep(row))
        return self._take(mask)

    def map(self, change: Callable[[Mapping[str, Any]], Mapping[str, object]]) -> "Corpus":
        """A view with columns added or changed, as in `map(lambda row: {"text": ...})`.

        A changed column gets the one type that holds its values, as it would when saved: a record
        gains None for the keys that it lacks, and whole numbers among fractions become floats.

        Args:
            change: Gives a dict of a row's new values. It gets copies, which it may edit and
                return; a column that it assigns or deletes changes in any case.
                Codes are read only if it asks for them. Where the source calls its
                transcripts `sentence` or the like, changing that column changes `text` too,
                while changing `text` leaves that column as the source has it.

        Raises:
            CodeclabError: If it gives no dict, values that cannot be stored, or a column that
                describes the codes, such as `num_frames`.
        """
        mapped: dict[str, np.ndarray] = {}
        transcripts = {folder.text_copied_from for folder in self.folders}
        of_codes = self._code_columns
        for place, row in self._lazy_rows():
            for name, value in changes(row, change(row), transcripts, of_codes).items():
                if name not in mapped:
                    mapped[name] = self._objects(name)
                mapped[name][place] = value
        typed = {name: with_one_type(name, values, "map") for name, values in mapped.items()}
        return Corpus(self.folders, self._indices(), self._mapped | typed, self._added)

    def add_codes(
        self,
        other: "Corpus",
        column: str,
        *,
        on: str | None = None,
        missing: Literal["refuse", "drop"] = "refuse",
    ) -> "Corpus":
        """A view with another tokenizer's codes of the same clips, as a further column.

        The column's values are `Codes` with the other corpus's provenance, also after `save`, or
        `export` and `import_codes`. `COLUMN_num_samples` has their lengths at that model's rate,
        and for two channels, `COLUMN_right` has the right one's codes.

        Args:
            other: A corpus or view. Its rows may be in any order, and it may have more.
            column: The new column's name.
            on: A column that names each clip in both. By default rows are matched by their
                recording's content, span and channels; or for imported codes, by their id, or else
                their audio path. The two lengths must agree in every case.
            missing: "drop" leaves out the rows that `other` lacks, which are otherwise refused.

        Raises:
            CodeclabError: If the name is taken, a row has no match, or `on` has a value twice.
        """
        if not isinstance(other, Corpus):
            raise CodeclabError(f"other is {brief(other)}; give a corpus, as open_corpus gives it")
        samples = f"{column}_num_samples"
        sides = dict(zip((column, f"{column}_right"), CODE_COLUMNS, strict=True))
        is_taken = not {*sides, samples}.isdisjoint([*self._names, *OWN_COLUMNS])
        if is_taken or not (isinstance(column, str) and column):
            raise CodeclabError(f"column is {brief(column)}; give a name that is not in use")

        ours, rows = same_clips.pairs(self._to_match(), other._to_match(), on, missing)
        maker = Maker(other.provenance, other.num_codebooks, samples)
        added = {
            name: AddedCodes.of(columns.added_field(name, maker), other, theirs, rows)
            for name, theirs in sides.items()
            if theirs in other._names
        }
        view, lengths = self._take(ours), {samples: other._objects(SAMPLES)[rows]}
        return Corpus(self.folders, view._indices(), view._mapped | lengths, view._added | added)

    def audio(self, index: SupportsIndex, *, audio_root: PathLike | None = None) -> np.ndarray:
        """The samples that were encoded for a row, read again from the source.

        Each call lists the source, so `evaluate` and training take the corpus itself instead.

        Args:
            index: The row.
            audio_root: The folder at which the rows' audio paths start, if they have moved.

        Returns:
            float32 [samples] at the model's rate, with the row's span and gain. For a corpus of
            two channels, [samples, 2].

        Raises:
            CodeclabError: If the audio is gone, has changed, or was never known.
            IndexError: If the row does not exist.
        """
        source = self.select([index])._with_audio_at(audio_root)
        rate, is_stereo = self.provenance.sample_rate, RIGHT_CODES in self._names
        return listening.samples_of(source, 0, rate, is_stereo=is_stereo)

    def show(
        self,
        rows: int | Iterable[SupportsIndex] = 8,
        *,
        model: "PathLike | Tokenizer | Sequence[PathLike | Tokenizer] | None" = None,
        columns: Sequence[str] | None = None,
        audio_root: PathLike | None = None,
        max_seconds: float = 30.0,
    ) -> listening.RowTable:
        """A table for a notebook, with players for each row's original and decoded audio.

        Where audio cannot be had, a note under the table says why. The result's `html` is the
        table as text, which needs no other files.

        Args:
            rows: How many of the first rows, or a list of row numbers.
            model: What decodes the codes, unless that is qwen, mimi, snac or nano. Give a list
                after `add_codes`, whose columns each get a player too.
            columns: The columns to show. By default the id, the speaker and the text.
            audio_root: As for `audio`.
            max_seconds: Of each row that a player holds, since the notebook stores that audio.
        """
        if not isinstance(rows, Iterable):
            rows = range(min(whole_number("rows", rows), len(self)))
        view = self.select(rows := list(rows))
        shown = listening.ShownRows(
            self._name,
            np.arange(len(self))[np.array(rows)].tolist() if rows else [],
            view[:],
            {name: maker.provenance for name, maker in self._makers.items()},
            self.provenance.sample_rate,
            functools.partial(view._with_audio_at, audio_root),
        )
        return listening.show(shown, columns, model, max_seconds)

    def save(self, path: PathLike) -> "Corpus":
        """Write these rows as a corpus of their own, with no encoding, and open that.

        Raises:
            CodeclabError: If there are no rows, or the folder or URL holds other files.
        """
        view = saving.SavedRows(
            self._rows_and_folders(),
            self._records(),
            self._row_audio(),
            self._stamps(),
            self.schema(),
            self.digest,
            self._text_copied_from,
            self.provenance,
        )
        saving.save([folder.plan for folder in self.folders], view, Location.of(path))
        return open_corpus(path)

    def schema(self) -> pa.Schema:
        """The Arrow types in which these rows' columns are stored."""
        survey = column_types.ColumnSurvey(self._name)
        for name, values in self._mapped.items():
            survey.add_column(name, values.tolist())
        fields = self._stored_fields | self._joined_fields | {f.name: f for f in survey.fields()}
        fields |= {name: codes.field for name, codes in self._added.items()}
        return pa.schema(fields[name] for name in self._names)

    def as_source(self, options: SourceOptions) -> Source:
        """These rows with the ways to their audio, for `evaluate`, training and `tokenize`."""
        # The lengths of added codes are left out with them, since the rows may be cut again.
        of_added = self._code_columns.difference(OWN_COLUMNS)
        view = as_source.ViewRows(
            columns.to_rows(self._gather([n for n in self._plain_names if n not in of_added])),
            self._homes(),
            self._records(),
            self._row_audio(),
            self._stamps(),
            self.schema(),
        )
        return as_source.source_of(self._name, self.folders, view, options)

    def split(
        self, size: float, *, by: str | None = None, seed: int = 0
    ) -> tuple["Corpus", "Corpus"]:
        """Two views, such as a training and a validation set. Both keep the rows' order.

        A recording lies on one side with all its pieces, segments and channels. Its side depends
        on its content, and not on its name or on the tokenizer. So when rows are added or removed,
        only the few recordings that keep the size right change sides.

        Args:
            size: Of the second: a fraction of the rows, or if it is an int, their number. It gets
                the nearest that whole recordings give, and neither view is empty.
            by: A column, such as "speaker". Rows that share its value then stay together, in place
                of those of a recording.
            seed: The same seed gives the same split on any machine.

        Raises:
            CodeclabError: If there is no such column, or fewer than two recordings or groups.
        """
        seed = whole_number("seed", seed, least=0)
        if isinstance(size, numbers.Integral):
            wanted = float(whole_number("size", size, most=max(len(self) - 1, 1)))
        elif isinstance(size, numbers.Real) and 0 < size < 1:
            wanted = size * len(self)
        else:
            raise CodeclabError(f"size is {brief(size)}; give a fraction, or a number of rows")

        if by is None:
            second = splitting.second_by_recording(self._records(), wanted, seed)
        else:
            second = splitting.second_by_group(self.column(by), wanted, seed)
        if second is None:
            what = "recordings" if by is None else f"values of {by}"
            raise CodeclabError(
                f"{self._name}: has fewer than two {what}, so it cannot be split; add data, or "
                "name a column with by= (--by) whose values may lie on different sides"
            )
        return self._take(~second), self._take(second)

    def __add__(self, other: "Corpus") -> "Corpus":
        """A view of these rows and then the other's. A column that one lacks is None there.

        Raises:
            CodeclabError: If their models, settings or numbers of codebooks differ.
        """
        if not isinstance(other, Corpus):
            return NotImplemented
        differences = self.provenance.differences(other.provenance)
        if self.num_codebooks != other.num_codebooks:
            differences.append(f"num_codebooks {self.num_codebooks} against {other.num_codebooks}")
        if (RIGHT_CODES in self._names) != (RIGHT_CODES in other._names):
            differences.append("one channel against two")
        for name in sorted((self._makers.keys() | other._makers.keys()).difference(CODE_COLUMNS)):
            if self._makers.get(name) != other._makers.get(name):
                differences.append(f"the added column {name}")
        if differences:
            raise CodeclabError(
                f"{self._name} and {other._name}: their codes were made differently "
                f"({', '.join(differences)}); tokenize both with one model and its settings"
            )
        folders = list(dict.fromkeys(self.folders + other.folders))
        starts = dict(zip(folders, Corpus(folders)._starts, strict=False))
        theirs = other._indices()
        shifts = [starts[f] - at for f, at in zip(other.folders, other._starts, strict=False)]
        theirs = theirs + np.take(shifts, np.searchsorted(other._starts, theirs, "right") - 1)
        mapped = {
            name: with_one_type(
                name, np.concatenate([self._objects(name), other._objects(name)]), "+"
            )
            for name in self._mapped | other._mapped
        }
        added = {
            name: self._as_added(name).followed_by(other._as_added(name))
            for name in self._added | other._added
        }
        return Corpus(folders, np.concatenate([self._indices(), theirs]), mapped, added)

    def __len__(self) -> int:
        return self._starts[-1] if self._chosen is None else len(self._chosen)

    @overload
    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        place = range(len(self))[operator.index(index)]
        at = place if self._chosen is None else int(self._chosen[place])
        which = bisect.bisect_right(self._starts, at) - 1
        return self._finished(self.folders[which].row(at - self._starts[which]), place)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row for row, _ in self._rows_and_folders())

    def _rows_and_folders(self) -> Iterator[tuple[dict[str, Any], Location]]:
        indices = self._indices()
        folder_of = np.searchsorted(self._starts, indices, "right") - 1
        if (np.diff(indices) >= 0).all():
            stored = (
                row for folder, _, numbers in self._by_folder() for row in folder.rows(numbers)
            )
            rows = (self._finished(row, place) for place, row in enumerate(stored))
        else:
            rows = (self[place] for place in range(len(self)))
        return zip(rows, (self.folders[which].location for which in folder_of), strict=True)

    def _finished(self, stored: dict[str, Any], place: int) -> dict[str, Any]:
        row = self._names | stored
        for name, field in self._joined_fields.items():
            [row[name]] = columns.as_stored([row[name]], field)
        for name, codes in self._added.items():
            row[name] = codes.codes_of(place)
        for name, values in self._mapped.items():
            row[name] = own_copy(values[place])
        return row

    @property
    def _text_copied_from(self) -> str | None:
        return as_source.text_copied_from(self.folders)

    @functools.cached_property
    def _makers(self) -> dict[str, Maker]:
        """What made each column of codes. The corpus's own come first."""
        fields = self._stored_fields | {name: codes.field for name, codes in self._added.items()}
        return {
            name: columns.maker_of(fields[name], self.provenance, self.num_codebooks)
            for name in dict.fromkeys([*CODE_COLUMNS, *fields])
            if name in fields and columns.holds_codes(fields[name])
        }

    @property
    def _code_columns(self) -> set[str]:
        """The columns of codes, and those of their lengths."""
        return {*self._makers, *(maker.samples_column for maker in self._makers.values())}

    def _as_added(self, name: str) -> AddedCodes:
        if name in self._added:
            return self._added[name]
        return AddedCodes.of(self._stored_fields[name], self, name, np.arange(len(self)))

    def _to_match(self) -> same_clips.Rows:
        options = {folder: as_source.options_of(folder) for folder in self.folders}
        facts = self._records(), self._row_audio(), [options[home] for home in self._homes()]
        return same_clips.Rows(self._name, self.provenance, self.columns, self.column, *facts)

    def _with_audio_at(self, root: PathLike | None) -> Source:
        return self.as_source(SourceOptions(audio_root=None if root is None else os.fspath(root)))

    def _homes(self) -> list[CorpusFolder]:
        """Each row's folder."""
        places = np.searchsorted(self._starts, self._indices(), "right") - 1
        return [self.folders[place] for place in places.tolist()]

    @functools.cached_property
    def _fields_by_folder(self) -> dict[str, list[pa.Field]]:
        found: dict[str, list[pa.Field]] = {}
        for folder in self.folders:
            for name in folder.names:
                stored = name if name in folder.schema.names else folder.plan.text_column
                found.setdefault(name, []).append(folder.schema.field(stored).with_name(name))
        return found

    @property
    def _stored_fields(self) -> dict[str, pa.Field]:
        return {name: fields[0] for name, fields in self._fields_by_folder.items()}

    @functools.cached_property
    def _joined_fields(self) -> dict[str, pa.Field]:
        """For each column whose type differs between the folders, the type that holds them all."""
        names = [
            name
            for name, (first, *others) in self._fields_by_folder.items()
            if not all(first.equals(other, check_metadata=True) for other in others)
            and not columns.holds_codes(first)
        ]
        survey = column_types.ColumnSurvey(self._name)
        for folder in self.folders if names else ():
            for _, values in folder.columns(names, np.arange(len(folder))):
                for name in names:
                    survey.add_column(name, values[name])
        return {field.name: field for field in survey.fields()}

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(map(len, self.folders))]

    @functools.cached_property
    def _names(self) -> dict[str, Any]:
        """Every column, as a row in which all are None."""
        stored = (name for folder in self.folders for name in folder.names)
        return dict.fromkeys([*stored, *self._added, *self._mapped])

    @property
    def _plain_names(self) -> list[str]:
        return [name for name in self._names if name not in self._makers]

    def _indices(self) -> np.ndarray:
        return np.arange(len(self)) if self._chosen is None else self._chosen

    def _take(self, places: np.ndarray) -> "Corpus":
        mapped = {name: values[places] for name, values in self._mapped.items()}
        added = {name: codes.take(places) for name, codes in self._added.items()}
        return Corpus(self.folders, self._indices()[places], mapped, added)

    def _by_folder(self) -> Iterator[tuple[CorpusFolder, np.ndarray, np.ndarray]]:
        """Each folder, which of our rows it holds, and their numbers in it."""
        indices = self._indices()
        for folder, start in zip(self.folders, self._starts, strict=False):
            inside = np.flatnonzero((start <= indices) & (indices < start + len(folder)))
            yield folder, inside, indices[inside] - start

    def _records(self) -> np.ndarray:
        records = np.zeros(len(self), RECORD)
        for folder, inside, within in self._by_folder():
            records[inside] = folder.records(within)
        return records if self._chosen is None else splitting.with_keys_of_view(records)

    def _row_audio(self) -> list[RowAudio]:
        """A row whose path or times `map` has changed is sought by those, and then checked."""
        found: dict[int, RowAudio] = {}
        for folder, inside, within in self._by_folder():
            found.update(zip(inside.tolist(), folder.row_audio(within), strict=True))
            roles = as_source.address_columns(folder, self.columns)
            names, rate = list(roles.keys() & self._mapped.keys()), self.provenance.sample_rate
            for places, stored in folder.columns([*names, SAMPLES], within) if names else ():
                for at, place in enumerate(inside[places].tolist()):
                    values = ((roles[n], stored[n][at], self._mapped[n][place]) for n in names)
                    seconds = stored[SAMPLES][at] / rate
                    if any(as_source.names_other_audio(*value, seconds) for value in values):
                        found[place] = replace(found[place], listed=0)
        return [found[place] for place in range(len(self))]

    def _stamps(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for folder, _, within in self._by_folder():
            for audio, stamps in folder.stamps(within).items():
                found.setdefault(audio, []).extend(stamps)
        return found

    def _read(self, names: Sequence[str]) -> Iterator[tuple[np.ndarray, dict[str, list[Any]]]]:
        """Shard by shard: which of our rows it holds, and their values by name."""
        for folder, inside, within in self._by_folder():
            for places, values in folder.columns(names, within):
                for name in values.keys() & self._joined_fields.keys():
                    values[name] = columns.as_stored(values[name], self._joined_fields[name])
                for name in values.keys() & self._mapped.keys():
                    values[name] = list(map(own_copy, self._mapped[name][inside[places]]))
                for name in values.keys() & self._added.keys():
                    values[name] = self._added[name].take(inside[places]).values()
                yield inside[places], values

    def _lazy_rows(self) -> Iterator[tuple[int, LazyRow]]:
        names = self._plain_names
        for places, values in self._read(names):
            for place, *fields in zip(places.tolist(), *values.values(), strict=True):
                yield (
                    place,
                    LazyRow(
                        self.columns,
                        dict(zip(names, fields, strict=True)),
                        functools.partial(self.__getitem__, place),
                    ),
                )

    def _objects(self, name: str) -> np.ndarray:
        return np.fromiter(self._gather([name])[name], object, len(self))

    def _gather(self, names: Sequence[str]) -> dict[str, list[Any]]:
        gathered: dict[str, list[Any]] = {name: [None] * len(self) for name in names}
        for places, values in self._read(names):
            for name, column in gathered.items():
                for place, value in zip(places.tolist(), values[name], strict=True):
                    column[place] = value
        return gathered


def _for_pandas(values: list[Any]) -> "list[Any] | pandas.Series":
    """pandas would turn whole numbers with gaps into floats, and so round long ids."""
    import pandas

    if any(
        isinstance(value, str) and not value.isascii() and not column_types.is_utf8(value)
        for value in values
    ):
        return pandas.Series(values, dtype=object)  # as for a file name that is not UTF-8
    if set(map(type, values)) == {int, type(None)}:
        fits = all(value is None or abs(value) < 2**63 for value in values)
        return pandas.Series(values, dtype="Int64" if fits else object)
    return values
