"""The manual's recipe for OmniVoice, read back by the `omnivoice` package."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests import support
from tests.models.higgs import oracle
from tests.test_docs import run_page

# Ids with dots and folders, clips at far apart levels, and a row with no text.
ROWS = [
    ({"id": "a.1", "text": "Quiet.", "language_id": "en"}, 9_000, 0.05),
    ({"id": "a.2", "text": "大声。", "language_id": "zh", "instruct": "shout"}, 20_001, 3.0),
    ({"id": "b/c d", "text": "Stereo."}, 14_400, np.array([1.0, 0.3])),
    ({"id": "e", "text": "Fourth."}, 26_000, 1.0),
    ({"id": "f", "text": ""}, 5_000, 1.0),
]


def write_speech():
    """The same files for both programs. Returns the path of OmniVoice's manifest."""
    Path("speech").mkdir()
    with open("speech/metadata.jsonl", "w") as ours, open("theirs.jsonl", "w") as theirs:
        for i, (row, samples, gain) in enumerate(ROWS):
            wave = oracle.clip(samples)[:, None] * gain
            soundfile.write(f"speech/{i}.wav", wave, 24000, subtype="FLOAT")
            print(json.dumps(row | {"file_name": f"{i}.wav"}), file=ours)
            print(json.dumps(row | {"audio_path": f"speech/{i}.wav"}), file=theirs)
    return "theirs.jsonl"


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_its_trainer_reads_the_codes_that_its_own_script_would_make(cli, tmp_path, monkeypatch):
    dataset = pytest.importorskip("omnivoice.data.dataset")
    model = support.stand_in("higgs-tiny")
    fetch = support.hub_of("eustlb/higgs-audio-v2-tokenizer", model)
    monkeypatch.setattr("codeclab.storage.hub.fetch", fetch)
    monkeypatch.chdir(tmp_path)
    manifest = write_speech()
    page = (support.ROOT / "docs/omnivoice.md").read_text("utf-8")
    run_page(page.replace("shards=32", "shards=2"), "omnivoice.md", cli)

    train, dev = dataset.prepare_data_manifests_from_json("data_config.json")
    assert [count for _, _, count, _ in train + dev] == [2, 1, 1]
    reader = dataset.WebDatasetReader(train + dev)
    ours = {sample["label"]["text"]: sample for sample in reader}
    theirs = [x for x in dataset.JsonlDatasetReader(manifest, shuffle=False) if x["label"]["text"]]
    assert len(ours) == len(theirs) == len(reader) == 4
    seconds = sum(sample["label"]["audio_duration"] for sample in theirs)
    assert reader.num_seconds == pytest.approx(seconds, abs=0.002)
    for sample in theirs:
        label, found = sample["label"], ours[sample["label"]["text"]]
        _, codes, margins = oracle.encode(model, sample["audio"][0].numpy())
        tokens = found["audio_tokens"].numpy()
        assert tokens.dtype == np.int16
        support.assert_same_codes(tokens.T.astype(np.int32), codes, margins, groups=())
        del label["audio_path"]
        assert found["label"] == label | {"id": found["label"]["id"], "num_tokens": len(codes)}
