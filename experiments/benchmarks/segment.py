"""How cleanly and how fast `codeclab segment` cuts recordings whose sentences have known times.

    apt install asterisk-core-sounds-en asterisk-core-sounds-en-g722
    python experiments/benchmarks/segment.py --only text asr speed scale --peer-python PYTHON

text   with the text, on each kind of recording in segment_recordings.py
asr    with no text: whisper-base, and Resemblyzer for the speakers. It needs the torch extra, and
       `pip install --no-deps resemblyzer && pip install librosa webrtcvad-wheels`
speed  beside the recogniser's forward pass, and beside WhisperX (in PYTHON) on the same model
scale  six minutes beside an hour. With --tones it takes seconds, since the speech and the model
       are the tests' stand-ins; then the time is nearly all the work around the network
"""

import argparse
import collections
import importlib
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import jiwer
import numpy as np
import soundfile

import codeclab
import common
import segment_recordings as recordings
from codeclab.evaluation.metrics import judges
from codeclab.recognition import recogniser
from codeclab.segmenting import models
from segment_recordings import RATE, Row, Sentence
from worker import Worker, serve

WHISPER = "openai/whisper-base"


def segmented(audio: Path, text: str | None, **options: Any) -> list[Row]:
    with tempfile.TemporaryDirectory() as out:
        row = {"audio": str(audio)} | ({"text": text} if text else {})
        codeclab.segment([row], out, progress=False, **options)
        return list(map(json.loads, Path(out, "metadata.jsonl").read_text().splitlines()))


def each_recording(
    args: argparse.Namespace, work: Path, kind: str
) -> Iterator[tuple[Path, list[Sentence], str]]:
    for seed in args.seeds:
        audio = work / f"{kind}-{seed}.flac"
        yield audio, *recordings.make(audio, seed, 4, kind)


def report_means(scores: Sequence[dict[str, float]], aims: dict[str, dict[str, float]]) -> None:
    for name, aim in aims.items():
        values = [each[name] for each in scores]
        by_seed = " ".join(f"{value:.3f}" for value in values)
        common.report(f"{name} ({by_seed})", float(np.mean(values)), **aim)


def with_text(args: argparse.Namespace, work: Path) -> None:
    for kind in args.kinds:
        print(f"with the text, {kind}")
        scores = [
            recordings.score(segmented(audio, text), truth)
            for audio, truth, text in each_recording(args, work, kind)
        ]
        aims = {
            "exact_text": {"least": 0.98},
            "sentences_kept": {"least": 0.88 if kind == "drifting" else 0.95},
            "without_speech": {"most": 0},
        }
        report_means(scores, aims)  # type: ignore[arg-type]


def right_speakers(rows: Sequence[Row], truth: Sequence[Sentence]) -> float:
    """The share of the worse speaker's clips that have that speaker's name, and nobody else's."""
    pairs = [
        (speaker, row["speaker"] if len(speakers) == 1 else None)
        for row in rows
        for speakers in [{sentence.speaker for sentence in recordings.inside(row, truth)}]
        for speaker in speakers
    ]
    shares, taken = [], {None}
    for speaker, clips in collections.Counter(speaker for speaker, _ in pairs).most_common():
        names = collections.Counter(n for s, n in pairs if s == speaker and n not in taken)
        [(name, count)] = names.most_common(1) or [(None, 0)]
        taken.add(name)
        shares.append(count / clips)
    return min(shares)


def without_text(args: argparse.Namespace, work: Path) -> None:
    import resemblyzer

    encoder = resemblyzer.VoiceEncoder("cpu", verbose=False)
    whisper = judges.Whisper(WHISPER, "en", None)

    def embed(wave: np.ndarray, rate: int) -> np.ndarray:
        return encoder.embed_utterance(resemblyzer.preprocess_wav(wave, rate))

    for kind in (kind for kind in args.kinds if kind != "drifting"):  # whose audio is clean's
        print(f"with no text, {kind}")
        scores = []
        for audio, truth, _ in each_recording(args, work, kind):
            rows = segmented(audio, None, asr=WHISPER, speaker_model=embed)
            wave = soundfile.read(audio, dtype="float32")[0]
            heard = [
                whisper(wave[round(s.start * RATE) : round(s.end * RATE)], RATE) for s in truth
            ]
            said = [recordings.words(sentence.text) for sentence in truth]
            own = jiwer.wer(said, list(map(recordings.words, heard)))
            found = recordings.score(rows, truth) | {"right_speaker": right_speakers(rows, truth)}
            scores.append(
                found | {"wer_on_true_sentences": own, "wer_above_that": found["wer"] - own}
            )
        aims: dict[str, dict[str, float]] = {
            "clean": {"least": 0.95},
            "sentences_kept": {"least": 0.9},
            "without_speech": {"most": 0},
            "wer_on_true_sentences": {},
            "wer_above_that": {"most": 0.02},
            "right_speaker": {"least": 0.95},
        }
        report_means(scores, aims)


