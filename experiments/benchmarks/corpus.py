"""`codeclab tokenize` from files on disk to shards, beside the official script's loop.

    python experiments/benchmarks/corpus.py --peer-python .venv-peer/bin/python

About 6 minutes on two cores, and 2 more the first time, when it writes 2 GB of made-up codes to
the cache folder. The results are in docs/benchmarks.md.
"""

import argparse
import functools
import json
import shutil
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import soundfile
import soxr

import codeclab
from codeclab.corpus.format import shards
from codeclab.corpus.format.own_columns import LEVELS
from codeclab.corpus.format.records import RECORD
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.settings import Settings
from codeclab.corpus.job.planning import CodecFacts, make_plan
from codeclab.formats import audio
from codeclab.runtime.engine import Runner
from codeclab.runtime.tape import Chunk
from codeclab.sources.base import SourceOptions
from codeclab.sources.detect import open_source
from codeclab.storage.files import atomic_path, cache_dir
from codeclab.storage.locations import Location
from common import RATE, load, main, ours, peer_command, report, speech, stand_in, take_turns
from worker import Worker


class Ours:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.waves: list[np.ndarray] = []

    @functools.cached_property
    def tok(self) -> codeclab.Tokenizer:
        return load(self.args)

    def open(self, folder: str) -> None:
        self.corpus = codeclab.open_corpus(folder)
        self.random = np.random.default_rng(0)

    def shuffled(self, reads: int) -> None:
        """Whole rows, with their fields and codes, on one thread."""
        for number in self.random.integers(len(self.corpus), size=reads):
            assert self.corpus[number]["source_row"] == number

    def by_row_groups(self, folder: str, reads: int) -> None:
        files, random = sorted(Path(folder, "data").iterdir()), np.random.default_rng(0)
        for number in random.integers(len(files), size=reads):
            parquet = pq.ParquetFile(files[number])
            group = parquet.read_row_group(
                random.integers(parquet.num_row_groups), use_threads=False
            )
            group.slice(0, 1).to_pylist()

    def own_memory(self) -> int:
        """Resident bytes that are no file's, on Linux."""
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("RssAnon:")[2].split()[0])

    def plan(self, manifest: str) -> int:
        listing = Listing(open_source(manifest, SourceOptions()))
        return make_plan(
            listing, CodecFacts.of(self.tok.codec, Settings()), Settings(), None
        ).num_shards

    def tokenize(self, manifest: str) -> float:
        """Returns the share of the computed samples that were padding."""
        counts, step = np.zeros(2), Runner.step

        def counted(runner: Runner, chunk: Chunk) -> object:
            counts[:] += sum(span.positions for span in chunk.spans), chunk.values.size
            return step(runner, chunk)

        with tempfile.TemporaryDirectory() as out, mock.patch.object(Runner, "step", counted):
            codeclab.tokenize(manifest, out, self.tok, progress=False)
        return 1 - counts[0] / counts[1]

    def in_memory(self, manifest: str) -> None:
        if not self.waves:
            rows = map(json.loads, Path(manifest).read_text().splitlines())
            self.waves = [np.concatenate(list(audio.read_file(r["audio"], RATE))) for r in rows]
        self.tok.encode_batch(self.waves, RATE, progress=False)


def write_manifest(path: Path, files: list[Path], rows: int) -> Path:
    with path.open("w") as file:
        for i in range(rows):
            row = {"id": f"utt{i}", "audio": str(files[i % len(files)]), "text": f"Sentence {i}."}
            print(json.dumps(row), file=file)
    return path


def write_clips(work: Path, seconds: np.ndarray, rate: int, suffix: str = "flac") -> list[Path]:
    paths = [work / f"{i}.{suffix}" for i in range(len(seconds))]
    for i, (path, length) in enumerate(zip(paths, seconds, strict=True)):
        soundfile.write(path, soxr.resample(speech(length, start=3 * i), RATE, rate), rate)
    return paths


def speed(args: argparse.Namespace, work: Path) -> None:
    count, batches = (12, (1, 2, 4)) if args.device == "cpu" else (2048, (8, 32, 64))
    seconds = np.random.default_rng(0).permutation(np.linspace(1, 15, count))
    print(f"{count} FLAC files of 1 to 15 s at 16 kHz")
    manifest = write_manifest(work / "rows.jsonl", write_clips(work, seconds, 16000), count)
    with ours(args) as us, Worker(*peer_command(args)) as peer:

        def timed(worker: Worker, method: str, **options: object) -> float:
            return worker.call(method, manifest=manifest, **options).seconds

        padding = us.call("tokenize", manifest=manifest).value
        timed(us, "in_memory")
        script = functools.partial(timed, peer, "prepare", out=work / "peer.jsonl")
        script(batch=batches[0])
        best = min(batches, key=lambda batch: script(batch=batch))
        turns = {
            "ours": lambda: timed(us, "tokenize"),
            "memory": lambda: timed(us, "in_memory"),
            "peer": lambda: script(batch=best),
        }
        times = take_turns(turns, args.rounds)
    report("ours from files to shards, times real time", seconds.sum() / times["ours"])
    report(f"the official loop (batch {best}), times real time", seconds.sum() / times["peer"])
    report("ours / the official loop", times["peer"] / times["ours"], least=2)
    report("ours / ours from memory", times["memory"] / times["ours"], least=0.9)
    report("work spent on padding, %", 100 * padding, most=10)


