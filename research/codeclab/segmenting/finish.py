"""The end of a run: the recordings' records and the user's corrections become the manifest."""

import collections
import dataclasses
import json
import shlex
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from codeclab.corpus.format.shards import Failure
from codeclab.segmenting import folder as files
from codeclab.segmenting.causes import Cause
from codeclab.segmenting.corrections import Corrections, Ledger, Line, Mark, Origin
from codeclab.segmenting.page import Page
from codeclab.segmenting.records import Record
from codeclab.segmenting.rows import rows_of
from codeclab.segmenting.summary import Summary
from codeclab.storage.files import atomic_write
from codeclab.storage.locations import Location

_DELETED, _FAILED = "deleted by you", "in recordings that failed"


class Listed(NamedTuple):
    """What the driver keeps of each of the source's rows."""

    id: str
    number: int
    file: str
    line: int
    where: str
    fault: str | None = None  # if it is not even given to a worker

    def failure(self, cause: str) -> Failure:
        named = {"source_row": self.number, "id": self.id, "file": self.file, "line": self.line}
        return named | {"cause": f"{self.where}: {cause}"}


def finish(
    folder: Location,
    listed: Sequence[Listed],
    summary: Summary,
    dropped: Collection[str],
    page: Page,
    on_failure: Callable[[Failure], None],
) -> Summary:
    """`on_failure` hears only of the failures that show here. Others were told of before."""
    corrections, totals = Corrections(folder, dropped), _Totals()
    ledger: Ledger = {}
    if corrections.recordings():
        corrections.follow({e.id: Origin.of(files.load_record(folder, e.id)) for e in listed})

    def lines() -> Iterator[Line]:
        for each in listed:
            if each.fault:
                totals.failures.append(each.failure(each.fault))
                continue
            record = files.load_record(folder, each.id) or Record(each.id, fault=_LOST)
            rows, failure, origin = list(rows_of(record)), record.failure, Origin.of(record)
            has_moved = bool(origin.audio) and not corrections.still_fit(each.id, origin, rows)
            if has_moved and not failure:
                on_failure(each.failure(failure := _moved(each.id)))
            if failure or record.place is None:
                totals.failures.append(each.failure(str(failure)))
                own, ledger[each.id] = corrections.without_clips(each.id, has_moved=has_moved)
            else:
                own, ledger[each.id] = corrections.merged(each.id, origin, rows)
            deleted = totals.add(own, corrections.lines(each.id), ledger[each.id].removed)
            totals.add_left_out(record, has_failed=bool(failure))
            page.add(record, own, deleted, failure)
            yield from own
        for name in corrections.recordings():
            if name not in ledger:  # the source no longer has it
                own, entry = corrections.without_clips(name)
                ledger.update({name: entry} if own or entry.removed else {})
                totals.add(own, own, [])
                totals.counts["gone"] += corrections.has_clips(name)
                yield from own

    with tempfile.TemporaryFile() as spool:
        spool.writelines(f"{line.text}\n".encode(errors="backslashreplace") for line in lines())
        with corrections.replacing(ledger):
            _replace(folder / files.MANIFEST, spool)
    if totals.failures:
        (folder / files.FAILURES).write(
            "".join(f"{json.dumps(f)}\n" for f in totals.failures).encode()
        )
    else:
        (folder / files.FAILURES).remove()
    summary = totals.filled(summary)
    page.write(summary)
    return summary


_LOST = "its record in the output is damaged; run the command again"


def _moved(recording: str) -> str:
    return (
        "its audio has changed, so the lines that you corrected no longer fit it; restore the "
        f"audio, or give them up with --drop-corrections {shlex.quote(recording)}"
    )


def _replace(file: Location, content: IO[bytes]) -> None:
    """A file that would not change is left alone, since an editor may have it open."""

    def blocks(opened: IO[bytes]) -> Iterator[bytes]:
        opened.seek(0)
        return iter(lambda: opened.read(1 << 20), b"")

    if file.is_file() and file.size() == content.tell():
        with file.open() as old:
            if all(a == b for a, b in zip(blocks(old), blocks(content), strict=False)):
                return
    if file.local:
        with atomic_write(Path(file.path)) as new:
            new.writelines(blocks(content))
    else:
        file.write(b"".join(blocks(content)))


class _Totals:
    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.counts = collections.Counter[str]()
        self._seconds = 0.0
        self._left_out: dict[str, float] = collections.defaultdict(float)

    def add(self, lines: list[Line], corrected: list[Line], removed: list[Mark]) -> list[Mark]:
        """Count a recording's lines. Gives the `removed` rows that no line took the place of."""
        deleted = [
            mark
            for mark in removed
            if not any(own.mark.start < mark.end and mark.start < own.mark.end for own in corrected)
        ]
        self.counts.update(clips=len(lines), corrected=len(corrected), deleted=len(deleted))
        self._seconds += sum(line.mark.end - line.mark.start for line in lines)
        self._left_out[_DELETED] += sum(mark.end - mark.start for mark in deleted)
        return deleted

    def add_left_out(self, record: Record, has_failed: bool) -> None:
        if record.result is None:
            return
        found = record.result.segmented
        if has_failed:
            self._left_out[_FAILED] += found.seconds
            return
        for each in found.left_out:
            self._left_out[each.cause.value] += each.end - each.start
        used = sum(each.end - each.start for each in (*found.clips, *found.left_out))  # type: ignore[attr-defined]
        self._left_out[Cause.NO_SPEECH.value] += max(found.seconds - used, 0)
        self.counts["unsaid_words"] += found.unsaid_words

    def filled(self, summary: Summary) -> Summary:
        largest_first = sorted(self._left_out.items(), key=lambda item: -item[1])
        return dataclasses.replace(
            summary,
            hours=self._seconds / 3600,
            left_out={cause: seconds / 3600 for cause, seconds in largest_first if seconds},
            failures=self.failures,
            **self.counts,  # type: ignore[arg-type]
        )
