"""One command for a new host: Mimi's codes and speed, in a race with transformers' where it is.

    python experiments/benchmarks/device.py --json host.json

With no network, pass `--model FOLDER`, or `--model stand-in` for seeded weights of Mimi's size.
The first three sections give parity and the main ratio. Each runs in a process of its own, so one
that fails or runs out of time or memory stops no other, and each figure is written as it comes.
"""

import argparse
import functools
import importlib.util
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soundfile

import codeclab
from codeclab.tokenizer.pools import DecodeStreamPool, StreamPool
from common import HERE, RATE, REFERENCE, published, report, save_clips, speech, stand_in
from worker import Worker, step_times

MIMI = "kyutai/mimi"
NEAR_TIE = 1e-4  # where two rows are this close, relatively, rounding may choose either
LARGEST_ERROR = 1e-4  # of a decoded sample
EXACT_CLIPS = 8  # that the peer also encodes in float64
Figures = Iterator[tuple[str, float | str]]


class Host:
    """The sections. They start JAX or torch, so each is called in a process of its own."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.work: Path = args.work
        self.rounds = 1 if args.quick else 3
        self.clip_seconds = 0.8 if args.quick else 10

    @functools.cached_property
    def folder(self) -> Path:
        if self.args.model != "stand-in":
            return published(MIMI) if self.args.model == MIMI else Path(self.args.model)
        if not (folder := self.work / "stand-in").exists():
            config = codeclab.models.MimiConfig
            networks = codeclab.models.build(config.tiny() if self.args.quick else config())
            codeclab.Tokenizer.from_modules(*networks).save(folder)
        return folder

    def load(self, precision: str = "float32", folder: Path | None = None) -> codeclab.Tokenizer:
        return codeclab.load(folder or self.folder, precision=precision, mesh=self.args.devices)  # type: ignore[arg-type]

    def timed(self, work: Callable[[], object]) -> float:
        """The median, after a first turn that compiles."""
        return statistics.median([seconds_of(work) for _ in range(1 + self.rounds)][1:])

    def clips(self, tok: codeclab.Tokenizer) -> list[np.ndarray]:
        """Enough for an accelerator's widest batches. The peer gets the same file."""
        if not (path := self.work / "clips.npz").exists():
            on_cpu = tok.mesh.devices.flat[0].platform == "cpu"
            count = (2 if self.args.quick else 8) if on_cpu else 256 * tok.mesh.size
            save_clips(path, np.full(count, self.clip_seconds))
        return list(np.load(path).values())

    def parity(self, name: str) -> Figures:
        """Against the stored codes of the model's reference, alone and in the widest batch."""
        tok = self.load(folder=None if name == "mimi" else stand_in(name))
        yield "devices", f"{tok.mesh.size} x {tok.mesh.devices.flat[0].device_kind}"
        expected = np.load(REFERENCE / name / "expected.npz")
        reference, wave = expected["codes_whole"], speech()
        found = [tok.encode(wave, RATE)]
        found += tok.encode_batch([wave, *self.clips(tok)], RATE, progress=False)[:1]
        yield "codes that differ, %", 100 * float(np.mean(np.array(found) != reference))
        wrong = sum(wrong_frames(codes, reference, expected["margin_whole"]) for codes in found)
        if name == "mimi":
            theirs = expected["decoded_tail_32"]
            decoded = tok.decode(reference)[-len(theirs) :]
        else:
            theirs = expected["decoded"]
            decoded = tok.decode(reference[: len(theirs) // tok.provenance.hop])
        error = float(np.abs(decoded - theirs).max())
        yield "largest error of a sample, in millionths", 1e6 * error
        if wrong or not error <= LARGEST_ERROR:
            raise SystemExit(f"{wrong} frames have wrong codes, and samples are off by {error:.2g}")

    def encoding(self, precision: str) -> Figures:
        tok = self.load(precision)
        clips = self.clips(tok)
        encode = functools.partial(tok.encode_batch, clips, RATE, progress=False)
        speed = len(clips) * self.clip_seconds / self.timed(encode) / tok.mesh.size
        yield "times real time on each device", speed
        first = [np.asarray(codes).T.ravel() for codes in encode()[:EXACT_CLIPS]]
        np.save(self.work / f"codes of ours in {precision}.npy", first)
        (self.work / f"speed in {precision}").write_text(str(speed))

    def peer(self, form: str) -> Figures:
        """transformers' `MimiModel` on one device. "compiled" keeps the TF32 that it ships with."""
        ask = self.args.peer_python, "-c", "import torch; print(torch.cuda.device_count())"
        device = "cuda" if int(subprocess.check_output(ask)) else "cpu"
        yield "device", device
        count = EXACT_CLIPS if form == "float64" else 256
        clips = list(np.load(self.work / "clips.npz").values())[:count]
        np.savez(self.work / "peer.npz", *clips)
        options = self.folder, "--device", device, "--form", form
        with Worker(self.args.peer_python, HERE / "torch_peer.py", *options) as peer:
            peer.call("read", clips=self.work / "peer.npz")
            speeds = []
            for batch in (16, 64, 4) if device == "cuda" and form != "float64" else (1,):
                encode = functools.partial(peer.call, "encode", batch=batch)
                fits, seconds, _ = encode()
                if fits and form != "float64":
                    yield f"batch {batch}: first turn, s", seconds
                    speeds.append(len(clips) * self.clip_seconds / self.timed(encode))
                    yield f"batch {batch}: times real time", speeds[-1]
            peer.call("save_codes", out=self.work / f"codes of the peer, {form}.npy")
        if speeds:
            ours = float((self.work / "speed in float32").read_text())
            yield "ours in float32 / the peer's best", ours / max(speeds)

    def exactness(self) -> Figures:
        """The share of each contestant's codes that differ from the peer's in float64."""
        exact = np.load(truth := self.work / "codes of the peer, float64.npy")
        for path in sorted(set(self.work.glob("codes of *.npy")) - {truth}):
            differ = np.load(path)[: len(exact)] != exact
            yield f"{path.stem}: differ, %", 100 * float(differ.mean())

    def latency(self) -> Figures:
        import jax

        jax.config.update("jax_enable_compilation_cache", False)
        tok = self.load()
        clips = self.clips(tok)
        for name, some in {"one clip": clips[:1], "a batch": clips}.items():
            work = functools.partial(tok.encode_batch, some, RATE, progress=False)
            first, later = seconds_of(work), self.timed(work)
            yield f"{name}: ms", 1000 * later
            yield f"{name}: to compile, s", max(first - later, 0)
        stream, pieces = tok.stream(), clips[0].reshape(-1, tok.provenance.hop)
        pushes = [seconds_of(functools.partial(stream.push, piece)) for piece in pieces]
        yield "a stream's push of one frame, ms", 1000 * statistics.median(pushes)

    def streams(self) -> Figures:
        """Full pools, a frame of 8 codebooks at a time. live.py has the race with moshi."""
        tok = self.load()
        on_cpu = tok.mesh.devices.flat[0].platform == "cpu"
        callers = (2 if self.args.quick else 32) if on_cpu else 256 * tok.mesh.size
        kept = min(8, tok.num_codebooks)
        samples = speech(1 / tok.frame_rate, start=1)
        steps = 5 if self.args.quick else 100
        for name in ("encoding", "decoding"):
            if name == "encoding":
                times = push_times(tok.streams(callers, num_codebooks=kept), samples, steps)
            else:
                times = push_times(tok.decode_streams(callers), np.zeros((1, kept), int), steps)
            median = statistics.median(times)
            yield f"{name} {callers} callers: streams held", callers / tok.frame_rate / median
            yield f"{name}: median step, ms", 1000 * median
            yield f"{name}: slowest step in a hundred, ms", 1000 * float(np.percentile(times, 99))

    def decoding(self) -> Figures:
        tok = self.load()
        codes = tok.encode_batch(self.clips(tok), RATE, progress=False)
        seconds = self.timed(lambda: tok.decode_batch(codes, progress=False))
        yield "times real time", len(codes) * self.clip_seconds / seconds

    def corpus(self) -> Figures:
        tok, folder = self.load(), self.work / "speech"
        clips = self.clips(tok)
        folder.mkdir()
        copies = 1 if tok.mesh.devices.flat[0].platform == "cpu" else 16
        for index, clip in enumerate(clips):
            soundfile.write(first := folder / f"{index}.flac", clip, RATE)
            for copy in range(1, copies):
                os.link(first, folder / f"{index}-{copy}.flac")
        outs = (self.work / f"corpus-{turn}" for turn in range(1 + self.rounds))
        seconds = self.timed(lambda: codeclab.tokenize(folder, next(outs), tok, progress=False))
        yield "FLAC to shards, times real time", copies * len(clips) * self.clip_seconds / seconds

    def training(self, precision: str) -> Figures:
        steps = 2 if self.args.quick else 5
        fields = {
            "data": [codeclab.sample_speech()],
            "held_out": None,
            "quantizer": {"start": 0, "kmeans": False},
            "loop": {"steps": 2 * steps, "log_every": steps, "precision": precision},
            "loop.devices": self.args.devices or "all",
        }
        out = self.work / f"run-{precision}"
        run = codeclab.training.run(HERE.parent / "nano.py", fields, out=out, quick=self.args.quick)
        yield "nano's steps a second", run.metrics[-1]["steps_per_second"]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def push_times(pool: StreamPool | DecodeStreamPool, frame: np.ndarray, steps: int) -> list[float]:
    inputs = {pool.open(): frame for _ in range(pool.slots)}
    return step_times(lambda _: pool.push(inputs), steps)


def wrong_frames(codes: np.ndarray, reference: np.ndarray, margins: np.ndarray) -> int:
    """A near-tie may flip, and with it the later codes of its frame's group."""
    wrong = 0
    for group in (np.s_[:, :1], np.s_[:, 1:]):  # semantic, acoustic
        differs = np.asarray(codes)[group] != reference[group]
        first_margin = np.take_along_axis(margins[group], differs.argmax(1)[:, None], 1)[:, 0]
        wrong += int(np.sum(differs.any(1) & (first_margin >= NEAR_TIE)))
    return wrong


def sections(args: argparse.Namespace) -> list[str]:
    """Each is a method of `Host`, and its argument. The first matter most, if time runs out."""
    qwen = f"parity qwen-{'tiny' if args.quick else 'full'}"
    names = ["parity mimi" if args.model == MIMI else qwen, "encoding float32"]
    names += ["peer float32", "peer as it ships", "peer float64", "latency", "corpus", "decoding"]
    names += ["streams"]
    names += ["encoding bfloat16", "encoding tensorfloat32", "exactness", "peer compiled", qwen]
    names += ["training float32", "training bfloat16"]
    left_out = ["peer", "exactness"] * (not args.peer_python)
    left_out += ["tensorfloat32", "ships", "compiled", "training bfloat16"] * args.quick
    wanted = (name for name in dict.fromkeys(names) if name.startswith(tuple(args.only or [""])))
    return [name for name in wanted if not any(word in name for word in left_out)]


def in_own_process(section: str, work: str, deadline: float) -> Figures:
    command = [sys.executable, *sys.argv, "--section", section, "--work", work]
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, start_new_session=True
        ) as process,
    ):
        stop = functools.partial(os.killpg, process.pid, signal.SIGKILL)  # with its peer
        alarm = threading.Timer(max(deadline - time.monotonic(), 0), stop)
        alarm.start()
        try:
            yield from (tuple(json.loads(line)) for line in process.stdout or ())
            process.wait()
        finally:
            alarm.cancel()
            if process.poll() is None:
                stop()
        if process.returncode:
            errors.seek(0)
            last_line = errors.read().strip().rpartition("\n")[2]
            failed = f"exit status {process.returncode}: {last_line}"
            is_late = time.monotonic() >= deadline
            yield "error", "ran out of time; raise --minutes" if is_late else failed


