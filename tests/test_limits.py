"""Input past a limit in docs/limits.md is refused in one line, in bounded memory and time."""

import json
import shutil
import struct
import sys
import zipfile

import pytest

from tests import support

UNDER_CAPS = """
import json, resource, sys
import codeclab.tokenizer, codeclab.corpus.job.driver
from codeclab.cli import main

codeclab.load("nano")  # JAX reserves its memory now
with open("/proc/self/status") as status:
    held = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (held + (512 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
print([main(words) for words in json.loads(sys.argv[1])])
"""


def wav(path, rate=16000, channels=1):
    form = struct.pack("<HHIIHH", 1, channels, rate, 0, 2 * channels % 65536, 16)
    body = b"WAVEfmt " + struct.pack("<I", 16) + form + b"data" + struct.pack("<I", 4000)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body) + 4000) + body + bytes(4000))
    return ["encode", path, "--model", "nano"]


def sparse(path, size, head):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)
    return path


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_input_past_a_limit_is_refused(tmp_path, tiny_folder):
    def model(name, **settings):
        def change(config):
            config["encoder_config"].update(settings)

        return ["info", support.edited_model(tiny_folder, tmp_path / name, config=change)]

    def manifest(name, text):
        (tmp_path / name).write_text(text)
        return ["tokenize", tmp_path / name, "-o", tmp_path / "out", "--model", "nano"]

    with zipfile.ZipFile(tmp_path / "bomb.npz", "w") as archive:
        archive.writestr("codes.npy", b"x")
        archive.filelist[0].file_size = 3 << 29  # what its directory will claim
    for name in ("large", "deep"):
        shutil.copytree(tiny_folder, tmp_path / name)
    sparse(tmp_path / "large/config.json", 1 << 31, b"{")
    (tmp_path / "deep/config.json").write_text("[" * 1_000_000)

    cases = {
        "slow.wav": wav(tmp_path / "slow.wav", rate=1),
        "fast.wav": wav(tmp_path / "fast.wav", rate=2_000_000),
        "wide.wav": wav(tmp_path / "wide.wav", channels=2000),
        "num_hidden_layers is 1,000,000,000": model("layers", num_hidden_layers=10**9),
        "upsampling_ratios has 500": model("stages", upsampling_ratios=[2] * 500),
        "hidden_size is": model("width", hidden_size=10**12),
        "over 16 MiB": ["info", tmp_path / "large"],
        "deep/config.json": ["info", tmp_path / "deep"],
        "bomb.npz: unpacks to over": ["info", tmp_path / "bomb.npz"],
        "a.npy: unpacks to over": ["info", sparse(tmp_path / "a.npy", 1 << 31, b"\x93NUMPY")],
        "a.rvq: unpacks to over": ["info", sparse(tmp_path / "a.rvq", 1 << 28, b"x")],
        "long.jsonl": manifest("long.jsonl", '{"audio": "' + "a" * (17 << 20)),
        "deep.json": manifest("deep.json", '[{"audio": ' + "[" * 100_000),
        "wide.csv": manifest("wide.csv", f"audio,{','.join(map(str, range(1001)))}\n" * 2),
    }
    result = support.python("-c", UNDER_CAPS, json.dumps(list(cases.values()), default=str))
    assert result.out == f"{[1] * len(cases)}\n", result.err
    for words, line in zip(cases, result.err.splitlines(), strict=True):
        assert words in line
        assert len(line) < 500