class Ours:
    """The contestant. Its model is loaded once, as the peer's is, and that is not timed."""

    def __init__(self, model: str) -> None:
        self._recogniser = recogniser.Recogniser(model)

    def segment(self, audio: str, text: str) -> dict[str, Any]:
        before = time.process_time()
        with mock.patch.object(models, "Recogniser", return_value=self._recogniser):
            rows = segmented(Path(audio), text)
        clips = [{name: row[name] for name in ("offset", "duration", "text")} for row in rows]
        return {"rows": clips, "cpu_seconds": time.process_time() - before}

    def forward(self, audio: str) -> None:
        """Over the recording in pieces that just fill the runtime's rows, with no overlap."""
        wave, size = soundfile.read(audio, dtype="float32")[0], 768 * 320
        self._recogniser.logits([wave[at : at + size] for at in range(0, len(wave), size)], RATE)


def contestant(model: str = recogniser.DEFAULT) -> Worker:
    return Worker(sys.executable, __file__, "--serve", model)


def true_segments(truth: Sequence[Sentence]) -> list[dict[str, Any]]:
    """WhisperX needs a transcript in timed pieces of up to 30 s, so it is given perfect ones."""
    segments: list[dict[str, Any]] = []
    cuts = [
        0.0,
        *((a.end + b.start) / 2 for a, b in itertools.pairwise(truth)),
        truth[-1].end + 0.5,
    ]
    for sentence, (start, end) in zip(truth, itertools.pairwise(cuts), strict=True):
        if segments and end - segments[-1]["start"] <= 30:
            segments[-1] |= {"end": end, "text": f"{segments[-1]['text']} {sentence.text}"}
        else:
            segments.append({"start": start, "end": end, "text": sentence.text})
    return segments


def speed(args: argparse.Namespace, work: Path) -> None:
    if not args.peer_python:
        raise SystemExit("this section needs --peer-python, with whisperx installed")
    short, audio = work / "short.flac", work / "talk.flac"
    first, first_text = recordings.make(short, 0, 0.3, "clean")
    truth, text = recordings.make(audio, args.seeds[0], args.minutes, "clean")
    script = common.HERE / "segment_peer.py"
    with contestant() as ours, Worker(args.peer_python, script, recogniser.DEFAULT) as peer:
        ours.call("segment", audio=short, text=first_text)
        ours.call("forward", audio=short)
        peer.call("align", audio=short, segments=true_segments(first[:2]))
        replies = {}

        def turn(name: str, worker: Worker, method: str, **arguments: object) -> float:
            replies[name] = worker.call(method, audio=audio, **arguments)
            return replies[name].seconds

        seconds = common.take_turns(
            {
                "forward": lambda: turn("forward", ours, "forward"),
                "ours": lambda: turn("ours", ours, "segment", text=text),
                "peer": lambda: turn("peer", peer, "align", segments=true_segments(truth)),
            },
            args.rounds,
        )
    print(f"speed, on {args.minutes:g} minutes")
    common.report("segment, times real time", soundfile.info(audio).duration / seconds["ours"])
    common.report(
        "its time over the forward pass's", seconds["ours"] / seconds["forward"], most=1.25
    )
    common.report("WhisperX's time over ours", seconds["peer"] / seconds["ours"])
    common.report(
        "our clean clips", recordings.score(replies["ours"].value["rows"], truth)["clean"]
    )
    common.report("WhisperX's", recordings.score(replies["peer"].value, truth)["clean"])


def scale(args: argparse.Namespace, work: Path) -> None:
    sys.path.append(str(common.HERE.parents[1]))
    tones = importlib.import_module("tests.recognition.tones")
    audio = work / "talk.wav"

    def record(minutes: float) -> tuple[list[Sentence], str]:
        if not args.tones:
            return recordings.make(audio, args.seeds[0], minutes, "drifting")
        texts = tones.sentences(round(minutes * 28), args.seeds[0])  # each lasts about 2.1 s
        said = tones.record(audio, texts, text=False)
        return [Sentence(s.start, s.end, s.text, s.speaker) for s in said], " ".join(texts)

    costs, peaks = [], []
    with contestant(str(tones.aligner()) if args.tones else recogniser.DEFAULT) as ours:
        for minutes in 0.3, 6, 60:  # the first only compiles
            truth, text = record(minutes)
            reply = ours.call("segment", audio=audio, text=text)
            costs.append(reply.value["cpu_seconds"] / truth[-1].end)
            peaks.append(reply.peak_bytes / 1e6)
    print(f"{truth[-1].end / 60:.0f} minutes beside a tenth of that")
    common.report("CPU seconds for an hour of audio", 3600 * costs[2])
    common.report("CPU time for each minute of audio, as a ratio", costs[2] / costs[1], most=1.1)
    common.report(f"peak memory ({peaks[2]:,.0f} MB), as a ratio", peaks[2] / peaks[1], most=1.2)
    found = recordings.score(reply.value["rows"], truth)
    common.report("the hour's exact_text", found["exact_text"], least=0.98)
    common.report("the hour's sentences_kept", found["sentences_kept"], least=0.95)


def main() -> None:
    sections = {"text": with_text, "asr": without_text, "speed": speed, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4])
    parser.add_argument("--kinds", nargs="+", choices=recordings.KINDS, default=recordings.KINDS)
    parser.add_argument("--minutes", type=float, default=4, help="of the recording for speed")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contestant takes")
    parser.add_argument("--peer-python", help="the interpreter of an environment with whisperx")
    parser.add_argument("--tones", action="store_true", help="for scale: use the tests' stand-ins")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(lambda: Ours(args.serve))
        return
    common.describe_machine("cpu")
    for name in args.only:
        with tempfile.TemporaryDirectory() as work:
            sections[name](args, Path(work))


if __name__ == "__main__":
    main()
