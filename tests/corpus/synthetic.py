"""Corpora of made-up codes, which need no model."""

import numpy as np

from codeclab.corpus.format import shards
from codeclab.corpus.format.records import RECORD
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.settings import Settings
from codeclab.corpus.job.planning import CodecFacts, make_plan
from codeclab.formats.provenance import Provenance
from codeclab.sources.base import SourceOptions
from codeclab.sources.memory import MemorySource
from codeclab.storage.locations import Location


def write_corpus(path, fields, clips, shard_rows=100, weights="a"):
    """One row for each of `fields`, with the codes in `clips`."""
    rows = [{"audio": f"{number}.wav"} | row for number, row in enumerate(fields)]
    listing = Listing(MemorySource(rows, SourceOptions()))
    made_by = Provenance("nano", weights, None, "float32", 16000, 320, 2048)
    codec = CodecFacts(made_by, clips[0].shape[1])
    plan, folder = (
        make_plan(listing, codec, Settings(shard_rows=shard_rows), None),
        Location.of(path),
    )
    plan.save(folder)
    for number, (row, codes) in enumerate(zip(rows, clips, strict=True)):
        row |= {"audio_codes": codes, "num_frames": len(codes), "source_row": number}
        row["num_samples"] = 320 * len(codes)
    for shard in range(plan.num_shards):
        numbers = plan.rows_of(shard)
        records = np.ones(len(numbers), RECORD)
        records["row"], records["tie"] = numbers, 0
        records["listed"] = records["key"] = listing.hashes(numbers)
        data, footer = shards.serialize(
            plan, shards.Content(shard, plan.digests[shard], [rows[n] for n in numbers], records)
        )
        shards.store(folder, data, footer, b"")
    return path
