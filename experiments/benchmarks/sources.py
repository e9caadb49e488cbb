"""Planning and reading a source as `tokenize` does, with no model behind it to hide the cost.

    python experiments/benchmarks/sources.py

About 4 minutes on two cores. The results are in docs/benchmarks.md.
"""

import argparse
import functools
import io
import json
import tarfile
import tempfile
import time
from pathlib import Path
from unittest import mock

import av
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import soxr

from codeclab.ahead import default_workers
from codeclab.corpus.format.plan import FORMAT_VERSION
from codeclab.corpus.inputs.decode_row import Request
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.prefetch import Readers, RowsToRead
from codeclab.corpus.preparation.options import Preparation
from codeclab.corpus.preparation.pieces import Rules
from codeclab.sources.base import SourceOptions
from codeclab.sources.detect import open_source
from codeclab.storage.scratch import Scratch
from common import RATE, describe_machine, report, speech, take_turns
from slow_store import slow_store

CONTAINERS = {  # each one's codec and rate
    "wav": ("pcm_s16le", 16000),
    "w64": ("pcm_s16le", RATE),  # nothing to decode or resample: the cheapest pass there is
    "flac": ("flac", 16000),
    "mp3": ("libmp3lame", 44100),
    "m4a": ("aac", 44100),
    "opus": ("libopus", 48000),
    "webm": ("libopus", 48000),
}
SEGMENT_SECONDS, CLIP_SECONDS, DELAY = 3, 10, 0.04


def plan_and_read(where: object) -> float:
    """Returns the seconds taken."""
    start = time.perf_counter()
    source = open_source(str(where), SourceOptions())
    request = Request(
        Rules(Preparation(), RATE), None, Listing(source).started, FORMAT_VERSION, only_hash=True
    )
    with Readers(default_workers()) as readers:
        for loaded in readers.load(RowsToRead(source.reader, source.scan(), request)):
            if loaded.seen.fault:
                raise SystemExit(loaded.seen.fault)
    return time.perf_counter() - start


def write_recording(path: Path, seconds: int) -> None:
    """Encoding is slow, so half a minute's packets are written again and again."""
    codec, rate = CONTAINERS[path.suffix[1:]]
    wave = soxr.resample(speech(30), RATE, rate)
    if path.suffix in (".wav", ".w64", ".flac"):
        soundfile.write(path, np.resize(wave, seconds * rate), rate, "PCM_16")
        return
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        frame = av.AudioFrame.from_ndarray(wave[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        packets = [(bytes(packet), packet.duration or 0) for packet in stream.encode(frame)]
        size = packets[-1][1]
        for number in range((seconds + 1) * rate // size):
            packet = av.Packet(packets[number % len(packets)][0])
            packet.stream, packet.time_base = stream, stream.codec_context.time_base
            packet.pts = packet.dts = number * size
            packet.duration = size
            container.mux(packet)


def write_segments(path: Path, audio: str, order: np.ndarray) -> Path:
    times = ({"offset": SEGMENT_SECONDS * i, "duration": SEGMENT_SECONDS} for i in order.tolist())
    path.write_text("".join(json.dumps({"audio": audio, **row}) + "\n" for row in times))
    return path


def segments(args: argparse.Namespace, work: Path) -> None:
    count = 60 * args.minutes // SEGMENT_SECONDS
    print(f"{count} segments of {SEGMENT_SECONDS} s / one pass over their recording")
    orders = {
        "in order": np.arange(count),
        "reversed": np.arange(count)[::-1],
        "shuffled": np.random.default_rng(0).permutation(count),
    }
    for suffix in args.containers:
        write_recording(audio := work / f"talk.{suffix}", 60 * args.minutes)
        manifests = {"whole": work / "whole.jsonl"}
        manifests["whole"].write_text(json.dumps({"audio": audio.name}))
        for name, order in orders.items():
            manifests[name] = write_segments(work / f"{name}.jsonl", audio.name, order)
        turns = {name: functools.partial(plan_and_read, path) for name, path in manifests.items()}
        times = take_turns(turns, args.rounds)
        report(f"{suffix}: one pass, s", times["whole"])
        for name in orders:
            report(f"{suffix}: {name}", times[name] / times["whole"], most=2)


def write_shards(bucket: Path, kind: str, shards: int, rows: int) -> Path:
    clips = []
    for i in range(10):
        wave = soxr.resample(speech(CLIP_SECONDS, start=3 * i), RATE, 16000)
        soundfile.write(file := io.BytesIO(), wave, 16000, format="FLAC")
        clips.append(file.getvalue())
    (folder := bucket / f"{shards}-{kind}").mkdir(parents=True)
    for shard in range(shards):
        path = folder / f"part-{shard}.{kind}"
        audio = [clips[i % len(clips)] for i in range(rows // shards)]
        if kind == "parquet":
            cells = [{"bytes": data, "path": f"{i}.flac"} for i, data in enumerate(audio)]
            table = pa.table({"audio": cells, "text": ["A sentence."] * len(audio)})
            # The clips repeat, so a dictionary would shrink the file as no real one shrinks.
            pq.write_table(table, path, 100, use_dictionary=False, compression="none")
            continue
        with tarfile.open(path, "w") as tar:
            for i, data in enumerate(audio):
                for name, content in ((f"{i}.flac", data), (f"{i}.txt", b"A sentence.")):
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    return folder


def store(args: argparse.Namespace, work: Path) -> None:
    print(f"{args.rows} FLAC clips of {CLIP_SECONDS} s, from S3 with {1000 * DELAY:g} ms of delay")
    small = Scratch(16 << 20)  # for the lists of members, and no room for whole shards
    with slow_store(work, DELAY) as sent:

        def compare(what: str, local: Path, size: int, aim: float | None = 0.5) -> None:
            def remote() -> float:
                fsspec.filesystem("s3").invalidate_cache()
                sent.value = 0
                return plan_and_read(f"s3://{local.relative_to(work)}")

            times = take_turns({"local": lambda: plan_and_read(local), "s3": remote}, args.rounds)
            report(f"{what}: local, s", times["local"])
            report(f"{what}: rate / local rate", times["local"] / times["s3"], least=aim)
            report(f"{what}: bytes fetched / bytes", sent.value / size, most=1.3)

        for kind, shards in (("tar", 1), ("tar", 16), ("parquet", 1), ("parquet", 16)):
            folder = write_shards(work / "speech", kind, shards, args.rows)
            size = sum(path.stat().st_size for path in folder.iterdir())
            compare(f"{shards} {kind}", folder, size)
            if shards > 1:
                with mock.patch(
                    "codeclab.sources.shards.webdataset.shared_scratch", return_value=small
                ):
                    compare(f"{shards} {kind}, too large to keep", folder, size)

        for name, seconds in (("talk.wav", 240), ("talk.flac", 1800), ("talk.mp3", 1800)):
            write_recording(audio := work / "speech" / name, seconds)
            order = np.random.default_rng(0).permutation(seconds // SEGMENT_SECONDS)[:40]
            manifest = write_segments(work / "speech" / "rows.jsonl", name, order)
            size = audio.stat().st_size
            compare(f"40 segments of {name}, {size / 1e6:.1f} MB", manifest, size, aim=None)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (segments, store)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contestant takes")
    parser.add_argument("--minutes", type=int, default=60, help="of the long recording")
    parser.add_argument("--containers", nargs="+", choices=CONTAINERS, default=list(CONTAINERS))
    parser.add_argument("--rows", type=int, default=1600, help="in the shards")
    arguments = parser.parse_args()
    describe_machine("cpu")
    for chosen in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            sections[chosen](arguments, Path(scratch))
