import pickle

import numpy as np

from codeclab.corpus.inputs.row_spool import RowSpool
from codeclab.sources.rows import Audio, Row


def test_any_span_comes_back_here_and_in_another_process():
    rows = [
        Row("rows.jsonl", n, {"n": n}, Audio(f"{n}.wav", f"home {n // 300}") if n % 7 else None)
        for n in range(1500)
    ]
    spool = RowSpool()
    for start, stop in (0, 1), (1, 700), (700, 1000), (1000, 1500):
        spool.add(rows[start:stop])
    edges = [0, 1, 2, 699, 700, 701, 1000, 1499, 1500, 1600]
    edges += np.random.default_rng(0).integers(1500, size=6).tolist()
    for start in edges:
        for stop in edges:
            found = spool.rows(range(start, stop))
            assert len(found) == len(rows[start:stop])
            assert list(found) == list(pickle.loads(pickle.dumps(found))) == rows[start:stop]
