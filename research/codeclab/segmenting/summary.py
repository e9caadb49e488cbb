"""What a run of `segment` kept and left out."""

import dataclasses

from codeclab.corpus.format.shards import Failure
from codeclab.segmenting import folder as files


@dataclasses.dataclass(frozen=True)
class Summary:
    """Of the whole output, with what earlier runs and other parts did. It is also a path to it.

    Attributes:
        folder: The output, which is a source for every command.
        recordings: The source's rows.
        segmented: How many of them this run worked on.
        missing: How many are left to other parts. Until those end, the clips are not written.
        gone: Recordings that the source no longer has, whose clips this run took out.
        clips: The lines of `metadata.jsonl`.
        hours: Their length.
        left_out: The hours that are in no clip, by cause.
        unsaid_words: Words of the texts that nobody says.
        corrected: Lines that you edited or added.
        deleted: Clips that you deleted.
        failures: The recordings that gave no clips, each with its `id` and `cause`.
    """

    folder: str
    recordings: int
    segmented: int
    missing: int = 0
    gone: int = 0
    clips: int = 0
    hours: float = 0.0
    left_out: dict[str, float] = dataclasses.field(default_factory=dict)
    unsaid_words: int = 0
    corrected: int = 0
    deleted: int = 0
    failures: list[Failure] = dataclasses.field(default_factory=list)

    def __fspath__(self) -> str:
        return self.folder

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        done = f"segmented {self.segmented:,} of {counted(self.recordings, 'recording')}"
        if self.missing:
            return [f"{self.folder}: {done}; {self.missing:,} of other parts are still to come"]
        lines = [f"{self.folder}: kept {counted(self.clips, 'clip')}, {self.hours:,.3f} h; {done}"]
        lines += [f"  left out {hours:,.3f} h: {cause}" for cause, hours in self.left_out.items()]
        if self.unsaid_words:
            lines.append(f"  left out {counted(self.unsaid_words, 'word')} that nobody says")
        if self.gone:
            lines.append(
                f"  removed the clips of {counted(self.gone, 'recording')} no longer in the source"
            )
        if self.corrected or self.deleted:
            lines.append(
                f"  kept your corrections: {self.corrected:,} edited or added, "
                f"{self.deleted:,} deleted"
            )
        return [*lines, f"  look and listen: {self.folder.rstrip('/')}/{files.PAGE}"]

    @property
    def where_failures_are(self) -> str:
        where = f"{self.folder.rstrip('/')}/{files.FAILURES}"
        when = " once all parts have ended" if self.missing else ""
        return f"{counted(len(self.failures), 'recording')} failed; see {where}{when}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
