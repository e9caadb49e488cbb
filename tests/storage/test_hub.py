import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from tests import support
from tests.hub_server import serve_hub

OPEN = """
import sys
from codeclab import CodeclabError
from codeclab.models.registry import open_model

for name in sys.argv[1:]:
    try:
        _, checkpoint = open_model(name)
        print(checkpoint.architecture, len(checkpoint.tensors.shapes) > 100)
    except CodeclabError as error:
        print(error)
"""
OPENED = "qwen3_tts_tokenizer_12hz True"


@pytest.fixture
def root(tiny_folder, tmp_path):
    root = tmp_path / "hub"
    shutil.copytree(tiny_folder, root / "Qwen" / "Qwen3-TTS-Tokenizer-12Hz")
    shutil.copytree(tiny_folder, root / "lab" / "tts" / "speech_tokenizer")
    for repository in ("tts", "chat"):
        (root / "lab" / repository).mkdir(exist_ok=True)
        (root / "lab" / repository / "config.json").write_text('{"model_type": "qwen3"}')
        (root / "lab" / repository / "model.safetensors").write_text("several gigabytes")
    (root / "lab" / "bare").mkdir()
    return root


@pytest.mark.slow
def test_the_default_model_is_downloaded_once_with_progress(root, tmp_path, tiny):
    command = "-m", "codeclab", "encode", support.AUDIO / "clean.wav", "-o", tmp_path / "a.npy"
    with serve_hub(root) as hub:
        environment = hub.environment(tmp_path / "home") | {"TQDM_POSITION": "-1"}
        result = support.python(*command, env=environment)
        assert result.status == 0, result.err
        assert "model.safetensors: 100%" in result.err
        assert support.python("-c", OPEN, "qwen", env=environment).out.strip() == OPENED
    assert hub.downloads == ["config.json", "model.safetensors"]


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_tts_repository_gives_only_its_tokenizer_and_then_works_offline(root, tmp_path):
    with serve_hub(root) as hub:
        environment = hub.environment(tmp_path / "home")
        assert support.python("-c", OPEN, "lab/tts", env=environment).out.strip() == OPENED
    assert hub.downloads == ["speech_tokenizer/config.json", "speech_tokenizer/model.safetensors"]
    for offline in ({}, {"HF_HUB_OFFLINE": "1"}):
        result = support.python("-c", OPEN, "lab/tts", "qwen", env=environment | offline)
        cached, absent = result.out.splitlines()
        assert cached == OPENED
        assert "cannot be fetched from the hub" in absent
        assert "mimi" in absent
        assert "Retrying" not in result.err


def test_each_hub_fault_has_its_message(root, tmp_path):
    with serve_hub(root) as hub:
        environment = hub.environment(tmp_path / "home")
        result = support.python("-c", OPEN, "lab/typo", "lab/tts@v9", "lab/bare", env=environment)
        other = support.python("-m", "codeclab", "info", "lab/chat", env=environment)
    reasons = ["nor a repository", "no such revision", "has no config.json"]
    for line, reason in zip(result.out.splitlines(), reasons, strict=True):
        assert reason in line
    assert other.status == 1
    assert "the architecture is 'qwen3'" in other.err
    assert hub.downloads == ["config.json"]


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_the_client_waits_out_a_rate_limit(root, tmp_path):
    with serve_hub(root) as hub:
        hub.rate_limited = 3
        result = support.python("-c", OPEN, "lab/tts", env=hub.environment(tmp_path / "home"))
    assert (result.out.strip(), hub.rate_limited) == (OPENED, 0)


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 401])
def test_a_cached_model_opens_at_once_while_the_hub_refuses(root, tmp_path, status):
    with serve_hub(root) as hub:
        environment = hub.environment(tmp_path / "home")
        assert support.python("-c", OPEN, "qwen", env=environment).out.strip() == OPENED
        hub.refusal, hub.rate_limited = status, 100
        result = support.python("-c", OPEN, "qwen", env=environment, timeout=50)
    assert (result.out.strip(), result.err) == (OPENED, "")
    assert hub.rate_limited == 98  # one request for each of its two files


@pytest.mark.slow
def test_only_the_shards_of_a_language_models_codec_are_fetched(root, tmp_path):
    mimi, folder = support.small_model("mimi"), root / "lab" / "csm"
    folder.mkdir()
    codec = {f"codec_model.{name}": x for name, x in load_file(mimi / "model.safetensors").items()}
    save_file(codec, folder / "2.safetensors")
    index = dict.fromkeys(codec, "2.safetensors") | {"lm_head.weight": "1.safetensors"}
    config = {
        "model_type": "csm",
        "transformers_weights": "transformers.safetensors.index.json",
        "codec_config": json.loads((mimi / "config.json").read_text()),
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / config["transformers_weights"]).write_text(json.dumps({"weight_map": index}))
    for name in ("1.safetensors", "model.safetensors"):
        (folder / name).write_text("several gigabytes")
    with serve_hub(root) as hub:
        result = support.python("-c", OPEN, "lab/csm", env=hub.environment(tmp_path / "home"))
    assert result.out == "mimi True\n"
    assert hub.downloads == ["config.json", config["transformers_weights"], "2.safetensors"]


@pytest.mark.slow
def test_a_cached_model_costs_one_request_a_file_and_follows_a_new_commit(root, tmp_path):
    with serve_hub(root) as hub:
        environment = hub.environment(tmp_path / "home")
        assert support.python("-c", OPEN, "qwen", env=environment).out.strip() == OPENED
        hub.requests.clear()
        assert support.python("-c", OPEN, "qwen", env=environment).out.strip() == OPENED
        assert hub.requests == ["config.json", "model.safetensors"]
        hub.commit = "b" * 40
        config = root / "Qwen" / "Qwen3-TTS-Tokenizer-12Hz" / "config.json"
        config.write_text(config.read_text() + "\n")
        hub.downloads.clear()
        assert support.python("-c", OPEN, "qwen", env=environment).out.strip() == OPENED
        assert hub.downloads == ["config.json"]
