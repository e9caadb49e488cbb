"""What a user chose for one run of `tokenize`, and what the run did."""

import dataclasses
from collections.abc import Sequence

from codeclab.corpus.format import layout
from codeclab.corpus.format.plan import Origin
from codeclab.corpus.preparation.options import Preparation
from codeclab.hosts import Part


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `codeclab.tokenize`, checked."""

    num_codebooks: int | None = None
    latents: str | None = None
    preparation: Preparation = Preparation()  # noqa: RUF009
    shard_rows: int | None = None  # by default the stored plan's, or chosen from the row count
    part: Part = Part(0, 1)  # noqa: RUF009
    workers: int | None = None
    progress: bool = True
    update: bool = False
    prune: bool = False
    trust_version_1: bool = False
    origins: Sequence[Origin] = ()


@dataclasses.dataclass(frozen=True)
class Summary:
    """Of one host's part, with what earlier runs did."""

    folder: str
    part: Part
    rows: int
    hours: float
    failures: int  # source rows
    dropped: int  # source rows that a transform dropped, or that trimming found silent
    shards: int
    written: int  # shards, by this run
    encoded: int  # source rows, by this run
    removed: int  # rows that the corpus had, by this run
    missing: int  # shards of other parts that are not there yet
    lost_texts: int = 0  # pieces, by this run, whose transcript had no times to divide it by
    cuts_in_speech: int = 0  # cuts, by this run, that found no pause

    def __str__(self) -> str:
        share = f"part {self.part} of " if self.part.hosts > 1 else ""
        done = f"wrote {self.written} of {self.shards} shards"
        if self.written and self.encoded != self.rows + self.dropped:
            done += f", encoding {self.encoded:,} of the source's rows"
        clauses = {
            f"{share}{self.folder}: {self.rows:,} rows, {self.hours:,.3f} h": True,
            done: True,
            f"removed {self.removed:,} rows": self.removed,
            f"the preparation dropped {self.dropped:,} rows": self.dropped,
            f"{self.lost_texts:,} pieces have no text": self.lost_texts,
            f"{self.cuts_in_speech:,} cuts found no pause": self.cuts_in_speech,
            "`codeclab segment` cuts between sentences, and divides texts that have no times": (
                self.lost_texts or self.cuts_in_speech
            ),
            f"{self.missing} of other parts are still to come": self.missing,
        }
        return "; ".join(clause for clause, applies in clauses.items() if applies)

    @property
    def where_failures_are(self) -> str:
        return f"{self.failures:,} rows failed; they are listed in {self.folder}/{layout.FAILURES}"
