"""`import_codes` on Parquet files, beside pyarrow reading and rewriting the same files.

    python experiments/benchmarks/importing.py

About a minute on two cores. The codes are random, with Mimi's sizes, and loading the model is not
timed. The results are in docs/benchmarks.md.
"""

import argparse
import functools
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import codeclab
from common import describe_machine, report, take_turns

FILES, CODEBOOKS, CODEBOOK_SIZE = 4, 8, 2048


def tokenizer() -> codeclab.Tokenizer:
    return codeclab.Tokenizer.from_functions(
        lambda wave: np.zeros((-(len(wave) // -1920), CODEBOOKS), np.int32),
        name="sizes of mimi",
        sample_rate=24000,
        hop=1920,
        num_codebooks=CODEBOOKS,
        codebook_size=CODEBOOK_SIZE,
        digest="none",
    )


def write_source(folder: Path, rows: int, frames: tuple[int, int]) -> None:
    """As token sets on the hub are: [codebooks, frames], with an id, a speaker and a text."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(FILES):
        count = rows // FILES
        ends = np.cumsum([0, *random.integers(*frames, count).repeat(CODEBOOKS)], dtype=np.int32)
        sequences = pa.ListArray.from_arrays(ends, random.integers(CODEBOOK_SIZE, size=ends[-1]))
        table = {
            "id": [f"{number}-{row}" for row in range(count)],
            "speaker": random.integers(100, size=count),
            "text": [
                " ".join(map(str, words)) for words in random.integers(9999, size=(count, 20))
            ],
            "codes": pa.ListArray.from_arrays(np.arange(count + 1) * CODEBOOKS, sequences),
        }
        pq.write_table(pa.table(table), folder / f"train-{number}.parquet", row_group_size=1000)


def rewrite(source: Path, out: Path) -> None:
    """With pyarrow's defaults: all cores to read, and Snappy to write."""
    out.mkdir()
    for file in sorted(source.rglob("*.parquet")):
        pq.write_table(pq.read_table(file), out / file.name)


def timed(work: Callable[[Path], object], out: Path) -> float:
    start = time.perf_counter()
    work(out)
    seconds = time.perf_counter() - start
    shutil.rmtree(out)
    return seconds


def compare(name: str, source: Path, tok: codeclab.Tokenizer | None, rounds: int) -> None:
    works: dict[str, Callable[[Path], object]] = {
        "pyarrow": functools.partial(rewrite, source),
        "import_codes": functools.partial(codeclab.import_codes, source, model=tok, progress=False),
    }
    out = source.with_name("out")
    turns = {who: functools.partial(timed, work, out) for who, work in works.items()}
    seconds = take_turns(turns, rounds)
    print(name)
    for who, taken in seconds.items():
        report(f"{who}, seconds", taken)
    report(
        "speed, as a share of pyarrow's", seconds["pyarrow"] / seconds["import_codes"], least=0.5
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contestant takes")
    args = parser.parse_args()
    describe_machine("cpu")
    tok = tokenizer()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_source(folder / "sentences", args.rows, (25, 250))
        write_source(folder / "words", 4 * args.rows, (12, 38))
        corpus = codeclab.import_codes(folder / "sentences", folder / "corpus", tok, progress=False)
        codeclab.export(corpus, folder / "export")
        compare("clips of 2 to 20 s, codebooks first", folder / "sentences", tok, args.rounds)
        compare("our own export of those", folder / "export", None, args.rounds)
        compare("clips of 1 to 3 s, codebooks first", folder / "words", tok, args.rounds)


if __name__ == "__main__":
    main()