def scaling(args: argparse.Namespace, work: Path) -> None:
    print("from 10,000 to 100,000 rows of 80 ms with the tiny model, each in a fresh process")
    files, tiny = write_clips(work, np.full(100, 0.08), RATE, "wav"), stand_in("qwen-tiny")

    def measure(method: str, rows: int) -> tuple[float, int]:
        with ours(args, model=tiny) as us:
            us.call("tokenize", manifest=write_manifest(work / "warm.jsonl", files, 300))
            return us.call(method, manifest=write_manifest(work / "rows.jsonl", files, rows))[1:]

    measure("tokenize", 600)  # fills the cache of programs
    small, large = measure("tokenize", 10_000), measure("tokenize", 100_000)
    report("rows a second", 100_000 / large[0])
    report("time for 100,000 / for 10,000", large[0] / small[0], most=11)
    report("peak memory for 10,000, GB", small[1] / 1e9)
    report("peak memory for 100,000 / for 10,000", large[1] / small[1], most=1.2)
    report("planning a million rows, s", measure("plan", 1_000_000)[0])


def made_up_corpus(rows: int, work: Path, lengths: range = range(12, 138)) -> Path:
    """Random codes in Qwen's shape, by default of 1 to 11 s, with ids, speakers and transcripts."""
    path = cache_dir() / "stand-in" / f"corpus-v3-{rows}-{lengths.start}-{lengths.stop}"
    if path.exists():
        return path
    random = np.random.default_rng(0)
    words = [f"w{number:04}" for number in range(10_000)]
    with (work / "rows.jsonl").open("w") as file:
        for i in range(rows):
            text = " ".join(words[number] for number in random.integers(len(words), size=16))
            row = {"id": f"utt{i}", "audio": f"clips/{i}.flac", "speaker": i // 500, "text": text}
            print(json.dumps(row), file=file)
    listing = Listing(open_source(work / "rows.jsonl", SourceOptions()))
    codec = CodecFacts.of(codeclab.load(stand_in("qwen-full")).codec, Settings())
    planned, listed = make_plan(listing, codec, Settings(), None), listing.source.scan()

    with atomic_path(path) as partial:
        planned.save(folder := Location.of(partial))
        for shard in range(planned.num_shards):
            numbers, stored = planned.rows_of(shard), []
            for number, frames in zip(numbers, random.choice(lengths, len(numbers)), strict=True):
                codes = random.integers(2048, size=(frames, 16), dtype=np.int32)
                own = {
                    "num_frames": frames,
                    "num_samples": 1920 * int(frames),
                    "source_row": number,
                    **dict(zip(LEVELS, random.random(3).tolist(), strict=True)),
                }
                stored.append(next(listed).fields | {"audio_codes": codes} | own)
            records = np.ones(len(numbers), RECORD)
            records["row"], records["listed"] = numbers, listing.hashes(numbers)
            content = shards.Content(shard, planned.digests[shard], stored, records)
            shards.store(folder, *shards.serialize(planned, content), stamps=b"")
    return path


def shuffled(args: argparse.Namespace, work: Path) -> None:
    print("shuffled reads of a million rows of about 6 s, on one thread")
    small, large = (made_up_corpus(rows, work) for rows in (100_000, 1_000_000))
    shutil.rmtree(large / "_index", ignore_errors=True)
    with ours(args) as us, ours(args) as peer, ours(args) as tenth:
        opening = us.call("open", folder=large)
        indexing = us.call("shuffled", reads=20_000)
        early = us.call("own_memory").value
        turns = {
            "ours": lambda: us.call("shuffled", reads=100_000).seconds / 100_000,
            "peer": lambda: peer.call("by_row_groups", folder=large, reads=500).seconds / 500,
        }
        times = take_turns(turns, args.rounds)
        late = us.call("own_memory").value
        tenth.call("open", folder=small)
        tenth.call("shuffled", reads=10_000)
        of_a_tenth = tenth.call("own_memory").value
    sizes = {k: sum(p.stat().st_size for p in (large / k).iterdir()) for k in ("data", "_index")}
    report("opening it, s", opening.seconds)
    report("making its index, s", indexing.seconds)
    report("rows a second, with the files in the system's cache", 1 / times["ours"], least=30_000)
    report("the same through pyarrow's row groups", 1 / times["peer"])
    report("ours / pyarrow's row groups", times["peer"] / times["ours"])
    report("memory apart from mapped files, GB", late / 1e9)
    report("the same at the end / after the first reads", late / early, most=1.05)
    report("the same for 1,000,000 rows / for 100,000", late / of_a_tenth, most=1.2)
    report("the shards, GB", sizes["data"] / 1e9)
    report("the index / the shards, %", 100 * sizes["_index"] / sizes["data"])


def reader(args: argparse.Namespace, work: Path) -> None:
    print("decoding and resampling 10 s files on one core, times real time")
    for suffix, rate in (("wav", 24000), ("flac", 16000), ("mp3", 44100), ("ogg", 48000)):
        files = write_clips(work, np.full(5, 10.0), rate, suffix)
        list(audio.read_file(files[0], RATE))
        start = time.perf_counter()
        samples = sum(len(block) for path in 10 * files for block in audio.read_file(path, RATE))
        report(f"{suffix} at {rate} Hz", samples / RATE / (time.perf_counter() - start))


if __name__ == "__main__":
    main(__doc__, "qwen-full", {f.__name__: f for f in (speed, scaling, shuffled, reader)}, Ours)