def run_section(args: argparse.Namespace) -> None:
    figures = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print banners
    method, *argument = args.section.split(maxsplit=1)
    for figure in getattr(Host(args), method)(*argument):
        print(json.dumps(figure), file=figures, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, default=Path("device.json"), help="for the figures")
    parser.add_argument("--model", default=MIMI, help="a folder of Mimi, or 'stand-in'")
    parser.add_argument("--devices", help="as for codeclab encode (default: all)")
    parser.add_argument("--quick", action="store_true", help="a tiny stand-in, to try this script")
    parser.add_argument("--only", nargs="+", help="the sections that start with these words")
    parser.add_argument("--minutes", type=float, default=15, help="to stop after")
    parser.add_argument(
        "--peer-python",
        default=all(map(importlib.util.find_spec, ("torch", "transformers"))) and sys.executable,
        help="an interpreter with torch and transformers (default: this one, if it has them)",
    )
    parser.add_argument("--section", help=argparse.SUPPRESS)
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.model = "stand-in" if args.quick else args.model
    if args.section:
        run_section(args)
        return 0

    deadline = time.monotonic() + 60 * args.minutes
    results: dict[str, dict[str, float | str]] = {}
    with tempfile.TemporaryDirectory() as work:
        for section in sections(args):
            print(section, flush=True)
            for what, value in in_own_process(section, work, deadline):
                results.setdefault(section, {})[what] = value
                args.json.write_text(json.dumps(results, indent=2))
                if isinstance(value, str):
                    print(f"  {what}: {value}", flush=True)
                else:
                    report(what, value)
    return int(any("error" in figures for figures in results.values()))


if __name__ == "__main__":
    sys.exit(main())
