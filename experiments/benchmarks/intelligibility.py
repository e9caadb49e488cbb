"""nano beside Codec 2 and Opus: STOI, and Whisper's word error rate.

    python experiments/benchmarks/intelligibility.py data/en --peer-python .venv-peer/bin/python

It needs Debian's codec2 and opus-tools. The results are in nano's model card.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

import codeclab
from codeclab.evaluation import stoi
from codeclab.evaluation.clips import spread
from codeclab.formats.sources.base import SourceOptions
from codeclab.formats.sources.detect import open_source
from common import HERE
from worker import Worker

RATE = 16000


def codec2(wave: np.ndarray, work: Path) -> np.ndarray:
    """At 3,200 bit/s. Its output comes late, so it is moved to where its envelope fits best."""
    narrow = soxr.resample(np.pad(wave, (0, RATE // 5)), RATE, 8000)
    data = (np.clip(narrow, -1, 1) * 32767).astype("<i2").tobytes()
    for program in ("c2enc", "c2dec"):
        data = subprocess.check_output([program, "3200", "-", "-"], input=data)
    late = soxr.resample(np.frombuffer(data, "<i2") / 32768, 8000, RATE)
    ours, theirs = (np.convolve(np.abs(x), np.hanning(321), "same") for x in (wave, late))
    delay = max(range(0, 1600, 8), key=lambda lag: ours @ theirs[lag : lag + len(wave)])
    return late[delay : delay + len(wave)]


def opus(wave: np.ndarray, work: Path) -> np.ndarray:
    """At 6,000 bit/s, the least that opusenc takes as meaningful."""
    soundfile.write(work / "in.wav", wave, RATE)
    encode = ["opusenc", "--quiet", "--speech", "--hard-cbr", "--bitrate", "6", "in.wav", "a.opus"]
    for command in (encode, ["opusdec", "--quiet", "--rate", str(RATE), "a.opus", "out.wav"]):
        subprocess.run(command, cwd=work, check=True)
    return np.resize(soundfile.read(work / "out.wav")[0], len(wave))


def word_errors(wanted: list[str], heard: list[str]) -> int:
    """The fewest insertions, deletions and substitutions."""
    costs = list(range(len(heard) + 1))
    for word in wanted:
        before, costs = costs, [costs[0] + 1]
        for i, other in enumerate(heard):
            costs.append(min(before[i] + (word != other), before[i + 1] + 1, costs[i] + 1))
    return costs[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", nargs="+", help="English speech with transcripts")
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--model", default="nano")
    parser.add_argument("--judge", default="openai/whisper-base")
    parser.add_argument("--clips", type=int, default=24, help="of 2.5 to 10 s, at even steps")
    args = parser.parse_args()
    tok = codeclab.load(args.model)

    def ours(wave: np.ndarray, work: Path) -> np.ndarray:
        decoded = tok.decode(tok.encode(wave, RATE))
        return np.resize(soxr.resample(decoded, tok.sample_rate, RATE), len(wave))

    systems = {"original": lambda wave, _: wave, args.model: ours, "Codec 2": codec2, "Opus": opus}
    with (
        Worker(args.peer_python, HERE / "whisper_peer.py", args.judge) as judge,
        tempfile.TemporaryDirectory() as folder,
    ):
        for where in args.sources:
            source, work = open_source(where, SourceOptions()), Path(folder)
            rows = [row for row in source.scan() if 2.5 <= source.seconds(row) <= 10]
            rows = [rows[i] for i in spread(len(rows), args.clips)]
            waves = [np.concatenate(list(source.read(row, RATE))) for row in rows]
            texts = [source.value(row, "text") for row in rows]
            wanted = [text.split() for text in judge.call("normalise", texts=texts).value]
            print(f"{where}: {len(rows)} clips, {(words := sum(map(len, wanted)))} words")
            for name, system in systems.items():
                decoded = [system(wave, work) for wave in waves]
                np.savez(work / "clips.npz", *decoded)
                heard = judge.call("transcribe", clips=work / "clips.npz").value
                errors = sum(map(word_errors, wanted, map(str.split, heard)))
                score = np.mean([stoi(a, b, RATE) for a, b in zip(waves, decoded, strict=True)])
                print(
                    f"  {name:<12} STOI {score:.3f}   word errors {errors / words:.1%}", flush=True
                )


if __name__ == "__main__":
    main()
