"""Writing shards on all of a host's devices. Each has a thread, which takes the next shard."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from codeclab.corpus.format.shards import Footer
from codeclab.corpus.inputs.prefetch import Readers, Rows
from codeclab.corpus.job.progress import Progress
from codeclab.corpus.job.writer import ShardWriter
from codeclab.corpus.update.shard_task import PendingShard
from codeclab.sources.base import Row
from codeclab.tokenizer.codec import Codec

Work = tuple[PendingShard, Sequence[Row]]  # a shard, and all its rows of the source


def write_shards(
    lanes: Sequence[Codec],
    work: Iterator[Work],
    readers: Readers,
    progress: Progress,
    finish: Callable[[ShardWriter], Footer],
) -> list[Footer]:
    """Fill each shard on one of the `lanes`, and `finish` it. The first error stops them all."""
    lock, footers = threading.Lock(), []

    def take() -> Work | None:
        with lock:
            return next(work, None)

    def run(codec: Codec) -> None:
        # Reading runs on into the lane's next shard, so its device does not wait between shards.
        for (shard, rows), loaded in readers.load_each(
            iter(take, None), _rows_to_encode, len(lanes)
        ):
            writer = ShardWriter(codec, shard, rows, progress)
            writer.fill(loaded)
            footers.append(finish(writer))
            shard.release()

    if len(lanes) == 1:
        run(lanes[0])
        return footers
    with ThreadPoolExecutor(len(lanes), "device") as pool:
        try:
            done, _ = wait([pool.submit(run, lane) for lane in lanes], return_when=FIRST_EXCEPTION)
        finally:
            progress.stopping = True
        for lane in done:
            lane.result()
    return footers


def _rows_to_encode(work: Work) -> Rows:
    shard, rows = work
    chosen = [rows[number - shard.numbers.start] for number in shard.to_encode()]
    return Rows(shard.source, chosen, shard.request)
